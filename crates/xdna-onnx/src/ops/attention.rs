//! Attention, and rotary embeddings.

use super::indexing::diagonals;
use super::normalisations::softmax;
use super::products::multiply;
use super::{Operator, many, one};
use crate::Element::{Bool, Int32};
use crate::call::Call;
use crate::emit::Tensor;
use crate::error::{Result, require};

const ATTRIBUTES: &str = "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode \
    right_window_size scale softcap softmax_precision";
const NEVER: f64 = f64::NEG_INFINITY;

pub(super) const OPERATORS: &[Operator] = &[
    many("Attention", attention).attributes(ATTRIBUTES).wide(),
    one("RotaryEmbedding", rotary).attributes("interleaved num_heads rotary_embedding_dim").wide(),
];

/// As `[batch, heads, tokens, size]`. An operand of rank 3 has as many heads as the attribute says.
fn by_heads(c: &Call, x: &Tensor, attribute: &str) -> Result<Tensor> {
    require!(x.elements() > 0, "an operand with no elements is not supported");
    let [batch, tokens, width] = x.shape[..] else { return x.dimensions::<4>().map(|_| x.clone()) };
    let heads = c.count(attribute, 0)?;
    c.move_axis(&c.reshape(x, &[batch, tokens, heads, width / heads])?, 2, 1)
}

/// Undoes [`by_heads`], if the first operand has rank 3.
fn like_first(c: &Call, x: &Tensor) -> Result<Tensor> {
    let [batch, heads, tokens, size] = x.dimensions()?;
    if c.x()?.rank() == 4 {
        Ok(x.clone())
    } else {
        c.reshape(&c.move_axis(x, 1, 2)?, &[batch, tokens, heads * size])
    }
}

/// What the masks add to the scores, if there are any.
fn bias(c: &Call, queries: usize, keys: usize) -> Result<Option<Tensor>> {
    let (zero, never) = (c.x()?.like(0.0), c.x()?.like(NEVER));
    let lengths =
        c.optional(6).map(|lengths| c.along(&c.cast(lengths, Int32)?, 0, 4)).transpose()?;
    let offset = match (c.optional(4), &lengths) {
        (Some(past), _) => Tensor::scalar(Int32, past.dimensions::<4>()?[2] as f64),
        (None, Some(lengths)) => c.plus(lengths, -(queries as f64))?,
        (None, None) => Tensor::scalar(Int32, 0.0),
    };
    let ahead = || c.sub(&diagonals(c, queries, keys)?, &offset);
    let (left, right) = (c.int("left_window_size", -1)?, c.int("right_window_size", -1)?);
    let right = if c.flag("is_causal", false)? { 0 } else { right };
    let conditions = [
        (right >= 0).then(|| c.below(&ahead()?, right as f64 + 1.0)),
        (left >= 0).then(|| c.above(&ahead()?, -(left as f64) - 1.0)),
        lengths.as_ref().map(|lengths| c.greater(lengths, &c.count_to(Int32, keys)?)),
    ];
    let mut bias = None;
    if let Some(mask) = c.optional(3) {
        let mask = if mask.element == Bool {
            c.select(mask, &zero, &never)?
        } else {
            c.cast(mask, zero.element)?
        };
        let mask = c.with_rank(&mask, 4)?;
        bias = Some(c.pad(&mask, 3, [0, keys.saturating_sub(mask.shape[3])], NEVER)?);
    }
    for condition in conditions.into_iter().flatten() {
        bias = Some(c.select(&condition?, bias.as_ref().unwrap_or(&zero), &never)?);
    }
    Ok(bias)
}

fn attention(c: &Call) -> Result<Vec<Tensor>> {
    let queries = by_heads(c, c.x()?, "q_num_heads")?;
    let [keys, values] = [1, 2].map(|place| {
        let new = by_heads(c, c.input(place)?, "kv_num_heads")?;
        c.concat(&Vec::from_iter(c.optional(place + 3).cloned().into_iter().chain([new])), 2)
    });
    let (keys, values) = (keys?, values?);
    let ([batch, heads, tokens, size], [_, groups, length, _]) =
        (queries.dimensions()?, keys.dimensions()?);
    // The heads that share keys become more rows of one product.
    let product = |a: &Tensor, b: &Tensor| {
        let rows = c.reshape(a, &[batch, groups, heads / groups * tokens, a.shape[3]])?;
        c.reshape(
            &c.cast(&multiply(c, &rows, b, [0; 2])?, a.element)?,
            &[batch, heads, tokens, b.shape[3]],
        )
    };
    let scores = c.times(
        &product(&queries, &c.move_axis(&keys, 3, 2)?)?,
        c.float("scale", (size as f64).sqrt().recip())?,
    )?;
    let cap = c.float("softcap", 0.0)?;
    let capped = if cap == 0.0 {
        scores.clone()
    } else {
        c.times(&c.tanh(&c.times(&scores, cap.recip())?)?, cap)?
    };
    let bias = bias(c, tokens, length)?;
    let biased = bias.as_ref().map_or(Ok(capped.clone()), |bias| c.add(&capped, bias))?;
    let mut weights = softmax(c, &c.with_rank(&biased, 4)?, 3)?;
    if let Some(bias) = bias {
        let sees_any = c.above(&c.largest(&bias, &[bias.rank() - 1])?, NEVER)?;
        weights = c.select(&sees_any, &weights, &weights.like(0.0))?;
    }
    let (output, mode) =
        (like_first(c, &product(&weights, &values)?)?, c.int("qk_matmul_output_mode", 0)?);
    let shown = [scores, capped, biased, weights].into_iter().nth(mode as usize);
    Ok([output, keys, values].into_iter().chain(shown).collect())
}

fn rotary(c: &Call) -> Result<Tensor> {
    let x = by_heads(c, c.x()?, "num_heads")?;
    let [batch, heads, tokens, size] = x.dimensions()?;
    let width = if c.int("rotary_embedding_dim", 0)? == 0 {
        size
    } else {
        c.count("rotary_embedding_dim", 0)?
    };
    let (turned, half) = (c.slice(&x, 3, 0, width)?, width / 2);
    let (shape, axis) = match c.flag("interleaved", false)? {
        true => ([batch, heads, tokens, half, 2], 4),
        false => ([batch, heads, tokens, 2, half], 3),
    };
    let [first, second] = [0, 1].map(|which| c.slice(&c.reshape(&turned, &shape)?, axis, which, 1));
    let (first, second) = (first?, second?);
    let [cos, sin] = [1, 2].map(|place| {
        let cache = c.with_rank(c.input(place)?, c.input(place)?.rank().max(1))?;
        let rows =
            c.optional(3).map_or(Ok(cache.clone()), |positions| c.gather(&cache, 0, positions))?;
        let rows = c.slice(&c.with_rank(&rows, 3)?, 2, 0, half)?;
        c.reshape(&rows, &[&[rows.shape[0], 1], &first.shape[2..]].concat())
    });
    let (cos, sin) = (cos?, sin?);
    let real = c.sub(&c.mul(&first, &cos)?, &c.mul(&second, &sin)?)?;
    let imaginary = c.add(&c.mul(&first, &sin)?, &c.mul(&second, &cos)?)?;
    let turned = c.reshape(&c.concat(&[real, imaginary], axis)?, &turned.shape)?;
    like_first(c, &c.concat(&[turned, c.slice(&x, 3, width, size - width)?], 3)?)
}
