//! What a kernel sees while it executes one instruction: storage, memory and the core's surroundings.
//!
//! Kernels know nothing of the pipeline. They write only latches, memory and [`Surroundings`], and
//! repeating one changes nothing, so a cycle that traps can be run again from its start.

use bytemuck::Pod;

use super::fault::Overlooked;
use super::registers::{ADDRESS_MASK, Word};
use super::simd::Kernel;
use super::{
    BANK_BYTES, BANKS, CascadeData, DATA_BYTES, FaultKind, FloatModel, Memories, Request, Side,
};

const _: () =
    assert!(cfg!(target_endian = "little"), "lanes are read from storage in the host's byte order");

/// Room for the widest operand at every [`Word`], so that no access needs a bounds check.
pub(super) const STORAGE_BYTES: usize = 4 * (Word::MAX as usize + 1) + 256;

/// The address of the south neighbour's memory, which the other three follow (documented: mlir-aie
/// `AIETargetModel.h`).
pub(super) const FIRST_ADDRESS: u32 = 0x4_0000;

/// One run of a kernel, with its operands placed.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub kernel: Kernel,
    pub inputs: [Word; 8],
    pub outputs: [Word; 3],
    /// The program address of the instruction.
    pub address: u16,
    pub immediate: u32,
    /// Says which variant of the kernel is meant.
    pub variant: u32,
}

/// Why a cycle cannot complete.
#[derive(Clone, Copy, Debug)]
pub(super) enum Trap {
    Fault(FaultKind),
    NeedsNeighbours,
    Request(Request),
}

/// The state of a core, other than registers, that kernels use.
#[derive(Clone, Debug, Default)]
pub(super) struct Surroundings {
    pub float: FloatModel,
    /// The target of the branch whose delay slots are running, if it is taken.
    pub branch: Option<u32>,
    /// The kinds of request that the array has granted to the present cycle.
    pub granted: u8,
    /// The word of a granted stream read, and whether it ends a packet.
    pub received: (u32, bool),
    pub cascade_input: CascadeData,
    pub cascade_output: CascadeData,
    /// The core's clock at the start of the present cycle, if that cycle reads it.
    pub clock: u64,
    pub overlooked: Overlooked,
}

/// As `bytemuck::pod_read_unaligned`, whose inner `Result` splits a vector load after its first byte.
#[inline(always)]
pub(super) fn from_bytes<T: Pod>(bytes: &[u8]) -> T {
    let mut value = T::zeroed();
    bytemuck::bytes_of_mut(&mut value).copy_from_slice(bytes);
    value
}

pub(super) struct Machine<'a> {
    pub storage: &'a mut [u8; STORAGE_BYTES],
    pub memories: Memories<'a>,
    pub surroundings: &'a mut Surroundings,
    /// The present cycle's count of accesses to each of the 16 banks in reach, four bits each.
    pub bank_loads: u64,
    /// The first trap of the present cycle, and the address of its instruction.
    pub trap: Option<(Trap, u16)>,
}

impl Machine<'_> {
    #[inline(always)]
    pub fn read<T: Pod>(&self, word: Word) -> T {
        from_bytes(self.bytes(word, size_of::<T>()))
    }

    #[inline(always)]
    pub fn write<T: Pod>(&mut self, word: Word, value: T) {
        self.bytes_mut(word, size_of::<T>()).copy_from_slice(bytemuck::bytes_of(&value));
    }

    #[inline(always)]
    pub fn bytes(&self, word: Word, length: usize) -> &[u8] {
        &self.storage[4 * usize::from(word)..][..length]
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self, word: Word, length: usize) -> &mut [u8] {
        &mut self.storage[4 * usize::from(word)..][..length]
    }

    #[inline(always)]
    pub fn input<T: Pod>(&self, call: &Call, index: usize) -> T {
        self.read(call.inputs[index])
    }

    /// A scalar input.
    #[inline(always)]
    pub fn scalar(&self, call: &Call, index: usize) -> u32 {
        self.input(call, index)
    }

    /// The input that is a register in one form and an immediate in another.
    #[inline(always)]
    pub fn scalar_or_immediate(&self, call: &Call, index: usize) -> u32 {
        self.scalar(call, index).wrapping_add(call.immediate)
    }

    #[inline(always)]
    pub fn output<T: Pod>(&mut self, call: &Call, index: usize, value: T) {
        self.write(call.outputs[index], value);
    }

    #[cold]
    pub fn raise(&mut self, call: &Call, trap: Trap) {
        self.trap.get_or_insert((trap, call.address));
    }

    #[cold]
    pub fn fault(&mut self, call: &Call, kind: FaultKind) {
        self.raise(call, Trap::Fault(kind));
    }

    /// Meets a fault that the chip goes on past, and says whether this core does too.
    #[cold]
    pub fn overlook(&mut self, call: &Call, kind: FaultKind) -> bool {
        let goes_on = self.surroundings.overlooked.admits(kind, call.address.into());
        if !goes_on {
            self.fault(call, kind);
        }
        goes_on
    }

    /// An address without the low bits that an access of `length` bytes ignores (inferred), unless
    /// they are a fault.
    pub fn aligned(&mut self, call: &Call, address: u32, length: usize) -> Option<u32> {
        let (address, bytes) = (address & ADDRESS_MASK, length as u32);
        let goes_on = address.is_multiple_of(bytes)
            || self.overlook(call, FaultKind::UnalignedAccess { address, bytes });
        goes_on.then_some(address & !(bytes - 1))
    }

    /// Whether the array has granted the request. If not, the cycle stops to ask.
    pub fn granted(&mut self, call: &Call, request: Request) -> bool {
        let granted = self.surroundings.granted & request.grant_bit() != 0;
        if !granted {
            self.raise(call, Trap::Request(request));
        }
        granted
    }

    /// The `length` bytes at an address that is a multiple of that power of two, charged to their bank.
    #[inline(always)]
    pub fn memory(&mut self, call: &Call, address: u32, length: usize) -> Option<&mut [u8]> {
        let address = address & ADDRESS_MASK;
        let offset = address as usize % DATA_BYTES;
        let own = FIRST_ADDRESS as usize + Side::Own as usize * DATA_BYTES;
        if address as usize & (!(DATA_BYTES - 1) | (length - 1)) != own {
            return self.far_memory(call, address, length);
        }
        self.bank_loads += 1 << (4 * (Side::Own as usize * BANKS + offset / BANK_BYTES));
        Some(&mut self.memories.own[offset & !(length - 1)..][..length])
    }

    #[cold]
    fn far_memory(&mut self, call: &Call, address: u32, length: usize) -> Option<&mut [u8]> {
        let aligned = self.aligned(call, address, length)?;
        if aligned != address {
            return self.memory(call, aligned, length);
        }
        let offset = address as usize % DATA_BYTES;
        let side = address.wrapping_sub(FIRST_ADDRESS) as usize / DATA_BYTES;
        let neighbours = self.memories.neighbours.as_mut();
        let trap = match neighbours.map(|neighbours| neighbours.get_mut(side)) {
            Some(Some(Some(memory))) => {
                self.bank_loads += 1 << (4 * (side * BANKS + offset / BANK_BYTES));
                return Some(&mut memory[offset..][..length]);
            }
            None if side < Side::Own as usize => Trap::NeedsNeighbours,
            _ => Trap::Fault(FaultKind::OutOfMap(address)),
        };
        self.trap.get_or_insert((trap, call.address));
        None
    }

    /// As [`Machine::memory`], for a store. A cycle that will be run again must not store yet.
    #[inline(always)]
    pub fn memory_to_write(
        &mut self,
        call: &Call,
        address: u32,
        length: usize,
    ) -> Option<&mut [u8]> {
        if self.trap.is_some() { None } else { self.memory(call, address, length) }
    }

    /// As [`Machine::memory`], for a read that the program may never use, so that an address outside
    /// the map gives `None` and no fault.
    pub fn prefetch(&mut self, call: &Call, address: u32) -> Option<[u8; 64]> {
        let earlier = self.trap;
        let line = self.memory(call, address, 64).map(|bytes| from_bytes(bytes));
        if matches!(self.trap, Some((Trap::Fault(FaultKind::OutOfMap(_)), _))) {
            self.trap = earlier;
        }
        line
    }
}
