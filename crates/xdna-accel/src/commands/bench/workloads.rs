//! The work that `bench` runs when it is given no graph.

use anyhow::Result;
use xdna_backend::Numerics;
use xdna_graph::DType::{self, Bf16, Fp8E4M3, Fp32, Int8, Int32};
use xdna_graph::{Builder, Conv2d, Graph, Op, Rescale, Value};
use xdna_models::{Encoder, ResNet, mobilenet_v2};

pub(super) struct Workload {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    pub(super) graph: fn() -> Result<Graph>,
    pub(super) numerics: Numerics,
    /// The rate that the project holds itself to. A whole model has none.
    pub(super) target: Option<(f64, Measure)>,
}

/// What a workload's rate counts in each cycle.
#[derive(Clone, Copy)]
pub(super) enum Measure {
    Macs,
    /// Of one FP8 weight for each MAC.
    WeightBytes,
    TensorBytes,
}

impl Measure {
    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Macs => "MACs a cycle",
            Self::WeightBytes => "bytes of weights a cycle",
            Self::TensorBytes => "bytes a cycle, in plus out",
        }
    }
}

const fn exact(
    name: &'static str,
    title: &'static str,
    target: f64,
    graph: fn() -> Result<Graph>,
) -> Workload {
    Workload {
        name,
        title,
        graph,
        numerics: Numerics::Exact,
        target: Some((target, Measure::Macs)),
    }
}

const fn plain(name: &'static str, title: &'static str, graph: fn() -> Result<Graph>) -> Workload {
    Workload { name, title, graph, numerics: Numerics::Exact, target: None }
}

/// Whole models. They take minutes to check, so they run only when named.
pub(super) const MODELS: [Workload; 5] = [
    plain("minilm", "MiniLM encoder, seeded weights", || Ok(Encoder::MINILM.graph()?)),
    plain("bert-base", "BERT-base encoder, seeded weights", || Ok(Encoder::BERT_BASE.graph()?)),
    plain("resnet-18", "ResNet-18 INT8, seeded weights", || Ok(ResNet::RESNET_18.graph()?)),
    plain("resnet-50", "ResNet-50 INT8, seeded weights", || Ok(ResNet::RESNET_50.graph()?)),
    plain("mobilenet-v2", "MobileNetV2 INT8, seeded weights", || Ok(mobilenet_v2(224)?)),
];

pub(super) const WORKLOADS: [Workload; 11] = [
    exact("fp8-512", "Fused FP8, 512x512x512", 1160.0, || product([Fp8E4M3; 2], [512; 3])),
    exact("fp8-1024", "Fused FP8, 1024x1024x1024", 1570.0, || product([Fp8E4M3; 2], [1024; 3])),
    exact("fp8-2048", "Fused FP8, 2048x2048x2048", 1675.0, || product([Fp8E4M3; 2], [2048; 3])),
    exact("bf16-2048", "BF16, 2048x2048x2048", 1760.0, || product([Bf16; 2], [2048; 3])),
    exact("fp8-ragged", "Fused FP8, 1000x1100x900", 1270.0, || {
        product([Fp8E4M3; 2], [1000, 1100, 900])
    }),
    exact("int8", "INT8 with RESCALE, 4096x2048x4096", 10600.0, || {
        product([Int8; 2], [4096, 2048, 4096])
    }),
    Workload {
        target: Some((29.0, Measure::WeightBytes)),
        ..plain("one-row", "BF16 x FP8 weights, 1x4096x4096", || {
            product([Bf16, Fp8E4M3], [1, 4096, 4096])
        })
    },
    Workload {
        target: Some((35.0, Measure::TensorBytes)),
        ..plain("cast", "FP8 to BF16 CAST, 16 Mi elements", cast)
    },
    Workload {
        numerics: Numerics::BlockFloat,
        ..exact("block-float", "BF16 as block float, 2048x2048x2048", 4400.0, || {
            product([Bf16; 2], [2048; 3])
        })
    },
    exact("linear-2048", "BF16 Linear, 2048x2048x2048", 3500.0, || linear([2048; 3])),
    exact("linear-1536", "BF16 Linear, 1024x2048x1536", 3330.0, || linear([1024, 2048, 1536])),
];

/// FP8 is widened, INT8 sums are rescaled, and an operand of another type than the first is a constant.
fn product([a_type, b_type]: [DType; 2], [m, k, n]: [usize; 3]) -> Result<Graph> {
    let mut builder = Builder::new();
    let mut a = builder.input("a", a_type, &[1, m, k])?;
    let mut b = match a_type == b_type {
        true => builder.input("b", b_type, &[1, k, n])?,
        false => builder.constant("b", Value::random(b_type, &[1, k, n], 0)),
    };
    for (operand, dtype) in [(&mut a, a_type), (&mut b, b_type)] {
        if dtype.is_fp8() {
            *operand = builder.cast(*operand, Bf16)?;
        }
    }
    let mut result = builder.matmul(a, b, if a_type == Int8 { Int32 } else { Fp32 })?;
    if a_type == Int8 {
        // About 1 / 5,800, which spreads these sums over INT8's range.
        let scale = Rescale {
            multipliers: vec![1_518_500_250],
            shifts: vec![43],
            input_zp: 0,
            output_zp: 0,
            to: Int8,
            mode: Default::default(),
        };
        result = builder.op(Op::Rescale(scale), &[result])?;
    }
    Ok(builder.finish(&[result])?)
}

/// As ExecuTorch writes one: a CONV2D with constant weights and a bias, under the global bound.
fn linear([m, k, n]: [usize; 3]) -> Result<Graph> {
    let mut builder = Builder::new();
    let x = builder.input("x", Bf16, &[1, m, 1, k])?;
    let weights = builder.constant("weights", Value::random(Bf16, &[n, 1, 1, k], 0));
    let bias = builder.constant("bias", Value::random(Bf16, &[n], 1));
    let conv = Conv2d { local_bound: false, ..Conv2d::plain(Fp32) };
    let result = builder.op(Op::Conv2d(conv), &[x, weights, bias])?;
    Ok(builder.finish(&[result])?)
}

fn cast() -> Result<Graph> {
    let mut builder = Builder::new();
    let narrow = builder.input("x", Fp8E4M3, &[16 << 20])?;
    let wide = builder.cast(narrow, Bf16)?;
    Ok(builder.finish(&[wide])?)
}
