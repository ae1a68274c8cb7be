//! The kernel IR: nodes in groups, each of which the cores compute without going through memory.

use std::collections::{BTreeSet, HashMap};

use xdna_graph::DType;

use super::tensor::{Action, Node, Operation};
use super::view::{View, shape_with_cuts};
use crate::lanes::Kind;
use crate::work::{Id, Work};

/// DDR is slow on runs shorter than a cache line.
pub(crate) const GOOD_RUN_BYTES: usize = 64;
/// A space of many axes is worth having only if its tiles have so many elements.
const LEAST_TILE: usize = 256;

/// Nodes in order, in one of these forms:
///
/// - maps and reductions along rows, over one [`Space`];
/// - a contraction, and maps over its result;
/// - attention: a contraction, maps and reductions over its result, and a second contraction with
///   its maps. A copy that transposes the keys may come first, and one that fills odd rows up to
///   words before the second;
/// - one copy, fold, pool, gather or scatter.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Kernel {
    pub nodes: Vec<Node>,
}

/// The index space of some maps and reductions: an array whose last axis has the columns.
///
/// A tile is some columns of some indices of the longest other axis, the row axis. A node covers the
/// whole space, or else has one element for each row.
#[derive(Clone, Debug)]
pub(crate) struct Space {
    /// It has two axes or more.
    pub shape: Vec<usize>,
    pub row_axis: usize,
}

impl Kernel {
    pub fn contractions(&self) -> usize {
        self.nodes.iter().filter(|node| node.contraction().is_some()).count()
    }
}

/// How often each tensor is read. An output's slot counts as once.
pub(crate) struct Readings(HashMap<Id, usize>);

impl Readings {
    pub fn of<'a>(work: &Work, nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let mut counts = HashMap::new();
        let inputs = nodes.into_iter().flat_map(|node| &node.inputs).map(|input| input.tensor);
        inputs
            .chain(work.outputs.iter().copied())
            .for_each(|id| *counts.entry(id).or_default() += 1);
        Self(counts)
    }

    /// What `nodes` write that something else reads.
    pub fn results<'a>(&self, nodes: &'a [Node]) -> Vec<&'a View> {
        let inputs = || nodes.iter().flat_map(|node| &node.inputs);
        let escapes = |output: &&View| {
            let inside = inputs().filter(|input| input.tensor == output.tensor).count();
            self.0.get(&output.tensor).is_some_and(|&all| all > inside)
        };
        nodes.iter().map(|node| &node.output).filter(escapes).collect()
    }

    pub fn count(&self, tensor: Id) -> usize {
        self.0.get(&tensor).copied().unwrap_or(0)
    }

    /// Whether only `nodes` read `tensor`.
    pub fn is_private(&self, tensor: Id, nodes: &[Node]) -> bool {
        let inputs = nodes.iter().flat_map(|node| &node.inputs);
        self.0.get(&tensor) == Some(&inputs.filter(|input| input.tensor == tensor).count())
    }
}

impl Space {
    /// The space that `nodes` share, if there is one in which each reads the others' results element
    /// for element, and DMA can follow all their other views.
    pub fn of(nodes: &[Node]) -> Option<Self> {
        let domain = |node: &Node| node.inputs[0].elements();
        let elements = nodes.iter().map(domain).max()?;
        let (mut cuts, mut columns, mut reduces) = (BTreeSet::new(), None, false);
        for node in nodes {
            match node.operation {
                Operation::Map(_) => {}
                Operation::Reduce { .. } => reduces = true,
                _ => return None,
            }
            let is_whole = domain(node) == elements;
            let is_served = match (is_whole, node.columns()) {
                (true, Some(own)) => *columns.get_or_insert(own) == own,
                (true, None) => true,
                (false, Some(_)) => false,
                (false, None) => reduces && columns == Some(elements / domain(node)),
            };
            if !is_served || !elements.is_multiple_of(domain(node)) {
                return None;
            }
            for view in node.inputs.iter().chain([&node.output]) {
                cuts.extend(view.cuts().map(|cut| cut * (elements / view.elements())));
            }
        }
        cuts.extend(columns);
        let mut shape = shape_with_cuts(elements, &cuts)?;
        if shape.len() == 1 {
            shape.insert(0, 1);
        }
        let row_axis = (0..shape.len() - 1).max_by_key(|&axis| shape[axis])?;
        let space = Self { shape, row_axis };
        let is_worthwhile = space.shape.len() == 2 || space.rows() * space.columns() >= LEAST_TILE;
        let keeps_rows = columns.is_none_or(|columns| columns == space.columns());
        (is_worthwhile && keeps_rows && space.serves(nodes)).then_some(space)
    }

    fn serves(&self, nodes: &[Node]) -> bool {
        let mut made = HashMap::new();
        nodes.iter().all(|node| {
            let is_served = |input: &View| match made.get(&input.tensor) {
                Some(output) => self.spread(input).simplified() == *output,
                None => self.port(input).is_some(),
            };
            let is_served = node.inputs.iter().all(is_served) && self.port(&node.output).is_some();
            made.insert(node.output.tensor, self.spread(&node.output).simplified());
            is_served
        })
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn rows(&self) -> usize {
        self.shape[self.row_axis]
    }

    pub fn columns(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// A view with one element for each row, repeated along the rows.
    pub fn spread(&self, view: &View) -> View {
        view.clone().with_axis(view.rank(), self.elements() / view.elements(), 0)
    }

    /// A view under this shape, and how it varies in a tile. `None` if DMA cannot follow it.
    pub fn port(&self, view: &View) -> Option<(View, Kind)> {
        let view = self.spread(view).reshaped(&self.shape)?;
        let last = self.shape.len() - 1;
        let (down, across) = (view.strides[self.row_axis], view.strides[last]);
        let kind = match (down, across) {
            (0, 0) => Kind::Scalar,
            (1, 0) => Kind::Row,
            (0, 1) => Kind::Column,
            (_, 1) if down == self.columns() => Kind::Block,
            (_, 1) if view.is_words(down) && self.columns() * view.size() >= GOOD_RUN_BYTES => {
                Kind::Block
            }
            _ => return None,
        };
        let outer = (0..last).filter(|&axis| axis != self.row_axis).map(|axis| view.strides[axis]);
        outer.chain([view.offset]).all(|at| view.is_words(at)).then_some((view, kind))
    }
}

/// A view of a product's result, or of an operand of the maps after it, with the last axes `inner`.
/// Also how it varies in a tile. `None` if its runs are short. Only INT32 may vary by row alone,
/// as the correction for a zero point does.
pub(crate) fn product_port(view: &View, inner: &[usize]) -> Option<(View, Kind)> {
    let view = view.ending_in(inner)?;
    let (columns, across) = view.axes().next_back()?;
    let is_repeated = view
        .axes()
        .rev()
        .take(inner.len())
        .skip(1)
        .all(|(count, stride)| count == 1 || stride == 0);
    let kind = match across {
        0 if is_repeated => Kind::Scalar,
        0 if view.dtype == DType::Int32 && view.along(view.rank() - 1, 0, 1, 1).is_dense() => {
            Kind::Row
        }
        1 if is_repeated => Kind::Column,
        1 if view.is_dense() || columns * view.size() >= GOOD_RUN_BYTES => Kind::Block,
        _ => return None,
    };
    Some((view, kind))
}

/// The last axes of a contraction's result: its lines, pixels and columns. A matrix is one line.
pub(crate) fn result_axes(contraction: &Node) -> [usize; 3] {
    let has_window = contraction.contraction().is_some_and(|product| product.window.is_some());
    let [lines, pixels, columns] = contraction.output.inner().0;
    [if has_window { lines } else { 1 }, pixels, columns]
}

/// Whether `nodes` are a contraction, and maps that can run on each tile of its result.
pub(crate) fn is_product(nodes: &[Node]) -> bool {
    let Some((first, maps)) =
        nodes.split_first().filter(|(first, _)| first.contraction().is_some())
    else {
        return false;
    };
    let axes = result_axes(first);
    let mut made = HashMap::from([(first.output.tensor, first.output.simplified())]);
    maps.iter().all(|node| {
        let is_served = |input: &View| match made.get(&input.tensor) {
            Some(output) => input.simplified() == *output,
            None => product_port(input, &axes).is_some_and(|(view, _)| view.has_aligned_rows()),
        };
        let is_map = matches!(
            node.operation,
            Operation::Map(Action::Apply(_) | Action::Bias | Action::Part(_))
        ) && node.output.elements() == first.output.elements()
            && node.columns().is_none_or(|columns| columns == axes[2])
            && node.inputs.iter().all(is_served)
            && product_port(&node.output, &axes).is_some();
        made.insert(node.output.tensor, node.output.simplified());
        is_map
    })
}
