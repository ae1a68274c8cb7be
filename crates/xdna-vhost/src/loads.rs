//! Gets a load's program ready: copied out of the guest's reach, compiled, and measured.
//!
//! A compile runs beside the command queue, one at a time. Its load is tried again when it has ended.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use virtio_accel_core::{Accelerator, ArtifactFormat, BackendError, ByteSource, TargetIdentity};
use virtio_accel_device::{
    CommandProcessor, DecodedRequestBody, DeviceHealth, validate_chain_layout,
};
use virtio_accel_proto::KnownOpcode;
use vmm_sys_util::eventfd::EventFd;

use crate::chain::Chain;
use crate::frame::Request;
use crate::{Compiler, Settings, staged};

/// A paused ring cannot take a result, and not every VMM kicks a ring that it resumes.
const REMINDER_PERIOD: Duration = Duration::from_millis(10);

/// A program's bytes, which the guest can no longer change.
#[derive(Clone, PartialEq)]
pub(crate) struct Image {
    pub format: ArtifactFormat,
    pub bytes: Arc<Vec<u8>>,
}

type Made = Result<Image, BackendError>;

pub(crate) enum Readiness {
    /// It is no load, or one that the processor will refuse by itself.
    Nothing,
    Ready(Made),
    /// It must wait for a compile: its own, or an earlier one.
    Waiting,
}

pub(crate) struct Loads {
    /// Raised while a compile's result waits to be taken.
    bell: Arc<EventFd>,
    running: Option<Compile>,
    /// A guest cannot know what its graph needs until it is compiled, so it may try again with a larger
    /// charge. That should not cost another compile.
    last: Option<(TargetIdentity, Image, Made)>,
}

/// Dropping it ends the compile.
struct Compile {
    target: TargetIdentity,
    graph: Image,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    made: OnceLock<Made>,
    abandoned: AtomicBool,
}

pub(crate) fn zeros(length: u64) -> Result<Vec<u8>, BackendError> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length as usize).map_err(|_| BackendError::OutOfMemory)?;
    bytes.resize(length as usize, 0);
    Ok(bytes)
}

impl Loads {
    pub fn new(bell: Arc<EventFd>) -> Self {
        Self { bell, running: None, last: None }
    }

    /// Takes the result of a compile that has ended, and says whether none is running.
    pub fn is_idle(&mut self) -> bool {
        let Some(running) = &self.running else { return true };
        let Some(made) = running.shared.made.get() else { return false };
        self.last = Some((running.target, running.graph.clone(), made.clone()));
        self.running = None;
        true
    }

    pub fn forget_last(&mut self) {
        self.last = None;
    }

    pub fn clear(&mut self) {
        (self.running, self.last) = (None, None);
    }

    /// An unbounded charge in the request is replaced.
    pub fn prepare<A: Accelerator>(
        &mut self,
        settings: &Settings,
        processor: &CommandProcessor<A>,
        chain: &Chain,
        request: &mut Request<'_>,
    ) -> Readiness {
        if request.header().known_opcode() != Ok(KnownOpcode::LoadProgram) {
            return Readiness::Nothing;
        }
        if let Some(charge) = settings.unbounded_charge {
            request.bound_charge(charge);
        }
        let Some((target, sent)) = copy(settings, processor, chain, request) else {
            return Readiness::Nothing;
        };
        let made = match (sent, &settings.compiler) {
            (Ok(graph), Some(compiler)) if graph.format == compiler.input => match &self.last {
                Some(last) if (last.0, &last.1) == (target, &graph) => last.2.clone(),
                _ if self.running.is_some() => return Readiness::Waiting,
                _ => match Compile::start(compiler.clone(), target, graph, self.bell.clone()) {
                    Ok(compile) => {
                        (self.running, self.last) = (Some(compile), None);
                        return Readiness::Waiting;
                    }
                    Err(error) => Err(error),
                },
            },
            (sent, _) => sent,
        };
        if let Some(measure) = settings.measure.filter(|_| request.is_unbounded()) {
            // What cannot be measured is charged the least, and so is refused for its real fault.
            let bytes = made.as_ref().ok().and_then(|image| measure(image.format, &image.bytes));
            request.bound_charge(bytes.and_then(NonZeroU64::new).unwrap_or(NonZeroU64::MIN));
        }
        Readiness::Ready(made)
    }
}

/// The target and the program of a load that is worth any work.
fn copy<A: Accelerator>(
    settings: &Settings,
    processor: &CommandProcessor<A>,
    chain: &Chain,
    request: &Request<'_>,
) -> Option<(TargetIdentity, Made)> {
    let layout = validate_chain_layout(&chain.regions, settings.chain_descriptors).ok()?;
    let body = processor.decoder().decode(request, layout.writable_bytes()).ok()?.into_body();
    let DecodedRequestBody::LoadProgram { context_id, format, target, payload, resident_bytes } =
        body
    else {
        return None;
    };
    processor.state().context_record(context_id).ok()?;
    let total = processor.retained_bytes().program_resident + u128::from(resident_bytes);
    let may_fit = total <= settings.program_quota.get().into()
        || request.is_unbounded() && settings.measure.is_some();
    (may_fit && processor.health() == DeviceHealth::Running).then_some(())?;
    let made = zeros(payload.len()).and_then(|mut bytes| {
        payload.read_at(0, &mut bytes)?;
        match format {
            staged::FORMAT => staged::read(processor, context_id, &bytes),
            _ => Ok(Image { format, bytes: bytes.into() }),
        }
    });
    Some((target, made))
}

impl Compile {
    fn start(
        compiler: Compiler,
        target: TargetIdentity,
        graph: Image,
        bell: Arc<EventFd>,
    ) -> Result<Self, BackendError> {
        let compile = Self { target, graph: graph.clone(), shared: Arc::default() };
        let shared = compile.shared.clone();
        let work = move || {
            let artifact = compiler.compile(target, &graph.bytes, &shared.abandoned);
            shared.made.get_or_init(|| {
                artifact.map(|bytes| Image { format: compiler.output, bytes: bytes.into() })
            });
            while !shared.abandoned.load(Ordering::Relaxed) && bell.write(1).is_ok() {
                thread::sleep(REMINDER_PERIOD);
            }
        };
        thread::Builder::new()
            .name("compile".into())
            .spawn(work)
            .map_err(|_| BackendError::OutOfMemory)?;
        Ok(compile)
    }
}

impl Drop for Compile {
    fn drop(&mut self) {
        self.shared.abandoned.store(true, Ordering::Relaxed);
    }
}
