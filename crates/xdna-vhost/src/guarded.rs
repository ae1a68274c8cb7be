//! An accelerator made fit for a guest: limits that the wire can carry, and program bytes that
//! cannot change between being checked and being used.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use virtio_accel_core::{
    Accelerator, AllocatedBuffer, ArtifactRef, BackendError, BindingRef, BufferDesc, ByteSink,
    ByteSource, ContextDesc, DeviceInfo, EventState, QueueDesc, ReleaseFailure, SubmitFailure,
    TargetIdentity, Timeout,
};
use virtio_accel_proto::{HARD_MAX_BINDINGS, HARD_MAX_REQUEST_BYTES};

use crate::Settings;
use crate::frame::PREFIX_BYTES;

pub(crate) struct Guarded<A> {
    inner: A,
    settings: Settings,
    /// Set when the guest has gone, so that nobody waits for its compile.
    abandoned: Arc<AtomicBool>,
    /// A guest cannot know what its graph needs until it is compiled, so it retries with a larger
    /// charge. That should not cost another compile.
    undercharged: RefCell<Option<Compiled>>,
}

struct Compiled {
    target: TargetIdentity,
    graph: Vec<u8>,
    artifact: Vec<u8>,
}

/// Lends a vector as a byte source: the trait is implemented for slices, which are unsized.
#[derive(Debug)]
struct Payload<'a>(&'a [u8]);

impl ByteSource for Payload<'_> {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, offset: u64, target: &mut [u8]) -> Result<(), BackendError> {
        self.0.read_at(offset, target)
    }

    fn as_contiguous(&self) -> Option<&[u8]> {
        Some(self.0)
    }
}

impl<A> Guarded<A> {
    pub fn new(inner: A, settings: Settings, abandoned: Arc<AtomicBool>) -> Self {
        Self { inner, settings, abandoned, undercharged: RefCell::default() }
    }
}

/// Hands each listed method to the inner accelerator.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> Result<$ok:ty, $error:ty>;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> Result<$ok, $error> {
            self.inner.$name($($argument),*)
        }
    )*};
}

impl<A: Accelerator> Accelerator for Guarded<A> {
    type Context = A::Context;
    type Buffer = A::Buffer;
    type Program = A::Program;
    type Queue = A::Queue;
    type Event = A::Event;

    fn device_info(&self) -> Result<DeviceInfo, BackendError> {
        let mut info = self.inner.device_info()?;
        let limits = &mut info.limits;
        // The published guest client refuses a device whose largest artifact fits no frame.
        let frame = u64::from(HARD_MAX_REQUEST_BYTES) - PREFIX_BYTES as u64;
        limits.max_artifact_bytes = limits.max_artifact_bytes.min(frame);
        limits.max_buffer_bytes = limits.max_buffer_bytes.min(self.settings.buffer_quota.get());
        limits.max_bindings_per_submission =
            limits.max_bindings_per_submission.min(HARD_MAX_BINDINGS);
        Ok(info)
    }

    fn load_program(
        &self,
        context: &A::Context,
        sent: ArtifactRef<'_>,
    ) -> Result<A::Program, BackendError> {
        let mut bytes = vec![0; sent.payload.len() as usize];
        sent.payload.read_at(0, &mut bytes)?;
        let load = |format, payload: &[u8]| {
            let payload = &Payload(payload);
            self.inner.load_program(context, ArtifactRef { format, payload, ..sent })
        };
        let Some(compiler) = self.settings.compiler.as_ref().filter(|c| c.input == sent.format)
        else {
            return load(sent.format, &bytes);
        };
        let compiled = match self.undercharged.take() {
            Some(last) if last.target == sent.target && last.graph == bytes => last,
            _ => Compiled {
                artifact: compiler.compile(sent.target, &bytes, &self.abandoned)?,
                target: sent.target,
                graph: bytes,
            },
        };
        let program = load(compiler.output, &compiled.artifact);
        if matches!(program, Err(BackendError::ResourceLimit)) {
            self.undercharged.replace(Some(compiled));
        }
        program
    }

    forward! {
        fn create_context(desc: ContextDesc) -> Result<A::Context, BackendError>;
        fn destroy_context(context: A::Context) -> Result<(), ReleaseFailure<A::Context>>;
        fn allocate_buffer(context: &A::Context, desc: BufferDesc)
            -> Result<AllocatedBuffer<A::Buffer>, BackendError>;
        fn write_buffer(buffer: &mut A::Buffer, offset: u64, data: &dyn ByteSource)
            -> Result<(), BackendError>;
        fn read_buffer(buffer: &A::Buffer, offset: u64, data: &mut dyn ByteSink)
            -> Result<(), BackendError>;
        fn free_buffer(buffer: A::Buffer) -> Result<(), ReleaseFailure<A::Buffer>>;
        fn unload_program(program: A::Program) -> Result<(), ReleaseFailure<A::Program>>;
        fn create_queue(context: &A::Context, desc: QueueDesc) -> Result<A::Queue, BackendError>;
        fn destroy_queue(queue: A::Queue) -> Result<(), ReleaseFailure<A::Queue>>;
        fn submit(
            queue: &A::Queue,
            program: &A::Program,
            bindings: &[BindingRef<'_, A::Buffer>],
            timeout: Timeout
        ) -> Result<A::Event, SubmitFailure<A::Event>>;
        fn poll_event(event: &A::Event) -> Result<EventState, BackendError>;
        fn cancel_event(event: &A::Event) -> Result<(), BackendError>;
        fn destroy_event(event: A::Event) -> Result<(), ReleaseFailure<A::Event>>;
    }
}
