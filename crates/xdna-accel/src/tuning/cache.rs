//! The folder of tuned plans. Each is one file, named by the hash of all that went into it.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use xdna_compiler::Options;

use super::Plan;
use crate::files::Outputs;

/// A folder to keep plans under, or `off`.
const SETTING: &str = "XDNA_ACCEL_CACHE";
/// A folder that `tune` filled has no folders in it, and far fewer files.
const MAX_DEPTH: usize = 2;
const MAX_ENTRIES: usize = 10_000;

pub(crate) struct Cache {
    pub(crate) folder: PathBuf,
}

impl Cache {
    /// The cache, or why there is none.
    pub(crate) fn locate() -> Result<Self, String> {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user = || path("XDG_CACHE_HOME").filter(|path| path.is_absolute());
        let root = match path(SETTING) {
            Some(path) if path == Path::new("off") => return Err(format!("{SETTING} is off")),
            Some(path) => path,
            None => {
                let home = || Some(path("HOME")?.join(".cache"));
                user()
                    .or_else(home)
                    .ok_or(format!("neither HOME nor {SETTING} is set"))?
                    .join("xdna-accel")
            }
        };
        Ok(Self { folder: root.join("plans") })
    }

    fn file(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{key}.json"))
    }

    /// The plan under a key, if it `compile`s. A damaged one is ignored, with a warning.
    pub(crate) fn get(
        &self,
        key: &str,
        default: &Plan,
        compile: impl Fn(&Options) -> Result<Vec<u8>>,
    ) -> Option<Plan> {
        let file = Some(self.file(key)).filter(|file| file.exists())?;
        let checked = |plan: Plan| {
            let name = file.display();
            ensure!(plan.varies(default), "{name}: it is for another graph or other options");
            let artifact = compile(&plan.settings.options).with_context(|| name.to_string())?;
            plan.note_other_code(&file, &[&artifact], "run `xdna-accel cache clear`");
            Ok(plan)
        };
        Plan::read(&file)
            .and_then(checked)
            .inspect_err(|error| log::warn!("ignored a cached plan: {error:#}"))
            .ok()
    }

    /// What was picked for this graph with another compiler. Its key cannot be made again, and a
    /// plan does not say on which device it won, so these settings open a search and do not end it.
    pub(crate) fn earlier_picks(
        &self,
        default: &Plan,
        compile: impl Fn(&Options) -> Result<Vec<u8>>,
    ) -> Vec<Options> {
        let mut files = self.plans().unwrap_or_default();
        files.sort();
        let pick = |(file, _): (PathBuf, u64)| {
            let plan = Plan::read(&file).ok().filter(|plan| plan.varies(default))?;
            compile(&plan.settings.options).ok().filter(|artifact| !plan.gave(artifact))?;
            log::info!(
                "{}: the code differs from what was tuned, so its settings are timed again",
                file.display()
            );
            Some(plan.settings.options)
        };
        files.into_iter().filter_map(pick).collect()
    }

    /// A plan that cannot be kept is still good, so a failure is only a warning. `outputs` says
    /// which files to spare.
    pub(crate) fn put(&self, key: &str, plan: &Plan, mut outputs: Outputs) {
        outputs.add_json(self.file(key), &plan.to_json());
        if let Err(error) = outputs.commit() {
            log::warn!("the plan was not cached: {error:#}");
        }
    }

    /// Each plan's file and size. Links are not followed, and other files are not ours.
    pub(crate) fn plans(&self) -> Result<Vec<(PathBuf, u64)>> {
        let (mut plans, mut seen, mut folders) = (Vec::new(), 0, vec![(self.folder.clone(), 0)]);
        let implausible =
            |how| format!("{}: this is too {how} to be a cache of plans", self.folder.display());
        while let Some((folder, depth)) = folders.pop() {
            ensure!(depth <= MAX_DEPTH, implausible("deep"));
            let entries = match fs::read_dir(&folder) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                entries => entries.with_context(|| folder.display().to_string())?,
            };
            for entry in entries {
                seen += 1;
                ensure!(seen <= MAX_ENTRIES, implausible("wide"));
                let entry = entry.with_context(|| folder.display().to_string())?;
                let (path, about) = (entry.path(), entry.metadata()?);
                if about.is_dir() {
                    folders.push((path, depth + 1));
                } else if depth == 0 && about.is_file() && is_plan(&path) {
                    plans.push((path, about.len()));
                }
            }
        }
        Ok(plans)
    }
}

fn is_plan(path: &Path) -> bool {
    let key = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json"));
    key.is_some_and(|key| key.len() == 64 && key.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
