//! What each channel's addresses mean, and the copies to and from there.

use xdna_array::{Channel, DDR_BIAS, MEMORY_TILE_BYTES, Tile, TileKind};

use super::Machine;
use super::descriptors::memory_neighbour;
use super::pattern::{Cursor, Word};
use crate::FaultKind;
use crate::core::{BANK_BYTES, BANKS};
use crate::fault::{Step, fault};

/// Words that a copy moved through each bank of a core tile.
pub(super) type BankWords = [u32; BANKS];

/// A stretch of a tile's memory: a memory tile's whole, or one bank of a core tile.
struct Window {
    tile: Tile,
    bytes: std::ops::Range<usize>,
    /// The channel's word address of its start.
    origin: u64,
}

impl Window {
    fn at(channel: Channel, address: u64) -> Option<Self> {
        if channel.tile.kind() == TileKind::Memory {
            let size = u64::from(MEMORY_TILE_BYTES);
            let window = 4 * address / size;
            let tile = memory_neighbour(channel, window)?;
            return Some(Self { tile, bytes: 0..size as usize, origin: window * size / 4 });
        }
        let bank = 4 * address as usize / BANK_BYTES;
        let bytes = bank * BANK_BYTES..(bank + 1) * BANK_BYTES;
        (bank < BANKS).then_some(Self { tile: channel.tile, origin: bytes.start as u64 / 4, bytes })
    }
}

/// A host region's first whole word, as a shim addresses it, and the bytes before that word.
fn host_origin(start: u64, length: usize) -> (u64, usize) {
    ((start + DDR_BIAS).div_ceil(4), length.min(start.wrapping_neg() as usize % 4))
}

impl Machine<'_> {
    /// Reads the next words of a pattern.
    pub(super) fn gather(
        &self,
        channel: Channel,
        cursor: &mut Cursor,
        out: &mut [Word],
    ) -> Step<BankWords> {
        let padding = self.engine(channel).pad_value.to_le_bytes();
        each_window(cursor, out.len(), |cursor, address, done| {
            let memory = match address {
                None => (0, &[][..]),
                Some(address) if channel.tile.kind() == TileKind::Shim => {
                    let (start, bytes) =
                        self.host.readable((4 * address).checked_sub(DDR_BIAS)?)?;
                    let (origin, skipped) = host_origin(start, bytes.len());
                    (origin, bytes[skipped..].as_chunks().0)
                }
                Some(address) => {
                    let Window { tile, bytes, origin } = Window::at(channel, address)?;
                    (origin, self.array.memories[tile.index()][bytes].as_chunks().0)
                }
            };
            Some(cursor.gather(memory, padding, &mut out[done..]))
        })
        .or_else(|address| self.outside(channel, address))
    }

    /// Writes the next words of a pattern.
    pub(super) fn scatter(
        &mut self,
        channel: Channel,
        cursor: &mut Cursor,
        data: &[Word],
    ) -> Step<BankWords> {
        each_window(cursor, data.len(), |cursor, address, done| {
            let memory = if channel.tile.kind() == TileKind::Shim {
                let (start, bytes) = self.host.writable((4 * address?).checked_sub(DDR_BIAS)?)?;
                let (origin, skipped) = host_origin(start, bytes.len());
                (origin, bytes[skipped..].as_chunks_mut().0)
            } else {
                let Window { tile, bytes, origin } = Window::at(channel, address?)?;
                (origin, self.array.memories[tile.index()][bytes].as_chunks_mut().0)
            };
            Some(cursor.scatter(memory, &data[done..]))
        })
        .or_else(|address| self.outside(channel, address))
    }

    fn outside<T>(&self, channel: Channel, address: u64) -> Step<T> {
        let verb = ["writes", "reads"][channel.direction as usize];
        if channel.tile.kind() != TileKind::Shim {
            let message = format!("{channel} {verb} {address:#x}, where it reaches no memory");
            return fault(FaultKind::TileAddress, message);
        }
        let Some(host) = address.checked_sub(DDR_BIAS) else {
            let message =
                format!("{channel} {verb} {address:#x}: no buffer's address was patched in");
            return fault(FaultKind::HostAddress, message);
        };
        let arguments = self.firmware.arguments().iter().enumerate();
        let offsets =
            arguments.filter_map(|(index, &start)| Some((host.checked_sub(start)?, index, start)));
        let nearest = offsets.min().and_then(|(offset, index, start)| {
            let (origin, bytes) = self.host.readable(start)?;
            Some((offset, index, (origin + bytes.len() as u64).checked_sub(start)?))
        });
        let message = match nearest {
            Some((offset, index, size)) => {
                format!("{channel} {verb} byte {offset} of buffer {index}, which has {size} bytes")
            }
            None => format!("{channel} {verb} host address {host:#x}, where it has no buffer"),
        };
        fault(FaultKind::HostAddress, message)
    }
}

/// Calls `copy` with the next address and the count of words done, until `words` are done. It
/// copies as far as one window goes. The error is the byte address at which it could not.
fn each_window(
    cursor: &mut Cursor,
    words: usize,
    mut copy: impl FnMut(&mut Cursor, Option<u64>, usize) -> Option<usize>,
) -> Result<BankWords, u64> {
    let (mut done, mut banks) = (0, BankWords::default());
    while done < words {
        let address = cursor.address();
        let byte = 4 * address.unwrap_or(0);
        let Some(count @ 1..) = copy(cursor, address, done) else {
            return Err(byte);
        };
        banks[byte as usize / BANK_BYTES % BANKS] += count as u32;
        done += count;
    }
    Ok(banks)
}
