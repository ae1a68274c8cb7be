//! Seeded inputs.

use crate::{DType, Graph, Value};

impl Value {
    /// Seeded elements. Floats are close to a standard normal distribution; integers are uniform,
    /// over 16 bits at most so that sums of INT32 do not overflow.
    pub fn random(dtype: DType, shape: &[usize], seed: u64) -> Self {
        let mut generator = fastrand::Rng::with_seed(seed);
        Self::from_fn(dtype, shape, |_| {
            let bits = generator.u64(..);
            match dtype {
                DType::Bool => (bits & 1) as f64,
                DType::Int8 => f64::from(bits as i8),
                DType::Int16 | DType::Int32 => f64::from(bits as i16),
                DType::Fp8E4M3 | DType::Fp8E5M2 | DType::Bf16 | DType::Fp16 | DType::Fp32 => {
                    // Three uniform draws from -1 to 1 add up to a variance of 1. They have 21 bits
                    // each, so the last is scaled to fill the rest of an FP32's significand.
                    let draw =
                        |shift: u32| f64::from((bits >> shift << 11) as i32) / 2_147_483_648.0;
                    draw(0) + draw(21) + draw(42) * 0.999_999_9
                }
            }
        })
    }

    /// A [`Value::random`] of each type and shape, with seeds drawn from `seed`. The same seed
    /// gives the same bytes anywhere.
    pub fn random_each<'a>(
        tensors: impl Iterator<Item = (DType, &'a [usize])>,
        seed: u64,
    ) -> Vec<Self> {
        let mut seeds = fastrand::Rng::with_seed(seed);
        tensors.map(|(dtype, shape)| Self::random(dtype, shape, seeds.u64(..))).collect()
    }
}

impl Graph {
    /// [`Value::random_each`] of the inputs.
    pub fn random_inputs(&self, seed: u64) -> Vec<Value> {
        let inputs = self.inputs().iter().map(|&id| (self[id].dtype, self[id].shape.as_slice()));
        Value::random_each(inputs, seed)
    }
}
