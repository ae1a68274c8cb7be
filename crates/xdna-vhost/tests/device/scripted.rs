//! The protocol's mock accelerator, with faults on demand and a count of what is alive.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use virtio_accel_core::{
    Accelerator, AllocatedBuffer, ArtifactRef, BackendError, BindingRef, BufferDesc, BufferInfo,
    ByteSink, ByteSource, ContextDesc, DeviceInfo, EventState, QueueDesc, ReleaseFailure,
    SubmitFailure, Timeout,
};
use virtio_accel_mock::reference::{self, ReferenceArtifact};
use virtio_accel_mock::{
    MockAccelerator, MockBuffer, MockContext, MockEvent, MockProgram, MockQueue,
};

type Hook = Box<dyn FnMut(ArtifactRef<'_>) -> Result<(), BackendError> + Send>;

#[derive(Default)]
pub struct Script {
    /// Changes what the accelerator says of itself.
    pub info: Option<fn(&mut DeviceInfo)>,
    /// Jobs complete as they are submitted. Otherwise they stay pending.
    pub complete: bool,
    /// Pending jobs are running, and cannot be cancelled.
    pub running: bool,
    pub reject_timeouts: bool,
    /// Bytes that each allocation takes beyond those asked for.
    pub padding: u64,
    /// Sees each program. If it agrees, a program that does nothing is loaded instead.
    pub on_load: Option<Hook>,
    // Each of these happens once.
    pub fail_open: bool,
    pub fail_allocate: Option<BackendError>,
    pub fail_read: Option<BackendError>,
    pub reject_free: bool,
    pub lose_free: bool,
    pub uncertain_submit: Option<BackendError>,
    pub poll: Option<Result<EventState, BackendError>>,
    pub panic: bool,

    pub opened: u32,
    /// The name of each call that the accelerator got.
    pub calls: Vec<&'static str>,
}

#[derive(Clone, Default)]
pub struct Control {
    script: Arc<Mutex<Script>>,
    alive: Arc<Mutex<usize>>,
}

impl Control {
    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn live_handles(&self) -> usize {
        *self.alive.lock().unwrap()
    }

    pub fn open(&self) -> Result<Scripted, Box<dyn std::error::Error + Send + Sync>> {
        let mut script = self.script();
        if std::mem::take(&mut script.fail_open) {
            return Err("the script says so".into());
        }
        script.opened += 1;
        Ok(Scripted { mock: MockAccelerator::default(), control: self.clone() })
    }
}

pub struct Handle<T>(T, Control);

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        *self.1.alive.lock().unwrap() -= 1;
    }
}

pub struct Scripted {
    mock: MockAccelerator,
    control: Control,
}

impl Scripted {
    fn enter(&self, call: &'static str) -> MutexGuard<'_, Script> {
        let mut script = self.control.script();
        script.calls.push(call);
        assert!(!std::mem::take(&mut script.panic), "the script says so");
        script
    }

    fn track<T>(&self, inner: T) -> Handle<T> {
        *self.control.alive.lock().unwrap() += 1;
        Handle(inner, self.control.clone())
    }

    fn release<T>(&self, call: &'static str, _handle: T) -> Result<(), ReleaseFailure<T>> {
        drop(self.enter(call));
        Ok(())
    }
}

impl Accelerator for Scripted {
    type Context = Handle<MockContext>;
    type Buffer = Handle<MockBuffer>;
    type Program = Handle<MockProgram>;
    type Queue = Handle<MockQueue>;
    type Event = Handle<MockEvent>;

    fn device_info(&self) -> Result<DeviceInfo, BackendError> {
        let mut info = self.mock.device_info()?;
        self.control.script().info.inspect(|change| change(&mut info));
        Ok(info)
    }

    fn create_context(&self, desc: ContextDesc) -> Result<Self::Context, BackendError> {
        drop(self.enter("create_context"));
        Ok(self.track(self.mock.create_context(desc)?))
    }

    fn allocate_buffer(
        &self,
        context: &Self::Context,
        desc: BufferDesc,
    ) -> Result<AllocatedBuffer<Self::Buffer>, BackendError> {
        let mut script = self.enter("allocate_buffer");
        script.fail_allocate.take().map_or(Ok(()), Err)?;
        let (buffer, info) = self.mock.allocate_buffer(&context.0, desc)?.into_parts();
        let bytes = desc.bytes() + script.padding;
        let info = BufferInfo::new(desc, bytes, info.alignment(), info.properties())?;
        Ok(AllocatedBuffer::new(self.track(buffer), info))
    }

    fn write_buffer(
        &self,
        buffer: &mut Self::Buffer,
        offset: u64,
        data: &dyn ByteSource,
    ) -> Result<(), BackendError> {
        drop(self.enter("write_buffer"));
        assert!(data.as_contiguous().is_none(), "the accelerator was lent guest memory");
        self.mock.write_buffer(&mut buffer.0, offset, data)
    }

    fn read_buffer(
        &self,
        buffer: &Self::Buffer,
        offset: u64,
        data: &mut dyn ByteSink,
    ) -> Result<(), BackendError> {
        self.enter("read_buffer").fail_read.take().map_or(Ok(()), Err)?;
        assert!(data.as_contiguous_mut().is_none(), "the accelerator was lent guest memory");
        self.mock.read_buffer(&buffer.0, offset, data)
    }

    fn free_buffer(&self, buffer: Self::Buffer) -> Result<(), ReleaseFailure<Self::Buffer>> {
        let mut script = self.enter("free_buffer");
        let error = BackendError::Busy;
        if std::mem::take(&mut script.reject_free) {
            Err(ReleaseFailure::Rejected { error, resource: buffer })
        } else if std::mem::take(&mut script.lose_free) {
            Err(ReleaseFailure::Indeterminate { error })
        } else {
            Ok(())
        }
    }

    fn load_program(
        &self,
        context: &Self::Context,
        artifact: ArtifactRef<'_>,
    ) -> Result<Self::Program, BackendError> {
        let nothing = ReferenceArtifact::barrier(7);
        let artifact = match &mut self.enter("load_program").on_load {
            None => artifact,
            Some(hook) => hook(artifact).map(|()| ArtifactRef {
                format: reference::ARTIFACT_FORMAT,
                target: reference::TARGET_IDENTITY,
                payload: nothing.as_bytes(),
                resident_bytes: reference::RESIDENT_BYTES,
            })?,
        };
        Ok(self.track(self.mock.load_program(&context.0, artifact)?))
    }

    fn create_queue(
        &self,
        context: &Self::Context,
        desc: QueueDesc,
    ) -> Result<Self::Queue, BackendError> {
        drop(self.enter("create_queue"));
        Ok(self.track(self.mock.create_queue(&context.0, desc)?))
    }

    fn submit(
        &self,
        queue: &Self::Queue,
        program: &Self::Program,
        bindings: &[BindingRef<'_, Self::Buffer>],
        timeout: Timeout,
    ) -> Result<Self::Event, SubmitFailure<Self::Event>> {
        let mut script = self.enter("submit");
        if script.reject_timeouts && timeout != Timeout::Infinite {
            return Err(SubmitFailure::Rejected(BackendError::DeadlineExpired));
        }
        let bindings: Vec<_> = (bindings.iter())
            .map(|b| BindingRef {
                slot: b.slot,
                buffer: &b.buffer.0,
                range: b.range,
                access: b.access,
            })
            .collect();
        let event = match self.mock.submit(&queue.0, &program.0, &bindings, timeout) {
            Err(SubmitFailure::Rejected(error)) => return Err(SubmitFailure::Rejected(error)),
            accepted => self.track(accepted.unwrap()),
        };
        if script.complete {
            self.mock.complete(&event.0).unwrap();
        }
        match script.uncertain_submit.take() {
            Some(error) => Err(SubmitFailure::Indeterminate { error, event }),
            None => Ok(event),
        }
    }

    fn poll_event(&self, event: &Self::Event) -> Result<EventState, BackendError> {
        self.enter("poll_event").poll.take().unwrap_or_else(|| self.mock.poll_event(&event.0))
    }

    fn cancel_event(&self, event: &Self::Event) -> Result<(), BackendError> {
        if self.enter("cancel_event").running {
            return Err(BackendError::Busy);
        }
        self.mock.cancel_event(&event.0)
    }

    fn destroy_context(&self, context: Self::Context) -> Result<(), ReleaseFailure<Self::Context>> {
        self.release("destroy_context", context)
    }

    fn unload_program(&self, program: Self::Program) -> Result<(), ReleaseFailure<Self::Program>> {
        self.release("unload_program", program)
    }

    fn destroy_queue(&self, queue: Self::Queue) -> Result<(), ReleaseFailure<Self::Queue>> {
        self.release("destroy_queue", queue)
    }

    fn destroy_event(&self, event: Self::Event) -> Result<(), ReleaseFailure<Self::Event>> {
        self.release("destroy_event", event)
    }
}
