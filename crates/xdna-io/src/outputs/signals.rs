//! Puts off the signals that end a process, so that it can finish its writes or undo them first.

#![expect(unsafe_code, reason = "the signal mask has no safe interface in the standard library")]

use std::{mem, ptr};

/// While this lives, the signals wait, unless another thread takes them.
pub(super) struct HeldSignals {
    before: libc::sigset_t,
}

impl HeldSignals {
    pub(super) fn hold() -> Self {
        // SAFETY: a set is plain integers, and each pointer is to a set that outlives its call.
        unsafe {
            let (mut held, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigemptyset(&mut held);
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGXFSZ] {
                libc::sigaddset(&mut held, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut before);
            Self { before }
        }
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        // SAFETY: the set is one that the same call filled, and the last argument may be null.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, ptr::null_mut()) };
    }
}
