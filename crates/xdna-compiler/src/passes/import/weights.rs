//! Replaces the codes and the factors of narrow weights, and the steps that widen them, by one tensor.

use std::collections::HashMap;

use xdna_array::packing::{Codes, Packing, SIDE};
use xdna_graph::{DType, Factor, Graph, TensorId, Value, Weights};

use crate::Options;
use crate::error::Result;
use crate::work::{Id, Work};

/// The cores' arithmetic on a factor is a MUL's and an ADD's, bit for bit, if it is 0 or in this range.
const FACTOR_EXPONENTS: std::ops::Range<u16> = 127 - 100..127 + 100;

#[derive(Default)]
pub(super) struct Packed {
    /// What each product reads instead of its operand.
    pub operands: HashMap<TensorId, Id>,
    /// What takes an input's place, if anything does.
    pub inputs: HashMap<TensorId, Option<Id>>,
}

pub(super) fn pack(work: &mut Work, graph: &Graph, options: &Options) -> Result<Packed> {
    let mut packed = Packed::default();
    let mut add = |weights: &Weights, packing, bytes| {
        work.packed(&graph[weights.codes].name, &graph[weights.operand].shape, packing, bytes)
    };
    let constants = graph.weights(|tensor| graph[tensor].constant.is_some());
    for weights in
        constants.iter().filter(|weights| options.fuse && weights.is_worth_packing(graph))
    {
        let packing = packing(graph, weights);
        if let Some(bytes) = constant_bytes(graph, weights, &packing) {
            let bytes = Value::new(DType::Int8, &[bytes.len()], bytes)?;
            packed.operands.insert(weights.operand, add(weights, packing, Some(bytes)));
        }
    }
    let Some(inputs) = options.first_weights.and_then(|first| graph.inputs().get(first..)) else {
        return Ok(packed);
    };
    let readers = graph.readers();
    for weights in
        graph.weights(|tensor| readers[tensor.index()].len() == 1 && inputs.contains(&tensor))
    {
        let id = add(&weights, packing(graph, &weights), None);
        packed.operands.insert(weights.operand, id);
        packed.inputs.insert(weights.codes, Some(id));
        packed.inputs.extend(weights.factors.iter().flatten().map(|factor| (factor.tensor, None)));
    }
    Ok(packed)
}

fn packing(graph: &Graph, weights: &Weights) -> Packing {
    let (stored, zero_point) = (&graph[weights.codes], weights.zero_point);
    let codes = match (stored.dtype, &stored.constant) {
        (DType::Bf16, _) => Codes::Bf16,
        (DType::Fp8E4M3, _) => Codes::Fp8E4M3,
        (DType::Fp8E5M2, _) => Codes::Fp8E5M2,
        (_, Some(value)) => {
            let all = || value.bytes().iter().map(|byte| byte.cast_signed());
            let (lowest, highest) = (all().fold(i8::MAX, i8::min), all().fold(i8::MIN, i8::max));
            // Ranges that differ only by chance then share their code.
            let usual = [4, 5, 6]
                .into_iter()
                .flat_map(|bits| [-(1 << (bits - 1)), 0].map(|low| (low, low + (1 << bits) - 1)));
            let mut wider = usual.filter(|&(low, high)| low <= lowest && highest <= high);
            let (lowest, highest) = wider.next().unwrap_or((lowest, highest));
            Codes::Integers { lowest, highest, zero_point }
        }
        (_, None) => {
            let [lowest, highest] =
                weights.range.map_or([i8::MIN, i8::MAX], |range| range.map(|limit| limit as i8));
            Codes::Integers { lowest, highest, zero_point }
        }
    };
    let factors = weights.factors.each_ref().map(Option::is_some);
    Packing { depth: weights.depth, columns: weights.columns, codes, group: weights.group, factors }
}

/// `None` if a factor is out of range.
fn constant_bytes(graph: &Graph, weights: &Weights, packing: &Packing) -> Option<Vec<u8>> {
    let (codes, &Weights { depth, columns, group, .. }) =
        (graph[weights.codes].constant.as_ref()?.bytes(), weights);
    let mut packed = Vec::with_capacity(packing.bytes());
    for first in (0..columns).step_by(SIDE) {
        let own = first..columns.min(first + SIDE);
        let bits = |factor: &Factor| {
            let value = graph[factor.tensor].constant.as_ref()?;
            let places = own.clone().flat_map(|column| {
                (0..depth).step_by(group).map(move |term| factor.index(column, term))
            });
            let is_in_range =
                |bits: &u16| bits << 1 == 0 || FACTOR_EXPONENTS.contains(&(bits << 1 >> 8));
            places.map(|at| Some(value.bits(at) as u16).filter(is_in_range)).collect()
        };
        let [zero_points, scales, minima] =
            weights.factors.each_ref().map(|factor| factor.as_ref().map_or(Some(Vec::new()), bits));
        let factors = [&zero_points?[..], &scales?, &minima?];
        if weights.by_column {
            packing.pack_panel(&codes[own.start * depth..own.end * depth], factors, &mut packed);
        } else {
            let turned = own.flat_map(|column| codes[column..].iter().step_by(columns).copied());
            packing.pack_panel(&Vec::from_iter(turned), factors, &mut packed);
        }
    }
    Some(packed)
}
