//! ONNX's casts, as steps of TOSA's.

use xdna_graph::Op;

use super::{Emitter, Tensor};
use crate::Element::{self, Bf16, Bool, Fp16, Fp32, Int8, Int32, Uint8};
use crate::error::{Result, require};

impl Emitter {
    /// Floats become integers by truncation, and FP8 by saturation.
    pub fn cast(&self, x: &Tensor, to: Element) -> Result<Tensor> {
        let from = x.element;
        let through = |step| self.cast(&self.cast(x, step)?, to);
        if from == to {
            return Ok(x.clone());
        }
        require!(!to.is_nibble(), "a cast to {to} is not supported");
        match (from, to) {
            _ if x.elements() == 0 => Tensor::empty(to, &x.shape),
            (Uint8, Int32) => self.plus(&self.convert(x, Int32)?, Uint8.offset()),
            (Int32, Uint8) => self.convert(&self.plus(x, -Uint8.offset())?, Uint8),
            (Uint8, _) | (_, Uint8) => through(Int32),
            _ if from.stored() == to.stored() => Ok(x.relabelled(to)),
            _ if from.is_fp8() && (to.is_fp8() || !to.is_float()) => through(Fp32),
            _ if to.is_fp8() && !from.is_float() => through(Fp32),
            _ if to.is_fp8() => self.convert(&self.clamp(x, to.range())?, to),
            (Fp16, Bf16) | (Bf16, Fp16) => through(Fp32),
            (Bool, _) if to.is_float() => through(Int8),
            (_, Bool) if from.is_float() => self.not(&self.equal(x, &x.like(0.0))?),
            _ if from.is_float() && to.is_short() => through(Int32),
            _ if from.is_float() && !to.is_float() => {
                let x = self.for_rounding(x)?;
                let [up, down] = [Op::Ceil, Op::Floor].map(|op| self.map(op, &[&x]));
                self.convert(&self.select(&self.below(&x, 0.0)?, &up?, &down?)?, to)
            }
            _ => self.convert(x, to),
        }
    }

    /// TOSA's CAST of the stored numbers, which rounds to nearest even.
    pub fn convert(&self, x: &Tensor, to: Element) -> Result<Tensor> {
        self.op(Op::Cast { to: to.stored() }, &[x], to)
    }
}
