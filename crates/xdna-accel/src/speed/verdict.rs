//! Whether one set of timings beats another, as far as their ranges can tell.

use std::fmt;

use serde_json::json;

/// The least, the median and the greatest of some timings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub(crate) least: f64,
    pub(crate) median: f64,
    pub(crate) most: f64,
}

impl Spread {
    /// Of at least one timing.
    pub(crate) fn of(timings: &[f64]) -> Self {
        let mut sorted = timings.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { least: sorted[0], median, most: sorted[last] }
    }

    pub(crate) fn to_json(self) -> serde_json::Value {
        json!({ "least": self.least, "median": self.median, "most": self.most })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Even the worst pairing reaches the threshold.
    Faster,
    /// Not even the best does.
    NotFaster,
    /// The pairings lie on both sides. The safe choice is the baseline.
    Withheld { median_reaches: bool },
}

/// A candidate against a baseline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Comparison {
    /// The baseline's time over the candidate's, in the worst pairing, by medians, and in the best.
    pub(crate) speed_up: Spread,
    pub(crate) verdict: Verdict,
    threshold: f64,
    single_run: bool,
}

impl Comparison {
    pub(crate) fn new(baseline: &[f64], candidate: &[f64], threshold: f64) -> Self {
        let (old, new) = (Spread::of(baseline), Spread::of(candidate));
        let speed_up = Spread {
            least: old.least / new.most,
            median: old.median / new.median,
            most: old.most / new.least,
        };
        let verdict = if speed_up.least >= threshold {
            Verdict::Faster
        } else if speed_up.most < threshold {
            Verdict::NotFaster
        } else {
            Verdict::Withheld { median_reaches: speed_up.median >= threshold }
        };
        Self {
            speed_up,
            verdict,
            threshold,
            single_run: baseline.len() == 1 && candidate.len() == 1,
        }
    }

    /// The verdict as a sentence.
    pub(crate) fn words(&self, baseline: &str, candidate: &str) -> impl fmt::Display {
        let (Spread { least, median, most }, threshold) = (self.speed_up, self.threshold);
        let range = match self.single_run {
            true => "one run each, so no range".to_owned(),
            false => format!("{least:.2} to {most:.2}"),
        };
        let verdict = match self.verdict {
            Verdict::Faster => "faster".to_owned(),
            Verdict::NotFaster => format!("under the threshold of {threshold}"),
            Verdict::Withheld { median_reaches } => format!(
                "no verdict, since the range straddles {threshold}; the median fell {} it, and the \
                 safe choice is {baseline}",
                if median_reaches { "at or above" } else { "below" }
            ),
        };
        format!("{candidate} has {median:.2} times the speed of {baseline} ({range}): {verdict}")
    }

    pub(crate) fn to_json(self) -> serde_json::Value {
        let verdict = match self.verdict {
            Verdict::Faster => "faster",
            Verdict::NotFaster => "not faster",
            Verdict::Withheld { .. } => "withheld",
        };
        json!({ "speed_up": self.speed_up.to_json(), "threshold": self.threshold, "verdict": verdict })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clear_cases_are_decided() {
        let comparison = Comparison::new(&[30.0, 20.0, 24.0], &[10.0, 5.0, 8.0], 1.5);
        assert_eq!(comparison.speed_up, Spread { least: 2.0, median: 3.0, most: 6.0 });
        assert_eq!(comparison.verdict, Verdict::Faster);
        assert_eq!(Comparison::new(&[10.0, 11.0], &[10.0, 12.0], 1.5).verdict, Verdict::NotFaster);
    }

    #[test]
    fn a_straddling_range_withholds_the_verdict_and_names_the_side_and_the_safe_choice() {
        for (baseline, median_reaches, side) in
            [(16.0, true, "at or above"), (14.5, false, "below")]
        {
            let comparison = Comparison::new(&[14.0, baseline, 17.0], &[10.0; 3], 1.5);
            assert_eq!(comparison.verdict, Verdict::Withheld { median_reaches });
            let words = comparison.words("old", "new").to_string();
            assert!(
                words.ends_with(&format!("fell {side} it, and the safe choice is old")),
                "{words}"
            );
        }
    }

    #[test]
    fn a_single_run_is_decided_and_says_that_it_has_no_range() {
        let comparison = Comparison::new(&[2.0], &[1.0], 1.5);
        assert_eq!(comparison.verdict, Verdict::Faster);
        assert!(comparison.words("old", "new").to_string().contains("no range"));
    }

    #[test]
    fn the_threshold_itself_counts_as_reached() {
        assert_eq!(Comparison::new(&[3.0, 4.0], &[2.0, 1.0], 1.5).verdict, Verdict::Faster);
        let only_the_best = Comparison::new(&[3.0, 2.0], &[2.0, 4.0], 1.5);
        assert_eq!(only_the_best.verdict, Verdict::Withheld { median_reaches: false });
    }
}
