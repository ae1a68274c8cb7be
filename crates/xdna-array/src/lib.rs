//! The XDNA2 array's geometry, registers, binary formats and artifact verifier.
//!
//! This crate depends on no other crate of the workspace.
//!
//! A configuration is a list of [`Op`]s. Typed values ([`Descriptor`], [`Task`], [`Master`], ...)
//! encode to register words, and refuse what does not fit. A list serialises as a transaction
//! [`stream`] or as a [`pdi`].
//!
//! Unless an item says otherwise, its hardware facts are documented in AMD's aie-rt (branch
//! `release/main_aig`: `xaie2pgbl_params.h` and `xaie2pgbl_reginit.c`).

pub mod artifact;
mod bytes;
mod channel;
pub mod control_elf;
mod descriptor;
pub mod elf;
mod error;
mod geometry;
mod op;
pub mod packing;
pub mod pdi;
mod register;
pub mod stream;
mod switch;
pub mod verify;
pub mod xclbin;

pub use channel::{Channel, ChannelControl, Direction, QUEUE_DEPTH, Task};
pub use descriptor::{Bus, Descriptor, Dim, Iteration, Limits, LockOp, Packet};
pub use error::{FieldError, FormatError};
pub use geometry::{
    COLUMNS, CORE_DATA_BYTES, CORE_ROWS, CORE_WINDOWS, DDR_BIAS, FIRMWARE_BIASED_ARGUMENTS,
    LOCK_MAX, MEMORY_TILE_BYTES, OWN_CORE_LOCKS, OWN_CORE_MEMORY, OWN_TILE_LOCKS, OWN_TILE_MEMORY,
    PROGRAM_BYTES, ROWS, Tile, TileKind,
};
pub use op::{CORE_ENABLE, CORE_RESET, Op};
pub use register::Register;
pub use switch::{Master, Port, Slave, Slot, shim_dma_port, shim_mux_field};
