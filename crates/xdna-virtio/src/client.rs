//! Commands and their responses, in one context with one execution queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use virtio_accel_proto::{
    CreateContextRequest, CreateQueueRequest, KnownOpcode, ObjectPayload, RequestFlags,
    RequestHeader, ResponseHeader, StatusCode, WireDeviceInfo,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::Error;

/// Less than this could not carry a job's bindings.
const LEAST_FRAME_BYTES: usize = 4096;

/// What carries a request to the device, and its response back.
pub trait Link: Send + Sync {
    /// The most bytes of either.
    fn frame_bytes(&self) -> usize;

    /// Sends the parts of one request, and waits for a response of at most so many bytes.
    fn exchange(&self, request: &[&[u8]], response_bytes: usize) -> io::Result<Vec<u8>>;
}

pub(crate) struct Client {
    link: Box<dyn Link>,
    next_id: AtomicU64,
    /// The process that made the objects. A forked child must not release them.
    owner: u32,
}

/// Something that the host holds until this is dropped.
pub(crate) struct Object {
    pub client: Arc<Client>,
    pub id: u64,
    release: KnownOpcode,
    /// What must be released after it.
    _needs: Vec<Arc<Object>>,
}

/// A device. Clones share it, and what they hold is released when the last handle is dropped.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) context: Arc<Object>,
    pub(crate) queue: Arc<Object>,
    info: WireDeviceInfo,
}

impl Client {
    /// The most bytes after a request's header, or a response's.
    pub fn payload_bytes(&self) -> usize {
        self.link.frame_bytes() - size_of::<RequestHeader>()
    }

    /// Sends a command, and lends its response's payload, which has `wanted` bytes.
    pub fn call<T>(
        &self,
        opcode: KnownOpcode,
        parts: [&[u8]; 2],
        wanted: usize,
        take: impl FnOnce(&[u8]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (id, bytes) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), parts[0].len() + parts[1].len());
        if bytes > self.payload_bytes() {
            return Err(Error::Refused(opcode, StatusCode::RESOURCE_LIMIT));
        }
        let header = RequestHeader::new(opcode, RequestFlags::empty(), bytes as u32, id);
        let response = self.link.exchange(
            &[header.as_bytes(), parts[0], parts[1]],
            size_of::<ResponseHeader>() + wanted,
        )?;
        match ResponseHeader::read_from_prefix(&response) {
            Ok((header, _)) if header.request_id != id => Err(Error::malformed()),
            Ok((header, _)) if header.status != 0 => {
                Err(Error::Refused(opcode, StatusCode(header.status.get())))
            }
            Ok((_, payload)) if payload.len() == wanted => take(payload),
            _ => Err(Error::malformed()),
        }
    }

    pub fn ask<T: FromBytes>(&self, opcode: KnownOpcode, parts: [&[u8]; 2]) -> Result<T, Error> {
        self.call(opcode, parts, size_of::<T>(), |bytes| {
            T::read_from_bytes(bytes).map_err(|_| Error::malformed())
        })
    }

    /// Sends the first of two commands, which makes an object that the second releases.
    pub fn create(
        self: &Arc<Self>,
        [create, release]: [KnownOpcode; 2],
        parts: [&[u8]; 2],
        needs: Vec<Arc<Object>>,
    ) -> Result<Arc<Object>, Error> {
        let id = self.ask::<ObjectPayload>(create, parts)?.object_id.get();
        Ok(Arc::new(Object { client: self.clone(), id, release, _needs: needs }))
    }
}

impl Object {
    /// Sends a command that names only this.
    pub fn ask<T: FromBytes>(&self, opcode: KnownOpcode) -> Result<T, Error> {
        self.client.ask(opcode, [&self.id.to_le_bytes(), &[]])
    }

    pub fn is_ours(&self) -> bool {
        self.client.owner == std::process::id()
    }

    /// Makes an object that needs this one.
    pub fn create(
        self: &Arc<Self>,
        opcodes: [KnownOpcode; 2],
        parts: [&[u8]; 2],
    ) -> Result<Arc<Self>, Error> {
        self.client.create(opcodes, parts, vec![self.clone()])
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if self.is_ours()
            && let Err(error) = self.ask::<()>(self.release)
        {
            log::debug!("an object stays until the node is closed: {error}");
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.id)
    }
}

impl Device {
    /// Asks what the device is, and makes a context on it.
    pub fn new(link: impl Link + 'static) -> Result<Self, Error> {
        if link.frame_bytes() < LEAST_FRAME_BYTES {
            return Err(io::Error::other(format!(
                "its frames have under {LEAST_FRAME_BYTES} bytes"
            ))
            .into());
        }
        let client =
            Arc::new(Client { link: Box::new(link), next_id: 1.into(), owner: std::process::id() });
        let info = client.ask(KnownOpcode::GetDeviceInfo, [&[], &[]])?;
        let request = CreateContextRequest::new_zeroed();
        let context = client.create(
            [KnownOpcode::CreateContext, KnownOpcode::DestroyContext],
            [request.as_bytes(), &[]],
            Vec::new(),
        )?;
        let request =
            CreateQueueRequest { context_id: context.id.into(), ..FromZeros::new_zeroed() };
        let queue = context.create(
            [KnownOpcode::CreateQueue, KnownOpcode::DestroyQueue],
            [request.as_bytes(), &[]],
        )?;
        Ok(Self { context, queue, info })
    }

    /// The host's name for its accelerator.
    pub fn uuid(&self) -> [u8; 16] {
        self.info.uuid
    }
}
