//! The same models in plain FP64, a token at a time.

use xdna_checkpoint::{Checkpoint, Part, Quantize, VectorPart};

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The logits after each token.
pub fn logits(
    checkpoint: &Checkpoint,
    quantize: Option<Quantize>,
    tokens: &[u32],
) -> Vec<Vec<f64>> {
    let (config, widen) =
        (checkpoint.config(), |row: Vec<f32>| Vec::from_iter(row.into_iter().map(f64::from)));
    let vector = |part| checkpoint.vector(part).unwrap().map(widen);
    let times = |part, rows: &[Vec<f64>]| -> Vec<Vec<f64>> {
        let matrix = checkpoint.matrix(part, quantize).unwrap();
        let weights = Vec::from_iter((0..matrix.rows()).map(|row| widen(matrix.row(row).unwrap())));
        rows.iter().map(|x| weights.iter().map(|row| dot(row, x)).collect()).collect()
    };
    let norm = |part, mut rows: Vec<Vec<f64>>| {
        let Some(weights) = vector(part) else { return rows };
        for x in rows.iter_mut().flat_map(|row| row.chunks_mut(weights.len())) {
            let size = (dot(x, x) / x.len() as f64 + f64::from(config.epsilon)).sqrt();
            x.iter_mut().zip(&weights).for_each(|(x, weight)| *x *= weight / size);
        }
        rows
    };
    let add = |rows: &mut [Vec<f64>], more: Vec<Vec<f64>>| {
        rows.iter_mut().flatten().zip(more.into_iter().flatten()).for_each(|(x, more)| *x += more);
    };
    let size = config.head_size;
    let rotate = |mut rows: Vec<Vec<f64>>| {
        for (position, row) in rows.iter_mut().enumerate() {
            for head in row.chunks_mut(size) {
                for (at, frequency) in config.frequencies.iter().enumerate() {
                    let ((sine, cosine), x, y) =
                        ((position as f64 * frequency).sin_cos(), head[at], head[at + size / 2]);
                    (head[at], head[at + size / 2]) =
                        (x * cosine - y * sine, x * sine + y * cosine);
                }
            }
        }
        rows
    };
    let embedding = checkpoint.matrix(Part::Embedding, None).unwrap();
    let mut hidden =
        Vec::from_iter(tokens.iter().map(|&token| widen(embedding.row(token as usize).unwrap())));
    for layer in 0..config.layers {
        let normal = norm(VectorPart::AttentionNorm(layer), hidden.clone());
        let project = |part, bias| {
            let mut rows = times(part, &normal);
            add(&mut rows, vec![vector(bias).unwrap_or_default(); tokens.len()]);
            rows
        };
        let queries = rotate(norm(
            VectorPart::QueryNorm(layer),
            project(Part::Query(layer), VectorPart::QueryBias(layer)),
        ));
        let keys = rotate(norm(
            VectorPart::KeyNorm(layer),
            project(Part::Key(layer), VectorPart::KeyBias(layer)),
        ));
        let values = project(Part::Value(layer), VectorPart::ValueBias(layer));
        let attend = |(position, row): (usize, &Vec<f64>)| {
            let heads = row.chunks(size).enumerate().flat_map(|(head, query)| {
                let first = head / (config.heads / config.kv_heads) * size;
                let powers = Vec::from_iter(
                    keys[..=position]
                        .iter()
                        .map(|key| (dot(query, &key[first..]) / (size as f64).sqrt()).exp()),
                );
                let column = |at: usize| Vec::from_iter(values.iter().map(|value| value[at]));
                Vec::from_iter(
                    (first..first + size)
                        .map(|at| dot(&powers, &column(at)) / powers.iter().sum::<f64>()),
                )
            });
            heads.collect()
        };
        add(
            &mut hidden,
            times(Part::Output(layer), &Vec::from_iter(queries.iter().enumerate().map(attend))),
        );
        let normal = norm(VectorPart::FeedForwardNorm(layer), hidden.clone());
        let (gates, mut passed) =
            (times(Part::Gate(layer), &normal), times(Part::Up(layer), &normal));
        passed
            .iter_mut()
            .flatten()
            .zip(gates.iter().flatten())
            .for_each(|(x, gate)| *x *= gate / (1.0 + (-gate).exp()));
        add(&mut hidden, times(Part::Down(layer), &passed));
    }
    times(Part::Head, &norm(VectorPart::FinalNorm, hidden))
}
