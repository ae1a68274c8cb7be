//! The backend, through the protocol's trait.

mod bindings;
mod conformance;
mod events;
mod programs;
#[path = "../../../xdna-isa/tests/isa/published.rs"]
mod published;
mod sessions;
mod xdnp;

use virtio_accel_core::{
    Accelerator, AccessMode, ArtifactFormat, ArtifactRef, BackendError, BindingRef, BufferDesc,
    BufferRange, BufferUsage, ByteSource, MemoryDomain, SubmitFailure, TargetIdentity, Timeout,
};
use xdna_array::artifact::Artifact;
use xdna_backend::{
    ARTIFACT_FORMAT, Backend, Buffer, Context, Event, Program, Queue, SimulatorOptions,
};
use xdna_driver::{Device, SimulatedNode};

const ANY_TARGET: TargetIdentity = TargetIdentity([0; 12]);

/// A backend on a node that can be made to misbehave, with a context and a queue.
struct Rig {
    node: SimulatedNode,
    backend: Backend,
    context: Context,
    queue: Queue,
}

/// A buffer, an offset and a length.
type Place<'a> = (&'a Buffer, u64, u64);

/// Hands over its bytes piece by piece, as a virtqueue does.
#[derive(Debug)]
struct Segmented<'a>(&'a [u8]);

impl ByteSource for Segmented<'_> {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, offset: u64, target: &mut [u8]) -> Result<(), BackendError> {
        self.0.read_at(offset, target)
    }
}

fn simulated() -> (SimulatedNode, Backend) {
    let node = SimulatedNode::new(SimulatorOptions::default());
    let backend = Backend::on(Device::simulated(&node).unwrap()).unwrap();
    (node, backend)
}

fn loopback(bytes: u32) -> Vec<u8> {
    Artifact::loopback(bytes).unwrap().to_bytes().unwrap()
}

fn reason() -> String {
    xdna_backend::last_error().unwrap().to_string()
}

impl Rig {
    fn new() -> Self {
        let (node, backend) = simulated();
        let context = backend.create_context(Default::default()).unwrap();
        let queue = backend.create_queue(&context, Default::default()).unwrap();
        Self { node, backend, context, queue }
    }

    fn load(
        &self,
        format: ArtifactFormat,
        target: TargetIdentity,
        file: &[u8],
        resident_bytes: u64,
    ) -> Result<Program, BackendError> {
        self.backend.load_program(
            &self.context,
            ArtifactRef { format, target, payload: &Segmented(file), resident_bytes },
        )
    }

    fn loopback(&self, bytes: u32) -> Program {
        self.load(ARTIFACT_FORMAT, ANY_TARGET, &loopback(bytes), u64::MAX).unwrap()
    }

    fn buffer<const N: usize>(&self, contents: [u8; N]) -> Buffer {
        let desc = BufferDesc::new(N as u64, 4, MemoryDomain::Host, BufferUsage::all()).unwrap();
        let (mut buffer, _) =
            self.backend.allocate_buffer(&self.context, desc).unwrap().into_parts();
        self.backend.write_buffer(&mut buffer, 0, &contents).unwrap();
        buffer
    }

    fn read<const N: usize>(&self, buffer: &Buffer) -> Result<[u8; N], BackendError> {
        let mut contents = [0; N];
        self.backend.read_buffer(buffer, 0, &mut contents).map(|()| contents)
    }

    fn submit(
        &self,
        program: &Program,
        input: Place,
        output: Place,
        timeout: Timeout,
    ) -> Result<Event, BackendError> {
        let bindings = [(1, AccessMode::Write, output), (0, AccessMode::Read, input)].map(
            |(slot, access, (buffer, offset, bytes))| BindingRef {
                slot,
                buffer,
                range: BufferRange::new(offset, bytes).unwrap(),
                access,
            },
        );
        self.backend.submit(&self.queue, program, &bindings, timeout).map_err(|failure| {
            match failure {
                SubmitFailure::Rejected(error) => error,
                SubmitFailure::Indeterminate { error, .. } => panic!("indeterminate: {error}"),
            }
        })
    }

    /// Submits a copy of 4 bytes.
    fn copy(&self, program: &Program, input: &Buffer, output: &Buffer) -> Event {
        self.submit(program, (input, 0, 4), (output, 0, 4), Timeout::Infinite).unwrap()
    }
}
