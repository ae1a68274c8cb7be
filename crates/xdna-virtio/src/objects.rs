//! Buffers and programs, of any size: both go a frame at a time.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use virtio_accel_core::{
    ArtifactFormat, BufferUsage, ByteSink, ByteSource, MemoryDomain, TargetIdentity,
};
use virtio_accel_proto::{
    AllocateBufferRequest, KnownOpcode, LoadProgramRequest, TransferBufferRequest,
};
use zerocopy::{FromZeros, IntoBytes};

use crate::client::Object;
use crate::{Device, Error};

/// xdna-accel's format of a load that names a buffer, as `layout.json` pins it.
const STAGED_FORMAT: u32 = u32::from_be_bytes(*b"XSTG");
const STAGED_VERSION: u32 = 1;

/// Memory on the host, for any use. Clones share it.
#[derive(Clone, Debug)]
pub struct Buffer(pub(crate) Arc<Object>);

/// A loaded program.
#[derive(Debug)]
pub struct Program {
    pub(crate) object: Arc<Object>,
    /// The nanoseconds that its last job took.
    pub(crate) last_time: Arc<AtomicU64>,
}

impl Device {
    /// Allocates zeroed memory.
    pub fn allocate(&self, bytes: u64, alignment: u64) -> Result<Buffer, Error> {
        let request = AllocateBufferRequest {
            context_id: self.context.id.into(),
            bytes: bytes.into(),
            alignment: alignment.into(),
            memory_domain: MemoryDomain::Shared as u8,
            usage: BufferUsage::all().difference(BufferUsage::MUTABLE_STATE).bits().into(),
            ..FromZeros::new_zeroed()
        };
        self.context
            .create(
                [KnownOpcode::AllocateBuffer, KnownOpcode::FreeBuffer],
                [request.as_bytes(), &[]],
            )
            .map(Buffer)
    }

    /// Allocates memory that holds `bytes`.
    pub fn upload(&self, bytes: &[u8]) -> Result<Buffer, Error> {
        let buffer = self.allocate(bytes.len() as u64, 4)?;
        buffer.frames(0, bytes.len() as u64).try_for_each(|(request, at)| {
            buffer.send(request, &bytes[at as usize..][..request.bytes.get() as usize])
        })?;
        Ok(buffer)
    }

    /// The size of the largest program that one command carries.
    pub fn program_bytes_in_a_frame(&self) -> usize {
        self.context.client.payload_bytes() - size_of::<LoadProgramRequest>()
    }

    /// Loads a program. A larger one than a frame goes through a buffer, which only xdna-accel's device takes.
    pub fn load(
        &self,
        format: ArtifactFormat,
        target: TargetIdentity,
        file: &[u8],
        resident_bytes: u64,
    ) -> Result<Program, Error> {
        let load = |format: u32, payload: &[u8]| {
            let request = LoadProgramRequest {
                context_id: self.context.id.into(),
                format: format.into(),
                flags: 0.into(),
                target: target.0.map(Into::into),
                payload_bytes: (payload.len() as u64).into(),
                resident_bytes: resident_bytes.into(),
            };
            let object = self.context.create(
                [KnownOpcode::LoadProgram, KnownOpcode::UnloadProgram],
                [request.as_bytes(), payload],
            )?;
            Ok(Program { object, last_time: Arc::default() })
        };
        if file.len() <= self.program_bytes_in_a_frame() {
            return load(format.get(), file);
        }
        let staged = self.upload(file)?;
        let words = [format.get(), STAGED_VERSION].map(u32::to_le_bytes);
        load(STAGED_FORMAT, &[&staged.0.id.to_le_bytes(), words.as_flattened()].concat())
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Buffer {
    /// Each frame of a transfer, with the bytes before it.
    fn frames(
        &self,
        offset: u64,
        bytes: u64,
    ) -> impl Iterator<Item = (TransferBufferRequest, u64)> {
        let (each, buffer_id) =
            (self.0.client.payload_bytes() - size_of::<TransferBufferRequest>(), self.0.id.into());
        (0..bytes).step_by(each).map(move |at| {
            let (offset, bytes) =
                (offset.saturating_add(at).into(), (bytes - at).min(each as u64).into());
            (TransferBufferRequest { buffer_id, offset, bytes }, at)
        })
    }

    fn send(&self, request: TransferBufferRequest, bytes: &[u8]) -> Result<(), Error> {
        self.0.client.ask(KnownOpcode::WriteBuffer, [request.as_bytes(), bytes])
    }

    /// Replaces its bytes from `offset` on.
    pub fn write(&self, offset: u64, data: &dyn ByteSource) -> Result<(), Error> {
        let mut piece = Vec::new();
        self.frames(offset, data.len()).try_for_each(|(request, at)| {
            piece.resize(request.bytes.get() as usize, 0);
            data.read_at(at, &mut piece).map_err(Error::Caller)?;
            self.send(request, &piece)
        })
    }

    /// Copies its bytes out, from `offset` on.
    pub fn read(&self, offset: u64, data: &mut dyn ByteSink) -> Result<(), Error> {
        self.frames(offset, data.len()).try_for_each(|(request, at)| {
            let (parts, wanted) = ([request.as_bytes(), &[]], request.bytes.get() as usize);
            self.0.client.call(KnownOpcode::ReadBuffer, parts, wanted, |piece| {
                data.write_at(at, piece).map_err(Error::Caller)
            })
        })
    }
}
