//! The time that no compiler could beat: what the multipliers and DDR need for a graph.

use xdna_backend::Numerics;
use xdna_graph::{DType, Graph, Op, TensorId};
use xdna_sim::timing::{
    DDR_ONE_WAY_BYTES_PER_MICROSECOND, DDR_TOTAL_BYTES_PER_MICROSECOND, MICROSECOND,
};

/// The array's MACs a cycle on 64 BF16 lanes, and on the matrix unit.
const LANE_MACS: f64 = 2048.0;
const MATRIX_MACS: f64 = 16384.0;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Floor {
    pub(crate) macs: u64,
    /// Those that run on 64 BF16 lanes, whose rate nobody has measured.
    lane_macs: u64,
    pub(crate) mac_cycles: f64,
    /// For reading each input and constant once, and writing each output.
    pub(crate) ddr_cycles: f64,
}

impl Floor {
    pub(crate) fn of(graph: &Graph, numerics: Numerics) -> Self {
        let mut floor = Self::default();
        for node in graph.nodes() {
            let terms = match node.op {
                Op::MatMul { .. } => graph[node.inputs[0]].shape[2],
                Op::Conv2d(_) => graph[node.inputs[1]].shape[1..].iter().product(),
                _ => continue,
            };
            let macs = graph[node.output].elements() as u64 * terms as u64;
            let on_lanes =
                graph[node.inputs[0]].dtype != DType::Int8 && numerics == Numerics::Exact;
            floor.macs += macs;
            floor.lane_macs += if on_lanes { macs } else { 0 };
            floor.mac_cycles += macs as f64 / if on_lanes { LANE_MACS } else { MATRIX_MACS };
        }
        let bytes = |id: &TensorId| graph[*id].byte_len() as f64;
        let constants = graph.tensor_ids().filter(|&id| graph[id].constant.is_some());
        let read =
            graph.inputs().iter().copied().chain(constants).map(|id| bytes(&id)).sum::<f64>();
        let written = graph.outputs().iter().map(bytes).sum::<f64>();
        let one_way = read.max(written) / DDR_ONE_WAY_BYTES_PER_MICROSECOND as f64;
        let both_ways = (read + written) / DDR_TOTAL_BYTES_PER_MICROSECOND as f64;
        Self { ddr_cycles: one_way.max(both_ways) * MICROSECOND as f64, ..floor }
    }

    /// What a second cycle for each 64-lane multiply would add, spread evenly over `cores`.
    pub(crate) fn extra_at_32_lanes(&self, cores: usize) -> Option<f64> {
        (self.lane_macs > 0 && cores > 0).then(|| self.lane_macs as f64 / (64 * cores) as f64)
    }

    pub(crate) fn cycles(&self) -> f64 {
        self.mac_cycles.max(self.ddr_cycles)
    }
}
