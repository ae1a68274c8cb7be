//! The driver's calls: programs, buffers and jobs, in one context with one execution queue.

#![expect(clippy::result_large_err, reason = "the client hands a chain back in its error")]

use alloc::vec::Vec;
use core::num::{NonZeroU32, NonZeroU64};
use core::time::Duration;

use virtio_accel_guest::{
    AccessMode, Binding, Buffer, BufferDesc, BufferRange, BufferUsage, Context, DeviceInfo, Event,
    EventState, ExecutionQueue, GuestClient, MemoryDomain, Program, ProgramDesc, SubmissionOutcome,
};
use virtio_accel_proto::{
    AllocateBufferRequest, CreateContextRequest, CreateQueueRequest, LoadProgramRequest,
    ObjectPayload, RequestHeader, StatusCode, SubmitRequest, SubmitResponse, TransferBufferRequest,
    WireBinding, WireDeviceInfo, WireEventState,
};
use virtio_drivers::Hal;
use virtio_drivers::transport::Transport;

use crate::chain::{Lent, SEGMENT_BYTES};
use crate::link::Link;
use crate::{Error, Wait};

/// The most that one frame of a transfer carries.
const FRAME_DATA_BYTES: usize = 4 * SEGMENT_BYTES;
const BUFFER_ALIGNMENT: u64 = 64;
/// What a program is first charged beyond twice its own size, for code and scratch.
const FIRST_CHARGE_MARGIN: u64 = 4 << 20;
/// The largest charge that [`Device::load`] tries by itself.
const LAST_CHARGE: u64 = 16 << 30;
/// Each memory domain with its capability bit, the most direct first.
const DOMAINS: [(MemoryDomain, u64); 3] =
    [(MemoryDomain::Shared, 1 << 5), (MemoryDomain::Host, 1 << 0), (MemoryDomain::Device, 1 << 1)];

const TOSA_FORMAT: NonZeroU32 = NonZeroU32::new(u32::from_be_bytes(*b"TOSA")).unwrap();
const ARTIFACT_FORMAT: NonZeroU32 = NonZeroU32::new(u32::from_be_bytes(*b"XDNA")).unwrap();
/// TOSA 1.0.0, both profiles, level 8K, with BF16 and both FP8 types, as `virtio-accel-tosa` encodes
/// it. That crate would bring a FlatBuffers parser into the guest.
const FULL_TARGET: [u32; 12] = [TOSA_FORMAT.get(), 1, 1, 0, 0, 0b11, 1, 0b1_1100, 0, 0, 0, 0];

/// A graph or a compiled artifact, to be loaded.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Image<'a> {
    /// The file's bytes. They must fit one frame.
    pub bytes: &'a [u8],
    /// The protocol's number for the file's format.
    pub format: NonZeroU32,
    /// The target words, whose meaning belongs to the format.
    pub target: [u32; 12],
    /// The host memory to charge for the program, if known: `xdna-accel check` prints it.
    pub resident_bytes: Option<NonZeroU64>,
}

impl<'a> Image<'a> {
    /// A `.tosa` file, for the target that admits all that xdna-accel can run.
    pub fn tosa(bytes: &'a [u8]) -> Self {
        Self::new(bytes, TOSA_FORMAT, FULL_TARGET)
    }

    /// An `.xdna` file from `xdna-accel compile`, with exact numerics.
    pub fn artifact(bytes: &'a [u8]) -> Self {
        Self::new(bytes, ARTIFACT_FORMAT, FULL_TARGET)
    }

    /// A file in any format that the device knows.
    pub fn new(bytes: &'a [u8], format: NonZeroU32, target: [u32; 12]) -> Self {
        Self { bytes, format, target, resident_bytes: None }
    }
}

/// A submitted run. Its buffers cannot be read, written or freed until [`Device::wait`] takes it.
#[derive(Debug)]
#[must_use = "the device keeps a job's buffers until it is waited for"]
pub struct Job(Event);

/// A virtio-accel device. Dropping it resets the device, which releases everything.
///
/// `QUEUE` is the virtqueue's size: a power of two that the transport offers.
pub struct Device<H: Hal, T: Transport, W, const QUEUE: usize = 64> {
    link: Link<H, T, W, QUEUE>,
    session: Session,
}

/// What must be set up again after a reset.
struct Session {
    info: DeviceInfo,
    context: Context,
    queue: ExecutionQueue,
}

impl Session {
    fn open<H: Hal, T: Transport, W: Wait, const QUEUE: usize>(
        link: &mut Link<H, T, W, QUEUE>,
    ) -> Result<Self, Error> {
        let info = link.call(Lent::new::<(), WireDeviceInfo>(0), GuestClient::get_device_info)?;
        let chain = Lent::new::<CreateContextRequest, ObjectPayload>(0);
        let context = link.call(chain, GuestClient::create_context)?;
        let chain = Lent::new::<CreateQueueRequest, ObjectPayload>(0);
        let queue =
            link.call(chain, |client, chain| client.create_execution_queue(chain, &context))?;
        Ok(Self { info, context, queue })
    }
}

/// The chain of a command that names an object, and gets only a status back.
fn naming_an_object() -> Lent<'static> {
    Lent::new::<ObjectPayload, ()>(0)
}

fn within(what: &'static str, size: u64, limit: u64) -> Result<(), Error> {
    if size <= limit { Ok(()) } else { Err(Error::TooLarge { what, size, limit }) }
}

impl<H: Hal, T: Transport, W: Wait, const QUEUE: usize> Device<H, T, W, QUEUE> {
    /// Sets up the device. If its configuration is not the protocol's, nothing is written to it.
    pub fn new(transport: T, wait: W) -> Result<Self, Error> {
        let mut link = Link::new(transport, wait)?;
        Ok(Self { session: Session::open(&mut link)?, link })
    }

    /// The device's identity and limits.
    pub fn info(&self) -> DeviceInfo {
        self.session.info
    }

    /// Resets the device and sets it up again. Every earlier handle becomes stale.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.link.restart()?;
        self.session = Session::open(&mut self.link)?;
        Ok(())
    }

    /// Loads a program.
    ///
    /// What a graph needs is known only once it is compiled. So unless the image states its charge,
    /// this starts with a small one and doubles it until the device accepts.
    pub fn load(&mut self, image: Image<'_>) -> Result<Program, Error> {
        let size = image.bytes.len() as u64;
        within("the program's size in bytes", size, self.session.info.max_artifact_bytes)?;
        let first = NonZeroU64::MIN.saturating_add(2 * size + FIRST_CHARGE_MARGIN - 1);
        let mut charge = image.resident_bytes.unwrap_or(first);
        loop {
            let desc = ProgramDesc::new(image.format, image.target, charge);
            let chain = Lent::new::<LoadProgramRequest, ObjectPayload>(0)
                .sending(image.bytes, self.link.spare_descriptors());
            let loaded = self.link.call(chain, |client, chain| {
                client.load_program_prepared(chain, &self.session.context, desc, size)
            });
            if !matches!(loaded, Err(Error::Refused(StatusCode::RESOURCE_LIMIT)))
                || image.resident_bytes.is_some()
                || charge.get() >= LAST_CHARGE
            {
                return loaded;
            }
            charge = charge.saturating_add(charge.get());
        }
    }

    /// Unloads a program. If a [`Job`] still uses it, it stays until the next reset.
    pub fn unload(&mut self, program: Program) -> Result<(), Error> {
        self.link.call(naming_an_object(), |client, chain| client.unload_program(chain, program))
    }

    /// Allocates a buffer that can be written, read, and bound as an input or an output.
    pub fn allocate(&mut self, bytes: u64) -> Result<Buffer, Error> {
        let Session { info, context, .. } = &self.session;
        within("the buffer's size in bytes", bytes, info.max_buffer_bytes)?;
        let offered = DOMAINS.iter().find(|(_, bit)| info.capabilities & bit != 0);
        let domain = offered.map_or(MemoryDomain::Host, |(domain, _)| *domain);
        let usage = BufferUsage::all() - BufferUsage::MUTABLE_STATE;
        let desc = BufferDesc::new(bytes, BUFFER_ALIGNMENT, domain, usage)
            .map_err(|_| Error::InvalidArgument)?;
        let chain = Lent::new::<AllocateBufferRequest, ObjectPayload>(0);
        self.link.call(chain, |client, chain| client.allocate_buffer(chain, context, desc))
    }

    /// Allocates a buffer that holds `data`.
    pub fn upload(&mut self, data: &[u8]) -> Result<Buffer, Error> {
        let buffer = self.allocate(data.len() as u64)?;
        match self.write(&buffer, 0, data) {
            Ok(()) => Ok(buffer),
            Err(error) => {
                // The first error is the one that explains.
                let _ = self.free(buffer);
                Err(error)
            }
        }
    }

    /// Frees a buffer. If a [`Job`] still uses it, it stays until the next reset.
    pub fn free(&mut self, buffer: Buffer) -> Result<(), Error> {
        self.link.call(naming_an_object(), |client, chain| client.free_buffer(chain, buffer))
    }

    /// Writes `data` at `offset`, in as many frames as it takes, with several in flight.
    pub fn write(&mut self, buffer: &Buffer, offset: u64, data: &[u8]) -> Result<(), Error> {
        let frame = self.frame_data_bytes();
        let spare = self.link.spare_descriptors();
        let ranges = frames(buffer, offset, data.len(), frame)?;
        self.link.pipeline(data.chunks(frame).zip(ranges).map(|(piece, range)| {
            let chain = Lent::new::<TransferBufferRequest, ()>(0).sending(piece, spare);
            (chain, move |client: &mut GuestClient<_>, chain| {
                client.write_buffer_prepared(chain, buffer, range)
            })
        }))
    }

    /// Fills `data` from `offset`, in as many frames as it takes, with several in flight.
    pub fn read(&mut self, buffer: &Buffer, offset: u64, data: &mut [u8]) -> Result<(), Error> {
        let frame = self.frame_data_bytes();
        let spare = self.link.spare_descriptors();
        let ranges = frames(buffer, offset, data.len(), frame)?;
        self.link.pipeline(data.chunks_mut(frame).zip(ranges).map(|(piece, range)| {
            let chain = Lent::new::<TransferBufferRequest, ()>(0).receiving(piece, spare);
            (chain, move |client: &mut GuestClient<_>, chain| {
                client.read_buffer(chain, buffer, range)
            })
        }))
    }

    fn frame_data_bytes(&self) -> usize {
        let config = self.link.config();
        let frame = config.max_request_bytes.min(config.max_response_bytes).get() as usize;
        FRAME_DATA_BYTES
            .min(frame - size_of::<RequestHeader>() - size_of::<TransferBufferRequest>())
    }

    /// Runs a program to its end.
    pub fn run(
        &mut self,
        program: &Program,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
    ) -> Result<(), Error> {
        let job = self.submit(program, inputs, outputs, None)?;
        self.wait(job)
    }

    /// Starts a run, and returns at once. Whole buffers are bound: the inputs in the graph's order
    /// from slot 0, and then the outputs.
    pub fn submit(
        &mut self,
        program: &Program,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
        timeout: Option<Duration>,
    ) -> Result<Job, Error> {
        let Session { info, queue, .. } = &self.session;
        let count = inputs.len() + outputs.len();
        within("the number of bindings", count as u64, info.max_bindings_per_submission.into())?;
        let bindings = (inputs.iter().chain(outputs).enumerate())
            .map(|(slot, buffer)| {
                let range = BufferRange::new(0, buffer.desc().bytes()).ok()?;
                let access = if slot < inputs.len() { AccessMode::Read } else { AccessMode::Write };
                Some(Binding { buffer, range, slot: slot as u32, access })
            })
            .collect::<Option<Vec<_>>>()
            .ok_or(Error::InvalidArgument)?;
        // Zero on the wire means no timeout.
        let nanoseconds =
            timeout.map_or(0, |timeout| timeout.as_nanos().clamp(1, u64::MAX.into()) as u64);
        let chain = Lent::new::<SubmitRequest, SubmitResponse>(count * size_of::<WireBinding>());
        let outcome = self.link.call(chain, |client, chain| {
            client.submit(chain, queue, program, &bindings, nanoseconds)
        })?;
        // A job that may have been accepted holds its buffers too, and its event tells how it ends.
        let (SubmissionOutcome::Accepted(event) | SubmissionOutcome::Indeterminate { event, .. }) =
            outcome;
        Ok(Job(event))
    }

    /// Whether [`Device::wait`] would return without waiting.
    pub fn has_ended(&mut self, job: &Job) -> Result<bool, Error> {
        Ok(self.state(job)? != EventState::Pending)
    }

    /// Asks the device not to run a job, and says whether that was in time. Wait for it either way.
    pub fn cancel(&mut self, job: &Job) -> Result<bool, Error> {
        match self.link.call(naming_an_object(), |client, chain| client.cancel_event(chain, &job.0))
        {
            Ok(()) => Ok(true),
            Err(Error::Refused(StatusCode::BUSY)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Waits for a job to end, and gives its buffers back.
    pub fn wait(&mut self, job: Job) -> Result<(), Error> {
        let mut round = 0;
        let outcome = loop {
            match self.state(&job)? {
                EventState::Pending => self.link.wait.job(round),
                EventState::Complete => break Ok(()),
                EventState::Failed(status) => break Err(Error::Failed(status)),
                EventState::Cancelled => break Err(Error::Cancelled),
            }
            round += 1;
        };
        self.link.call(naming_an_object(), |client, chain| client.destroy_event(chain, job.0))?;
        outcome
    }

    fn state(&mut self, job: &Job) -> Result<EventState, Error> {
        let chain = Lent::new::<ObjectPayload, WireEventState>(0);
        self.link.call(chain, |client, chain| client.poll_event(chain, &job.0))
    }
}

/// Splits a transfer into frames, having checked all of it so that a bad one changes nothing.
fn frames(
    buffer: &Buffer,
    offset: u64,
    bytes: usize,
    frame: usize,
) -> Result<impl Iterator<Item = BufferRange>, Error> {
    let end = offset.checked_add(bytes as u64).filter(|end| *end <= buffer.desc().bytes());
    let end = end.ok_or(Error::InvalidArgument)?;
    let starts = (offset..end).step_by(frame);
    Ok(starts.filter_map(move |at| BufferRange::new(at, (end - at).min(frame as u64)).ok()))
}
