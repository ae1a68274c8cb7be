use crate::Error;

/// Picks the next token from logits. The same seed gives the same picks.
#[derive(Clone, Debug)]
pub struct Sampler {
    temperature: f32,
    top_p: f32,
    random: fastrand::Rng,
    /// Tokens and their weights, kept for its memory.
    candidates: Vec<(u32, f32)>,
}

impl Sampler {
    /// A temperature of 0 is greedy. Otherwise a token is drawn from the fewest likeliest tokens
    /// whose probabilities add up to `top_p`.
    pub fn new(temperature: f32, top_p: f32, seed: u64) -> Result<Self, Error> {
        if !(0.0..f32::INFINITY).contains(&temperature) {
            return Err(Error(format!("the temperature must be 0 or more, not {temperature}")));
        }
        if !(top_p > 0.0 && top_p <= 1.0) {
            return Err(Error(format!("top-p must be above 0 and at most 1, not {top_p}")));
        }
        let random = fastrand::Rng::with_seed(seed);
        Ok(Self { temperature, top_p, random, candidates: Vec::new() })
    }

    /// The index of a logit. NaN counts as minus infinity; if nothing is above that, it gives 0.
    pub fn sample(&mut self, logits: &[f32]) -> u32 {
        let better = |best: (u32, f32), next: (u32, f32)| if next.1 > best.1 { next } else { best };
        let tokens = (0..).zip(logits.iter().copied());
        let (best, highest) = tokens.clone().fold((0, f32::NEG_INFINITY), better);
        if self.temperature == 0.0 || highest.is_infinite() {
            return best;
        }
        let weigh =
            |(token, logit): (u32, f32)| (token, ((logit - highest) / self.temperature).exp());
        self.candidates.clear();
        self.candidates.extend(tokens.map(weigh).filter(|&(_, weight)| weight > 0.0));
        if self.top_p < 1.0 {
            self.keep_likeliest();
        }
        let mut left = self.random.f64() * total(&self.candidates);
        let drawn = self.candidates.iter().find(|&&(_, weight)| {
            left -= f64::from(weight);
            left < 0.0
        });
        drawn.map_or(best, |&(token, _)| token)
    }

    /// Bisects for the edge of the nucleus, which is quicker than sorting the vocabulary.
    fn keep_likeliest(&mut self) {
        let mut wanted = f64::from(self.top_p) * total(&self.candidates);
        let (mut kept, mut end) = (0, self.candidates.len());
        while end - kept > 1 {
            let (open, half) = (&mut self.candidates[kept..end], (end - kept) / 2);
            open.select_nth_unstable_by(half, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
            let mass = total(&open[..half]);
            if mass >= wanted {
                end = kept + half;
            } else {
                (kept, wanted) = (kept + half, wanted - mass);
            }
        }
        self.candidates.truncate(end);
        // The order that selection leaves may change with the standard library.
        self.candidates.sort_unstable_by_key(|&(token, _)| token);
    }
}

fn total(candidates: &[(u32, f32)]) -> f64 {
    candidates.iter().map(|&(_, weight)| f64::from(weight)).sum()
}
