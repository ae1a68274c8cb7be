//! The smallest useful artifact, which needs no compiler and no core.

use std::time::Duration;

use super::{Artifact, Buffer, Command, Element, Role, Slot, Stage};
use crate::{
    Channel, Descriptor, FieldError, OWN_TILE_LOCKS, OWN_TILE_MEMORY, Op, Port, Task, Tile,
};

impl Artifact {
    /// Copies its input to its output by DMA alone, through a memory tile. It takes 1 to 524,284 bytes.
    pub fn loopback(bytes: u32) -> Result<Self, FieldError> {
        crate::error::in_range("loopback size", bytes, 1, i64::from(crate::MEMORY_TILE_BYTES) - 4)?;
        let (shim, memory, words) = (Tile::shim(1), Tile::memory(1), bytes.div_ceil(4));
        let held = Descriptor::linear(OWN_TILE_MEMORY.into(), words);
        let (empty, full) = (OWN_TILE_LOCKS, OWN_TILE_LOCKS + 1);
        let setup = [
            Op::connect(shim, Port::Dma(0), Port::North(0))?,
            Op::connect(memory, Port::South(0), Port::Dma(0))?,
            Op::connect(memory, Port::Dma(0), Port::South(0))?,
            Op::connect(shim, Port::North(0), Port::Dma(0))?,
            vec![
                Op::descriptor(memory, 0, &held.acquiring(empty, 1).releasing(full, 1))?,
                Op::descriptor(memory, 1, &held.acquiring(full, 1).releasing(empty, 1))?,
            ],
        ];
        let mut ops = vec![Op::lock(memory, 0, 1)?, Op::lock(memory, 1, 0)?];
        ops.push(Op::push(Channel::s2mm(memory, 0), Task::once(0))?);
        ops.push(Op::push(Channel::mm2s(memory, 0), Task::once(1))?);
        let channels = [Channel::mm2s(shim, 0), Channel::s2mm(shim, 0)];
        for (index, channel) in (0..).zip(channels) {
            ops.push(Op::descriptor(shim, index, &Descriptor::linear(0, words))?);
            ops.push(Buffer::Slot(index.into()).relocate(shim.column(), index, 0)?);
            ops.push(Op::push(channel, Task { token: true, ..Task::once(index) })?);
        }
        ops.extend(channels.map(Op::wait));

        let slot = |name: &str, role| Slot {
            name: name.into(),
            role,
            element: Element::Int8,
            shape: vec![bytes.into()],
        };
        // In and then out, at the 13 GB/s of a shim channel.
        let estimate = Duration::from_nanos(u64::from(bytes) * 2 / 13);
        Ok(Self {
            slots: vec![slot("input", Role::Input), slot("output", Role::Output)],
            setup: setup.concat(),
            commands: vec![Command {
                stages: vec![Stage { name: "loopback".into(), estimate, ops }],
            }],
            ..Self::default()
        })
    }
}
