//! Files of other people's repositories, read from a folder of clones and never copied.

use std::path::PathBuf;
use std::process::Command;

const VARIABLE: &str = "XDNA_VENDOR_CLONES";

/// One directory of a repository, at one commit.
pub struct Source {
    clone: PathBuf,
    prefix: String,
}

impl Source {
    /// Finds `OWNER/NAME` in the folder of clones. It fails without it, so its callers are
    /// `#[ignore]`d.
    pub fn find(repository: &str, commit: &str, directory: &str) -> Self {
        let Some(folder) = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty()) else {
            panic!("set {VARIABLE} to a folder with a clone of https://github.com/{repository}");
        };
        let (joined, name) = (repository.replace('/', "+"), repository.split_once('/').unwrap().1);
        let layouts = [
            format!("{joined}/repo"),
            joined,
            repository.into(),
            name.into(),
            format!("{name}.git"),
        ];
        let mut places = layouts.iter().map(|layout| PathBuf::from(&folder).join(layout));
        let clone = places.find(|place| place.join("HEAD").exists() || place.join(".git").exists());
        let clone = clone.unwrap_or_else(|| {
            panic!("{} lacks a clone of https://github.com/{repository}", folder.display())
        });
        Self { clone, prefix: format!("{commit}:{directory}/") }
    }

    /// The bytes of a file. For a directory, its names, one to a line.
    pub fn read(&self, file: &str) -> Vec<u8> {
        let object = format!("{}{file}", self.prefix);
        let mut git = Command::new("git");
        let output = git.arg("-C").arg(&self.clone).args(["show", &object]).output();
        let output = output.expect("git runs");
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{} lacks {object}: {error}", self.clone.display());
        output.stdout
    }

    pub fn text(&self, file: &str) -> String {
        String::from_utf8(self.read(file)).expect("the file is text")
    }
}
