//! Runs the command in a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub struct Shell {
    folder: TempDir,
    /// A shell command that comes first, such as a `ulimit`.
    pub prelude: &'static str,
}

impl Shell {
    /// An empty folder, but for a link to `examples`.
    pub fn new() -> Self {
        Self::within(std::env::temp_dir())
    }

    pub fn within(parent: impl AsRef<Path>) -> Self {
        let shell = Self { folder: tempfile::tempdir_in(parent).unwrap(), prelude: "true" };
        shell.link("examples", repository().join("examples"));
        shell
    }

    /// Makes a symbolic link.
    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// The names in a folder, in order.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn output(&self, arguments: &str) -> Output {
        let script = format!("{} && exec \"$0\" {arguments}", self.prelude);
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_xdna-accel")]).current_dir(&self.folder);
        command.output().unwrap()
    }

    /// Runs `xdna-accel ARGUMENTS`. Returns its status, unless a signal ended it, and its messages.
    pub fn run(&self, arguments: &str) -> (Option<i32>, String) {
        let output = self.output(arguments);
        (output.status.code(), String::from_utf8_lossy(&output.stderr).into())
    }

    /// Runs `xdna-accel ARGUMENTS`, which must exit with `status` and say all of `words`: on
    /// standard error, if it fails. Returns all that it printed.
    #[track_caller]
    pub fn expect(&self, status: i32, arguments: &str, words: &[&str]) -> String {
        let output = self.output(arguments);
        assert!(status == 0 || output.stdout.is_empty(), "a failure printed results");
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{arguments}:\n{said}");
        for word in words {
            assert!(said.contains(word), "{arguments}: `{word}` is not in:\n{said}");
        }
        said
    }
}
