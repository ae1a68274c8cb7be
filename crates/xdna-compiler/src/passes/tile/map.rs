//! The stages of maps and reductions along rows.
//!
//! A tile is some whole rows of the kernel's space, if a core holds enough of them to make whole
//! words. Otherwise it is a strip: some columns of a few rows.

use std::slice::from_ref;

use super::Context;
use super::body::{self, Body, Port};
use super::deal::{Demand, Grid};
use super::job::{Job, Level, ROW_CYCLES, Rows, move_rows};
use super::memory::greatest;
use super::tiles::{Tiles, Walk, piece, word_period};
use crate::core_memory::FREE;
use crate::error::Result;
use crate::ir::kernel::Space;
use crate::ir::tensor::{Node, Operation};
use crate::ir::view::View;
use crate::lanes::{Emitted, Kind, LANES, VECTOR_BYTES};
use crate::options::Options;
use crate::program::Routines;
use crate::script;
use crate::stage::Stage;
use crate::work::Work;

/// The most tensors that the tiles of several nodes may read and write: what one chain of
/// descriptors fetches, and what two cores of a column can send.
const MAX_READS: usize = 6;
const MAX_WRITES: usize = 4;
/// So few routines always fit one program, and measuring them is slow.
const FEW_ROUTINES: usize = 6;
/// More elements than a core holds.
const MAX_TILE: usize = 32 << 10;
/// The rows of a strip. So many elements of any type are whole words.
const STRIP_ROWS: usize = 4;
/// So many short rows are worth joining, to at most so many elements.
const MANY_ROWS: usize = 1024;
const JOINED_ROW: usize = 512;
/// Where a short row waits to be repeated. An unaligned copy reads before its source.
const SHORT_ROW: u32 = FREE + VECTOR_BYTES as u32;

/// Some nodes, and the tensors that they must leave.
struct Tiler<'a> {
    work: &'a Work,
    nodes: &'a [Node],
    results: &'a [&'a View],
    /// The nodes' own space, and the one that is tiled, in which so many rows are one.
    own: &'a Space,
    space: Space,
    joined: usize,
    columns_of_cores: u8,
    is_alone: bool,
}

/// `None` if the nodes are too much for a core.
pub(super) fn stages(context: &mut Context, nodes: &[Node]) -> Result<Option<Vec<Stage>>> {
    let results = context.readings.results(nodes);
    let Some(space) = Space::of(nodes) else { return Ok(None) };
    let plan = |work: &Work| {
        let tiler = Tiler::new(work, nodes, &results, &space, context.options)?;
        let tiler = Tiler { is_alone: context.is_alone, ..tiler };
        let (grid, extent) = tiler.tiling()?;
        let body = tiler.body(extent[1])?;
        Some((grid, extent, tiler.emit(&body, extent[0])?, body))
    };
    let Some((grid, extent, emitted, mut body)) = plan(context.work) else { return Ok(None) };
    let mut tables = Vec::new();
    for (value, table) in body.expression.tables() {
        let id = context.work.constant("table", table.clone());
        let (kind, whole) = (body.expression.kind(value), context.work.whole(id));
        let view = match kind {
            Kind::Row | Kind::Block => whole,
            _ => whole.clone().with_axis(0, space.elements() / whole.elements(), 0),
        };
        let Some((view, _)) = space.port(&view) else { return Ok(None) };
        tables.push(Port { value, kind, view });
    }
    let Some(tiler) = Tiler::new(context.work, nodes, &results, &space, context.options) else {
        return Ok(None);
    };
    body.inputs.extend(
        tables.into_iter().map(|port| Port { view: tiler.joined(port.view, port.kind), ..port }),
    );

    let mut sizes = vec![1; space.shape.len()];
    (sizes[space.row_axis], sizes[space.shape.len() - 1]) = (extent[0], extent[1]);
    let sets = Tiles::cover(&tiler.space.shape, &sizes);
    let jobs: Vec<Job> = sets.iter().map(|tiles| tiler.job(&body, &emitted, tiles)).collect();
    let mut routines = Routines::new();
    for steps in jobs.iter().flat_map(|job| [&job.intake, &job.work]) {
        script::routines(steps, &mut routines);
    }
    if nodes.len() > 1
        && routines.len() > FEW_ROUTINES
        && !context.programs.fit_a_stage(&routines)?
    {
        return Ok(None);
    }
    grid.stages(&super::name(context.work, nodes, &results), &jobs)
}

/// Whether a node can be tiled as its views lie. If not, its rows must start on words.
pub(crate) fn has_tiles(work: &Work, node: &Node, space: &Space, options: &Options) -> bool {
    let is_aligned = |view: &View| {
        space.port(view).is_none_or(|(view, kind)| kind != Kind::Block || view.has_aligned_rows())
    };
    let results = [&node.output];
    node.inputs.iter().chain(results).all(is_aligned)
        || Tiler::new(work, from_ref(node), &results, space, options)
            .is_some_and(|tiler| tiler.tiling().is_some())
}

impl<'a> Tiler<'a> {
    fn new(
        work: &'a Work,
        nodes: &'a [Node],
        results: &'a [&'a View],
        own: &'a Space,
        options: &Options,
    ) -> Option<Self> {
        let (space, columns_of_cores) = (own.clone(), options.columns);
        let mut tiler =
            Self { work, nodes, results, own, space, joined: 1, columns_of_cores, is_alone: true };
        let body = tiler.body(own.columns())?;
        let streamed =
            body.inputs.iter().filter(|port| matches!(port.kind, Kind::Row | Kind::Block));
        if nodes.len() > 1 && (streamed.count() > MAX_READS || results.len() > MAX_WRITES) {
            return None;
        }

        // A row takes a whole vector at least, so many short ones, such as pixels, become fewer.
        let tables = body.expression.tables().map(|(value, _)| body.expression.kind(value));
        let varies_by_row =
            body.ports().map(|port| port.kind).chain(tables).any(|k| k == Kind::Row);
        if let [rows, columns] = own.shape[..]
            && rows >= MANY_ROWS
            && columns < LANES
            && !(varies_by_row || tiler.reduces())
            && body.blocks().all(|port| port.view.strides[0] == columns)
        {
            let factors = (1..=JOINED_ROW / columns).filter(|&factor| rows.is_multiple_of(factor));
            tiler.joined = factors.max_by_key(|factor| (factor * columns).is_multiple_of(LANES))?;
            tiler.space.shape = vec![rows / tiler.joined, columns * tiler.joined];
        }
        Some(tiler)
    }

    /// A port's view in the space that is tiled. One that varies by column stays one short row.
    fn joined(&self, mut view: View, kind: Kind) -> View {
        if kind == Kind::Block && self.joined > 1 {
            view.strides[0] *= self.joined;
        }
        view
    }

    fn body(&self, width: usize) -> Option<Body> {
        Body::new(self.work, self.nodes, self.results, width, |view| {
            self.own.port(view).map(|(view, kind)| (self.joined(view, kind), kind))
        })
    }

    fn emit(&self, body: &Body, rows: usize) -> Option<Emitted> {
        let pitch = body.expression.pitch();
        let widest = body.blocks().map(|port| port.view.size()).max().unwrap_or(0);
        let is_staged = rows > 1 && !self.space.columns().is_multiple_of(pitch);
        let staging = if is_staged { rows * pitch * widest } else { 0 };
        let least = if self.joined > 1 { 4 * LANES + VECTOR_BYTES } else { 0 };
        body::emit(&body.expression, rows, staging.max(least))
    }

    fn reduces(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.operation, Operation::Reduce { .. }))
    }

    /// The cores, and a tile's rows and columns.
    fn tiling(&self) -> Option<(Grid, [usize; 2])> {
        let body = self.body(self.space.columns())?;
        self.whole_rows(&body).or_else(|| self.strips(&body))
    }

    /// How many matrices of rows and columns the space has.
    fn matrices(&self) -> usize {
        self.space.elements() / (self.space.rows() * self.space.columns())
    }

    /// The cores for tiles like one of `extent`, given that a matrix could have so many.
    fn grid(&self, body: &Body, extent: [usize; 2], tiles: usize) -> Grid {
        let (elements, columns) = (self.space.elements(), self.space.columns());
        let bytes = |ports: &[Port]| {
            let blocks = ports.iter().filter(|port| port.kind == Kind::Block);
            blocks.map(|port| port.view.size() * elements).sum()
        };
        let each = self.emit(body, extent[0]).map_or(0, |emitted| emitted.cycles as usize);
        let staged = if columns.is_multiple_of(LANES) { 0 } else { body.blocks().count() };
        let demand = Demand {
            read_bytes: bytes(&body.inputs),
            write_bytes: bytes(&body.outputs),
            cycles: each * elements / (extent[0] * extent[1])
                + staged * (elements / columns) * ROW_CYCLES,
            results: body.outputs.len(),
            tiles: tiles * self.matrices(),
        };
        let choose = if self.is_alone { Grid::for_demand } else { Grid::keeping_rows };
        choose(demand, self.columns_of_cores)
    }

    fn whole_rows(&self, body: &Body) -> Option<(Grid, [usize; 2])> {
        let (rows, columns) = (self.space.rows(), self.space.columns());
        if columns > MAX_TILE || rows == 1 && !self.reduces() {
            return None;
        }
        let step = |port: &Port| port.view.strides[self.space.row_axis] * port.view.size();
        let granule = body.ports().map(|port| word_period(step(port))).max().unwrap_or(1);
        let fits = |count: usize| self.emit(body, count.min(rows)).is_some();
        let bound = rows.min(MAX_TILE / body.expression.pitch()).div_ceil(granule);
        let most = rows.min(greatest(bound, |granules| fits(granules * granule))? * granule);
        let grid = self.grid(body, [most, columns], rows.div_ceil(granule));
        let share = grid.share(rows * self.matrices(), most);
        let count = piece(rows, share.next_multiple_of(granule), granule);
        Some((grid, [if fits(count) { count } else { most }, columns]))
    }

    fn strips(&self, whole: &Body) -> Option<(Grid, [usize; 2])> {
        let is_aligned = whole.blocks().all(|port| port.view.has_aligned_rows());
        if self.reduces() || self.joined > 1 || !is_aligned {
            return None;
        }
        let (rows, columns) = (self.space.rows().min(STRIP_ROWS), self.space.columns());
        let fitting =
            |width: usize| self.body(width).filter(|body| self.emit(body, rows).is_some());
        let widest = columns.next_power_of_two().clamp(LANES, MAX_TILE);
        let mut widths = (LANES.ilog2()..=widest.ilog2()).rev().map(|power| 1 << power);
        let (most, body) = widths.find_map(|width| Some((width, fitting(width)?)))?;
        let bands = self.space.rows().div_ceil(rows);
        let grid = self.grid(&body, [rows, most], bands * columns.div_ceil(LANES));
        let share = grid.share(self.matrices() * bands * columns, most).next_multiple_of(LANES);
        let width = piece(columns, share, LANES);
        Some((grid, [rows, if fitting(width).is_some() { width } else { most }]))
    }

    fn job(&self, body: &Body, emitted: &Emitted, tiles: &Tiles) -> Job {
        let row_axis = self.space.row_axis;
        let [height, width] = [row_axis, self.space.shape.len() - 1].map(|axis| tiles.extent[axis]);
        let part = |Port { kind, view, .. }: &Port| -> (Walk, Rows) {
            let (row, pitch) = (width * view.size(), body.expression.pitch() * view.size());
            let run = |bytes| (Walk::of(view, tiles, bytes, &[]), Rows { count: 1, bytes, pitch });
            match kind {
                Kind::Scalar => run(view.size()),
                Kind::Row => run(height * view.size()),
                Kind::Column => run(row / self.joined),
                Kind::Block if view.strides[row_axis] == width => {
                    (run(height * row).0, Rows { count: height, bytes: row, pitch })
                }
                Kind::Block => {
                    let rows = Rows { count: height, bytes: row.next_multiple_of(4), pitch };
                    (Walk::of(view, tiles, row, &[row_axis]), rows)
                }
            }
        };
        let mut job = Job::new(tiles);
        for port in &body.inputs {
            let ((walk, rows), address) = (part(port), emitted.address(port.value));
            let is_kept = matches!(port.kind, Kind::Scalar | Kind::Column);
            if port.kind == Kind::Column && self.joined > 1 {
                job.share(walk, SHORT_ROW);
                let each = Level { count: self.joined, to: rows.bytes, from: 0 };
                job.setup.push(move_rows(address, SHORT_ROW, rows.bytes, &[each]));
            } else if is_kept && walk.steps.iter().all(|&step| step == 0) {
                job.share(walk, address);
            } else {
                job.read_rows(vec![walk], address, rows);
            }
        }
        job.compute(emitted);
        for port in &body.outputs {
            let (walk, rows) = part(port);
            job.write_rows(walk, emitted.address(port.value), rows);
        }
        job
    }
}
