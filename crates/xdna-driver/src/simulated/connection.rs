//! An open simulated node: system calls in, as bytes.
//!
//! A command runs only when its caller has to wait for it, so results are never there early.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use xdna_array::artifact::{Executable, Setup};
use xdna_sim::Stage;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Machine;
use super::array::Failure;
use super::kernel::{Kernel, refuse, require};
use super::pages::Space;
use crate::context::{COLUMNS, CORE_ROWS};
use crate::node::{Node, Observations, Reservation};
use crate::packet::{self, State};
use crate::uapi::{
    AddressRange, AddressTable, ArrayMetadata, CONFIGURE_UNITS, CloseObject, ConfigureContext,
    CreateContext, CreateObject, DestroyContext, DestroySyncobj, Execute, FirmwareVersion, GetInfo,
    MAX_IN_FLIGHT, ObjectInfo, PAGE_BYTES, QUERY_ARRAY, QUERY_FIRMWARE, QualityOfService, Request,
    TileMetadata, TimelineWait, UnitList,
};
use crate::{Mishap, lock};

/// Where Linux puts mappings, and no more aligned than it promises.
const FIRST_ADDRESS: u64 = 0x7000_0123_5000;
/// The firmware whose published behaviour the simulator follows.
const FIRMWARE: FirmwareVersion = FirmwareVersion { major: 1, minor: 1, patch: 2, build: 65 };
/// The clock stands still, late enough that a relative deadline has passed.
const NOW: i64 = 1 << 50;

pub(super) struct Connection {
    machine: Arc<Machine>,
    pub kernel: Arc<Mutex<Kernel>>,
    next_address: AtomicU64,
    observations: Mutex<Observations>,
    /// The stages of each command that was announced, and has yet to run.
    announced: Mutex<VecDeque<Vec<Stage>>>,
}

/// The caller's memory that an ioctl's argument points to.
struct User<'a>(&'a mut [u8]);

impl User<'_> {
    fn at(&mut self, address: u64, bytes: usize) -> io::Result<&mut [u8]> {
        let start = address.wrapping_sub(self.0.as_ptr() as u64) as usize;
        self.0
            .get_mut(start..)
            .and_then(|rest| rest.get_mut(..bytes))
            .map_or(refuse(libc::EFAULT), Ok)
    }

    fn read<T: FromBytes>(&mut self, address: u64) -> io::Result<T> {
        T::read_from_bytes(self.at(address, size_of::<T>())?).or(refuse(libc::EFAULT))
    }

    fn list<T: FromBytes>(&mut self, address: u64, count: u64) -> io::Result<Vec<T>> {
        (0..count).map(|index| self.read(address + index * size_of::<T>() as u64)).collect()
    }

    fn answer(&mut self, request: &GetInfo, answer: impl IntoBytes + Immutable) -> io::Result<()> {
        let bytes = answer.as_bytes().len().min(request.buffer_size as usize);
        self.at(request.buffer, bytes)?.copy_from_slice(&answer.as_bytes()[..bytes]);
        Ok(())
    }
}

impl Connection {
    pub fn new(machine: Arc<Machine>) -> Self {
        Self {
            machine,
            kernel: Arc::default(),
            next_address: FIRST_ADDRESS.into(),
            observations: Mutex::default(),
            announced: Mutex::default(),
        }
    }

    fn serve<R: Request>(
        &self,
        argument: &mut [u8],
        handle: impl FnOnce(&mut R) -> io::Result<()>,
    ) -> io::Result<()> {
        self.machine.admit(R::NAME)?;
        let mut request = R::read_from_bytes(argument).or(refuse(libc::EFAULT))?;
        handle(&mut request)?;
        argument.copy_from_slice(request.as_bytes());
        Ok(())
    }

    /// Runs a context's oldest command. The kernel's tables stay unlocked meanwhile.
    fn run_next(&self, context: u32) -> io::Result<()> {
        self.machine.wait_until_responsive()?;
        let Some((packet, dispatch)) = lock(&self.kernel).dequeue(context) else { return Ok(()) };
        let stages = lock(&self.announced).pop_front().unwrap_or_default();
        let ran = dispatch
            .map_err(|reason| Failure::new(State::New, reason))
            .and_then(|dispatch| self.machine.execute(dispatch, &stages));
        let mut observations = lock(&self.observations);
        let (state, operation) = match ran {
            Ok(figures) => {
                observations.figures = Some(match observations.figures.take() {
                    Some(earlier) => earlier.then(figures),
                    None => figures,
                });
                (State::Completed, None)
            }
            Err(Failure { state, reason, operation }) => {
                observations.fault.get_or_insert(reason);
                (state, operation)
            }
        };
        if let Some(packet) = packet {
            state.store(&mut lock(&packet));
            if state == State::TimedOut {
                packet::store_health(&mut lock(&packet), operation);
            }
        }
        Ok(())
    }
}

impl Node for Connection {
    fn ioctl(&self, number: u32, argument: &mut [u8], indirect: &mut [u8]) -> io::Result<()> {
        let (mut user, kernel) = (User(indirect), || lock(&self.kernel));
        match number {
            CreateObject::NUMBER => self.serve(argument, |request: &mut CreateObject| {
                if request.vaddr == 0 {
                    return kernel().create_object(request);
                }
                require(!self.machine.suffers(Mishap::OldDriver), libc::EINVAL)?;
                let table: AddressTable = user.read(request.vaddr)?;
                require(table.num_entries == 1, libc::EINVAL)?;
                let range: AddressRange = user.read(request.vaddr + size_of_val(&table) as u64)?;
                let limit = self.machine.memlock_limit();
                kernel().pin(request, range, limit)
            }),
            ObjectInfo::NUMBER => self.serve(argument, |request| kernel().describe_object(request)),
            CloseObject::NUMBER => self
                .serve(argument, |request: &mut CloseObject| kernel().close_object(request.handle)),
            CreateContext::NUMBER => self.serve(argument, |request: &mut CreateContext| {
                user.read::<QualityOfService>(request.qos_p)?;
                let serial = self.machine.claim_context()?;
                kernel().create_context(request, serial)
            }),
            ConfigureContext::NUMBER => self.serve(argument, |request: &mut ConfigureContext| {
                require(request.param_type == CONFIGURE_UNITS && request.pad == 0, libc::EINVAL)?;
                let list: UnitList = user.read(request.param_val)?;
                let units = user
                    .list(request.param_val + size_of::<UnitList>() as u64, list.num_cus.into())?;
                require(
                    request.param_val_size as usize == size_of_val(&list) + size_of_val(&units[..]),
                    libc::EINVAL,
                )?;
                kernel().configure_context(request.handle, &units)
            }),
            DestroyContext::NUMBER => self.serve(argument, |request: &mut DestroyContext| {
                kernel().destroy_context(request.handle)
            }),
            DestroySyncobj::NUMBER => self.serve(argument, |request: &mut DestroySyncobj| {
                kernel().destroy_syncobj(request.handle)
            }),
            Execute::NUMBER => self.serve(argument, |request: &mut Execute| {
                if self.machine.takes(Mishap::ChildClosesDescriptor) {
                    kernel().destroy_contexts()?;
                }
                let listed = user.list(request.args, request.arg_count.into())?;
                let in_flight = kernel().submit(request, listed)?;
                self.machine.note_in_flight(in_flight);
                // A fifth command blocks until the first has ended.
                if in_flight > MAX_IN_FLIGHT { self.run_next(request.hwctx) } else { Ok(()) }
            }),
            TimelineWait::NUMBER => self.serve(argument, |request: &mut TimelineWait| {
                require(request.count_handles == 1, libc::EINVAL)?;
                let (context, commands) =
                    kernel().backlog(user.read(request.handles)?, user.read(request.points)?)?;
                require(commands == 0 || request.timeout_nsec > NOW, libc::ETIME)?;
                (0..commands).try_for_each(|_| self.run_next(context))
            }),
            GetInfo::NUMBER => self.serve(argument, |request: &mut GetInfo| match request.param {
                QUERY_ARRAY => {
                    let rows = |row_start, row_count| TileMetadata {
                        row_start,
                        row_count,
                        ..Default::default()
                    };
                    let (shim, mem, core) = (rows(0, 1), rows(1, 1), rows(2, CORE_ROWS));
                    user.answer(
                        request,
                        ArrayMetadata {
                            cols: COLUMNS,
                            rows: 2 + CORE_ROWS,
                            core,
                            mem,
                            shim,
                            ..Default::default()
                        },
                    )
                }
                QUERY_FIRMWARE if !self.machine.suffers(Mishap::OldDriver) => {
                    user.answer(request, FIRMWARE)
                }
                _ => refuse(libc::EINVAL),
            }),
            _ => refuse(libc::ENOTTY),
        }
    }

    fn reserve(&self, bytes: u64) -> io::Result<Box<dyn Reservation>> {
        self.machine.admit("mmap")?;
        // A page stays free after each, so that an overrun hits nothing.
        let start = self.next_address.fetch_add(bytes + PAGE_BYTES, Ordering::Relaxed);
        Ok(Box::new(Space {
            machine: self.machine.clone(),
            kernel: self.kernel.clone(),
            range: start..start + bytes,
        }))
    }

    fn now(&self) -> i64 {
        NOW
    }

    fn announce(
        &self,
        executable: &Executable,
        setup: Setup,
        relocated_slots: usize,
        commands: Range<usize>,
    ) {
        let commands = commands.map(|command| {
            let stages = executable.streamed(command, setup, relocated_slots);
            stages.map(|(name, ops)| Stage { name: name.into(), operations: ops.count() }).collect()
        });
        *lock(&self.announced) = commands.collect();
    }

    fn take_observations(&self) -> Observations {
        lock(&self.announced).clear();
        std::mem::take(&mut lock(&self.observations))
    }

    fn interrupt(&self) {
        self.machine.interrupt();
    }
}
