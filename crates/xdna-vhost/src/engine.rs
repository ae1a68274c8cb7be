//! Owns the accelerator and the guest's objects, from one reset to the next.

use std::collections::VecDeque;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use virtio_accel_core::{Accelerator, BackendError, ByteSource};
use virtio_accel_device::{
    CommandOutcome, CommandProcessor, ObjectNamespace, ResetDisposition, ResourcePolicy,
    ResponseWriter,
};
use virtio_accel_proto::{HARD_MAX_RESPONSE_BYTES, StatusCode};
use vm_memory::GuestMemoryMmap;
use vmm_sys_util::eventfd::EventFd;

use crate::chain::Chain;
use crate::connection::MAX_QUEUE_SIZE;
use crate::frame::{Half, Request};
use crate::guarded::Guarded;
use crate::loads::{Loads, Readiness};
use crate::{Settings, refusal};

pub(crate) type OpenError = Box<dyn Error + Send + Sync>;

/// Who uses the device after a reset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    SameGuest,
    /// Gets a new accelerator: a hardware context may hold what the last guest left in it.
    AnotherGuest,
}

/// An [`Engine`] with its accelerator's type erased.
pub(crate) trait Commands: Send {
    /// Runs the command in a chain, and returns how many bytes of response were written. A load that waits
    /// for a compile is kept instead.
    fn execute(&mut self, memory: &GuestMemoryMmap, chain: Chain) -> Option<u32>;
    /// The head and the bytes of response of a kept chain that could now be run.
    fn resume(&mut self, memory: &GuestMemoryMmap) -> Option<(u16, u32)>;
    /// Releases every object, makes its ID stale, and forgets every kept chain.
    fn reset(&mut self, next: Next);
}

pub(crate) struct Engine<A: Accelerator, F> {
    open: F,
    settings: Settings,
    loads: Loads,
    waiting: VecDeque<Chain>,
    /// `None` once the accelerator has panicked or failed to open again, until the next reset.
    processor: Option<CommandProcessor<Guarded<A>>>,
    namespace: ObjectNamespace,
    /// Drivers reset a device several times as they start, which need not use up namespaces.
    touched: bool,
    /// Whether the accelerator has had a command since it was opened.
    used: bool,
}

const FIRST_NAMESPACE: ObjectNamespace = ObjectNamespace::new(1).unwrap();

impl<A: Accelerator, F: FnMut() -> Result<A, OpenError>> Engine<A, F> {
    pub fn new(open: F, settings: Settings, bell: Arc<EventFd>) -> Result<Self, OpenError> {
        let namespace = FIRST_NAMESPACE;
        let mut engine = Self {
            open,
            settings,
            loads: Loads::new(bell),
            waiting: VecDeque::new(),
            processor: None,
            namespace,
            touched: false,
            used: false,
        };
        engine.open()?;
        Ok(engine)
    }

    fn open(&mut self) -> Result<(), OpenError> {
        let Settings { buffer_quota, program_quota, .. } = self.settings;
        let policy = ResourcePolicy::new(buffer_quota.get(), program_quota.get())
            .ok_or("a quota is zero")?;
        let accelerator = Guarded::new((self.open)()?, buffer_quota.get());
        let processor = CommandProcessor::new(
            accelerator,
            &self.settings.wire_config(),
            self.namespace,
            policy,
        )
        .map_err(|error| format!("the accelerator does not fit the protocol: {error:?}"))?;
        (self.processor, self.used) = (Some(processor), false);
        Ok(())
    }

    /// Calls `work` on the processor, and discards both it and the accelerator if that panics.
    fn with_processor<T>(
        &mut self,
        work: impl FnOnce(&mut CommandProcessor<Guarded<A>>, &mut Loads, &Settings) -> T,
    ) -> Option<T> {
        let processor = self.processor.as_mut()?;
        let result =
            catch_unwind(AssertUnwindSafe(|| work(processor, &mut self.loads, &self.settings)))
                .ok();
        if result.is_none() {
            log::error!("the accelerator panicked, and is discarded");
            self.processor = None;
        }
        result
    }

    /// `None` if the chain must wait.
    fn attempt(&mut self, memory: &GuestMemoryMmap, chain: &Chain) -> Option<u32> {
        let Ok(mut request) = Request::new(memory, chain) else {
            log::warn!("a chain was returned unused: its request cannot be read");
            return Some(0);
        };
        // Only a driver that offers one chain twice can have more waiting than its queue holds.
        let (mut response, may_wait) =
            (Half::response(memory, chain), self.waiting.len() < MAX_QUEUE_SIZE);
        let used = self.with_processor(|processor, loads, settings| {
            let program = match loads.prepare(settings, processor, chain, &mut request) {
                Readiness::Nothing => None,
                Readiness::Ready(program) => Some(program),
                Readiness::Waiting if may_wait => return None,
                Readiness::Waiting => Some(Err(BackendError::Busy)),
            };
            let is_load = program.is_some();
            processor.accelerator().program.replace(program);
            let outcome = processor.process(&chain.regions, &request, &mut response);
            processor.accelerator().program.take();
            match outcome {
                Ok(CommandOutcome::Response { status, used, .. }) => {
                    log::debug!(
                        "opcode {:#06x}: {} bytes in, {used} out",
                        request.header().opcode,
                        request.len()
                    );
                    if !status.is_success() {
                        log::warn!("{}", refusal::explain(processor, &request, status));
                    }
                    if is_load && status != StatusCode::RESOURCE_LIMIT {
                        loads.forget_last();
                    }
                    return Some(used);
                }
                Ok(CommandOutcome::Unusable(frame)) => {
                    log::warn!("a chain was returned unused: {}", refusal::unusable(frame));
                }
                Err(error) => log::error!("a response could not be written: {error:?}"),
            }
            Some(0)
        });
        used.unwrap_or_else(|| {
            let id = request.header().request_id.get();
            log::warn!("request {id} refused: there is no accelerator until the guest resets");
            let mut writer = ResponseWriter::new(&mut response, HARD_MAX_RESPONSE_BYTES);
            Some(writer.write_empty(StatusCode::DEVICE_LOST, id).unwrap_or(0))
        })
    }
}

impl<A: Accelerator, F: FnMut() -> Result<A, OpenError>> Commands for Engine<A, F>
where
    Self: Send,
{
    fn execute(&mut self, memory: &GuestMemoryMmap, chain: Chain) -> Option<u32> {
        (self.touched, self.used) = (true, true);
        let used = self.attempt(memory, &chain);
        if used.is_none() {
            self.waiting.push_back(chain);
        }
        used
    }

    fn resume(&mut self, memory: &GuestMemoryMmap) -> Option<(u16, u32)> {
        let is_idle = self.loads.is_idle();
        let chain = self.waiting.pop_front_if(|_| is_idle)?;
        let answer = self.attempt(memory, &chain).map(|used| (chain.head, used));
        if answer.is_none() {
            self.waiting.push_front(chain);
        }
        answer
    }

    fn reset(&mut self, next: Next) {
        self.loads.clear();
        self.waiting.clear();
        let replace = next == Next::AnotherGuest && self.used;
        if !std::mem::take(&mut self.touched) && !replace && self.processor.is_some() {
            return;
        }
        // After 65,535 resets an old ID can name a new object, but only one of the same guest's.
        let namespace = ObjectNamespace::new(self.namespace.get().wrapping_add(1));
        let namespace = namespace.unwrap_or(FIRST_NAMESPACE);
        self.namespace = namespace;
        match self.with_processor(|processor, _, settings| {
            let report = processor.reset(namespace);
            (report, settings.jobs_outlive_events && processor.accelerator().may_be_busy.get())
        }) {
            Some((Ok(report), false))
                if report.disposition == ResetDisposition::BackendReusable =>
            {
                log::info!("reset: {} objects released", report.released.total());
                if !replace {
                    return;
                }
            }
            Some(_) => log::info!("reset: the accelerator is busy or lost, and is opened anew"),
            None => {}
        }
        // The old accelerator goes first, so that resets cannot pile up jobs beyond the quota.
        self.processor = None;
        if let Err(error) = self.open() {
            log::error!("cannot open the accelerator: {error}");
        }
    }
}
