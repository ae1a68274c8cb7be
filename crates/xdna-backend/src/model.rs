//! Running a graph in two calls, over the same `Accelerator` methods that a guest reaches.

use std::fmt;

use virtio_accel_core::{
    Accelerator, AccessMode, ArtifactRef, BackendError, BindingRef, BufferDesc, BufferRange,
    BufferUsage, ByteSink, ByteSource, ContextDesc, MemoryDomain, QueueDesc, SubmitFailure,
    TargetIdentity, Timeout,
};
use xdna_array::artifact::Artifact;

use crate::error::demand;
use crate::program::target_for;
use crate::{
    ARTIFACT_FORMAT, Backend, Buffer, Context, Error, Event, Program, Queue, Report, Role, Slot,
    XDNP_FORMAT,
};

/// A program that is ready to run on plain bytes.
#[derive(Debug)]
pub struct Model<'a> {
    backend: &'a Backend,
    context: Context,
    queue: Queue,
    program: Program,
}

/// The results of [`Model::run`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Each output's elements, row-major and little-endian, in the graph's order.
    pub outputs: Vec<Vec<u8>>,
    /// What the run cost.
    pub report: Report,
}

/// Makes a slice usable as a trait object.
pub(crate) struct Bytes<T>(pub T);

impl<T> fmt::Debug for Bytes<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bytes")
    }
}

impl ByteSource for Bytes<&[u8]> {
    fn len(&self) -> u64 {
        ByteSource::len(self.0)
    }

    fn read_at(&self, offset: u64, target: &mut [u8]) -> Result<(), BackendError> {
        self.0.read_at(offset, target)
    }

    fn as_contiguous(&self) -> Option<&[u8]> {
        Some(self.0)
    }
}

impl ByteSink for Bytes<&mut [u8]> {
    fn len(&self) -> u64 {
        ByteSink::len(self.0)
    }

    fn write_at(&mut self, offset: u64, source: &[u8]) -> Result<(), BackendError> {
        self.0.write_at(offset, source)
    }
}

/// The target that admits every graph that can run.
fn widest_target() -> TargetIdentity {
    #[cfg(feature = "compile")]
    return xdna_graph::Target::Full.identity();
    #[cfg(not(feature = "compile"))]
    return TargetIdentity([0; 12]);
}

impl Backend {
    /// Loads the bytes of a TOSA file, an artifact or an XDNP container.
    ///
    /// An artifact keeps the numerical contract that it was compiled for, which its reports name.
    pub fn load(&self, file: &[u8]) -> Result<Model<'_>, Error> {
        let context = self.create_context(ContextDesc::default()).map_err(Error::recall)?;
        let queue = self.create_queue(&context, QueueDesc::default()).map_err(Error::recall)?;
        let program = self.load_file(&context, file)?;
        Ok(Model { backend: self, context, queue, program })
    }

    pub(crate) fn load_file(&self, context: &Context, file: &[u8]) -> Result<Program, Error> {
        let (format, target) = match file {
            _ if Artifact::recognise(file) => {
                (ARTIFACT_FORMAT, target_for(Artifact::numerics_of(file)))
            }
            _ if Artifact::recognise_xdnp(file) => (XDNP_FORMAT, widest_target()),
            _ => (virtio_accel_tosa::ARTIFACT_FORMAT, widest_target()),
        };
        let artifact =
            ArtifactRef { format, target, payload: &Bytes(file), resident_bytes: u64::MAX };
        self.load_program(context, artifact).map_err(Error::recall)
    }

    /// Submits whole buffers, one for each slot.
    pub(crate) fn submit_whole<'a>(
        &self,
        queue: &Queue,
        program: &Program,
        buffers: impl Iterator<Item = &'a Buffer>,
    ) -> Result<Event, Error> {
        let bindings =
            (0..).zip(program.slots()).zip(buffers).map(|((slot, Slot { role, .. }), buffer)| {
                BindingRef {
                    slot,
                    buffer,
                    range: BufferRange::new(0, buffer.desc.bytes()).expect("no buffer is empty"),
                    access: if *role == Role::Input { AccessMode::Read } else { AccessMode::Write },
                }
            });
        self.submit(queue, program, &bindings.collect::<Vec<_>>(), Timeout::Infinite).map_err(
            |(SubmitFailure::Rejected(error) | SubmitFailure::Indeterminate { error, .. })| {
                Error::recall(error)
            },
        )
    }
}

impl Model<'_> {
    /// The inputs, then the outputs, each in the graph's order.
    pub fn slots(&self) -> &[Slot] {
        self.program.slots()
    }

    /// See [`Backend::warm_up`].
    pub fn warm_up(&self) -> Result<(), Error> {
        self.backend.warm_up(&self.program)
    }

    /// Runs one submission, on each input's elements: row-major and little-endian.
    pub fn run(&self, inputs: &[impl AsRef<[u8]>]) -> Result<Outcome, Error> {
        let slots = self.slots();
        let wanted = slots.partition_point(|slot| slot.role == Role::Input);
        demand!(
            inputs.len() == wanted,
            InvalidArgument,
            "the program takes {wanted} inputs, not {}",
            inputs.len()
        );
        for (slot, input) in slots.iter().zip(inputs) {
            let (name, wanted, given) = (&slot.name, slot.bytes(), input.as_ref().len() as u64);
            demand!(
                given == wanted,
                Incompatible,
                "input {name:?} takes {wanted} bytes, not {given}"
            );
        }
        let mut buffers = slots
            .iter()
            .map(|slot| self.allocate(slot))
            .collect::<Result<Vec<_>, _>>()
            .map_err(Error::recall)?;
        for (buffer, input) in buffers.iter_mut().zip(inputs) {
            self.backend.write_buffer(buffer, 0, &Bytes(input.as_ref())).map_err(Error::recall)?;
        }

        let event = self.backend.submit_whole(&self.queue, &self.program, buffers.iter())?;
        let report = self.backend.wait(&event)?;

        let outputs = buffers.drain(wanted..).map(|buffer| {
            let mut output = vec![0; buffer.desc.bytes() as usize];
            self.backend.read_buffer(&buffer, 0, &mut Bytes(&mut output[..])).map(|()| output)
        });
        Ok(Outcome { outputs: outputs.collect::<Result<_, _>>().map_err(Error::recall)?, report })
    }

    fn allocate(&self, slot: &Slot) -> Result<Buffer, BackendError> {
        let usage = match slot.role {
            Role::Input => BufferUsage::TRANSFER_DESTINATION | BufferUsage::PROGRAM_INPUT,
            Role::Output => BufferUsage::TRANSFER_SOURCE | BufferUsage::PROGRAM_OUTPUT,
        };
        let desc = BufferDesc::new(slot.bytes(), 4, MemoryDomain::Shared, usage)?;
        Ok(self.backend.allocate_buffer(&self.context, desc)?.into_parts().0)
    }
}
