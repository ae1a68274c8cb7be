//! The main job: CAST, CAST, MATMUL as one program.

use xdna_backend::Report;
use xdna_graph::DType::{self, Bf16, Fp8E4M3, Fp8E5M2, Fp32};
use xdna_graph::{Builder, Target, Value};

use crate::graphs::{cast, graph, matmul, widened_product};
use crate::rig::{Rig, Run, check_all, expect};

const ENCODINGS: [DType; 2] = [Fp8E4M3, Fp8E5M2];
const KIB: u64 = 1024;

/// The fused run, and the three runs that do the same work apart.
fn fused_and_apart(dtype: DType, size: [usize; 3]) -> (Run, [Run; 3]) {
    let (rig, fused) = (Rig::new(), matmul(dtype, size));
    let run = |graph, target, inputs: &[Value]| {
        expect(
            &graph,
            rig.load(&graph, target).and_then(|program| rig.judged(&program, &graph, inputs)),
        )
    };
    let inputs = fused.random_inputs(1);
    let [a, b] =
        [0, 1].map(|at| run(cast(dtype, Bf16, inputs[at].shape()), Target::Fp8, &inputs[at..=at]));
    let product =
        run(matmul(Bf16, size), Target::Bf16, &[a.outputs[0].clone(), b.outputs[0].clone()]);
    (run(fused, Target::Fp8, &inputs), [a, b, product])
}

fn traffic(report: &Report) -> u64 {
    let simulated = &report.simulated.as_ref().unwrap().report;
    simulated.ddr_read_bytes + simulated.ddr_write_bytes
}

#[test]
fn fused_gives_the_bytes_of_three_programs() {
    for dtype in ENCODINGS {
        for size in [[32, 64, 32], [96, 320, 160]] {
            let (fused, [_, _, product]) = fused_and_apart(dtype, size);
            assert!(fused.outputs == product.outputs, "{dtype} {size:?}");
        }
    }
}

#[test]
fn fusing_keeps_bf16_out_of_ddr() {
    let (fused, apart) = fused_and_apart(Fp8E4M3, [256; 3]);
    assert_eq!(fused.report.to_json()["submissions"], 1);
    assert_eq!(
        (fused.report.ddr_working_set_bytes, traffic(&fused.report)),
        (384 * KIB, 384 * KIB)
    );
    assert_eq!(apart.iter().map(|run| traffic(&run.report)).sum::<u64>(), 896 * KIB);
    // Each BF16 tensor is bound by two of the three programs.
    let bound: u64 = apart.iter().map(|run| run.report.ddr_working_set_bytes).sum();
    assert_eq!(bound - 2 * 128 * KIB, 640 * KIB);
}

#[test]
fn the_fused_program_binds_no_bf16() {
    let program = Rig::new().load(&matmul(Fp8E4M3, [32, 64, 32]), Target::Fp8).unwrap();
    assert_eq!(
        program.slots().iter().map(|slot| slot.bytes()).collect::<Vec<_>>(),
        [2048, 2048, 4096]
    );
}

#[test]
fn every_code_is_exact_through_cast() {
    let rig = Rig::new();
    for (dtype, widen) in [
        (Fp8E4M3, virtio_accel_tosa::fp8e4m3_to_f32 as fn(u8) -> f32),
        (Fp8E5M2, virtio_accel_tosa::fp8e5m2_to_f32),
    ] {
        let codes = Value::from_bits(dtype, &[256], |code| code as u32);
        for to in [Bf16, DType::Fp16, Fp32] {
            let wide = rig.output(&cast(dtype, to, &[256]), std::slice::from_ref(&codes));
            for code in 0..=u8::MAX {
                let (got, wanted) = (wide.get(code.into()) as f32, widen(code));
                let same = got.to_bits() == wanted.to_bits() || got.is_nan() && wanted.is_nan();
                assert!(same, "{dtype} {code:#x} became {got} in {to}");
            }
        }
    }
}

#[test]
fn every_code_is_exact_through_the_fused_kernel_on_either_side() {
    let rig = Rig::new();
    for dtype in ENCODINGS {
        let codes = |shape| Value::from_bits(dtype, shape, |code| code as u32);
        let one = || Value::from_fn(dtype, &[1, 1, 1], |_| 1.0);
        for product in [
            rig.output(&matmul(dtype, [256, 1, 1]), &[codes(&[1, 256, 1]), one()]),
            rig.output(&matmul(dtype, [1, 1, 256]), &[one(), codes(&[1, 1, 256])]),
        ] {
            for code in 0..256 {
                let (got, wanted) = (product.get(code), dtype.decode(code as u32));
                assert!(
                    got == wanted || got.is_nan() && wanted.is_nan(),
                    "{dtype} {code:#x} became {got}"
                );
            }
        }
    }
}

#[test]
fn near_misses_of_the_pattern_are_computed_correctly() {
    let square: &[usize] = &[1, 64, 64];
    let mut escaping = Builder::new();
    let [a, b] = ["a", "b"].map(|name| {
        let input = escaping.input(name, Fp8E4M3, square).unwrap();
        escaping.cast(input, Bf16).unwrap()
    });
    let product = escaping.matmul(a, b, Fp32).unwrap();
    check_all([
        escaping.finish(&[b, product, product]).unwrap(),
        graph([(Fp8E4M3, square)], |graph, [x]| widened_product(graph, x, x)),
        graph([(Fp8E4M3, square), (Fp8E5M2, square)], |graph, [a, b]| widened_product(graph, a, b)),
        graph([(Fp8E5M2, square); 2], |graph, [a, b]| widened_product(graph, b, a)),
        graph([(Fp8E5M2, square); 3], |graph, [a, _unread, b]| widened_product(graph, a, b)),
    ]);
}

#[test]
fn programs_repeat_and_alternate_without_a_reset() {
    let rig = Rig::new();
    // Odd counts of tiles leave double buffers out of phase.
    let graphs = [matmul(Fp8E4M3, [192, 192, 192]), matmul(Fp8E5M2, [32, 320, 64])];
    let programs = graphs.each_ref().map(|graph| rig.load(graph, Target::Fp8).unwrap());
    for (seed, which) in (0..).zip([0, 0, 0, 1, 0]) {
        let graph = &graphs[which];
        expect(graph, rig.judged(&programs[which], graph, &graph.random_inputs(seed)));
    }
}

#[test]
#[ignore = "long"]
fn large_products_are_right_on_all_cores() {
    let rig = Rig::new();
    let run = rig.check(&matmul(Fp8E4M3, [1024; 3])).report.simulated.unwrap().report;
    assert_eq!(run.cores(), 32);
    assert!(run.array_cycles <= (1 << 30) / 900, "{} simulated cycles", run.array_cycles);
    check_all(
        [[4096, 64, 4096], [32, 4096, 4096], [4096, 4096, 32]].map(|size| matmul(Fp8E5M2, size)),
    );
}
