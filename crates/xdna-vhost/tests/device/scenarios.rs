//! The traces of the published `scenarios.json`, byte for byte and split for split.

use serde_json::Value;
use virtio_accel_core::{BackendError, DeviceInfo};
use virtio_accel_proto::KnownOpcode;
use xdna_guest::Error;
use xdna_test_vmm::memory::{self, Block};
use xdna_test_vmm::{Descriptor, NEXT, RawGuest, WRITE, eventually, frames};
use xdna_vhost::Settings;

use crate::driver::{after_next_response, tampered};
use crate::harness::Harness;
use crate::published::{bytes, items, named, theirs};
use crate::scripted::Script;

/// A device with the limits that the traces were recorded under.
fn harness() -> Harness {
    let info = |info: &mut DeviceInfo| {
        (info.limits.max_buffer_bytes, info.limits.max_artifact_bytes) = (4096, 4000);
    };
    Harness::with(Settings::default(), Script { info: Some(info), ..Script::default() })
}

fn scenario(name: &str) -> Value {
    named(&theirs("scenarios.json")["scenarios"], name).clone()
}

fn send(guest: &mut RawGuest, step: &Value) -> Vec<u8> {
    let lengths = |direction: &str| -> Vec<usize> {
        let regions = items(&step["regions"]).iter().filter(|r| r["direction"] == direction);
        regions.map(|region| region["bytes"].as_u64().unwrap() as usize).collect()
    };
    guest.call_split(&bytes(&step["request"]), &lengths("readable"), &lengths("writable")).0
}

/// Replays a scenario whose commands go one at a time, and returns the guest as it leaves it.
fn replay(harness: &Harness, name: &str) -> RawGuest {
    let (scenario, mut guest) = (scenario(name), harness.guest());
    for (index, step) in items(&scenario["trace"]).iter().enumerate() {
        let id = &step["request_id"];
        let before = format!(
            "before_{}request_id:{id}",
            if index > 0 && id == 1 { "reconfigured_" } else { "" }
        );
        for control in items(&scenario["controls"]).iter().filter(|control| control["at"] == before)
        {
            act(harness, &mut guest, control["action"].as_str().unwrap());
        }
        let response = send(&mut guest, step);
        assert_eq!(response, bytes(&step["response"]), "{name}, step {index}");
        assert_eq!(step["used"], response.len());
    }
    guest
}

fn act(harness: &Harness, guest: &mut RawGuest, action: &str) {
    match action {
        "complete_submissions_immediately" => harness.script().complete = true,
        "reject_finite_timeouts_with_deadline_expired" => harness.script().reject_timeouts = true,
        "allocate_buffer_error_after_out_of_memory" => {
            harness.script().fail_allocate = Some(BackendError::OutOfMemory);
        }
        "submit_indeterminate_deadline_expired" => {
            harness.script().uncertain_submit = Some(BackendError::DeadlineExpired);
        }
        "poll_event_returns_device_lost" => {
            harness.script().poll = Some(Err(BackendError::DeviceLost));
        }
        "backend_reusable" => {
            // A poll is in the ring as the reset comes, and must never be answered.
            guest.vmm.stop();
            let poll = Posted::new(guest, 0, &frames::on(KnownOpcode::PollEvent, 1));
            assert_eq!(harness.control.live_handles(), 5);
            guest.vmm.reset();
            assert_eq!((harness.control.live_handles(), harness.script().opened), (0, 1));
            assert_eq!((guest.ring.used_index(), poll.response()), (6, vec![0; 92]));
            guest.start_afresh();
        }
        _ => panic!("the scenario has a new control, {action}"),
    }
}

/// A chain that is available, and whose response has not been waited for.
pub struct Posted {
    _request: Block,
    response: Block,
}

impl Posted {
    pub fn new(guest: &RawGuest, head: u16, frame: &[u8]) -> Self {
        let (request, response) = (Block::new(frame), Block::new(&[0; 92]));
        let readable = Descriptor(request.address, frame.len() as u32, NEXT, head + 1);
        guest.describe(head, &[readable, Descriptor(response.address, 92, WRITE, 0)]);
        guest.offer(head);
        Self { _request: request, response }
    }

    pub fn response(&self) -> Vec<u8> {
        memory::read(self.response.address, 92)
    }
}

#[test]
fn no_published_scenario_is_left_out() {
    let file = theirs("scenarios.json");
    for scenario in items(&file["scenarios"]) {
        let name = scenario["name"].as_str().unwrap();
        assert!(include_str!("scenarios.rs").contains(&format!("#[test]\nfn {name}()")), "{name}");
    }
}

#[test]
fn complete_lifecycle() {
    let harness = harness();
    let _guest = replay(&harness, "complete_lifecycle");
    assert_eq!(harness.control.live_handles(), 0);
}

#[test]
fn timeout() {
    replay(&harness(), "timeout");
}

#[test]
fn reset_inflight() {
    replay(&harness(), "reset_inflight");
}

/// Replays a scenario that ends with an accelerator that a reset cannot save.
fn replay_to_discard(name: &str) {
    let harness = harness();
    let mut guest = replay(&harness, name);
    harness.script().running = true;
    guest.vmm.reset();
    assert_eq!((harness.control.live_handles(), harness.script().opened), (0, 2));
    guest.start_afresh();
    guest.context();
}

#[test]
fn indeterminate_recovery() {
    replay_to_discard("indeterminate_recovery");
}

#[test]
fn device_loss() {
    replay_to_discard("device_loss");
}

/// Makes all of a trace available before the device hears of any of it.
fn replay_at_once(name: &str) {
    let (harness, scenario) = (harness(), scenario(name));
    let mut guest = harness.guest();
    let base = guest.vmm.stop();
    let steps = items(&scenario["trace"]);
    let post = |(head, step): (u16, &Value)| Posted::new(&guest, head, &bytes(&step["request"]));
    let posted: Vec<_> = (0..).step_by(2).zip(steps).map(post).collect();
    guest.vmm.start(guest.ring, base);
    for ((head, step), posted) in (0..).step_by(2).zip(steps).zip(posted) {
        assert_eq!(guest.next_used(), (head, 92));
        assert_eq!(posted.response(), bytes(&step["response"]));
    }
}

/// Our device completes in ring order, so the later ID is made available first. The driver meets
/// a device that does reorder in `driver::responses_may_come_in_any_order`.
#[test]
fn out_of_order() {
    replay_at_once("out_of_order");
}

#[test]
fn backpressure() {
    replay_at_once("backpressure");
}

#[test]
fn notification_suppression() {
    let (harness, scenario) = (harness(), scenario("notification_suppression"));
    let (mut guest, step) = (harness.guest(), &scenario["trace"][0]);
    memory::write(guest.ring.available, &[1, 0]);
    let posted = Posted::new(&guest, 0, &bytes(&step["request"]));
    guest.vmm.kick();
    eventually("the chain is used", || guest.ring.used_index() == 1);
    eventually("the device wants kicks again", || memory::read(guest.ring.used, 2) == [0, 0]);
    assert!(!guest.vmm.interrupted());
    assert_eq!((guest.next_used(), posted.response()), ((0, 92), bytes(&step["response"])));

    memory::write(guest.ring.available, &[0, 0]);
    assert_eq!(send(&mut guest, step), bytes(&step["response"]));
}

/// The device sends the whole response, and the driver is told of one byte less.
#[test]
fn short_response() {
    let (harness, scenario) = (harness(), scenario("short_response"));
    let step = &scenario["trace"][0];
    assert_eq!(send(&mut harness.guest(), step)[..91], bytes(&step["response"]));

    let (mut driver, tampering) = tampered(&harness);
    let used = step["used"].as_u64().unwrap() as u32;
    after_next_response(&tampering, move |element, _| {
        memory::write(element + 4, &used.to_le_bytes())
    });
    assert_eq!(driver.reset(), Err(Error::NeedsReset));
    assert_eq!(driver.reset(), Ok(()));
}
