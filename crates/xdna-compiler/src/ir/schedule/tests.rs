//! The schedule's text, its verifier, and the passes that work on it.

use std::fmt::Write;

use super::Schedule;
use crate::error::Result;
use crate::passes::{dma, emit, golden, place, segment, sync};
use crate::program::Programs;

fn parsed(text: &str) -> std::result::Result<Schedule, String> {
    let schedule = Schedule::parse(text)?;
    schedule.verify().map(|()| schedule)
}

/// Holds a pass to its files. What it leaves must verify, and read back as it was printed.
fn check(folder: &str, pass: impl Fn(&mut Schedule) -> Result<()>) {
    golden::check(folder, |text| {
        let mut schedule = parsed(text)?;
        pass(&mut schedule).map_err(|error| error.to_string())?;
        let printed = schedule.to_string();
        assert_eq!(parsed(&printed).map(|again| again.to_string()), Ok(printed.clone()));
        Ok(printed)
    });
}

#[test]
fn the_verifier_names_each_broken_invariant() {
    golden::check("verify_schedule", |text| parsed(text).map(|_| "no error\n".into()));
}

#[test]
fn segment() {
    check("segment", |schedule| segment::run(schedule, &mut Programs::new(false)?));
}

#[test]
fn place() {
    check("place", |schedule| place::run(schedule, true));
}

#[test]
fn dma() {
    check("dma", dma::run);
}

#[test]
fn sync() {
    check("sync", sync::run);
}

#[test]
fn emit() {
    golden::check("emit", |text| {
        let emitted = Programs::new(false).and_then(|mut programs| {
            emit::run(parsed(text).expect("the test's schedule is sound"), &mut programs)
        });
        let mut listing = String::new();
        for command in emitted.map_err(|error| error.to_string())?.artifact.commands {
            for stage in command.stages {
                writeln!(listing, "stage {:?}", stage.name).unwrap();
                stage.ops.iter().for_each(|op| writeln!(listing, "  {op}").unwrap());
            }
        }
        Ok(listing)
    });
}
