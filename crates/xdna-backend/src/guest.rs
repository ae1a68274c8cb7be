//! A virtual machine's device. Graphs are compiled in the guest, and the host is sent artifacts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use virtio_accel_core::{AccessMode, BackendError, BufferRange};
use xdna_array::artifact::{Artifact, Executable, MAX_SLOTS, Role};
use xdna_virtio::{Binding, Buffer, Link, Node};

use crate::accelerator::uuid;
use crate::model::Bytes;
use crate::program::target_for;
use crate::{ARTIFACT_FORMAT, Error};

pub(crate) struct Device {
    pub virtio: xdna_virtio::Device,
    /// `"npu"` or `"sim"`.
    pub host_name: &'static str,
    interrupted: AtomicBool,
}

#[derive(Debug)]
pub(crate) struct Program {
    /// For its slots, and the ranges of its indices.
    pub executable: Executable,
    loaded: xdna_virtio::Program,
    /// The constants, if the host's copy of the program takes them as its last input.
    weights: Option<(Buffer, BufferRange)>,
}

pub(crate) struct Job {
    pub commands: usize,
    job: xdna_virtio::Job,
    program: Arc<Program>,
    bound: Vec<(Buffer, BufferRange)>,
}

impl Device {
    /// The first of this machine's nodes that can be used.
    pub fn open() -> Result<Self, Error> {
        let mut first_failure = None;
        for path in xdna_virtio::nodes() {
            match Node::open(&path).map_err(Error::from).and_then(Self::over) {
                Ok(device) => return Ok(device),
                Err(error) => first_failure.get_or_insert(error),
            };
        }
        let reason = "no virtio device: this machine has no /dev/virtio-accelN. In a virtual machine whose host runs \
            `xdna-accel serve`, install the guest module and run `modprobe xdna_guest`";
        Err(first_failure.unwrap_or_else(|| Error::new(BackendError::Unsupported, reason)))
    }

    pub fn over(link: impl Link + 'static) -> Result<Self, Error> {
        let virtio = xdna_virtio::Device::new(link)?;
        let host_name = ["npu", "sim"].into_iter().find(|name| uuid(name) == virtio.uuid());
        let host_name = host_name.ok_or_else(|| {
            Error::new(BackendError::Incompatible, "the virtio device's host is not xdna-accel")
        })?;
        Ok(Self { virtio, host_name, interrupted: false.into() })
    }

    /// `admit` may refuse the program once it is verified.
    pub fn load(
        &self,
        mut artifact: Artifact,
        admit: impl FnOnce(Executable) -> Result<Executable, Error>,
    ) -> Result<Program, Error> {
        let constants = std::mem::take(&mut artifact.constants);
        let mut executable = admit(Executable::new(Artifact { constants, ..artifact.clone() })?)?;
        artifact.constants = executable.take_constants();
        // In a buffer of their own, large constants are never copied on the host.
        let (mut weights, bytes) = (None, artifact.constants.len());
        if bytes > self.virtio.program_bytes_in_a_frame() && artifact.slots.len() < MAX_SLOTS {
            let lifted;
            (artifact, lifted) = artifact.lift_constants();
            weights =
                Some(self.virtio.upload(&lifted)?).zip(BufferRange::new(0, bytes as u64).ok());
        }
        let target = target_for(Some(artifact.numerics));
        let loaded = self.virtio.load(
            ARTIFACT_FORMAT,
            target,
            &artifact.to_bytes()?,
            artifact.resident_bytes(),
        )?;
        Ok(Program { executable, loaded, weights })
    }

    /// The host keeps jobs in order, so this does not wait for the job's turn.
    pub fn submit<'a>(
        &self,
        program: &'a Arc<Program>,
        mut bindings: Vec<Binding<'a>>,
    ) -> Result<Job, Error> {
        let artifact = program.executable.artifact();
        let bound =
            Vec::from_iter(bindings.iter().map(|&(buffer, range, _)| (buffer.clone(), range)));
        let in_place = artifact
            .states
            .iter()
            .all(|state| bound[usize::from(state.input)] == bound[usize::from(state.output)]);
        let commands =
            artifact.commands.len() - if in_place { artifact.state_commands as usize } else { 0 };
        if let Some((buffer, range)) = &program.weights {
            bindings.insert(
                artifact.slots_for(Role::Input).count(),
                (buffer, *range, AccessMode::Read),
            );
        }
        Ok(Job {
            commands,
            job: self.virtio.submit(&program.loaded, &bindings)?,
            program: program.clone(),
            bound,
        })
    }

    pub fn wait(&self, Job { job, program, bound, .. }: Job) -> Result<(), Error> {
        let Err(error) = job.wait(&self.interrupted) else { return Ok(()) };
        if error.code() == BackendError::InvalidArgument {
            // The wire has no room for the host's words on a wrong index, so its check is made again here.
            let slots = &program.executable.artifact().slots;
            let checked = program.executable.choose(|at, check| {
                let ((buffer, range), mut bytes) =
                    (&bound[at], vec![0; slots[at].bytes() as usize]);
                buffer
                    .read(range.offset, &mut Bytes(&mut bytes[..]))
                    .map_or(Ok(()), |()| check(&bytes))
            });
            checked.map_err(xdna_driver::Error::from)?;
        }
        Err(error.into())
    }

    pub fn interrupt(&self) {
        self.interrupted.store(true, Ordering::Relaxed);
    }
}
