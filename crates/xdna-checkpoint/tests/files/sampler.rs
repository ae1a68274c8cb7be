use xdna_checkpoint::Sampler;

use crate::refused;

fn draws(temperature: f32, top_p: f32, seed: u64, logits: &[f32]) -> Vec<u32> {
    let mut sampler = Sampler::new(temperature, top_p, seed).unwrap();
    (0..10_000).map(|_| sampler.sample(logits)).collect()
}

#[test]
fn draws_follow_the_probabilities() {
    let logits = [0.1, 0.4, f32::NAN, 0.2, 0.3].map(f32::ln);
    for (temperature, top_p, weights) in [
        (0.0, 1.0, [0, 1, 0, 0, 0]),
        (1e-40, 1.0, [0, 1, 0, 0, 0]),
        (1.0, 1.0, [1, 4, 0, 2, 3]),
        (0.5, 1.0, [1, 16, 0, 4, 9]),
        (1.0, 0.75, [0, 4, 0, 2, 3]),
        (1.0, 0.65, [0, 4, 0, 0, 3]),
        (1.0, 1e-9, [0, 1, 0, 0, 0]),
    ] {
        let draws = draws(temperature, top_p, 0, &logits);
        for (token, weight) in (0..).zip(weights) {
            let count = draws.iter().filter(|&&drawn| drawn == token).count();
            let expected = draws.len() * weight / weights.iter().sum::<usize>();
            assert!(count.abs_diff(expected) <= expected / 10, "{count} of {token}, {weights:?}");
        }
    }
}

#[test]
fn the_seed_decides() {
    let [first, again, other] = [1, 1, 2].map(|seed| draws(1.0, 0.9, seed, &[0.0; 20]));
    assert!(first == again && first != other);
}

#[test]
fn logits_that_are_not_finite_still_give_a_token() {
    let mut sampler = Sampler::new(1.0, 0.5, 0).unwrap();
    let logits = [&[][..], &[f32::NAN; 2], &[f32::NEG_INFINITY; 2], &[1.0, f32::INFINITY]];
    assert_eq!(logits.map(|logits| sampler.sample(logits)), [0, 0, 0, 1]);
}

#[test]
fn bad_settings_are_refused() {
    for temperature in [-1.0, f32::NAN, f32::INFINITY] {
        refused(Sampler::new(temperature, 1.0, 0), "temperature");
    }
    for top_p in [0.0, 1.5, f32::NAN] {
        refused(Sampler::new(1.0, top_p, 0), "top-p");
    }
}
