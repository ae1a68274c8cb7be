//! From TOSA's parameter operands and attributes to the fields of an [`Op`].

use super::constants::holds;
use super::import::Defined;
use super::source::{Attribute, Element, Source, Statement};
use crate::error::{Result, refusal, require};
use crate::limits::MAX_RESCALE_CHANNELS;
use crate::{Builder, Conv2d, DType, Depth, NanMode, Op, Quoted, Rescale, RescaleMode, Resize};
use crate::{Sampling, Shift, TensorId, Value, Window};

/// Reads one statement, all of whose operands should have been imported.
pub(super) struct Resolver<'a> {
    pub source: &'a Source,
    pub statement: &'a Statement,
    pub defined: &'a [Option<Defined>],
    pub builder: &'a Builder,
}

impl Resolver<'_> {
    /// The operator and its data operands, given the result's declared type.
    pub fn resolve(&self, to: DType) -> Result<(Op, Vec<TensorId>)> {
        let given = self.statement.operands.len();
        let (data, parameters) = match self.statement.op.as_str() {
            "CONV2D" | "DEPTHWISE_CONV2D" | "CONV3D" | "TRANSPOSE_CONV2D" => (3, 2),
            "MATMUL" => (2, 2),
            "MUL" => (2, 1),
            "MAXIMUM" | "MINIMUM" | "ARITHMETIC_RIGHT_SHIFT" => (2, 0),
            "RESCALE" => (1, 4),
            "AVG_POOL2D" | "NEGATE" | "SLICE" | "PAD" => (1, 2),
            "RESIZE" => (1, 3),
            "RESHAPE" | "TILE" | "TABLE" => (1, 1),
            "CONCAT" => (given.max(1), 0),
            "CAST" | "CLAMP" | "MAX_POOL2D" | "TRANSPOSE" | "REVERSE" | "ARGMAX" => (1, 0),
            name if name.starts_with("REDUCE_") => (1, 0),
            name => (plain(name)?.arity().unwrap_or(given), 0),
        };
        require!(
            given == data + parameters,
            Invalid,
            "takes {} operands in TOSA 1.0, not {given}",
            data + parameters
        );
        let inputs = (0..data).map(|index| self.tensor(index)).collect::<Result<Vec<_>>>()?;
        Ok((self.op(&inputs, to)?, inputs))
    }

    fn op(&self, inputs: &[TensorId], to: DType) -> Result<Op> {
        let input = &self.builder[inputs[0]];
        let from = input.dtype;
        Ok(match self.statement.op.as_str() {
            "MATMUL" => Op::MatMul {
                a_zp: self.zero_point(2, from)?,
                b_zp: self.zero_point(3, self.builder[inputs[1]].dtype)?,
                to,
            },
            "CONV2D" => Op::Conv2d(self.sliding(inputs)?),
            "DEPTHWISE_CONV2D" => Op::DepthwiseConv2d(self.sliding(inputs)?),
            "CONV3D" => {
                let [before, after, pad @ ..] = self.array::<6>("pad")?;
                let [step, stride @ ..] = self.array::<3>("stride")?;
                let [gap, dilation @ ..] = self.array::<3>("dilation")?;
                Op::Conv3d {
                    depth: Depth { pad: [before, after], stride: step, dilation: gap },
                    conv: Conv2d { pad, stride, dilation, ..self.convolution(inputs)? },
                }
            }
            "TRANSPOSE_CONV2D" => Op::TransposeConv2d {
                out_pad: entries("out_pad", self.integers("out_pad")?)?,
                conv: Conv2d { stride: self.array("stride")?, ..self.convolution(inputs)? },
            },
            "MAX_POOL2D" => Op::MaxPool2d { window: self.window()?, nan: self.nan_mode()? },
            "AVG_POOL2D" => Op::AvgPool2d {
                window: self.window()?,
                input_zp: self.zero_point(1, from)?,
                output_zp: self.zero_point(2, from)?,
                accumulator: self.accumulator()?,
            },
            "MUL" => Op::Mul { shift: self.parameter(2, DType::Int8, 1)?.bits(0) as u8 },
            "MAXIMUM" => Op::Maximum(self.nan_mode()?),
            "MINIMUM" => Op::Minimum(self.nan_mode()?),
            "NEGATE" => Op::Negate {
                input_zp: self.zero_point(1, from)?,
                output_zp: self.zero_point(2, from)?,
            },
            "CLAMP" => Op::Clamp {
                min: self.element("min_val", from)?,
                max: self.element("max_val", from)?,
                nan: self.nan_mode()?,
            },
            "REDUCE_SUM" => Op::ReduceSum { axis: self.axis()? },
            "REDUCE_MAX" => Op::ReduceMax { axis: self.axis()?, nan: self.nan_mode()? },
            "REDUCE_MIN" => Op::ReduceMin { axis: self.axis()?, nan: self.nan_mode()? },
            "REDUCE_PRODUCT" => Op::ReduceProduct { axis: self.axis()? },
            "REDUCE_ALL" => Op::ReduceAll { axis: self.axis()? },
            "REDUCE_ANY" => Op::ReduceAny { axis: self.axis()? },
            "ARGMAX" => Op::ArgMax { axis: self.axis()?, nan: self.nan_mode()? },
            "ARITHMETIC_RIGHT_SHIFT" => {
                Op::Shift(Shift::ArithmeticRight { round: self.flag("round") })
            }
            "TABLE" => {
                let table =
                    self.parameter(1, from, if from == DType::Int16 { 513 } else { 256 })?;
                Op::Table((0..table.elements()).map(|index| table.get(index) as i16).collect())
            }
            "RESIZE" => Op::Resize(self.resize()?),
            "REVERSE" => Op::Reverse { axis: self.axis()? },
            "TILE" => Op::Tile { multiples: counts("multiples", self.shape(1)?)? },
            "TRANSPOSE" => Op::Transpose { perms: self.list("perms")? },
            "RESHAPE" => Op::Reshape { shape: reshaped(&self.extents(1)?, &input.shape)? },
            "SLICE" => {
                let start = counts("start", self.shape(1)?)?;
                Op::Slice { size: sliced(&self.extents(2)?, &start, &input.shape)?, start }
            }
            "CONCAT" => Op::Concat { axis: self.axis()? },
            "PAD" => {
                let padding = counts("padding", self.shape(1)?)?;
                let (pairs, odd) = padding.as_chunks();
                require!(odd.is_empty(), Invalid, "padding needs two entries for each axis");
                Op::Pad { padding: pairs.to_vec(), bits: self.parameter(2, from, 1)?.bits(0) }
            }
            "CAST" => {
                require!(
                    !self.flag("input_unsigned"),
                    Unsupported,
                    "input_unsigned belongs to TOSA 1.1; export for TOSA 1.0"
                );
                Op::Cast { to }
            }
            "RESCALE" => Op::Rescale(self.rescale(from, &input.shape, to)?),
            name => plain(name)?,
        })
    }

    /// What every convolution has.
    fn convolution(&self, inputs: &[TensorId]) -> Result<Conv2d> {
        Ok(Conv2d {
            input_zp: self.zero_point(3, self.builder[inputs[0]].dtype)?,
            weight_zp: self.zero_point(4, self.builder[inputs[1]].dtype)?,
            local_bound: self.flag("local_bound"),
            ..Conv2d::plain(self.accumulator()?)
        })
    }

    fn sliding(&self, inputs: &[TensorId]) -> Result<Conv2d> {
        let (pad, stride) = (self.array("pad")?, self.array("stride")?);
        Ok(Conv2d { pad, stride, dilation: self.array("dilation")?, ..self.convolution(inputs)? })
    }

    fn resize(&self) -> Result<Resize> {
        let scale: [i64; 4] = entries("scale", self.shape(1)?)?;
        let offset: [i64; 2] = entries("offset", self.shape(2)?)?;
        let border: [i64; 2] = entries("border", self.shape(3)?)?;
        let axes = [0, 1].map(|axis| Sampling {
            numerator: scale[2 * axis],
            denominator: scale[2 * axis + 1],
            offset: offset[axis],
            border: border[axis],
        });
        match self.word("mode")? {
            mode @ ("NEAREST_NEIGHBOR" | "BILINEAR") => {
                Ok(Resize { axes, bilinear: mode == "BILINEAR" })
            }
            other => {
                Err(refusal!(Invalid, "mode {} is not NEAREST_NEIGHBOR or BILINEAR", Quoted(other)))
            }
        }
    }

    fn rescale(&self, from: DType, shape: &[usize], to: DType) -> Result<Rescale> {
        let rounding = self.word("rounding_mode")?;
        // One rounding meets INEXACT_ROUND's bound.
        require!(
            matches!(rounding, "SINGLE_ROUND" | "DOUBLE_ROUND" | "INEXACT_ROUND"),
            Invalid,
            "rounding_mode {} is not SINGLE_ROUND, DOUBLE_ROUND or INEXACT_ROUND",
            Quoted(rounding)
        );
        let mode = RescaleMode {
            scale16: !self.flag("scale32"),
            double_round: rounding == "DOUBLE_ROUND",
            input_unsigned: self.flag("input_unsigned"),
            output_unsigned: self.flag("output_unsigned"),
        };
        let zero_point = |index, dtype, is_unsigned| match is_unsigned {
            true => Ok(self.parameter(index, dtype, 1)?.bits(0) as i32),
            false => self.zero_point(index, dtype),
        };
        let channels = match (self.flag("per_channel"), shape.last()) {
            (false, _) => 1,
            (true, Some(&channels)) => channels,
            (true, None) => return Err(refusal!(Invalid, "per_channel needs rank 1 or more")),
        };
        require!(
            channels <= MAX_RESCALE_CHANNELS,
            TooLarge,
            "{channels} channels are past the limit of {MAX_RESCALE_CHANNELS}; split the tensor"
        );
        let width = if mode.scale16 { DType::Int16 } else { DType::Int32 };
        let multipliers = self.parameter(1, width, channels)?;
        Ok(Rescale {
            multipliers: (0..channels).map(|index| multipliers.get(index) as i32).collect(),
            shifts: self.parameter(2, DType::Int8, channels)?.bytes().to_vec(),
            input_zp: zero_point(3, from, mode.input_unsigned)?,
            output_zp: zero_point(4, to, mode.output_unsigned)?,
            to,
            mode,
        })
    }

    fn operand(&self, index: usize) -> Result<(&Defined, Quoted<'_>)> {
        let value = self.statement.operands[index];
        let name = Quoted(&self.source.declarations[value].name);
        let defined = self.defined[value].as_ref().ok_or_else(|| {
            refusal!(
                Invalid,
                "the operand {name} has no value: nothing gives it, or it is in a cycle"
            )
        })?;
        Ok((defined, name))
    }

    fn tensor(&self, index: usize) -> Result<TensorId> {
        match self.operand(index)? {
            (Defined::Tensor(id), _) => Ok(*id),
            (_, name) => Err(refusal!(Invalid, "the operand {name} must be a tensor")),
        }
    }

    fn shape(&self, index: usize) -> Result<&[i64]> {
        match self.operand(index)? {
            (Defined::Shape(shape), _) => Ok(shape),
            (_, name) => Err(refusal!(Invalid, "the operand {name} must be a CONST_SHAPE")),
        }
    }

    /// The result's extents as an operand gives them. A -1 takes the declared extent, if any.
    fn extents(&self, index: usize) -> Result<Vec<i64>> {
        let mut extents = self.shape(index)?.to_vec();
        let declared = &self.source.declarations[self.statement.result].shape;
        for (extent, &declared) in extents.iter_mut().zip(declared) {
            if *extent == -1 && declared >= 0 {
                *extent = declared;
            }
        }
        Ok(extents)
    }

    fn parameter(&self, index: usize, dtype: DType, length: usize) -> Result<&Value> {
        let tensor = &self.builder[self.tensor(index)?];
        require!(
            tensor.dtype == dtype && tensor.shape == [length],
            Invalid,
            "the operand {tensor} must be {dtype}[{length}]"
        );
        tensor.constant.as_ref().ok_or_else(|| {
            refusal!(Unsupported, "the operand {tensor} is needed at compile time; make it a CONST")
                .because(format_args!("operand {index} of {}", self.statement.op))
        })
    }

    fn zero_point(&self, index: usize, dtype: DType) -> Result<i32> {
        let value = self.parameter(index, dtype, 1)?.get(0);
        require!(
            dtype == DType::Int8 || value == 0.0,
            Invalid,
            "the zero point {} is {value}, but must be 0 for {dtype}",
            self.operand(index)?.1
        );
        Ok(value as i32)
    }

    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.statement.attributes.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    fn flag(&self, name: &str) -> bool {
        self.attribute(name).is_some_and(|value| *value != Attribute::Integer(0))
    }

    fn word(&self, name: &str) -> Result<&str> {
        match self.attribute(name) {
            Some(Attribute::Word(word)) => Ok(word),
            _ => Err(missing(name)),
        }
    }

    fn axis(&self) -> Result<usize> {
        match self.attribute("axis") {
            Some(&Attribute::Integer(axis)) => Ok(counts("axis", &[axis])?[0]),
            _ => Err(missing("axis")),
        }
    }

    fn integers(&self, name: &str) -> Result<&[i64]> {
        match self.attribute(name) {
            Some(Attribute::Integers(list)) => Ok(list),
            _ => Err(missing(name)),
        }
    }

    fn list(&self, name: &str) -> Result<Vec<usize>> {
        counts(name, self.integers(name)?)
    }

    fn array<const N: usize>(&self, name: &str) -> Result<[usize; N]> {
        entries(name, &self.list(name)?)
    }

    /// An attribute of the first operand's declared type, as the nearest `dtype`.
    fn element(&self, name: &str, dtype: DType) -> Result<f64> {
        let declared = &self.source.declarations[self.statement.operands[0]].element;
        match (self.attribute(name), declared) {
            (Some(Attribute::Element(bytes)), &Element::Tensor(declared))
                if holds(bytes.len(), declared.size()) =>
            {
                Ok(dtype.round(Value::new(declared, &[], bytes.slice(..declared.size()))?.get(0)))
            }
            _ => Err(refusal!(Invalid, "the attribute {name} must be one {dtype} element")),
        }
    }

    fn window(&self) -> Result<Window> {
        let (kernel, stride) = (self.array("kernel")?, self.array("stride")?);
        Ok(Window { kernel, stride, pad: self.array("pad")? })
    }

    fn accumulator(&self) -> Result<DType> {
        let word = self.word("acc_type")?;
        let dtype = DType::ALL.into_iter().find(|dtype| dtype.name() == word);
        dtype.ok_or_else(|| refusal!(Unsupported, "acc_type {} is not supported", Quoted(word)))
    }

    fn nan_mode(&self) -> Result<NanMode> {
        match self.word("nan_mode").unwrap_or("PROPAGATE") {
            "PROPAGATE" => Ok(NanMode::Propagate),
            "IGNORE" => Ok(NanMode::Ignore),
            other => {
                Err(refusal!(Invalid, "nan_mode {} is not PROPAGATE or IGNORE", Quoted(other)))
            }
        }
    }
}

fn plain(name: &str) -> Result<Op> {
    Op::plain(name).ok_or_else(|| crate::admit::unknown_operator(name))
}

fn entries<T: Copy, const N: usize>(name: &str, list: &[T]) -> Result<[T; N]> {
    list.try_into().map_err(|_| refusal!(Invalid, "{name} must have {N} entries"))
}

fn missing(name: &str) -> crate::Error {
    refusal!(Invalid, "the attribute {name} is missing")
}

/// MLIR lets one dimension be -1, for whatever is left. The builder checks that it comes out even.
fn reshaped(stated: &[i64], input: &[usize]) -> Result<Vec<usize>> {
    let Some(open) = stated.iter().position(|&extent| extent == -1) else {
        return counts("the shape", stated);
    };
    let mut shape = counts("the shape", &[&stated[..open], &[1], &stated[open + 1..]].concat())?;
    let known = shape.iter().fold(1_usize, |product, &extent| product.saturating_mul(extent));
    shape[open] = input.iter().product::<usize>() / known.max(1);
    Ok(shape)
}

/// MLIR lets a size be -1, for the rest of its axis.
fn sliced(stated: &[i64], start: &[usize], input: &[usize]) -> Result<Vec<usize>> {
    let mut size = stated.to_vec();
    for ((size, &start), &extent) in size.iter_mut().zip(start).zip(input) {
        if *size == -1 {
            *size = extent.saturating_sub(start) as i64;
        }
    }
    counts("the shape", &size)
}

fn counts(name: &str, values: &[i64]) -> Result<Vec<usize>> {
    let counts: Option<Vec<usize>> = values.iter().map(|&value| value.try_into().ok()).collect();
    counts.ok_or_else(|| refusal!(Invalid, "{name} {values:?} must not be negative"))
}
