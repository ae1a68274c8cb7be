//! Runs a few lines of assembly on one core, so that a fact is tried without the compiler.

use anyhow::{Result, ensure};
use xdna_array::artifact::{Artifact, Buffer, Command, Stage};
use xdna_array::{CORE_ENABLE, CORE_RESET, Channel, Descriptor, Op, Port, Task, Tile};
use xdna_backend::Backend;
use xdna_isa::Rules;

use super::run_warm;

/// The size of a program's input, and of its output.
pub(super) const BYTES: usize = 512;
/// Where `frame.s` expects them, in the core's own memory.
const PLACES: [u32; 2] = [0, 0x4000];
const CORE: Tile = Tile::core(1, 0);

/// Gives the program's output as words. What it leaves unwritten is zero.
pub(super) fn run(backend: &Backend, body: &str, input: &[u8]) -> Result<Vec<u32>> {
    run_artifact(backend, &artifact(body)?, input)
}

/// The same, while the tile's own DMA writes `words` into bank 0, once the program gives lock 2.
pub(super) fn run_beside_dma(backend: &Backend, body: &str, words: u32) -> Result<Vec<u32>> {
    let mut artifact = artifact(body)?;
    artifact.setup.extend(Op::connect(CORE, Port::Dma(1), Port::Dma(1))?);
    artifact.setup.extend([
        Op::descriptor(CORE, 2, &Descriptor::linear(0xC000, words).acquiring(2, 1))?,
        Op::descriptor(CORE, 3, &Descriptor::linear(BYTES as u64, words))?,
    ]);
    let ops = &mut artifact.commands[0].stages[0].ops;
    let enable = Op::core_control(CORE, CORE_ENABLE)?;
    let started = ops.iter().position(|op| *op == enable).expect("the core is started") + 1;
    let ends = [(Channel::mm2s(CORE, 1), 2), (Channel::s2mm(CORE, 1), 3)];
    for (channel, descriptor) in ends {
        ops.insert(started, Op::push(channel, Task::once(descriptor))?);
    }
    run_artifact(backend, &artifact, &[])
}

fn run_artifact(backend: &Backend, artifact: &Artifact, input: &[u8]) -> Result<Vec<u32>> {
    let mut input = input.to_vec();
    input.resize(BYTES, 0);
    let output = run_warm(backend, artifact, &[input])?.outputs.concat();
    Ok(output.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

fn assemble(body: &str) -> Result<Vec<u8>> {
    let mut source = String::new();
    for line in include_str!("programs/frame.s").replace(".body", body).lines() {
        match line.trim().strip_prefix(".wait ") {
            Some(count) => source += &"nop\n".repeat(count.parse()?),
            None => source.extend([line, "\n"]),
        }
    }
    let code = xdna_isa::assemble(&source)?.bytes;
    let hazards = xdna_isa::check(&code, Rules::Strict);
    ensure!(hazards.is_empty(), "the test's own program has a hazard: {}", hazards[0]);
    Ok(code)
}

pub(super) fn artifact(body: &str) -> Result<Artifact> {
    let code = &assemble(body)?;
    let (shim, memory, core) = (Tile::shim(1), Tile::memory(1), CORE);
    let (north, south, dma) = (Port::North(0), Port::South(0), Port::Dma(0));
    let block = |address: u32| Descriptor::linear(address.into(), BYTES as u32 / 4);
    let mut setup = vec![
        Op::program(core, 0, code)?,
        Op::descriptor(core, 0, &block(PLACES[0]).releasing(0, 1))?,
        Op::descriptor(core, 1, &block(PLACES[1]).acquiring(1, 1))?,
    ];
    for (tile, below, above) in [(shim, dma, north), (memory, south, north), (core, south, dma)] {
        setup.extend([Op::connect(tile, below, above)?, Op::connect(tile, above, below)?].concat());
    }

    let mut ops =
        vec![Op::core_control(core, CORE_RESET)?, Op::data(core, PLACES[1], &[0; BYTES])?];
    for lock in 0..3 {
        ops.push(Op::lock(core, lock, 0)?);
    }
    ops.extend([Op::core_control(core, 0)?, Op::core_control(core, CORE_ENABLE)?]);
    let ends = [
        (Channel::mm2s(shim, 0), Channel::s2mm(core, 0)),
        (Channel::s2mm(shim, 0), Channel::mm2s(core, 0)),
    ];
    for (index, (outer, inner)) in (0..).zip(ends) {
        ops.extend([
            Op::push(inner, Task::once(index))?,
            Op::descriptor(shim, index, &block(0))?,
            Buffer::Slot(index.into()).relocate(shim.column(), index, 0)?,
            Op::push(outer, Task { token: true, ..Task::once(index) })?,
        ]);
    }
    ops.extend(ends.map(|(outer, _)| Op::wait(outer)));
    let commands =
        vec![Command { stages: vec![Stage { name: "one core".into(), ops, ..Stage::default() }] }];
    Ok(Artifact { setup, commands, ..Artifact::loopback(BYTES as u32)? })
}
