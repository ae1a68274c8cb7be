//! Views: the one way to say where elements lie.
//!
//! Transposing, slicing and broadcasting each give a view, and views compose, so movement costs
//! nothing until some reader cannot follow it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use xdna_graph::DType;

use crate::work::Id;

/// Element `[i, j, ..]` is element `offset + i * strides[0] + j * strides[1] + ..` of the tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub tensor: Id,
    /// How the tensor's bytes are read.
    pub dtype: DType,
    pub offset: usize,
    pub shape: Vec<usize>,
    /// A stride of 0 broadcasts.
    pub strides: Vec<usize>,
}

impl View {
    /// Row-major, from the tensor's start.
    pub fn dense(tensor: Id, dtype: DType, shape: &[usize]) -> Self {
        let strides = (1..=shape.len()).map(|next| shape[next..].iter().product()).collect();
        Self { tensor, dtype, offset: 0, shape: shape.to_vec(), strides }
    }

    /// A dense view's bytes, under another type and shape.
    pub fn read_as(&self, dtype: DType, shape: &[usize]) -> Self {
        debug_assert!(self.is_dense());
        Self::dense(self.tensor, dtype, shape)
    }

    /// A dense view's elements, under another shape.
    pub fn with_shape(&self, shape: &[usize]) -> Self {
        self.read_as(self.dtype, shape)
    }

    /// The indices of one axis from `start` on, so many and so far apart.
    pub fn along(&self, axis: usize, start: usize, count: usize, step: usize) -> Self {
        let mut view = self.clone();
        view.offset += start * self.strides[axis];
        (view.shape[axis], view.strides[axis]) = (count, step * self.strides[axis]);
        view
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Bytes in an element.
    pub fn size(&self) -> usize {
        self.dtype.size()
    }

    /// The last `N` sizes, and their strides.
    pub fn inner<const N: usize>(&self) -> ([usize; N], [usize; N]) {
        let last = |all: &[usize]| std::array::from_fn(|axis| all[all.len() - N + axis]);
        (last(&self.shape), last(&self.strides))
    }

    /// The element after the last one that it reaches.
    pub fn end(&self) -> usize {
        self.offset + 1 + self.axes().map(|(count, stride)| (count - 1) * stride).sum::<usize>()
    }

    /// Each axis's size and stride, outermost first.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The place in the tensor of the element with this row-major index.
    pub fn locate(&self, mut index: usize) -> usize {
        let mut place = self.offset;
        for (count, stride) in self.axes().rev() {
            place += index % count * stride;
            index /= count;
        }
        place
    }

    /// Whether its elements follow each other from the tensor's start.
    pub fn is_dense(&self) -> bool {
        let simple = self.simplified();
        self.offset == 0 && simple.strides.iter().all(|&stride| stride == 1) && simple.rank() <= 1
    }

    /// Whether its start, and every stride but the last, is whole words.
    pub fn has_aligned_rows(&self) -> bool {
        let outer = self.axes().rev().skip(1).filter(|&(count, _)| count > 1);
        outer.map(|(_, stride)| stride).chain([self.offset]).all(|at| self.is_words(at))
    }

    /// Whether DMA cannot read its rows, or the ends of them, as they are.
    pub fn has_odd_rows(&self) -> bool {
        !(self.has_aligned_rows() && self.is_words(self.inner::<1>().0[0]))
    }

    /// Whether so many elements are whole words.
    pub fn is_words(&self, elements: usize) -> bool {
        (elements * self.size()).is_multiple_of(4)
    }

    /// The bytes of each run of consecutive elements, apart from broadcasting.
    pub fn run_bytes(&self) -> usize {
        let last = self.compact().simplified().axes().next_back();
        last.filter(|&(_, stride)| stride == 1).map_or(1, |(count, _)| count) * self.size()
    }

    /// Axis `i` of the result is axis `order[i]`.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let pick = |all: &[usize]| order.iter().map(|&axis| all[axis]).collect();
        Self { shape: pick(&self.shape), strides: pick(&self.strides), ..self.clone() }
    }

    /// The axes from the longest stride to the shortest.
    pub fn storage_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        order.sort_by_key(|&axis| Reverse(self.strides[axis]));
        order
    }

    /// The view whose origin is at `index`, with the same shape.
    pub fn at(&self, index: &[usize]) -> Self {
        let skipped: usize = index.iter().zip(&self.strides).map(|(at, stride)| at * stride).sum();
        Self { offset: self.offset + skipped, ..self.clone() }
    }

    pub fn sliced(&self, start: &[usize], shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self.at(start) }
    }

    /// Repeats each axis of size 1 to the size that `shape` gives it.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let strides = self.axes().map(|(count, stride)| if count == 1 { 0 } else { stride });
        Self { shape: shape.to_vec(), strides: strides.collect(), ..self.clone() }
    }

    /// Without its repeats: each broadcast axis has size 1.
    pub fn compact(&self) -> Self {
        let shape = self.axes().map(|(count, stride)| if stride == 0 { 1 } else { count });
        Self { shape: shape.collect(), ..self.clone() }
    }

    /// With one more axis, before `axis`.
    pub fn with_axis(mut self, axis: usize, count: usize, stride: usize) -> Self {
        self.shape.insert(axis, count);
        self.strides.insert(axis, stride);
        self
    }

    /// The same elements in the same order, on the fewest axes. Views that agree are then equal.
    pub fn simplified(&self) -> Self {
        let mut axes: Vec<(usize, usize)> = Vec::new();
        for (count, stride) in self.axes().filter(|&(count, _)| count > 1) {
            match axes.last_mut() {
                Some(outer) if outer.1 == count * stride => *outer = (outer.0 * count, stride),
                _ => axes.push((count, stride)),
            }
        }
        let (shape, strides) = axes.into_iter().unzip();
        Self { shape, strides, ..self.clone() }
    }

    /// The same elements in the same order under `shape`, if strides can say that. An axis of size 1
    /// gets the stride that it would have if the axes inside it were dense.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut left: Vec<(usize, usize)> = self.simplified().axes().collect();
        let (mut strides, mut dense) = (vec![0; shape.len()], 1);
        for (axis, &count) in shape.iter().enumerate().rev() {
            strides[axis] = dense;
            if count > 1 {
                let (size, stride) = left.pop().filter(|(size, _)| size.is_multiple_of(count))?;
                left.extend((size > count).then_some((size / count, stride * count)));
                (strides[axis], dense) = (stride, stride * count);
            }
        }
        left.is_empty().then(|| Self { shape: shape.to_vec(), strides, ..self.clone() })
    }

    /// The same, under some shape whose last axes are `inner`.
    pub fn ending_in(&self, inner: &[usize]) -> Option<Self> {
        let each: usize = inner.iter().product();
        let mut outer = BTreeSet::new();
        for cut in self.cuts().filter(|&cut| cut > each) {
            outer.insert(cut.is_multiple_of(each).then_some(cut / each)?);
        }
        self.reshaped(&[&shape_with_cuts(self.elements() / each, &outer)?, inner].concat())
    }

    /// The sizes of the inner blocks after which its stride changes. Any shape that it can take
    /// has an axis start at each.
    pub fn cuts(&self) -> impl Iterator<Item = usize> + use<> {
        let shape = self.simplified().shape;
        (1..shape.len()).map(move |axis| shape[axis..].iter().product())
    }

    /// This view of a dense copy of `source`, as a view of `source`'s own tensor. Axes may be split.
    pub fn through(&self, source: &Self) -> Option<Self> {
        // An index into the copy is a number with one digit for each of these axes.
        let source = source.simplified();
        let weights = Self::dense(source.tensor, source.dtype, &source.shape).strides;
        let digit = |axis: usize| self.offset / weights[axis] % source.shape[axis];
        let mut highest: Vec<usize> = (0..source.rank()).map(digit).collect();
        let mut axes = Vec::new();
        for (mut count, mut stride) in self.simplified().axes().rev() {
            while count > 1 && stride > 0 {
                let axis = weights.iter().position(|&weight| weight <= stride)?;
                let step = stride.is_multiple_of(weights[axis]).then(|| stride / weights[axis])?;
                let part = count.min(source.shape[axis].div_ceil(step));
                highest[axis] += (part - 1) * step;
                // A carry into the next digit is no stride.
                if highest[axis] >= source.shape[axis] || part < 2 || !count.is_multiple_of(part) {
                    return None;
                }
                axes.push((part, step * source.strides[axis]));
                (count, stride) = (count / part, stride * part);
            }
            axes.extend((count > 1).then_some((count, 0)));
        }
        let (shape, strides) = axes.into_iter().rev().unzip();
        Some(Self { offset: source.locate(self.offset), shape, strides, ..source })
    }
}

/// The shape of so many elements that has an axis start at each cut, if they divide each other.
pub(crate) fn shape_with_cuts(elements: usize, cuts: &BTreeSet<usize>) -> Option<Vec<usize>> {
    let (mut shape, mut outer) = (Vec::new(), elements);
    for &cut in cuts.iter().rev().filter(|&&cut| 1 < cut && cut < elements) {
        shape.push(outer.is_multiple_of(cut).then_some(outer / cut)?);
        outer = cut;
    }
    shape.push(outer);
    Some(shape)
}

/// The order that undoes a permutation.
pub(crate) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse: Vec<usize> = (0..order.len()).collect();
    inverse.sort_by_key(|&axis| order[axis]);
    inverse
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::Work;

    fn places(view: &View) -> Vec<usize> {
        (0..view.elements()).map(|index| view.locate(index)).collect()
    }

    fn random_shape(random: &mut fastrand::Rng, mut elements: usize) -> Vec<usize> {
        let mut shape = Vec::new();
        for _ in 0..random.usize(..4) {
            let factors = (1..=elements).filter(|&factor| elements.is_multiple_of(factor));
            shape.extend(random.choice(factors.collect::<Vec<_>>()));
            elements /= shape[shape.len() - 1];
        }
        [shape, vec![elements]].concat()
    }

    /// Any transpose, slice and broadcast of a tensor with so many elements.
    fn random_view(random: &mut fastrand::Rng, elements: usize) -> View {
        let shape = random_shape(random, elements);
        let mut order: Vec<usize> = (0..shape.len()).collect();
        random.shuffle(&mut order);
        let tensor = Work::default().tensor("", DType::Int8, &shape);
        let view = View::dense(tensor, DType::Int8, &shape).permuted(&order);
        let cut = |&size: &usize| match random.usize(..4) {
            0 => (random.usize(..size), 1),
            1 => (size / 3, size - size / 3 - size / 4),
            _ => (0, size),
        };
        let (start, shape): (Vec<_>, Vec<_>) = view.shape.iter().map(cut).unzip();
        let wider = shape.iter().map(|&size| if size == 1 { random.usize(1..3) } else { size });
        view.sliced(&start, &shape).broadcast(&wider.collect::<Vec<_>>())
    }

    #[test]
    fn reshaping_and_composing_keep_every_element_in_its_place() {
        let (mut random, mut reshaped, mut composed) = (fastrand::Rng::with_seed(1), 0, 0);
        for _ in 0..2000 {
            let source = random_view(&mut random, 144);
            if let Some(view) = source.reshaped(&random_shape(&mut random, source.elements())) {
                assert_eq!(places(&view), places(&source), "{source:?}");
                reshaped += 1;
            }
            let reader = random_view(&mut random, source.elements());
            if let Some(view) = reader.through(&source) {
                let wanted = places(&reader).into_iter().map(|index| source.locate(index));
                assert_eq!(places(&view), wanted.collect::<Vec<_>>(), "{reader:?} {source:?}");
                composed += 1;
            }
        }
        assert!(reshaped > 800 && composed > 1000, "{reshaped} {composed}");
    }
}
