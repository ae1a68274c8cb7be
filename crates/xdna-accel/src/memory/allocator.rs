//! The system's allocator, which can end the process in good order when it fails.

#![expect(unsafe_code, reason = "stable Rust has no safe hook for a failed allocation")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::sync::OnceLock;

/// The end of the message. It is written beforehand, since by then nothing can be allocated.
static ADVICE: OnceLock<String> = OnceLock::new();

/// Each with the action that ours replaced.
static FATAL_SIGNALS: [(libc::c_int, OnceLock<libc::sigaction>); 2] =
    [(libc::SIGABRT, OnceLock::new()), (libc::SIGSEGV, OnceLock::new())];

#[global_allocator]
static ALLOCATOR: Exiting = Exiting;

struct Exiting;

// SAFETY: each method passes its arguments to `System`, and returns its result or does not return.
unsafe impl GlobalAlloc for Exiting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller has met the same contract.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller has met the same contract.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller has met the same contract, and the block came from `System`.
        granted(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller has met the same contract, and the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn granted(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        exit(format_args!("{} KiB more", bytes.div_ceil(1024)));
    }
    block
}

/// Whether a block of this size could be allocated now.
pub(super) fn can_have(bytes: usize) -> bool {
    let Ok(layout) = Layout::from_size_align(bytes.max(1), 1) else { return false };
    // SAFETY: the size is not zero, and the block is freed with the layout that it was given.
    unsafe {
        let block = std::hint::black_box(System.alloc(layout));
        if !block.is_null() {
            System.dealloc(block, layout);
        }
        !block.is_null()
    }
}

/// Makes every later failure end the process, with `advice` after the cause.
pub(super) fn exit_when_exhausted(advice: String) {
    ADVICE.get_or_init(|| advice);
    for (signal, before) in &FATAL_SIGNALS {
        // SAFETY: zeros are a valid action, and the handler allocates nothing and takes no lock.
        before.get_or_init(|| unsafe {
            let [mut action, mut before]: [libc::sigaction; 2] = std::mem::zeroed();
            action.sa_sigaction = on_fatal_signal as *const () as libc::sighandler_t;
            action.sa_flags = libc::SA_ONSTACK;
            libc::sigaction(*signal, &action, &mut before);
            before
        });
    }
}

/// MLIR allocates for itself. When it cannot, it aborts, or writes through the null pointer. With
/// memory to spare, a signal takes its usual course.
extern "C" fn on_fatal_signal(signal: libc::c_int) {
    if io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM) || is_nearly_full() {
        exit(format_args!("more"));
    }
    let before = FATAL_SIGNALS.iter().find(|each| each.0 == signal).and_then(|each| each.1.get());
    // SAFETY: these calls are safe in a signal handler, and the action is one that was in force.
    unsafe {
        match before {
            Some(before) => _ = libc::sigaction(signal, before, std::ptr::null_mut()),
            None => _ = libc::signal(signal, libc::SIG_DFL),
        }
        // A fault happens again by itself.
        if signal == libc::SIGABRT {
            libc::raise(signal);
        }
    }
}

/// Asks the kernel, since the signal may have come from inside `malloc`.
fn is_nearly_full() -> bool {
    const BYTES: usize = 32 << 20;
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping at an address of the kernel's choice touches nothing.
    unsafe { libc::mmap(std::ptr::null_mut(), BYTES, access, flags, -1, 0) == libc::MAP_FAILED }
}

/// It returns only if nobody has asked for an exit.
#[cold]
fn exit(wanted: std::fmt::Arguments) {
    let Some(advice) = ADVICE.get() else { return };
    let mut line = io::Cursor::new([0; 512]);
    let _ = write!(line, "error: out of memory: the command needs {wanted}{advice}");
    // SAFETY: the cursor's position lies within its array.
    unsafe {
        libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize);
        libc::_exit(1);
    }
}
