//! The tensor IR and the kernel IR as text.
//!
//! `%3[4, 64]` is tensor 3 under that shape. `%3@8[4:128, 64:1]` is a view of it from element 8, with
//! each axis's size and stride. A small constant is followed by its bits, and a larger one is elided.

use std::collections::BTreeSet;
use std::fmt::{Display, Formatter, Result, from_fn};
use xdna_array::packing::{Codes, Packing};

use xdna_graph::{Conv2d, DType, NanMode, Op, RescaleMode, Shift, any};

use super::function::Function;
use super::tensor::{
    Action, Addressing, Contraction, Ending, Node, Operation, Phase, Term, Window,
};
use super::view::View;
use crate::lanes::Part;
use crate::work::Work;

/// The most elements of a constant that are printed.
const MAX_SHOWN: usize = 16;

pub(super) fn list<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    from_fn(move |f| {
        f.write_str("[")?;
        for (at, item) in items.clone().into_iter().enumerate() {
            write!(f, "{}{item}", if at == 0 { "" } else { ", " })?;
        }
        f.write_str("]")
    })
}

impl Display for Function<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let work = self.work();
        let views =
            self.nodes().into_iter().flat_map(|node| node.inputs.iter().chain([&node.output]));
        let used: BTreeSet<_> =
            views.map(|view| view.tensor).chain(work.inputs.iter().copied()).collect();
        for id in used {
            let tensor = &work[id];
            write!(
                f,
                "tensor %{} {:?} {}{:?}",
                id.index(),
                tensor.name,
                tensor.dtype,
                tensor.shape
            )?;
            if let Some(Packing { depth, columns, codes, group, factors }) = tensor.packing {
                write!(f, " packed {:?} factors {factors:?} of ", [depth, columns, group])?;
                match codes {
                    Codes::Integers { lowest, highest, zero_point } => {
                        write!(f, "{:?}", [lowest, highest, zero_point])?
                    }
                    float => write!(f, "{float:?}")?,
                }
            }
            match &tensor.constant {
                Some(value) if value.elements() > MAX_SHOWN => writeln!(f, " = elided")?,
                Some(value) => {
                    writeln!(f, " = {}", list((0..value.elements()).map(|at| value.bits(at))))?
                }
                None => writeln!(f)?,
            }
        }
        for (role, ids) in [("inputs", &work.inputs), ("outputs", &work.outputs)] {
            writeln!(f, "{role} {}", list(ids.iter().map(|id| format!("%{}", id.index()))))?;
        }
        match self {
            Self::Nodes(_, nodes) => {
                nodes.iter().try_for_each(|each| writeln!(f, "{}", node(work, each)))
            }
            Self::Kernels(_, kernels) => kernels.iter().try_for_each(|kernel| {
                writeln!(f, "kernel {{")?;
                kernel.nodes.iter().try_for_each(|each| writeln!(f, "  {}", node(work, each)))?;
                writeln!(f, "}}")
            }),
        }
    }
}

fn node(work: &Work, node: &Node) -> impl Display {
    let inputs = list(node.inputs.iter().map(|input| view(work, input)));
    from_fn(move |f| {
        write!(
            f,
            "{} = {} {inputs} for {:?}",
            view(work, &node.output),
            node.operation,
            node.origin
        )
    })
}

fn view(work: &Work, view: &View) -> impl Display {
    from_fn(move |f| {
        write!(f, "%{}", view.tensor.index())?;
        if *view == View::dense(view.tensor, view.dtype, &view.shape) {
            write!(f, "{:?}", view.shape)?;
        } else {
            let axes: Vec<_> =
                view.axes().map(|(count, stride)| format!("{count}:{stride}")).collect();
            write!(f, "@{}{}", view.offset, list(&axes))?;
        }
        if view.dtype == work[view.tensor].dtype { Ok(()) } else { write!(f, " as {}", view.dtype) }
    })
}

impl Display for Operation {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Composite(op) => write!(f, "composite {}", operator(op)),
            Self::Map(Action::Apply(op)) => write!(f, "map {}", operator(op)),
            Self::Map(Action::Bias) => f.write_str("bias"),
            Self::Map(Action::MultiplyAdd) => f.write_str("multiply_add"),
            Self::Map(Action::Part(which)) => write!(f, "part {}", part(*which)),
            Self::Map(Action::Average { phase, counts, channels }) => {
                write!(f, "average {phase} counts {counts:?} channels {channels}")
            }
            Self::Reduce { phase, length } => write!(f, "reduce {phase} length {length}"),
            Self::Fold(phase) => write!(f, "fold {phase}"),
            Self::Pool { phase, window } => write!(f, "pool {phase} {window}"),
            Self::Copy { starts, border: None } => write!(f, "copy to {starts:?}"),
            Self::Copy { starts, border: Some(bits) } => {
                write!(f, "copy to {starts:?} border {bits}")
            }
            Self::Contract(Contraction { terms, raised, window, line, method, depthwise }) => {
                write!(f, "contract {} raised {raised} line {line}", list(terms))?;
                window.iter().try_for_each(|window| write!(f, " {window}"))?;
                method.keyword().iter().try_for_each(|word| write!(f, " {word}"))?;
                f.write_str(if *depthwise { " depthwise" } else { "" })
            }
            Self::Gather(Addressing::Cores) => f.write_str("gather by cores"),
            Self::Gather(Addressing::Descriptors) => f.write_str("gather by descriptors"),
            Self::Scatter(Addressing::Cores) => f.write_str("scatter"),
            Self::Scatter(Addressing::Descriptors) => f.write_str("update"),
        }
    }
}

impl Display for Term {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{} * {}", self.a, self.b)?;
        self.part.iter().try_for_each(|&which| write!(f, " part {}", part(which)))
    }
}

impl Display for Window {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { kernel, stride, dilation, pad, border } = self;
        write!(
            f,
            "window {kernel:?} stride {stride:?} dilation {dilation:?} pad {pad:?} border {border}"
        )
    }
}

impl Display for Phase {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let reads = if self.is_first { "elements" } else { "partials" };
        write!(f, "{} of {} {reads} to ", operator(&self.op), self.dtype)?;
        match self.ending {
            Ending::Partial => f.write_str("partials"),
            Ending::Result => f.write_str("result"),
            Ending::Mean(count) => write!(f, "mean {count}"),
        }
    }
}

fn part(part: Part) -> String {
    match part {
        Part::Leading => "leading".into(),
        Part::Term(term) => format!("term {term}"),
        Part::Raised(term) => format!("raised {term}"),
    }
}

/// `NAME`, or `NAME(attribute value, ..)`.
#[deny(clippy::wildcard_enum_match_arm)]
fn operator(op: &Op) -> String {
    let nan = |mode: &NanMode| format!("ignore_nan {}", *mode == NanMode::Ignore);
    let window = |window: &xdna_graph::Window| {
        format!("kernel {:?}, stride {:?}, pad {:?}", window.kernel, window.stride, window.pad)
    };
    let to = |dtype: &DType| format!("to {dtype}");
    let convolution = |conv: &Conv2d| {
        format!(
            "pad {:?}, stride {:?}, dilation {:?}, zero_points [{}, {}], sum {}, local_bound {}",
            conv.pad,
            conv.stride,
            conv.dilation,
            conv.input_zp,
            conv.weight_zp,
            conv.accumulator,
            conv.local_bound
        )
    };
    let attributes = match op {
        Op::MatMul { a_zp, b_zp, to: dtype } => {
            format!("zero_points [{a_zp}, {b_zp}], {}", to(dtype))
        }
        Op::Conv2d(conv) | Op::DepthwiseConv2d(conv) => convolution(conv),
        Op::Conv3d { depth, conv } => {
            let depth = [depth.pad[0], depth.pad[1], depth.stride, depth.dilation];
            format!("{}, depth {depth:?}", convolution(conv))
        }
        Op::TransposeConv2d { out_pad, conv } => {
            format!("{}, out_pad {out_pad:?}", convolution(conv))
        }
        Op::MaxPool2d { window: own, nan: mode } => format!("{}, {}", window(own), nan(mode)),
        Op::AvgPool2d { window: own, input_zp, output_zp, accumulator } => {
            format!("{}, zero_points [{input_zp}, {output_zp}], sum {accumulator}", window(own))
        }
        Op::Mul { shift } => format!("shift {shift}"),
        Op::Maximum(mode) | Op::Minimum(mode) => nan(mode),
        Op::Negate { input_zp, output_zp } => format!("zero_points [{input_zp}, {output_zp}]"),
        Op::Clamp { min, max, nan: mode } => format!("range [{min:?}, {max:?}], {}", nan(mode)),
        Op::ReduceSum { axis }
        | Op::ReduceProduct { axis }
        | Op::ReduceAll { axis }
        | Op::ReduceAny { axis }
        | Op::Reverse { axis } => format!("axis {axis}"),
        Op::ReduceMax { axis, nan: mode }
        | Op::ReduceMin { axis, nan: mode }
        | Op::ArgMax { axis, nan: mode } => format!("axis {axis}, {}", nan(mode)),
        Op::Shift(Shift::ArithmeticRight { round }) => format!("round {round}"),
        Op::Table(entries) => format!("entries {entries:?}"),
        Op::Resize(resize) => {
            let [down, across] =
                resize.axes.map(|x| [x.numerator, x.denominator, x.offset, x.border]);
            format!("down {down:?}, across {across:?}, bilinear {}", resize.bilinear)
        }
        Op::Cast { to: dtype } => to(dtype),
        Op::Rescale(scale) => format!(
            "multipliers {:?}, shifts {:?}, zero_points [{}, {}], {}{}",
            scale.multipliers,
            scale.shifts,
            scale.input_zp,
            scale.output_zp,
            to(&scale.to),
            flags(scale.mode)
        ),
        // Other movement is never an operator here: `import` makes it views.
        Op::Add
        | Op::Sub
        | Op::IntDiv
        | Op::Pow
        | Op::Compare(_)
        | Op::Bitwise(_)
        | Op::Logical(_)
        | Op::Shift(Shift::Left | Shift::LogicalRight)
        | Op::BitwiseNot
        | Op::LogicalNot
        | Op::Clz
        | Op::Ceil
        | Op::Floor
        | Op::Abs
        | any!(Function | Choice)
        | Op::Tile { .. }
        | Op::Identity
        | Op::Transpose { .. }
        | Op::Reshape { .. }
        | Op::Slice { .. }
        | Op::Concat { .. }
        | Op::Pad { .. } => {
            return op.name().into();
        }
    };
    format!("{}({attributes})", op.name())
}

/// Each of a RESCALE's variants that is set, after a space.
fn flags(mode: RescaleMode) -> String {
    let RescaleMode { scale16, double_round, input_unsigned, output_unsigned } = mode;
    let all = [
        (scale16, " scale16"),
        (double_round, " double_round"),
        (input_unsigned, " input_unsigned"),
        (output_unsigned, " output_unsigned"),
    ];
    all.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect()
}
