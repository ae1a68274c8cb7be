//! A backend that several sessions share, and the tensors that stay on its device.

use std::sync::Arc;
use std::time::Duration;
use xdna_array::artifact::Artifact;

use virtio_accel_core::{
    Accelerator, BufferDesc, BufferUsage, ContextDesc, MemoryDomain, QueueDesc,
};

use crate::error::demand;
use crate::model::Bytes;
use crate::{Backend, Buffer, Context, Error, Queue, Session, Slot};

/// A backend that is owned by its sessions and tensors. Clones share it.
#[derive(Clone, Debug)]
pub struct Runtime(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub queue: Queue,
    context: Context,
    pub backend: Backend,
}

/// How a graph is compiled. These are the command line's options.
#[cfg(feature = "compile")]
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompileOptions {
    /// The numerical contract. The default is exact.
    pub numerics: crate::Numerics,
    /// The most columns of cores to compute on, from 1 to 8.
    pub columns: u8,
    /// Whether to use the plainest schedule, which is slower and gives the same bits.
    pub conservative: bool,
}

#[cfg(feature = "compile")]
impl Default for CompileOptions {
    fn default() -> Self {
        let xdna_compiler::Options { numerics, columns, conservative, .. } = Default::default();
        Self { numerics, columns, conservative }
    }
}

impl Runtime {
    /// Takes a backend, which lives until its last session and tensor are dropped.
    pub fn new(backend: Backend) -> Result<Self, Error> {
        let context = backend.create_context(ContextDesc::default()).map_err(Error::recall)?;
        let queue = backend.create_queue(&context, QueueDesc::default()).map_err(Error::recall)?;
        Ok(Self(Arc::new(Shared { queue, context, backend })))
    }

    /// Its name and its counters.
    pub fn backend(&self) -> &Backend {
        &self.0.backend
    }

    /// Loads what [`Backend::load`] does.
    pub fn load(&self, file: &[u8]) -> Result<Session, Error> {
        Ok(Session::new(self.clone(), self.0.backend.load_file(&self.0.context, file)?))
    }

    /// Compiles and loads a TOSA flatbuffer, or TOSA-dialect MLIR.
    #[cfg(feature = "compile")]
    pub fn compile(&self, file: Vec<u8>, options: &CompileOptions) -> Result<Session, Error> {
        self.compile_graph(xdna_graph::Graph::parse(file)?, options)
    }

    /// The same for a graph. It is for this project's importers, and may change in any release.
    #[cfg(feature = "compile")]
    #[doc(hidden)]
    pub fn compile_graph(
        &self,
        graph: xdna_graph::Graph,
        options: &CompileOptions,
    ) -> Result<Session, Error> {
        let (start, mut graph, mut all) =
            (std::time::Instant::now(), graph.into_folded(), xdna_compiler::Options::default());
        (all.numerics, all.columns, all.conservative) =
            (options.numerics, options.columns, options.conservative);
        if options.numerics == crate::Numerics::Bf16 {
            graph = graph.in_bf16();
        }
        let artifact = xdna_compiler::compile(&graph, &all)?.artifact;
        drop(graph);
        self.load_compiled(artifact, start.elapsed())
    }

    /// Loads what the compiler made in `time`. It is for this project's front ends, and may change in any
    /// release.
    #[doc(hidden)]
    pub fn load_compiled(&self, artifact: Artifact, time: Duration) -> Result<Session, Error> {
        Ok(Session::new(
            self.clone(),
            self.0.backend.adopt(&self.0.context, artifact, u64::MAX, Some(time))?,
        ))
    }

    /// A tensor of zeros, with the type and the shape of a slot.
    pub fn tensor(&self, like: &Slot) -> Result<Tensor, Error> {
        let usage = BufferUsage::TRANSFER_SOURCE
            | BufferUsage::TRANSFER_DESTINATION
            | BufferUsage::PROGRAM_INPUT
            | BufferUsage::PROGRAM_OUTPUT;
        let desc = BufferDesc::new(like.bytes(), 4, MemoryDomain::Shared, usage)
            .map_err(|code| Error::new(code, format_args!("{:?} has no elements", like.name)))?;
        let buffer =
            self.0.backend.allocate_buffer(&self.0.context, desc).map_err(Error::recall)?;
        let buffer = buffer.into_parts().0;
        Ok(Tensor(Arc::new(Held { slot: like.clone(), buffer, runtime: self.clone() })))
    }
}

/// Device memory that any session of its runtime can read or write. Clones share it.
#[derive(Clone, Debug)]
pub struct Tensor(Arc<Held>);

#[derive(Debug)]
struct Held {
    slot: Slot,
    buffer: Buffer,
    runtime: Runtime,
}

impl Tensor {
    /// The slot that it was made like.
    pub fn slot(&self) -> &Slot {
        &self.0.slot
    }

    /// Replaces its elements: row-major and little-endian. This fails while a run uses it.
    pub fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        self.check(bytes.len())?;
        self.write_at(0, bytes)
    }

    /// Replaces the bytes from `offset` on, so that a large tensor can be filled in pieces.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.0
            .runtime
            .backend()
            .write_shared(self.buffer(), offset, &Bytes(bytes))
            .map_err(Error::recall)
    }

    /// Copies its elements out. This fails while a run writes it.
    pub fn read(&self, bytes: &mut [u8]) -> Result<(), Error> {
        self.check(bytes.len())?;
        self.0
            .runtime
            .backend()
            .read_buffer(self.buffer(), 0, &mut Bytes(bytes))
            .map_err(Error::recall)
    }

    fn check(&self, given: usize) -> Result<(), Error> {
        let (name, wanted) = (&self.0.slot.name, self.0.slot.bytes());
        demand!(given as u64 == wanted, Incompatible, "{name:?} takes {wanted} bytes, not {given}");
        Ok(())
    }

    pub(crate) fn buffer(&self) -> &Buffer {
        &self.0.buffer
    }
}
