//! Reads what [`print`](super::print) writes. An elided constant becomes zeros.

use std::str::FromStr;
use xdna_array::packing::{Codes, Packing};

use xdna_graph::{
    Conv2d, DType, Depth, NanMode, Op, Rescale, RescaleMode, Resize, Sampling, Shift, Value,
};

use super::kernel::Kernel;
use super::tensor::{
    Action, Addressing, Contraction, Ending, Method, Node, Operation, Phase, Term, Window,
};
use super::text::{Cursor, Parsed};
use super::view::View;
use crate::lanes::Part;
use crate::work::{Id, Work};

/// The tensors and the kernels. A node that is in no kernel has one of its own.
pub(crate) fn parse(text: &str) -> Parsed<(Work, Vec<Kernel>)> {
    let mut parser = Parser { cursor: Cursor::new(text), work: Work::default(), declared: 0 };
    while parser.cursor.eat("tensor") {
        parser.tensor()?;
    }
    parser.cursor.expect("inputs")?;
    parser.work.inputs = parser.list(Parser::id)?;
    parser.cursor.expect("outputs")?;
    parser.work.outputs = parser.list(Parser::id)?;
    let mut kernels = Vec::new();
    while !parser.cursor.is_at_end() {
        let mut nodes = Vec::new();
        if parser.cursor.eat("kernel") {
            parser.cursor.expect("{")?;
            while !parser.cursor.eat("}") {
                nodes.push(parser.node()?);
            }
        } else {
            nodes.push(parser.node()?);
        }
        kernels.push(Kernel { nodes });
    }
    Ok((parser.work, kernels))
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    work: Work,
    /// One more than the highest number of a tensor.
    declared: usize,
}

impl Parser<'_> {
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.cursor.expect("[")?;
        let mut items = Vec::new();
        while !self.cursor.eat("]") {
            if !items.is_empty() {
                self.cursor.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The value after some tokens.
    fn value<T: FromStr>(&mut self, after: &str) -> Parsed<T> {
        self.cursor.expect(after)?;
        self.cursor.value()
    }

    fn values<T: FromStr>(&mut self, after: &str) -> Parsed<Vec<T>> {
        self.cursor.expect(after)?;
        self.cursor.list(Cursor::value)
    }

    fn array<T: FromStr, const N: usize>(&mut self, after: &str) -> Parsed<[T; N]> {
        self.values(after)?
            .try_into()
            .map_err(|_| self.cursor.expected(format_args!("{N} values before this")))
    }

    fn dtype(&mut self) -> Parsed<DType> {
        let found = DType::ALL.into_iter().find(|dtype| self.cursor.eat(&dtype.to_string()));
        found.ok_or_else(|| self.cursor.expected("a type"))
    }

    fn dtype_after(&mut self, tokens: &str) -> Parsed<DType> {
        self.cursor.expect(tokens)?;
        self.dtype()
    }

    fn packing(&mut self) -> Parsed<Packing> {
        let ([depth, columns, group], factors) = (self.array("packed")?, self.array("factors")?);
        self.cursor.expect("of")?;
        let mut floats = [Codes::Bf16, Codes::Fp8E4M3, Codes::Fp8E5M2].into_iter();
        let codes = match floats.find(|codes| self.cursor.eat(&format!("{codes:?}"))) {
            Some(codes) => codes,
            None => self.array("").map(|[lowest, highest, zero_point]| Codes::Integers {
                lowest,
                highest,
                zero_point,
            })?,
        };
        Ok(Packing { depth, columns, codes, group, factors })
    }

    fn tensor(&mut self) -> Parsed<()> {
        let number: usize = self.value("%")?;
        if number < self.declared {
            return Err(self.cursor.expected("tensors in ascending order"));
        }
        // The numbers between are of tensors that nothing uses.
        for _ in std::mem::replace(&mut self.declared, number + 1)..number {
            self.work.tensor("", DType::Int8, &[]);
        }
        let (name, dtype, shape) =
            (self.cursor.string()?, self.dtype()?, self.cursor.list(Cursor::value)?);
        if self.cursor.peek() == "packed" {
            let packing = self.packing()?;
            let bytes = self
                .cursor
                .eat("=")
                .then(|| Value::from_bits(DType::Int8, &[packing.bytes()], |_| 0));
            self.cursor.eat("elided");
            self.work.packed(&name, &shape, packing, bytes);
            return Ok(());
        }
        if self.cursor.eat("=") {
            let bits = if self.cursor.eat("elided") {
                Vec::new()
            } else {
                self.cursor.list(Cursor::value)?
            };
            self.work.constant(
                &name,
                Value::from_bits(dtype, &shape, |at| bits.get(at).copied().unwrap_or(0)),
            );
        } else {
            self.work.tensor(&name, dtype, &shape);
        }
        Ok(())
    }

    fn id(&mut self) -> Parsed<Id> {
        let number = self.value("%")?;
        (number < self.declared)
            .then(|| Id::new(number))
            .ok_or_else(|| self.cursor.expected("a declared tensor before this"))
    }

    fn view(&mut self) -> Parsed<View> {
        let tensor = self.id()?;
        let mut view = self.work.whole(tensor);
        if self.cursor.eat("@") {
            view.offset = self.cursor.value()?;
            let axes = self.list(|parser| {
                Ok((parser.cursor.value::<usize>()?, parser.value::<usize>(":")?))
            })?;
            (view.shape, view.strides) = axes.into_iter().unzip();
        } else {
            view = View::dense(tensor, view.dtype, &self.cursor.list(Cursor::value)?);
        }
        if self.cursor.eat("as") {
            view.dtype = self.dtype()?;
        }
        Ok(view)
    }

    fn node(&mut self) -> Parsed<Node> {
        let output = self.view()?;
        self.cursor.expect("=")?;
        let (operation, inputs) = (self.operation()?, self.list(Self::view)?);
        self.cursor.expect("for")?;
        Ok(Node { operation, inputs, output, origin: self.cursor.string()?.leak() })
    }

    fn operation(&mut self) -> Parsed<Operation> {
        let start = self.cursor;
        Ok(match self.cursor.token() {
            "composite" => Operation::Composite(self.operator()?),
            "map" => Operation::Map(Action::Apply(self.operator()?)),
            "bias" => Operation::Map(Action::Bias),
            "multiply_add" => Operation::Map(Action::MultiplyAdd),
            "part" => Operation::Map(Action::Part(self.part()?)),
            "average" => Operation::Map(Action::Average {
                phase: self.phase()?,
                counts: self.values("counts")?,
                channels: self.value("channels")?,
            }),
            "reduce" => Operation::Reduce { phase: self.phase()?, length: self.value("length")? },
            "fold" => Operation::Fold(self.phase()?),
            "pool" => Operation::Pool { phase: self.phase()?, window: self.window()? },
            "copy" => {
                self.cursor.expect("to")?;
                let starts = self.cursor.list(|cursor| cursor.list(Cursor::value))?;
                Operation::Copy {
                    starts,
                    border: self.cursor.eat("border").then(|| self.cursor.value()).transpose()?,
                }
            }
            "contract" => Operation::Contract(Contraction {
                terms: self.list(Self::term)?,
                raised: self.value("raised")?,
                line: self.value("line")?,
                window: (self.cursor.peek() == "window").then(|| self.window()).transpose()?,
                method: [Method::BlockFloat, Method::BlockParts]
                    .into_iter()
                    .find(|method| method.keyword().is_some_and(|word| self.cursor.eat(word)))
                    .unwrap_or(Method::Exact),
                depthwise: self.cursor.eat("depthwise"),
            }),
            "gather" => {
                self.cursor.expect("by")?;
                Operation::Gather(if self.cursor.eat("cores") {
                    Addressing::Cores
                } else {
                    self.cursor.expect("descriptors").map(|()| Addressing::Descriptors)?
                })
            }
            "scatter" => Operation::Scatter(Addressing::Cores),
            "update" => Operation::Scatter(Addressing::Descriptors),
            _ => return Err(start.expected("an operation")),
        })
    }

    fn term(&mut self) -> Parsed<Term> {
        let (a, b) = (self.cursor.value()?, self.value("*")?);
        Ok(Term { a, b, part: self.cursor.eat("part").then(|| self.part()).transpose()? })
    }

    fn part(&mut self) -> Parsed<Part> {
        Ok(if self.cursor.eat("leading") {
            Part::Leading
        } else if self.cursor.eat("raised") {
            Part::Raised(self.cursor.value()?)
        } else {
            Part::Term(self.value("term")?)
        })
    }

    fn window(&mut self) -> Parsed<Window> {
        Ok(Window {
            kernel: self.array("window")?,
            stride: self.array("stride")?,
            dilation: self.array("dilation")?,
            pad: self.array("pad")?,
            border: self.value("border")?,
        })
    }

    fn phase(&mut self) -> Parsed<Phase> {
        let (op, dtype, is_first) =
            (self.operator()?, self.dtype_after("of")?, self.cursor.eat("elements"));
        self.cursor.expect(if is_first { "to" } else { "partials to" })?;
        let ending = if self.cursor.eat("partials") {
            Ending::Partial
        } else if self.cursor.eat("result") {
            Ending::Result
        } else {
            Ending::Mean(self.value("mean")?)
        };
        Ok(Phase { op, dtype, is_first, ending })
    }

    fn nan(&mut self, after: &str) -> Parsed<NanMode> {
        self.cursor.expect(after)?;
        Ok(if self.value("ignore_nan")? { NanMode::Ignore } else { NanMode::Propagate })
    }

    fn pool_window(&mut self) -> Parsed<xdna_graph::Window> {
        Ok(xdna_graph::Window {
            kernel: self.array("( kernel")?,
            stride: self.array(", stride")?,
            pad: self.array(", pad")?,
        })
    }

    fn convolution(&mut self) -> Parsed<Conv2d> {
        let (pad, stride, dilation) =
            (self.array("( pad")?, self.array(", stride")?, self.array(", dilation")?);
        let ([input_zp, weight_zp], accumulator) =
            (self.array(", zero_points")?, self.dtype_after(", sum")?);
        let local_bound = self.value(", local_bound")?;
        Ok(Conv2d { pad, stride, dilation, input_zp, weight_zp, accumulator, local_bound })
    }

    fn sampling(&mut self, after: &str) -> Parsed<Sampling> {
        let [numerator, denominator, offset, border] = self.array(after)?;
        Ok(Sampling { numerator, denominator, offset, border })
    }

    fn operator(&mut self) -> Parsed<Op> {
        if let Some(op) = Op::PLAIN.iter().find(|op| self.cursor.eat(op.name())) {
            return Ok(op.clone());
        }
        let start = self.cursor;
        let op = match self.cursor.token() {
            "MATMUL" => {
                let [a_zp, b_zp] = self.array("( zero_points")?;
                Op::MatMul { a_zp, b_zp, to: self.dtype_after(", to")? }
            }
            "CONV2D" => Op::Conv2d(self.convolution()?),
            "DEPTHWISE_CONV2D" => Op::DepthwiseConv2d(self.convolution()?),
            "CONV3D" => {
                let (conv, [before, after, stride, dilation]) =
                    (self.convolution()?, self.array(", depth")?);
                Op::Conv3d { depth: Depth { pad: [before, after], stride, dilation }, conv }
            }
            "TRANSPOSE_CONV2D" => {
                Op::TransposeConv2d { conv: self.convolution()?, out_pad: self.array(", out_pad")? }
            }
            "MAX_POOL2D" => Op::MaxPool2d { window: self.pool_window()?, nan: self.nan(",")? },
            "AVG_POOL2D" => {
                let (window, [input_zp, output_zp]) =
                    (self.pool_window()?, self.array(", zero_points")?);
                Op::AvgPool2d {
                    window,
                    input_zp,
                    output_zp,
                    accumulator: self.dtype_after(", sum")?,
                }
            }
            "MUL" => Op::Mul { shift: self.value("( shift")? },
            "MAXIMUM" => Op::Maximum(self.nan("(")?),
            "MINIMUM" => Op::Minimum(self.nan("(")?),
            "NEGATE" => {
                let [input_zp, output_zp] = self.array("( zero_points")?;
                Op::Negate { input_zp, output_zp }
            }
            "CLAMP" => {
                let [min, max] = self.array("( range")?;
                Op::Clamp { min, max, nan: self.nan(",")? }
            }
            "REDUCE_SUM" => Op::ReduceSum { axis: self.value("( axis")? },
            "REDUCE_MAX" => Op::ReduceMax { axis: self.value("( axis")?, nan: self.nan(",")? },
            "REDUCE_MIN" => Op::ReduceMin { axis: self.value("( axis")?, nan: self.nan(",")? },
            "ARGMAX" => Op::ArgMax { axis: self.value("( axis")?, nan: self.nan(",")? },
            "REDUCE_PRODUCT" => Op::ReduceProduct { axis: self.value("( axis")? },
            "REDUCE_ALL" => Op::ReduceAll { axis: self.value("( axis")? },
            "REDUCE_ANY" => Op::ReduceAny { axis: self.value("( axis")? },
            "REVERSE" => Op::Reverse { axis: self.value("( axis")? },
            "ARITHMETIC_RIGHT_SHIFT" => {
                Op::Shift(Shift::ArithmeticRight { round: self.value("( round")? })
            }
            "TABLE" => Op::Table(self.values("( entries")?),
            "RESIZE" => Op::Resize(Resize {
                axes: [self.sampling("( down")?, self.sampling(", across")?],
                bilinear: self.value(", bilinear")?,
            }),
            "CAST" => Op::Cast { to: self.dtype_after("( to")? },
            "RESCALE" => {
                let (multipliers, shifts) =
                    (self.values("( multipliers")?, self.values(", shifts")?);
                let ([input_zp, output_zp], to) =
                    (self.array(", zero_points")?, self.dtype_after(", to")?);
                let mode = RescaleMode {
                    scale16: self.cursor.eat("scale16"),
                    double_round: self.cursor.eat("double_round"),
                    input_unsigned: self.cursor.eat("input_unsigned"),
                    output_unsigned: self.cursor.eat("output_unsigned"),
                };
                Op::Rescale(Rescale { multipliers, shifts, input_zp, output_zp, to, mode })
            }
            _ => return Err(start.expected("an operator")),
        };
        self.cursor.expect(")").map(|()| op)
    }
}
