//! The protocol's lifecycle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use virtio_accel_core::{
    Accelerator, AcceleratorClass, AllocatedBuffer, ArtifactRef, BackendError, BindingRef,
    BufferDesc, BufferInfo, BufferProperties, BufferUsage, ByteSink, ByteSource, Capabilities,
    ContextDesc, DeviceIdentity, DeviceInfo, DeviceLimits, EventState, QueueDesc, ReleaseFailure,
    SubmitFailure, Timeout,
};
use virtio_accel_tosa::{CapabilityDescriptor, TosaCapabilityProvider};
use xdna_array::artifact::Artifact;

use crate::error::demand;
use crate::event::{Ending, Progress};
use crate::program::{MAX_ARTIFACT_BYTES, prepare};
use crate::worker::{MAX_QUEUED, Queued};
use crate::{Backend, Buffer, Context, Error, Event, Program, Queue, Report, bindings, lock};

const PAGE_BYTES: u64 = 4096;

const LIMITS: DeviceLimits = DeviceLimits {
    max_contexts: 64,
    max_buffers_per_context: 4096,
    max_programs_per_context: 256,
    max_queues_per_context: 64,
    max_events_per_context: MAX_QUEUED as u32,
    max_bindings_per_submission: xdna_array::artifact::MAX_SLOTS as u32,
    max_buffer_bytes: xdna_driver::Buffer::MAX_BYTES,
    max_artifact_bytes: MAX_ARTIFACT_BYTES,
};

/// Does the work of a protocol call, whose caller gets only a code.
fn answer<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, BackendError> {
    work().map_err(Error::publish)
}

/// Gives a reason to a code that came without one.
fn because(reason: &str) -> impl Fn(BackendError) -> Error {
    move |code| Error::new(code, reason)
}

/// The identity of the NPU, or of the simulator.
pub(crate) fn uuid(device_name: &str) -> [u8; 16] {
    if device_name == "sim" { *b"xdna-accel:sim\0\0" } else { *b"xdna-accel:npu\0\0" }
}

impl Backend {
    fn info(&self) -> DeviceInfo {
        let uuid = uuid(self.host_device_name().unwrap_or(self.device_name()));
        DeviceInfo {
            identity: DeviceIdentity {
                uuid,
                class: AcceleratorClass::NPU,
                vendor_id: 0x1022,
                device_id: 0x17F0,
            },
            capabilities: Capabilities::HOST_VISIBLE_MEMORY
                | Capabilities::SHARED_MEMORY
                | Capabilities::EVENT_CANCELLATION,
            limits: LIMITS,
        }
    }

    /// Verifies a program, and gives it at most so much device memory.
    pub(crate) fn adopt(
        &self,
        context: &Context,
        artifact: Artifact,
        resident_bytes: u64,
        compile_time: Option<Duration>,
    ) -> Result<Program, Error> {
        let loaded = self.worker.device().load(artifact, resident_bytes)?;
        let counted = self.count(|live| &mut live.programs);
        Ok(Program { context: context.id, loaded, compile_time, counted })
    }

    /// The driver locks a buffer's memory, so several threads may hold one.
    pub(crate) fn write_shared(
        &self,
        buffer: &Buffer,
        offset: u64,
        data: &dyn ByteSource,
    ) -> Result<(), BackendError> {
        let copy = || buffer.memory.write(offset, data);
        self.transfer(buffer, BufferUsage::TRANSFER_DESTINATION, (offset, data.len()), copy)
    }

    /// Checks an explicit transfer, has `copy` make it, and counts it.
    fn transfer(
        &self,
        buffer: &Buffer,
        usage: BufferUsage,
        (offset, bytes): (u64, u64),
        copy: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), BackendError> {
        answer(|| {
            let (end, size) = (offset.saturating_add(bytes), buffer.desc.bytes());
            demand!(
                buffer.desc.usage.contains(usage),
                PermissionDenied,
                "the buffer was not allocated with {usage:?}"
            );
            demand!(
                end <= size,
                OutOfBounds,
                "the transfer ends at byte {end} of a buffer of {size}"
            );
            self.worker.device().check()?;
            copy()?;
            lock(&self.counters).transferred_bytes += bytes;
            Ok(())
        })
    }
}

impl Accelerator for Backend {
    type Context = Context;
    type Buffer = Buffer;
    type Program = Program;
    type Queue = Queue;
    type Event = Event;

    fn device_info(&self) -> Result<DeviceInfo, BackendError> {
        Ok(self.info())
    }

    fn create_context(&self, desc: ContextDesc) -> Result<Context, BackendError> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        answer(|| {
            self.info()
                .validate_context_desc(desc)
                .map_err(because("every context flag is reserved"))?;
            Ok(Context {
                id: NEXT.fetch_add(1, Ordering::Relaxed),
                counted: self.count(|live| &mut live.contexts),
            })
        })
    }

    fn destroy_context(&self, _: Context) -> Result<(), ReleaseFailure<Context>> {
        Ok(())
    }

    fn allocate_buffer(
        &self,
        context: &Context,
        desc: BufferDesc,
    ) -> Result<AllocatedBuffer<Buffer>, BackendError> {
        answer(|| {
            self.owns(&context.counted, "context")?;
            self.info()
                .validate_buffer_desc(desc)
                .map_err(because("a buffer is in host or shared memory, and at most 16 GiB"))?;
            let memory = self.worker.device().allocate(desc.bytes(), desc.alignment())?;
            let properties = BufferProperties::HOST_VISIBLE | BufferProperties::DIRECT_BINDING;
            let info = BufferInfo::new(
                desc,
                desc.bytes().next_multiple_of(PAGE_BYTES),
                desc.alignment().max(PAGE_BYTES),
                properties,
            );
            lock(&self.counters).allocations += 1;
            let buffer = Buffer {
                context: context.id,
                desc,
                memory,
                _counted: self.count(|live| &mut live.buffers),
            };
            Ok(AllocatedBuffer::new(
                buffer,
                info.map_err(because("the allocation does not meet the request"))?,
            ))
        })
    }

    fn write_buffer(
        &self,
        buffer: &mut Buffer,
        offset: u64,
        data: &dyn ByteSource,
    ) -> Result<(), BackendError> {
        self.write_shared(buffer, offset, data)
    }

    fn read_buffer(
        &self,
        buffer: &Buffer,
        offset: u64,
        data: &mut dyn ByteSink,
    ) -> Result<(), BackendError> {
        let place = (offset, data.len());
        let copy = || buffer.memory.read(offset, data);
        self.transfer(buffer, BufferUsage::TRANSFER_SOURCE, place, copy)
    }

    // A job that still runs keeps the memory alive.
    fn free_buffer(&self, _: Buffer) -> Result<(), ReleaseFailure<Buffer>> {
        Ok(())
    }

    fn load_program(
        &self,
        context: &Context,
        artifact: ArtifactRef<'_>,
    ) -> Result<Program, BackendError> {
        answer(|| {
            self.owns(&context.counted, "context")?;
            let (prepared, compile_time) = prepare(artifact)?;
            self.adopt(context, prepared, artifact.resident_bytes, compile_time)
        })
    }

    fn unload_program(&self, _: Program) -> Result<(), ReleaseFailure<Program>> {
        Ok(())
    }

    fn create_queue(&self, context: &Context, desc: QueueDesc) -> Result<Queue, BackendError> {
        answer(|| {
            self.info()
                .validate_queue_desc(desc)
                .map_err(because("every queue flag is reserved"))?;
            self.owns(&context.counted, "context")?;
            Ok(Queue { context: context.id, counted: self.count(|live| &mut live.queues) })
        })
    }

    fn destroy_queue(&self, _: Queue) -> Result<(), ReleaseFailure<Queue>> {
        Ok(())
    }

    fn submit(
        &self,
        queue: &Queue,
        program: &Program,
        bindings: &[BindingRef<'_, Buffer>],
        timeout: Timeout,
    ) -> Result<Event, SubmitFailure<Event>> {
        let admitted = answer(|| {
            self.owns(&queue.counted, "queue")?;
            self.worker.device().check()?;
            let job = self
                .worker
                .device()
                .bind(&program.loaded, &bindings::in_order(queue, program, bindings)?)?;
            let progress = Arc::new(Progress::new(match timeout {
                Timeout::Infinite => None,
                Timeout::AfterNs(nanoseconds) => {
                    Instant::now().checked_add(Duration::from_nanos(nanoseconds.get()))
                }
            }));
            let report = Report::of(self.worker.device(), program, job.commands());
            self.worker.push(Queued { job, progress: progress.clone(), report })?;
            lock(&self.counters).bindings += bindings.len() as u64;
            Ok(Event { progress, _counted: self.count(|live| &mut live.events) })
        });
        admitted.map_err(SubmitFailure::Rejected)
    }

    fn poll_event(&self, event: &Event) -> Result<EventState, BackendError> {
        let state = event.progress.state();
        if state == EventState::Failed(BackendError::DeadlineExpired) {
            self.worker.withdraw(&event.progress);
        }
        Ok(state)
    }

    /// The hardware cannot stop a job that has started. Its event is cancelled all the same, and its
    /// buffers answer `Busy` until it has ended.
    fn cancel_event(&self, event: &Event) -> Result<(), BackendError> {
        answer(|| {
            let won = event.progress.end(Ending::Cancelled);
            self.worker.withdraw(&event.progress);
            demand!(won, Busy, "the event had already ended");
            Ok(())
        })
    }

    fn destroy_event(&self, event: Event) -> Result<(), ReleaseFailure<Event>> {
        if self.poll_event(&event) == Ok(EventState::Pending) {
            let error = Error::new(BackendError::Busy, "the event is still pending").publish();
            return Err(ReleaseFailure::Rejected { error, resource: event });
        }
        Ok(())
    }
}

impl TosaCapabilityProvider for Backend {
    /// Empty without the `compile` feature, since no TOSA loads then.
    fn tosa_capabilities(&self) -> &'static [CapabilityDescriptor] {
        #[cfg(feature = "compile")]
        return xdna_graph::CAPABILITIES;
        #[cfg(not(feature = "compile"))]
        return &[];
    }
}
