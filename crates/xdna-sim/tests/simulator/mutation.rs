//! No stream, however damaged, makes the simulator panic or run on without end.

use std::collections::HashSet;

use xdna_array::Op;
use xdna_sim::{Buffers, Mode, Options, Simulator};

use crate::design::Design;
use crate::{cores, dma};

fn mutate(design: &mut Design, random: &mut fastrand::Rng) {
    let (index, other) = (random.usize(..design.ops.len()), random.usize(..design.ops.len()));
    let bit = 1 << random.u32(..32);
    match (random.u8(..8), &mut design.ops[index]) {
        (0, _) => design.ops.swap(index, other),
        (1, _) => design.ops[index] = design.ops[other].clone(),
        (2, Op::Write { address, .. } | Op::BlockWrite { address, .. }) => *address ^= bit,
        (_, Op::Write { value, .. }) => *value ^= bit,
        (_, Op::MaskWrite { mask, value, .. }) => (*mask, *value) = (*mask | bit, *value ^ bit),
        (_, Op::BlockWrite { words, .. }) => *random.choice(words).unwrap() ^= bit,
        (_, Op::Patch { offset, .. }) => *offset ^= 1 << random.u32(..64),
        (_, op) => *op = Op::Nop,
    }
}

#[test]
fn damaged_designs_end_in_a_result_or_a_named_fault() {
    let mut random = fastrand::Rng::with_seed(7);
    let designs = [dma::ring(), dma::packets(), cores::two_stages()];
    let options = Options { mode: Mode::Jitter(0), cycle_limit: 100_000, ..Options::default() };
    let (mut simulator, mut kinds) = (Simulator::new(options), HashSet::new());
    for design in designs.iter().cycle().take(1200) {
        let mut design = design.clone();
        (0..random.u8(1..4)).for_each(|_| mutate(&mut design, &mut random));
        let outcome = design.run_on(&mut simulator, &mut Buffers(vec![vec![3; 12_000]; 2]));
        kinds.insert(outcome.err().map(|fault| fault.kind.to_string()));
    }
    assert!(kinds.contains(&None) && kinds.len() > 12, "{kinds:?}");
}
