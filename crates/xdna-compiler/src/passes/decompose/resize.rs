//! RESIZE, one axis after the other: the lines or pixels that it reads are taken, and then blended.

use xdna_graph::{DType, Op, Resize, Sampling, Value};

use super::Decomposer;
use super::long::Long;
use crate::ir::view::View;

/// The two neighbours of each output, each with its weight.
type Neighbours = [(View, View); 2];

impl Decomposer<'_> {
    pub(super) fn resize(&mut self, resize: &Resize, image: &View, output: &View) -> View {
        let [down, across] = &resize.axes;
        if !resize.bilinear {
            // Pixels first: they are the short rows, and there are usually fewer of them then.
            return [(2, across), (1, down)].into_iter().fold(
                image.clone(),
                |image, (axis, sampling)| {
                    let nearest = |at| sampling.nearest(at, image.shape[axis]);
                    self.take(&image, axis, &Vec::from_iter((0..output.shape[axis]).map(nearest)))
                },
            );
        }
        let pixels = self.neighbours(image, 2, across, output);
        let wide = self.blend(&pixels, |_, x| x.clone());
        let lines = self.neighbours(&wide, 1, down, output);
        if output.dtype == DType::Int48 {
            let high = self.blend(&lines, |this, x| this.builder.shifted(x, -16));
            let low = self.blend(&lines, |this, x| this.builder.masked(x, 0xffff));
            return self.store_long(&Long { high, low });
        }
        let blended = self.blend(&lines, |_, x| x.clone());
        self.builder.cast(&blended, output.dtype)
    }

    fn neighbours(
        &mut self,
        image: &View,
        axis: usize,
        sampling: &Sampling,
        output: &View,
    ) -> Neighbours {
        let (dtype, unit) = match image.dtype.is_float() {
            true => (DType::Fp32, sampling.numerator as f64),
            false => (DType::Int32, 1.0),
        };
        let mut shape = [1; 4];
        shape[axis] = output.shape[axis];
        [0, 1].map(|side| {
            let neighbour = |at| sampling.neighbours(at, image.shape[axis])[side];
            let (indices, weights): (Vec<_>, Vec<_>) = (0..shape[axis]).map(neighbour).unzip();
            let taken = self.take(image, axis, &indices);
            let weights = Value::from_fn(dtype, &shape, |at| weights[at] as f64 / unit);
            (
                self.builder.apply(Op::Cast { to: dtype }, &[&taken], dtype),
                self.builder.constant(weights),
            )
        })
    }

    fn blend(&mut self, neighbours: &Neighbours, part: impl Fn(&mut Self, &View) -> View) -> View {
        let [a, b] = neighbours.each_ref().map(|(x, weights)| {
            let x = part(self, x);
            self.builder.map(Op::Mul { shift: 0 }, &[&x, weights])
        });
        self.builder.map(Op::Add, &[&a, &b])
    }
}
