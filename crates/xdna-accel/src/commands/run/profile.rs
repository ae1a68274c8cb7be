//! Where a simulated run's time went, layer by layer. A layer is a stage of the artifact.

use serde_json::{Value, json};
use xdna_backend::{Numerics, Report};
use xdna_compiler::StageReport;
use xdna_graph::{Class, DType, Graph};
use xdna_sim::StageTime;
use xdna_sim::timing::CLOCK_HZ;

use crate::speed::{Floor, Multiplier};
use crate::terminal::say;

/// What the compiler said of the work.
pub(super) struct Planned {
    pub(super) stages: Vec<StageReport>,
    pub(super) products: Products,
}

/// The kinds of product that a graph has, which decide the rate of a stage's MACs.
#[derive(Clone, Copy)]
pub(super) struct Products {
    integer: bool,
    float: bool,
    parts: bool,
}

impl Products {
    pub(super) fn of(graph: &Graph) -> Self {
        let products = graph.nodes().iter().filter(|node| node.op.class() == Class::Product);
        let mut used = products.clone().map(|node| Multiplier::of(graph, node, Numerics::Exact));
        let mut is_integer = products.map(|node| graph[node.inputs[0]].dtype == DType::Int8);
        Self {
            integer: is_integer.clone().any(|is| is),
            float: is_integer.any(|is| !is),
            parts: used.any(|multiplier| multiplier == Multiplier::Parts),
        }
    }

    /// What a stage multiplies on. If the graph leaves a choice, that is the slowest one that could
    /// have done the stage's MACs in as few cycles.
    fn multiplier(self, numerics: Numerics, stage: &StageReport, seen: &StageTime) -> Multiplier {
        let in_blocks = numerics == Numerics::BlockFloat;
        let possible = [
            (Multiplier::Lanes, self.float),
            (Multiplier::Parts, self.parts && !in_blocks),
            (Multiplier::Matrix, self.integer || in_blocks),
        ];
        let mut possible = possible.into_iter().filter_map(|(one, is)| is.then_some(one));
        let suffices = |one: &Multiplier| stage.macs as f64 <= one.rate() * seen.mac_cycles as f64;
        possible.clone().find(suffices).or(possible.next_back()).unwrap_or(Multiplier::Matrix)
    }
}

struct Layer<'a> {
    seen: &'a StageTime,
    floor: Floor,
}

/// The layers of one run.
pub(super) struct Profile<'a> {
    layers: Vec<Layer<'a>>,
    warm_seconds: f64,
    is_planned: bool,
}

impl<'a> Profile<'a> {
    /// `None` unless the run was simulated.
    pub(super) fn of(report: &'a Report, planned: Option<&Planned>) -> Option<Self> {
        let simulated = report.simulated.as_ref()?;
        let mut stages = planned.iter().flat_map(|planned| &planned.stages).peekable();
        let layer = |seen: &'a StageTime| {
            // The loader adds stages of its own, and an artifact cuts a long name short.
            let stage = stages.next_if(|stage| stage.name.starts_with(&seen.name));
            let floor = match planned.zip(stage) {
                Some((planned, stage)) => {
                    let multiplier = planned.products.multiplier(report.numerics, stage, seen);
                    let traffic = Floor::of_traffic(stage.read_bytes, stage.write_bytes);
                    traffic.with_macs(stage.macs, multiplier)
                }
                None => Floor::of_traffic(seen.ddr_read_bytes, seen.ddr_write_bytes)
                    .with_multiplies(seen.mac_cycles),
            };
            Layer { seen, floor }
        };
        let layers = simulated.report.stages.iter().map(layer).collect();
        Some(Self { layers, warm_seconds: simulated.warm_seconds, is_planned: planned.is_some() })
    }

    /// The report's `layers`.
    pub(super) fn to_json(&self) -> Value {
        let json = |layer: &Layer| {
            json!({
                "name": layer.seen.name,
                "cycles": layer.cycles(),
                "estimated_seconds": layer.cycles() as f64 / CLOCK_HZ as f64,
                "floor_cycles": { "macs": layer.floor.mac_cycles, "ddr": layer.floor.ddr_cycles },
                "share_of_floor": layer.share(layer.floor.cycles()),
                "binds": layer.seen.binds,
                "busy_share": layer.share(layer.seen.busy_cycles as f64),
                "ddr_read_bytes": layer.seen.ddr_read_bytes,
                "ddr_write_bytes": layer.seen.ddr_write_bytes,
            })
        };
        self.layers.iter().map(json).collect()
    }

    /// Prints the table.
    pub(super) fn say(&self) {
        let microseconds = |cycles: f64| cycles * 1e6 / CLOCK_HZ as f64;
        let binds = |layer: &Layer| {
            let busy = 100.0 * layer.share(layer.seen.busy_cycles as f64);
            format!("{}, {busy:.0}%", layer.seen.binds)
        };
        let width = self.layers.iter().map(|layer| binds(layer).len()).fold(14, usize::max);
        let total = self.warm_seconds * 1e6;
        let row = |time: f64, floor: f64, binds: &str, name: &str| {
            let of_run = 100.0 * time / total;
            let of_floor = match floor > time {
                true => "overlaps".into(),
                false => format!("{:.0}%", 100.0 * floor / time.max(1e-9)),
            };
            say!("{time:9.1} {of_run:6.1}% {floor:9.1} {of_floor:>9}  {binds:width$}  {name}");
        };
        say!("  time µs  of run  floor µs  of floor  {:width$}  layer", "bound by, busy");
        let (mut times, mut floors) = (0.0, 0.0);
        for layer in &self.layers {
            let [time, floor] = [layer.cycles() as f64, layer.floor.cycles()].map(microseconds);
            row(time, floor, &binds(layer), &layer.seen.name);
            (times, floors) = (times + time, floors + floor);
        }
        row(total - times, 0.0, "the driver", "submission and completion");
        row(total, floors, "", "total, simulated, with the program loaded");
        say!(
            "a floor is the least time that DDR and the multipliers need for {}",
            match self.is_planned {
                true => "the layer's bytes and MACs, as the compiler counts them",
                false => "the bytes and multiplies that the simulator saw, padding included",
            }
        );
    }
}

impl Layer<'_> {
    fn cycles(&self) -> u64 {
        self.seen.cycles.end - self.seen.cycles.start
    }

    /// At most 1: work that overlaps a neighbour is timed with that.
    fn share(&self, cycles: f64) -> f64 {
        (cycles / self.cycles().max(1) as f64).min(1.0)
    }
}
