//! One experiment for each parameter of the timing model, so that one report shows which are off.
//!
//! Each design runs with two amounts of work. The difference in time is free of the submission and
//! of every other fixed cost, on the host's clock as on the simulator's.

mod designs;

use anyhow::{Result, ensure};
use designs::{Rows, Work};
use xdna_array::artifact::Artifact;
use xdna_array::{Op, Tile};
use xdna_backend::Backend;

/// The amount of work of the shorter run, on the simulator and on an NPU, whose timer is noisy.
const AMOUNTS: [u32; 2] = [8, 128];
/// An NPU's time is the least of this many runs.
const NPU_RUNS: usize = 15;
/// A figure further than this from the simulator's is off.
pub(super) const TOLERANCE: f64 = 0.15;

pub(super) struct Timed {
    pub name: &'static str,
    /// Whether its buffers must be on 4 KiB pages.
    pub small_pages: bool,
    pub figure: Figure,
    /// Builds the design with an amount of work of at most 256.
    design: fn(u32) -> Result<Work>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Figure {
    /// The time of a whole run.
    Whole,
    /// The time of one of the things that its design counts.
    Each,
    /// The rate of the bytes that its design counts.
    Bandwidth,
    /// The same, in runs that must load their PDI.
    Loading,
}

impl Figure {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Whole | Self::Each => "ns",
            Self::Bandwidth | Self::Loading => "GB/s",
        }
    }
}

const fn each(name: &'static str, design: fn(u32) -> Result<Work>) -> Timed {
    Timed { name, small_pages: false, figure: Figure::Each, design }
}

const fn rate(name: &'static str, design: fn(u32) -> Result<Work>) -> Timed {
    Timed { figure: Figure::Bandwidth, ..each(name, design) }
}

const fn paged(name: &'static str, design: fn(u32) -> Result<Work>) -> Timed {
    Timed { small_pages: true, ..each(name, design) }
}

const STREAM: Rows = Rows::new(2048, 16, 2048);
const NEAR_PAGES: Rows = Rows::new(128, 128, 4096 + 128);
/// Eight pages apart, so that no two rows share a cache line of the page table.
const FAR_PAGES: Rows = Rows::new(128, 64, (32 << 10) + 128);

pub(super) const TIMED: [Timed; 32] = [
    Timed { figure: Figure::Whole, ..each("submission", |_| designs::repeat(&[Op::Nop], 1, 1)) },
    each("array cycle", designs::spin),
    Timed { figure: Figure::Loading, ..each("PDI", designs::pdi) },
    each("write", |n| designs::repeat(&[Op::lock(Tile::memory(1), 0, 0)?], 64 * n, 1)),
    each("masked write", designs::masked_writes),
    rate("block write", |n| {
        designs::repeat(&[Op::data(Tile::memory(1), 0, &[0; 1024])?], 4 * n, 1024)
    }),
    each("descriptor", |n| designs::descriptors(n, false)),
    each("descriptor and patch", |n| designs::descriptors(n, true)),
    each("push", designs::pushes),
    each("push and wait, overlapped", |n| designs::tasks(&designs::shims(16, 0), n)),
    each("round trip, reading", |n| designs::tasks(&designs::shims(1, 0), 4 * n)),
    each("round trip, writing", |n| designs::tasks(&designs::shims(0, 1), 4 * n)),
    rate("stream", designs::stream),
    each("one-word descriptor", designs::descriptor_starts),
    each("word through 9 switches", designs::switches),
    rate("one shim channel", |n| STREAM.by(1, 0, n)),
    rate("DDR, reading", |n| STREAM.by(16, 0, n)),
    rate("DDR, writing", |n| STREAM.by(0, 16, n)),
    rate("DDR, both", |n| STREAM.by(8, 8, n)),
    rate("one DRAM channel", |n| Rows::new(256, 64, 4096).by(16, 0, n)),
    rate("two DRAM channels", |n| Rows::new(512, 32, 4096).by(16, 0, n)),
    rate("parts of lines", |n| Rows::new(132, 128, 1024 + 132).by(0, 16, n)),
    each("short run", |n| Rows::new(8, 256, 64).counted(1, 0, n)),
    each("short run, 4 KiB on", |n| Rows::new(8, 256, 4096 + 256).counted(1, 0, n)),
    each("short run, all channels", |n| Rows::new(8, 256, 64).counted(16, 0, n)),
    each("short run, shared lines", |n| Rows::new(8, 256, 64).shared().counted(16, 0, n)),
    paged("cached page", |n| Rows::new(128, 24, 4096 + 128).counted(16, 0, n)),
    paged("page, reading", |n| NEAR_PAGES.counted(16, 0, n)),
    paged("page, writing", |n| NEAR_PAGES.counted(0, 16, n)),
    paged("distant page, reading", |n| FAR_PAGES.counted(16, 0, n)),
    paged("4 rows a page, writing", |n| Rows::new(128, 512, 1024).counted(0, 16, n)),
    paged("page, one channel", |n| Rows::new(128, 2048, 4096 + 128).counted(1, 0, n)),
];

impl Timed {
    /// Its figure, in [`Figure::unit`].
    pub fn measure(&self, backend: &Backend) -> Result<f64> {
        let amount = AMOUNTS[usize::from(backend.device_name() == "npu")];
        let run = |amount| -> Result<(f64, f64)> {
            let Work { artifact, count } = (self.design)(amount)?;
            Ok((count as f64, 1e9 * seconds(backend, &artifact, self.figure == Figure::Loading)?))
        };
        let shorter = run(amount)?;
        if self.figure == Figure::Whole {
            return Ok(shorter.1);
        }
        let longer = run(2 * amount)?;
        let (count, nanoseconds) = (longer.0 - shorter.0, longer.1 - shorter.1);
        ensure!(nanoseconds > 0.0, "twice the work took no longer");
        Ok(if self.figure == Figure::Each { nanoseconds / count } else { count / nanoseconds })
    }
}

/// From submission to completion. A `cold` run follows another program's, and so loads its PDI.
fn seconds(backend: &Backend, artifact: &Artifact, cold: bool) -> Result<f64> {
    let other = backend.load(&Artifact::loopback(4)?.to_bytes()?)?;
    let model = backend.load(&artifact.to_bytes()?)?;
    model.warm_up()?;
    let input = [vec![0; artifact.slots[0].bytes() as usize]];
    let mut least = f64::INFINITY;
    for _ in 0..NPU_RUNS {
        if cold {
            other.run(&[[0; 4]])?;
        }
        let report = model.run(&input)?.report;
        if let Some(simulated) = report.simulated {
            return Ok(simulated.report.seconds());
        }
        least = least.min(report.wall_seconds);
    }
    Ok(least)
}
