//! Encodes a schedule as an artifact: the set-up, and the operations of each command.

mod core_tile;
mod cores;
mod routes;
mod tasks;

use std::rc::Rc;
use std::time::Duration;

use xdna_array::artifact::{self, Artifact, Command, MAX_NAME_BYTES};
use xdna_array::{Channel, ChannelControl, Op};

use self::cores::{Loader, Segment};
use crate::error::Result;
use crate::ir::schedule::{Action, Area, Buffers, Dma, Home, Phase, Schedule, Start};
use crate::passes::sync::forecast;
use crate::program::{Program, Programs};

/// The array's clock (measured: hipfire).
pub(crate) const CYCLES_PER_SECOND: f64 = 1.8e9;

pub(crate) struct Emitted {
    pub artifact: Artifact,
    /// Each stage's program, and the bytes that it reads from DDR and writes there.
    pub stages: Vec<(Rc<Program>, [u64; 2])>,
}

pub(crate) fn run(schedule: Schedule, programs: &mut Programs) -> Result<Emitted> {
    let area = Area::of(schedule.stages());
    let Schedule { slots, buffers, constants, phases, chosen_rows, states, state_stages } =
        schedule;
    let segments = Segment::all(&phases, programs)?;
    let loader = Loader::new(area, &segments);

    let (mut commands, mut stages, mut state_commands) = (Vec::new(), Vec::new(), 0);
    for segments in segments.chunk_by(|_, next| next.phases[0].start < Start::Command) {
        let (mut command, mut head) = (Command::default(), tasks::start_command(area)?);
        for (at, segment) in segments.iter().enumerate() {
            head.extend(loader.start(segment, segments[..at].last())?);
            for phase in segment.phases {
                command.stages.extend(stages_of(phase, std::mem::take(&mut head), &buffers)?);
                let facts = |stage| (segment.program.clone(), buffers.ddr_bytes(stage));
                stages.extend(phase.stages.iter().map(facts));
            }
        }
        commands.push(command);
        state_commands += u32::from(stages.len() <= state_stages);
    }
    let setup = [routes::of(area)?, loader.setup()?].concat();
    let end = |buffer: &crate::ir::schedule::Buffer| match buffer.home {
        Home::Scratch(offset) => 4 * (offset + buffer.words) as u64,
        _ => 0,
    };
    let scratch_bytes = buffers.0.iter().map(end).max().unwrap_or(0);
    let artifact = Artifact {
        slots,
        constants,
        scratch_bytes,
        setup,
        commands,
        chosen_rows,
        states,
        state_commands,
        ..Artifact::default()
    };
    Ok(Emitted { artifact, stages })
}

/// Each stage ends with the last wait for a drain of it or of an earlier one, so its operations
/// include some that prepare later stages.
fn stages_of(phase: &Phase, mut ops: Vec<Op>, buffers: &Buffers) -> Result<Vec<artifact::Stage>> {
    let mut encoder = tasks::Encoder::start(phase, &mut ops)?;
    let mut ends = vec![0; phase.stages.len()];
    for (at, action) in phase.firmware.iter().enumerate() {
        if let &Action::Wait { task } = action
            && phase.tasks[task].dma == Dma::Write
        {
            ends[phase.tasks[task].stage] = at + 1;
        }
    }
    ends[phase.stages.len() - 1] = phase.firmware.len();
    let (mut stages, mut start) = (Vec::new(), 0);
    for (stage, end) in phase.stages.iter().zip(ends) {
        let actions = &phase.firmware[start..end.max(start)];
        start += actions.len();
        for action in actions {
            encoder.add(action, &mut ops)?;
        }
        let cycles = buffers
            .cycles(stage)
            .max(actions.iter().map(|action| forecast::cycles(action, &phase.tasks)).sum());
        stages.push(artifact::Stage {
            name: stage.name[..stage.name.floor_char_boundary(MAX_NAME_BYTES)].to_owned(),
            estimate: Duration::from_secs_f64(cycles as f64 / CYCLES_PER_SECOND),
            ops: std::mem::take(&mut ops),
        });
    }
    Ok(stages)
}

/// Empties a channel. Nothing else in its control register is ever set, so this need not read it.
fn reset(channel: Channel) -> Result<[Op; 2]> {
    let write = |value| Op::write(channel.tile, channel.control(), value);
    Ok([write(ChannelControl::RESET)?, write(0)?])
}
