//! Expressions run on one simulated core, and judged by the host evaluator.

mod bench;
mod budgets;
mod chains;
mod floats;
mod integers;
mod structure;

use xdna_graph::{Builder, DType, Graph, Op, TensorId, Value as Tensor};

/// A graph whose inputs are `inputs`.
fn graph(inputs: &[Tensor], build: impl FnOnce(&mut Builder, &[TensorId]) -> TensorId) -> Graph {
    let mut builder = Builder::new();
    let declare = |(index, input): (usize, &Tensor)| {
        builder.input(&format!("x{index}"), input.dtype(), input.shape()).unwrap()
    };
    let ids: Vec<_> = inputs.iter().enumerate().map(declare).collect();
    let output = build(&mut builder, &ids);
    builder.finish(&[output]).unwrap()
}

/// Runs one operator in every way, and returns its result.
fn check(op: Op, inputs: &[Tensor]) -> Tensor {
    bench::check(&graph(inputs, |builder, ids| builder.op(op, ids).unwrap()), inputs)
}

/// Rows of 128, filled by repeating `bits`.
fn rows_of(dtype: DType, bits: &[u32]) -> Tensor {
    Tensor::from_bits(dtype, &[bits.len().div_ceil(128), 128], |index| bits[index % bits.len()])
}

/// Every code of a type of up to 16 bits. For a wider one, every high half beside a low half that
/// is seeded or at an edge of rounding.
fn codes(dtype: DType) -> Vec<u32> {
    const EDGES: [u32; 9] = [0, 1, 0xfff, 0x1000, 0x1001, 0x7fff, 0x8000, 0x8001, 0xffff];
    let mut random = fastrand::Rng::with_seed(1);
    match dtype.size() {
        _ if dtype == DType::Bool => vec![0, 1],
        4 => {
            let mut low =
                || EDGES.get(random.usize(..18)).copied().unwrap_or(random.u32(..1 << 16));
            let sampled = (0..1 << 16).map(|high| high << 16 | low());
            sampled.chain(edges(dtype)).chain((-300..300).map(|n| dtype.encode(n.into()))).collect()
        }
        size => (0..1 << (8 * size)).collect(),
    }
}

/// The codes around zero, the ends of the range, one and NaN, with both signs.
fn edges(dtype: DType) -> Vec<u32> {
    let (sign, normal) = (super::sign_bit(dtype), 1 << dtype.fraction_bits());
    let centres = [1, normal, dtype.encode(1.0), dtype.encode(f64::INFINITY), sign - 2];
    let near = centres.into_iter().flat_map(|code| [code - 1, code, (code + 1) & (sign - 1)]);
    near.flat_map(|code| [code, code | sign]).collect()
}

/// All pairs of edges, then seeded pairs. Many are close in magnitude, or end in a run of equal
/// bits, since that is where sums cancel, carry and tie.
fn pairs(dtype: DType, seeded: usize) -> [Tensor; 2] {
    let (edges, mut random) = (edges(dtype), fastrand::Rng::with_seed(2));
    let mut pairs: Vec<_> =
        edges.iter().flat_map(|&a| edges.iter().map(move |&b| [a, b])).collect();
    let fraction_bits = dtype.fraction_bits() as u32;
    pairs.extend((0..seeded).map(|_| {
        let first = random.u32(..);
        let distance = random.u32(..fraction_bits + 5) << fraction_bits;
        let near = first.wrapping_sub(distance) ^ (random.u32(..) & super::sign_bit(dtype));
        let second = if random.u8(..4) == 0 { random.u32(..) } else { near };
        [first, second].map(|code| {
            let mut run = || (1 << random.u32(..=fraction_bits)) - 1;
            let (scrambled, set, cleared) = (run(), run(), run());
            ((code ^ random.u32(..) & scrambled | set) & !cleared) ^ u32::from(random.u8(..8) == 0)
        })
    }));
    [0, 1].map(|side| rows_of(dtype, &pairs.iter().map(|pair| pair[side]).collect::<Vec<_>>()))
}
