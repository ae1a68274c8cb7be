//! The driver against the simulated node, and our PDIs against Xilinx's bootgen.

mod bootgen;
#[allow(dead_code, reason = "other crates use the rest")]
#[path = "../../../xdna-isa/tests/isa/clones.rs"]
mod clones;
mod contexts;
mod diagnosis;
mod failures;
mod jobs;
mod mutation;
mod pages;
mod vendor;

use std::cell::RefCell;

use fastrand::Rng;
use xdna_array::artifact::Artifact;
use xdna_driver::{Device, Error, Program, Run, SimulatedNode, SimulatorOptions};

fn machine() -> (SimulatedNode, Device) {
    let node = SimulatedNode::new(SimulatorOptions { strict: true, ..SimulatorOptions::default() });
    let device = Device::simulated(&node).unwrap();
    (node, device)
}

fn load(device: &Device, artifact: Artifact) -> Program {
    device.load(device.verify(artifact).unwrap()).unwrap()
}

/// A loopback that is repeated in each of several commands.
fn loopback(bytes: u32, commands: usize) -> Artifact {
    let mut artifact = Artifact::loopback(bytes).unwrap();
    artifact.commands = vec![artifact.commands[0].clone(); commands];
    artifact
}

fn random_bytes(count: u64) -> Vec<u8> {
    thread_local!(static RANDOM: RefCell<Rng> = Rng::with_seed(1).into());
    let mut bytes = vec![0; count as usize];
    RANDOM.with_borrow_mut(|random| random.fill(&mut bytes));
    bytes
}

/// Runs a loopback on new data in new buffers. A run that reports success must have copied it.
fn copy(device: &Device, program: &Program) -> Result<Run, Error> {
    let bytes = program.executable().artifact().slots[0].bytes();
    let (data, input, output) =
        (random_bytes(bytes), device.allocate(bytes, 4)?, device.allocate(bytes, 4)?);
    input.write(0..bytes, |target| target.copy_from_slice(&data))?;
    let run = device.run(program.bind(&[(&input, 0), (&output, 0)])?)?;
    assert_eq!(output.read(0..bytes, <[u8]>::to_vec)?, data);
    Ok(run)
}
