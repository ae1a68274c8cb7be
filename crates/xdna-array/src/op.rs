//! Register operations: the one form of a configuration, whichever way it is serialised.

use std::fmt;

use crate::bytes::to_words;
use crate::error::in_range;
use crate::{
    Channel, ChannelControl, Descriptor, FieldError, LOCK_MAX, Master, Port, Register, Slave, Slot,
    Task, Tile, TileKind, shim_dma_port, shim_mux_field,
};

/// The bit of [`Register::CoreControl`] that lets a core run.
pub const CORE_ENABLE: u32 = 1;
/// The bit of [`Register::CoreControl`] that holds a core in reset.
pub const CORE_RESET: u32 = 2;

/// One thing that firmware does to the array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// Writes a word.
    Write {
        /// Where.
        address: u32,
        /// What.
        value: u32,
    },
    /// Writes consecutive words.
    BlockWrite {
        /// Where the first goes.
        address: u32,
        /// What.
        words: Vec<u32>,
    },
    /// Replaces some bits of a word.
    MaskWrite {
        /// Where.
        address: u32,
        /// The bits to replace.
        mask: u32,
        /// Their new values.
        value: u32,
    },
    /// Waits until some bits of a word have a value.
    Poll {
        /// Where.
        address: u32,
        /// The bits to look at.
        mask: u32,
        /// The values to wait for.
        value: u32,
    },
    /// Waits for one completion token from the same channel of each tile in a rectangle.
    WaitToken {
        /// The channel of the south-west tile.
        channel: Channel,
        /// The rectangle's width.
        columns: u8,
        /// The rectangle's height.
        rows: u8,
    },
    /// Puts the address of a command's buffer into a shim descriptor.
    Patch {
        /// The address of the descriptor's word 1.
        address: u32,
        /// Which buffer.
        argument: u32,
        /// Bytes added to the buffer's address. See [`crate::FIRMWARE_BIASED_ARGUMENTS`].
        offset: u64,
    },
    /// Does nothing.
    Nop,
    /// Marks a point where firmware may give the array to another context.
    Preempt {
        /// How much state would need saving.
        level: u8,
    },
    /// Loads a PDI from host memory.
    LoadPdi {
        /// The PDI's id.
        id: u16,
        /// Its size.
        bytes: u32,
        /// Its address.
        address: u64,
    },
}

type Built<T = Op> = Result<T, FieldError>;

impl Op {
    /// Writes a register.
    pub fn write(tile: Tile, register: Register, value: u32) -> Built {
        Ok(Self::Write { address: register.address(tile)?, value })
    }

    fn mask_write(tile: Tile, register: Register, mask: u32, value: u32) -> Built {
        Ok(Self::MaskWrite { address: register.address(tile)?, mask, value })
    }

    /// Writes bytes to data memory at an offset in the tile, filling the last word with zeros.
    pub fn data(tile: Tile, offset: u32, bytes: &[u8]) -> Built {
        Self::memory(tile, Register::Data, offset, bytes)
    }

    /// Writes code to program memory, filling the last word with zeros.
    pub fn program(tile: Tile, offset: u32, code: &[u8]) -> Built {
        Self::memory(tile, Register::Program, offset, code)
    }

    fn memory(tile: Tile, word_at: fn(u32) -> Register, offset: u32, bytes: &[u8]) -> Built {
        let last = u64::from(offset) + bytes.len().saturating_sub(1) as u64 / 4 * 4;
        in_range("memory offset", last, 0, u32::MAX.into())?;
        word_at(last as u32).address(tile)?;
        Ok(Self::BlockWrite { address: word_at(offset).address(tile)?, words: to_words(bytes) })
    }

    /// Writes a whole descriptor.
    pub fn descriptor(tile: Tile, index: u8, descriptor: &Descriptor) -> Built {
        let address = Register::Descriptor(index, 0).address(tile)?;
        Ok(Self::BlockWrite { address, words: descriptor.encode(tile.kind())? })
    }

    /// Patches a buffer's address into a shim descriptor. `offset` is stored as it is given.
    pub fn patch(column: u8, descriptor: u8, argument: u32, offset: u64) -> Built {
        let address = Register::Descriptor(descriptor, 1).address(shim(column)?)?;
        Ok(Self::Patch { address, argument, offset })
    }

    /// Sets a lock, by its number in the tile.
    pub fn lock(tile: Tile, lock: u8, value: u8) -> Built {
        in_range("lock value", value, 0, LOCK_MAX.into())?;
        Self::write(tile, Register::Lock(lock), value.into())
    }

    /// Queues a task.
    pub fn push(channel: Channel, task: Task) -> Built {
        Self::write(channel.tile, channel.queue(), task.encode(channel)?)
    }

    /// Waits for one token from a channel.
    pub const fn wait(channel: Channel) -> Self {
        Self::WaitToken { channel, columns: 1, rows: 1 }
    }

    /// Holds a core or memory tile's channel in reset, which empties its queue, or lets it go.
    pub fn channel_reset(channel: Channel, hold: bool) -> Built {
        if channel.tile.kind() == TileKind::Shim {
            return Err(FieldError::Absent(format!("{channel} has no reset")));
        }
        let value = if hold { ChannelControl::RESET } else { 0 };
        Self::mask_write(channel.tile, channel.control(), ChannelControl::RESET, value)
    }

    /// Sets a core's control register: [`CORE_RESET`], then 0, then [`CORE_ENABLE`] restarts it.
    pub fn core_control(tile: Tile, bits: u32) -> Built {
        in_range("core control", bits, 0, (CORE_ENABLE | CORE_RESET).into())?;
        Self::write(tile, Register::CoreControl, bits)
    }

    /// Joins a switch input to an output. Join one input to several outputs to broadcast.
    ///
    /// On a shim, [`Port::Dma`] stands for the south port of that channel, and the selector is set.
    pub fn connect(tile: Tile, from: Port, to: Port) -> Built<Vec<Self>> {
        let (kind, mut ops) = (tile.kind(), Vec::new());
        let mut resolve = |port, direction| match (kind, port) {
            (TileKind::Shim, Port::Dma(index @ 0..2)) => {
                let (selector, shift) = shim_mux_field(direction, index == 1);
                ops.push(Self::mask_write(tile, selector, 3 << shift, 1 << shift)?);
                Ok::<_, FieldError>(shim_dma_port(direction, index == 1))
            }
            _ => Ok(port),
        };
        let from = resolve(from, crate::Direction::Mm2s)?;
        let to = resolve(to, crate::Direction::S2mm)?;
        let (slave, master) = (from.slave_index(kind)?, to.master_index(kind)?);
        if !from.reaches(to, kind) {
            return Err(FieldError::Absent(format!("{tile} cannot join {from} to {to}")));
        }
        ops.push(Self::write(tile, Register::Master(master), Master::Circuit(slave).encode()?)?);
        ops.push(Self::write(tile, Register::Slave(slave), Slave::Circuit.encode())?);
        Ok(ops)
    }

    /// Routes a shim's completion tokens to firmware (documented: hrx-system's `program.c`; without
    /// it a wait hangs, as hipfire measured). Each channel also needs [`Op::token_controller`].
    pub fn token_route(column: u8) -> Built<[Self; 3]> {
        let tile = shim(column)?;
        let (arbiter, select) = (5, 3);
        let master = Master::Packet { arbiter, selects: 1 << select, drop_header: false };
        let slot = Slot { id: tile.controller_id(), mask: 31, select, arbiter };
        let south = Port::South(0).master_index(TileKind::Shim)?;
        let control = Port::Control(0).slave_index(TileKind::Shim)?;
        Ok([
            Self::write(tile, Register::Master(south), master.encode()?)?,
            Self::write(tile, Register::Slave(control), Slave::Packet.encode())?,
            Self::write(tile, Register::Slot(control, 0), slot.encode()?)?,
        ])
    }

    /// Gives a channel's tokens the packet id that [`Op::token_route`] carries.
    pub fn token_controller(channel: Channel) -> Built {
        let id = u32::from(channel.tile.controller_id()) << 8;
        Self::mask_write(channel.tile, channel.control(), ChannelControl::CONTROLLER, id)
    }
}

fn shim(column: u8) -> Built<Tile> {
    Tile::new(column, 0).ok_or_else(|| FieldError::Absent(format!("there is no column {column}")))
}

/// An address in words.
struct Named(u32);

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Register::decode(self.0) {
            Some((tile, register)) => write!(f, "{tile} {register}"),
            None => write!(f, "unknown register {:#010x}", self.0),
        }
    }
}

fn describe_write(f: &mut fmt::Formatter<'_>, address: u32, value: u32) -> fmt::Result {
    if let Some((tile, register)) = Register::decode(address) {
        let kind = tile.kind();
        match (register, Master::decode(value)) {
            (Register::Queue(direction, index), _) => {
                let Task { descriptor, runs, token } = Task::decode(value);
                let token = if token { ", with a token" } else { "" };
                let channel = Channel { tile, direction, index };
                return write!(f, "{channel}: run descriptor {descriptor} x{runs}{token}");
            }
            (Register::Master(master), Master::Circuit(slave)) => {
                if let Some((from, to)) = Port::slave(kind, slave).zip(Port::master(kind, master)) {
                    return write!(f, "{tile}: route {from} -> {to}");
                }
            }
            _ => {}
        }
    }
    write!(f, "{} = {value:#x}", Named(address))
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Write { address, value } => describe_write(f, address, value),
            Self::BlockWrite { address, ref words } => match Register::decode(address) {
                Some((tile, Register::Descriptor(index, 0)))
                    if (tile.kind().descriptor_words().into()..=8).contains(&words.len()) =>
                {
                    let descriptor = Descriptor::decode(tile.kind(), words);
                    write!(f, "{tile} descriptor {index}: {descriptor}")
                }
                _ => write!(f, "{} = {} words", Named(address), words.len()),
            },
            Self::MaskWrite { address, mask, value } => {
                write!(f, "{} = {value:#x} under mask {mask:#x}", Named(address))
            }
            Self::Poll { address, mask, value } => {
                write!(f, "wait until {} is {value:#x} under mask {mask:#x}", Named(address))
            }
            Self::WaitToken { channel, columns: 1, rows: 1 } => {
                write!(f, "wait for a token from {channel}")
            }
            Self::WaitToken { channel, columns, rows } => {
                write!(f, "wait for tokens from {columns} columns and {rows} rows from {channel}")
            }
            Self::Patch { address, argument, offset } => {
                write!(f, "{} = address of buffer {argument} + {offset:#x}", Named(address))
            }
            Self::Nop => f.write_str("no operation"),
            Self::Preempt { level } => write!(f, "preemption point, level {level}"),
            Self::LoadPdi { id, bytes: 0, address: 0 } => write!(f, "load PDI {id}"),
            Self::LoadPdi { id, bytes, address } => {
                write!(f, "load PDI {id}, {bytes} bytes at {address:#x}")
            }
        }
    }
}
