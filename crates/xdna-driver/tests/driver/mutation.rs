//! Whatever the verifier accepts touches nothing outside its bindings in the simulator.

use fastrand::Rng;
use xdna_array::artifact::{Artifact, Buffer, Executable, Setup};
use xdna_array::{Channel, Descriptor, Dim, Op, Port, Task, Tile};
use xdna_sim::{Buffers, FaultKind, HostMemory, Options, Simulator};

/// Faults that the verifier promises cannot happen.
const EXCLUDED: [FaultKind; 6] = [
    FaultKind::HostAddress,
    FaultKind::BadPatch,
    FaultKind::BusPriority,
    FaultKind::Undrained,
    FaultKind::UnknownRegister,
    FaultKind::Malformed,
];

/// Buffers of exactly the arguments' sizes, of which only outputs and the scratch can be written.
struct Exact(Buffers, Vec<bool>);

impl HostMemory for Exact {
    fn readable(&self, address: u64) -> Option<(u64, &[u8])> {
        self.0.readable(address)
    }

    fn writable(&mut self, address: u64) -> Option<(u64, &mut [u8])> {
        let start = self.0.readable(address)?.0;
        let position = self.0.addresses().iter().position(|&each| each == start)?;
        self.0.writable(address).filter(|_| self.1[position])
    }
}

/// Chains, strides, iterations and repeats that end exactly at the ends of their buffers. The array
/// takes and gives words without end, so a transfer that a mutation lengthens still runs in full.
fn subject() -> Artifact {
    let (shim, memory) = (Tile::shim(1), Tile::memory(1));
    let endless = |index| {
        Op::descriptor(memory, index, &Descriptor::linear(0x8_0000, 1).then(index)).unwrap()
    };
    let mut artifact = Artifact {
        constants: vec![3; 512],
        scratch_bytes: 512,
        ..Artifact::loopback(512).unwrap()
    };
    artifact.setup.extend([endless(0), endless(1)]);
    artifact.setup.extend(Op::connect(shim, Port::Dma(1), Port::North(1)).unwrap());

    let tiled = Descriptor::strided(0, &[Dim::new(4, 2), Dim::new(2, 9), Dim::new(2, 16)])
        .unwrap()
        .iterating(3, 32);
    let mut ops = Vec::new();
    let sides = [
        (0, Channel::mm2s(shim, 0), Channel::s2mm(memory, 0), [Buffer::Slot(0), Buffer::Constants]),
        (1, Channel::s2mm(shim, 0), Channel::mm2s(memory, 0), [Buffer::Slot(1), Buffer::Scratch]),
    ];
    for (side, outer, inner, buffers) in sides {
        let (first, second) = (2 * side, 2 * side + 1);
        let built = [
            Op::push(inner, Task::once(side)),
            Op::descriptor(shim, first, &tiled.then(second)),
            buffers[0].relocate(1, first, 128),
            Op::descriptor(shim, second, &Descriptor::linear(0, 16).iterating(64, 16)),
            buffers[1].relocate(1, second, 256),
            Op::push(outer, Task { descriptor: first, runs: 2, token: false }),
            Op::push(outer, Task { descriptor: first, runs: 2, token: true }),
            Ok(Op::wait(outer)),
        ];
        ops.extend(built.map(Result::unwrap));
    }
    artifact.commands[0].stages[0].ops = ops;
    artifact
}

fn mutate_word(word: &mut u32, random: &mut Rng) {
    *word = match random.u8(0..4) {
        0 => word.wrapping_add(1 << random.choice([0, 0, 2, 16, 20, 26]).unwrap()),
        1 => word.wrapping_sub(1 << random.choice([0, 0, 2, 16, 20, 26]).unwrap()),
        _ => *word ^ 1 << random.u8(0..32),
    };
}

fn mutate(artifact: &mut Artifact, random: &mut Rng) {
    let ops = if random.u8(0..8) == 0 {
        &mut artifact.setup
    } else {
        &mut artifact.commands[0].stages[0].ops
    };
    let (at, other) = (random.usize(..ops.len()), random.usize(..ops.len()));
    match (random.u8(0..16), &mut ops[at]) {
        (0, _) => drop(ops.remove(at)),
        (1, _) => ops.insert(other, ops[at].clone()),
        (2, _) => ops.swap(at, other),
        (3, _) => artifact.slots[at % 2].shape[0] -= random.u64(1..8),
        (
            4,
            Op::Write { address, .. } | Op::BlockWrite { address, .. } | Op::Patch { address, .. },
        ) => mutate_word(address, random),
        (_, Op::Write { value, .. } | Op::MaskWrite { value, .. }) => mutate_word(value, random),
        (_, Op::BlockWrite { words, .. }) => mutate_word(random.choice(words).unwrap(), random),
        (..8, Op::Patch { argument, .. }) => *argument ^= random.choice([1, 0x1_0000]).unwrap(),
        (_, Op::Patch { offset, .. }) => {
            *offset = offset.wrapping_add_signed(4 * random.i64(-3..3))
        }
        _ => drop(ops.remove(at)),
    }
}

/// Runs what `verified` has for bytes, in buffers of `sizes`' arguments.
fn fault(
    simulator: &mut Simulator,
    verified: &Executable,
    sizes: &Executable,
) -> Option<xdna_sim::Fault> {
    let arguments = sizes.arguments().iter();
    let (buffers, writable) =
        arguments.map(|argument| (vec![1; argument.bytes as usize], argument.writable)).unzip();
    let mut host = Exact(Buffers(buffers), writable);
    simulator.run(&verified.stream(0, Setup::Stream, None), &host.0.addresses(), &mut host).err()
}

#[test]
fn accepted_mutants_stay_inside_their_bindings() {
    let simulator =
        || Simulator::new(Options { cycle_limit: 400_000, threads: 1, ..Options::default() });
    let original = Executable::new(subject()).unwrap();
    assert_eq!(fault(&mut simulator(), &original, &original), None);
    // The check can fail: the same bytes overrun a buffer that is one word shorter.
    let shorter = Executable::new(Artifact {
        constants: vec![0; 508],
        scratch_bytes: 512,
        ..Artifact::loopback(512).unwrap()
    });
    assert_eq!(
        fault(&mut simulator(), &original, &shorter.unwrap()).unwrap().kind,
        FaultKind::HostAddress
    );

    let rounds = std::env::var("XDNA_MUTANTS").map_or(1500, |rounds| rounds.parse().unwrap());
    let (mut simulator, mut accepted, mut completed) = (simulator(), 0, 0);
    for seed in 0..rounds {
        let (mut random, mut artifact) = (Rng::with_seed(seed), subject());
        (0..random.u8(1..4)).for_each(|_| mutate(&mut artifact, &mut random));
        let Ok(mutant) = Executable::new(artifact) else { continue };
        accepted += 1;
        match fault(&mut simulator, &mutant, &mutant) {
            Some(fault) => assert!(!EXCLUDED.contains(&fault.kind), "seed {seed}: {fault}"),
            None => completed += 1,
        }
        simulator.scramble();
    }
    eprintln!("{rounds} mutants: {accepted} accepted, of which {completed} ran to their end");
    assert!(completed > rounds / 20 && accepted < rounds / 2);
}
