//! Finds the narrow codes from which a graph computes the weights of a BF16 product.
//!
//! The form is `(CAST(codes) - zero points) * scales + minima`, with any of the three left out, and with
//! reshapes and transposes of the whole matrix between the steps.

use crate::{DType, Graph, Node, Op, TensorId};

/// The terms that may share their factors, most first.
const GROUPS: [usize; 3] = [64, 32, 16];

/// The second operand of a MATMUL, or the weights of a pointwise CONV2D.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Weights {
    /// What the product reads.
    pub operand: TensorId,
    /// The terms of each sum.
    pub depth: usize,
    /// The sums of a row.
    pub columns: usize,
    /// INT8, FP8, or BF16 if there are no factors.
    pub codes: TensorId,
    /// Whether each column's terms follow each other in the codes.
    pub by_column: bool,
    /// The limits of a CLAMP of the codes.
    pub range: Option<[f64; 2]>,
    /// A zero point that is the same for all codes.
    pub zero_point: i8,
    /// The other zero points, the scales and the minima.
    pub factors: [Option<Factor>; 3],
    /// The terms that share their factors: 16, 32 or 64.
    pub group: usize,
    /// The tensors on the way from the codes to the product. Nothing else reads them.
    pub between: Vec<TensorId>,
}

/// A tensor that is broadcast over the weights.
#[derive(Clone, Debug)]
pub struct Factor {
    /// It is BF16.
    pub tensor: TensorId,
    /// The weights' size on each axis, and this tensor's, innermost first.
    axes: Vec<(usize, usize)>,
    /// The weights from one column to the next, and from one term to the next.
    steps: [usize; 2],
}

impl Factor {
    /// The element that serves a weight.
    pub fn index(&self, column: usize, term: usize) -> usize {
        let (mut rest, mut index, mut step) = (column * self.steps[0] + term * self.steps[1], 0, 1);
        for &(size, own) in &self.axes {
            index += rest % size % own * step;
            (rest, step) = (rest / size, step * own);
        }
        index
    }

    /// The most terms of `depth` that always share an element.
    fn group(&self, depth: usize) -> Option<usize> {
        let (mut axes, mut inner) = (self.axes.iter(), 1);
        while inner < self.steps[1] {
            inner *= axes.next()?.0;
        }
        let run: usize = axes.take_while(|axis| axis.1 == 1).map(|axis| axis.0).product();
        let even = GROUPS
            .into_iter()
            .find(|&group| run.is_multiple_of(group) && depth.is_multiple_of(group));
        even.or(run.is_multiple_of(depth).then_some(GROUPS[0])).filter(|_| inner == self.steps[1])
    }
}

impl Graph {
    /// The weights whose codes and factors are all `given`, of products whose other operand is not.
    pub fn weights(&self, given: impl Fn(TensorId) -> bool) -> Vec<Weights> {
        let counts = self.read_counts();
        let is_usable = |weights: &Weights| {
            let factors = weights.factors.iter().flatten().map(|factor| factor.tensor);
            factors.chain([weights.codes]).all(&given)
                && weights.between.iter().all(|id| counts[id.index()] == 1)
        };
        let products = self.nodes().iter().filter(|node| !given(node.inputs[0]));
        products.filter_map(|node| self.weights_of(node)).filter(is_usable).collect()
    }

    fn weights_of(&self, product: &Node) -> Option<Weights> {
        let (operand, result) = (*product.inputs.get(1)?, &self[product.output]);
        let shape = &self[operand].shape[..];
        let (depth, columns, by_column) = match (&product.op, shape) {
            (Op::MatMul { .. }, &[1, depth, columns]) => (depth, columns, false),
            (Op::Conv2d(conv), &[columns, 1, 1, depth])
                if conv.stride == [1; 2] && conv.pad == [0; 4] =>
            {
                (depth, columns, true)
            }
            _ => return None,
        };
        // Block-float parts are cut from weights in another order.
        if self[operand].dtype != DType::Bf16
            || product.op.multiplies_parts(result.dtype, &result.shape, shape)
        {
            return None;
        }
        let mut weights = Weights {
            operand,
            depth,
            columns,
            codes: operand,
            by_column,
            range: None,
            zero_point: 0,
            factors: [None, None, None],
            group: GROUPS[0],
            between: Vec::new(),
        };
        self.pass_moves(&mut weights);
        for (kind, op) in [(2, Op::Add), (1, Op::Mul { shift: 0 }), (0, Op::Sub)] {
            if let Some(node) = self.producer(weights.codes).filter(|node| node.op == op) {
                self.pass_factor(&mut weights, node, kind)?;
                self.pass_moves(&mut weights);
            }
        }
        let Some(cast) = self.producer(weights.codes) else {
            return weights.factors.iter().all(Option::is_none).then_some(weights);
        };
        let stored = self[cast.inputs[0]].dtype;
        if !(matches!(cast.op, Op::Cast { .. }) && (stored == DType::Int8 || stored.is_fp8())) {
            return None;
        }
        weights.pass(cast.inputs[0]);
        if let Some(Node { op: Op::Clamp { min, max, .. }, inputs, .. }) =
            self.producer(weights.codes)
            && stored == DType::Int8
            && self.inputs().contains(&inputs[0])
        {
            weights.range = Some([*min, *max]);
            weights.pass(inputs[0]);
        }
        let number = weights.factors[0].as_ref().and_then(|factor| self.number(factor.tensor));
        if let Some(number) =
            number.filter(|&number| stored == DType::Int8 && f64::from(number as i8) == number)
        {
            (weights.zero_point, weights.factors[0]) = (number as i8, None);
        }
        for factor in weights.factors.iter().flatten() {
            weights.group = weights.group.min(factor.group(depth)?);
        }
        Some(weights)
    }

    /// Goes back through reshapes, and transposes that swap terms and columns or nothing.
    fn pass_moves(&self, weights: &mut Weights) {
        while let Some(node) = self.producer(weights.codes) {
            if let Op::Transpose { perms } = &node.op {
                let sizes = &self[node.inputs[0]].shape;
                let order = Vec::from_iter(perms.iter().filter(|&&axis| sizes[axis] > 1));
                if let Some(last) = order.windows(2).position(|pair| pair[0] > pair[1]) {
                    let (first, second) = order.split_at(last + 1);
                    let outer = if weights.by_column { weights.columns } else { weights.depth };
                    if ![second, first].concat().is_sorted()
                        || first.iter().map(|&&axis| sizes[axis]).product::<usize>() != outer
                    {
                        return;
                    }
                    weights.by_column ^= true;
                }
            } else if !matches!(node.op, Op::Reshape { .. } | Op::Identity) {
                return;
            }
            weights.pass(node.inputs[0]);
        }
    }

    fn pass_factor(&self, weights: &mut Weights, node: &Node, kind: usize) -> Option<()> {
        let whole = &self[node.output].shape;
        let side = node.inputs.iter().position(|&input| self[input].shape == *whole)?;
        if side > 0 && node.op == Op::Sub {
            return None;
        }
        let tensor = node.inputs[1 - side];
        let axes = whole.iter().copied().zip(self[tensor].shape.iter().copied()).rev().collect();
        let steps = if weights.by_column { [weights.depth, 1] } else { [1, weights.columns] };
        weights.factors[kind] = Some(Factor { tensor, axes, steps });
        weights.pass(node.inputs[side]);
        Some(())
    }

    /// The value of a constant that has one element.
    fn number(&self, tensor: TensorId) -> Option<f64> {
        self[tensor]
            .constant
            .as_ref()
            .filter(|value| value.elements() == 1)
            .map(|value| value.get(0))
    }
}

impl Weights {
    fn pass(&mut self, earlier: TensorId) {
        self.between.push(std::mem::replace(&mut self.codes, earlier));
    }

    /// Whether constant weights are worth storing in this form. Smaller ones would be mostly padding, and a
    /// product reads plain floats as they are.
    pub fn is_worth_packing(&self, graph: &Graph) -> bool {
        let is_plain =
            graph[self.codes].dtype.is_float() && self.factors.iter().all(Option::is_none);
        !is_plain && self.depth.min(self.columns) >= 32
    }
}
