//! Well-framed commands that ask for what they may not have.

use std::num::NonZeroU64;
use std::sync::mpsc;

use virtio_accel_core::{BackendError, Capabilities, DeviceInfo};
use virtio_accel_mock::reference::ReferenceArtifact;
use virtio_accel_proto::KnownOpcode::{
    CancelEvent, CreateContext, CreateQueue, DestroyContext, DestroyEvent, DestroyQueue,
    FreeBuffer, PollEvent, Submit, UnloadProgram,
};
use virtio_accel_proto::StatusCode;
use xdna_test_vmm::{Objects, frames};
use xdna_vhost::{Server, Settings};

use crate::harness::{Harness, Job, READ_WRITE, image};
use crate::scripted::{Control, Script};

const INVALID: StatusCode = StatusCode::INVALID_ARGUMENT;
const LIMIT: StatusCode = StatusCode::RESOURCE_LIMIT;
const STALE: StatusCode = StatusCode::STALE_OBJECT;

fn with_quotas(buffers: u64, programs: u64) -> Settings {
    let mut settings = Settings::default();
    settings.buffer_quota = buffers.try_into().unwrap();
    settings.program_quota = programs.try_into().unwrap();
    settings
}

fn with_info(change: fn(&mut DeviceInfo)) -> Harness {
    Harness::with(Settings::default(), Script { info: Some(change), ..Script::default() })
}

#[test]
fn stale_foreign_and_invented_ids_are_refused() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let (job, other) = (Job::submit(&mut guest), Job::submit(&mut guest));
    let Objects { context, program, queue } = job.objects;
    let freed = guest.call(&frames::allocate(context, 64)).word();
    guest.call(&frames::on(FreeBuffer, freed)).ok();
    assert_ne!(guest.call(&frames::allocate(context, 64)).word(), freed);

    harness.refuses(&mut guest, &frames::on(FreeBuffer, freed), STALE, "was released");
    harness.refuses(&mut guest, &frames::read(freed, 0, 4), STALE, "was released");
    harness.refuses(&mut guest, &frames::on(FreeBuffer, program), STALE, "another kind");
    harness.refuses(&mut guest, &frames::on(FreeBuffer, 0), INVALID, "ID");
    for frame in [
        frames::submit(queue, program, &[(other.buffer, 64, READ_WRITE)]),
        frames::submit(queue, other.objects.program, &[(job.buffer, 64, READ_WRITE)]),
    ] {
        harness.refuses(&mut guest, &frame, STALE, "one context");
    }
}

#[test]
fn a_running_job_keeps_its_objects_and_never_blocks_the_queue() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    harness.script().running = true;
    let job = Job::submit(&mut guest);
    let Objects { context, program, queue } = job.objects;
    for (opcode, id) in [(FreeBuffer, job.buffer), (UnloadProgram, program), (DestroyQueue, queue)]
    {
        harness.refuses(&mut guest, &frames::on(opcode, id), StatusCode::BUSY, "still uses");
    }
    harness.refuses(
        &mut guest,
        &frames::on(DestroyContext, context),
        StatusCode::BUSY,
        "still has",
    );
    harness.refuses(&mut guest, &frames::read(job.buffer, 0, 4), StatusCode::BUSY, "still uses");
    for opcode in [CancelEvent, DestroyEvent] {
        assert_eq!(guest.call(&frames::on(opcode, job.event)).status(), StatusCode::BUSY);
    }

    let free = guest.call(&frames::allocate(context, 4)).word();
    guest.call(&frames::write(free, 0, b"live")).ok();
    assert_eq!(guest.call(&frames::read(free, 0, 4)).ok(), b"live");
    assert_eq!(guest.call(&frames::on(PollEvent, job.event)).word(), 0, "pending");
}

#[test]
fn ranges_must_fit_their_buffer() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let Objects { context, program, queue } = Job::submit(&mut guest).objects;
    let buffer = guest.call(&frames::allocate(context, 64)).word();
    let outside = StatusCode::OUT_OF_BOUNDS;
    harness.refuses(&mut guest, &frames::write(buffer, 61, &[0; 4]), outside, "a buffer of 64");
    harness.refuses(&mut guest, &frames::read(buffer, 64, 1), outside, "at offset 64");
    harness.refuses(&mut guest, &frames::read(buffer, u64::MAX, 2), INVALID, "length");
    harness.refuses(&mut guest, &frames::read(buffer, 0, 0), INVALID, "length");
    let binding = frames::submit(queue, program, &[(buffer, 65, READ_WRITE)]);
    harness.refuses(&mut guest, &binding, outside, "a binding");
}

#[test]
fn reserved_fields_and_wrong_counts_are_refused() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let job = Job::submit(&mut guest);
    let Objects { context, program, queue } = job.objects;
    let artifact = ReferenceArtifact::fill(0, 1);
    let (create, load) =
        (frames::on(CreateContext, 0), frames::load(context, image(&artifact), 64));
    let (allocate, submit) = (frames::allocate(context, 64), job.again());
    let create_queue = frames::request(CreateQueue, &[context, 0], &[]);
    let twice = frames::submit(queue, program, &[(job.buffer, 64, READ_WRITE); 2]);
    let write = frames::write(job.buffer, 0, &[0; 4]);
    let unsupported = StatusCode::UNSUPPORTED;
    // A good frame, the offset of a byte in its payload, that byte's new value, and the answer.
    for (frame, offset, value, status) in [
        (&create, 0, 1, unsupported),
        (&create, 4, 1, INVALID),
        (&allocate, 16, 3, INVALID),
        (&allocate, 25, 1, INVALID),
        (&allocate, 32, 0, INVALID),
        (&allocate, 32, 0x20, unsupported),
        (&allocate, 36, 1, INVALID),
        (&write, 16, 5, INVALID),
        (&load, 12, 1, unsupported),
        (&load, 64, 25, INVALID),
        (&load, 72, 0, INVALID),
        (&create_queue, 8, 1, unsupported),
        (&create_queue, 12, 1, INVALID),
        (&submit, 16, 0, INVALID),
        (&submit, 16, 2, INVALID),
        (&submit, 17, 1, LIMIT),
        (&submit, 20, 1, unsupported),
        (&submit, 60, 4, INVALID),
        (&submit, 61, 1, INVALID),
        (&twice, 88, 0, INVALID),
    ] {
        let mut frame = frame.clone();
        frame[16 + offset] = value;
        harness.refuses(&mut guest, &frame, status, "refused");
    }
    let empty = frames::request(Submit, &[queue, program, 0, 0], &[]);
    harness.refuses(&mut guest, &empty, INVALID, "refused");
}

#[test]
fn what_the_accelerator_does_not_offer_never_reaches_it() {
    let harness = with_info(|info| {
        info.capabilities = Capabilities::SHARED_MEMORY;
        info.limits.max_contexts = 1;
        info.limits.max_queues_per_context = 1;
        info.limits.max_events_per_context = 1;
    });
    let mut guest = harness.guest();
    let job = Job::submit(&mut guest);
    let mut in_host_memory = frames::allocate(job.objects.context, 64);
    in_host_memory[40] = 1;
    harness.refuses(&mut guest, &in_host_memory, StatusCode::UNSUPPORTED, "memory domain");
    harness.refuses(&mut guest, &frames::on(CancelEvent, job.event), StatusCode::UNSUPPORTED, "");
    harness.refuses(&mut guest, &frames::on(CreateContext, 0), LIMIT, "1 contexts");
    let queue = frames::request(CreateQueue, &[job.objects.context, 0], &[]);
    harness.refuses(&mut guest, &queue, LIMIT, "1 queues");
    harness.refuses(&mut guest, &job.again(), LIMIT, "1 events live");
}

#[test]
fn an_accelerator_that_misdescribes_itself_is_not_served() {
    let changes: [fn(&mut DeviceInfo); 3] = [
        |info| info.capabilities |= Capabilities::EXTERNAL_MEMORY,
        |info| info.capabilities = Capabilities::empty(),
        |info| info.limits.max_contexts = 0,
    ];
    for change in changes {
        let (folder, control) = (tempfile::tempdir().unwrap(), Control::default());
        control.script().info = Some(change);
        let bound =
            Server::bind(&folder.path().join("s"), Settings::default(), move || control.open());
        assert!(bound.err().unwrap().to_string().contains("does not fit the protocol"));
    }
}

#[test]
fn the_buffer_quota_counts_what_is_really_allocated() {
    let harness = Harness::with(with_quotas(1000, 1), Script { padding: 100, ..Script::default() });
    let mut guest = harness.guest();
    let (first, second) = (guest.context(), guest.context());
    harness.refuses(&mut guest, &frames::allocate(first, 1001), LIMIT, "quota of 1000");
    let buffer = guest.call(&frames::allocate(first, 500)).word();
    harness.refuses(
        &mut guest,
        &frames::allocate(second, 401),
        LIMIT,
        "hold 600 of the buffer quota",
    );

    // This one fits until it is padded, so it is allocated and given back.
    assert_eq!(guest.call(&frames::allocate(second, 301)).status(), LIMIT);
    assert_eq!(harness.calls(), ["allocate_buffer", "free_buffer"]);

    harness.script().reject_free = true;
    assert_eq!(guest.call(&frames::on(FreeBuffer, buffer)).status(), StatusCode::BUSY);
    harness.refuses(&mut guest, &frames::allocate(second, 401), LIMIT, "hold 600");
    guest.call(&frames::on(FreeBuffer, buffer)).ok();
    guest.call(&frames::allocate(second, 800)).ok();

    // If it cannot be given back, the device stops rather than lose count.
    harness.script().reject_free = true;
    assert_eq!(guest.call(&frames::allocate(second, 100)).status(), StatusCode::DEVICE_LOST);
}

#[test]
fn the_program_quota_counts_declared_charges() {
    let harness = Harness::with(with_quotas(1, 150), Script::default());
    let mut guest = harness.guest();
    let artifact = ReferenceArtifact::fill(0, 1);
    let context = guest.context();
    let load = |charge| frames::load(context, image(&artifact), charge);
    let program = guest.call(&load(64)).word();
    guest.call(&load(64)).ok();
    harness.refuses(&mut guest, &load(64), LIMIT, "hold 128 of the program quota of 150");
    harness.refuses(&mut guest, &load(u64::MAX), LIMIT, "no way to measure it");
    guest.call(&frames::on(UnloadProgram, program)).ok();
    guest.call(&load(64)).ok();
}

#[test]
fn an_unbounded_charge_counts_as_the_setting_says() {
    let mut settings = with_quotas(1, 2500);
    settings.unbounded_charge = NonZeroU64::new(1000);
    let (sender, charges) = mpsc::channel();
    let harness = Harness::with(settings, Script::default());
    harness.script().on_load = Some(Box::new(move |artifact| {
        sender.send(artifact.resident_bytes).map_err(|_| BackendError::DeviceLost)
    }));
    let mut guest = harness.guest();
    let (artifact, context) = (ReferenceArtifact::fill(0, 1), guest.context());
    let load = |charge| frames::load(context, image(&artifact), charge);
    for charge in [u64::MAX, u64::MAX, 7] {
        guest.call(&load(charge)).ok();
    }
    assert_eq!(Vec::from_iter(charges.try_iter()), [1000, 1000, 7]);
    harness.refuses(&mut guest, &load(u64::MAX), LIMIT, "hold 2007");
}

#[test]
fn a_failed_read_reports_no_payload() {
    let harness = Harness::new();
    let mut guest = harness.guest();
    let context = guest.context();
    let buffer = guest.call(&frames::allocate(context, 64)).word();
    harness.script().fail_read = Some(BackendError::External { domain: 1, code: 2 });
    let response = guest.call(&frames::read(buffer, 0, 64));
    assert_eq!((response.status(), response.0.len()), (StatusCode::INTERNAL_ERROR, 16));
}

#[test]
fn mutated_commands_get_well_formed_answers() {
    let harness = Harness::with(with_quotas(1 << 20, 1 << 20), Script::default());
    let mut guest = harness.guest();
    let job = Job::submit(&mut guest);
    let context = job.objects.context;
    let free = guest.call(&frames::allocate(context, 64)).word();
    let seeds = [
        frames::allocate(context, 64),
        frames::write(free, 8, &[1; 8]),
        frames::read(free, 8, 8),
        frames::load(context, image(&ReferenceArtifact::fill(0, 1)), 64),
        frames::on(PollEvent, job.event),
        job.again(),
    ];
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(11), 0);
    for _ in 0..3000 {
        let mut frame = seeds[random.usize(..seeds.len())].clone();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..frame.len());
            frame[at] = [0, 1, 0xff, random.u8(..)][random.usize(..4)];
        }
        let response = guest.call(&frame);
        if !response.0.is_empty() {
            assert!(response.status().is_known() && response.status() != StatusCode::DEVICE_LOST);
            assert_eq!(frames::word(&response.0, 0) >> 16, (response.0.len() as u64 - 16) << 16);
            assert_eq!(frames::id(&response.0), frames::id(&frame));
            accepted += u32::from(response.status().is_success());
        }
    }
    assert!((300..2700).contains(&accepted), "{accepted} of the mutants were accepted");
}
