//! What a guest's kernel module does, for tests of the code above it.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use virtio_accel_proto::KnownOpcode;
use xdna_virtio::Link;

use crate::RawGuest;

const PAGE_BYTES: usize = 4096;

/// A command, and the bytes of its request and its response together.
pub type Exchanged = (KnownOpcode, usize);

/// Sends a descriptor for each page, and half of the longest chain each way, as upstream's module does.
#[derive(Clone)]
pub struct PagedLink(Arc<Mutex<(RawGuest, Vec<Exchanged>)>>);

impl PagedLink {
    /// Connects to a device.
    pub fn connect(socket: &Path) -> Self {
        Self(Arc::new(Mutex::new((RawGuest::connect(socket), Vec::new()))))
    }

    /// The commands since this was last asked.
    pub fn traffic(&self) -> Vec<Exchanged> {
        std::mem::take(&mut self.0.lock().unwrap().1)
    }
}

impl Link for PagedLink {
    fn frame_bytes(&self) -> usize {
        128 * PAGE_BYTES
    }

    fn exchange(&self, request: &[&[u8]], response_bytes: usize) -> io::Result<Vec<u8>> {
        let pages = |bytes: usize| {
            Vec::from_iter((0..bytes).step_by(PAGE_BYTES).map(|at| PAGE_BYTES.min(bytes - at)))
        };
        let (request, (guest, traffic)) = (request.concat(), &mut *self.0.lock().unwrap());
        assert!(request.len().max(response_bytes) <= self.frame_bytes());
        let response = guest.call_split(&request, &pages(request.len()), &pages(response_bytes)).0;
        let opcode = u16::from_le_bytes([request[0], request[1]]).try_into().unwrap();
        traffic.push((opcode, request.len() + response.len()));
        Ok(response)
    }
}
