//! A hardware context: its fixed list of PDIs, and its commands in flight.

use std::collections::VecDeque;
use std::mem::offset_of;

use zerocopy::IntoBytes;

use crate::Error;
use crate::client::{Client, Object};
use crate::heap::Block;
use crate::node::Pages;
use crate::packet::{ENDING_BYTES, Packet, State, stuck_operation};
use crate::uapi::{
    CONFIGURE_UNITS, ConfigureContext, CreateContext, DestroyContext, DestroySyncobj, Execute,
    MAX_IN_FLIGHT, OBJECT_COMMAND, PAGE_BYTES, QualityOfService, SUBMIT_BUFFER, TimelineWait, Unit,
    UnitList, WAIT_FOR_SUBMIT, WaitTarget,
};

pub(crate) const COLUMNS: u16 = 8;
pub(crate) const CORE_ROWS: u16 = 4;

/// The operations a cycle that a context declares: the value that XRT and IREE pass.
const CUSTOMARY_OPERATIONS: u32 = 2048;
/// Four commands at the longest job timeout of any driver, and a margin. After this the driver's
/// own recovery has failed.
const PATIENCE_NANOSECONDS: i64 = 250_000_000_000;

pub(crate) struct Context {
    client: Client,
    handle: u32,
    syncobj: u32,
    images: Vec<Block>,
    idle: Vec<PacketObject>,
    in_flight: VecDeque<(u64, PacketObject, Option<Namer>)>,
}

/// Says what the operation at an index of a stream is.
pub(crate) type Namer = Box<dyn Fn(usize) -> Option<String> + Send>;

struct PacketObject {
    pages: Box<dyn Pages>,
    object: Object,
}

impl Context {
    /// Creates a context over the whole array, with one compute unit for each PDI.
    pub fn create(client: &Client, images: Vec<Block>) -> Result<Self, Error> {
        let mut units =
            UnitList { num_cus: images.len() as u16, ..Default::default() }.as_bytes().to_vec();
        for image in &images {
            units.extend(Unit { cu_bo: image.object.handle, ..Default::default() }.as_bytes());
        }
        // A quality of service of all zeros selects the highest clock.
        let created = client.call_with(QualityOfService::default().as_mut_bytes(), |qos_p| {
            CreateContext {
                qos_p,
                max_opc: CUSTOMARY_OPERATIONS,
                num_tiles: u32::from(COLUMNS * CORE_ROWS),
                ..Default::default()
            }
        })?;
        let (handle, syncobj) = (created.handle, created.syncobj_handle);
        let mut context = Self {
            client: client.clone(),
            handle,
            syncobj,
            images,
            idle: Vec::new(),
            in_flight: VecDeque::new(),
        };
        let param_val_size = units.len() as u32;
        client.call_with(&mut units, |param_val| ConfigureContext {
            handle,
            param_type: CONFIGURE_UNITS,
            param_val,
            param_val_size,
            pad: 0,
        })?;
        for _ in 0..MAX_IN_FLIGHT {
            let (pages, object) = Object::mapped(client, OBJECT_COMMAND, PAGE_BYTES, PAGE_BYTES)?;
            context.idle.push(PacketObject { pages, object });
        }
        Ok(context)
    }

    /// Queues a stream. `objects` lists every buffer that it uses, so that the driver pins them.
    pub fn submit(
        &mut self,
        unit: usize,
        stream: &Block,
        arguments: &[u64],
        objects: &[u32],
        namer: Option<Namer>,
    ) -> Result<(), Error> {
        // A fifth command would block in the ioctl, where no deadline applies.
        if self.idle.is_empty() {
            self.finish_oldest()?;
        }
        let mut packet =
            self.idle.pop().expect("a packet is idle once the oldest command has finished");
        let (stream_address, stream_bytes) = (stream.address, stream.bytes as u32);
        let bytes =
            Packet { unit, stream_address, stream_bytes, arguments: arguments.to_vec() }.encode();
        packet.pages.bytes_mut(0..bytes.len()).copy_from_slice(&bytes);
        packet.pages.flush(0..bytes.len());

        // The driver locks each listed object, and fails on one that is listed twice.
        let mut listed = [objects, &[stream.object.handle]].concat();
        listed.sort_unstable();
        listed.dedup();
        let arg_count = listed.len() as u32;
        let submitted = self.client.call_with(listed.as_mut_bytes(), |args| Execute {
            hwctx: self.handle,
            r#type: SUBMIT_BUFFER,
            cmd_handles: u64::from(packet.object.handle),
            cmd_count: 1,
            args,
            arg_count,
            ..Default::default()
        })?;
        self.in_flight.push_back((submitted.seq, packet, namer));
        Ok(())
    }

    /// Waits for every command, and returns the first failure. [`Error::Lost`] overrides any other.
    pub fn finish_all(&mut self) -> Result<(), Error> {
        let mut outcome = Ok(());
        while !self.in_flight.is_empty() {
            match self.finish_oldest() {
                Err(lost @ Error::Lost(_)) => return Err(lost),
                finished => outcome = outcome.and(finished),
            }
        }
        outcome
    }

    fn finish_oldest(&mut self) -> Result<(), Error> {
        let Some(&(point, ..)) = self.in_flight.front() else { return Ok(()) };
        let timeout_nsec = self.client.node.now() + PATIENCE_NANOSECONDS;
        let mut target = WaitTarget { point, syncobj: self.syncobj, pad: 0 };
        let waited = self.client.call_with(target.as_mut_bytes(), |target| TimelineWait {
            handles: target + offset_of!(WaitTarget, syncobj) as u64,
            points: target + offset_of!(WaitTarget, point) as u64,
            timeout_nsec,
            count_handles: 1,
            flags: WAIT_FOR_SUBMIT,
            ..Default::default()
        });
        waited.map_err(|error| Error::Lost(error.to_string()))?;

        let Some((_, mut packet, namer)) = self.in_flight.pop_front() else { return Ok(()) };
        packet.pages.flush(0..ENDING_BYTES);
        let ending = packet.pages.bytes(0..ENDING_BYTES);
        let (state, stuck) = (State::of(ending), stuck_operation(ending));
        self.idle.push(packet);
        // A signalled fence says only that the command has ended.
        let state = match state {
            State::Completed => return Ok(()),
            State::TimedOut => {
                let place = stuck.map(|index| {
                    let name = namer.and_then(|name| name(index)).unwrap_or_default();
                    format!("firmware stopped at operation {index}{name}")
                });
                let parts =
                    [place, self.client.node.take_observations().fault].into_iter().flatten();
                return Err(Error::TimedOut(
                    parts.reduce(|place, fault| format!("{place}; {fault}")),
                ));
            }
            State::New => "never started",
            State::Error => "failed",
            State::Aborted => "aborted",
        };
        Err(Error::Command { state, detail: self.client.node.take_observations().fault })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // A context that outlives its PDIs breaks the device's next resume.
        if !self.client.release(DestroyContext { handle: self.handle, pad: 0 }) {
            std::mem::forget(std::mem::take(&mut self.images));
        }
        self.client.release(DestroySyncobj { handle: self.syncobj, pad: 0 });
    }
}
