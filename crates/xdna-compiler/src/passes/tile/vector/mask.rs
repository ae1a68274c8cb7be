//! Finds the position after which a softmax gives keys no weight.
//!
//! It is the index at which the keys and the values are states with one new row, so the host checks it.

use xdna_graph::{Comparison, Op};

use super::Planner;
use crate::ir::tensor::{Action, Addressing, Node, Operation};
use crate::ir::view::View;

/// A score that is masked with at most this has no weight. It is -10,000 in BF16.
const MASKED: f64 = -9984.0;

/// An element of an input.
pub(super) struct Position {
    /// As INT32.
    pub index: View,
    /// In the input's own type.
    pub element: usize,
    /// It is less than this.
    pub rows: usize,
}

impl<'a> Planner<'a, '_> {
    /// `scoring` are the nodes from the first product to the `weights`, and `caches` the keys and the values.
    pub(super) fn position(
        &self,
        scoring: &[Node],
        weights: &View,
        caches: [&View; 2],
    ) -> Option<Position> {
        let [first, second] = caches.map(|cache| {
            let update = self.maker(cache)?.1;
            let is_update = update.operation == Operation::Scatter(Addressing::Descriptors);
            Some((
                self.scalar(update.inputs.get(1).filter(|_| is_update)?)?,
                update.output.shape[1],
            ))
        });
        let (index, rows) = first.filter(|first| Some(first) == second.as_ref())?;
        let select = self.before_softmax(weights)?;
        let at = scoring.iter().position(|node| node == select)?;
        let is_elementwise = scoring[1..at].iter().all(|node| {
            matches!(node.operation, Operation::Map(_))
                && node.output.elements() == scoring[0].output.elements()
        });
        let is_in_order = |view: &View| {
            self.maker(view).is_none_or(|maker| !scoring.contains(maker.1)) || view.is_dense()
        };
        let in_order = scoring[1..=at].iter().flat_map(|node| &node.inputs).all(is_in_order);
        let [keys] = scoring[0].output.inner().0;
        let element = index.offset * index.size() / self.context.work[index.tensor].dtype.size();
        (is_elementwise && in_order && self.masks_after(select, &index, keys)?)
            .then_some(Position { index, element, rows })
    }

    /// The node that makes a view, apart from casts.
    fn made_by(&self, view: &View) -> Option<&'a Node> {
        let node = self.maker(view)?.1;
        match node.operation {
            Operation::Map(Action::Apply(Op::Cast { to })) if to.is_float() => {
                self.made_by(&node.inputs[0])
            }
            _ => Some(node),
        }
    }

    fn applied(&self, view: &View, op: &Op) -> Option<&'a Node> {
        self.made_by(view).filter(
            |node| matches!(&node.operation, Operation::Map(Action::Apply(own)) if own == op),
        )
    }

    /// The node whose rows a view is a reduction of.
    fn reduced(&self, view: &View, is_wanted: fn(&Op) -> bool) -> Option<&'a Node> {
        let node = self.made_by(view)?;
        let Operation::Reduce { phase, .. } = &node.operation else { return None };
        is_wanted(&phase.op).then_some(())?;
        if phase.is_first {
            self.made_by(&node.inputs[0])
        } else {
            self.reduced(&node.inputs[0], is_wanted)
        }
    }

    /// The SELECT of whose result `weights` are the softmax.
    fn before_softmax(&self, weights: &View) -> Option<&'a Node> {
        let factors = &self.applied(weights, &Op::Mul { shift: 0 })?.inputs;
        let side = factors.iter().position(|factor| self.applied(factor, &Op::Exp).is_some())?;
        let (powers, sums) = (
            self.applied(&factors[side], &Op::Exp)?,
            self.applied(&factors[1 - side], &Op::Reciprocal)?,
        );
        let difference = self.applied(&powers.inputs[0], &Op::Sub)?;
        let select = self.applied(&difference.inputs[0], &Op::Select)?;
        let summed = self.reduced(&sums.inputs[0], |op| matches!(op, Op::ReduceSum { .. }))?;
        let largest =
            self.reduced(&difference.inputs[1], |op| matches!(op, Op::ReduceMax { .. }))?;
        let is_in_order = [weights, &factors[side], &powers.inputs[0], &difference.inputs[0]]
            .into_iter()
            .all(View::is_dense);
        (is_in_order && summed == powers && largest == select).then_some(select)
    }

    /// The one element that a view repeats, before any copies.
    fn scalar(&self, view: &View) -> Option<View> {
        let own = view.compact().reshaped(&[1])?;
        match self.maker(&own) {
            Some((_, node)) => self
                .scalar(&own.through(node.copied().filter(|source| source.dtype == own.dtype)?)?),
            None => Some(own),
        }
    }

    /// Whether a SELECT keeps the scores up to `index`, and masks the rest of so many keys.
    fn masks_after(&self, select: &Node, index: &View, keys: usize) -> Option<bool> {
        let (work, mask) = (&self.context.work, &select.inputs[0]);
        let is_masked = |view: &View| {
            view.compact().elements() == 1
                && work.value(&view.compact()).is_some_and(|number| number.get(0) <= MASKED)
        };
        let keeps_if_set = [false, true][select.inputs[1..].iter().position(is_masked)?];
        let compare = self.maker(mask)?.1;
        let Operation::Map(Action::Apply(Op::Compare(comparison))) = compare.operation else {
            return None;
        };
        let side = usize::from(!keeps_if_set);
        let limits = work.value(&compare.inputs[1 - side])?;
        let excess = match comparison {
            Comparison::Equal => return None,
            Comparison::Greater => usize::from(keeps_if_set),
            Comparison::GreaterEqual => usize::from(!keeps_if_set),
        };
        let is_by_key = mask.inner() == ([keys], [1])
            && mask.compact().elements() == keys
            && mask.offset == 0
            && compare.output.is_dense();
        Some(
            is_by_key
                && limits.elements() == keys
                && self.scalar(&compare.inputs[side])? == *index
                && (0..keys).all(|key| limits.get(key) + excess as f64 == key as f64),
        )
    }
}
