//! The guest driver, against our device and against one made to misbehave.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use virtio_accel_core::{BackendError, EventState};
use virtio_accel_mock::reference::ReferenceArtifact;
use virtio_accel_proto::StatusCode;
use xdna_guest::{Error, Image, Spin, Wait};
use xdna_test_vmm::{
    Driver, Polling, Ring, Tampering, Vmm, VmmTransport, eventually, frames, memory,
};

use crate::harness::{Harness, image};

type Shared = Arc<Mutex<Tampering>>;

/// Kicks, and waits until the device has used every chain and sleeps again. So the driver's next
/// chain needs a kick too, and a test sees each response before the driver does.
fn in_lockstep(vmm: &Vmm, ring: Ring) {
    vmm.kick();
    let idle = || ring.used_index() == ring.available_index() && memory::read(ring.used, 1) == [0];
    eventually("the device is idle", idle);
}

fn connect(harness: &Harness, config: Option<Vec<u8>>) -> (Driver<Polling>, Shared) {
    let transport = VmmTransport::connect(&harness.socket);
    let tampering = transport.tampering.clone();
    *tampering.lock().unwrap() =
        Tampering { config, notify: Some(Box::new(in_lockstep)), ..Tampering::default() };
    let wait = transport.polling();
    (Driver::new(transport, wait).unwrap(), tampering)
}

/// A driver whose device a test can tamper with.
pub fn tampered(harness: &Harness) -> (Driver<Polling>, Shared) {
    connect(harness, None)
}

/// Calls `change` with the addresses of the next used element and its response, before the driver
/// sees either.
pub fn after_next_response(tampering: &Shared, change: impl FnOnce(u64, u64) + Send + 'static) {
    let mut change = Some(change);
    tampering.lock().unwrap().notify = Some(Box::new(move |vmm, ring| {
        in_lockstep(vmm, ring);
        if let Some(change) = change.take() {
            let element = ring.used_element(ring.used_index().wrapping_sub(1));
            let descriptor = |index: u64| memory::read(ring.descriptors + 16 * index, 16);
            let head = descriptor(frames::word(&memory::read(element, 8), 0) & 0xffff);
            change(element, frames::word(&descriptor(frames::word(&head, 8) >> 48), 0));
        }
    }));
}

/// Replaces the next response, all but its request ID.
pub fn forge_next_response(tampering: &Shared, frame: Vec<u8>) {
    after_next_response(tampering, move |element, response| {
        memory::write(response, &frame[..8]);
        memory::write(response + 16, &frame[16..]);
        memory::write(element + 4, &(frame.len() as u32).to_le_bytes());
    });
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    fastrand::Rng::with_seed(bytes as u64).fill(&mut data);
    data
}

fn copies_more_than_a_frame<W: Wait>(harness: &Harness, mut driver: Driver<W>) {
    harness.script().complete = true;
    let data = noise((17 << 20) + 3);
    let program = driver.load(image(&ReferenceArtifact::copy(0, 1).unwrap())).unwrap();
    let input = driver.upload(&data).unwrap();
    let output = driver.allocate(data.len() as u64).unwrap();
    driver.run(&program, &[&input], &[&output]).unwrap();
    let mut back = vec![0; data.len() - 1];
    driver.read(&output, 1, &mut back).unwrap();
    assert!(back == data[1..]);

    driver.free(input).unwrap();
    driver.free(output).unwrap();
    driver.unload(program).unwrap();
    assert_eq!(harness.control.live_handles(), 2, "the context and the queue");
    drop(driver);
    assert_eq!(harness.control.live_handles(), 0);
}

#[test]
fn a_tensor_larger_than_a_frame_goes_there_and_back_with_interrupts() {
    let harness = Harness::new();
    copies_more_than_a_frame(&harness, VmmTransport::driver(&harness.socket));
}

#[test]
fn a_tensor_larger_than_a_frame_goes_there_and_back_with_polling() {
    let harness = Harness::new();
    let transport = VmmTransport::connect(&harness.socket);
    let wait = transport.polling();
    copies_more_than_a_frame(&harness, Driver::new(transport, wait).unwrap());
}

/// A driver that is told of 97-byte frames, so that a short transfer takes many.
fn with_tiny_frames(harness: &Harness) -> (Driver<Polling>, Shared) {
    connect(harness, Some(vec![1, 0, 0, 0, 1, 0, 64, 0, 0, 0, 0, 1, 97, 0, 0, 0]))
}

#[test]
fn responses_may_come_in_any_order() {
    let harness = Harness::new();
    let (mut driver, tampering) = with_tiny_frames(&harness);
    let data = noise(8 * 57);
    let buffer = driver.upload(&data).unwrap();

    // The device hears nothing until four chains are in flight, and then seems to answer backwards.
    let most_in_flight = Arc::new(AtomicU16::new(0));
    let most = most_in_flight.clone();
    tampering.lock().unwrap().notify = Some(Box::new(move |vmm, ring| {
        let first = ring.used_index();
        let in_flight = ring.available_index().wrapping_sub(first);
        most.fetch_max(in_flight, Ordering::Relaxed);
        if in_flight == 4 {
            in_lockstep(vmm, ring);
            let elements = [0, 1, 2, 3].map(|n| memory::read(ring.used_element(first + n), 8));
            for (n, element) in (0..).zip(elements.iter().rev()) {
                memory::write(ring.used_element(first + n), element);
            }
        }
    }));
    let mut back = vec![0; data.len()];
    driver.read(&buffer, 0, &mut back).unwrap();
    assert_eq!((back, most_in_flight.load(Ordering::Relaxed)), (data, 4));
}

#[test]
fn a_refusal_in_the_middle_of_a_transfer_loses_nothing() {
    let harness = Harness::new();
    let (mut driver, _) = with_tiny_frames(&harness);
    let (data, mut back) = (noise(1000), vec![0; 1000]);
    let buffer = driver.upload(&data).unwrap();
    harness.script().fail_read = Some(BackendError::OutOfMemory);
    assert_eq!(driver.read(&buffer, 0, &mut back), Err(Error::Refused(StatusCode::OUT_OF_MEMORY)));
    assert_eq!(driver.write(&buffer, 1, &[0; 1000]), Err(Error::InvalidArgument));
    assert_eq!(driver.write(&buffer, u64::MAX, &[0]), Err(Error::InvalidArgument));
    driver.read(&buffer, 0, &mut back).unwrap();
    assert_eq!(back, data);
}

#[test]
fn one_upload_serves_several_jobs_in_flight() {
    let harness = Harness::new();
    let mut driver = VmmTransport::driver(&harness.socket);
    let program = driver.load(image(&ReferenceArtifact::copy(0, 1).unwrap())).unwrap();
    let weights = driver.upload(b"weights").unwrap();
    let outputs = [(); 3].map(|()| driver.allocate(7).unwrap());
    let held = driver.submit(&program, &[&weights], &[&outputs[0]], None).unwrap();
    harness.script().complete = true;
    let jobs = [1, 2].map(|n| driver.submit(&program, &[&weights], &[&outputs[n]], None).unwrap());
    for (job, output) in jobs.into_iter().zip(&outputs[1..]) {
        assert_eq!(driver.cancel(&job), Ok(false));
        driver.wait(job).unwrap();
        let mut back = [0; 7];
        driver.read(output, 0, &mut back).unwrap();
        assert_eq!(&back, b"weights");
    }
    assert_eq!((driver.has_ended(&held), driver.cancel(&held)), (Ok(false), Ok(true)));
    assert_eq!(driver.wait(held), Err(Error::Cancelled));
    assert_eq!(harness.calls().iter().filter(|call| **call == "write_buffer").count(), 1);
}

#[test]
fn a_job_that_fails_or_was_doubtfully_accepted_gives_its_buffers_back() {
    let harness = Harness::new();
    harness.script().complete = true;
    let mut driver = VmmTransport::driver(&harness.socket);
    let program = driver.load(image(&ReferenceArtifact::fill(0, 9))).unwrap();
    let buffer = driver.allocate(4).unwrap();
    let expired = StatusCode::DEADLINE_EXPIRED;

    harness.script().reject_timeouts = true;
    let late = driver.submit(&program, &[], &[&buffer], Some(Duration::ZERO));
    assert_eq!(late.err(), Some(Error::Refused(expired)));
    harness.script().poll = Some(Ok(EventState::Failed(BackendError::DeadlineExpired)));
    assert_eq!(driver.run(&program, &[], &[&buffer]), Err(Error::Failed(expired)));
    harness.script().uncertain_submit = Some(BackendError::DeadlineExpired);
    driver.run(&program, &[], &[&buffer]).unwrap();
    driver.free(buffer).unwrap();
}

#[test]
fn what_is_too_large_for_the_device_is_named() {
    let harness = Harness::new();
    let mut driver = VmmTransport::driver(&harness.socket);
    let bytes = vec![0; 16 << 20];
    let error = driver.load(Image::new(&bytes, 1.try_into().unwrap(), [0; 12])).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the program's size in bytes is 16777216, and the device's limit is 16777120"
    );
    assert!(matches!(driver.allocate(2 << 30), Err(Error::TooLarge { limit: 0x4000_0000, .. })));
    assert_eq!(driver.allocate(0), Err(Error::InvalidArgument));
}

#[test]
fn the_driver_accepts_no_feature_of_the_devices_own() {
    let harness = Harness::new();
    let (mut driver, tampering) = tampered(&harness);
    tampering.lock().unwrap().extra_features = !(1 << 33);
    driver.reset().unwrap();
    assert_eq!(tampering.lock().unwrap().accepted_features, 1 << 32);
}

#[test]
fn a_queue_shorter_than_the_longest_chain_sends_shorter_ones() {
    let (harness, data) =
        (Harness::new(), Vec::from_iter((0..5_u32 << 20).map(|at| (at % 251) as u8)));
    let mut driver = Driver::<_, 4>::new(VmmTransport::connect(&harness.socket), Spin).unwrap();
    let (buffer, mut back) = (driver.upload(&data).unwrap(), vec![0; data.len()]);
    driver.read(&buffer, 0, &mut back).unwrap();
    assert!(back == data);
}

#[test]
fn a_malformed_response_calls_for_a_reset_which_makes_handles_stale() {
    let harness = Harness::new();
    let (mut driver, tampering) = tampered(&harness);
    // Whether to change the used element or the response, where, and to what.
    for (in_element, offset, bytes) in [
        (true, 0, &[63][..]),
        (true, 0, &[0xff, 0xff]),
        (true, 4, &[0]),
        (true, 4, &[0xff; 4]),
        (false, 2, &[1]),
        (false, 4, &[9]),
        (false, 8, &[0xff]),
        (false, 16, &[0; 8]),
    ] {
        let old = driver.allocate(4).unwrap();
        after_next_response(&tampering, move |element, response| {
            memory::write(if in_element { element } else { response } + offset, bytes);
        });
        assert_eq!(driver.allocate(4), Err(Error::NeedsReset), "{in_element} {offset}");
        assert_eq!(driver.write(&old, 0, &[0]), Err(Error::NeedsReset));
        driver.reset().unwrap();
        assert_eq!(driver.write(&old, 0, &[0]), Err(Error::Stale));
    }
}

#[test]
fn a_lost_device_works_again_after_a_reset() {
    let harness = Harness::new();
    let (mut driver, tampering) = tampered(&harness);
    harness.script().fail_allocate = Some(BackendError::DeviceLost);
    assert_eq!(driver.allocate(4), Err(Error::NeedsReset));
    driver.reset().unwrap();

    // A transport that can say so itself, while it answers nothing.
    tampering.lock().unwrap().notify = Some(Box::new(|_, _| {}));
    tampering.lock().unwrap().needs_reset = true;
    assert_eq!(driver.allocate(4), Err(Error::NeedsReset));
    tampering.lock().unwrap().notify = None;
    driver.reset().unwrap();
    driver.allocate(4).unwrap();
}

/// The device holds the caller's slice, so it must be stopped before the borrow ends.
#[test]
fn giving_up_or_panicking_stops_the_device_first() {
    for panics in [false, true] {
        let harness = Harness::new();
        let (mut driver, tampering) = tampered(&harness);
        let buffer = driver.allocate(4).unwrap();
        tampering.lock().unwrap().notify =
            Some(Box::new(move |_, _| assert!(!panics, "as planned")));
        tampering.lock().unwrap().give_up = true;
        let read = catch_unwind(AssertUnwindSafe(|| driver.read(&buffer, 0, &mut [0; 4])));
        assert_eq!(read.ok(), (!panics).then_some(Err(Error::NeedsReset)));
        assert_eq!(harness.control.live_handles(), 0);
    }
}
