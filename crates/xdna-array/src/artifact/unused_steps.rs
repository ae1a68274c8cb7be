//! Clears the fields of shim descriptors that no transfer uses.
//!
//! The verifier requires them to be 0. Stored artifacts and AMD's toolchain may leave anything there.

use super::Artifact;
use crate::{Op, Register, TileKind};

/// In words 3 to 5, a dimension's wrap lies above its step. In word 6, the iteration's does.
const STEP: u32 = 0x000F_FFFF;
const WRAP: u32 = 0x3FF0_0000;
const ITERATION_WRAP: u32 = 0x03F0_0000;

impl Artifact {
    pub(super) fn without_unused_steps(mut self) -> Self {
        let stages = self.commands.iter_mut().flat_map(|command| &mut command.stages);
        for op in stages.flat_map(|stage| &mut stage.ops) {
            if let Op::BlockWrite { address, words } = op
                && let Some((tile, Register::Descriptor(_, 0))) = Register::decode(*address)
                && tile.kind() == TileKind::Shim
            {
                words.as_chunks_mut().0.iter_mut().for_each(clear);
            }
        }
        self
    }
}

fn clear(words: &mut [u32; 8]) {
    if words[3] & WRAP == 0 {
        words[4] &= !(WRAP | STEP);
    }
    if words[4] & WRAP == 0 {
        words[5] &= !STEP;
    }
    if words[6] & ITERATION_WRAP == 0 {
        words[6] &= !STEP;
    }
}
