//! What `bench` and `tune` share: checked timings, the limit that they are held to, and verdicts.

mod floor;
mod timing;
mod verdict;

pub(crate) use floor::{Floor, Multiplier};
pub(crate) use timing::{Job, Timing};
pub(crate) use verdict::{Comparison, Spread, Verdict};

#[derive(clap::Args)]
pub(crate) struct RepeatArgs {
    /// How often to run each. The simulator keeps its plain timing for the first run, and varies it
    /// by a new seed for each of the others
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub(crate) reps: u16,
    /// The speed-up that counts as faster
    #[arg(long, value_name = "RATIO", default_value_t = 1.02, value_parser = ratio)]
    pub(crate) threshold: f64,
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    let ratio = text.parse().ok().filter(|ratio: &f64| ratio.is_finite() && *ratio >= 1.0);
    ratio.ok_or("a ratio is a number of at least 1, such as 1.05")
}
