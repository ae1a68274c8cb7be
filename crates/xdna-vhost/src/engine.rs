//! Owns the accelerator and the guest's objects, from one reset to the next.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use virtio_accel_core::Accelerator;
use virtio_accel_device::{
    CommandOutcome, CommandProcessor, ObjectNamespace, ResetDisposition, ResourcePolicy,
    ResponseWriter,
};
use virtio_accel_proto::{HARD_MAX_RESPONSE_BYTES, StatusCode};
use vm_memory::GuestMemoryMmap;

use crate::chain::Chain;
use crate::frame::{Half, Request};
use crate::guarded::Guarded;
use crate::settings::wire_config;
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
    /// Runs the command in a chain, and returns how many bytes of response were written.
    fn execute(&mut self, memory: &GuestMemoryMmap, chain: &Chain) -> u32;
    /// Releases every object, and makes its ID stale.
    fn reset(&mut self, next: Next);
}

pub(crate) struct Engine<A: Accelerator, F> {
    open: F,
    settings: Settings,
    abandoned: Arc<AtomicBool>,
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
    pub fn new(open: F, settings: Settings, abandoned: Arc<AtomicBool>) -> Result<Self, OpenError> {
        let namespace = FIRST_NAMESPACE;
        let mut engine = Self {
            open,
            settings,
            abandoned,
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
        let accelerator =
            Guarded::new((self.open)()?, self.settings.clone(), self.abandoned.clone());
        let processor = CommandProcessor::new(accelerator, &wire_config(), self.namespace, policy)
            .map_err(|error| format!("the accelerator does not fit the protocol: {error:?}"))?;
        (self.processor, self.used) = (Some(processor), false);
        Ok(())
    }

    /// Calls `work` on the processor, and discards both it and the accelerator if that panics.
    fn with_processor<T>(
        &mut self,
        work: impl FnOnce(&mut CommandProcessor<Guarded<A>>) -> T,
    ) -> Option<T> {
        let processor = self.processor.as_mut()?;
        let result = catch_unwind(AssertUnwindSafe(|| work(processor))).ok();
        if result.is_none() {
            log::error!("the accelerator panicked, and is discarded");
            self.processor = None;
        }
        result
    }
}

impl<A: Accelerator, F: FnMut() -> Result<A, OpenError>> Commands for Engine<A, F>
where
    Self: Send,
{
    fn execute(&mut self, memory: &GuestMemoryMmap, chain: &Chain) -> u32 {
        (self.touched, self.used) = (true, true);
        let Ok(mut request) = Request::new(memory, chain) else {
            log::warn!("a chain was returned unused: its request cannot be read");
            return 0;
        };
        if let Some(charge) = self.settings.unbounded_charge {
            request.bound_charge(charge);
        }
        let mut response = Half::response(memory, chain);
        let used = self.with_processor(|processor| {
            match processor.process(&chain.regions, &request, &mut response) {
                Ok(CommandOutcome::Response { status, used, .. }) => {
                    if !status.is_success() {
                        log::warn!("{}", refusal::explain(processor, &request, status));
                    }
                    return used;
                }
                Ok(CommandOutcome::Unusable(frame)) => {
                    log::warn!("a chain was returned unused: {}", refusal::unusable(frame));
                }
                Err(error) => log::error!("a response could not be written: {error:?}"),
            }
            0
        });
        used.unwrap_or_else(|| {
            let id = request.header().request_id.get();
            log::warn!("request {id} refused: there is no accelerator until the guest resets");
            ResponseWriter::new(&mut response, HARD_MAX_RESPONSE_BYTES)
                .write_empty(StatusCode::DEVICE_LOST, id)
                .unwrap_or(0)
        })
    }

    fn reset(&mut self, next: Next) {
        let replace = next == Next::AnotherGuest && self.used;
        if !std::mem::take(&mut self.touched) && !replace && self.processor.is_some() {
            return;
        }
        // After 65,535 resets an old ID can name a new object, but only one of the same guest's.
        let namespace = ObjectNamespace::new(self.namespace.get().wrapping_add(1));
        let namespace = namespace.unwrap_or(FIRST_NAMESPACE);
        self.namespace = namespace;
        match self.with_processor(|processor| processor.reset(namespace)) {
            Some(Ok(report)) if report.disposition == ResetDisposition::BackendReusable => {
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
