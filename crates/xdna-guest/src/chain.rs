//! The memory of one command: owned headers, and the caller's own bytes for anything bulky.

#![expect(unsafe_code, reason = "a chain holds the caller's slice while the device uses it")]

use alloc::vec;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ptr::NonNull;

use virtio_accel_proto::{RequestHeader, ResponseHeader};
use virtio_accel_transport::{ByteAccessError, DriverChainBuffer, ReadableBytes, WritableBytes};

/// The most that one descriptor covers, if the device allows enough of them in a chain.
pub const SEGMENT_BYTES: usize = 1 << 20;

/// The bulk of a command, which follows the fixed part of its request or its response.
#[derive(Debug)]
enum Tail {
    None,
    Send(NonNull<[u8]>),
    Receive(NonNull<[u8]>),
}

#[derive(Debug)]
pub(crate) struct Chain {
    request: Vec<u8>,
    response: Vec<u8>,
    tail: Tail,
    /// How many descriptors the tail may take. With none, it is copied through the vectors.
    spare_descriptors: usize,
}

// SAFETY: the tail stands for a `&[u8]` or a `&mut [u8]`, both of which are `Send`.
unsafe impl Send for Chain {}

/// A chain that may point into memory borrowed for `'a`.
pub(crate) struct Lent<'a>(Chain, PhantomData<&'a mut [u8]>);

impl<'a> Lent<'a> {
    /// A chain for a request of payload `Q` and `extra` more bytes, and a response of payload `R`.
    pub fn new<Q, R>(extra: usize) -> Self {
        let chain = Chain {
            request: vec![0; size_of::<RequestHeader>() + size_of::<Q>() + extra],
            response: vec![0; size_of::<ResponseHeader>() + size_of::<R>()],
            tail: Tail::None,
            spare_descriptors: 0,
        };
        Self(chain, PhantomData)
    }

    /// Makes the request end with `data`.
    pub fn sending(mut self, data: &'a [u8], spare_descriptors: usize) -> Self {
        if spare_descriptors == 0 {
            self.0.request.extend_from_slice(data);
        } else {
            self.0.tail = Tail::Send(data.into());
            self.0.spare_descriptors = spare_descriptors;
        }
        self
    }

    /// Makes the response end in `data`, once [`Chain::finish`] has been called.
    pub fn receiving(mut self, data: &'a mut [u8], spare_descriptors: usize) -> Self {
        if spare_descriptors == 0 {
            self.0.response.resize(self.0.response.len() + data.len(), 0);
        }
        self.0.tail = Tail::Receive(data.into());
        self.0.spare_descriptors = spare_descriptors;
        self
    }

    /// # Safety
    ///
    /// Before `'a` ends, the chain must be dropped, and the device done with it.
    pub unsafe fn into_chain(self) -> Chain {
        self.0
    }
}

impl Chain {
    /// The buffers for the device to read, and those for it to write.
    pub fn buffers(&mut self) -> (Vec<&[u8]>, Vec<&mut [u8]>) {
        let mut readable = vec![&self.request[..]];
        let mut writable = vec![&mut self.response[..]];
        let segment = |bytes: usize| bytes.div_ceil(self.spare_descriptors).max(SEGMENT_BYTES);
        match self.tail {
            _ if self.spare_descriptors == 0 => {}
            Tail::None => {}
            Tail::Send(data) => {
                // SAFETY: `Lent::into_chain`'s caller keeps the borrow alive.
                readable.extend(unsafe { data.as_ref() }.chunks(segment(data.len())));
            }
            Tail::Receive(mut data) => {
                // SAFETY: as above, and the borrow is exclusive.
                writable.extend(unsafe { data.as_mut() }.chunks_mut(segment(data.len())));
            }
        }
        (readable, writable)
    }

    /// Hands over what a successful response had to receive by copy.
    pub fn finish(self) {
        if let (Tail::Receive(mut data), 0) = (self.tail, self.spare_descriptors) {
            let received = &self.response[self.response.len() - data.len()..];
            // SAFETY: `Lent::into_chain`'s caller keeps the exclusive borrow alive.
            unsafe { data.as_mut() }.copy_from_slice(received);
        }
    }
}

/// The client touches only the fixed parts, since it is given tails as "prepared".
impl DriverChainBuffer for Chain {
    type Error = ByteAccessError;

    fn device_readable_len(&self) -> u64 {
        let tail = if let Tail::Send(data) = self.tail { data.len() } else { 0 };
        (self.request.len() + tail) as u64
    }

    fn device_writable_len(&self) -> u64 {
        let tail = match self.tail {
            Tail::Receive(data) if self.spare_descriptors > 0 => data.len(),
            _ => 0,
        };
        (self.response.len() + tail) as u64
    }

    fn write_device_readable(&mut self, offset: u64, source: &[u8]) -> Result<(), Self::Error> {
        self.request.write_at(offset, source)
    }

    fn read_device_writable(&self, offset: u64, target: &mut [u8]) -> Result<(), Self::Error> {
        self.response.read_at(offset, target)
    }
}
