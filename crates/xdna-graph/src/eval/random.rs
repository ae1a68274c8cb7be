//! Seeded inputs.

use std::collections::HashMap;

use crate::{DType, Graph, TensorId, Value};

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
                // TOSA has no INT4 of -8.
                DType::Int4 => (bits % 15) as f64 - 7.0,
                DType::Int16 | DType::Int32 | DType::Int48 | DType::Int64 => f64::from(bits as i16),
                DType::Fp8E4M3
                | DType::Fp8E5M2
                | DType::Bf16
                | DType::Fp16
                | DType::Fp32
                | DType::Fp64 => {
                    // Three uniform draws from -1 to 1 add up to a variance of 1. They have 21 bits
                    // each, so the last is scaled to fill the rest of an FP32's significand.
                    let draw =
                        |shift: u32| f64::from((bits >> shift << 11) as i32) / 2_147_483_648.0;
                    draw(0) + draw(21) + draw(42) * 0.999_999_9
                }
            }
        })
    }

    /// Seeded indices below `rows`. Each run of that many has no two alike, as a SCATTER requires.
    pub fn random_indices(dtype: DType, shape: &[usize], rows: usize, seed: u64) -> Self {
        let (mut generator, mut moved) = (fastrand::Rng::with_seed(seed), HashMap::new());
        let rows = rows.clamp(1, (dtype.highest() as usize).saturating_add(1));
        let run = shape.last().map_or(1, |&length| length.min(rows));
        // A shuffle that stores only the places that it has changed.
        Self::from_fn(dtype, shape, |index| {
            let place = index % run;
            if place == 0 {
                moved.clear();
            }
            let (other, own) = (generator.usize(place..rows), *moved.get(&place).unwrap_or(&place));
            moved.insert(other, own).unwrap_or(other) as f64
        })
    }

    /// A [`Value::random`] of each type and shape, or [indices](Value::random_indices) where rows are
    /// given, with seeds drawn from `seed`. The same seed gives the same bytes anywhere.
    pub fn random_each<'a>(
        tensors: impl Iterator<Item = (DType, &'a [usize], Option<usize>)>,
        seed: u64,
    ) -> Vec<Self> {
        let mut seeds = fastrand::Rng::with_seed(seed);
        let draw = |(dtype, shape, rows)| match rows {
            Some(rows) => Self::random_indices(dtype, shape, rows, seeds.u64(..)),
            None => Self::random(dtype, shape, seeds.u64(..)),
        };
        tensors.map(draw).collect()
    }
}

impl Graph {
    /// [`Value::random_each`] of the inputs. Those from which indices come are in range.
    pub fn random_inputs(&self, seed: u64) -> Vec<Value> {
        let rows = self.rows_indexed();
        let describe = |&id: &TensorId| (self[id].dtype, &self[id].shape[..], rows[id.index()]);
        Value::random_each(self.inputs().iter().map(describe), seed)
    }
}
