//! A submission, and the wait for its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use virtio_accel_core::{AccessMode, BufferRange};
use virtio_accel_proto::{
    KnownEventState, KnownOpcode, StatusCode, SubmitRequest, WireBinding, WireEventState,
};
use zerocopy::{FromZeros, IntoBytes};

use crate::client::Object;
use crate::{Buffer, Device, Error, Program};

const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
/// How soon a wait notices that it is given up.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

/// What one slot is bound to.
pub type Binding<'a> = (&'a Buffer, BufferRange, AccessMode);

/// A submitted run. Its buffers cannot be read or written until it is dropped, which cancels it if need be.
#[derive(Debug)]
pub struct Job {
    event: Arc<Object>,
    last_time: Arc<AtomicU64>,
    has_ended: bool,
}

impl Device {
    /// Starts a run, with a binding for each slot in order.
    pub fn submit(&self, program: &Program, bindings: &[Binding]) -> Result<Job, Error> {
        let request = SubmitRequest {
            queue_id: self.queue.id.into(),
            program_id: program.object.id.into(),
            binding_count: (bindings.len() as u32).into(),
            ..FromZeros::new_zeroed()
        };
        let wire = |(slot, &(buffer, range, access)): (u32, &Binding)| WireBinding {
            buffer_id: buffer.0.id.into(),
            offset: range.offset.into(),
            bytes: range.bytes().into(),
            slot: slot.into(),
            access: access as u8,
            reserved: [0; 3],
        };
        let listed = Vec::from_iter((0..).zip(bindings).map(wire));
        let needs =
            bindings.iter().map(|binding| &binding.0.0).chain([&self.queue, &program.object]);
        let opcodes = [KnownOpcode::Submit, KnownOpcode::DestroyEvent];
        let event = self.queue.client.create(
            opcodes,
            [request.as_bytes(), listed.as_bytes()],
            needs.cloned().collect(),
        )?;
        Ok(Job { event, last_time: program.last_time.clone(), has_ended: false })
    }
}

impl Job {
    /// Waits for its end, unless it is `given_up`.
    ///
    /// The protocol has no interrupt for that. So this sleeps through most of the time that the program took
    /// last, and then polls at intervals of a 32nd of the time so far.
    pub fn wait(mut self, given_up: &AtomicBool) -> Result<(), Error> {
        let start = Instant::now();
        let mut due = Duration::from_nanos(self.last_time.load(Ordering::Relaxed) / 4 * 3);
        while !given_up.load(Ordering::Relaxed) {
            if let Some(left) = due.checked_sub(start.elapsed()) {
                thread::sleep(left.min(LONGEST_SLEEP));
                continue;
            }
            let answer: WireEventState = self.event.ask(KnownOpcode::PollEvent)?;
            let (state, waited) =
                (answer.known_state().map_err(|_| Error::malformed())?, start.elapsed());
            self.has_ended = state != KnownEventState::Pending;
            match state {
                KnownEventState::Pending => due = waited + SHORTEST_PAUSE.max(waited / 32),
                KnownEventState::Complete => {
                    self.last_time.store(waited.as_nanos() as u64, Ordering::Relaxed);
                    return Ok(());
                }
                _ => {
                    return Err(Error::Refused(
                        KnownOpcode::PollEvent,
                        StatusCode(answer.error.get()),
                    ));
                }
            }
        }
        Err(Error::Refused(KnownOpcode::PollEvent, StatusCode::BUSY))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.has_ended && self.event.is_ours() {
            // It is refused only if the job has ended meanwhile.
            let _ = self.event.ask::<()>(KnownOpcode::CancelEvent);
        }
    }
}
