//! The stages of a group of operations.
//!
//! A tile is some whole rows of the group's matrix, if a core holds enough of them to make whole
//! words. Otherwise it is some columns of a few rows. A matrix with no use for rows is one row.

use std::collections::HashMap;

use super::crew::{Crew, Demand};
use super::group::Group;
use super::job::{Job, ROW_CYCLES, Rows};
use super::task::{Action, Move, Operand};
use super::tiles::{Tiles, View, Walk, piece, word_period};
use super::{block, moves};
use crate::error::Result;
use crate::lanes::{Emitted, Expression, Kind, LANES, Value};
use crate::plan::Context;
use crate::program::Routines;
use crate::script;
use crate::stage::Stage;
use crate::work::{Id, Work};

/// The most tensors that the tiles of several operations may read and write: what one chain of
/// descriptors fetches, and what two cores of a column can send.
const MAX_READS: usize = 6;
const MAX_WRITES: usize = 4;
/// So few routines always fit one program, and measuring them is slow.
const FEW_ROUTINES: usize = 6;
/// More elements than a core holds.
const MAX_TILE: usize = 32 << 10;
/// The rows of a tile that is not whole rows. So many elements of any type are whole words.
const STRIP_ROWS: usize = 4;

/// An array that enters or leaves the cores.
#[derive(Clone, Copy, Debug)]
struct Port {
    value: Value,
    /// `None` for a table of the expression, until it is stored.
    tensor: Option<Id>,
    kind: Kind,
    size: usize,
}

/// A group's arithmetic, for tiles of one width.
struct Program {
    expression: Expression,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

/// A group, and the tensors that it must leave in DDR.
struct Planner<'a> {
    group: &'a Group,
    outputs: &'a [Id],
    rows: usize,
    columns: usize,
}

/// `None` if the group is too much for a core.
pub(super) fn stages(
    context: &mut Context,
    group: &Group,
    outputs: &[Id],
) -> Result<Option<Vec<Stage>>> {
    let columns = group.columns.unwrap_or(group.elements);
    let planner = Planner { group, outputs, rows: group.elements / columns, columns };
    let whole = planner.program(context.work, columns)?;
    let streamed = whole.inputs.iter().filter(|port| matches!(port.kind, Kind::Row | Kind::Block));
    if group.operations.len() > 1 && (streamed.count() > MAX_READS || outputs.len() > MAX_WRITES) {
        return Ok(None);
    }
    let tiling = match planner.whole_rows(context, &whole) {
        Some(tiling) => Some(tiling),
        None => planner.strips(context)?,
    };
    let Some((crew, extent)) = tiling else { return Ok(None) };
    let mut program = planner.program(context.work, extent[1])?;
    let Some(emitted) = planner.emit(&program, extent[0]) else { return Ok(None) };

    let tables: HashMap<Value, xdna_graph::Value> =
        program.expression.tables().map(|(value, table)| (value, table.clone())).collect();
    for port in program.inputs.iter_mut().filter(|port| port.tensor.is_none()) {
        port.tensor = Some(context.work.constant("table", tables[&port.value].clone()));
    }
    let [before, after] = planner.align_rows(context.work, &mut program, extent[1]);
    let sets = Tiles::cover(&[planner.rows, columns], &extent);
    let jobs: Vec<Job> = sets.iter().map(|tiles| planner.job(&program, &emitted, tiles)).collect();
    let mut routines = Routines::new();
    for job in &jobs {
        [&job.intake, &job.work]
            .into_iter()
            .for_each(|steps| script::routines(steps, &mut routines));
    }
    let may_overflow = group.operations.len() > 1 && routines.len() > FEW_ROUTINES;
    if may_overflow && !context.programs.fit(&routines)? {
        return Ok(None);
    }
    let origins = group.operations.iter().map(|operation| operation.origin);
    let Some(main) = crew.stages(&super::name(context.work, origins, outputs), &jobs)? else {
        return Ok(None);
    };
    let mut moved = |moves: Vec<Move>| -> Result<Vec<Stage>> {
        let each = moves.iter().map(|movement| moves::stages(context, movement));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    };
    Ok(Some([moved(before)?, main, moved(after)?].concat()))
}

impl Planner<'_> {
    fn program(&self, work: &Work, width: usize) -> Result<Program> {
        let mut expression = Expression::new(width);
        let port = |expression: &Expression, value, tensor| Port {
            value,
            tensor,
            kind: expression.kind(value),
            size: expression.dtype(value).size(),
        };
        let (mut made, mut read, mut inputs) = (HashMap::new(), HashMap::new(), Vec::new());
        for operation in &self.group.operations {
            let value = |operand: &Operand| {
                let Operand { tensor, dtype, kind } = *operand;
                let enter = || match &work[tensor].constant {
                    Some(one) if one.elements() == 1 => expression.constant(dtype, one.bits(0)),
                    _ => {
                        let value = expression.input(dtype, kind);
                        inputs.push(port(&expression, value, Some(tensor)));
                        value
                    }
                };
                *made.get(&tensor).unwrap_or_else(|| read.entry(*operand).or_insert_with(enter))
            };
            let operands: Vec<Value> = operation.operands.iter().map(value).collect();
            let result = apply(&mut expression, &operation.action, &operands);
            made.insert(
                operation.output,
                result.ok_or_else(|| super::no_kernel(operation.origin))?,
            );
        }
        let output = |tensor: &Id| {
            let full = expression.expand(made[tensor], self.group.made[tensor]);
            let value = expression.output(full);
            port(&expression, value, Some(*tensor))
        };
        let outputs = self.outputs.iter().map(output).collect();
        inputs.extend(expression.tables().map(|(value, _)| port(&expression, value, None)));
        Ok(Program { expression, inputs, outputs })
    }

    fn emit(&self, program: &Program, rows: usize) -> Option<Emitted> {
        let pitch = program.expression.pitch();
        let widest = program.blocks().map(|port| port.size).max().unwrap_or(0);
        let is_staged = rows > 1 && !self.columns.is_multiple_of(pitch);
        block::emit(&program.expression, rows, if is_staged { rows * pitch * widest } else { 0 })
    }

    /// The crew for tiles like one of `extent`, given that there could be so many.
    fn crew(&self, context: &Context, program: &Program, extent: [usize; 2], tiles: usize) -> Crew {
        let bytes = |ports: &[Port]| {
            let blocks = ports.iter().filter(|port| port.kind == Kind::Block);
            blocks.map(|port| port.size * self.group.elements).sum()
        };
        let each = self.emit(program, extent[0]).map_or(0, |emitted| emitted.cycles as usize);
        let staged = if self.columns.is_multiple_of(LANES) { 0 } else { program.blocks().count() };
        let demand = Demand {
            read_bytes: bytes(&program.inputs),
            write_bytes: bytes(&program.outputs),
            cycles: each * self.group.elements / (extent[0] * extent[1])
                + staged * self.rows * ROW_CYCLES,
            results: program.outputs.len(),
            tiles,
        };
        Crew::for_demand(demand, context.options.columns)
    }

    fn whole_rows(&self, context: &Context, program: &Program) -> Option<(Crew, [usize; 2])> {
        let reduces = self.reduces();
        if self.columns > MAX_TILE || self.rows == 1 && !reduces {
            return None;
        }
        let periods = program.ports().map(|port| word_period(self.strides(port, self.columns)[0]));
        let granule = periods.max().unwrap_or(1);
        let fits = |rows: usize| self.emit(program, rows.min(self.rows)).is_some();
        let bound = self.rows.min(MAX_TILE / program.expression.pitch()).div_ceil(granule);
        let most = block::greatest(bound, |granules| fits(granules * granule))? * granule;
        let most = most.min(self.rows);
        let crew = self.crew(context, program, [most, self.columns], self.rows.div_ceil(granule));
        let rows = piece(self.rows, crew.share(self.rows, most).next_multiple_of(granule), granule);
        Some((crew, [if fits(rows) { rows } else { most }, self.columns]))
    }

    fn strips(&self, context: &Context) -> Result<Option<(Crew, [usize; 2])>> {
        let rows = self.rows.min(STRIP_ROWS);
        let mut most = self.columns.next_power_of_two().clamp(LANES, MAX_TILE);
        while most >= LANES && !self.reduces() {
            let program = self.program(context.work, most)?;
            if self.emit(&program, rows).is_some() {
                let bands = self.rows.div_ceil(rows);
                let tiles = bands * self.columns.div_ceil(LANES);
                let crew = self.crew(context, &program, [rows, most], tiles);
                let share = crew.share(bands * self.columns, most).next_multiple_of(LANES);
                let width = piece(self.columns, share, LANES);
                let fits = self.emit(&self.program(context.work, width)?, rows).is_some();
                return Ok(Some((crew, [rows, if fits { width } else { most }])));
            }
            most /= 2;
        }
        Ok(None)
    }

    fn reduces(&self) -> bool {
        self.group.operations.iter().any(|operation| matches!(operation.action, Action::Across(_)))
    }

    /// The bytes from row to row and from column to column in DDR, for tiles of `width`.
    fn strides(&self, port: &Port, width: usize) -> [usize; 2] {
        match port.kind {
            Kind::Scalar => [0, 0],
            Kind::Row => [port.size, 0],
            Kind::Column => [0, port.size],
            Kind::Block if width >= self.columns => [self.columns * port.size, port.size],
            Kind::Block => [(self.columns * port.size).next_multiple_of(4), port.size],
        }
    }

    /// A strip's rows must start on words. Returns the moves that pad the inputs' rows to that, and
    /// those that cut the outputs' back.
    fn align_rows(&self, work: &mut Work, program: &mut Program, width: usize) -> [Vec<Move>; 2] {
        let (shape, origin) = ([self.rows, self.columns], self.group.operations[0].origin);
        [(&mut program.inputs, true), (&mut program.outputs, false)].map(|(ports, is_input)| {
            let align = |port: &mut Port| {
                let wider = [self.rows, self.strides(port, width)[0] / port.size];
                if port.kind != Kind::Block || self.rows == 1 || wider == shape {
                    return None;
                }
                let tensor = port.tensor?;
                let padded = work.tensor(&work[tensor].name.clone(), work[tensor].dtype, &wider);
                port.tensor = Some(padded);
                Some(match is_input {
                    true => {
                        Move::of(View::dense(tensor, &shape, port.size), &shape, padded, origin)
                            .padded(&[[0, 0], [0, wider[1] - shape[1]]], 0)
                    }
                    false => {
                        Move::of(View::dense(padded, &wider, port.size), &shape, tensor, origin)
                    }
                })
            };
            ports.iter_mut().filter_map(align).collect()
        })
    }

    fn job(&self, program: &Program, emitted: &Emitted, tiles: &Tiles) -> Job {
        let ([height, width], full) = ([tiles.extent[0], tiles.extent[1]], tiles.loops[1].1);
        let part = |port: &Port| -> (Walk, Rows) {
            let tensor = port.tensor.expect("the tables are stored");
            let view = View { tensor, offset: 0, strides: self.strides(port, full).into() };
            let (row, pitch) = (width * port.size, program.expression.pitch() * port.size);
            let run = |bytes| (view.walk(tiles, bytes, &[]), Rows { count: 1, bytes, pitch });
            match port.kind {
                Kind::Scalar => run(port.size),
                Kind::Row => run(height * port.size),
                Kind::Column => run(row),
                Kind::Block if width == self.columns => {
                    (run(height * row).0, Rows { count: height, bytes: row, pitch })
                }
                Kind::Block => {
                    let rows = Rows { count: height, bytes: row.next_multiple_of(4), pitch };
                    (view.walk(tiles, row, &[0]), rows)
                }
            }
        };
        let mut job = Job::new(tiles);
        for port in &program.inputs {
            let ((walk, rows), address) = (part(port), emitted.address(port.value));
            match port.kind {
                Kind::Scalar => job.share(walk, address),
                Kind::Column if job.counts[1] == 1 => job.share(walk, address),
                _ => job.read_rows(vec![walk], address, rows),
            }
        }
        block::compute(&mut job, emitted);
        for port in &program.outputs {
            let (walk, rows) = part(port);
            job.write_rows(walk, emitted.address(port.value), rows);
        }
        job
    }
}

impl Program {
    fn ports(&self) -> impl Iterator<Item = &Port> {
        self.inputs.iter().chain(&self.outputs)
    }

    fn blocks(&self) -> impl Iterator<Item = &Port> {
        self.ports().filter(|port| port.kind == Kind::Block)
    }
}

fn apply(expression: &mut Expression, action: &Action, operands: &[Value]) -> Option<Value> {
    let x = operands[0];
    Some(match *action {
        Action::Apply(ref op) => expression.apply(op, operands)?,
        Action::Part(part) => expression.part(x, part),
        Action::Across(phase) => phase
            .apply(expression, x, |expression, terms| expression.across(phase.reduction, terms)),
        Action::Average(reduction, ref counts, kind) => {
            expression.average(reduction, x, counts, kind)
        }
    })
}
