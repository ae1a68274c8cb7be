//! How many programs share one hardware context.
//!
//! A context's list of PDIs is fixed when it is made. A program on the list pays for its set-up only
//! when firmware finds it missing. Any other program runs on the list's first PDI, which does
//! nothing, and brings its set-up in each stream. Once that has cost as much as a new context, the
//! context is replaced by one that lists the program. An exclusive program gets a context to itself.

use std::sync::{Arc, Weak};

use xdna_array::artifact::{Choices, Setup};
use xdna_array::{Op, Register, Tile, pdi, stream};

use crate::buffer::Claim;
use crate::client::Client;
use crate::context::{Context, Namer};
use crate::device::Loaded;
use crate::heap::{Block, Heap};
use crate::node::Node;
use crate::uapi::MAX_UNITS;
use crate::{Error, Job, Run};

/// A new context takes 35 ms (measured: Xilinx/mlir-aie pull request 3526), in which firmware
/// applies 350 bytes a microsecond (measured by hipfire).
const CONTEXT_COST_IN_SETUP_BYTES: usize = 35_000 * 350;
/// The heap's share for PDIs. The rest holds the longest self-contained stream.
const PDI_HEAP_BYTES: usize = 24 << 20;

pub(crate) struct Runner {
    client: Client,
    // Declared first, so that the context goes before the heap.
    session: Option<Session>,
    heap: Option<Heap>,
}

/// A context, and what lives as long as it does.
struct Session {
    context: Context,
    no_op: Block,
    /// The programs of compute units 1 and up.
    listed: Vec<Weak<Loaded>>,
    streams: Vec<Stored>,
    streamed_setup_bytes: usize,
    exclusive: bool,
}

/// A command's stream in the heap.
struct Stored {
    program: Weak<Loaded>,
    command: usize,
    /// The addresses that the host put in it.
    addresses: Vec<u64>,
    choices: Choices,
    block: Block,
}

fn is(weak: &Weak<Loaded>, program: &Arc<Loaded>) -> bool {
    weak.as_ptr() == Arc::as_ptr(program)
}

fn namer(program: Arc<Loaded>, command: usize, setup: Setup, relocated_slots: usize) -> Namer {
    Box::new(move |index| {
        let stages = program.executable.streamed(command, setup, relocated_slots);
        let (layer, op) =
            stages.flat_map(|(name, ops)| ops.map(move |op| (name, op))).nth(index)?;
        Some(format!(" (`{op}`) of command {command}, in {layer:?}"))
    })
}

impl Runner {
    pub fn new(client: &Client) -> Result<Self, Error> {
        Ok(Self { client: client.clone(), session: None, heap: Some(Heap::create(client)?) })
    }

    pub fn run(&mut self, job: &Job, others: &[Weak<Loaded>]) -> Result<Run, Error> {
        let program = &job.program;
        let relist =
            |session: &Session| session.streamed_setup_bytes >= CONTEXT_COST_IN_SETUP_BYTES;
        let slots = &program.executable.artifact().slots;
        let choices =
            program.executable.choose(|at, check| job.claims[at].read(slots[at].bytes(), check))?;
        job.claims.iter().for_each(Claim::give_to_device);
        let node = self.client.node.clone();
        let setup = self.in_session(program, others, relist, |session, heap| {
            session.submit(&*node, heap, job, &choices)
        })?;
        Ok(Run { setup, simulated: node.take_observations().figures })
    }

    /// The next job gets a new context.
    pub fn end_session(&mut self) {
        self.session = None;
    }

    pub fn warm_up(&mut self, program: &Arc<Loaded>, others: &[Weak<Loaded>]) -> Result<(), Error> {
        self.in_session(
            program,
            others,
            |_| true,
            |session, _| {
                session.context.submit(session.unit(program), &session.no_op, &[], &[], None)
            },
        )
    }

    /// Submits commands and waits for them. `relist` says whether to replace a context that does
    /// not list the program.
    fn in_session<T>(
        &mut self,
        program: &Arc<Loaded>,
        others: &[Weak<Loaded>],
        relist: impl Fn(&Session) -> bool,
        submit: impl FnOnce(&mut Session, &mut Heap) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let heap = self.heap.as_mut().expect("a lost device runs nothing");
        // The old context goes first: it may be the only one that the machine can spare.
        let exclusive = program.executable.is_exclusive();
        self.session.take_if(|session| {
            session.unit(program) == 0 && (exclusive || session.exclusive || relist(session))
        });
        let fresh = self.session.is_none();
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::create(&self.client, heap, program, others)?),
        };
        let submitted = if fresh { session.probe() } else { Ok(()) }.and_then(|()| {
            self.client.node.take_observations();
            submit(session, heap)
        });
        let outcome = match submitted {
            Err(lost @ Error::Lost(_)) => Err(lost),
            _ => match session.context.finish_all() {
                Err(lost @ Error::Lost(_)) => Err(lost),
                finished => submitted.and_then(|value| finished.map(|()| value)),
            },
        };
        match outcome {
            // Firmware may still read the heap and the packets.
            Err(Error::Lost(_)) => std::mem::forget((self.session.take(), self.heap.take())),
            // The array may be in any state, and only a new context is sure to reset it.
            Err(_) => self.session = None,
            Ok(_) => {}
        }
        outcome
    }
}

impl Session {
    /// Lists `program`, and as many of the newest others as fit.
    fn create(
        client: &Client,
        heap: &mut Heap,
        program: &Arc<Loaded>,
        others: &[Weak<Loaded>],
    ) -> Result<Self, Error> {
        // Firmware has not been seen to accept an empty list, so this one writes a value that is always right.
        let no_op = [Op::write(Tile::core(0, 0), Register::ProcessorBus, 0)
            .expect("cores have this register")];
        let mut images = vec![heap.store(&pdi::write(&no_op).expect("a write fits a PDI"))?];
        let no_op = heap.store(&stream::write(&no_op).expect("a write fits a stream"))?;

        let others =
            others.iter().rev().filter(|other| !is(other, program)).filter_map(Weak::upgrade);
        let exclusive = program.executable.is_exclusive();
        let others = others.filter(|other| !exclusive && !other.executable.is_exclusive());
        let (mut listed, mut bytes) = (Vec::new(), 0);
        for candidate in std::iter::once(program.clone()).chain(others).take(MAX_UNITS - 1) {
            let image = candidate.executable.pdi();
            bytes += image.len();
            if bytes > PDI_HEAP_BYTES {
                break;
            }
            images.push(heap.store(&image)?);
            listed.push(Arc::downgrade(&candidate));
        }
        Ok(Self {
            context: Context::create(client, images)?,
            no_op,
            listed,
            streams: Vec::new(),
            streamed_setup_bytes: 0,
            exclusive,
        })
    }

    /// Runs a no-op. It shows that driver and firmware agree, and uses up timeline point 0, which a
    /// wait takes to mean "the newest".
    fn probe(&mut self) -> Result<(), Error> {
        self.context.submit(0, &self.no_op, &[], &[], None)?;
        self.context.finish_all().map_err(|error| match error {
            Error::Lost(_) | Error::TimedOut(_) => error,
            _ => Error::FirstCommand(Box::new(error)),
        })
    }

    fn unit(&self, program: &Arc<Loaded>) -> usize {
        self.listed.iter().position(|listed| is(listed, program)).map_or(0, |position| position + 1)
    }

    fn submit(
        &mut self,
        node: &dyn Node,
        heap: &mut Heap,
        job: &Job,
        choices: &Choices,
    ) -> Result<Setup, Error> {
        let (program, executable) = (&job.program, &job.program.executable);
        let unit = self.unit(program);
        let setup = if unit == 0 { Setup::Stream } else { Setup::Pdi };
        let addresses: Vec<u64> = job.claims.iter().map(Claim::address).collect();
        let objects: Vec<u32> = job.claims.iter().map(Claim::handle).collect();
        // The constants and the scratch never move, so the stream always holds their addresses.
        let slots = executable.artifact().slots.len();
        let (arguments, by_host) =
            addresses.split_at(if executable.firmware_relocates() { slots } else { 0 });
        let address_of = |at: usize| (at >= arguments.len()).then(|| addresses[at]);
        node.announce(executable, setup, arguments.len(), job.commands.clone());
        self.streams.retain(|stored| {
            stored.program.strong_count() > 0
                && !(is(&stored.program, program)
                    && (stored.addresses != by_host || stored.choices != *choices))
        });
        for command in job.commands.clone() {
            let stored = self
                .streams
                .iter()
                .position(|stored| is(&stored.program, program) && stored.command == command);
            if stored.is_none() {
                let block =
                    self.store(heap, &executable.stream_with(command, setup, choices, address_of))?;
                self.streams.push(Stored {
                    program: Arc::downgrade(program),
                    command,
                    addresses: by_host.to_vec(),
                    choices: choices.clone(),
                    block,
                });
            }
            let block = &self.streams[stored.unwrap_or(self.streams.len() - 1)].block;
            let namer = namer(program.clone(), command, setup, arguments.len());
            self.context.submit(unit, block, arguments, &objects, Some(namer))?;
            if setup == Setup::Stream {
                self.streamed_setup_bytes +=
                    executable.artifact().setup.iter().map(stream::size).sum::<usize>();
            }
        }
        Ok(setup)
    }

    /// Stores a stream, at the cost of all others if the heap is full.
    fn store(&mut self, heap: &mut Heap, bytes: &[u8]) -> Result<Block, Error> {
        match heap.store(bytes) {
            Err(error) if error.is_out_of_memory() && !self.streams.is_empty() => {
                self.context.finish_all()?;
                self.streams.clear();
                heap.store(bytes)
            }
            stored => stored,
        }
    }
}
