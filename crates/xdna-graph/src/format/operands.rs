//! From TOSA's parameter operands and attributes to the fields of an [`Op`].

use super::import::{Defined, holds};
use super::source::{Attribute, Source, Statement};
use crate::error::{Result, refusal, require};
use crate::limits::MAX_RESCALE_CHANNELS;
use crate::{Builder, Conv2d, DType, NanMode, Op, Quoted, Rescale, TensorId, Value, Window};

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
            "CONV2D" => (3, 2),
            "MATMUL" => (2, 2),
            "MUL" => (2, 1),
            "ADD" | "SUB" | "MAXIMUM" | "MINIMUM" => (2, 0),
            "RESCALE" => (1, 4),
            "AVG_POOL2D" | "NEGATE" | "SLICE" | "PAD" => (1, 2),
            "RESHAPE" => (1, 1),
            "CONCAT" => (given.max(1), 0),
            "ABS" | "CAST" | "CLAMP" | "ERF" | "EXP" | "IDENTITY" | "MAX_POOL2D" | "RECIPROCAL"
            | "REDUCE_MAX" | "REDUCE_SUM" | "RSQRT" | "SIGMOID" | "TANH" | "TRANSPOSE" => (1, 0),
            other => return Err(crate::admit::unknown_operator(other)),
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
            "CONV2D" => Op::Conv2d(Conv2d {
                pad: self.array("pad")?,
                stride: self.array("stride")?,
                dilation: self.array("dilation")?,
                input_zp: self.zero_point(3, from)?,
                weight_zp: self.zero_point(4, self.builder[inputs[1]].dtype)?,
                accumulator: self.accumulator()?,
                local_bound: self.flag("local_bound"),
            }),
            "MAX_POOL2D" => Op::MaxPool2d { window: self.window()?, nan: self.nan_mode()? },
            "AVG_POOL2D" => Op::AvgPool2d {
                window: self.window()?,
                input_zp: self.zero_point(1, from)?,
                output_zp: self.zero_point(2, from)?,
                accumulator: self.accumulator()?,
            },
            "ADD" => Op::Add,
            "SUB" => Op::Sub,
            "MUL" => Op::Mul { shift: self.parameter(2, DType::Int8, 1)?.bits(0) as u8 },
            "MAXIMUM" => Op::Maximum(self.nan_mode()?),
            "MINIMUM" => Op::Minimum(self.nan_mode()?),
            "ABS" => Op::Abs,
            "NEGATE" => Op::Negate {
                input_zp: self.zero_point(1, from)?,
                output_zp: self.zero_point(2, from)?,
            },
            "CLAMP" => Op::Clamp {
                min: self.element("min_val", from)?,
                max: self.element("max_val", from)?,
                nan: self.nan_mode()?,
            },
            "EXP" => Op::Exp,
            "RECIPROCAL" => Op::Reciprocal,
            "RSQRT" => Op::Rsqrt,
            "ERF" => Op::Erf,
            "TANH" => Op::Tanh,
            "SIGMOID" => Op::Sigmoid,
            "REDUCE_SUM" => Op::ReduceSum { axis: self.axis()? },
            "REDUCE_MAX" => Op::ReduceMax { axis: self.axis()?, nan: self.nan_mode()? },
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
            "IDENTITY" => Op::Identity,
            other => return Err(crate::admit::unknown_operator(other)),
        })
    }

    fn rescale(&self, from: DType, shape: &[usize], to: DType) -> Result<Rescale> {
        require!(self.flag("scale32"), Unsupported, "16-bit scales are not supported; set scale32");
        require!(
            !self.flag("input_unsigned") && !self.flag("output_unsigned"),
            Unsupported,
            "unsigned tensors are not supported; quantise to signed INT8"
        );
        let rounding = self.word("rounding_mode")?;
        require!(
            rounding == "SINGLE_ROUND",
            Unsupported,
            "rounding_mode {} is not supported; export with SINGLE_ROUND",
            Quoted(rounding)
        );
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
        let multipliers = self.parameter(1, DType::Int32, channels)?;
        Ok(Rescale {
            multipliers: (0..channels).map(|index| multipliers.bits(index) as i32).collect(),
            shifts: self.parameter(2, DType::Int8, channels)?.bytes().to_vec(),
            input_zp: self.zero_point(3, from)?,
            output_zp: self.zero_point(4, to)?,
            to,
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

    fn list(&self, name: &str) -> Result<Vec<usize>> {
        match self.attribute(name) {
            Some(Attribute::Integers(list)) => counts(name, list),
            _ => Err(missing(name)),
        }
    }

    fn array<const N: usize>(&self, name: &str) -> Result<[usize; N]> {
        self.list(name)?.try_into().map_err(|_| refusal!(Invalid, "{name} must have {N} entries"))
    }

    fn element(&self, name: &str, dtype: DType) -> Result<f64> {
        match self.attribute(name) {
            Some(Attribute::Element(bytes)) if holds(bytes.len(), dtype.size()) => {
                Ok(Value::new(dtype, &[], bytes.slice(..dtype.size()))?.get(0))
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
