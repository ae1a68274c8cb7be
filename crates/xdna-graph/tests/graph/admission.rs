//! The targets, their descriptors, and the table behind them.

use virtio_accel_tosa::{ExtensionSet, Level, ProfileSet, ValueRoles};
use virtio_accel_xdna::{
    XDNA_TOSA_CAPABILITY, XDNA_TOSA_FP8_CAPABILITY, XDNA_TOSA_INTEGER_CAPABILITY,
};
use xdna_graph::{Builder, DType, Graph, NanMode, OPERATORS, Op, Target, Value, Window};

use crate::support::*;

#[test]
fn the_three_older_targets_keep_their_meaning() {
    for (target, peer) in [
        (Target::Bf16, XDNA_TOSA_CAPABILITY),
        (Target::Fp8, XDNA_TOSA_FP8_CAPABILITY),
        (Target::Integer, XDNA_TOSA_INTEGER_CAPABILITY),
    ] {
        let ours = target.descriptor();
        assert_eq!(
            (ours.dtypes, ours.operators, ours.graph),
            (peer.dtypes, peer.operators, peer.graph)
        );
        assert_eq!(Target::from_identity(peer.target.to_identity()), Some(target));
    }
    assert_eq!(Target::from_identity(Target::Full.identity()), Some(Target::Full));
    Target::Full.descriptor().target.validate().unwrap();
}

#[test]
fn any_other_subset_of_the_full_target_counts_as_that() {
    let full = Target::Full.descriptor().target;
    let named = |profiles, extensions, level| {
        Target::from_identity(
            virtio_accel_tosa::Target { profiles, extensions, level, ..full }.to_identity(),
        )
    };
    let (floats, none) = (ProfileSet::FLOATING_POINT, ExtensionSet::NONE);
    assert_eq!(named(floats, none, full.level), Some(Target::Full));
    assert_eq!(named(ProfileSet::INTEGER, ExtensionSet::INT16, full.level), Some(Target::Full));
    assert_eq!(named(floats, ExtensionSet::FFT, full.level), None);
    assert_eq!(named(floats, ExtensionSet::INT16, full.level), None);
    assert_eq!(named(floats, none, Level::Unbounded), None);
}

fn casts(types: &[DType]) -> Graph {
    let mut graph = Builder::new();
    let mut last = graph.input("x", types[0], &[4]).unwrap();
    for &to in &types[1..] {
        last = graph.cast(last, to).unwrap();
    }
    graph.finish(&[last]).unwrap()
}

#[test]
fn the_fp8_target_only_consumes_fp8() {
    let fused = std::fs::read(repository().join("examples/fp8_matmul.tosa")).unwrap();
    let fused = Graph::parse(fused).unwrap();
    Target::Fp8.admit(&fused).unwrap();
    assert_refused(Target::Bf16.admit(&fused), &["CAST 'a16'", "bf16 target", "full target"]);
    let narrowing = casts(&[DType::Fp8E5M2, DType::Bf16, DType::Fp8E4M3]);
    assert_refused(Target::Fp8.admit(&narrowing), &["FP8E4M3 as an output"]);
    Target::Full.admit(&narrowing).unwrap();
}

#[test]
fn a_cast_is_admitted_exactly_when_tosa_has_it_and_its_roles_are_advertised() {
    for from in DType::ALL {
        for to in DType::ALL {
            let graph = casts(&[from, to]);
            if [from, to].iter().any(|&dtype| dtype.computed() != dtype) {
                // TOSA 1.0 lacks INT64 and FP64, so no descriptor can have them.
                let admits = |target: &Target| target.admit(&graph).is_ok();
                assert!(Target::ALL.into_iter().filter(admits).all(|t| t == Target::Full));
                continue;
            }
            let file = graph.to_tosa();
            let model = virtio_accel_tosa::parse(&file).unwrap();
            for target in Target::ALL {
                let descriptor = target.descriptor();
                let takes = |dtype: DType, role| {
                    let named =
                        descriptor.dtypes.iter().find(|t| t.dtype.name() == Some(dtype.name()));
                    named.is_some_and(|named| named.roles.contains(role))
                };
                let advertised = descriptor.supports_operator(virtio_accel_tosa::Op::CAST)
                    && takes(from, ValueRoles::INPUT)
                    && takes(to, ValueRoles::OUTPUT)
                    && model.validate_for(descriptor.target).is_ok();
                assert_eq!(target.admit(&graph).is_ok(), advertised, "{from} -> {to} for {target}");
            }
        }
    }
}

#[test]
fn advertised_constraints_are_enforced() {
    for (pad, nan, plain) in
        [(0, NanMode::Propagate, true), (1, NanMode::Propagate, false), (0, NanMode::Ignore, false)]
    {
        let mut graph = Builder::new();
        let image = graph.constant("image", Value::random(DType::Bf16, &[1, 4, 4, 2], 0));
        let window = Window { kernel: [2, 2], stride: [1, 1], pad: [pad; 4] };
        let pooled = graph.op(Op::MaxPool2d { window, nan }, &[image]).unwrap();
        let graph = graph.finish(&[pooled]).unwrap();
        assert_eq!(Target::Bf16.admit(&graph).is_ok(), plain);
        Target::Full.admit(&graph).unwrap();
    }
}

#[test]
fn the_manual_has_the_table() {
    let rows = OPERATORS
        .iter()
        .map(|operator| format!("| {} | {} |\n", operator.name(), operator.types()));
    let table = format!("| Operator | Types |\n|---|---|\n{}\n", rows.collect::<String>());
    let manual = std::fs::read_to_string(repository().join("docs/operators.md")).unwrap();
    assert!(manual.contains(&table), "docs/operators.md should have:\n{table}");
    let advertised = Target::Full.descriptor().operators.iter().filter_map(|each| each.op.name());
    assert!(advertised.skip(2).eq(OPERATORS.iter().map(|operator| operator.name())));
}
