//! A guest's compile and its limits, with shell scripts for compilers.

use std::path::Path;
use std::time::Duration;

use virtio_accel_core::{ArtifactFormat, BackendError};
use virtio_accel_proto::{KnownOpcode, StatusCode};
use xdna_guest::{Error, Image};
use xdna_test_vmm::{VmmTransport, eventually, frames};
use xdna_vhost::{Compiler, Settings};
use zerocopy::IntoBytes;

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

/// Each compile notes that it has begun, and ends once the file `go` exists.
fn held_up() -> (Harness, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let script = "echo $$ >> begun; until [ -e go ]; do sleep 0.01; done; cat";
    let harness = compiling_with(&format!("cd '{}'; {script}", folder.path().display()), |_| {});
    harness.script().on_load = Some(Box::new(|_| Ok(())));
    (harness, folder)
}

fn begun(folder: &tempfile::TempDir) -> Vec<String> {
    let text = std::fs::read_to_string(folder.path().join("begun")).unwrap_or_default();
    text.lines().map(String::from).collect()
}

#[test]
fn other_commands_and_a_pause_pass_compiles_which_then_end_in_order() {
    let (harness, folder) = held_up();
    let mut guest = harness.guest();
    let context = guest.context();
    let loads = [(2, b"first"), (4, b"other")]
        .map(|(head, bytes)| Posted::new(&guest, head, &frames::load(context, graph(bytes), 1)));
    guest.vmm.kick();
    eventually("the compiler runs", || begun(&folder).len() == 1);
    guest.call(&frames::allocate(context, 64)).ok();

    let (base, used) = (guest.vmm.stop(), guest.ring.used_index());
    std::fs::write(folder.path().join("go"), "").unwrap();
    eventually("it ends", || !Path::new("/proc").join(&begun(&folder)[0]).exists());
    assert_eq!((begun(&folder).len(), guest.ring.used_index()), (1, used));
    // With no kick.
    guest.vmm.start(guest.ring, base);
    assert_eq!([guest.next_used(), guest.next_used()], [(2, 24), (4, 24)]);
    assert!(loads.iter().all(|load| load.response()[..2] == [0, 0]));
}

#[test]
fn a_reset_ends_a_compile_and_its_load_is_never_answered() {
    for is_announced in [true, false] {
        let (harness, folder) = held_up();
        let mut guest = harness.guest();
        let load = frames::load(guest.context(), graph(b"graph"), 1);
        let posted = Posted::new(&guest, 2, &load);
        guest.vmm.kick();
        eventually("the compiler runs", || begun(&folder).len() == 1);
        if is_announced {
            guest.vmm.reset()
        } else {
            guest.vmm.stop();
        }
        guest.start_afresh();
        guest.context();
        eventually("it is ended", || !Path::new("/proc").join(&begun(&folder)[0]).exists());
        guest.context();
        assert_eq!((guest.ring.used_index(), posted.response()), (2, vec![0; 92]));
    }
}

#[test]
fn a_load_whose_context_goes_during_its_compile_is_stale() {
    let (harness, folder) = held_up();
    let mut guest = harness.guest();
    let context = guest.context();
    let posted = Posted::new(&guest, 2, &frames::load(context, graph(b"graph"), 1));
    guest.call(&frames::on(KnownOpcode::DestroyContext, context)).ok();
    std::fs::write(folder.path().join("go"), "").unwrap();
    assert_eq!(guest.next_used(), (2, 16));
    assert_eq!(posted.response()[..2], StatusCode::STALE_OBJECT.0.to_le_bytes());
}

#[test]
fn a_staged_program_is_read_from_an_own_buffer_compiled_and_charged_as_measured() {
    let layout: serde_json::Value =
        serde_json::from_str(include_str!("../../../../layout.json")).unwrap();
    let pinned = &layout["wire"]["staged_program"];
    assert_eq!(pinned["payload"], "buffer_id:8 format:4 version:4");
    let format =
        u32::from_be_bytes(pinned["format"].as_str().unwrap().as_bytes().try_into().unwrap());
    let version = pinned["version"].as_u64().unwrap() as u32;

    let mut settings = Settings::default();
    settings.compiler =
        Some(Compiler::new("sh", &["-c", "tail -c 5 | tr a-z A-Z"], GRAPH, ARTIFACT));
    settings.measure = Some(|_, bytes| Some(1000 * bytes.len() as u64));
    let harness = Harness::with(settings, Script::default());
    harness.script().on_load = Some(Box::new(|artifact| {
        assert_eq!(
            (artifact.payload.as_contiguous(), artifact.resident_bytes),
            (Some(&b"GRAPH"[..]), 5000)
        );
        Ok(())
    }));
    let mut guest = harness.guest();
    let [context, other] = [guest.context(), guest.context()];
    let buffer = guest.call(&frames::allocate(context, 5)).word();
    guest.call(&frames::write(buffer, 0, b"graph")).ok();
    let mut load = |context, buffer: u64, words: &[u32]| {
        let payload = [buffer.as_bytes(), words.as_bytes()].concat();
        let image = Image::new(&payload, format.try_into().unwrap(), [0; 12]);
        guest.call(&frames::load(context, image, u64::MAX)).status()
    };
    assert_eq!(load(context, buffer, &[GRAPH.get(), version]), StatusCode::OK);
    for (context, buffer, words) in [
        (other, buffer, &[GRAPH.get(), version][..]),
        (context, context, &[GRAPH.get(), version]),
        (context, buffer, &[GRAPH.get(), version + 1]),
        (context, buffer, &[0, version]),
        (context, buffer, &[GRAPH.get()]),
    ] {
        assert_eq!(load(context, buffer, words), StatusCode::INVALID_ARGUMENT);
    }
    assert_logged(&["a staged program was not loaded", "of its context"]);
}
