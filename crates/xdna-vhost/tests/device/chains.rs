//! Descriptor chains and rings that break the rules, or change while the device reads them.

use std::sync::atomic::{AtomicBool, Ordering};
use xdna_vhost::Settings;

use virtio_accel_mock::reference::ReferenceArtifact;
use virtio_accel_proto::{KnownOpcode, StatusCode};
use xdna_test_vmm::memory::{self, Block, END, START};
use xdna_test_vmm::{Descriptor, INDIRECT, NEXT, WRITE, eventually, frames};
use zerocopy::IntoBytes;

use crate::harness::{Harness, assert_logged, image, logged};
use crate::scenarios::Posted;
use crate::scripted::Script;

/// Each chain, made from the two descriptors of a good `CREATE_CONTEXT`, must come back unused
/// with nothing written, never reach the accelerator, and leave the queue working.
#[track_caller]
fn returned_unused(words: &str, chains: impl Fn(Descriptor, Descriptor) -> Vec<Vec<Descriptor>>) {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let request = Block::new(&frames::on(KnownOpcode::CreateContext, 0));
    let response = Block::new(&[0xee; 64]);
    let readable = Descriptor(request.address, 24, NEXT, 1);
    let writable = Descriptor(response.address, 64, WRITE, 0);
    for chain in chains(readable, writable) {
        assert_eq!(guest.send(&chain), 0, "{chain:x?}");
    }
    assert_eq!(memory::read(response.address, 64), [0xee; 64]);
    assert_eq!(harness.calls(), [""; 0]);
    assert_logged(&["returned unused", words]);
    assert_eq!(guest.send(&[readable, writable]), 24);
}

fn linked(Descriptor(address, bytes, flags, _): Descriptor, next: u16) -> Descriptor {
    Descriptor(address, bytes, flags | NEXT, next)
}

#[test]
fn descriptor_loops_are_returned_unused() {
    returned_unused("loops", |r, w| {
        vec![vec![linked(r, 0)], vec![r, linked(w, 0)], vec![r, linked(w, 1)]]
    });
}

#[test]
fn a_chain_one_longer_than_the_limit_is_returned_unused() {
    let (harness, info) = (Harness::new(), frames::device_info());
    assert_eq!(harness.guest().call_split(&info, &[1; 16], &[1; 240]).ok().len(), 76);

    let mut settings = Settings::default();
    settings.chain_descriptors = 64;
    let harness = Harness::with(settings, Script::default());
    let mut guest = harness.guest();
    assert_eq!(guest.vmm.config(16)[6..8], [64, 0]);
    assert!(guest.call_split(&info, &[1; 16], &[2; 49]).0.is_empty());
    assert_logged(&["returned unused", "longer than 64"]);
    assert_eq!(guest.call_split(&info, &[1; 16], &[2; 48]).ok().len(), 76);
}

#[test]
fn indirect_tables_and_unknown_flags_are_returned_unused() {
    let table = Block::new(&[0; 32]);
    returned_unused("indirect", |r, w| {
        memory::write(table.address, [r, w].as_bytes());
        let indirect = Descriptor(table.address, 32, INDIRECT, 0);
        vec![vec![indirect], vec![r, indirect]]
    });
    returned_unused("unknown flags", |r, w| vec![vec![r, Descriptor(w.0, w.1, WRITE | 8, 0)]]);
}

#[test]
fn addresses_outside_guest_memory_are_returned_unused() {
    returned_unused("outside guest memory", |r, w| {
        let outside = [0, START - 8, END - 8, END, u64::MAX - 8, u64::MAX];
        let mut chains = vec![vec![r, Descriptor(w.0, u32::MAX, WRITE, 0)]];
        for address in outside {
            chains.push(vec![Descriptor(address, 24, NEXT, 1), w]);
            chains.push(vec![r, Descriptor(address, 64, WRITE, 0)]);
            // Room that the response would not need counts too.
            chains.push(vec![r, linked(w, 2), Descriptor(address, 64, WRITE, 0)]);
        }
        chains
    });
    returned_unused("outside the descriptor table", |r, _| {
        vec![vec![linked(r, 256)], vec![linked(r, u16::MAX)]]
    });
}

#[test]
fn chains_of_the_wrong_shape_are_returned_unused() {
    returned_unused("followed by writable", |r, w| {
        let last = Descriptor(r.0, r.1, 0, 0);
        vec![
            vec![last],
            vec![w],
            vec![r, last],
            vec![linked(w, 1), last],
            vec![r, linked(w, 2), last],
        ]
    });
    returned_unused("is empty", |r, w| vec![vec![r, Descriptor(r.0, 0, NEXT, 2), w]]);
}

#[test]
fn short_frames_and_short_room_are_returned_unused() {
    returned_unused("no whole request header", |r, w| {
        (1..16).map(|bytes| vec![Descriptor(r.0, bytes, NEXT, 1), w]).collect()
    });
    returned_unused("needs 24 bytes, and has room for 23", |r, w| {
        (1..24).map(|bytes| vec![r, Descriptor(w.0, bytes, WRITE, 0)]).collect()
    });
}

#[test]
fn frames_of_the_wrong_length_get_an_error() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let frame = frames::on(KnownOpcode::CreateContext, 0);
    let invalid = StatusCode::INVALID_ARGUMENT;
    harness.refuses(&mut guest, &frame[..23], invalid, "has 23 bytes, and its header says 24");
    let padded = frames::request(KnownOpcode::CreateContext, &[0, 0], &[]);
    harness.refuses(&mut guest, &padded, invalid, "a length");

    let context = guest.context();
    let buffer = guest.call(&frames::allocate(context, 17 << 20)).word();
    let mut data = vec![7; (16 << 20) - 40];
    guest.call(&frames::write(buffer, 0, &data)).ok();
    data.push(7);
    let limit = StatusCode::RESOURCE_LIMIT;
    harness.refuses(&mut guest, &frames::write(buffer, 0, &data), limit, "16777217 bytes");
    harness.refuses(&mut guest, &frames::read(buffer, 0, 16 << 20), limit, "one frame");
}

#[test]
fn frames_may_be_split_at_any_byte() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let context = guest.context();
    let buffer = guest.call(&frames::allocate(context, 100)).word();
    for cut in 1..116 {
        let data: Vec<u8> = (cut as u8..).take(100).collect();
        guest.call_split(&frames::write(buffer, 0, &data), &[cut, 140 - cut], &[7, 9]).ok();
        let back = guest.call_split(&frames::read(buffer, 0, 100), &[40], &[cut, 116 - cut]);
        assert_eq!(back.ok(), data);
    }
}

#[test]
fn a_head_outside_the_table_is_dropped() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    guest.offer(999);
    guest.context();
    assert_eq!(guest.ring.used_index(), 1);
    assert_logged(&["its head, 999,"]);
}

#[test]
fn an_impossible_available_index_stops_the_queue_until_a_reset() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    guest.context();
    memory::write(guest.ring.available + 2, 40_001_u16.as_bytes());
    guest.vmm.kick();
    eventually("the device notices", || logged(&["broken", "40000 chains"]));
    assert_eq!(guest.ring.used_index(), 1);
    guest.vmm.stop();
    guest.start_afresh();
    guest.context();
    assert_eq!(harness.control.live_handles(), 1);
}

#[test]
fn a_program_changed_while_it_loads_is_seen_as_it_was() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let artifact = ReferenceArtifact::fill(0, 1);
    let frame = frames::load(guest.context(), image(&artifact), 64);
    let (request, response) = (Block::new(&frame), Block::new(&[0; 24]));
    let address = request.address;
    harness.script().on_load = Some(Box::new(move |loaded| {
        memory::write(address, &[0xff; 120]);
        let mut bytes = [0; 24];
        loaded.payload.read_at(0, &mut bytes)?;
        assert_eq!(&bytes, artifact.as_bytes());
        Ok(())
    }));
    guest.send(&[Descriptor(address, 120, NEXT, 1), Descriptor(response.address, 24, WRITE, 0)]);
    let response = memory::read(response.address, 24);
    assert_eq!((&response[..2], frames::id(&response)), (&[0, 0][..], frames::id(&frame)));
}

#[test]
fn a_frame_changed_while_it_is_read_gets_an_answer_to_one_of_its_forms() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let context = guest.context();
    let buffer = guest.call(&frames::allocate(context, 64)).word();
    let frame = frames::write(buffer, 0, &[1; 64]);
    let (request, response) = (Block::new(&frame), Block::new(&[0; 16]));
    let chain =
        [Descriptor(request.address, 104, NEXT, 1), Descriptor(response.address, 16, WRITE, 0)];
    // The payload's length, the offset, the count, and the length in the descriptor.
    let fields = [(4, 88), (24, 0), (32, 64)].map(|(at, good)| (request.address + at, good));
    let fields = [&fields[..], &[(guest.ring.descriptors + 8, 104)]].concat();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(5);
            while !done.load(Ordering::Relaxed) {
                let (at, good) = fields[random.usize(..fields.len())];
                memory::write(at, &[if random.u8(..4) == 0 { random.u8(16..) } else { good }]);
                std::thread::yield_now();
            }
        });
        let answers: Vec<_> =
            (0..300).map(|_| (guest.send(&chain), memory::read(response.address, 16))).collect();
        done.store(true, Ordering::Relaxed);
        for (used, response) in answers {
            assert_eq!((used, frames::id(&response)), (16, frames::id(&frame)));
            assert!([0, 3, 4].contains(&response[0]), "neither done, invalid nor out of bounds");
        }
    });
    assert_eq!(harness.script().opened, 1);
    assert_eq!(guest.call(&frames::read(buffer, 0, 64)).ok().len(), 64);
}

#[test]
fn a_full_ring_is_served_in_order_across_the_wrap_of_its_index() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let context = guest.context();
    let posted: Vec<_> =
        (0..128).map(|n| Posted::new(&guest, 2 * n, &frames::device_info())).collect();
    let mut heads: Vec<u16> = (0..128).map(|n| 2 * n).collect();
    let mut left = (1 << 16) - 1 - heads.len();
    while !heads.is_empty() {
        guest.vmm.kick();
        heads.iter().for_each(|&head| assert_eq!(guest.next_used(), (head.into(), 92)));
        heads.truncate(left);
        left -= heads.len();
        heads.iter().for_each(|&head| guest.offer(head));
    }
    drop(posted);

    // The index is back at zero, where a reset would put it. A pause here must keep the context.
    assert_eq!(guest.vmm.stop(), 0);
    guest.vmm.start(guest.ring, 0);
    guest.call(&frames::allocate(context, 64)).ok();
}
