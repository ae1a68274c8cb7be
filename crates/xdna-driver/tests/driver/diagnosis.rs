//! Each way that a machine's NPU is unusable gets its own cause and remedy.

use std::fs;

use tempfile::TempDir;
use xdna_driver::{Device, Diagnosis, Host, Mishap, SimulatedNode, SimulatorOptions};

const NPU: &str = "sys/bus/pci/devices/0000:c5:00.1";

/// A Strix Halo laptop, without the files whose paths contain `missing`.
fn laptop(missing: &[&str]) -> TempDir {
    let root = TempDir::new().unwrap();
    let npu = [
        ("vendor", "0x1022"),
        ("device", "0x17f0"),
        ("revision", "0x11"),
        ("iommu_group/type", "identity"),
        ("accel/accel3/dev", "261:3"),
    ];
    let rest = [
        ("sys/bus/pci/devices/0000:00:00.0/vendor", "0x1022"),
        ("sys/bus/pci/devices/0000:00:00.0/device", "0x1507"),
        ("sys/module/amdxdna/refcnt", "0"),
        ("dev/accel/accel3", ""),
        ("lib/firmware/amdnpu/17f0_11/npu_7.sbin", ""),
        ("proc/sys/kernel/osrelease", "7.0.0"),
        (
            "proc/self/limits",
            "Max open files 1024 4096 files\nMax locked memory         8388608              8388608              bytes",
        ),
    ];
    let files = npu
        .map(|(name, text)| (format!("{NPU}/{name}"), text))
        .into_iter()
        .chain(rest.map(|(name, text)| (name.into(), text)));
    for (name, text) in files.filter(|(name, _)| !missing.iter().any(|part| name.contains(part))) {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    root
}

fn examine(missing: &[&str], mishap: Option<Mishap>) -> Diagnosis {
    let node = SimulatedNode::new(SimulatorOptions::default());
    mishap.inspect(|&mishap| node.inject(mishap));
    Host::at(laptop(missing).path()).examine_with(|path| {
        assert!(path.ends_with("dev/accel/accel3"));
        Device::simulated(&node)
    })
}

#[test]
fn a_working_machine_with_8_mib_of_memlock_is_described() {
    let diagnosis = examine(&[], None);
    let text = diagnosis.to_string();
    diagnosis.verdict.unwrap();
    for finding in [
        "17f0 at 0000:c5:00.1",
        "0x11 (Strix Halo)",
        "npu_7.sbin",
        "on (identity)",
        "loaded, Linux 7.0.0",
        "8192 KiB",
        "has mode",
        "1.1.2.65",
        "completed",
        "copied its bytes",
        "reported to reset",
    ] {
        assert!(text.contains(finding), "no {finding} in\n{text}");
    }
}

#[test]
fn a_driver_without_the_optional_queries_still_works() {
    let diagnosis = examine(&[], Some(Mishap::OldDriver));
    assert!(diagnosis.verdict.is_ok() && diagnosis.to_string().contains("too old to tell"));
}

#[test]
fn each_failure_has_its_own_cause_and_remedy() {
    let fails = |call, errno| Some(Mishap::CallFails(call, errno));
    let cases: [(&[&str], _, _, _); 14] = [
        (&[NPU], None, "no NPU", "--device sim"),
        (&["/accel", "amdxdna"], None, "has no driver", "modprobe amdxdna"),
        (&["/accel"], None, "firmware is missing, or too new", "Linux 7.0 or later"),
        (&[], fails("open", libc::EACCES), "may not use the node", "usermod -aG render"),
        (&[], fails("open", libc::ENODEV), "could not bind", "Enable the IOMMU"),
        (&[], fails("open", libc::EOPNOTSUPP), "no shared virtual addressing", "CONFIG_IOMMU_SVA"),
        (&[], fails("open", libc::ENOENT), "/dev does not", "--device"),
        (&[], fails("mmap", libc::EAGAIN), "locked-memory limit", "ulimit -l"),
        (&[], Some(Mishap::ContextsTaken(16)), "16 hardware contexts", "close another NPU program"),
        (&[], Some(Mishap::CommandAborts(0)), "driver and firmware do not match", "firmware 1.1.2"),
        (&[], fails("AMDXDNA_CREATE_BO", libc::EAGAIN), "Memory ran out", "Free buffers"),
        (&[], fails("AMDXDNA_CREATE_BO", libc::ENOSPC), "Memory ran out", "Free buffers"),
        (&[], Some(Mishap::CommandsDoNothing), "left the wrong bytes", "selftest"),
        (&[], Some(Mishap::CommandHangs(1)), "job timeout", "tdr_timeout_ms"),
    ];
    for (missing, mishap, cause, remedy) in cases {
        let message = examine(missing, mishap).verdict.unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains(remedy), "{cause}: {message}");
    }
    assert!(!examine(&["revision"], None).to_string().contains("reported to reset"));
    assert!(examine(&["iommu"], None).to_string().contains("off, and the driver needs it"));
}

#[test]
fn the_real_node_is_opened_exactly_when_it_is_compiled() {
    let message = Host::at(laptop(&[]).path()).examine().verdict.unwrap_err().to_string();
    let expected =
        if cfg!(va_xdna) { "The node is not amdxdna's" } else { "no NPU support in this build" };
    assert!(message.contains(expected), "{message}");
}

#[test]
fn the_pages_that_a_machine_will_get_are_named_with_their_remedies() {
    const SETTING: &str = "sys/kernel/mm/transparent_hugepage/enabled";
    const OWN_SETTING: &str = "sys/kernel/mm/transparent_hugepage/hugepages-2048kB/enabled";
    let cases: [(_, _, &[&str]); 9] = [
        (
            OWN_SETTING,
            "always [inherit] madvise never",
            &["2 MiB for the first 8 MiB", "ulimit -l"],
        ),
        ("proc/self/limits", "Max locked memory unlimited unlimited bytes", &["2 MiB for buffers"]),
        ("proc/self/status", "CapEff:\t0000000000004000", &["2 MiB for buffers"]),
        ("proc/self/limits", "Max locked memory 65536 65536 bytes", &["4 KiB, ", "ulimit -l"]),
        (SETTING, "always madvise [never]", &["4 KiB, ", "echo madvise"]),
        (
            OWN_SETTING,
            "always inherit madvise [never]",
            &["4 KiB, ", "echo madvise > /sys/kernel/mm/transparent_hugepage/hugepages-2048kB"],
        ),
        ("proc/self/status", "THP_enabled:\t0", &["4 KiB, ", "PR_SET_THP_DISABLE"]),
        ("proc/sys/kernel/osrelease", "6.14.0-29-generic", &["4 KiB, ", "before 6.18"]),
        ("proc/sys/kernel/osrelease", "6.18.1+deb14-amd64", &["2 MiB for the first"]),
    ];
    for (name, text, expected) in cases {
        let root = laptop(&[]);
        fs::create_dir_all(root.path().join(OWN_SETTING).parent().unwrap()).unwrap();
        fs::write(root.path().join(SETTING), "always [madvise] never").unwrap();
        fs::write(root.path().join(name), text).unwrap();
        let findings = Host::at(root.path()).examine().findings;
        let pages = &findings.iter().find(|finding| finding.0 == "pages").unwrap().1;
        assert!(expected.iter().all(|words| pages.contains(words)), "{text}: {pages}");
    }
}
