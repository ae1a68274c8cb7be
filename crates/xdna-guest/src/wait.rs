//! How the driver passes the time.

use core::ops::ControlFlow;

/// What the driver does while the device works. `round` counts the calls of one wait, from zero.
pub trait Wait {
    /// Whether [`Wait::response`] sleeps until the device interrupts. If not, the driver asks the
    /// device to send no interrupts.
    const INTERRUPTS: bool = false;

    /// Called while a command has no response. It may return early, and must return at once if an
    /// interrupt has come since it last returned. The driver acknowledges the interrupt.
    ///
    /// `Break` gives up: the driver stops the device, and reports
    /// [`Error::NeedsReset`](crate::Error::NeedsReset).
    fn response(&mut self, round: u64) -> ControlFlow<()>;

    /// Called between two polls of a running job: the protocol has no interrupt for its end.
    fn job(&mut self, round: u64);
}

/// Polls without rest, and never gives up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spin;

impl Wait for Spin {
    fn response(&mut self, _round: u64) -> ControlFlow<()> {
        core::hint::spin_loop();
        ControlFlow::Continue(())
    }

    fn job(&mut self, _round: u64) {
        core::hint::spin_loop();
    }
}
