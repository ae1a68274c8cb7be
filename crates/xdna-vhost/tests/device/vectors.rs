//! Every frame and edge case of the published `vectors.json`, and the published layout.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use virtio_accel_core::{BackendError, Capabilities, EventState};
use virtio_accel_mock::reference::ReferenceArtifact;
use virtio_accel_proto::{ConfigError, StatusCode, WireConfig};
use xdna_guest::Error;
use xdna_test_vmm::{Driver, RawGuest, VmmTransport, frames};
use xdna_vhost::Settings;
use zerocopy::FromBytes;

use crate::driver::{forge_next_response, tampered};
use crate::harness::{Harness, image};
use crate::published::{bytes, items, our_wire_layout, theirs};
use crate::scripted::Script;

/// Hands out vectors by name, and knows which were never asked for.
struct Vectors {
    by_name: BTreeMap<String, Value>,
    unused: BTreeSet<String>,
}

impl Vectors {
    fn new() -> Self {
        let file = theirs("vectors.json");
        let all = items(&file["frames"]).iter().chain(items(&file["edge_cases"]));
        let by_name: BTreeMap<String, _> =
            all.map(|vector| (vector["name"].as_str().unwrap().into(), vector.clone())).collect();
        Self { unused: by_name.keys().cloned().collect(), by_name }
    }

    fn take(&mut self, name: &str) -> Vec<u8> {
        self.unused.remove(name);
        bytes(&self.by_name[name]["hex"])
    }

    fn expected(&self, name: &str) -> &str {
        self.by_name[name]["expected"].as_str().unwrap()
    }
}

#[test]
fn every_published_vector_passes_through_a_vring() {
    let mut vectors = Vectors::new();
    canonical_frames(&mut vectors);
    bad_requests(&mut vectors);
    configurations(&mut vectors);
    bad_responses(&mut vectors);
    assert_eq!(vectors.unused, BTreeSet::new());
}

/// Replays frames, with the device's own IDs in place of the vectors' made-up ones.
struct Replay<'a> {
    vectors: &'a mut Vectors,
    guest: RawGuest,
    ids: BTreeMap<u64, u64>,
}

impl Replay<'_> {
    fn request(&mut self, name: &str) -> Vec<u8> {
        let mut frame = self.vectors.take(&format!("request_{name}"));
        for field in frame[16..].chunks_exact_mut(8) {
            if let Some(live) = self.ids.get(&frames::word(field, 0)) {
                field.copy_from_slice(&live.to_le_bytes());
            }
        }
        frame
    }

    fn expect(&mut self, request: &str, response: &str) {
        let frame = self.request(request);
        let mut got = self.guest.call(&frame).0;
        let wanted = self.vectors.take(&format!("response_{response}"));
        if ["create", "allocate", "load", "submit"].iter().any(|verb| request.starts_with(verb)) {
            self.ids.insert(frames::word(&wanted, 16), frames::word(&got, 16));
            got[16..24].copy_from_slice(&wanted[16..]);
        }
        assert_eq!(got, wanted, "{response}");
    }

    fn run(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.expect(name, name));
    }

    fn set_up(&mut self) {
        self.run(&["create_context", "allocate_buffer"]);
        // The vector's buffer is for programs only, so the transfers need another.
        let mut transferable = self.request("allocate_buffer");
        transferable[48] = 0x1f;
        let buffer = frames::word(&self.vectors.take("request_free_buffer"), 16);
        self.run(&["free_buffer"]);
        self.ids.insert(buffer, self.guest.call(&transferable).word());
        self.run(&["write_buffer", "read_buffer", "load_program", "create_queue"]);
    }

    fn reset(&mut self) {
        self.guest.vmm.reset();
        self.guest.start_afresh();
        self.set_up();
    }
}

fn canonical_frames(vectors: &mut Vectors) {
    let script = Script {
        info: Some(|info| {
            (info.identity.vendor_id, info.identity.device_id) = (0x1234_5678, 0x9abc_def0);
            info.capabilities -= Capabilities::SHARED_MEMORY;
        }),
        on_load: Some(Box::new(|artifact| {
            assert_eq!(artifact.payload.as_contiguous(), Some(&[0xa1, 0xb2, 0xc3, 0xd4][..]));
            assert_eq!(artifact.target.0, std::array::from_fn(|word| word as u32));
            Ok(())
        })),
        ..Script::default()
    };
    let harness = Harness::with(Settings::default(), script);
    let mut replay = Replay { vectors, guest: harness.guest(), ids: BTreeMap::new() };

    // The vector's largest artifact leaves no room in a frame for its 96 bytes of headers, which
    // the published guest client refuses. The device offers that much less.
    let mut info = replay.vectors.take("response_get_device_info");
    let largest = frames::word(&info, 84).min(16 << 20) - 96;
    info[84..].copy_from_slice(&largest.to_le_bytes());
    let request = replay.request("get_device_info");
    assert_eq!(replay.guest.call(&request).0, info);

    // The later vectors allocate shared memory, which the one above does not offer.
    harness.script().info = None;
    let script = std::mem::take(&mut *harness.script());
    let harness = Harness::with(Settings::default(), script);
    replay.guest = harness.guest();
    replay.set_up();
    replay.expect("submit", "submit_accepted");
    replay.expect("poll_event", "poll_event_pending");
    replay.run(&["cancel_event"]);
    replay.expect("poll_event", "poll_event_cancelled");
    replay.run(&["destroy_event"]);
    harness.script().complete = true;
    replay.expect("submit", "submit_accepted");
    replay.expect("poll_event", "poll_event_complete");
    replay.run(&["destroy_event", "destroy_queue", "unload_program", "free_buffer"]);
    replay.run(&["destroy_context"]);
    assert_eq!(harness.control.live_handles(), 0);

    replay.reset();
    replay.expect("submit", "submit_accepted");
    harness.script().poll = Some(Ok(EventState::Failed(BackendError::DeviceLost)));
    replay.expect("poll_event", "poll_event_failed");
    replay.reset();
    harness.script().uncertain_submit = Some(BackendError::DeviceLost);
    replay.expect("submit", "submit_indeterminate");
}

fn bad_requests(vectors: &mut Vectors) {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let statuses = &theirs("layout.json")["statuses"];
    let unknown = vectors.take("request_unknown_opcode");
    assert_eq!(guest.call(&unknown).0, vectors.take("response_unknown_opcode"));
    assert_eq!(guest.call(&vectors.take("request_header_truncated")).0.len(), 0);
    for (name, words) in [
        ("request_unknown_opcode", "the opcode is unknown"),
        ("request_reserved_flag", "are reserved"),
        ("request_trailing_byte", "has 17 bytes, and its header says 16"),
        ("request_reserved_context_flag", "a flag"),
        ("request_unknown_memory_domain", "is invalid"),
        ("request_binding_count_overflow", "4294967295 bindings"),
    ] {
        let status = StatusCode(statuses[vectors.expected(name)].as_u64().unwrap() as u16);
        harness.refuses(&mut guest, &vectors.take(name), status, words);
    }
}

/// The driver is shown each configuration, and where it accepts, moves data within its limits.
fn configurations(vectors: &mut Vectors) {
    let info = |info: &mut virtio_accel_core::DeviceInfo| info.limits.max_artifact_bytes = 1;
    let harness =
        Harness::with(Settings::default(), Script { info: Some(info), ..Script::default() });
    for (name, expected) in [
        ("config_minimum", None),
        ("config_maximum", None),
        ("config_future_minor_compatible", None),
        ("config_unknown_major", Some(ConfigError::Version)),
        ("config_descriptor_limit_above_hard_max", Some(ConfigError::ChainDescriptorLimit)),
    ] {
        let transport = VmmTransport::connect(&harness.socket);
        let tampering = transport.tampering.clone();
        tampering.lock().unwrap().config = Some(vectors.take(name));
        let wait = transport.polling();
        match Driver::<_, 256>::new(transport, wait) {
            Ok(mut driver) => {
                assert_eq!(expected, None, "{name}");
                let (data, mut back) = (Vec::from_iter(0..=255), [0; 256]);
                let buffer = driver.upload(&data).unwrap();
                driver.read(&buffer, 0, &mut back).unwrap();
                assert_eq!(back[..], data);
            }
            Err(error) => {
                assert_eq!(Some(error), expected.map(Error::Config), "{name}");
                assert_eq!(format!("{:?}", expected.unwrap()), vectors.expected(name));
                assert_eq!(tampering.lock().unwrap().status_writes, 0, "it may have been a disk");
            }
        }
    }
}

fn bad_responses(vectors: &mut Vectors) {
    let harness = Harness::new();
    let (mut driver, tampering) = tampered(&harness);
    forge_next_response(&tampering, vectors.take("response_unknown_status"));
    assert_eq!(driver.allocate(64).err(), Some(Error::Refused(StatusCode(0x1234))));

    let program = driver.load(image(&ReferenceArtifact::fill(0, 1))).unwrap();
    let buffer = driver.allocate(64).unwrap();
    let job = driver.submit(&program, &[], &[&buffer], None).unwrap();
    forge_next_response(&tampering, vectors.take("response_unknown_event_state"));
    assert_eq!(driver.wait(job), Err(Error::NeedsReset));
    assert!(!harness.calls().contains(&"destroy_event"));
}

#[test]
fn our_wire_layout_agrees_with_the_published_one() {
    let (ours, theirs) = (our_wire_layout(), theirs("layout.json"));
    assert_eq!(ours["protocol"], theirs["protocol"]);
    let structures = theirs["structures"].as_object().unwrap();
    assert_eq!(ours["structures"].as_object().unwrap().len(), structures.len());
    for (name, structure) in structures {
        // We list each field's width in order, and they list its offset.
        let (mut offset, mut offsets) = (0, serde_json::Map::new());
        for field in ours["structures"][name].as_str().unwrap().split(' ') {
            let (field, width) = field.split_once(':').unwrap();
            offsets.insert(field.into(), offset.into());
            offset += width.parse::<u64>().unwrap();
        }
        assert_eq!((&offsets.into(), &offset.into()), (&structure["fields"], &structure["size"]));
    }
    for (ours, theirs) in [
        (&ours["device"]["max_request_bytes"], &theirs["queue"]["hard_max_request_bytes"]),
        (&ours["device"]["max_response_bytes"], &theirs["queue"]["hard_max_response_bytes"]),
        (&ours["device"]["command_queue_count"], &theirs["queue"]["baseline_count"]),
    ] {
        assert_eq!(ours, theirs);
    }
}

#[test]
fn the_device_offers_what_our_layout_says_and_no_reserved_feature() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    // VIRTIO_F_VERSION_1, and vhost-user's own bit, which the VMM hides from the guest.
    assert_eq!(guest.vmm.features, 1 << 32 | 1 << 30);

    // A borrowed block device's configuration is longer than ours.
    let space = guest.vmm.config(57);
    let (config, padding) = WireConfig::read_from_prefix(&space).unwrap();
    assert_eq!((config.validate(), padding), (Ok(()), &[0; 41][..]));
    let ours = our_wire_layout();
    assert_eq!(ours["protocol"]["major"], config.protocol_major.get());
    assert_eq!(ours["protocol"]["minor"], config.protocol_minor.get());
    let device = &ours["device"];
    assert_eq!(device["command_queue_count"], config.command_queue_count.get());
    assert_eq!(device["max_chain_descriptors"], config.max_chain_descriptors.get());
    assert_eq!(device["max_request_bytes"], config.max_request_bytes.get());
    assert_eq!(device["max_response_bytes"], config.max_response_bytes.get());
    let info = guest.call(&frames::device_info());
    assert_eq!(device["max_artifact_bytes"], frames::word(info.ok(), 68));
}
