//! From stages to an artifact: addresses, programs, routes, descriptors and the order of it all.

mod core_tile;
mod cost;
mod issue;
mod loader;
mod memory_tile;
mod placement;
mod roll_call;
mod routes;
mod segments;
mod sweep;
mod traffic;

use std::rc::Rc;

use xdna_array::artifact::{
    self, Artifact, Command, Element, MAX_NAME_BYTES, MAX_SLOTS, Role, Slot,
};
use xdna_array::{Channel, Op};

use self::cost::{Cost, command_starts};
use self::issue::Issuer;
use self::loader::Loader;
use self::memory_tile::Outlet;
use self::placement::Placement;
use self::routes::Area;
use self::traffic::Traffic;
use crate::error::{Error, Result};
use crate::program::{Program, Programs};
use crate::stage::Stage;
use crate::work::Work;

/// An artifact, and the program of each stage.
pub(crate) struct Linked {
    pub artifact: Artifact,
    pub programs: Vec<Rc<Program>>,
}

pub(crate) fn link(
    work: &mut Work,
    mut stages: Vec<Stage>,
    programs: &mut Programs,
) -> Result<Linked> {
    let slots = slots(work)?;
    let area = Area::of(&stages);
    for stage in &mut stages {
        traffic::pad_streams(stage, work)?;
        segments::occupy_idle_cores(stage, area)?;
    }
    let mut traffic: Vec<Vec<Traffic>> = stages.iter().map(traffic::of).collect::<Result<_>>()?;
    let costs: Vec<Cost> = stages.iter().zip(&traffic).map(|(s, t)| Cost::of(s, t)).collect();
    let starts_command = command_starts(&stages, &costs)?;
    let mut segments = segments::of(&stages, &starts_command, programs)?;
    for segment in &mut segments {
        roll_call::add(segment, &mut stages, work);
        let last = segment.stages.end - 1;
        traffic[last] = traffic::of(&stages[last])?;
    }
    let placement = Placement::new(work, &stages)?;

    let loader = Loader::new(area, &segments, &stages);
    let mut traffic = traffic.into_iter();
    let mut commands = Vec::new();
    for segments in segments.chunk_by(|_, next| !starts_command[next.stages.start]) {
        let (mut issuer, mut ends) = (Issuer::new(&placement), Vec::new());
        for column in 0..area.columns {
            issuer.ops.extend(Outlet::reset(column, area.rows)?);
        }
        for (at, segment) in segments.iter().enumerate() {
            issuer.ops.extend(loader.start(segment, segments[..at].last())?);
            for (stage, traffic) in segment.stages.clone().zip(&mut traffic) {
                issuer.stage(traffic, starts_command.get(stage + 1) != Some(&false))?;
                ends.push((stage, issuer.ops.len()));
            }
        }
        let (mut ops, mut taken) = (issuer.ops.into_iter(), 0);
        let stages = ends.into_iter().map(|(stage, end)| {
            let name = &stages[stage].name;
            artifact::Stage {
                name: name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned(),
                estimate: costs[stage].time,
                ops: ops.by_ref().take(end - std::mem::replace(&mut taken, end)).collect(),
            }
        });
        commands.push(Command { stages: stages.collect() });
    }
    let setup = loader.setup()?;
    let programs =
        segments.iter().flat_map(|s| s.stages.clone().map(|_| s.program.clone())).collect();
    let Placement { constants, scratch_bytes, .. } = placement;
    let scratch_bytes = scratch_bytes as u64;
    let artifact =
        Artifact { slots, constants, scratch_bytes, setup, commands, ..Artifact::default() };
    Ok(Linked { artifact, programs })
}

fn slots(work: &Work) -> Result<Vec<Slot>> {
    let count = work.inputs.len() + work.outputs.len();
    if count > MAX_SLOTS {
        return Err(Error::TooLarge(format!(
            "the graph has {count} inputs and outputs, and the limit is {MAX_SLOTS}; join some of them"
        )));
    }
    let inputs = work.inputs.iter().map(|&id| (id, Role::Input));
    let slots = inputs.chain(work.outputs.iter().map(|&id| (id, Role::Output)));
    let slot = |(id, role)| {
        let tensor: &crate::work::Tensor = &work[id];
        let shape = tensor.shape.iter().map(|&size| size as u64).collect();
        Slot {
            name: tensor.name.clone(),
            role,
            element: Element::ALL[tensor.dtype as usize],
            shape,
        }
    };
    Ok(slots.map(slot).collect())
}

fn reset(channel: Channel) -> Result<[Op; 2]> {
    Ok([Op::channel_reset(channel, true)?, Op::channel_reset(channel, false)?])
}
