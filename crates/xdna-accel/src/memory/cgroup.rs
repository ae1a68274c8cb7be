//! The memory that this process's cgroups will still give it.
//!
//! The files are those of Linux's `Documentation/admin-guide/cgroup-v2.rst` and
//! `cgroup-v1/memory.rst`.

use std::fs;
use std::path::Path;

/// For page tables, stacks and the pages of code, which no allocation counts.
const RESERVE_BYTES: u64 = 16 << 20;
/// Version 1 spells "no limit" as a number near 2^63.
const UNLIMITED_BYTES: u64 = 1 << 60;

/// The names in one version of the interface.
struct Version {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` for cached files, which the kernel drops before it kills.
    cached: [&'static str; 2],
}

const V1: Version = Version {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cached: ["total_active_file", "total_inactive_file"],
};
const V2: Version = Version {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    cached: ["active_file", "inactive_file"],
};

/// The least that is left under any limit, in the file system at `root`. Swap does not count.
pub(super) fn room(root: &Path) -> Option<u64> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let rooms = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let version = match controllers {
            "" => V2,
            _ if controllers.split(',').any(|name| name == "memory") => V1,
            _ => return None,
        };
        // A container may see its own group at the mount, under a path that is the host's.
        let folders = Path::new(group).ancestors().map(|up| root.join(version.mount).join(up));
        folders.filter_map(|folder| version.room(&folder)).min()
    });
    rooms.min()
}

impl Version {
    fn room(&self, folder: &Path) -> Option<u64> {
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        let number = |text: &str| text.trim().parse::<u64>().ok();
        let limit = number(&read(self.limit)?).filter(|&limit| limit < UNLIMITED_BYTES)?;
        let usage = read(self.usage).and_then(|text| number(&text)).unwrap_or(0);
        let statistics = read("memory.stat").unwrap_or_default();
        let lines = statistics.lines().filter_map(|line| line.split_once(' '));
        let cached = lines.filter(|(key, _)| self.cached.contains(key));
        let cached: u64 = cached.filter_map(|(_, bytes)| number(bytes)).sum();
        // Linux takes a limit of 0 on data to mean none.
        Some(limit.saturating_sub(usage.saturating_sub(cached) + RESERVE_BYTES).max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The room in MiB, on a machine that has these files. `@` stands for a number of MiB.
    fn room_with(membership: &str, files: &[(&str, &str, u64)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("proc/self/cgroup", membership);
        for (name, text, size) in files {
            write(&format!("sys/fs/cgroup/{name}"), &text.replace('@', &(size << 20).to_string()));
        }
        room(root.path()).map(|bytes| (bytes + RESERVE_BYTES) >> 20)
    }

    #[test]
    fn the_tightest_ancestor_decides_and_cached_files_are_free() {
        let files = [
            ("a/b/c/memory.max", "max\n", 0),
            ("a/b/memory.max", "@\n", 800),
            ("a/memory.max", "@\n", 1000),
            ("a/memory.current", "@\n", 700),
            ("a/memory.stat", "anon @\ninactive_file @\nactive_file @\n", 100),
        ];
        assert_eq!(room_with("0::/a/b/c\n", &files), Some(500));
        assert_eq!(room_with("0::/elsewhere\n", &files), None);
    }

    #[test]
    fn version_1_is_read_inside_a_container_too() {
        let membership = "5:cpu:/x\n4:memory:/docker/1234\n0::/\n";
        let limit = |text, size| [("memory/memory.limit_in_bytes", text, size)];
        assert_eq!(room_with(membership, &limit("@\n", 300)), Some(300));
        assert_eq!(room_with(membership, &limit("9223372036854771712\n", 0)), None);
    }
}
