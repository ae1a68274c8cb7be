//! Order, cancellation, timeouts and failures.

use virtio_accel_core::{Accelerator, BackendError, EventState, Timeout};
use xdna_backend::{Backend, Buffer, Event, Program};
use xdna_driver::Mishap;

use crate::Rig;

/// A rig whose device is stuck in a copy from the first of three buffers to the second.
fn stuck(timeout: Timeout) -> (Rig, Program, [Buffer; 3], Event) {
    let rig = Rig::new();
    let (program, buffers) = (rig.loopback(4), [1, 2, 3].map(|byte| rig.buffer([byte; 4])));
    rig.node.inject(Mishap::Stall);
    let event = rig.submit(&program, (&buffers[0], 0, 4), (&buffers[1], 0, 4), timeout).unwrap();
    while rig.node.census().stalled == 0 {
        assert_eq!(
            rig.backend.poll_event(&event),
            Ok(EventState::Pending),
            "it ended before it started"
        );
        std::thread::yield_now();
    }
    (rig, program, buffers, event)
}

#[test]
fn four_jobs_in_flight_see_new_data_every_round() {
    let rig = Rig::new();
    let (program, mut buffers) = (rig.loopback(4), [(); 5].map(|()| rig.buffer([0; 4])));
    for round in 1..=5 {
        rig.backend.write_buffer(&mut buffers[0], 0, &[round; 4]).unwrap();
        let events: Vec<_> =
            buffers.windows(2).map(|pair| rig.copy(&program, &pair[0], &pair[1])).collect();
        rig.backend.wait(&events[3]).unwrap();
        assert_eq!(buffers.each_ref().map(|buffer| rig.read(buffer)), [Ok([round; 4]); 5]);
    }
}

#[test]
fn a_running_job_blocks_no_call() {
    let (rig, _, [mut input, output, _], event) = stuck(Timeout::Infinite);
    let (other, spare) = (rig.loopback(4), rig.buffer([0; 4]));
    let later = rig.copy(&other, &output, &spare);
    assert_eq!((rig.read(&input), rig.read::<4>(&output)), (Ok([1; 4]), Err(BackendError::Busy)));
    assert_eq!(rig.backend.write_buffer(&mut input, 0, &[0]), Err(BackendError::Busy));
    rig.node.resume();
    rig.backend.wait(&later).unwrap();
    assert_eq!(
        (rig.backend.poll_event(&event), rig.read(&spare)),
        (Ok(EventState::Complete), Ok([1; 4]))
    );
}

#[test]
fn queued_work_that_is_cancelled_or_times_out_never_runs() {
    let (rig, program, [input, _, spare], first) = stuck(Timeout::Infinite);
    let cancelled = rig.copy(&program, &input, &spare);
    let expired = rig
        .submit(&program, (&input, 0, 4), (&spare, 0, 4), Timeout::from_wire_ns(1_000_000))
        .unwrap();
    rig.backend.cancel_event(&cancelled).unwrap();
    assert_eq!(rig.backend.wait(&expired).unwrap_err().code(), BackendError::DeadlineExpired);
    assert_eq!(rig.read(&spare), Ok([3; 4]), "their buffers are free at once");
    rig.node.resume();
    rig.backend.wait(&first).unwrap();
    let states = [&cancelled, &expired].map(|event| rig.backend.poll_event(event).unwrap());
    assert_eq!(states, [EventState::Cancelled, EventState::Failed(BackendError::DeadlineExpired)]);
    assert_eq!(rig.read(&spare), Ok([3; 4]));
}

#[test]
fn a_running_job_that_times_out_fails_and_keeps_its_memory() {
    let (rig, program, [input, output, spare], event) = stuck(Timeout::from_wire_ns(1_000_000_000));
    assert_eq!(rig.backend.wait(&event).unwrap_err().code(), BackendError::DeadlineExpired);
    assert_eq!(rig.read::<4>(&output), Err(BackendError::Busy));
    let handles = rig.node.census().handles;
    rig.backend.free_buffer(output).unwrap();
    assert_eq!(rig.node.census().handles, handles);

    rig.node.resume();
    let generous = Timeout::from_wire_ns(u64::MAX);
    rig.backend
        .wait(&rig.submit(&program, (&input, 0, 4), (&spare, 0, 4), generous).unwrap())
        .unwrap();
    assert_eq!(
        rig.backend.poll_event(&event),
        Ok(EventState::Failed(BackendError::DeadlineExpired))
    );
    assert_eq!(
        rig.node.census().contexts_created,
        1,
        "the abandoned job found its buffers, so nothing was reset"
    );
}

#[test]
fn a_job_timeout_or_a_lost_device_is_a_failed_event() {
    let rig = Rig::new();
    let (program, input, output) = (rig.loopback(4), rig.buffer([1; 4]), rig.buffer([0; 4]));
    let state = |mishap: Option<Mishap>| {
        mishap.inspect(|&mishap| rig.node.inject(mishap));
        let event = rig.copy(&program, &input, &output);
        (rig.backend.wait(&event).is_ok(), rig.backend.poll_event(&event).unwrap())
    };
    let failed = |error| (false, EventState::Failed(error));
    assert_eq!(state(None), (true, EventState::Complete));
    assert_eq!(state(Some(Mishap::CommandHangs(0))), failed(BackendError::DeadlineExpired));
    assert_eq!(state(None), (true, EventState::Complete));
    assert_eq!(
        state(Some(Mishap::CommandAborts(0))),
        failed(BackendError::External { domain: xdna_backend::ERROR_DOMAIN, code: 0 })
    );
    assert_eq!(state(Some(Mishap::Wedge)), failed(BackendError::DeviceLost));
    assert_eq!(rig.read::<4>(&output), Err(BackendError::DeviceLost));
    assert_eq!(
        rig.submit(&program, (&input, 0, 4), (&output, 0, 4), Timeout::Infinite).unwrap_err(),
        BackendError::DeviceLost
    );
}

#[test]
fn dropped_events_use_nothing_up_and_the_queue_is_bounded() {
    let (rig, program, [input, output, _], _) = stuck(Timeout::Infinite);
    let submit = || rig.submit(&program, (&input, 0, 4), (&output, 0, 4), Timeout::Infinite);
    let mut events: Vec<_> = std::iter::from_fn(|| submit().ok()).collect();
    assert_eq!((events.len(), submit().unwrap_err()), (256, BackendError::Busy));
    events.drain(5..).for_each(|event| rig.backend.cancel_event(&event).unwrap());
    rig.node.resume();
    events.into_iter().for_each(|event| drop(rig.backend.wait(&event).unwrap()));
    assert_eq!(rig.backend.counters().events, 0);
    rig.backend.wait(&submit().unwrap()).unwrap();
}

#[test]
fn dropping_a_busy_backend_frees_everything() {
    fn is_thread_safe(_: &(impl Send + Sync)) {}
    let (rig, program, buffers, running) = stuck(Timeout::Infinite);
    let queued = rig.copy(&program, &buffers[0], &buffers[2]);
    let Rig { node, backend, context, queue } = rig;
    let everything: (_, Backend) = ((running, queued, program, buffers, queue, context), backend);
    is_thread_safe(&everything);
    drop(everything);
    assert_eq!((node.census().handles, node.census().contexts), (0, 0));
}
