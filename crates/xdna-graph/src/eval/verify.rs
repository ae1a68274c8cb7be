//! Judges outputs from the inputs alone, for a caller that has no device to ask.

use std::fmt;

use super::bounds::{Known, propagate};
use super::dot_products::Variance;
use super::interval::Interval;
use super::pieces::PIECE_BYTES;
use super::rules::Finding;
use super::sums;
use crate::{Error, Graph, Node, Value};

/// The neighbouring elements that are compared together, and the error that they may have.
const RUN_ELEMENTS: usize = 16;
const RUN_TOLERANCE: f64 = 0.5;
/// How far the gain of a large output may be from 1.
const GAIN_TOLERANCE: f64 = 0.02;
const MIN_GAIN_ELEMENTS: usize = 1000;

/// The judgement of one output. It displays as a sentence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// Whether the output is right by every rule that applies to it.
    pub passed: bool,
    /// Whether those rules settle it. If not, a pass says only that the output is close to the
    /// host's, and [`Graph::audit`] is needed.
    pub conclusive: bool,
    /// The elements that lie outside what the accuracy rules allow.
    pub wrong_elements: usize,
    /// The L2 norm of the difference from the host's result, over the norm of that result.
    pub relative_l2: f64,
    reason: String,
}

impl Verdict {
    /// The relative L2 error allowed where the bounds on single elements are wider than this.
    ///
    /// Worst cases compound, so after a few layers those bounds allow nearly anything. Two correct
    /// BF16 runs of a six-layer encoder, PyTorch's and Arm's reference model's, differ by 2.9%.
    pub const L2_TOLERANCE: f64 = 0.05;
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl Graph {
    /// Roughly the most memory that [`Graph::audit`] or [`Graph::verify`] takes at once.
    pub fn verification_bytes(&self) -> usize {
        let node_bytes = |node: &Node| {
            // A sum keeps several FP64 arrays; anything else at most an interval for each element.
            let (read, written) = if sums::is_sum(&node.op) { (16, 64) } else { (0, 24) };
            let operands = node.inputs.iter().map(|&input| read * self[input].elements());
            operands.sum::<usize>() + written * self[node.output].elements()
        };
        // A piece's results are in the device's buffers, in its view of those, and on the host.
        let results = self.nodes().iter().rev().skip(1).map(|node| self[node.output].byte_len());
        let piece = 3 * results.sum::<usize>().min(PIECE_BYTES);
        piece + self.nodes().iter().map(node_bytes).max().unwrap_or(0)
    }

    /// Judges each output for these inputs, with no device. For a graph of several operators,
    /// prefer [`Graph::audit`].
    ///
    /// Every element must lie within the interval that TOSA's accuracy rules allow, carried from
    /// the inputs through each operator. Integer results, copies and correctly rounded operators
    /// must be exact. An output that is a dot product must also meet TOSA's limit on the variance
    /// of its errors. Where the intervals have grown wide, the verdict is not
    /// [conclusive](Verdict::conclusive), and the output must be close to the host's: within
    /// [`Verdict::L2_TOLERANCE`] as a whole, 50% in each run of 16 elements, and 2% in gain.
    pub fn verify(&self, inputs: &[Value], outputs: &[Value]) -> Result<Vec<Verdict>, Error> {
        self.check_values("output", self.outputs(), outputs)?;
        let lift = |value: &Value| Known::exact(value.clone());
        let known =
            self.interpret(inputs, lift, |node, operands| propagate(self, node, operands))?;
        Ok(known.iter().zip(outputs).map(|(known, output)| judge(known, output)).collect())
    }
}

impl Value {
    /// Whether the two have the same bits, but for the payloads of NaNs.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.dtype(), self.shape()) == (other.dtype(), other.shape())
            && Finding::of_copy(self, other).fault.is_none()
    }

    /// The L2 norm of the difference from `expected` over the norm of `expected`, where that is
    /// finite.
    pub fn relative_l2(&self, expected: &Self) -> f64 {
        let pairs = (0..expected.elements()).map(|index| (self.get(index), expected.get(index)));
        relative_l2(pairs.filter(|pair| pair.1.is_finite()))
    }
}

/// Of pairs of a result and what was expected.
fn relative_l2(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (errors, norm) = pairs.fold((0.0, 0.0), |(errors, norm), (got, wanted)| {
        (errors + (got - wanted).powi(2), norm + wanted * wanted)
    });
    match errors {
        0.0 => 0.0,
        _ if errors.is_nan() => f64::INFINITY,
        _ => (errors / norm).sqrt(),
    }
}

fn judge(known: &Known, output: &Value) -> Verdict {
    let (total, relative_l2) = (output.elements(), output.relative_l2(&known.value));
    let mut wrong_elements = 0;
    let finding = Finding::of(output, |index| {
        let (value, expected) = (output.get(index), known.value.get(index));
        let flipped_zero =
            known.signed_zeros && value == 0.0 && value.to_bits() != expected.to_bits();
        let is_wrong = flipped_zero || !known.interval(index).contains(value);
        wrong_elements += usize::from(is_wrong);
        is_wrong.then(|| known.interval(index))
    });
    let open = (0..total).filter(|&index| known.interval(index).is_any()).count();
    let l2 = format!("relative L2 error {relative_l2:.1e}");

    let (passed, conclusive, reason) = if let Some(fault) =
        finding.fault.or_else(|| excess_variance(known, output))
    {
        (false, true, format!("{fault} ({l2})"))
    } else if known.intervals.is_none() {
        (true, true, format!("all {total} elements are exact"))
    } else if known.unpredictable || !known.compounded && open > 0 {
        let why = "TOSA sets no limit on the integer of a NaN, or on a sum that may overflow";
        (true, false, format!("no element is wrong, but {open} of {total} cannot be judged: {why}"))
    } else if !known.compounded {
        (true, true, format!("all {total} elements are within TOSA's bounds ({l2})"))
    } else {
        let closeness = closeness(known, output);
        let reason = closeness.as_ref().map_or_else(
            String::as_str,
            |()| "it is close to the host's result, but TOSA's bounds are too wide to settle it",
        );
        (closeness.is_ok(), false, format!("{reason} ({l2})"))
    };
    Verdict { passed, conclusive, wrong_elements, relative_l2, reason }
}

/// Compares an output with the host's, by fixed tolerances.
fn closeness(known: &Known, output: &Value) -> Result<(), String> {
    let is_finite = |&index: &usize| known.value.get(index).is_finite();
    let is_open = |index| known.interval(index).is_any() && !is_finite(&index);
    if (0..output.elements()).all(is_open) {
        return Err("nothing could be judged: no element of the host's result is finite".into());
    }
    // An element that its interval settles is left out, lest a large one hide the others.
    let is_unsettled = |&index: &usize| {
        let Interval { low, high } = known.interval(index);
        high - low > Verdict::L2_TOLERANCE * known.value.get(index).abs()
    };
    let pairs: Vec<_> = (0..output.elements())
        .filter(is_finite)
        .filter(is_unsettled)
        .map(|index| (output.get(index), known.value.get(index)))
        .collect();
    let sum = |pairs: &[(f64, f64)], term: fn(f64, f64) -> f64| {
        pairs.iter().map(|&(got, wanted)| term(got, wanted)).sum::<f64>()
    };
    let power = |pairs: &[(f64, f64)]| sum(pairs, |_, wanted| wanted * wanted);
    let usual = power(&pairs) / pairs.len() as f64 * RUN_ELEMENTS as f64;
    let is_far = |run: &[(f64, f64)]| {
        sum(run, |got, wanted| (got - wanted).powi(2))
            > RUN_TOLERANCE.powi(2) * power(run).max(usual)
    };
    let gain = sum(&pairs, |got, wanted| got * wanted) / power(&pairs);
    let error = if usual > 0.0 {
        relative_l2(pairs.iter().copied())
    } else {
        output.relative_l2(&known.value)
    };
    if error > Verdict::L2_TOLERANCE {
        Err(format!("it is {error:.1e} from the host's result, past {}", Verdict::L2_TOLERANCE))
    } else if usual > 0.0 && pairs.chunks(RUN_ELEMENTS).any(is_far) {
        Err(format!("a run of {RUN_ELEMENTS} elements is far from the host's result"))
    } else if pairs.len() >= MIN_GAIN_ELEMENTS && (gain - 1.0).abs() > GAIN_TOLERANCE {
        Err(format!("it is {gain:.3} times the host's result"))
    } else {
        Ok(())
    }
}

fn excess_variance(known: &Known, output: &Value) -> Option<String> {
    let sums = known.sums.as_ref()?;
    let mut variance = Variance::new(sums.limit);
    for (index, &[precise, bound, drift]) in sums.references.iter().enumerate() {
        variance.add(output.get(index), precise, bound, drift);
    }
    variance.fault()
}
