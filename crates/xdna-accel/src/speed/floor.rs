//! The time that no compiler could beat: what the multipliers and DDR need for some work.

use xdna_backend::Numerics;
use xdna_graph::{Graph, Node, Op, TensorId};
use xdna_sim::timing::{
    DDR_ONE_WAY_BYTES_PER_MICROSECOND, DDR_TOTAL_BYTES_PER_MICROSECOND, MICROSECOND,
};

const CORES: u64 = 32;
const CORE_LANES: u64 = 64;

/// What a core multiplies on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Multiplier {
    /// The BF16 lanes.
    Lanes,
    /// The matrix unit, three times for each MAC.
    Parts,
    Matrix,
}

impl Multiplier {
    /// That of a node which is a product.
    pub(crate) fn of(graph: &Graph, node: &Node, numerics: Numerics) -> Self {
        let [first, second, result] =
            [node.inputs[0], node.inputs[1], node.output].map(|id| &graph[id]);
        if !first.dtype.is_float() || numerics == Numerics::BlockFloat {
            Self::Matrix
        } else if node.op.multiplies_parts(result.dtype, &result.shape, &second.shape) {
            Self::Parts
        } else {
            Self::Lanes
        }
    }

    /// A core's MACs a cycle.
    pub(crate) fn rate(self) -> f64 {
        match self {
            Self::Lanes => CORE_LANES as f64,
            Self::Parts => 512.0 / 3.0,
            Self::Matrix => 512.0,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Floor {
    pub(crate) macs: u64,
    /// Those that run on 64 BF16 lanes, whose rate nobody has measured.
    lane_macs: u64,
    pub(crate) mac_cycles: f64,
    pub(crate) ddr_cycles: f64,
}

impl Floor {
    /// For a graph's products, reading each input and constant once, and writing each output.
    pub(crate) fn of(graph: &Graph, numerics: Numerics) -> Self {
        let bytes = |id: TensorId| graph[id].byte_len() as u64;
        let constants = graph.tensor_ids().filter(|&id| graph[id].constant.is_some());
        let shares = shares_read(graph);
        let sources = graph.inputs().iter().copied().chain(constants);
        let read = sources.map(|id| (bytes(id) as f64 * shares[id.index()]) as u64).sum();
        let mut floor = Self::of_traffic(read, graph.outputs().iter().copied().map(bytes).sum());
        for node in graph.nodes() {
            let second = node.inputs.get(1).map(|&id| &graph[id].shape);
            let Some(mut terms) = second.and_then(|shape| node.op.product_terms(shape)) else {
                continue;
            };
            if let Op::TransposeConv2d { conv, .. } = node.op {
                terms = terms.div_ceil(conv.stride.iter().product());
            }
            let macs = graph[node.output].elements() as u64 * terms as u64;
            floor = floor.with_macs(macs, Multiplier::of(graph, node, numerics));
        }
        floor
    }

    /// For moving these bytes, and nothing else.
    pub(crate) fn of_traffic(read: u64, written: u64) -> Self {
        let one_way = read.max(written) as f64 / DDR_ONE_WAY_BYTES_PER_MICROSECOND as f64;
        let both_ways = (read + written) as f64 / DDR_TOTAL_BYTES_PER_MICROSECOND as f64;
        Self { ddr_cycles: one_way.max(both_ways) * MICROSECOND as f64, ..Self::default() }
    }

    pub(crate) fn with_macs(mut self, macs: u64, multiplier: Multiplier) -> Self {
        self.macs += macs;
        self.lane_macs += if multiplier == Multiplier::Lanes { macs } else { 0 };
        self.mac_cycles += macs as f64 / (CORES as f64 * multiplier.rate());
        self
    }

    /// With more multiply instructions, spread over all cores.
    pub(crate) fn with_multiplies(self, instructions: u64) -> Self {
        Self { mac_cycles: self.mac_cycles + instructions as f64 / CORES as f64, ..self }
    }

    /// What a second cycle for each 64-lane multiply would add, spread evenly over `cores`.
    pub(crate) fn extra_at_32_lanes(&self, cores: usize) -> Option<f64> {
        let lanes = CORE_LANES as f64 * cores as f64;
        (self.lane_macs > 0 && cores > 0).then(|| self.lane_macs as f64 / lanes)
    }

    pub(crate) fn cycles(&self) -> f64 {
        self.mac_cycles.max(self.ddr_cycles)
    }
}

/// How much of each tensor must be read: of a table, only the rows that are gathered.
fn shares_read(graph: &Graph) -> Vec<f64> {
    let mut shares = vec![0.0_f64; graph.tensors().len()];
    graph.outputs().iter().for_each(|id| shares[id.index()] = 1.0);
    for node in graph.nodes().iter().rev() {
        for (place, &id) in node.inputs.iter().enumerate() {
            let share = match node.op {
                Op::Gather if place == 0 => {
                    graph[node.output].elements() as f64 / graph[id].elements() as f64
                }
                Op::Reshape { .. } | Op::Cast { .. } | Op::Identity => shares[node.output.index()],
                _ => 1.0,
            };
            shares[id.index()] = shares[id.index()].max(share.min(1.0));
        }
    }
    shares
}
