//! An accelerator made fit for a guest: limits that the wire can carry, and program bytes that
//! cannot change between being checked and being used.

use std::cell::{Cell, RefCell};

use virtio_accel_core::{
    Accelerator, AllocatedBuffer, ArtifactRef, BackendError, BindingRef, BufferDesc, ByteSink,
    ByteSource, ContextDesc, DeviceInfo, EventState, QueueDesc, ReleaseFailure, SubmitFailure,
    Timeout,
};
use virtio_accel_proto::{HARD_MAX_BINDINGS, HARD_MAX_REQUEST_BYTES};

use crate::frame::PREFIX_BYTES;
use crate::loads::Image;

pub(crate) struct Guarded<A> {
    inner: A,
    buffer_quota: u64,
    /// What the next load is to load, in place of the bytes in guest memory, or why it fails.
    pub program: RefCell<Option<Result<Image, BackendError>>>,
    /// Whether an event was cancelled or timed out. Its job may still run, and hold memory.
    pub may_be_busy: Cell<bool>,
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
    pub fn new(inner: A, buffer_quota: u64) -> Self {
        Self { inner, buffer_quota, program: RefCell::default(), may_be_busy: false.into() }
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
        limits.max_buffer_bytes = limits.max_buffer_bytes.min(self.buffer_quota);
        limits.max_bindings_per_submission =
            limits.max_bindings_per_submission.min(HARD_MAX_BINDINGS);
        Ok(info)
    }

    fn load_program(
        &self,
        context: &A::Context,
        sent: ArtifactRef<'_>,
    ) -> Result<A::Program, BackendError> {
        let Image { format, bytes } =
            self.program.take().ok_or(BackendError::InvalidArgument)??;
        self.inner.load_program(context, ArtifactRef { format, payload: &Payload(&bytes), ..sent })
    }

    fn poll_event(&self, event: &A::Event) -> Result<EventState, BackendError> {
        let state = self.inner.poll_event(event)?;
        if state == EventState::Failed(BackendError::DeadlineExpired) {
            self.may_be_busy.set(true);
        }
        Ok(state)
    }

    fn cancel_event(&self, event: &A::Event) -> Result<(), BackendError> {
        self.inner.cancel_event(event).inspect(|()| self.may_be_busy.set(true))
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
        fn destroy_event(event: A::Event) -> Result<(), ReleaseFailure<A::Event>>;
    }
}
