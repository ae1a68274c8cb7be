//! The rules on shim DMA, the array's only way to host memory.
//!
//! The fields are documented in aie-rt's `xaie2pgbl_params.h`. A channel runs its tasks in order,
//! so a token proves that its task and all before it have finished.

use std::collections::VecDeque;

use super::{Breach, Checked, Rule, ensure};
use crate::artifact::{Artifact, Buffer, Role};

const QUEUE_DEPTH: usize = 4;
/// Channels 0 and 1 write host memory.
const WRITERS: usize = 2;

/// For each word of a descriptor, the bits that are fixed and their value: no address, packet or
/// secure access; 512-byte bursts, cache 2, and no QoS (15 wedged hipfire's NPU) or SMID; valid.
const FIXED: [(u32, u32); 8] = [
    (0, 0),
    (u32::MAX, 0),
    (u32::MAX, 0),
    (0xC000_0000, 0),
    (0xC000_0000, 0xC000_0000),
    (0xFFF0_0000, 0x0200_0000),
    (0, 0),
    (0x0202_0010, 0x0200_0000),
];

/// One column's shim, during one command.
#[derive(Clone, Default)]
pub(super) struct Shim {
    descriptors: [Option<Transfer>; 16],
    unfinished: [VecDeque<Task>; 4],
}

#[derive(Clone, Copy)]
struct Task {
    /// The descriptors of its chain, a bit each.
    descriptors: u16,
    token: bool,
}

#[derive(Clone, Copy)]
struct Transfer {
    /// Words from its address to the end of the furthest one, in one run.
    reach: u64,
    iteration_step: u64,
    last_iteration: u64,
    /// The iteration of its next run, without wrapping.
    iteration: u64,
    next: Option<usize>,
    target: Option<Target>,
}

#[derive(Clone, Copy)]
struct Target {
    buffer: Buffer,
    offset: u64,
    bytes: u64,
    writable: bool,
}

/// The bytes that DMA may touch from a buffer's start, and whether it may write them. A chosen row
/// has what its table has after the last that can be chosen.
fn extent(artifact: &Artifact, buffer: Buffer) -> Option<(u64, bool)> {
    Some(match buffer {
        Buffer::Slot(slot) => {
            artifact.slots.get(usize::from(slot)).map(|s| (s.bytes(), s.role == Role::Output))?
        }
        Buffer::Constants => (artifact.constants.len() as u64, false),
        Buffer::Scratch => (artifact.scratch_bytes, true),
        Buffer::Row(number) => {
            // `sizes` has seen that the table is no row itself, and that a row can be chosen.
            let row = artifact.chosen_rows.get(usize::from(number))?;
            let last = u64::from(row.index.rows - 1) * u64::from(row.step);
            let (bytes, writable) = extent(artifact, row.table)?;
            (bytes.checked_sub(last)?, writable)
        }
    })
}

fn field(word: u32, low: u32, bits: u32) -> u64 {
    u64::from(word >> low) % (1 << bits)
}

/// The largest word offset among the first `length` of a pattern. A wrap of 0 never wraps.
fn furthest(length: u64, dimensions: &[(u64, u64)]) -> u64 {
    let [(wrap, step), outer @ ..] = dimensions else { return 0 };
    if *wrap == 0 || length <= *wrap {
        return (length - 1) * step;
    }
    // Steps are positive, so the furthest word ends either a whole row or the last, partial one.
    let whole_rows = (wrap - 1) * step + furthest(length / wrap, outer);
    let (mut index, mut last) = (length - 1, 0);
    for &(wrap, step) in dimensions {
        last += index.checked_rem(wrap).unwrap_or(index) * step;
        index = index.checked_div(wrap).unwrap_or(0);
    }
    whole_rows.max(last)
}

impl Shim {
    fn ensure_idle(&self, index: usize) -> Checked {
        let running =
            self.unfinished.iter().flatten().any(|task| task.descriptors >> index & 1 == 1);
        ensure!(
            !running,
            DescriptorInUse,
            "no wait has shown that the task on descriptor {index} has finished"
        );
        Ok(())
    }

    pub fn write(&mut self, index: usize, words: &[u32; 8]) -> Checked {
        self.ensure_idle(index)?;
        for (number, (word, (mask, value))) in words.iter().zip(FIXED).enumerate() {
            ensure!(
                word & mask == value,
                ShimDescriptor,
                "word {number} must be {value:#x} under mask {mask:#x}: addresses come from relocations, and bus attributes are fixed"
            );
        }
        ensure!(words[0] > 0, ShimDescriptor, "its length is zero");
        let (iteration, last_iteration) = (field(words[6], 26, 6), field(words[6], 20, 6));
        ensure!(iteration <= last_iteration, ShimDescriptor, "its iteration starts past its wrap");
        let step = |word| field(word, 0, 20) + 1;
        let wrapping = |word| (field(word, 20, 10), step(word));
        let dimensions = [wrapping(words[3]), wrapping(words[4]), (0, step(words[5]))];
        // That a wrap of 0 never wraps is not documented. With these at one word, a wrap reaches no further.
        let mut beyond = dimensions.iter().skip_while(|&&(wrap, _)| wrap != 0).skip(1);
        ensure!(
            beyond.all(|&unused| unused == (0, 1)) && (last_iteration > 0 || step(words[6]) == 1),
            ShimDescriptor,
            "the fields of an unused dimension or iteration must be 0"
        );
        self.descriptors[index] = Some(Transfer {
            reach: furthest(words[0].into(), &dimensions) + 1,
            iteration_step: step(words[6]),
            last_iteration,
            iteration,
            next: (field(words[7], 26, 1) == 1).then_some(field(words[7], 27, 4) as usize),
            target: None,
        });
        Ok(())
    }

    pub fn relocate(
        &mut self,
        index: usize,
        artifact: &Artifact,
        argument: u32,
        offset: u64,
    ) -> Checked {
        self.ensure_idle(index)?;
        let target = Buffer::from_argument(argument).and_then(|buffer| {
            let (bytes, writable) = extent(artifact, buffer)?;
            (bytes > 0).then_some(Target {
                buffer,
                offset,
                bytes: bytes.next_multiple_of(4),
                writable,
            })
        });
        let target = target
            .ok_or_else(|| Breach(Rule::Relocation, "the artifact has no such buffer".into()))?;
        ensure!(offset.is_multiple_of(4), Relocation, "the offset is not a whole number of words");
        ensure!(offset < target.bytes, Bounds, "{} has {} bytes", target.buffer, target.bytes);
        // Nobody knows whether firmware adds to the address or replaces it. Both agree on zero.
        match &mut self.descriptors[index] {
            Some(Transfer { target: unset @ None, .. }) => *unset = Some(target),
            _ => {
                return Err(Breach(
                    Rule::Relocation,
                    format!("descriptor {index} must be written anew before it"),
                ));
            }
        }
        Ok(())
    }

    pub fn queue(&mut self, channel: usize, first: usize, runs: u64, token: bool) -> Checked {
        let depth = self.unfinished[channel].len();
        ensure!(
            depth < QUEUE_DEPTH,
            QueueDepth,
            "no wait has shown that any of the channel's 4 queued tasks has finished"
        );
        let (mut descriptors, mut link) = (0u16, Some(first));
        while let Some(index) = link {
            ensure!(
                descriptors >> index & 1 == 0,
                Unfinished,
                "the chain returns to descriptor {index}, so it never ends"
            );
            descriptors |= 1 << index;
            let Some(transfer) = &mut self.descriptors[index] else {
                return Err(Breach(
                    Rule::StaleDescriptor,
                    format!("this command has not written descriptor {index}"),
                ));
            };
            let Some(Target { buffer, offset, bytes, writable }) = transfer.target else {
                return Err(Breach(
                    Rule::Relocation,
                    format!("descriptor {index} has not been relocated"),
                ));
            };
            ensure!(
                writable || channel >= WRITERS,
                ReadOnly,
                "descriptor {index} would write to {buffer}"
            );
            transfer.iteration += runs;
            // These are at most 32-bit counts times 21-bit steps, and a 33-bit offset.
            let iterations = (transfer.iteration - 1).min(transfer.last_iteration);
            let end = offset + 4 * (iterations * transfer.iteration_step + transfer.reach);
            ensure!(
                end <= bytes,
                Bounds,
                "descriptor {index} reaches byte {end} of {buffer}, which has {bytes}"
            );
            link = transfer.next;
        }
        self.unfinished[channel].push_back(Task { descriptors, token });
        Ok(())
    }

    pub fn wait(&mut self, channel: usize) -> Checked {
        let tasks = &mut self.unfinished[channel];
        let oldest = tasks.iter().position(|task| task.token);
        tasks.drain(
            ..=oldest
                .ok_or_else(|| Breach(Rule::Token, "no queued task will give that token".into()))?,
        );
        Ok(())
    }

    pub fn is_busy(&self, channel: usize) -> bool {
        !self.unfinished[channel].is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::furthest;

    #[test]
    fn the_furthest_word_is_the_one_that_a_walk_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut dimensions = [(); 3].map(|()| (random.u64(0..5), random.u64(1..40)));
            dimensions[2].0 = 0;
            let length = random.u64(1..70);
            let (mut counters, mut walked) = ([0; 3], 0);
            for _ in 0..length {
                walked = walked.max(
                    counters.iter().zip(dimensions).map(|(count, (_, step))| count * step).sum(),
                );
                for (counter, (wrap, _)) in counters.iter_mut().zip(dimensions) {
                    *counter += 1;
                    if *counter != wrap {
                        break;
                    }
                    *counter = 0;
                }
            }
            assert_eq!(furthest(length, &dimensions), walked, "{length} of {dimensions:?}");
        }
    }
}
