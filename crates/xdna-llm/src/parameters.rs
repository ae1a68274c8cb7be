//! A model's matrices and vectors, as its graphs name them.

use xdna_array::packing::{self, Packing, SIDE};
use xdna_checkpoint::{Checkpoint, Codes, Matrix, Part, Quantize, Storage, VectorPart};

use crate::Result;

pub(crate) struct Parameters {
    pub layers: Vec<Layer>,
    pub norm: Vector,
    pub head: Projection,
}

pub(crate) struct Layer {
    pub attention_norm: Vector,
    /// Gives the queries, the keys and the values, side by side.
    pub attention: Projection,
    pub bias: Option<Vector>,
    /// Of each query's head, and of each key's.
    pub head_norms: Option<[Vector; 2]>,
    pub output: Projection,
    pub feed_forward_norm: Vector,
    /// Gives the gates, and then what they multiply.
    pub gated: Projection,
    pub down: Projection,
}

/// Products of one row, whose results lie side by side.
pub(crate) type Projection = Vec<Linear>;

/// Matrices of one storage, one below the other.
pub(crate) struct Linear {
    pub name: String,
    pub parts: Vec<Matrix>,
}

pub(crate) struct Vector {
    pub name: String,
    pub values: Vec<f32>,
}

impl Parameters {
    /// It reads only the vectors.
    pub fn of(checkpoint: &Checkpoint, quantize: Option<Quantize>) -> Result<Self> {
        let projection = |name: String, parts: &[Part]| -> Result<Projection> {
            let matrices = parts.iter().map(|&part| checkpoint.matrix(part, quantize));
            let matrices = matrices.collect::<std::result::Result<Vec<_>, _>>()?;
            let alike = matrices.chunk_by(|a, b| a.storage() == b.storage()).enumerate();
            Ok(alike
                .map(|(at, parts)| Linear { name: format!("{name}.{at}"), parts: parts.to_vec() })
                .collect())
        };
        // The graph sums the squares, and leaves their number to these.
        let norm = |name: String, part| -> Result<Vector> {
            let mut values = checkpoint.vector(part)?.unwrap_or_default();
            let root = (values.len() as f32).sqrt();
            values.iter_mut().for_each(|value| *value *= root);
            Ok(Vector { name, values })
        };
        let layer = |at: usize| {
            let name = |part: &str| format!("layer.{at}.{part}");
            let mut bias = Vector { name: name("bias"), values: Vec::new() };
            for part in
                [VectorPart::QueryBias(at), VectorPart::KeyBias(at), VectorPart::ValueBias(at)]
            {
                bias.values.extend(checkpoint.vector(part)?.unwrap_or_default());
            }
            let head_norms = [
                norm(name("query_norm"), VectorPart::QueryNorm(at))?,
                norm(name("key_norm"), VectorPart::KeyNorm(at))?,
            ];
            Ok(Layer {
                attention_norm: norm(name("attention_norm"), VectorPart::AttentionNorm(at))?,
                attention: projection(
                    name("attention"),
                    &[Part::Query(at), Part::Key(at), Part::Value(at)],
                )?,
                bias: Some(bias).filter(|bias| !bias.values.is_empty()),
                head_norms: Some(head_norms).filter(|[query, _]| !query.values.is_empty()),
                output: projection(name("output"), &[Part::Output(at)])?,
                feed_forward_norm: norm(
                    name("feed_forward_norm"),
                    VectorPart::FeedForwardNorm(at),
                )?,
                gated: projection(name("gated"), &[Part::Gate(at), Part::Up(at)])?,
                down: projection(name("down"), &[Part::Down(at)])?,
            })
        };
        Ok(Self {
            layers: (0..checkpoint.config().layers).map(layer).collect::<Result<_>>()?,
            norm: norm("norm".into(), VectorPart::FinalNorm)?,
            head: projection("head".into(), &[Part::Head])?,
        })
    }

    /// The head's come first.
    pub fn linears(&self) -> impl Iterator<Item = &Linear> {
        let layers = self
            .layers
            .iter()
            .flat_map(|layer| [&layer.attention, &layer.output, &layer.gated, &layer.down]);
        [&self.head].into_iter().chain(layers).flatten()
    }

    pub fn vectors(&self) -> impl Iterator<Item = &Vector> {
        let layers = self.layers.iter().flat_map(|layer| {
            [&layer.attention_norm, &layer.feed_forward_norm]
                .into_iter()
                .chain(&layer.bias)
                .chain(layer.head_norms.iter().flatten())
        });
        layers.chain([&self.norm])
    }

    /// The name and the bytes of each, as the device holds it.
    pub fn sizes(&self) -> impl Iterator<Item = (String, usize)> {
        let linears = self.linears().flat_map(|linear| {
            let scales = linear.row_scales().map(|name| (name, 2 * linear.packing().columns));
            [(linear.name.clone(), linear.packing().bytes())].into_iter().chain(scales)
        });
        linears.chain(self.vectors().map(|vector| (vector.name.clone(), 2 * vector.values.len())))
    }
}

impl Linear {
    pub fn storage(&self) -> Storage {
        self.parts[0].storage()
    }

    /// The name of the vector that its results are multiplied by, if there is one.
    pub fn row_scales(&self) -> Option<String> {
        self.storage().has_row_scales.then(|| format!("{}.row_scales", self.name))
    }

    pub fn packing(&self) -> Packing {
        let Storage { codes, group, has_minima, .. } = self.storage();
        let codes = match codes {
            Codes::Bf16 => packing::Codes::Bf16,
            Codes::Fp8E4M3 => packing::Codes::Fp8E4M3,
            Codes::Fp8E5M2 => packing::Codes::Fp8E5M2,
            Codes::Integers { lowest, highest } => {
                packing::Codes::Integers { lowest, highest, zero_point: 0 }
            }
        };
        let (depth, columns) = (self.parts[0].columns(), self.parts.iter().map(Matrix::rows).sum());
        Packing {
            depth,
            columns,
            codes,
            group: group.unwrap_or(SIDE),
            factors: [false, group.is_some(), has_minima],
        }
    }
}
