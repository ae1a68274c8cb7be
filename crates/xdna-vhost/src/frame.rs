//! A chain's two halves, as the byte ports that the command processor takes.
//!
//! Neither lends a slice of guest memory, since the guest may be writing to it.

use std::num::NonZeroU64;
use std::ops::Range;

use virtio_accel_core::{BackendError, ByteSink, ByteSource};
use virtio_accel_device::RegionDirection;
use virtio_accel_proto::{KnownOpcode, LoadProgramRequest, RequestHeader};
use vm_memory::{Address, Bytes, GuestAddress, GuestMemoryError, GuestMemoryMmap};
use zerocopy::FromBytes;

use crate::chain::Chain;

const HEADER_BYTES: usize = size_of::<RequestHeader>();
/// The header and the longest fixed payload.
pub(crate) const PREFIX_BYTES: usize = HEADER_BYTES + size_of::<LoadProgramRequest>();

/// The descriptors of one direction, read or written as one run of bytes.
#[derive(Debug)]
pub(crate) struct Half<'a> {
    memory: &'a GuestMemoryMmap,
    chain: &'a Chain,
    direction: RegionDirection,
}

impl<'a> Half<'a> {
    pub fn response(memory: &'a GuestMemoryMmap, chain: &'a Chain) -> Self {
        Self { memory, chain, direction: RegionDirection::DeviceWritable }
    }

    fn bytes(&self) -> u64 {
        self.chain.spans(self.direction).map(|(_, bytes)| bytes).sum()
    }

    /// Calls `copy` with each piece of the `count` bytes at `offset`, and its place among them.
    fn pieces(
        &self,
        mut offset: u64,
        count: usize,
        mut copy: impl FnMut(GuestAddress, Range<usize>) -> Result<(), GuestMemoryError>,
    ) -> Result<(), BackendError> {
        let mut done = 0;
        for (address, bytes) in self.chain.spans(self.direction) {
            let piece = (bytes.saturating_sub(offset) as usize).min(count - done);
            if piece > 0 {
                copy(address.unchecked_add(offset), done..done + piece)
                    .map_err(|_| BackendError::DeviceLost)?;
                done += piece;
            }
            offset = offset.saturating_sub(bytes);
        }
        if done == count { Ok(()) } else { Err(BackendError::OutOfBounds) }
    }

    fn read(&self, offset: u64, target: &mut [u8]) -> Result<(), BackendError> {
        self.pieces(offset, target.len(), |at, part| self.memory.read_slice(&mut target[part], at))
    }
}

impl ByteSink for Half<'_> {
    fn len(&self) -> u64 {
        self.bytes()
    }

    fn write_at(&mut self, offset: u64, source: &[u8]) -> Result<(), BackendError> {
        self.pieces(offset, source.len(), |at, part| self.memory.write_slice(&source[part], at))
    }
}

/// A request whose fixed part was copied out of the guest's reach. What follows it (bindings,
/// buffer contents, a program) is copied before it is looked at.
#[derive(Debug)]
pub(crate) struct Request<'a> {
    half: Half<'a>,
    prefix: [u8; PREFIX_BYTES],
    copied: usize,
}

impl<'a> Request<'a> {
    pub fn new(memory: &'a GuestMemoryMmap, chain: &'a Chain) -> Result<Self, BackendError> {
        let half = Half { memory, chain, direction: RegionDirection::DeviceReadable };
        let mut prefix = [0; PREFIX_BYTES];
        let copied = half.bytes().min(PREFIX_BYTES as u64) as usize;
        half.read(0, &mut prefix[..copied])?;
        Ok(Self { half, prefix, copied })
    }

    /// The header, with zeros for whatever a short frame lacks.
    pub fn header(&self) -> RequestHeader {
        self.field(0)
    }

    /// The fixed payload, with zeros for whatever a short frame lacks.
    pub fn payload<T: FromBytes>(&self) -> T {
        self.field(HEADER_BYTES)
    }

    fn field<T: FromBytes>(&self, offset: usize) -> T {
        T::read_from_prefix(&self.prefix[offset..]).map_or_else(|_| T::new_zeroed(), |read| read.0)
    }

    /// Whether it is a load that declares `u64::MAX` resident bytes.
    pub fn is_unbounded(&self) -> bool {
        self.header().known_opcode() == Ok(KnownOpcode::LoadProgram)
            && self.payload::<LoadProgramRequest>().resident_bytes == u64::MAX
    }

    /// Makes such a load declare `charge` instead.
    pub fn bound_charge(&mut self, charge: NonZeroU64) {
        if self.is_unbounded()
            && let Ok(load) = LoadProgramRequest::mut_from_bytes(&mut self.prefix[HEADER_BYTES..])
        {
            load.resident_bytes.set(charge.get());
        }
    }
}

impl ByteSource for Request<'_> {
    fn len(&self) -> u64 {
        self.half.bytes()
    }

    fn read_at(&self, offset: u64, target: &mut [u8]) -> Result<(), BackendError> {
        let copy = &self.prefix[offset.min(self.copied as u64) as usize..self.copied];
        let (early, late) = target.split_at_mut(copy.len().min(target.len()));
        early.copy_from_slice(&copy[..early.len()]);
        self.half.read(offset + early.len() as u64, late)
    }
}
