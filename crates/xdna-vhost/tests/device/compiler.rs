//! The limits on a guest's compile, with shell scripts for compilers.

use std::path::Path;
use std::time::Duration;

use virtio_accel_core::{ArtifactFormat, BackendError};
use virtio_accel_proto::StatusCode;
use xdna_guest::{Error, Image};
use xdna_test_vmm::{VmmTransport, eventually, frames};
use xdna_vhost::{Compiler, Settings};

use crate::harness::{Harness, assert_logged};
use crate::scenarios::Posted;
use crate::scripted::Script;

const GRAPH: ArtifactFormat = ArtifactFormat::new(1).unwrap();
const ARTIFACT: ArtifactFormat = ArtifactFormat::new(2).unwrap();

fn compiling_with(script: &str, limit: impl FnOnce(&mut Compiler)) -> Harness {
    let mut compiler = Compiler::new("sh", &["-c", script], GRAPH, ARTIFACT);
    compiler.time_limit = Duration::from_secs(600);
    limit(&mut compiler);
    let mut settings = Settings::default();
    settings.compiler = Some(compiler);
    Harness::with(settings, Script::default())
}

fn graph(bytes: &[u8]) -> Image<'_> {
    Image::new(bytes, GRAPH.get().try_into().unwrap(), [0x2e2e_2e2e; 12])
}

#[track_caller]
fn refused(harness: &Harness, status: StatusCode, words: &str) {
    let mut guest = harness.guest();
    let load = frames::load(guest.context(), graph(&[b'g'; 200_000]), 1);
    harness.refuses(&mut guest, &load, status, "LoadProgram");
    assert_logged(&["was not compiled", words]);
    guest.context();
}

#[test]
fn a_graph_is_compiled_once_however_often_its_charge_is_raised() {
    let folder = tempfile::tempdir().unwrap();
    let runs = folder.path().join("runs");
    let harness = compiling_with(&format!("echo run >> '{}'; tr a-z A-Z", runs.display()), |_| {});
    harness.script().on_load = Some(Box::new(|artifact| {
        let expected = [&[b'.'; 48][..], b"GRAPH"].concat();
        assert_eq!(
            (artifact.format, artifact.payload.as_contiguous()),
            (ARTIFACT, Some(&*expected))
        );
        assert!(artifact.resident_bytes < 200 << 20, "the charge is more than twice enough");
        if artifact.resident_bytes < 100 << 20 { Err(BackendError::ResourceLimit) } else { Ok(()) }
    }));
    let mut driver = VmmTransport::driver(&harness.socket);
    driver.load(graph(b"graph")).unwrap();
    assert_eq!(std::fs::read_to_string(runs).unwrap(), "run\n");

    harness.script().on_load = Some(Box::new(|_| Err(BackendError::ResourceLimit)));
    assert_eq!(driver.load(graph(b"huge")), Err(Error::Refused(StatusCode::RESOURCE_LIMIT)));
}

#[test]
fn a_slow_compile_is_ended() {
    let limit = |compiler: &mut Compiler| compiler.time_limit = Duration::from_millis(123);
    refused(
        &compiling_with("exec sleep 600", limit),
        StatusCode::DEADLINE_EXPIRED,
        "limit of 123ms",
    );
}

#[test]
fn a_greedy_compile_is_denied_memory() {
    let script = "cat > /dev/null; LC_ALL=C exec perl -e '$n = 1 << 28; $s = \"x\" x $n'";
    let limit = |compiler: &mut Compiler| compiler.memory_limit = 64 << 20;
    refused(&compiling_with(script, limit), StatusCode::OUT_OF_MEMORY, "limit of 67108864 bytes");
}

#[test]
fn a_compilers_refusal_reaches_the_log_on_one_line() {
    let harness = compiling_with("printf 'no FFT2D\\nhere' >&2; exit 65", |_| {});
    refused(&harness, StatusCode::UNSUPPORTED, "no FFT2D here");
}

#[test]
fn a_compiler_that_crashes_does_not_take_the_device_along() {
    refused(&compiling_with("kill -SEGV $$", |_| {}), StatusCode::INTERNAL_ERROR, "SIGSEGV");
}

#[test]
fn nobody_waits_for_the_compile_of_a_guest_that_has_gone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pid");
    let harness =
        compiling_with(&format!("echo $$ > '{}'; exec sleep 600", file.display()), |_| {});
    let mut guest = harness.guest();
    let load = frames::load(guest.context(), graph(b"graph"), 1);
    let _posted = Posted::new(&guest, 0, &load);
    guest.vmm.kick();
    let pid = || std::fs::read_to_string(&file).unwrap_or_default();
    eventually("the compiler runs", || pid().ends_with('\n'));
    drop(guest.vmm);
    eventually("it is ended", || !Path::new("/proc").join(pid().trim()).exists());
    harness.guest().context();
}
