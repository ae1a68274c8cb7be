//! A plan: compiler settings, tied to one graph, and the hash of the artifact that they gave.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use xdna_compiler::{Numerics, Options};
use xdna_graph::Graph;

use super::{digest, digest_of_parts};
use crate::files;
use crate::program::Settings;

const FORMAT: &str = "xdna-accel plan";
const VERSION: u64 = 1;
const MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) settings: Settings,
    graph: String,
    artifact: String,
}

impl Plan {
    pub(crate) fn new(graph: &Graph, settings: Settings, artifact: &[u8]) -> Self {
        Self { settings, graph: digest(&graph.to_tosa()), artifact: digest(artifact) }
    }

    /// Errors name the file.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read(path, MAX_BYTES)?).with_context(|| path.display().to_string())
    }

    pub(crate) fn ensure_graph(&self, graph: &Graph) -> Result<()> {
        ensure!(
            self.graph == digest(&graph.to_tosa()),
            "the plan is for another graph; run `tune` on this one"
        );
        Ok(())
    }

    /// Whether this is the artifact that was tuned.
    pub(crate) fn gave(&self, artifact: &[u8]) -> bool {
        self.artifact == digest(artifact)
    }

    /// A plan outlives the compiler that it was tuned with: only its speed is then in doubt.
    pub(crate) fn note_other_code(&self, file: &Path, artifact: &[&[u8]], remedy: &str) {
        if self.artifact != digest_of_parts(artifact) {
            log::warn!(
                "{}: the plan's settings apply, but the code differs from what was tuned, since \
                 the plan or the compiler has changed; to time it afresh, {remedy}",
                file.display()
            );
        }
    }

    /// Whether a search that starts from `default` may end at this plan.
    pub(crate) fn varies(&self, default: &Self) -> bool {
        let (mut settings, base) = (self.settings.clone(), &default.settings.options);
        (settings.options.products, settings.options.columns) = (base.products, base.columns);
        self.graph == default.graph
            && settings == default.settings
            && self.settings.options.columns <= base.columns
    }

    pub(crate) fn to_json(&self) -> Value {
        let Settings { options, fold } = &self.settings;
        let mut json = json!({
            "format": FORMAT,
            "version": VERSION,
            "graph_sha256": self.graph,
            "artifact_sha256": self.artifact,
            "numerics": options.numerics.to_string(),
            "columns": options.columns,
            "conservative": options.conservative,
            "fold": fold,
            "fuse": options.fuse,
            "epilogues": options.products.epilogues,
            "tile_rows": options.products.tile_rows,
            "crossed": options.products.crossed,
            "replay": options.products.replay,
        });
        // These keys are optional, and left out at their defaults.
        if let Some(shared_rows) = options.products.shared_rows {
            json["shared_rows"] = shared_rows.into();
        }
        if !options.products.sums_in_place {
            json["sums_in_place"] = false.into();
        }
        json
    }

    fn parse(file: &[u8]) -> Result<Self> {
        let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        let json: Value =
            serde_json::from_slice(text).context("this is not a plan, which is JSON in UTF-8")?;
        ensure!(json["format"] == FORMAT, "this is not a plan: its \"format\" is not \"{FORMAT}\"");
        let version = &json["version"];
        ensure!(
            *version == VERSION,
            "the plan has version {version}, and this release reads {VERSION}"
        );
        let mut options = Options::default();
        options.numerics = match &field::<String>(&json, "numerics")?[..] {
            "exact" => Numerics::Exact,
            "block-float" => Numerics::BlockFloat,
            "bf16" => Numerics::Bf16,
            other => bail!("\"numerics\" is {other:?}, not \"exact\", \"block-float\" or \"bf16\""),
        };
        options.columns = field(&json, "columns")?;
        options.conservative = field(&json, "conservative")?;
        options.fuse = field(&json, "fuse")?;
        options.products.epilogues = field(&json, "epilogues")?;
        options.products.tile_rows = field(&json, "tile_rows")?;
        options.products.crossed = field(&json, "crossed")?;
        options.products.replay = field(&json, "replay")?;
        options.products.shared_rows = optional(&json, "shared_rows")?;
        options.products.sums_in_place = optional(&json, "sums_in_place")?.unwrap_or(true);
        let settings = Settings { options, fold: field(&json, "fold")? };
        Ok(Self {
            settings,
            graph: field(&json, "graph_sha256")?,
            artifact: field(&json, "artifact_sha256")?,
        })
    }
}

fn field<T: serde::de::DeserializeOwned>(json: &Value, key: &str) -> Result<T> {
    let value = json.get(key).with_context(|| format!("the plan has no \"{key}\""))?;
    T::deserialize(value).with_context(|| format!("the plan's \"{key}\" is wrong"))
}

fn optional(json: &Value, key: &str) -> Result<Option<bool>> {
    json.get(key).map_or(Ok(None), |_| field(json, key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_of_version_1_opens_whole() {
        let sample = include_str!("../../tests/data/plan-v1.json");
        let plan = Plan::parse(sample.as_bytes()).unwrap();
        assert_eq!(plan.to_json(), serde_json::from_str::<Value>(sample).unwrap());
        let products = plan.settings.options.products;
        assert_eq!(
            (products.tile_rows, products.crossed, products.replay),
            (128, Some(true), None)
        );
        let from_windows = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
        assert_eq!(Plan::parse(from_windows.as_bytes()).unwrap(), plan);
    }

    #[test]
    fn optional_keys_are_kept() {
        let mut plan = Plan::parse(include_bytes!("../../tests/data/plan-v1.json")).unwrap();
        let products = &mut plan.settings.options.products;
        assert_eq!((products.shared_rows, products.sums_in_place), (None, true));
        (products.shared_rows, products.sums_in_place) = (Some(false), false);
        let mut json = plan.to_json();
        assert_eq!(Plan::parse(json.to_string().as_bytes()).unwrap(), plan);
        json["sums_in_place"] = 3.into();
        let error = Plan::parse(json.to_string().as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), "the plan's \"sums_in_place\" is wrong");
    }
}
