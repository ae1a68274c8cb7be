//! The tensor IR: a list of nodes, each of which reads views and writes one.

use xdna_graph::{DType, Op};

use super::view::View;
use crate::lanes::{Kind, Part, Reduction};
use crate::work::Work;

/// One operation. It comes after the nodes that write what it reads.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub operation: Operation,
    pub inputs: Vec<View>,
    pub output: View,
    /// The TOSA operator that this is, or is a part of.
    pub origin: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operation {
    /// An operator that takes several of the others, as TOSA states it. `decompose` leaves none.
    Composite(Op),
    /// Computes each element from that of each input with the same row-major index. The views'
    /// shapes do not matter.
    Map(Action),
    /// Reduces each run of `length` elements.
    Reduce {
        phase: Phase,
        length: usize,
    },
    /// Reduces the input's first two axes. Its others are the output's.
    Fold(Phase),
    /// Reduces each window of an image `[images, lines, pixels, channels]`.
    Pool {
        phase: Phase,
        window: Window,
    },
    /// Puts each input at its start in the dense output. A border surrounds the only input.
    Copy {
        starts: Vec<Vec<usize>>,
        border: Option<u32>,
    },
    Contract(Contraction),
    /// TOSA's GATHER, of rows that are whole words.
    Gather(Addressing),
    /// TOSA's SCATTER, likewise. By descriptors, it writes only the new rows of a state.
    Scatter(Addressing),
}

/// Who reads the indices of a gather or a scatter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addressing {
    /// The cores, while every row passes them.
    Cores,
    /// They are a constant or an input, and go into the addresses of descriptors.
    Descriptors,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    /// An elementwise operator.
    Apply(Op),
    /// Adds a BF16 bias to an FP32 sum in the accumulator, as its last term.
    Bias,
    /// Multiplies two floats that BF16 holds exactly, and adds them to any third in the accumulator.
    MultiplyAdd,
    /// A BF16 part of a wider float.
    Part(Part),
    /// Divides a pool's sums by counts, each of which serves so many channels.
    Average { phase: Phase, counts: Vec<u32>, channels: usize },
}

/// One step of a reduction. A long one takes several, with partial results between them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Phase {
    /// The REDUCE or pool, and the type of its elements.
    pub op: Op,
    pub dtype: DType,
    /// Whether it reads elements, rather than partial results.
    pub is_first: bool,
    pub ending: Ending,
}

/// What a [`Phase`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Partial,
    Result,
    /// The result, divided by this count.
    Mean(u32),
}

/// A sum of matrix products, in FP32 or INT32. Operands are BF16 or FP8, or both INT8.
///
/// `[.., M, K] x [.., K, N]` gives `[.., M, N]`, where each view may spread the batch over axes of
/// its own. With a window, A is an image, each window of it is a row, and B is one matrix. A may
/// have more columns than B has rows, and is zero there. B may have more than N columns.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Contraction {
    /// In the order in which they are added.
    pub terms: Vec<Term>,
    /// The first so many terms are 2^24 times too large, and their sum is scaled back.
    pub raised: usize,
    pub window: Option<Window>,
    /// The rows in one line of the image that A was, or 1. Columns of cores keep whole lines.
    pub line: usize,
    pub method: Method,
    /// Whether each channel is summed alone, so that B has a row for each tap. INT8 is then less
    /// the window's border, and its B is INT16.
    pub depthwise: bool,
}

/// How a contraction multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// Each product is exact.
    Exact,
    /// Eight floats share an exponent.
    BlockFloat,
    /// Each operand is the sum of two block floats, and three pairs of those are multiplied.
    BlockParts,
}

impl Method {
    /// What follows a contraction in the IR's text.
    pub const fn keyword(self) -> Option<&'static str> {
        match self {
            Self::Exact => None,
            Self::BlockFloat => Some("block_float"),
            Self::BlockParts => Some("block_parts"),
        }
    }
}

/// One product, of two of a node's inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub a: usize,
    pub b: usize,
    /// B is this part of that input, which is a constant. It is taken while packing.
    pub part: Option<Part>,
}

/// A sliding window. Each pair is vertical, then horizontal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Top, bottom, left and right.
    pub pad: [usize; 4],
    /// The bits of each element of the padding.
    pub border: u32,
}

impl Node {
    /// Copies all of `input` to a dense `output` with as many elements.
    pub fn copy(input: View, output: &View, origin: &'static str) -> Self {
        let output = View::dense(output.tensor, output.dtype, &input.shape);
        let operation = Operation::Copy { starts: vec![vec![0; input.rank()]], border: None };
        Self { operation, inputs: vec![input], output, origin }
    }

    /// The input, if the output is no more than a copy of it.
    pub fn copied(&self) -> Option<&View> {
        match (&self.operation, &self.inputs[..]) {
            (Operation::Copy { border: None, .. }, [input]) => Some(input),
            _ => None,
        }
    }

    /// A view of a copy's output, as one of its input. If the copy fills rows up with zeros, the view
    /// must have whole rows, and loses the zeros.
    pub fn source_of(&self, view: &View) -> Option<View> {
        let (Operation::Copy { starts, border }, [input]) = (&self.operation, &self.inputs[..])
        else {
            return None;
        };
        if border.is_none() {
            return view.through(input);
        }
        let axis = self.output.shape.iter().rposition(|&size| size > 1)?;
        let (own, filled) = (input.shape[axis], self.output.shape[axis]);
        let fills_rows = *border == Some(0)
            && starts[0].iter().all(|&start| start == 0)
            && input.shape[..axis] == self.output.shape[..axis];
        (fills_rows && view.inner() == ([filled], [1])).then_some(())?;
        let (mut view, last) = (view.broadcast(&view.shape), view.rank() - 1);
        for at in view.strides[..last].iter_mut().chain([&mut view.offset]) {
            *at = at.is_multiple_of(filled).then(|| *at / filled * own)?;
        }
        view.shape[last] = own;
        view.through(input)
    }

    pub fn contraction(&self) -> Option<&Contraction> {
        if let Operation::Contract(contraction) = &self.operation {
            Some(contraction)
        } else {
            None
        }
    }

    /// The length of its rows, where it has a use for rows.
    pub fn columns(&self) -> Option<usize> {
        let columns = match &self.operation {
            Operation::Reduce { length, .. } => *length,
            Operation::Map(Action::Apply(Op::Rescale(rescale))) => rescale.multipliers.len(),
            Operation::Map(Action::Average { channels, .. }) => *channels,
            _ => 1,
        };
        (columns > 1).then_some(columns)
    }
}

impl Phase {
    pub fn reduction(&self) -> Reduction {
        Reduction::of(&self.op, self.dtype).expect("`decompose` has checked the type")
    }

    /// This phase as two, one after the other.
    pub fn split(&self) -> [Self; 2] {
        [Self { ending: Ending::Partial, ..self.clone() }, Self { is_first: false, ..self.clone() }]
    }

    /// An element of its input that changes no result.
    pub fn padding(&self) -> u32 {
        if self.is_first { self.reduction().padding() } else { self.reduction().identity() }
    }
}

impl Action {
    /// Over what an average's counts vary.
    pub fn kind_of_counts(channels: usize) -> Kind {
        if channels > 1 { Kind::Row } else { Kind::Block }
    }
}

impl Window {
    /// One pixel, which makes a matrix an image of one line.
    pub const POINT: Self =
        Self { kernel: [1; 2], stride: [1; 2], dilation: [1; 2], pad: [0; 4], border: 0 };

    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }
}

/// Drops the nodes that no output needs.
pub(crate) fn remove_dead(work: &Work, nodes: &mut Vec<Node>) {
    let mut live = work.bound();
    for node in nodes.iter().rev() {
        if live[node.output.tensor.index()] {
            node.inputs.iter().for_each(|input| live[input.tensor.index()] = true);
        }
    }
    nodes.retain(|node| live[node.output.tensor.index()]);
}
