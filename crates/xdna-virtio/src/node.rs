//! The character device, whose two ioctls are those of upstream virtio-accel's guest module.

#![expect(unsafe_code, reason = "an ioctl has no safe interface")]

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{Error, Link};

const EXCHANGE: u32 = 0xC020_B700;
const INFO: u32 = 0x8020_B701;
/// The most that the kernel allows.
const TIMEOUT_MILLISECONDS: u32 = 60_000;

/// The request follows it, and the response replaces that.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Exchange {
    request_bytes: u32,
    response_bytes: u32,
    timeout_ms: u32,
    flags: u32,
    reserved: [u32; 4],
}

#[derive(Debug, FromBytes, IntoBytes)]
#[repr(C)]
struct Info {
    abi: u32,
    max_request_bytes: u32,
    max_response_bytes: u32,
    protocol_major: u32,
    protocol_minor: u32,
    reserved: [u32; 3],
}

/// An open node. The last close of it resets the device.
#[derive(Debug)]
pub struct Node {
    file: File,
    info: Info,
}

/// This machine's nodes, in order.
pub fn nodes() -> Vec<PathBuf> {
    let paths = fs::read_dir("/dev").into_iter().flatten().flatten().map(|entry| entry.path());
    let number =
        |path: &Path| path.to_str()?.strip_prefix("/dev/virtio-accel")?.parse::<u32>().ok();
    let mut nodes = Vec::from_iter(paths.filter(|path| number(path).is_some()));
    nodes.sort_by_key(|path| number(path));
    nodes
}

impl Node {
    /// The kernel allows one open at a time, so if this process has the node already, it is shared.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let file = match File::options().read(true).write(true).open(path) {
                Err(busy) if busy.raw_os_error() == Some(libc::EBUSY) => {
                    already_open(path).ok_or(busy)?
                }
                opened => opened?,
            };
            let mut info = Info::new_zeroed();
            // SAFETY: this call writes one `Info`.
            unsafe { ioctl(&file, INFO, info.as_mut_bytes()) }?;
            match (info.abi, info.protocol_major) {
                (1, 1) => Ok(Self { file, info }),
                _ => {
                    Err(io::Error::other("its driver's interface or its protocol is not version 1"))
                }
            }
        };
        open().map_err(|source| Error::Open { path: path.into(), source })
    }
}

/// Python's module and the provider for ONNX Runtime are two libraries, which share no variable.
fn already_open(path: &Path) -> Option<File> {
    let (wanted, own) =
        (fs::metadata(path).ok()?.rdev(), pidfd_open(getpid(), PidfdFlags::empty()).ok()?);
    let is_it = |found: fs::Metadata| found.file_type().is_char_device() && found.rdev() == wanted;
    fs::read_dir("/proc/self/fd").ok()?.flatten().find_map(|entry| {
        // Closing a copy of any other file would drop this process's locks on it.
        fs::metadata(entry.path()).is_ok_and(is_it).then_some(())?;
        let number = entry.file_name().to_str()?.parse().ok()?;
        let file = File::from(pidfd_getfd(&own, number, PidfdGetfdFlags::empty()).ok()?);
        file.metadata().is_ok_and(is_it).then_some(file)
    })
}

/// # Safety
///
/// `argument` must hold all that the call reads or writes.
unsafe fn ioctl(file: &File, number: u32, argument: &mut [u8]) -> io::Result<()> {
    // SAFETY: the caller's promise.
    match unsafe { libc::ioctl(file.as_raw_fd(), number as libc::Ioctl, argument.as_mut_ptr()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

impl Link for Node {
    fn frame_bytes(&self) -> usize {
        self.info.max_request_bytes.min(self.info.max_response_bytes) as usize
    }

    fn exchange(&self, request: &[&[u8]], response_bytes: usize) -> io::Result<Vec<u8>> {
        const HEADER: usize = size_of::<Exchange>();
        let request_bytes: usize = request.iter().map(|part| part.len()).sum();
        let header = Exchange {
            request_bytes: request_bytes.try_into().map_err(io::Error::other)?,
            response_bytes: response_bytes.try_into().map_err(io::Error::other)?,
            timeout_ms: TIMEOUT_MILLISECONDS,
            ..Exchange::default()
        };
        let mut bytes = [&[header.as_bytes()], request].concat().concat();
        bytes.resize(HEADER + request_bytes.max(response_bytes), 0);
        // SAFETY: the header is followed by as many bytes as either of its lengths says.
        unsafe { ioctl(&self.file, EXCHANGE, &mut bytes) }?;
        let used = Exchange::read_from_io(&bytes[..])?.response_bytes as usize;
        bytes.truncate(HEADER + used);
        bytes.drain(..HEADER);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    #[test]
    fn the_ioctls_are_the_pinned_ones() {
        let layout: serde_json::Value =
            serde_json::from_str(include_str!("../../../layout.json")).unwrap();
        macro_rules! described {
            ($number:expr, $type:ty: $($field:ident)*) => {
                serde_json::json!({
                    "number": format!("{:#010X}", $number),
                    "size": size_of::<$type>(),
                    "offsets": { $(stringify!($field): offset_of!($type, $field)),* },
                })
            };
        }
        let pinned = &layout["guest_ioctls"];
        assert_eq!(
            pinned["va_exchange"],
            described!(EXCHANGE, Exchange: request_bytes response_bytes timeout_ms flags reserved)
        );
        assert_eq!(
            pinned["va_info"],
            described!(INFO, Info: abi max_request_bytes max_response_bytes protocol_major protocol_minor reserved)
        );
    }
}
