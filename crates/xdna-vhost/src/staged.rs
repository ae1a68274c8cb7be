//! Programs that are larger than a frame. A guest fills a buffer with one, and then loads that.

use virtio_accel_core::{Accelerator, ArtifactFormat, BackendError, BufferUsage, ByteSink};
use virtio_accel_device::{CommandProcessor, ObjectId};
use virtio_accel_proto::{Le32, Le64};
use zerocopy::FromBytes;

use crate::loads::{Image, zeros};

/// The format of a load whose payload is a [`Staged`].
pub(crate) const FORMAT: ArtifactFormat =
    ArtifactFormat::new(u32::from_be_bytes(*b"XSTG")).unwrap();
const VERSION: u32 = 1;

#[derive(FromBytes)]
#[repr(C)]
struct Staged {
    /// All of it is the program.
    buffer_id: Le64,
    format: Le32,
    version: Le32,
}

#[derive(Debug)]
struct Sink(Vec<u8>);

impl ByteSink for Sink {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    fn write_at(&mut self, offset: u64, source: &[u8]) -> Result<(), BackendError> {
        self.0[..].write_at(offset, source)
    }
}

/// Copies out the program that a payload names.
pub(crate) fn read<A: Accelerator>(
    processor: &CommandProcessor<A>,
    context: ObjectId,
    payload: &[u8],
) -> Result<Image, BackendError> {
    let invalid = |reason: &str| {
        log::warn!("a staged program was not loaded: {reason}");
        BackendError::InvalidArgument
    };
    let staged = Staged::read_from_bytes(payload).ok().filter(|staged| staged.version == VERSION);
    let staged = staged.ok_or_else(|| invalid("its payload is not 16 bytes of version 1"))?;
    let format =
        ArtifactFormat::new(staged.format.get()).ok_or_else(|| invalid("its format is 0"))?;
    let record = ObjectId::from_raw(staged.buffer_id.get())
        .and_then(|id| processor.state().buffer_record(id).ok())
        .filter(|record| record.context_id() == context && record.in_flight() == 0)
        .filter(|record| record.info().desc().usage.contains(BufferUsage::TRANSFER_SOURCE));
    let found =
        record.and_then(|record| Some((record.resource().ok()?, record.info().desc().bytes())));
    let (buffer, bytes) =
        found.ok_or_else(|| invalid("it names no idle, readable buffer of its context"))?;
    let mut sink = Sink(zeros(bytes)?);
    processor.accelerator().read_buffer(buffer, 0, &mut sink)?;
    Ok(Image { format, bytes: sink.0.into() })
}
