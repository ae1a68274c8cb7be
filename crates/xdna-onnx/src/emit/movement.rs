//! Operators that only move elements. One that would change nothing emits nothing.

use xdna_graph::limits::MAX_CONCAT_OPERANDS;
use xdna_graph::{Op, Value};

use super::{Data, Emitter, Tensor, broadcast, elements_of};
use crate::Element::{Bool, Int8, Int32};
use crate::error::{Result, require};

/// A list with one entry changed.
pub(crate) fn with<T: Clone>(list: &[T], at: usize, entry: T) -> Vec<T> {
    let mut list = list.to_vec();
    list[at] = entry;
    list
}

impl Emitter {
    fn moved(&self, op: Op, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        if elements_of(shape)? == 0 {
            Tensor::empty(x.element, shape)
        } else {
            self.op(op, &[x], x.element)
        }
    }

    pub fn reshape(&self, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        require!(
            elements_of(shape)? == x.elements(),
            "the shape {:?} cannot become {shape:?}",
            x.shape
        );
        match &x.data {
            _ if x.shape == shape => Ok(x.clone()),
            // Weights stay constants, whatever their size.
            &Data::Constant { ref value, is_clipped } => {
                let value = Value::new(value.dtype(), shape, value.bytes().clone())?;
                Ok(Tensor::new(x.element, shape, Data::Constant { value, is_clipped }))
            }
            _ => self.moved(Op::Reshape { shape: shape.into() }, x, shape),
        }
    }

    /// With dimensions of 1 in front.
    pub fn with_rank(&self, x: &Tensor, rank: usize) -> Result<Tensor> {
        require!(x.rank() <= rank, "an operand of shape {:?} has more than {rank} axes", x.shape);
        self.reshape(x, &[vec![1; rank - x.rank()], x.shape.clone()].concat())
    }

    /// Its elements as one axis of a tensor of this rank.
    pub fn along(&self, x: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
        require!(axis < rank, "a tensor of rank {rank} has no axis {axis}");
        self.reshape(x, &with(&vec![1; rank], axis, x.elements()))
    }

    pub fn transpose(&self, x: &Tensor, perms: &[usize]) -> Result<Tensor> {
        let is_whole = perms.len() == x.rank() && (0..x.rank()).all(|axis| perms.contains(&axis));
        require!(is_whole, "{perms:?} is not an order of {} axes", x.rank());
        if perms.is_sorted() {
            return Ok(x.clone());
        }
        let shape: Vec<usize> = perms.iter().map(|&axis| x.shape[axis]).collect();
        self.moved(Op::Transpose { perms: perms.into() }, x, &shape)
    }

    pub fn move_axis(&self, x: &Tensor, from: usize, to: usize) -> Result<Tensor> {
        require!(from.max(to) < x.rank(), "an operand of shape {:?} has too few axes", x.shape);
        let mut perms: Vec<usize> = (0..x.rank()).filter(|&axis| axis != from).collect();
        perms.insert(to, from);
        self.transpose(x, &perms)
    }

    pub fn slice(&self, x: &Tensor, axis: usize, start: usize, count: usize) -> Result<Tensor> {
        let fits = x.shape.get(axis).is_some_and(|&size| start + count <= size);
        require!(
            fits,
            "the shape {:?} has no {count} elements from {start} on axis {axis}",
            x.shape
        );
        if count == x.shape[axis] {
            return Ok(x.clone());
        }
        let (start, size) = (with(&vec![0; x.rank()], axis, start), with(&x.shape, axis, count));
        self.moved(Op::Slice { start, size: size.clone() }, x, &size)
    }

    /// `count` elements that are `step` apart.
    pub fn strided(
        &self,
        x: &Tensor,
        axis: usize,
        start: usize,
        count: usize,
        step: usize,
    ) -> Result<Tensor> {
        if count <= 1 || step == 1 {
            return self.slice(x, axis, start, count);
        }
        let ([outer, size, inner], span) = (x.around(axis), count * step);
        // Whole steps, which start early if that spares padding.
        let early = (start + span).saturating_sub(size).min(start);
        let present = span.min(size - (start - early));
        let whole = self.pad(
            &self.slice(x, axis, start - early, present)?,
            axis,
            [0, span - present],
            0.0,
        )?;
        let steps = self.reshape(&whole, &[outer, count, step, inner])?;
        self.reshape(&self.slice(&steps, 2, early, 1)?, &with(&x.shape, axis, count))
    }

    pub fn reverse(&self, x: &Tensor, axis: usize) -> Result<Tensor> {
        self.moved(Op::Reverse { axis }, x, &x.shape)
    }

    pub fn pad(
        &self,
        x: &Tensor,
        axis: usize,
        [before, after]: [usize; 2],
        number: f64,
    ) -> Result<Tensor> {
        let shape = with(&x.shape, axis, x.shape[axis] + before + after);
        if shape == x.shape {
            return Ok(x.clone());
        } else if x.elements() == 0 {
            return self.expand(&x.like(number), &shape);
        }
        let bits = x.element.stored().encode(number - x.element.offset());
        self.moved(
            Op::Pad { padding: with(&vec![[0; 2]; x.rank()], axis, [before, after]), bits },
            x,
            &shape,
        )
    }

    pub fn tile(&self, x: &Tensor, multiples: &[usize]) -> Result<Tensor> {
        require!(
            multiples.len() == x.rank(),
            "{multiples:?} is not one number for each of {} axes",
            x.rank()
        );
        let shape: Vec<usize> = x
            .shape
            .iter()
            .zip(multiples)
            .map(|(size, times)| size.saturating_mul(*times))
            .collect();
        if shape == x.shape {
            Ok(x.clone())
        } else {
            self.moved(Op::Tile { multiples: multiples.into() }, x, &shape)
        }
    }

    /// Broadcast to at least this shape.
    pub fn expand(&self, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let shape = broadcast(&[&x.shape, shape])?;
        let x = self.with_rank(x, shape.len())?;
        let times = |(&own, &size): (&usize, &usize)| if own == size { 1 } else { size };
        self.tile(&x, &Vec::from_iter(x.shape.iter().zip(&shape).map(times)))
    }

    pub fn concat(&self, parts: &[Tensor], axis: usize) -> Result<Tensor> {
        require!(!parts.is_empty(), "it has nothing to join");
        let element = parts[0].element;
        require!(parts.iter().all(|part| part.element == element), "its operands differ in type");
        match Vec::from_iter(parts.iter().filter(|part| part.elements() > 0))[..] {
            [] => {
                let size = parts.iter().filter_map(|part| part.shape.get(axis)).sum();
                require!(axis < parts[0].rank(), "its operands have no axis {axis}");
                Tensor::empty(element, &with(&parts[0].shape, axis, size))
            }
            [only] => Ok(only.clone()),
            ref all if all.len() <= MAX_CONCAT_OPERANDS => {
                self.op(Op::Concat { axis }, all, element)
            }
            _ => {
                let groups =
                    parts.chunks(MAX_CONCAT_OPERANDS).map(|group| self.concat(group, axis));
                self.concat(&groups.collect::<Result<Vec<_>>>()?, axis)
            }
        }
    }

    /// The rows of `[N, K, C]` that indices `[N, W]` name, or with `new` those rows replaced.
    pub fn rows(&self, x: &Tensor, indices: &Tensor, new: Option<&Tensor>) -> Result<Tensor> {
        if x.element == Bool {
            let new = new.map(|new| self.cast(new, Int8)).transpose()?;
            return self.cast(&self.rows(&self.cast(x, Int8)?, indices, new.as_ref())?, Bool);
        }
        let indices = self.cast(indices, Int32)?;
        match new {
            Some(new) => self.op(Op::Scatter, &[x, &indices, new], x.element),
            None => self.op(Op::Gather, &[x, &indices], x.element),
        }
    }

    /// The elements at these places along an axis. None is negative.
    pub fn gather(&self, x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
        let ([outer, size, inner], count) = (x.around(axis), indices.elements());
        let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
        if elements_of(&shape)? == 0 {
            return Tensor::empty(x.element, &shape);
        }
        if let Some(places) = self
            .known(indices)
            .filter(|places| places.windows(2).all(|pair| pair[0] + 1.0 == pair[1]))
        {
            return self.reshape(&self.slice(x, axis, places[0] as usize, count)?, &shape);
        }
        let indices = self.expand(&self.reshape(indices, &[1, count])?, &[outer, count])?;
        self.reshape(&self.rows(&self.reshape(x, &[outer, size, inner])?, &indices, None)?, &shape)
    }

    /// The same for `count` places that are known.
    pub fn pick(
        &self,
        x: &Tensor,
        axis: usize,
        count: usize,
        place: impl Fn(usize) -> usize,
    ) -> Result<Tensor> {
        self.gather(x, axis, &self.table(Int32, &[count], |at| place(at) as f64)?)
    }
}
