//! A guest with no driver: it writes the ring by hand, and can break any rule.

use std::path::Path;
use std::sync::atomic::{Ordering, fence};

use virtio_accel_proto::{KnownOpcode, StatusCode};
use xdna_guest::Image;
use zerocopy::{Immutable, IntoBytes};

use crate::memory::{self, Block};
use crate::{Ring, Vmm, frames};

/// The descriptor's `next` is valid.
pub const NEXT: u16 = 1;
/// The device writes this descriptor's bytes.
pub const WRITE: u16 = 2;
/// The descriptor points to a table of descriptors.
pub const INDIRECT: u16 = 4;

const RING_SIZE: u16 = 256;
/// Fills and surrounds each writable descriptor, to show what the device touched.
const UNTOUCHED: u8 = 0xa5;

/// Address, length, flags and next index.
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct Descriptor(pub u64, pub u32, pub u16, pub u16);

/// The bytes that the device reported as used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response(pub Vec<u8>);

impl Response {
    /// The header's status.
    pub fn status(&self) -> StatusCode {
        assert!(self.0.len() >= 16, "the chain came back with no response");
        StatusCode(u16::from_le_bytes([self.0[0], self.0[1]]))
    }

    /// The payload of a success.
    #[track_caller]
    pub fn ok(&self) -> &[u8] {
        assert_eq!(self.status(), StatusCode::OK);
        &self.0[16..]
    }

    /// The object ID, or the event state, that a success carries.
    #[track_caller]
    pub fn word(&self) -> u64 {
        frames::word(self.ok(), 0)
    }
}

/// What a job needs besides its buffers.
#[derive(Clone, Copy, Debug)]
pub struct Objects {
    /// The context.
    pub context: u64,
    /// The program.
    pub program: u64,
    /// The execution queue.
    pub queue: u64,
}

/// A connection with a started ring.
pub struct RawGuest {
    /// The connection. It is dropped before the ring's memory is.
    pub vmm: Vmm,
    /// The ring.
    pub ring: Ring,
    block: Block,
    consumed: u16,
}

impl RawGuest {
    /// Connects, and starts an empty ring.
    pub fn connect(socket: &Path) -> Self {
        let vmm = Vmm::connect(socket);
        let block = Block::new(&[0; 3 << 12]);
        let page = |index: u64| block.address + (index << 12);
        let ring =
            Ring { size: RING_SIZE, descriptors: page(0), available: page(1), used: page(2) };
        let mut guest = Self { vmm, ring, block, consumed: 0 };
        guest.start_afresh();
        guest
    }

    /// Starts the stopped ring from nothing, at the same addresses, as a driver does after a reset.
    pub fn start_afresh(&mut self) {
        memory::write(self.block.address, &[0; 3 << 12]);
        self.consumed = 0;
        self.vmm.start(self.ring, 0);
    }

    /// Writes descriptors into the table from index `first`.
    pub fn describe(&self, first: u16, descriptors: &[Descriptor]) {
        memory::write(self.ring.descriptors + 16 * u64::from(first), descriptors.as_bytes());
    }

    /// Makes `head` available, with no kick.
    pub fn offer(&self, head: u16) {
        let index = self.ring.available_index();
        memory::write(self.ring.available + 4 + 2 * u64::from(index % RING_SIZE), head.as_bytes());
        fence(Ordering::SeqCst);
        memory::write(self.ring.available + 2, index.wrapping_add(1).as_bytes());
        fence(Ordering::SeqCst);
    }

    /// Waits for the next used element, and returns its head and its length.
    pub fn next_used(&mut self) -> (u32, u32) {
        while self.ring.used_index() == self.consumed {
            self.vmm.line.sleep();
            self.vmm.line.take();
        }
        let element = self.ring.used_element(self.consumed);
        self.consumed = self.consumed.wrapping_add(1);
        (memory::get(element), memory::get(element + 4))
    }

    /// Sends these descriptors from head 0, and returns the used length.
    pub fn send(&mut self, descriptors: &[Descriptor]) -> u32 {
        self.describe(0, descriptors);
        self.offer(0);
        self.vmm.kick();
        let (head, used) = self.next_used();
        assert_eq!(head, 0);
        used
    }

    /// Sends `request` in descriptors of the `readable` lengths, with room for a response in ones
    /// of the `writable` lengths. Checks that the device wrote nothing beyond what it used.
    pub fn call_split(
        &mut self,
        request: &[u8],
        readable: &[usize],
        writable: &[usize],
    ) -> Response {
        // One byte lies between descriptors, so that taking them as contiguous shows.
        let (mut image, mut pieces, mut rest) = (Vec::new(), Vec::new(), request);
        for &bytes in readable {
            pieces.push((image.len(), bytes, 0));
            image.extend(rest.split_off(..bytes).unwrap());
            image.push(UNTOUCHED);
        }
        for &bytes in writable {
            pieces.push((image.len(), bytes, WRITE));
            image.resize(image.len() + bytes + 1, UNTOUCHED);
        }
        let block = Block::new(&image);
        let descriptors = (1..).zip(&pieces).map(|(next, &(at, bytes, flags))| {
            let more = if usize::from(next) < pieces.len() { NEXT } else { 0 };
            Descriptor(block.address + at as u64, bytes as u32, flags | more, next)
        });
        let used = self.send(&descriptors.collect::<Vec<_>>()) as usize;

        let (after, mut response) = (memory::read(block.address, image.len()), Vec::new());
        for &(at, bytes, _) in &pieces[readable.len()..] {
            let written = at..at + bytes.min(used - response.len());
            response.extend(&after[written.clone()]);
            image[written.clone()].copy_from_slice(&after[written]);
        }
        assert_eq!(response.len(), used, "the used length is more than the chain holds");
        assert!(image == after, "the device wrote bytes that it did not report");
        Response(response)
    }

    /// Sends a request whose response is short.
    pub fn call(&mut self, request: &[u8]) -> Response {
        self.call_split(request, &[request.len()], &[1024])
    }

    /// Creates a context.
    pub fn context(&mut self) -> u64 {
        self.call(&frames::on(KnownOpcode::CreateContext, 0)).word()
    }

    /// Creates a context, loads a program into it, and creates a queue.
    pub fn set_up(&mut self, image: Image<'_>, resident_bytes: u64) -> Objects {
        let context = self.context();
        let program = self.call(&frames::load(context, image, resident_bytes)).word();
        let queue =
            self.call(&frames::request(KnownOpcode::CreateQueue, &[context, 0], &[])).word();
        Objects { context, program, queue }
    }
}
