//! What a machine says of its NPU, and the diagnosis of one that cannot be used.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use xdna_array::artifact::{Artifact, Executable};

use crate::{Device, Error, huge_pages};

const VENDOR: &str = "0x1022";
const DEVICE: &str = "0x17f0";

/// A machine, seen through its `/sys`, `/proc` and `/dev`.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
}

/// Everything that [`Host::examine`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Each subject, and what was found of it.
    pub findings: Vec<(&'static str, String)>,
    /// Why the NPU cannot be used, if it cannot.
    pub verdict: Result<(), Error>,
}

pub(crate) fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The entries of a directory, sorted, or none.
fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Host {
    /// The machine that this process runs on.
    pub fn this() -> Self {
        Self::at("/")
    }

    /// A machine whose file system starts at `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Whether it has an XDNA2 NPU, usable or not.
    pub fn has_npu(&self) -> bool {
        self.npu().is_some()
    }

    fn npu(&self) -> Option<PathBuf> {
        let has = |device: &Path, file: &str, value: &str| {
            read(device.join(file)).is_some_and(|text| text == value)
        };
        let mut devices = entries(self.root.join("sys/bus/pci/devices")).into_iter();
        devices.find(|device| has(device, "vendor", VENDOR) && has(device, "device", DEVICE))
    }

    fn has_driver(&self) -> bool {
        self.root.join("sys/module/amdxdna").exists()
    }

    fn node(&self) -> Result<PathBuf, Error> {
        let npu = self.npu().ok_or(Error::NoNpu)?;
        match entries(npu.join("accel")).first() {
            Some(node) => Ok(self.root.join("dev/accel").join(file_name(node))),
            None if self.has_driver() => Err(Error::NoNode(file_name(&npu))),
            None => Err(Error::NoDriver(file_name(&npu))),
        }
    }

    pub(crate) fn open(&self) -> Result<Device, Error> {
        Device::at(&self.node()?)
    }

    /// Says what is there, then opens the NPU and has it copy some bytes.
    pub fn examine(&self) -> Diagnosis {
        self.examine_with(Device::at)
    }

    /// As [`Self::examine`], with the caller's way to open the device node.
    pub fn examine_with(&self, open: impl FnOnce(&Path) -> Result<Device, Error>) -> Diagnosis {
        let mut findings = self.survey();
        let verdict = self.node().and_then(|node| {
            findings.push(("permissions", permissions(&node)));
            let device = open(&node)?;
            let firmware = device.firmware().or_else(|| read(self.npu()?.join("fw_version")));
            let unknown = || {
                "unknown: this driver is too old to tell, and Linux 7.0 or later is advised".into()
            };
            findings.push(("firmware", firmware.unwrap_or_else(unknown)));
            loopback(&device, &mut findings)
        });
        Diagnosis { findings, verdict }
    }

    fn survey(&self) -> Vec<(&'static str, String)> {
        let known = |value: Option<String>| value.unwrap_or_else(|| "unknown".into());
        let npu = self.npu();
        let mut findings = vec![(
            "device",
            npu.as_deref().map_or("none".into(), |npu| format!("1022:17f0 at {}", file_name(npu))),
        )];
        if let Some(npu) = &npu {
            let revision = known(read(npu.join("revision")));
            // Documented: `amdxdna_pci_drv.c` and `npu6_regs.c` in amd/xdna-driver.
            let (name, folder) = match revision.as_str() {
                "0x10" => ("Strix", "17f0_10"),
                "0x11" => ("Strix Halo", "17f0_11"),
                "0x20" => ("Krackan", "17f0_10"),
                _ => ("not a known one", "17f0_10"),
            };
            findings.push(("revision", format!("{revision} ({name})")));
            // Reported: `docs/install.md` in artlite-project/artlite.
            if revision == "0x11" {
                let warning = "Strix Halo is reported to reset the machine when its NPU and its GPU are both busy";
                findings.push(("warning", warning.into()));
            }
            let folder = Path::new("lib/firmware/amdnpu").join(folder);
            let files: Vec<_> =
                entries(self.root.join(&folder)).iter().map(|file| file_name(file)).collect();
            let files = if files.is_empty() {
                "none: install linux-firmware".into()
            } else {
                files.join(", ")
            };
            findings.push(("firmware files", format!("/{}: {files}", folder.display())));
            let group = read(npu.join("iommu_group/type"));
            findings.push((
                "IOMMU",
                group.map_or("off, and the driver needs it".into(), |kind| format!("on ({kind})")),
            ));
        }
        let kernel = known(read(self.root.join("proc/sys/kernel/osrelease")));
        let loaded = if self.has_driver() { "loaded" } else { "not loaded" };
        findings.push(("driver", format!("amdxdna {loaded}, Linux {kernel}")));
        let limits = read(self.root.join("proc/self/limits")).unwrap_or_default();
        let memlock = limits
            .lines()
            .find_map(|line| line.strip_prefix("Max locked memory")?.split_whitespace().next());
        let in_units = |limit: &str| {
            limit.parse::<u64>().map_or(limit.into(), |bytes| format!("{} KiB", bytes >> 10))
        };
        findings.push(("memlock", known(memlock.map(in_units))));
        let memlock = memlock.and_then(|limit| limit.parse().ok());
        findings.push(("pages", huge_pages::forecast(&self.root, &kernel, memlock)));
        findings
    }
}

/// A command that does nothing may complete on a driver that runs nothing else, so it copies too.
fn loopback(device: &Device, findings: &mut Vec<(&'static str, String)>) -> Result<(), Error> {
    const SENT: [u8; 8] = *b"loopback";
    const BYTES: u64 = SENT.len() as u64;
    let artifact = Artifact::loopback(BYTES as u32).expect("it is in range");
    let program = device.load(Executable::new(artifact).expect("the loopback is safe"))?;
    device.warm_up(&program)?;
    findings.push(("first command", "completed".into()));
    let (input, output) = (device.allocate(BYTES, 4)?, device.allocate(BYTES, 4)?);
    input.write(0..BYTES, |bytes| bytes.copy_from_slice(&SENT))?;
    device.run(program.bind(&[(&input, 0), (&output, 0)])?)?;
    if output.read(0..BYTES, |bytes| bytes != SENT)? {
        return Err(Error::WrongCopy);
    }
    findings.push(("loopback", "copied its bytes".into()));
    Ok(())
}

fn permissions(node: &Path) -> String {
    match fs::metadata(node) {
        #[cfg(unix)]
        Ok(metadata) => {
            use std::os::unix::fs::MetadataExt;
            let (mode, user, group) = (metadata.mode() & 0o777, metadata.uid(), metadata.gid());
            format!("{} has mode {mode:03o}, user {user}, group {group}", node.display())
        }
        #[cfg(not(unix))]
        Ok(_) => format!("{} exists", node.display()),
        Err(error) => format!("{}: {error}", node.display()),
    }
}

/// The findings, one on each line.
impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings
            .iter()
            .try_for_each(|(subject, finding)| writeln!(f, "{subject:<15} {finding}"))
    }
}
