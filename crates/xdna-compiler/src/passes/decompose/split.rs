//! Products of FP16 and FP32, as sums of products of their BF16 [parts](Part).

use std::collections::BTreeMap;

use xdna_graph::{DType, Value};

use super::Decomposer;
use super::product::Shape;
use crate::ir::tensor::{Action, Contraction, Method, Operation, Term};
use crate::ir::view::{View, inverse};
use crate::lanes::Part;
use crate::passes::tile::packs;

/// The pairs of BF16 terms whose products make a wide product, but for (0, 0). That comes last, so
/// that these are not rounded away. The largest lead, since the accumulator may flush a term that
/// it meets while it is empty. The pair (2, 2) is below 2^-30 of the result, and is left out.
const TERMS: [[u8; 2]; 7] = [[1, 0], [0, 1], [1, 1], [2, 0], [0, 2], [2, 1], [1, 2]];

/// What is known of a constant's values.
#[derive(Clone, Copy, Default)]
struct Facts {
    /// No term is too small for BF16.
    has_no_tiny_terms: bool,
    is_at_most_one: bool,
    is_finite: bool,
}

impl Decomposer<'_> {
    /// `narrowest` is what the operands were widened from, whether or not they are read from there.
    pub(super) fn split_product(
        &mut self,
        operands: [&View; 2],
        narrowest: &[View; 2],
        shape: &Shape,
    ) -> View {
        let counts = operands.map(|operand| match operand.dtype {
            DType::Fp32 => 3,
            DType::Fp16 => 2,
            _ => 1,
        });
        let facts = narrowest.each_ref().map(|operand| self.facts(operand));
        let has = |[a, b]: &[Part; 2]| a.term() < counts[0] && b.term() < counts[1];
        let mut pairs = Vec::new();
        for side in [0, 1] {
            // Against weights of at most 1, each such product is subnormal, and so negligible.
            let is_negligible = facts[1 - side].is_at_most_one && facts[1 - side].has_no_tiny_terms;
            if counts[side] == 3 && !facts[side].has_no_tiny_terms && !is_negligible {
                pairs.extend(TERMS.iter().filter(|terms| terms[side] > 0).map(|terms| {
                    let mut pair = terms.map(Part::Term);
                    pair[side] = Part::Raised(terms[side]);
                    pair
                }));
            }
        }
        pairs.retain(has);
        let raised = pairs.len();
        pairs.extend(TERMS.map(|terms| terms.map(Part::Term)).into_iter().filter(has));
        // Only here may an infinity meet the other side, whose later terms can be zero.
        pairs.push(facts.map(|facts| if facts.is_finite { Part::Term(0) } else { Part::Leading }));

        let is_packed = !shape.depthwise && packs(self.builder.work, operands[1]);
        let (mut inputs, mut known, mut terms) = (Vec::new(), BTreeMap::new(), Vec::new());
        for pair in pairs {
            let [a, b] = [0, 1].map(|side| {
                let part = Some(pair[side]).filter(|_| side == 0 || !is_packed);
                *known.entry((side, part)).or_insert_with(|| {
                    let operand = operands[side];
                    inputs.push(
                        part.map_or_else(|| operand.clone(), |part| self.part(operand, part)),
                    );
                    inputs.len() - 1
                })
            });
            terms.push(Term { a, b, part: is_packed.then_some(pair[1]) });
        }
        let Shape { window, line, depthwise, .. } = *shape;
        let contraction =
            Contraction { terms, raised, window, line, method: Method::Exact, depthwise };
        let output = self.builder.temporary(DType::Fp32, &shape.output);
        self.builder.push(Operation::Contract(contraction), inputs, output)
    }

    fn facts(&self, operand: &View) -> Facts {
        let Some(value) = &self.builder.work[operand.tensor].constant else {
            return Facts::default();
        };
        /// From here up, every bit of an FP32 is a normal BF16.
        const LEAST_WHOLE: f32 = f32::MIN_POSITIVE * (1 << 23) as f32;
        let mut facts = Facts { has_no_tiny_terms: true, is_at_most_one: true, is_finite: true };
        for number in (0..value.elements()).map(|index| value.get(index) as f32) {
            facts.is_at_most_one &= number.abs() <= 1.0;
            facts.is_finite &= number.is_finite();
            facts.has_no_tiny_terms &= number.abs() >= LEAST_WHOLE
                || [1, 2].iter().all(|&term| Part::Raised(term).of(number) == 0);
        }
        facts
    }

    fn part(&mut self, operand: &View, part: Part) -> View {
        if let Some(value) = self.builder.work.value(operand) {
            let bits = |index| part.of(value.get(index) as f32);
            return self.builder.constant(Value::from_bits(DType::Bf16, &operand.shape, bits));
        }
        // In the order of storage, so that the parts of one tensor share a kernel.
        let order = operand.storage_order();
        let stored = operand.permuted(&order);
        let output = self.builder.temporary(DType::Bf16, &stored.shape);
        let output = self.builder.push(Operation::Map(Action::Part(part)), vec![stored], output);
        output.permuted(&inverse(&order))
    }
}
