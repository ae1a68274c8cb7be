//! A running `xdna-accel serve`, and what it holds.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use xdna_array::artifact::Artifact;
use xdna_guest::{Image, Wait};

use crate::{Driver, eventually};

/// A device process on the simulator, with a socket of its own. It is killed on drop.
pub struct Serve {
    child: Child,
    folder: TempDir,
    /// Where it listens.
    pub socket: PathBuf,
}

impl Serve {
    /// Starts `program serve` with these further arguments, and waits until it listens.
    pub fn start(program: impl AsRef<Path>, arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let child = Command::new(program.as_ref())
            .args(["serve", "--device", "sim", "--socket"])
            .arg(&socket)
            .args(arguments)
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let mut serve = Self { child, folder, socket };
        eventually("the device listens", || {
            assert!(serve.child.try_wait().unwrap().is_none(), "it exited: {}", serve.log());
            serve.log().contains("listening")
        });
        serve
    }

    /// What it has logged so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Sends SIGTERM, and waits for the exit.
    pub fn terminate(&mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        eventually("the device exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }

    /// The processes that it has started, and those that they have.
    pub fn descendants(&self) -> [Vec<u32>; 2] {
        let children = |pid: &u32| {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            let lists = String::from_iter(
                threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))),
            );
            Vec::from_iter(lists.split_whitespace().map(|pid| pid.parse::<u32>().unwrap()))
        };
        let first = children(&self.child.id());
        let second = first.iter().flat_map(children).collect();
        [first, second]
    }

    /// A field of its `/proc` status that is given in kB, in bytes.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let line = status.lines().find(|line| line.split(':').next() == Some(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }

    /// How many file descriptors and how many mappings of guest memory it has.
    pub fn handles(&self) -> (usize, usize) {
        let maps = fs::read_to_string(self.proc("maps")).unwrap();
        (fs::read_dir(self.proc("fd")).unwrap().count(), maps.matches("test-guest").count())
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the device's log:\n{}", self.log());
        }
    }
}

/// Sends at least `commands` commands that load, run, check and release a small program.
pub fn churn<W: Wait>(driver: &mut Driver<W>, commands: u32) {
    const TRANSFERS: u32 = 45;
    let artifact = Artifact::loopback(64).unwrap().to_bytes().unwrap();
    // A round has nine commands besides its transfers.
    for round in 0..commands.div_ceil(2 * TRANSFERS + 9) {
        let program = driver.load(Image::artifact(&artifact)).unwrap();
        let [input, output] = [(); 2].map(|()| driver.allocate(64).unwrap());
        let (data, mut back) = ([round as u8; 64], [0; 64]);
        (0..TRANSFERS).for_each(|_| driver.write(&input, 0, &data).unwrap());
        driver.run(&program, &[&input], &[&output]).unwrap();
        (0..TRANSFERS).for_each(|_| driver.read(&output, 0, &mut back).unwrap());
        assert_eq!(back, data);
        driver.free(input).and(driver.free(output)).and(driver.unload(program)).unwrap();
    }
}
