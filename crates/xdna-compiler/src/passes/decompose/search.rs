//! ARGMAX and REDUCE_PRODUCT, for which the lanes have no reduction.

use xdna_graph::{Comparison, DType, Logic, NanMode, Op, Quoted, Value};

use super::Decomposer;
use crate::error::{Error, Result};
use crate::ir::view::View;

/// The longest axis of an ARGMAX, whose indices are a constant. It is a power of two.
const MAX_SEARCHED: usize = 1 << 26;

/// A dense view as what lies outside an axis, the axis, and what lies inside it.
fn around(view: &View, axis: usize) -> View {
    let [outer, inner] = [&view.shape[..axis], &view.shape[axis + 1..]].map(|s| s.iter().product());
    view.with_shape(&[outer, view.shape[axis], inner])
}

impl Decomposer<'_> {
    /// The least index at which the maximum lies.
    pub(super) fn first_maximum(
        &mut self,
        input: &View,
        axis: usize,
        nan: NanMode,
    ) -> Result<View> {
        let mut x = around(input, axis);
        let [outer, length, inner] = x.inner().0;
        if length > MAX_SEARCHED {
            return Err(Error::TooLarge(format!(
                "the ARGMAX of {} is along {length} elements, and the limit is {MAX_SEARCHED}; \
                 split the axis",
                Quoted(&self.builder.work[input.tensor].name)
            )));
        }
        if x.dtype.is_fp8() {
            x = self.builder.cast(&x, DType::Bf16);
        }
        let maxima = self.reduce(&Op::ReduceMax { axis: 1, nan }, &x)?;
        let maxima = self.builder.dense(&maxima).with_shape(&[outer, 1, inner]);
        let equal = Op::Compare(Comparison::Equal);
        let mut found = self.builder.apply(equal.clone(), &[&x, &maxima], DType::Bool);
        if x.dtype.is_float() && nan == NanMode::Propagate {
            // A NaN is the maximum, and equals nothing.
            let is_number = self.builder.apply(equal, &[&x, &x], DType::Bool);
            let is_nan = self.builder.map(Op::LogicalNot, &[&is_number]);
            found = self.builder.map(Op::Logical(Logic::Or), &[&found, &is_nan]);
        }
        let indices = Value::from_bits(DType::Int32, &[1, length, 1], |at| at as u32);
        let indices = self.builder.constant(indices);
        let none = self.builder.number(&indices, MAX_SEARCHED as f64);
        let candidates = self.builder.select(&found, &indices, &none);
        let first = self.reduce(&Op::ReduceMin { axis: 1, nan }, &candidates)?;
        // Where every element is an ignored NaN, the index is 0.
        Ok(self.builder.masked(&first, MAX_SEARCHED as u32 - 1))
    }

    /// Halves of the axis are multiplied in FP32, again and again.
    pub(super) fn product_along(&mut self, input: &View, axis: usize) -> View {
        let terms = around(input, axis).permuted(&[1, 0, 2]);
        let (mut length, results) = (terms.shape[0], terms.elements() / terms.shape[0]);
        let padding = [[0, length.next_power_of_two() - length], [0; 2], [0; 2]];
        length = length.next_power_of_two();
        let padded = self.builder.padded(&terms, &padding, input.dtype.encode(1.0));
        let mut products = self.builder.cast(&padded.with_shape(&[length * results]), DType::Fp32);
        while length > 1 {
            length /= 2;
            let [a, b] =
                [0, 1].map(|half| products.along(0, half * length * results, length * results, 1));
            products = self.builder.map(Op::Mul { shift: 0 }, &[&a, &b]);
        }
        self.builder.cast(&products, input.dtype)
    }
}
