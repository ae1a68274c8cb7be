//! Attention for a few queries.
//!
//! A row's pipe brings the keys and then the values that a group of queries shares, and each core of the row
//! has one query. If a [`mask`](super::mask) hides the keys after a position, the pipe stops there.

use std::collections::{BTreeSet, HashMap};

use xdna_array::packing::SIDE;
use xdna_graph::{DType, Quoted};

use super::super::job::{BY_ROW, fill, take};
use super::super::operators;
use super::super::product::packed::WIDE_BYTES;
use super::super::round::CORES;
use super::super::tiles::{joined, region};
use super::cache::{Cache, Places};
use super::local::Local;
use super::mask::Position;
use super::{Planner, feed};
use crate::core_memory::{OUT_MESSAGE, Pipe, Rings};
use crate::error::Result;
use crate::ir::tensor::{Method, Node, Operation};
use crate::ir::view::{View, shape_with_cuts};
use crate::lanes::VECTOR_BYTES;
use crate::pattern::Pattern;
use crate::script::{Step, append_run};
use crate::stage::{Region, Stage, words};
use crate::work::Id;

/// The most kernels from one product to the other.
const MAX_KERNELS: usize = 12;
/// With more queries in a group, tiles of several rows are quicker.
const MAX_GROUP: usize = 16;
const MAX_QUERIES: usize = 1024;
/// Roughly the cycles for a block of keys and one of values.
const BLOCK_CYCLES: usize = 2700;

struct Attention {
    /// `[.., rows, depth]`, `[.., depth, keys]` and `[.., keys, width]`.
    queries: View,
    keys: View,
    values: View,
    output: View,
    /// The queries that follow each other and share their keys and values.
    group: usize,
    position: Option<Position>,
    core: Core,
}

/// What a core does with its query.
struct Core {
    position: u32,
    query: u32,
    /// The keys and the values.
    caches: [Cache; 2],
    places: [Places; 2],
    is_quick: bool,
    /// The steps and the regions from the keys to the values.
    softmax: Local,
    finishing: Local,
    result: u32,
}

impl Planner<'_, '_> {
    /// Plans the kernel that multiplies by the values, with those that lead to it, if it can.
    pub(super) fn attention(&mut self, at: usize) -> Result<()> {
        let Some((attention, kernels, name)) = self.find_attention(at) else { return Ok(()) };
        let stage = self.attention_stage(&attention, name)?;
        if self.fits(&stage)? {
            self.absorb(kernels);
            self.planned[at].1 = vec![stage];
        }
        Ok(())
    }

    /// Whether a kernel has a product, or an input of its first node comes from one within so many kernels. A mask does not.
    fn follows_a_product(&self, kernel: usize, within: usize) -> bool {
        let mut inputs =
            self.kernels[kernel].nodes[0].inputs.iter().rev().filter_map(|input| self.maker(input));
        self.kernels[kernel].contractions() > 0
            || within > 0 && inputs.any(|(maker, _)| self.follows_a_product(maker, within - 1))
    }

    fn find_attention(&self, at: usize) -> Option<(Attention, Vec<usize>, String)> {
        let mut kernels = vec![at];
        while kernels.iter().map(|&kernel| self.kernels[kernel].contractions()).sum::<usize>() < 2 {
            let last = kernels[kernels.len() - 1];
            let nodes = &self.kernels[last].nodes;
            let inputs = nodes.iter().flat_map(|node| &node.inputs).take(if last == at {
                1
            } else {
                usize::MAX
            });
            let makers = inputs.filter_map(|input| self.maker(input)).map(|maker| maker.0);
            kernels.push(
                makers
                    .filter(|&maker| maker < last && self.follows_a_product(maker, MAX_KERNELS))
                    .max()
                    .filter(|_| kernels.len() < MAX_KERNELS)?,
            );
        }
        let mut nodes = Vec::from_iter(
            kernels.iter().rev().flat_map(|&kernel| self.kernels[kernel].nodes.clone()),
        );
        let products =
            Vec::from_iter((0..nodes.len()).filter(|&at| nodes[at].contraction().is_some()));
        let [first, second] = products[..] else { return None };
        let is_plain = |node: &Node| {
            node.contraction()
                .is_some_and(|product| product.window.is_none() && product.method == Method::Exact)
                && matches!(&node.inputs[..], [a, b] if [a.dtype, b.dtype] == [DType::Bf16; 2] && self.context.work[b.tensor].packing.is_none())
        };
        (is_plain(&nodes[first]) && is_plain(&nodes[second])).then_some(())?;
        let (scoring, weighing) = (nodes[first..second].to_vec(), nodes[second..].to_vec());
        // The cores do without the copies that transpose or repeat the keys and the values.
        let [keys, values] = [&scoring[0], &weighing[0]].map(|product| {
            let mut view = product.inputs[1].clone();
            while let Some((kernel, copy)) =
                self.maker(&view).filter(|_| self.context.readings.count(view.tensor) == 1)
                && let Some(source) = copy
                    .copied()
                    .filter(|source| source.dtype == view.dtype)
                    .and_then(|source| view.through(source))
                && (kernels.contains(&kernel) || self.kernels[kernel].nodes.len() == 1)
            {
                if !kernels.contains(&kernel) {
                    kernels.push(kernel);
                    nodes.insert(0, copy.clone());
                }
                view = source;
            }
            view.ending_in(&product.inputs[1].inner::<2>().0)
        });
        let (queries, keys, values) = (scoring[0].inputs[0].clone(), keys?, values?);
        let [output] = self.context.readings.results(&nodes)[..] else { return None };
        let (([depth, count], [across, down]), ([rows, width], [step, along])) =
            (keys.inner(), values.inner());
        let is_outside = |view: &View| nodes.iter().all(|node| node.output.tensor != view.tensor);
        let starts = |view: &View, matrices: usize| {
            view.axes()
                .rev()
                .skip(matrices)
                .map(|axis| axis.1)
                .chain([view.offset])
                .all(|at| view.is_words(at))
        };
        let (total, heads) = (queries.elements() / depth, keys.elements() / (depth * count));
        let is_served = [depth, width].into_iter().all(|size| keys.is_words(size))
            && [across, along] == [1; 2]
            && rows == count
            && keys.is_words(down)
            && values.is_words(step)
            && down.min(step) > 0
            && starts(&keys, 2)
            && starts(&values, 2)
            && starts(&queries, 1)
            && queries.inner() == ([depth], [1])
            && [&queries, &keys, &values].into_iter().all(is_outside)
            && values.elements() == heads * count * width
            && output.is_dense()
            && output.elements() == total * width
            && total <= MAX_QUERIES
            && kernels.iter().all(|&kernel| self.is_open(kernel));
        is_served.then_some(())?;
        let sources =
            Vec::from_iter((0..heads).map(|head| {
                (keys.locate(head * depth * count), values.locate(head * count * width))
            }));
        let sharing = sources.iter().take_while(|&source| *source == sources[0]).count();
        let is_even = heads.is_multiple_of(sharing)
            && sources.chunks(sharing).all(|group| group.iter().all(|source| *source == group[0]));
        let group = Some(total / heads * sharing).filter(|&group| is_even && group <= MAX_GROUP)?;
        let core = self.attention_core(&scoring, &weighing, output, total)?;
        let position = self.position(&scoring, &weighing[0].inputs[0], [&keys, &values]);
        let is_cut = position.is_some() && core.caches.iter().any(|cache| cache.can_be_cut());
        // Tiles are quicker on ragged sizes, unless the pipe can stop early.
        (core.is_quick || is_cut).then_some(())?;
        let tensor = &self.context.work[output.tensor];
        let name = format!(
            "{} of {total} queries, {}{count} keys -> {} {}",
            operators(&[scoring, weighing].concat()),
            if is_cut { "up to " } else { "" },
            tensor.dtype,
            Quoted(&tensor.name)
        );
        Some((
            Attention { queries, keys, values, output: output.clone(), group, position, core },
            kernels,
            name,
        ))
    }

    fn attention_core(
        &self,
        scoring: &[Node],
        weighing: &[Node],
        output: &View,
        queries: usize,
    ) -> Option<Core> {
        let outputs = scoring.iter().chain(weighing).map(|node| &node.output);
        let parts: HashMap<Id, usize> =
            outputs.map(|view| (view.tensor, view.elements() / queries)).collect();
        let own = |view: &View| first_part(view, queries, parts.get(&view.tensor).copied());
        let own_nodes = |nodes: &[Node]| -> Option<Vec<Node>> {
            let one = |node: &Node| {
                matches!(node.operation, Operation::Map(_) | Operation::Reduce { .. })
                    .then_some(())?;
                let inputs = node.inputs.iter().map(own).collect::<Option<_>>()?;
                Some(Node { inputs, output: own(&node.output)?, ..node.clone() })
            };
            nodes.iter().map(one).collect()
        };
        let ([depth], [keys], [width]) = (
            scoring[0].inputs[0].inner().0,
            scoring[0].output.inner().0,
            weighing[0].output.inner().0,
        );
        let (work, mut local) = (&*self.context.work, Local::default());
        let (position, query) = (local.reserve(VECTOR_BYTES)?, local.reserve(2 * depth)?);
        let buffers = [local.reserve(WIDE_BYTES)?, local.reserve(WIDE_BYTES)?];
        let sums = local.hold(&own(&scoring[0].output)?)?;
        let [arrival, spare] = buffers;
        let for_keys = Places { terms: query, sums, arrival, spare: Some(spare), staging: spare };
        buffers.into_iter().for_each(|buffer| local.release(buffer));

        let weights = own(&weighing[0].inputs[0])?;
        local.run(work, &own_nodes(&scoring[1..])?, &[weights.tensor])?;
        let terms = local.array(&weights)?;
        let softmax = local.take_work();

        let (arrival, sums) = (local.reserve(WIDE_BYTES)?, local.hold(&own(&weighing[0].output)?)?);
        let staging = local.reserve(WIDE_BYTES).inspect(|&staging| local.release(staging));
        local.release(arrival);
        local.run(work, &own_nodes(&weighing[1..])?, &[output.tensor])?;
        let result = local.array(&own(output)?)?;
        let caches = [depth, width].map(|length| Cache { rows: keys, length });
        let is_quick = caches.iter().all(|cache| cache.is_whole_blocks())
            && [&softmax, &local]
                .iter()
                .all(|work| (4 * words(&work.regions)).is_multiple_of(VECTOR_BYTES));
        let staging = if is_quick { 0 } else { staging? };
        let places = [for_keys, Places { terms, sums, arrival, spare: None, staging }];
        Some(Core { position, query, caches, places, is_quick, softmax, finishing: local, result })
    }

    fn attention_stage(&mut self, attention: &Attention, name: String) -> Result<Stage> {
        let Attention { queries, keys, values, output, group, position, core } = attention;
        let ([depth, count], [width]) = (keys.inner().0, values.inner().0);
        let (groups, each_head) = (queries.elements() / depth / group, queries.inner::<2>().0[0]);
        let (mut stage, columns) =
            (Stage::new(name, Rings::STANDARD), usize::from(self.context.options.columns));
        // Every core of a fed row must learn where the pipe stops, so even idle ones have a script.
        let cores = (0..columns).flat_map(|column| (0..CORES).map(move |row| (column, row)));
        let cores = Vec::from_iter(cores.filter(|&(column, row)| row < groups || column < *group));
        for &(column, row) in &cores {
            let first = match position {
                Some(_) => take(BY_ROW, core.position, VECTOR_BYTES),
                None => fill(core.position, VECTOR_BYTES, count as u32),
            };
            stage
                .scripts
                .insert((column as u8, row as u8), Vec::from_iter((row < groups).then_some(first)));
        }
        if let Some(Position { index, .. }) = position {
            let filler = Region {
                tensor: self.context.work.zeros()?,
                pattern: Pattern::run(0, VECTOR_BYTES / 4 - 1),
            };
            let regions = vec![region(index, index.offset, 1, &[]), filler];
            (0..groups.min(CORES)).for_each(|row| feed(&mut stage.rows, row, 0, regions.clone()));
        }
        let rounds = (0..groups)
            .step_by(CORES)
            .flat_map(|top| (0..*group).step_by(columns).map(move |left| (top, left)));
        for (step, (top, left)) in rounds.enumerate() {
            let (rows, busy) = (CORES.min(groups - top), columns.min(group - left));
            for row in 0..rows {
                let first = (top + row) * group + left;
                let mut regions = joined(
                    (first..first + busy)
                        .map(|query| region(queries, queries.locate(query * depth), depth, &[]))
                        .collect(),
                );
                let head = first / each_head;
                let (work, position) = (&mut *self.context.work, position.as_ref());
                let layout = [keys.locate(head * depth * count), keys.inner::<1>().1[0]];
                regions.extend(core.caches[0].regions(work, keys, layout, position));
                regions.extend(core.softmax.regions.clone());
                let layout = [values.locate(head * count * width), values.inner::<2>().1[0]];
                regions.extend(core.caches[1].regions(work, values, layout, position));
                regions.extend(core.finishing.regions.clone());
                feed(&mut stage.rows, row, step, regions);
            }
            for &(column, row) in &cores {
                let script = stage.scripts.entry((column as u8, row as u8)).or_default();
                append_run(script, attention.round([column, busy], row < rows));
            }
            for (column, part) in (0..busy)
                .flat_map(|column| (0..width).step_by(SIDE).map(move |part| (column, part)))
            {
                let first = (top * group + left + column) * width + part;
                let length = SIDE.min(width - part);
                let target = region(output, first, length, &[(rows, group * width)]);
                let drain = self.drain(column, step, length * output.size() / 4, vec![target]);
                stage.drains.entry(column as u8).or_default().push(drain);
            }
            stage.core_cycles += (count.div_ceil(SIDE) * depth.div_ceil(SIDE) * BLOCK_CYCLES
                + core.softmax.cycles
                + core.finishing.cycles) as u64;
        }
        stage.macs = (groups * group * count * (depth + width)) as u64;
        Ok(stage)
    }
}

impl Attention {
    /// What the core in a column does while `busy` columns have a query, if its row `is_fed`.
    fn round(&self, [column, busy]: [usize; 2], is_fed: bool) -> Vec<Step> {
        let (core, [depth, count], [width]) =
            (&self.core, self.keys.inner().0, self.values.inner().0);
        let skip = |pipe, bytes: usize| (bytes > 0).then(|| Step::skip(pipe, bytes));
        let (parts, mut steps) = (width.div_ceil(SIDE), Vec::new());
        let pass =
            |cache: usize, places| core.caches[cache].steps(core.position, places, core.is_quick);
        if !is_fed {
            steps.extend(skip(Pipe::Out, usize::from(column < busy) * parts * OUT_MESSAGE));
        } else if column < busy {
            steps.extend(skip(BY_ROW, column * 2 * depth));
            steps.push(take(BY_ROW, core.query, 2 * depth));
            steps.extend(skip(BY_ROW, (busy - 1 - column) * 2 * depth));
            let mut work = vec![fill(core.places[0].sums, 4 * count, 0)];
            work.extend(pass(0, Some(core.places[0])));
            work.extend_from_slice(&core.softmax.steps);
            work.push(fill(core.places[1].sums, 4 * width, 0));
            work.extend(pass(1, Some(core.places[1])));
            work.extend_from_slice(&core.finishing.steps);
            let bytes = SIDE * self.output.size();
            for part in 0..parts {
                work.extend([
                    Step::pass(Pipe::Out, core.result + (part * bytes) as u32, bytes),
                    Step::skip(Pipe::Out, OUT_MESSAGE - bytes),
                ]);
            }
            steps.push(Step::Repeat(1, work));
        } else {
            let others = busy * 2 * depth
                + 4 * (words(&core.softmax.regions) + words(&core.finishing.regions));
            steps.push(Step::skip(BY_ROW, others));
            let passing = [pass(0, None), pass(1, None)].concat();
            let alike = passing.chunk_by(|step, next| step == next);
            steps.extend(alike.map(|run| Step::Repeat(run.len() as u32, run[..1].into())));
        }
        steps
    }
}

/// The first of `count` equal parts of a view. The others must follow it `apart` elements from each other,
/// or else be the same.
fn first_part(view: &View, count: usize, apart: Option<usize>) -> Option<View> {
    let each = Some(view.elements() / count).filter(|each| each * count == view.elements())?;
    let cuts = BTreeSet::from_iter(view.cuts().chain([each]));
    let mut whole = view.reshaped(&shape_with_cuts(view.elements(), &cuts)?)?;
    let outer =
        (0..=whole.rank()).find(|&axes| whole.shape[..axes].iter().product::<usize>() == count)?;
    let inner = View {
        shape: whole.shape.split_off(outer),
        strides: whole.strides.split_off(outer),
        ..whole.clone()
    }
    .with_axis(0, 1, 0);
    let is_even = whole.simplified().strides.iter().all(|&stride| stride == apart.unwrap_or(0))
        && whole.simplified().rank() <= 1;
    (is_even && apart.is_none_or(|apart| inner.end() <= apart)).then_some(inner)
}
