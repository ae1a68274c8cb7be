//! Whether a machine will give large buffers 2 MiB pages, and how to make it.

use std::path::Path;

use crate::Buffer;
use crate::host::read;

const SETTINGS: &str = "sys/kernel/mm/transparent_hugepage";
/// The capability that lifts the memlock limit (documented: Linux's `capability.h`).
const CAP_IPC_LOCK: u32 = 14;
/// The first Linux whose driver takes a process's own memory (documented: `amdxdna_ubuf.c`).
const FIRST_KERNEL: [u32; 2] = [6, 18];
const RAISE_MEMLOCK: &str = "raise it with `ulimit -l unlimited`, in /etc/security/limits.conf, or \
                             with LimitMEMLOCK=infinity in a systemd unit";

/// The value on a line of this process's status.
fn status(root: &Path, name: &str) -> Option<String> {
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned());
    read(root.join("proc/self/status"))?.lines().find_map(value)
}

/// Why Linux would not give this process transparent huge pages, with the remedy.
pub(crate) fn why_off(root: &Path) -> Option<String> {
    // Since Linux 6.8 each size has a setting of its own, which may defer to the general one.
    let setting = ["hugepages-2048kB/enabled", "enabled"].into_iter().find_map(|name| {
        let text = read(root.join(SETTINGS).join(name))?;
        (!text.contains("[inherit]")).then_some((name, text))
    });
    match setting {
        None => Some("use a kernel with CONFIG_TRANSPARENT_HUGEPAGE".into()),
        Some((name, text)) if text.contains("[never]") => {
            Some(format!("turn transparent huge pages on: `echo madvise > /{SETTINGS}/{name}`"))
        }
        Some(_) if status(root, "THP_enabled").is_some_and(|enabled| enabled == "0") => {
            Some("start this process from one that has not set PR_SET_THP_DISABLE".into())
        }
        Some(_) => None,
    }
}

/// Says which pages large buffers will get. `memlock` is the limit in bytes, if there is one.
pub(crate) fn forecast(root: &Path, kernel: &str, memlock: Option<u64>) -> String {
    let capabilities = status(root, "CapEff").and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    let memlock = memlock.filter(|_| capabilities.unwrap_or(0) >> CAP_IPC_LOCK & 1 == 0);
    let numbers = kernel.split(|letter: char| !letter.is_ascii_digit());
    let version: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();

    let mut remedies = Vec::from_iter(why_off(root));
    if !version.is_empty() && version[..] < FIRST_KERNEL[..] {
        remedies.push("update Linux, whose driver cannot use them before 6.18".into());
    }
    if memlock.is_some_and(|limit| limit < Buffer::LARGE_BYTES) {
        remedies.push(format!("they count against memlock, so {RAISE_MEMLOCK}"));
    }
    match memlock {
        _ if !remedies.is_empty() => {
            format!("4 KiB, which slows strided transfers. For 2 MiB, {}", remedies.join("; "))
        }
        Some(limit) => format!(
            "2 MiB for the first {} MiB of large buffers, then 4 KiB. Memlock is that limit: {RAISE_MEMLOCK}",
            limit >> 20
        ),
        None => "2 MiB for buffers of 1 MiB or more".into(),
    }
}
