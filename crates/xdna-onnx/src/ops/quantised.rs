//! Follows the integers behind float tensors, so that a quantised model is computed in integers.
//!
//! A model states each step in floats, between a DequantizeLinear and a QuantizeLinear. Both forms are
//! emitted. If the QuantizeLinear can start from the integers, nothing reads the floats.

use xdna_graph::{DType, Op, Rescale};

use super::activations::POSITIVE;
use super::elementwise::clip_bounds;
use super::{Operator, pools, reductions};
use crate::Element::{self, Fp32, Int8, Int32};
use crate::call::Call;
use crate::emit::{Emitter, Origin, Tensor};
use crate::error::Result;

const UNBOUNDED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];
/// The bits below an operand's last place that a sum keeps.
const SUM_FRACTION_BITS: i32 = 20;
/// They commute with a positive scale.
const MOVES: &str = "DepthToSpace Expand Flatten Gather GlobalMaxPool MaxPool Reshape Resize Slice \
    SpaceToDepth Split Squeeze Tile Transpose Unsqueeze";

/// `(integers - zero) * scale`. FP8 numbers count as integers, with a zero of 0.
#[derive(Clone)]
pub(crate) struct Scaled {
    pub integers: Tensor,
    /// As it is stored.
    pub zero: i32,
    /// All positive: one, or one for each index of `axis`.
    pub scales: Vec<f64>,
    pub axis: usize,
}

#[derive(Clone)]
pub(crate) enum Quantised {
    /// Limited to a range.
    Scaled(Scaled, [f64; 2]),
    /// Joined along an axis.
    Joined(Vec<Scaled>, usize),
    /// A function of bytes, with its 256 values in the order of the stored numbers.
    Lookup { bytes: Tensor, values: Tensor },
}

fn origin(x: &Tensor) -> Option<&Quantised> {
    if let Origin::Quantised(quantised) = x.origin.as_deref()? { Some(quantised) } else { None }
}

impl Scaled {
    /// The numbers of a byte or less behind `x`, if their scale varies at most along `axis`.
    pub fn narrow(x: &Tensor, axis: Option<usize>) -> Option<Self> {
        let Quantised::Scaled(scaled, UNBOUNDED) = origin(x)? else { return None };
        let suits = scaled.scales.len() == 1 || Some(scaled.axis) == axis;
        (suits && scaled.integers.element.stored().size() == 1).then(|| scaled.clone())
    }

    /// The same, if they are integers.
    pub fn bytes(x: &Tensor, axis: Option<usize>) -> Option<Self> {
        Self::narrow(x, axis).filter(|scaled| scaled.integers.element.stored() == DType::Int8)
    }

    /// The scales of a product with `weights`.
    pub fn times(&self, weights: &Self) -> Vec<f64> {
        weights.scales.iter().map(|scale| scale * self.scales[0]).collect()
    }

    /// A bias for each channel in the units of the sums, if it is a constant that fits.
    pub fn bias(e: &Emitter, bias: Option<&Tensor>, scales: &[f64]) -> Result<Option<Tensor>> {
        let Some(bias) = bias else { return Ok(Some(Tensor::scalar(Int32, 0.0))) };
        let suits = bias.rank() == 1 && (scales.len() == 1 || scales.len() == bias.elements());
        let Some(numbers) = e.known(bias).filter(|_| suits) else { return Ok(None) };
        let units = |at: usize| numbers[at] / scales[at % scales.len()];
        // Quantisers give a nearly dead channel all of INT32, which FP32 may have rounded up.
        let fits =
            (0..numbers.len()).all(|at| units(at).abs() <= f64::from(i32::MAX) * (1.0 + 1e-6));
        fits.then(|| e.table(Int32, &bias.shape, units)).transpose()
    }

    /// The numbers less the zero, in 32 bits.
    fn centred(&self, e: &Emitter) -> Result<Tensor> {
        let stored = match self.integers.element {
            element if element.is_float() => return e.cast(&self.integers, Fp32),
            element if element.stored() == DType::Int8 => self.integers.relabelled(Int8),
            _ => self.integers.clone(),
        };
        e.plus(&e.cast(&stored, Int32)?, -f64::from(self.zero))
    }

    /// The floats, which remember where they came from.
    pub fn floats(&self, e: &Emitter, element: Element) -> Result<Tensor> {
        let mut scales = e.table(Fp32, &[self.scales.len()], |at| self.scales[at])?;
        scales = if scales.elements() == 1 {
            e.reshape(&scales, &[])
        } else {
            e.along(&scales, self.axis, self.integers.rank())
        }?;
        let floats = e.cast(&e.mul(&e.cast(&self.centred(e)?, Fp32)?, &scales)?, element)?;
        let bare = Self { integers: self.integers.bare(), ..self.clone() };
        Ok(floats.made_by(Origin::Quantised(Quantised::Scaled(bare, UNBOUNDED))))
    }

    /// The same numbers in units of `scale` from a stored `zero`, unless RESCALE cannot give them.
    fn rescaled(&self, e: &Emitter, scale: f64, zero: i32, to: Element) -> Result<Option<Tensor>> {
        let x = &self.integers;
        if (x.element, self.zero, &self.scales[..]) == (to, zero, &[scale]) {
            return Ok(Some(x.clone()));
        }
        let fixed: Option<Vec<_>> =
            self.scales.iter().map(|own| fixed_point(own / scale)).collect();
        let Some(fixed) = fixed.filter(|_| {
            !x.element.is_float() && (x.element.stored() == DType::Int8 || self.zero == 0)
        }) else {
            return Ok(None);
        };
        let (multipliers, shifts) = fixed.into_iter().unzip();
        let rescale = Rescale {
            multipliers,
            shifts,
            input_zp: self.zero,
            output_zp: zero,
            to: to.stored(),
            mode: Default::default(),
        };
        if self.scales.len() == 1 {
            return e.op(Op::Rescale(rescale), &[x], to).map(Some);
        }
        let last = x.rank() - 1;
        let rescaled = e.op(Op::Rescale(rescale), &[&e.move_axis(x, self.axis, last)?], to)?;
        e.move_axis(&rescaled, last, self.axis).map(Some)
    }
}

/// RESCALE's multiplier and shift for a factor.
fn fixed_point(factor: f64) -> Option<(i32, u8)> {
    let shift = (30.0 - factor.log2().floor()).min(62.0);
    (shift >= 2.0).then(|| ((factor * shift.exp2()).round() as i32, shift as u8))
}

/// `x` as bytes in units of `scale` from `zero`, if integers alone can give that. `by_floats` does the
/// same to floats.
pub(super) fn requantised(
    e: &Emitter,
    x: &Tensor,
    (scale, zero, to): (f64, f64, Element),
    by_floats: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Option<Tensor>> {
    let rescaled = |scaled: &Scaled| scaled.rescaled(e, scale, (zero - to.offset()) as i32, to);
    match origin(x) {
        Some(Quantised::Scaled(scaled, bounds)) => {
            let (bounds, [least, most]) =
                (bounds.map(|bound| (bound / scale).round_ties_even() + zero), to.range());
            let is_wider = bounds[0] <= least && bounds[1] >= most;
            rescaled(scaled)?
                .map(|bytes| if is_wider { Ok(bytes) } else { e.clamp(&bytes, bounds) })
                .transpose()
        }
        Some(Quantised::Joined(parts, axis)) => {
            let parts: Option<Vec<_>> = parts.iter().map(rescaled).collect::<Result<_>>()?;
            parts.map(|parts| e.concat(&parts, *axis)).transpose()
        }
        Some(Quantised::Lookup { bytes, values }) => {
            let entries = e.known(&by_floats(values)?.relabelled(Int8));
            let table = |entries: Vec<f64>| {
                Op::Table(entries.into_iter().map(|entry| entry as i16).collect())
            };
            entries.map(|entries| e.op(table(entries), &[bytes], to)).transpose()
        }
        None => Ok(None),
    }
}

/// Gives a node's results their integer forms, where its operands have them.
pub(super) fn track(operator: &Operator, c: &Call, results: &mut [Tensor]) {
    if c.inputs.iter().flatten().all(|x| origin(x).is_none())
        || results.iter().any(|x| !x.element.is_float() || origin(x).is_some())
    {
        return;
    }
    // The floats are right whatever happens here.
    if MOVES.split(' ').any(|name| name == operator.name) {
        let moved = moved(operator, c).unwrap_or_default();
        results.iter_mut().zip(moved).for_each(|(result, moved)| *result = moved);
    } else if let ([result], Some(quantised)) = (results, followed(operator, c)) {
        *result = result.bare().made_by(Origin::Quantised(quantised));
    }
}

fn on_first<'a>(c: &Call<'a>, first: Tensor) -> Call<'a> {
    c.on([Some(first)].into_iter().chain(c.inputs[1..].iter().cloned()))
}

fn moved(operator: &Operator, c: &Call) -> Option<Vec<Tensor>> {
    let x = c.x().ok()?;
    let scaled = Scaled::narrow(x, None)?;
    let moved = operator.lower_floats(&on_first(c, scaled.integers.clone())).ok()?;
    moved
        .into_iter()
        .map(|integers| Scaled { integers, ..scaled.clone() }.floats(c, x.element).ok())
        .collect()
}

fn followed(operator: &Operator, c: &Call) -> Option<Quantised> {
    let x = c.x().ok()?;
    let all =
        || c.all().ok()?.into_iter().map(|x| Scaled::bytes(x, None)).collect::<Option<Vec<_>>>();
    let exact = match (operator.name, origin(x)) {
        ("Relu" | "Clip", Some(Quantised::Scaled(scaled, bounds))) => {
            let limits =
                if operator.name == "Relu" { Some(POSITIVE) } else { clip_bounds(c).ok()? };
            limits.map(|[min, max]| {
                Quantised::Scaled(scaled.clone(), bounds.map(|bound| bound.max(min).min(max)))
            })
        }
        ("Concat", _) => {
            all().zip(c.axis(0, x.rank()).ok()).map(|(parts, axis)| Quantised::Joined(parts, axis))
        }
        ("Add", _) => all().and_then(|parts| sum(c, &parts)),
        ("GlobalAveragePool" | "ReduceMean", _) => mean(operator, c),
        _ => None,
    };
    exact.or_else(|| operator.is_elementwise.then(|| looked_up(operator, c))?)
}

fn sum(e: &Emitter, parts: &[Scaled]) -> Option<Quantised> {
    let [a, b] = parts else { return None };
    let scale = a.scales[0].max(b.scales[0]) / f64::from(1 << SUM_FRACTION_BITS);
    let [a, b] = [a, b].map(|part| part.rescaled(e, scale, 0, Int32).ok().flatten());
    let integers = e.add(&a?, &b?).ok()?;
    Some(Quantised::Scaled(Scaled { integers, zero: 0, scales: vec![scale], axis: 0 }, UNBOUNDED))
}

fn mean(operator: &Operator, c: &Call) -> Option<Quantised> {
    let scaled = Scaled::bytes(c.x().ok()?, None)?;
    let on_integers = on_first(c, scaled.centred(c).ok()?);
    let integers = match operator.name {
        "ReduceMean" => reductions::reduced(&on_integers, 0.0, Emitter::sum),
        _ => pools::global(&on_integers, Emitter::sum),
    };
    let integers = integers.ok()?;
    let count = scaled
        .integers
        .elements()
        .checked_div(integers.elements())
        .filter(|count| (1..1 << 23).contains(count))?;
    let scales = vec![scaled.scales[0] / count as f64];
    Some(Quantised::Scaled(Scaled { integers, zero: 0, scales, axis: 0 }, UNBOUNDED))
}

/// An elementwise function of one tensor of bytes is a table, which the same operator fills.
fn looked_up(operator: &Operator, c: &Call) -> Option<Quantised> {
    let (mut source, mut inputs) = (None::<Tensor>, Vec::new());
    for x in &c.inputs {
        let Some(x) = x.as_ref().filter(|x| !x.is_constant() || x.elements() != 1 || x.rank() > 1)
        else {
            inputs.push(x.clone());
            continue;
        };
        let (bytes, values) = match (origin(x)?, Scaled::bytes(x, None)) {
            (Quantised::Lookup { bytes, values }, _) => (bytes.clone(), values.clone()),
            (_, scaled) => {
                let Scaled { integers, zero, scales, .. } = scaled?;
                (
                    integers,
                    c.table(x.element, &[256], |at| {
                        (at as f64 - 128.0 - f64::from(zero)) * scales[0]
                    })
                    .ok()?,
                )
            }
        };
        (bytes.rank() > 0 && source.get_or_insert(bytes.clone()).is(&bytes)).then_some(())?;
        inputs.push(Some(values));
    }
    let values =
        operator.lower_floats(&c.on(inputs)).ok()?.pop().filter(|values| values.shape == [256])?;
    Some(Quantised::Lookup { bytes: source?, values: values.bare() })
}
