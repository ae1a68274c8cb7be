//! `plan` for a language model, from the sizes in its files alone.

use anyhow::{Result, ensure};
use serde_json::json;
use xdna_llm::{Checkpoint, Footprint, Options, Quantize};

use super::Args;
use crate::files::Outputs;
use crate::program::CompileArgs;
use crate::terminal::{say, size};

/// What DDR gives (measured: hipfire).
const DDR_BYTES_A_SECOND: f64 = 55e9;

pub(super) fn run(args: &Args) -> Result<()> {
    ensure!(
        args.compile == CompileArgs::default(),
        "a language model takes none of the compiler's options"
    );
    let checkpoint = Checkpoint::open(&args.graph)?;
    let mut outputs = Outputs::sparing(checkpoint.files());
    outputs.check(&args.report)?;
    let footprint = |quantize| {
        let mut options = Options::default();
        (options.quantize, options.context) = (quantize, args.context);
        Footprint::of(&checkpoint, &options)
    };
    let mut variants = vec![(None, footprint(None)?)];
    // Weights that are narrow already cannot be rounded again.
    variants.extend(
        [Quantize::Int8, Quantize::Fp8, Quantize::Int4]
            .into_iter()
            .filter_map(|quantize| Some((Some(quantize), footprint(Some(quantize)).ok()?))),
    );

    say!(
        "DDR for a context of {} tokens, and the least time that reading the weights for a token takes",
        variants[0].1.context
    );
    say!("{:9} {:12} {:12} {:12} fits", "weights", "size", "with cache", "floor");
    let (mut rows, mut choice) = (Vec::new(), None);
    for (quantize, footprint) in variants {
        let name =
            quantize.map_or("as given".into(), |quantize| quantize.to_string().to_uppercase());
        let (bytes, fits, seconds) = (
            footprint.bytes(),
            args.fits(footprint.bytes()),
            footprint.weight_bytes as f64 / DDR_BYTES_A_SECOND,
        );
        let floor = format!("{:.1} ms", 1e3 * seconds);
        say!(
            "{name:9} {:12} {:12} {floor:12} {}",
            size(footprint.weight_bytes),
            size(bytes),
            if fits { "yes" } else { "no" }
        );
        rows.push(json!({
            "weights": name, "as_given": quantize.is_none(), "fits": fits, "context": footprint.context,
            "weight_bytes": footprint.weight_bytes, "cache_bytes": footprint.cache_bytes, "floor_seconds_per_token": seconds,
        }));
        let how = quantize.map_or("the model has it already".into(), |quantize| {
            format!("give `generate` --quantize {quantize}")
        });
        choice = choice.or(fits.then_some((name, bytes, how)));
    }
    let choice = choice.as_ref().map(|(name, bytes, how)| (&name[..], *bytes, &how[..]));
    if let Some(path) = &args.report {
        outputs.add_json(path, &args.report(&rows, choice.map(|(name, ..)| name)));
    }
    args.conclude(choice);
    outputs.commit()
}
