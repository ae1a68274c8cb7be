//! Resets, pauses, lost accelerators, dead guests, and the socket.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use virtio_accel_proto::KnownOpcode::{CreateContext, FreeBuffer, PollEvent};
use virtio_accel_proto::StatusCode;
use xdna_test_vmm::{eventually, frames};
use xdna_vhost::{Server, Settings};

use crate::harness::{Harness, Job};
use crate::scripted::Control;

const LOST: StatusCode = StatusCode::DEVICE_LOST;
const STALE: StatusCode = StatusCode::STALE_OBJECT;

#[test]
fn a_reset_releases_children_before_parents_and_makes_ids_stale() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let old = Job::submit(&mut guest);
    harness.calls();
    guest.vmm.reset();
    let releases =
        ["destroy_event", "destroy_queue", "unload_program", "free_buffer", "destroy_context"];
    assert_eq!(harness.calls(), [&["poll_event", "cancel_event"][..], &releases].concat());
    assert_eq!(harness.control.live_handles(), 0);

    guest.start_afresh();
    Job::submit(&mut guest);
    harness.refuses(&mut guest, &frames::on(PollEvent, old.event), STALE, "predates a reset");
    harness.refuses(&mut guest, &frames::allocate(old.objects.context, 64), STALE, "predates");
}

#[test]
fn a_ring_that_starts_afresh_is_a_reset_and_one_that_resumes_is_a_pause() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let job = Job::submit(&mut guest);
    let base = guest.vmm.stop();
    guest.vmm.start(guest.ring, base);
    guest.call(&frames::on(PollEvent, job.event)).ok();

    guest.vmm.stop();
    guest.start_afresh();
    eventually("everything is released", || harness.control.live_handles() == 0);
    harness.refuses(&mut guest, &frames::on(PollEvent, job.event), STALE, "predates a reset");
}

#[test]
fn a_guest_killed_mid_job_leaves_nothing_and_the_next_is_served() {
    let harness = Harness::new();
    harness.script().running = true;
    for opened in [1, 3, 5] {
        let mut guest = harness.guest();
        assert_eq!((harness.control.live_handles(), harness.script().opened), (0, opened));
        let job = Job::submit(&mut guest);
        drop(guest);
        let mut next = harness.guest();
        harness.refuses(&mut next, &frames::on(PollEvent, job.event), STALE, "predates");
    }
}

#[test]
fn no_accelerator_serves_two_guests() {
    let harness = Harness::new();
    let mut first = harness.guest();
    first.context();
    first.vmm.reset();
    assert_eq!(harness.script().opened, 1);
    drop(first);
    harness.guest().context();
    assert!(harness.script().opened > 1);
}

#[test]
fn an_uncertain_release_stops_all_work_until_a_reset_replaces_the_accelerator() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let context = guest.context();
    let buffer = guest.call(&frames::allocate(context, 64)).word();
    harness.script().lose_free = true;
    assert_eq!(guest.call(&frames::on(FreeBuffer, buffer)).status(), LOST);
    harness.refuses(&mut guest, &frames::on(FreeBuffer, buffer), LOST, "until the guest resets");
    harness.refuses(&mut guest, &frames::on(CreateContext, 0), LOST, "until the guest resets");
    guest.vmm.reset();
    assert_eq!(harness.calls(), [""; 0], "a discarded accelerator is not called again");
    assert_eq!((harness.control.live_handles(), harness.script().opened), (0, 2));
    guest.start_afresh();
    guest.context();
}

#[test]
fn the_device_outlives_an_accelerator_that_panics_or_will_not_open() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    Job::submit(&mut guest);
    harness.script().panic = true;
    assert_eq!(guest.call(&frames::on(CreateContext, 0)).status(), LOST);
    assert_eq!(harness.control.live_handles(), 0);

    harness.script().fail_open = true;
    guest.vmm.reset();
    guest.start_afresh();
    harness.refuses(&mut guest, &frames::on(CreateContext, 0), LOST, "no accelerator");
    guest.vmm.reset();
    guest.start_afresh();
    guest.context();
}

#[test]
fn a_client_that_is_no_vmm_is_dropped() {
    let harness = Harness::new();
    UnixStream::connect(&harness.socket).unwrap().write_all(b"not a vhost-user message").unwrap();
    drop(UnixStream::connect(&harness.socket).unwrap());
    harness.guest().context();
}

#[test]
fn stopping_releases_what_a_connected_guest_holds() {
    let harness = Harness::new();
    let (mut guest, control) = (harness.guest(), harness.control.clone());
    harness.script().running = true;
    Job::submit(&mut guest);
    assert_eq!(control.live_handles(), 5);
    drop(harness);
    assert_eq!(control.live_handles(), 0);
}

#[test]
fn only_a_dead_servers_socket_is_replaced() {
    let bind = |path: &Path| Server::bind(path, Settings::default(), || Control::default().open());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    std::fs::write(&path, "precious").unwrap();
    assert!(bind(&path).err().unwrap().to_string().contains("not a socket"));
    assert_eq!(std::fs::read(&path).unwrap(), b"precious");

    std::fs::remove_file(&path).unwrap();
    let live = UnixListener::bind(&path).unwrap();
    assert!(bind(&path).err().unwrap().to_string().contains("another server"));
    drop(live);
    // Another test's child process may hold the listener between its fork and its exec.
    eventually("the socket is replaced", || bind(&path).is_ok());
}
