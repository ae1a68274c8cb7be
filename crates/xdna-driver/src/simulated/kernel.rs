//! What the kernel driver keeps for one open file, and the checks that it makes.
//!
//! Documented: `drivers/accel/amdxdna/{amdxdna_gem.c,amdxdna_ctx.c,aie2_ctx.c}` in amd/xdna-driver.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::pages::{Memory, zeroed};
use crate::context::{COLUMNS, CORE_ROWS};
use crate::lock;
use crate::packet::Packet;
use crate::uapi::{
    AddressRange, CreateContext, CreateObject, Execute, HEAP_BYTES, HUGE_PAGE_BYTES, MAX_IN_FLIGHT,
    MAX_LISTED_OBJECTS, MAX_UNITS, NO_ADDRESS, OBJECT_COMMAND, OBJECT_HEAP, OBJECT_IN_HEAP,
    OBJECT_SHARED, ObjectInfo, PAGE_BYTES, SUBMIT_BUFFER, Unit,
};

const HEAP_ADDRESS: u64 = 0x400_0000;
const HEAP_GRANULE: u64 = 32 << 10;
/// An object's `mmap` offset is its handle, shifted by this.
const OFFSET_SHIFT: u32 = 32;

pub(super) fn refuse<T>(errno: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(errno))
}

pub(super) fn require(condition: bool, errno: i32) -> io::Result<()> {
    if condition { Ok(()) } else { refuse(errno) }
}

#[derive(Default)]
pub(super) struct Kernel {
    last_handle: u32,
    objects: BTreeMap<u32, Object>,
    heap: Option<u32>,
    /// The end of each block of the heap, by its start.
    blocks: BTreeMap<u64, u64>,
    contexts: BTreeMap<u32, Context>,
    syncobjs: BTreeSet<u32>,
    /// The process's own memory on huge pages, by its address.
    own: BTreeMap<u64, Memory>,
}

struct Object {
    kind: u32,
    memory: Memory,
    /// The bytes asked for, in `memory`, which a block shares with the heap.
    range: Range<u64>,
    mapped_at: Option<u64>,
    /// The bytes that count against memlock. Only the process's own memory has any.
    pinned: u64,
}

struct Context {
    /// Tells it from every other context of the machine.
    serial: u64,
    syncobj: u32,
    /// The blocks that the driver takes for itself.
    blocks: Vec<u64>,
    units: Option<Vec<u32>>,
    submitted: u64,
    /// The packet and the listed objects of each command that has not run.
    queue: VecDeque<(u32, Vec<u32>)>,
}

/// A command, with everything that firmware will read.
pub(super) struct Dispatch {
    pub context: u64,
    pub unit: usize,
    pub pdi: Vec<u8>,
    pub stream: Vec<u8>,
    pub arguments: Vec<u64>,
    /// The listed buffers. Real hardware could reach the rest of the process too.
    pub memory: Vec<(Extent, Memory)>,
}

/// Where a buffer lies for the device.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub address: u64,
    /// The size asked for.
    pub bytes: usize,
    pub page_bytes: u64,
}

/// A command's packet, and what to run or why the driver could not start it.
pub(super) type Dequeued = (Option<Memory>, Result<Dispatch, &'static str>);

impl Kernel {
    pub fn counts(&self) -> (usize, usize) {
        (self.objects.len() + self.syncobjs.len(), self.contexts.len())
    }

    fn new_handle(&mut self) -> u32 {
        self.last_handle += 1;
        self.last_handle
    }

    fn object(&self, handle: u32) -> io::Result<&Object> {
        self.objects.get(&handle).map_or(refuse(libc::ENOENT), Ok)
    }

    fn heap(&self) -> io::Result<&Object> {
        self.object(self.heap.unwrap_or_default())
    }

    fn context(&mut self, handle: u32) -> io::Result<&mut Context> {
        self.contexts.get_mut(&handle).map_or(refuse(libc::EINVAL), Ok)
    }

    fn take_block(&mut self, bytes: u64) -> io::Result<u64> {
        let mut start = 0;
        for (&next, &end) in &self.blocks {
            if start + bytes <= next {
                break;
            }
            start = end.next_multiple_of(HEAP_GRANULE);
        }
        require(start + bytes <= self.heap()?.range.end, libc::EAGAIN)?;
        self.blocks.insert(start, start + bytes);
        Ok(start)
    }

    pub fn create_object(&mut self, request: &mut CreateObject) -> io::Result<()> {
        require(request.flags == 0 && request.size > 0, libc::EINVAL)?;
        let (kind, bytes) = (request.r#type, request.size.next_multiple_of(PAGE_BYTES));
        let (memory, start) = match kind {
            OBJECT_HEAP if self.heap.is_some() => return refuse(libc::EBUSY),
            OBJECT_HEAP | OBJECT_IN_HEAP if bytes > HEAP_BYTES => return refuse(libc::EINVAL),
            OBJECT_IN_HEAP => (self.heap()?.memory.clone(), self.take_block(bytes)?),
            OBJECT_HEAP | OBJECT_SHARED | OBJECT_COMMAND => {
                (Arc::new(Mutex::new(zeroed(bytes as usize)?)), 0)
            }
            _ => return refuse(libc::EINVAL),
        };
        request.handle = self.new_handle();
        self.objects.insert(
            request.handle,
            Object { kind, memory, range: start..start + request.size, mapped_at: None, pinned: 0 },
        );
        if kind == OBJECT_HEAP {
            self.heap = Some(request.handle);
        }
        Ok(())
    }

    /// Makes an object of the process's own memory (documented: `amdxdna_ubuf.c` in Linux).
    pub fn pin(
        &mut self,
        request: &mut CreateObject,
        range: AddressRange,
        limit: u64,
    ) -> io::Result<()> {
        let AddressRange { vaddr, len } = range;
        require(request.flags == 0 && request.r#type == OBJECT_SHARED, libc::EINVAL)?;
        require(limit > 0, libc::EPERM)?;
        require((vaddr | len).is_multiple_of(PAGE_BYTES) && request.size <= len, libc::EINVAL)?;
        let pinned: u64 = self.objects.values().map(|object| object.pinned).sum();
        require(pinned + len <= limit, libc::ENOMEM)?;
        let memory = self.own.get(&vaddr).filter(|memory| lock(memory).len() as u64 >= len);
        let Some(memory) = memory.cloned() else { return refuse(libc::ENOMEM) };
        request.handle = self.new_handle();
        let (kind, range) = (OBJECT_SHARED, 0..request.size);
        let object = Object { kind, memory, range, mapped_at: Some(vaddr), pinned: len };
        self.objects.insert(request.handle, object);
        Ok(())
    }

    pub fn describe_object(&self, request: &mut ObjectInfo) -> io::Result<()> {
        require(request.ext == 0 && request.ext_flags == 0 && request.pad == 0, libc::EINVAL)?;
        let object = self.object(request.handle)?;
        // Linux's driver knows the address only of what was mapped through the node.
        request.vaddr = object.mapped_at.filter(|_| object.pinned == 0).unwrap_or(NO_ADDRESS);
        request.map_offset = u64::from(request.handle) << OFFSET_SHIFT;
        request.xdna_addr = match object.kind {
            OBJECT_HEAP | OBJECT_IN_HEAP => HEAP_ADDRESS + object.range.start,
            _ => request.vaddr,
        };
        if object.kind == OBJECT_IN_HEAP {
            request.map_offset = NO_ADDRESS;
        }
        Ok(())
    }

    pub fn close_object(&mut self, handle: u32) -> io::Result<()> {
        let Some(object) = self.objects.remove(&handle) else { return refuse(libc::EINVAL) };
        if object.kind == OBJECT_IN_HEAP {
            self.blocks.remove(&object.range.start);
        }
        Ok(())
    }

    pub fn map(&mut self, offset: u64, address: u64, bytes: u64) -> io::Result<Memory> {
        let handle = (offset >> OFFSET_SHIFT) as u32;
        match self.objects.get_mut(&handle) {
            Some(object)
                if object.kind != OBJECT_IN_HEAP
                    && object.pinned == 0
                    && bytes == object.range.end.next_multiple_of(PAGE_BYTES) =>
            {
                object.mapped_at = Some(address);
                Ok(object.memory.clone())
            }
            _ => refuse(libc::EINVAL),
        }
    }

    pub fn map_own(&mut self, address: u64, bytes: usize) -> io::Result<Memory> {
        let memory = Arc::new(Mutex::new(zeroed(bytes)?));
        Ok(self.own.entry(address).insert_entry(memory).get().clone())
    }

    pub fn unmap(&mut self, address: u64) {
        self.own.remove(&address);
        let there = self.objects.values_mut().filter(|object| object.mapped_at == Some(address));
        there.for_each(|object| object.mapped_at = None);
    }

    pub fn create_context(&mut self, request: &mut CreateContext, serial: u64) -> io::Result<()> {
        require(request.ext == 0 && request.ext_flags == 0 && request.max_opc > 0, libc::EINVAL)?;
        require(
            (1..=COLUMNS.into()).contains(&(request.num_tiles / u32::from(CORE_ROWS))),
            libc::EINVAL,
        )?;
        // Firmware refuses a heap that is unmapped or unaligned (inferred: amd/xdna-driver issue 1066).
        require(
            self.heap()?.mapped_at.is_some_and(|address| address.is_multiple_of(HEAP_BYTES)),
            libc::EINVAL,
        )?;
        let blocks: Vec<u64> =
            (0..MAX_IN_FLIGHT).map_while(|_| self.take_block(PAGE_BYTES).ok()).collect();
        if blocks.len() < MAX_IN_FLIGHT {
            self.blocks.retain(|start, _| !blocks.contains(start));
            return refuse(libc::EAGAIN);
        }
        (request.handle, request.syncobj_handle) = (self.new_handle(), self.new_handle());
        let syncobj = request.syncobj_handle;
        self.syncobjs.insert(syncobj);
        let context =
            Context { serial, syncobj, blocks, units: None, submitted: 0, queue: VecDeque::new() };
        self.contexts.insert(request.handle, context);
        Ok(())
    }

    pub fn configure_context(&mut self, handle: u32, units: &[Unit]) -> io::Result<()> {
        require(units.len() <= MAX_UNITS, libc::EINVAL)?;
        for unit in units {
            require(
                unit.pad == [0; 3] && self.object(unit.cu_bo)?.kind == OBJECT_IN_HEAP,
                libc::EINVAL,
            )?;
        }
        let context = self.context(handle)?;
        require(context.units.is_none(), libc::EINVAL)?;
        context.units = Some(units.iter().map(|unit| unit.cu_bo).collect());
        Ok(())
    }

    pub fn destroy_context(&mut self, handle: u32) -> io::Result<()> {
        let Some(context) = self.contexts.remove(&handle) else { return refuse(libc::EINVAL) };
        self.blocks.retain(|start, _| !context.blocks.contains(start));
        Ok(())
    }

    pub fn destroy_contexts(&mut self) -> io::Result<()> {
        let handles = Vec::from_iter(self.contexts.keys().copied());
        handles.into_iter().try_for_each(|handle| self.destroy_context(handle))
    }

    pub fn destroy_syncobj(&mut self, handle: u32) -> io::Result<()> {
        require(self.syncobjs.remove(&handle), libc::EINVAL)
    }

    /// Queues a command, and returns how many are now in flight.
    pub fn submit(&mut self, request: &mut Execute, listed: Vec<u32>) -> io::Result<usize> {
        let packet = request.cmd_handles as u32;
        require(
            request.ext == 0 && request.ext_flags == 0 && request.r#type == SUBMIT_BUFFER,
            libc::EINVAL,
        )?;
        // Drivers before 7.0 refuse an empty list.
        require(
            request.cmd_count == 1 && (1..=MAX_LISTED_OBJECTS).contains(&listed.len()),
            libc::EINVAL,
        )?;
        require(self.object(packet)?.kind == OBJECT_COMMAND, libc::EINVAL)?;
        listed.iter().try_for_each(|&handle| self.object(handle).map(drop))?;
        require(listed.iter().collect::<BTreeSet<_>>().len() == listed.len(), libc::EALREADY)?;
        let context = self.context(request.hwctx)?;
        request.seq = context.submitted;
        context.submitted += 1;
        context.queue.push_back((packet, listed));
        Ok(context.queue.len())
    }

    /// The context that signals a syncobj, and how many of its commands must run to reach a point.
    pub fn backlog(&self, syncobj: u32, point: u64) -> io::Result<(u32, usize)> {
        let found = self.contexts.iter().find(|(_, context)| context.syncobj == syncobj);
        let Some((&handle, context)) = found else { return refuse(libc::ENOENT) };
        require(point < context.submitted, libc::ETIME)?;
        // Point 0 means the newest fence, although the first command has that number too.
        let later = if point == 0 { 0 } else { (context.submitted - point - 1) as usize };
        Ok((handle, context.queue.len().saturating_sub(later)))
    }

    /// Takes a context's oldest command. What it names is looked up only now, as firmware would.
    pub fn dequeue(&mut self, handle: u32) -> Option<Dequeued> {
        let (packet, listed) = self.contexts.get_mut(&handle)?.queue.pop_front()?;
        let packet = self.object(packet).ok().map(|object| object.memory.clone());
        let decoded = packet.as_ref().and_then(|memory| Packet::decode(&lock(memory)));
        let dispatch = decoded.ok_or("the packet is not one that the driver can start");
        Some((
            packet,
            dispatch.and_then(|packet| self.dispatch(&self.contexts[&handle], packet, &listed)),
        ))
    }

    fn dispatch(
        &self,
        context: &Context,
        packet: Packet,
        listed: &[u32],
    ) -> Result<Dispatch, &'static str> {
        let copy = |object: &Object, range: Range<u64>| {
            lock(&object.memory)[range.start as usize..range.end as usize].to_vec()
        };
        let units = context.units.iter().flatten().map(|&unit| self.object(unit));
        let units: Vec<_> =
            units.collect::<Result<_, _>>().or(Err("a PDI was closed before its context"))?;
        let image = units.get(packet.unit).ok_or("the context has no such compute unit")?;

        let listed = listed.iter().map(|&handle| self.object(handle));
        let listed: Vec<_> = listed
            .collect::<Result<_, _>>()
            .or(Err("a buffer was closed before its command ended"))?;
        let start = packet.stream_address.wrapping_sub(HEAP_ADDRESS);
        let range = start..start.saturating_add(packet.stream_bytes.into());
        let holds_stream = |object: &&&Object| {
            object.kind == OBJECT_IN_HEAP
                && object.range.start <= start
                && range.end <= object.range.end
        };
        let block = listed
            .iter()
            .find(holds_stream)
            .ok_or("the stream is not in a listed block of the heap")?;

        let shared = listed.iter().filter(|object| object.kind == OBJECT_SHARED);
        let memory = shared.map(|object| {
            let (address, bytes) = (object.mapped_at?, object.range.end as usize);
            let page_bytes = if object.pinned > 0 { HUGE_PAGE_BYTES } else { PAGE_BYTES };
            Some((Extent { address, bytes, page_bytes }, object.memory.clone()))
        });
        Ok(Dispatch {
            context: context.serial,
            unit: packet.unit,
            pdi: copy(image, image.range.clone()),
            stream: copy(block, range),
            arguments: packet.arguments,
            memory: memory
                .collect::<Option<_>>()
                .ok_or("a buffer was unmapped before its command ended")?,
        })
    }
}
