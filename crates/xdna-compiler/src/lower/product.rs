//! MATMUL and CONV2D of every type, as the few products that the multiplier has.

use xdna_graph::{Conv2d, DType, Op, Value};

use super::Lowering;
use crate::error::Result;
use crate::lanes::Part;
use crate::work::{Id, Kind};

/// How many casts and transposes an operand is traced through.
const MAX_HOPS: usize = 8;

/// The pairs of BF16 terms whose products make a wide product, but for (0, 0). That comes last, so
/// that these are not rounded away. The largest lead, since the accumulator may flush a term that
/// it meets while it is empty. The pair (2, 2) is below 2^-30 of the result, and is left out.
const TERMS: [[u8; 2]; 7] = [[1, 0], [0, 1], [1, 1], [2, 0], [0, 2], [2, 1], [1, 2]];

impl Lowering {
    /// `(a - a_zp) x (b - b_zp) + bias`, as `to`. The bias is added to the finished sum.
    pub(super) fn matmul(
        &mut self,
        operands: [Id; 2],
        [a_zp, b_zp]: [i32; 2],
        bias: Option<Id>,
        to: DType,
    ) -> Result<Id> {
        let [a, b] =
            [self.narrowest(operands[0], MAX_HOPS)?, self.narrowest(operands[1], MAX_HOPS)?];
        let shape = [self.work[a].shape[0], self.work[a].shape[1], self.work[b].shape[2]];
        let wide = if to.is_float() { DType::Fp32 } else { DType::Int32 };
        let factors = self.split([a, b])?;

        // The corrections come first, so that the product's epilogue finds them ready.
        let mut addend = bias.map(|bias| self.cast(bias, wide)).transpose()?;
        let origin = std::mem::replace(&mut self.origin, "zero-point correction");
        if a_zp != 0 {
            let depth = self.work[a].shape[2] as i32;
            let by_column = self.times_zero_point(b, 1, a_zp);
            let both = self.scalar(depth.wrapping_mul(a_zp * b_zp));
            let by_column = self.binary(Op::Sub, both, by_column)?;
            addend = Some(match addend {
                Some(bias) => self.binary(Op::Add, by_column, bias)?,
                None => by_column,
            });
        }
        let by_row = (b_zp != 0).then(|| self.times_zero_point(a, 2, b_zp));
        self.origin = origin;

        let narrow_floats = to.is_float() && factors == [a, b];
        let mut sum = self.node(Kind::Product { narrow_floats }, &factors, wide, &shape);
        if let Some(addend) = addend {
            sum = self.binary(Op::Add, sum, addend)?;
        }
        if let Some(by_row) = by_row {
            sum = self.binary(Op::Sub, sum, by_row)?;
        }
        self.cast(sum, to)
    }

    /// A convolution is the product of its windows, one to a row, and its weights.
    pub(super) fn conv2d(&mut self, conv: &Conv2d, inputs: &[Id], out: &[usize]) -> Result<Id> {
        let mut image = self.narrowest(inputs[0], MAX_HOPS)?;
        let weights = self.narrowest(inputs[1], MAX_HOPS)?;
        let (dtype, mut shape) = (self.work[image].dtype, self.work[image].shape.clone());
        let (kernel, channels) = (self.work[weights].shape.clone(), shape[3]);
        if conv.pad != [0; 4] {
            let [top, bottom, left, right] = conv.pad;
            (shape[1], shape[2]) = (shape[1] + top + bottom, shape[2] + left + right);
            let padding = vec![[0, 0], [top, bottom], [left, right], [0, 0]];
            let bits = dtype.encode(conv.input_zp.into());
            image = self.node(Kind::Op(Op::Pad { padding, bits }), &[image], dtype, &shape);
        }
        if kernel[1..3] != [1, 1] || conv.stride != [1, 1] {
            let line = shape[2] * channels;
            let ([down, across], [tap_down, tap_across]) = (conv.stride, conv.dilation);
            let strides = vec![
                shape[1] * line,
                down * line,
                across * channels,
                tap_down * line,
                tap_across * channels,
                1,
            ];
            let windows = [out[0], out[1], out[2], kernel[1], kernel[2], channels];
            image = self.node(Kind::Gather { strides }, &[image], dtype, &windows);
        }
        let depth = kernel[1..].iter().product();
        let rows = self.work.view(image, &[1, out[..3].iter().product(), depth]);
        let weights = self.work.view(weights, &[1, kernel[0], depth]);
        let columns = self.transpose(weights, &[0, 2, 1])?;
        let bias = self.work.view(inputs[2], &[1, 1, self.work[inputs[2]].elements()]);
        let to = self.work[bias].dtype;
        self.matmul([rows, columns], [conv.input_zp, conv.weight_zp], Some(bias), to)
    }

    /// The same values in the narrowest storage that the graph has them in. A transpose commutes
    /// with an exact widening, and that of a constant becomes part of packing it.
    fn narrowest(&mut self, id: Id, hops: usize) -> Result<Id> {
        let tensor = self.work[id].clone();
        let producer = self.producers.get(&tensor.root).filter(|_| self.fuse && hops > 0);
        let Some(node) = producer.map(|&node| self.work.nodes[node].clone()) else { return Ok(id) };
        let from = self.work[node.inputs[0]].dtype;
        let source = match &node.kind {
            Kind::Op(Op::Cast { to }) if from.is_float() && from.widens_to(*to) => {
                self.narrowest(node.inputs[0], hops - 1)?
            }
            Kind::Op(Op::Transpose { perms }) => {
                let source = self.narrowest(node.inputs[0], hops - 1)?;
                if self.work[source].dtype == from && self.work[source].constant.is_none() {
                    return Ok(id);
                }
                self.transpose(source, perms)?
            }
            _ => return Ok(id),
        };
        Ok(self.work.view(source, &tensor.shape))
    }

    /// Operands that the multiplier takes. FP16 and FP32 become their BF16 terms, laid end to end
    /// along the summed axis.
    fn split(&mut self, operands: [Id; 2]) -> Result<[Id; 2]> {
        let counts = operands.map(|operand| match self.work[operand].dtype {
            DType::Fp32 => 3,
            DType::Fp16 => 2,
            _ => 1,
        });
        if counts == [1, 1] {
            return Ok(operands);
        }
        let mut pairs = Vec::new();
        for side in [0, 1].into_iter().filter(|&side| self.needs_raising(operands, side)) {
            pairs.extend(TERMS.iter().filter(|terms| terms[side] > 0).map(|terms| {
                let mut pair = terms.map(Part::Lowered);
                pair[side] = Part::Raised(terms[side]);
                pair
            }));
        }
        pairs.extend(TERMS.map(|terms| terms.map(Part::Term)));
        // Only here may an infinity meet the other side, whose later terms can be zero.
        pairs.push([Part::Leading; 2]);
        pairs.retain(|[a, b]| a.term() < counts[0] && b.term() < counts[1]);

        let mut factors = operands;
        for (side, axis) in [(0, 2), (1, 1)] {
            let wide = self.cast(operands[side], DType::Fp32)?;
            let mut made = std::collections::BTreeMap::new();
            let parts: Vec<Id> = pairs
                .iter()
                .map(|pair| *made.entry(pair[side]).or_insert_with(|| self.part(wide, pair[side])))
                .collect();
            let mut shape = self.work[wide].shape.clone();
            shape[axis] *= parts.len();
            factors[side] = self.op(Op::Concat { axis }, &parts, DType::Bf16, &shape)?;
        }
        Ok(factors)
    }

    /// Whether one operand's terms that are too small for BF16 can reach the result.
    fn needs_raising(&self, operands: [Id; 2], side: usize) -> bool {
        let all = |id: Id, test: &dyn Fn(f32) -> bool| {
            let constant = self.work[id].constant.as_ref();
            constant.is_some_and(|value| (0..value.elements()).all(|at| test(value.get(at) as f32)))
        };
        let fits = |value| [1, 2].iter().all(|&term| Part::Raised(term).of(value) == 0);
        // Against weights of at most 1, each such product is subnormal and the sum stays empty.
        self.work[operands[side]].dtype == DType::Fp32
            && !all(operands[side], &fits)
            && !all(operands[1 - side], &|value| value.abs() <= 1.0 && fits(value))
    }

    fn part(&mut self, wide: Id, part: Part) -> Id {
        let shape = self.work[wide].shape.clone();
        let Some(value) = &self.work[wide].constant else {
            return self.node(Kind::Part(part), &[wide], DType::Bf16, &shape);
        };
        let bits = |index| part.of(f32::from_bits(value.bits(index)));
        let part = Value::from_bits(DType::Bf16, &shape, bits);
        self.work.constant(&self.name, part)
    }

    fn scalar(&mut self, value: i32) -> Id {
        self.work.constant(&self.name, Value::from_bits(DType::Int32, &[1; 3], |_| value as u32))
    }

    /// The other operand's zero point times the sums of an INT8 operand along axis 1 or 2.
    fn times_zero_point(&mut self, operand: Id, axis: usize, zero_point: i32) -> Id {
        let whole = self.work[operand].shape.clone();
        let mut shape = whole.clone();
        shape[axis] = 1;
        if let Some(value) = &self.work[operand].constant {
            let mut sums = vec![0_i32; shape.iter().product()];
            for (line, row) in value.bytes().chunks(whole[2]).enumerate() {
                let terms = row.iter().map(|byte| i32::from(byte.cast_signed()));
                if axis == 2 {
                    sums[line] = terms.fold(0, i32::wrapping_add);
                } else {
                    let batch = &mut sums[line / whole[1] * whole[2]..];
                    batch
                        .iter_mut()
                        .zip(terms)
                        .for_each(|(sum, term)| *sum = sum.wrapping_add(term));
                }
            }
            let scaled = |index: usize| sums[index].wrapping_mul(zero_point) as u32;
            return self.work.constant(&self.name, Value::from_bits(DType::Int32, &shape, scaled));
        }
        // The matrix unit sums it, as a product with a vector of the zero point.
        let mut vector = [whole[0], 1, 1];
        vector[3 - axis] = whole[axis];
        let vector = Value::from_bits(DType::Int8, &vector, |_| zero_point as u32);
        let vector = self.work.constant(&self.name, vector);
        let factors = if axis == 1 { [vector, operand] } else { [operand, vector] };
        self.node(Kind::Product { narrow_floats: false }, &factors, DType::Int32, &shape)
    }
}
