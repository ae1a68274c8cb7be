//! What can go wrong, each with its cause and its remedy.

use std::io;
use std::path::PathBuf;

/// A failure of the device, of its driver, or of a command.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This machine has no XDNA2 NPU.
    #[error(
        "no NPU: this machine has no PCI device 1022:17f0. The simulator runs the same bytes (`--device sim`)"
    )]
    NoNpu,
    /// The system calls were left out of this build.
    #[error(
        "no NPU support in this build. Build on x86-64 Linux without VIRTIO_ACCEL_XDNA=0, or use the simulator (`--device sim`)"
    )]
    NotBuilt,
    /// The NPU is there, and the kernel has no driver for it.
    #[error(
        "the NPU at {0} has no driver. Run `modprobe amdxdna`; Linux 7.0 or later is the supported baseline"
    )]
    NoDriver(String),
    /// The driver is loaded, and did not bring the NPU up.
    #[error(
        "amdxdna is loaded but made no node for the NPU at {0}: usually the firmware is missing, or too new for \
         the driver (kernels before 7.0 refuse firmware 1.1.2). Use Linux 7.0 or later with current \
         linux-firmware; `dmesg | grep -i amdxdna` has the reason"
    )]
    NoNode(String),
    /// The node could not be opened.
    #[error("cannot open {}: {source}. {}", path.display(), open_remedy(source))]
    Open {
        /// The device node.
        path: PathBuf,
        /// What the kernel answered.
        source: io::Error,
    },
    /// The array is not the one that our programs are built for.
    #[error(
        "the driver reports {columns} columns of {core_rows} cores; XDNA2 programs need 8 columns of 4"
    )]
    Geometry {
        /// Columns reported.
        columns: u16,
        /// Cores in each column.
        core_rows: u16,
    },
    /// A system call failed.
    #[error("{call} failed: {source}. {}", call_remedy(call, source))]
    Call {
        /// The ioctl's name, or `mmap`.
        call: &'static str,
        /// What the kernel answered.
        source: io::Error,
    },
    /// The first command of a hardware context, which does nothing, failed.
    #[error(
        "the NPU refused its first command, a no-op ({0}): driver and firmware do not match. Use Linux 7.0 or \
         later with firmware 1.1.2, both from one source; `dmesg | grep -i amdxdna` has the reason"
    )]
    FirstCommand(Box<Error>),
    /// A copy by DMA alone completed, and left other bytes than it was given.
    #[error(
        "the NPU completed a copy and left the wrong bytes, so no result can be trusted. Use Linux 7.0 or \
         later with firmware 1.1.2, both from one source, and report what `selftest` writes"
    )]
    WrongCopy,
    /// The driver stopped a command at its job timeout.
    #[error(
        "the command hung, or outlasted the driver's job timeout (amdxdna's `tdr_timeout_ms`), and its outputs are not valid{}",
        suffix(.0)
    )]
    TimedOut(Option<String>),
    /// A command ended in any other state than completed.
    #[error("the command ended as {state}; its outputs are not valid{}", suffix(detail))]
    Command {
        /// The packet's state, in words.
        state: &'static str,
        /// The simulator's account.
        detail: Option<String>,
    },
    /// It is unknown whether the device has stopped. Its buffers are never freed.
    #[error("the NPU is lost: {0}. Open the device again; if that fails, reload amdxdna or reboot")]
    Lost(String),
    /// A command is using the buffer.
    #[error("a command is still using the buffer")]
    Busy,
    /// Two bindings share bytes that one of them writes.
    #[error("slots {0} and {1} overlap, and one of them is an output")]
    Overlap(usize, usize),
    /// A range or a list of bindings does not fit.
    #[error("{0}")]
    Misfit(String),
    /// An input has a value that the program cannot run with. Nothing has run.
    #[error(transparent)]
    Input(#[from] xdna_array::artifact::BadInput),
}

impl Error {
    /// The kernel's error number, if the failure has one.
    pub fn errno(&self) -> Option<i32> {
        match self {
            Self::Open { source, .. } | Self::Call { source, .. } => source.raw_os_error(),
            _ => None,
        }
    }

    /// Whether memory ran out.
    pub fn is_out_of_memory(&self) -> bool {
        match self {
            Self::Call { call, source } => ran_out(call, source),
            Self::Open { source, .. } => ran_out("open", source),
            _ => false,
        }
    }
}

/// A driver whose heap can grow answers `EAGAIN` when it is full, and a context takes blocks of it too
/// (documented: `amdxdna_gem.c` in Linux 7.2).
fn ran_out(call: &str, error: &io::Error) -> bool {
    matches!(
        (call, error.raw_os_error()),
        (_, Some(libc::ENOMEM | libc::ENOSPC))
            | ("AMDXDNA_CREATE_BO" | "AMDXDNA_CREATE_HWCTX", Some(libc::EAGAIN))
    )
}

fn suffix(detail: &Option<String>) -> String {
    detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
}

fn open_remedy(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            "You may not use the node. Join the group that owns it (`usermod -aG render $USER`) and log in again"
        }
        Some(libc::ENODEV | libc::EINVAL) => {
            "The driver could not bind this process to the IOMMU. Enable the IOMMU in the firmware set-up, and \
             remove `amd_iommu=off` from the kernel command line"
        }
        Some(libc::EOPNOTSUPP) => {
            "The IOMMU offers the NPU no shared virtual addressing. Use a kernel with CONFIG_IOMMU_SVA, on the \
             host and not in a virtual machine"
        }
        Some(libc::ENOENT) => {
            "The kernel has the node and /dev does not. In a container, pass it in with `--device`"
        }
        _ => "`dmesg | grep -i amdxdna` may have the reason",
    }
}

fn call_remedy(call: &str, error: &io::Error) -> &'static str {
    match (call, error.raw_os_error()) {
        ("mmap", Some(libc::EAGAIN)) => {
            "The locked-memory limit is too low for the 64 MiB heap and the buffers. Raise it (`ulimit -l`, or \
             LimitMEMLOCK= in a systemd unit)"
        }
        ("AMDXDNA_CREATE_HWCTX", Some(libc::EINVAL | libc::ENOENT | libc::EBUSY)) => {
            "Either all 16 hardware contexts are taken (close another NPU program), or firmware refused the heap, \
             which must be mapped on a 64 MiB boundary (`dmesg` then shows status 0x4000003)"
        }
        ("AMDXDNA_EXEC_CMD", Some(libc::EINVAL)) => {
            "Before Linux 7.0, starting a child process destroys its parent's hardware contexts. The next job gets \
             a new one; `dmesg | grep -i amdxdna` may have another reason"
        }
        _ if ran_out(call, error) => "Memory ran out. Free buffers or programs",
        (_, Some(libc::ENOTTY)) => "The node is not amdxdna's",
        _ => "`dmesg | grep -i amdxdna` may have the reason",
    }
}
