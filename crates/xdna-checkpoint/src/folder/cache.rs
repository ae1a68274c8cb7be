//! Finds a model in the cache that Hugging Face's tools fill.

use std::env;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::source::read_text;

/// The folder of the model's main branch.
pub fn cached(model: &Path) -> Result<PathBuf, Error> {
    let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(Into::into);
    find(model, &root(variable))
}

fn root(variable: impl Fn(&str) -> Option<PathBuf>) -> PathBuf {
    let home = variable("HOME").or_else(env::home_dir).unwrap_or_default();
    let root = variable("HF_HUB_CACHE")
        .or_else(|| Some(variable("HF_HOME")?.join("hub")))
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("huggingface/hub")))
        .unwrap_or_else(|| "~/.cache/huggingface/hub".into());
    root.strip_prefix("~").map_or_else(|_| root.clone(), |rest| home.join(rest))
}

fn find(model: &Path, root: &Path) -> Result<PathBuf, Error> {
    let name = model.to_str().unwrap_or_default();
    let words: Vec<_> = name.split('/').collect();
    if words.len() > 2 || !words.iter().all(|word| is_word(word)) || name.ends_with(".gguf") {
        return Err(Error::at(model, "no such file or folder"));
    }
    let repository = root.join(format!("models--{}", words.join("--")));
    let revision = read_text(&repository.join("refs/main"))?.unwrap_or_default();
    let snapshot = repository.join("snapshots").join(revision.trim());
    if is_word(revision.trim()) && snapshot.is_dir() {
        return Ok(snapshot);
    }
    let cause = format!(
        "no such file or folder, nor a model in the Hugging Face cache at {}; \
         to download one, run `hf download {name}`",
        root.display()
    );
    Err(Error::at(model, cause))
}

fn is_word(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn variables_choose_the_cache_in_order() {
        let names = ["HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME"];
        let ends = ["", "hub", "huggingface/hub", ".cache/huggingface/hub"];
        for first in 0..4 {
            let root = root(|name| names[first..].contains(&name).then(|| name.into()));
            assert_eq!(root, Path::new(names[first]).join(ends[first]));
        }
    }

    #[test]
    fn a_name_leads_to_the_main_branch() {
        let root = tempfile::tempdir().unwrap();
        let find = || find("org/model".as_ref(), root.path());
        assert!(find().unwrap_err().to_string().contains("hf download org/model"));
        let repository = root.path().join("models--org--model");
        for folder in ["refs", "snapshots/abc"] {
            fs::create_dir_all(repository.join(folder)).unwrap();
        }
        fs::write(repository.join("refs/main"), "abc\n").unwrap();
        assert_eq!(find(), Ok(repository.join("snapshots/abc")));
        fs::write(repository.join("refs/main"), "..").unwrap();
        assert!(find().is_err());
    }
}
