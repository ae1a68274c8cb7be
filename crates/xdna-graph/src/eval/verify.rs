//! Judges a device's outputs.

use std::cell::{LazyCell, RefCell};
use std::fmt;

use super::bounds::{Known, propagate};
use super::interval::Interval;
use super::{Step, sums};
use crate::error::Result;
use crate::ir::power_of_two;
use crate::{Graph, Node, Op, Value};

/// However sensitive a graph is, a result of zeros must fail.
const WIDEST_L2_TOLERANCE: f64 = 0.5;

/// The judgement of one output. It displays as a sentence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// Whether the output is right by every rule that applies to it.
    pub passed: bool,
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
    /// A graph that magnifies errors more is allowed twice what errors of one ulp are seen to do.
    pub const L2_TOLERANCE: f64 = 0.05;
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl Graph {
    /// Roughly the most memory that [`Graph::verify`] takes for any one node.
    pub fn verification_bytes(&self) -> usize {
        let node_bytes = |node: &Node| {
            // A sum keeps several FP64 arrays; anything else at most an interval for each element.
            let (read, written) = if sums::is_sum(&node.op) { (16, 64) } else { (0, 24) };
            let operands = node.inputs.iter().map(|&input| read * self[input].elements());
            operands.sum::<usize>() + written * self[node.output].elements()
        };
        self.nodes().iter().map(node_bytes).max().unwrap_or(0)
    }

    /// Judges each output that a device gave for these inputs.
    ///
    /// Every element must lie within the interval that TOSA's accuracy rules allow, carried from
    /// the inputs through each operator. Integer results, copies and correctly rounded operators
    /// must be exact. An output that is a dot product must also meet TOSA's limit on the variance
    /// of its errors. Where the intervals have grown wide, [`Verdict::L2_TOLERANCE`] applies too.
    pub fn verify(&self, inputs: &[Value], outputs: &[Value]) -> Result<Vec<Verdict>> {
        self.check_values("output", self.outputs(), outputs)?;
        let lift = |value: &Value| Known::exact(value.clone());
        let known =
            self.interpret(inputs, lift, |node, operands| propagate(self, node, operands))?;
        // Four more runs of the graph, so they are made only if a verdict hangs on them.
        let peers = LazyCell::new(|| {
            (0..4).flat_map(|seed| self.perturbed(inputs, seed)).collect::<Vec<_>>()
        });
        let verdict = |(index, (known, output))| {
            let distances = || peers.iter().map(|peer| relative_l2(known, &peer[index]));
            judge(known, output, || distances().fold(0.0, f64::max))
        };
        Ok(known.iter().zip(outputs).enumerate().map(verdict).collect())
    }

    /// The outputs of another correct device: each result that TOSA does not fix exactly is moved
    /// by about an ulp at most.
    fn perturbed(&self, inputs: &[Value], seed: u64) -> Result<Vec<Value>> {
        let seeds = RefCell::new(fastrand::Rng::with_seed(seed));
        self.interpret(inputs, Value::clone, |node, operands| {
            let exact = Step::new(self, node, operands).result();
            let is_function = matches!(
                node.op,
                Op::Exp | Op::Reciprocal | Op::Rsqrt | Op::Erf | Op::Tanh | Op::Sigmoid
            );
            if !exact.dtype().is_float() || !is_function && !sums::is_sum(&node.op) {
                return exact;
            }
            let (mut random, epsilon) =
                (seeds.borrow_mut(), power_of_two(-exact.dtype().fraction_bits()));
            let moved = |index| exact.get(index) * (1.0 + epsilon * (2.0 * random.f64() - 1.0));
            Value::from_fn(exact.dtype(), exact.shape(), moved)
        })
    }
}

/// `spread` gives the relative L2 distance of other correct results from the host's.
fn judge(known: &Known, output: &Value, spread: impl Fn() -> f64) -> Verdict {
    let total = output.elements();
    let is_wrong = |&index: &usize| {
        let (value, expected) = (output.get(index), known.value.get(index));
        let flipped_zero =
            known.signed_zeros && value == 0.0 && value.to_bits() != expected.to_bits();
        flipped_zero || !known.interval(index).contains(value)
    };
    let wrong_elements = (0..total).filter(is_wrong).count();
    let relative_l2 = relative_l2(known, output);
    let width = relative_norm(known, |index, _| {
        let Interval { low, high } = known.interval(index);
        (high - low) / 2.0
    });
    let l2 = format!("relative L2 error {relative_l2:.1e}");
    let tolerance = Verdict::L2_TOLERANCE;

    let (passed, reason) = if let Some(index) = (0..total).find(is_wrong) {
        let (interval, place) = (known.interval(index), coordinates(index, output.shape()));
        let allowed = if interval.is_point() {
            format!("{:e}", interval.low)
        } else {
            format!("from {:e} to {:e}", interval.low, interval.high)
        };
        let first = format!("{place:?} is {:e}, and should be {allowed}", output.get(index));
        (false, format!("{wrong_elements} of {total} elements are wrong: {first} ({l2})"))
    } else if let Some((mean, limit)) = excess_variance(known, output) {
        (
            false,
            format!("the mean square error is {mean:.3}, past TOSA's limit of {limit:.3} ({l2})"),
        )
    } else if known.intervals.is_none() {
        (true, format!("all {total} elements are exact"))
    } else if known.unpredictable {
        let open = (0..total).filter(|&index| known.interval(index).is_any()).count();
        let why = "they follow from a NaN cast to an integer, which TOSA leaves open";
        (true, format!("no element is wrong, but {open} of {total} cannot be judged: {why}"))
    } else if !known.compounded || width <= tolerance {
        (true, format!("all {total} elements are within TOSA's bounds ({l2})"))
    } else {
        let tolerance = if relative_l2 <= tolerance {
            tolerance
        } else {
            (2.0 * spread()).clamp(tolerance, WIDEST_L2_TOLERANCE)
        };
        let passed = relative_l2 <= tolerance;
        let side = if passed { "within" } else { "past" };
        (
            passed,
            format!(
                "{l2} is {side} the tolerance of {tolerance:.2}; no element is outside its bounds"
            ),
        )
    };
    Verdict { passed, wrong_elements, relative_l2, reason }
}

fn relative_l2(known: &Known, output: &Value) -> f64 {
    relative_norm(known, |index, expected| output.get(index) - expected)
}

/// The norm of `term` over that of the host's result, where that is finite.
fn relative_norm(known: &Known, term: impl Fn(usize, f64) -> f64) -> f64 {
    let (mut terms, mut norm) = (0.0, 0.0);
    for index in 0..known.value.elements() {
        let expected = known.value.get(index);
        if expected.is_finite() {
            terms += term(index, expected).powi(2);
            norm += expected * expected;
        }
    }
    match terms {
        0.0 => 0.0,
        _ if terms.is_nan() => f64::INFINITY,
        _ => (terms / norm).sqrt(),
    }
}

/// The mean square of a dot product's errors and its limit, if it is past that.
fn excess_variance(known: &Known, output: &Value) -> Option<(f64, f64)> {
    // TOSA applies this rule only to tests of at least MIN_DOT_PRODUCTS results.
    const MIN_DOT_PRODUCTS: usize = 1000;
    let variance = known.variance.as_ref().filter(|_| output.elements() >= MIN_DOT_PRODUCTS)?;
    let references = variance.references.iter().enumerate();
    let errors = references.map(|(index, (precise, unit))| (output.get(index) - precise) / unit);
    let squares: f64 = errors.filter(|error| error.is_finite()).map(|error| error * error).sum();
    let mean = squares / output.elements() as f64;
    (mean > variance.limit).then_some((mean, variance.limit))
}

fn coordinates(index: usize, shape: &[usize]) -> Vec<usize> {
    let strides = super::movement::strides(shape);
    strides.iter().zip(shape).map(|(stride, extent)| index / stride % extent).collect()
}
