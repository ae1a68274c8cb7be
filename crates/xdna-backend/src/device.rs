//! The two kinds of device: the driver's, real or simulated, and a virtual machine's.

use std::sync::Arc;

use virtio_accel_core::{BackendError, BindingRef, ByteSink, ByteSource};
use xdna_array::artifact::{Artifact, Executable};
use xdna_driver::Run;

use crate::error::demand;
use crate::{Buffer, Error, guest};

pub(crate) enum Device {
    Driver(Box<xdna_driver::Device>),
    Guest(guest::Device),
}

#[derive(Debug)]
pub(crate) enum Memory {
    Driver(xdna_driver::Buffer),
    Guest(xdna_virtio::Buffer),
}

#[derive(Debug)]
pub(crate) enum Loaded {
    Driver(xdna_driver::Program),
    Guest(Arc<guest::Program>),
}

pub(crate) enum Job {
    Driver(xdna_driver::Job),
    Guest(guest::Job),
}

/// Handles are checked against their context first, so this is never seen.
fn foreign() -> Error {
    Error::new(BackendError::InvalidArgument, "the handle is of another backend")
}

fn unreachable_memory(code: BackendError) -> Error {
    Error::new(code, "the caller's memory cannot be reached")
}

impl Device {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Driver(device) if device.is_simulated() => "sim",
            Self::Driver(_) => "npu",
            Self::Guest(_) => "virtio",
        }
    }

    /// What a guest's host runs on.
    pub fn host_name(&self) -> Option<&'static str> {
        if let Self::Guest(device) = self { Some(device.host_name) } else { None }
    }

    /// Fails once the device is known to be lost.
    pub fn check(&self) -> Result<(), Error> {
        if let Self::Driver(device) = self {
            device.check()?;
        }
        Ok(())
    }

    pub fn allocate(&self, bytes: u64, alignment: u64) -> Result<Memory, Error> {
        Ok(match self {
            Self::Driver(device) => Memory::Driver(device.allocate(bytes, alignment)?),
            Self::Guest(device) => Memory::Guest(device.virtio.allocate(bytes, alignment)?),
        })
    }

    /// Verifies and loads a program that keeps at most `allowed` bytes resident.
    pub fn load(&self, artifact: Artifact, allowed: u64) -> Result<Loaded, Error> {
        let admit = |executable: Executable| {
            let needed = executable.resident_bytes();
            demand!(
                needed <= allowed,
                ResourceLimit,
                "the program keeps {needed} bytes resident, and resident_bytes is {allowed}"
            );
            Ok(executable)
        };
        Ok(match self {
            Self::Driver(device) => Loaded::Driver(device.load(admit(device.verify(artifact)?)?)?),
            Self::Guest(device) => Loaded::Guest(Arc::new(device.load(artifact, admit)?)),
        })
    }

    /// The protocol has no such command, so a guest pays at its first run.
    pub fn warm_up(&self, program: &Loaded) -> Result<(), Error> {
        if let (Self::Driver(device), Loaded::Driver(program)) = (self, program) {
            device.warm_up(program)?;
        }
        Ok(())
    }

    /// `bindings` have been checked, and are in the order of the slots.
    pub fn bind(
        &self,
        program: &Loaded,
        bindings: &[&BindingRef<'_, Buffer>],
    ) -> Result<Job, Error> {
        match (self, program) {
            (Self::Driver(_), Loaded::Driver(program)) => {
                let bound = bindings.iter().map(|binding| match &binding.buffer.memory {
                    Memory::Driver(buffer) => Ok((buffer, binding.range.offset)),
                    Memory::Guest(_) => Err(foreign()),
                });
                Ok(Job::Driver(program.bind(&bound.collect::<Result<Vec<_>, _>>()?)?))
            }
            (Self::Guest(device), Loaded::Guest(program)) => {
                let bound = bindings.iter().map(|binding| match &binding.buffer.memory {
                    Memory::Guest(buffer) => Ok((buffer, binding.range, binding.access)),
                    Memory::Driver(_) => Err(foreign()),
                });
                Ok(Job::Guest(device.submit(program, bound.collect::<Result<_, _>>()?)?))
            }
            _ => Err(foreign()),
        }
    }

    /// Runs a job to its end. A guest learns no more than that.
    pub fn run(&self, job: Job) -> Result<Option<Run>, Error> {
        match (self, job) {
            (Self::Driver(device), Job::Driver(job)) => Ok(Some(device.run(job)?)),
            (Self::Guest(device), Job::Guest(job)) => device.wait(job).map(|()| None),
            _ => Err(foreign()),
        }
    }

    /// Stops waiting for a job, where that can be done, and fails all later ones.
    pub fn interrupt(&self) {
        match self {
            Self::Driver(device) => device.interrupt(),
            Self::Guest(device) => device.interrupt(),
        }
    }
}

impl Memory {
    pub fn write(&self, offset: u64, data: &dyn ByteSource) -> Result<(), Error> {
        match self {
            Self::Driver(buffer) => buffer
                .write(offset..offset + data.len(), |bytes| data.read_at(0, bytes))?
                .map_err(unreachable_memory),
            Self::Guest(buffer) => Ok(buffer.write(offset, data)?),
        }
    }

    pub fn read(&self, offset: u64, data: &mut dyn ByteSink) -> Result<(), Error> {
        match self {
            Self::Driver(buffer) => buffer
                .read(offset..offset + data.len(), |bytes| data.write_at(0, bytes))?
                .map_err(unreachable_memory),
            Self::Guest(buffer) => Ok(buffer.read(offset, data)?),
        }
    }
}

impl Loaded {
    pub fn executable(&self) -> &Executable {
        match self {
            Self::Driver(program) => program.executable(),
            Self::Guest(program) => &program.executable,
        }
    }
}

impl Job {
    /// How many of the driver's commands it takes.
    pub fn commands(&self) -> usize {
        match self {
            Self::Driver(job) => job.commands(),
            Self::Guest(job) => job.commands,
        }
    }
}
