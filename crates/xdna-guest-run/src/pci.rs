//! Finds the device in sysfs, and makes a `virtio-drivers` transport of it.

#![expect(unsafe_code, reason = "registers are mapped, and `ConfigurationAccess` is partly unsafe")]

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use virtio_drivers::transport::Transport;
use virtio_drivers::transport::pci::bus::{Command, ConfigurationAccess, DeviceFunction, PciRoot};
use virtio_drivers::transport::pci::{PciTransport, VIRTIO_VENDOR_ID};

use crate::dma::HugePages;

const DEVICES: &str = "/sys/bus/pci/devices";
/// A modern virtio device's PCI ID is this plus its virtio ID (Virtio 1.3, section 4.1.2).
const FIRST_PCI_ID: u16 = 0x1040;
/// `virtio-drivers` refuses IDs that it has no name for, so it is always shown a block device's.
const SHOWN_PCI_ID: u16 = FIRST_PCI_ID + 2;
/// `IORESOURCE_MEM` in Linux's `include/linux/ioport.h`.
const MEMORY_RESOURCE: u64 = 0x200;

/// The physical address, length and mapping of each memory BAR.
static BARS: Mutex<Vec<(u64, u64, usize)>> = Mutex::new(Vec::new());

/// Where registers at a physical address are mapped.
pub(crate) fn mapped(address: u64, bytes: usize) -> Option<NonNull<u8>> {
    let bars = BARS.lock().ok()?;
    let holds =
        |bar: &&(u64, u64, usize)| address >= bar.0 && address + bytes as u64 <= bar.0 + bar.1;
    let &(start, _, mapping) = bars.iter().find(holds)?;
    NonNull::new(ptr::with_exposed_provenance_mut(mapping + (address - start) as usize))
}

/// One function's configuration space. The file's lock keeps other copies of this program out.
#[derive(Clone)]
struct ConfigFile(&'static File);

impl ConfigurationAccess for ConfigFile {
    fn read_word(&self, _: DeviceFunction, offset: u8) -> u32 {
        if offset == 0 {
            return u32::from(SHOWN_PCI_ID) << 16 | u32::from(VIRTIO_VENDOR_ID);
        }
        let mut word = [0; 4];
        // A device that has gone reads as ones, as it does on the bus.
        self.0.read_exact_at(&mut word, offset.into()).map_or(!0, |()| u32::from_le_bytes(word))
    }

    fn write_word(&mut self, _: DeviceFunction, offset: u8, data: u32) {
        // And it ignores writes.
        let _ = self.0.write_all_at(&data.to_le_bytes(), offset.into());
    }

    unsafe fn unsafe_clone(&self) -> Self {
        self.clone()
    }
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
}

/// The address and transport of the first device with this ID that speaks the protocol.
pub(crate) fn open(virtio_id: u16, only: Option<&str>) -> Result<(String, PciTransport)> {
    let entries = fs::read_dir(DEVICES).with_context(|| format!("cannot list {DEVICES}"))?;
    let mut folders: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    folders.sort();
    let mut passed_over = String::new();
    for folder in folders {
        let address = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let id = |name| hex(&fs::read_to_string(folder.join(name)).ok()?);
        if id("vendor") == Some(VIRTIO_VENDOR_ID.into())
            && id("device") == Some((FIRST_PCI_ID + virtio_id).into())
            && only.is_none_or(|only| only == address)
        {
            match attach(&folder) {
                Ok(transport) => return Ok((address, transport)),
                Err(error) => passed_over += &format!("\n  {address}: {error:#}"),
            }
        }
    }
    bail!(
        "no usable device has virtio ID {virtio_id}; see --device-id, and give QEMU's device \
         disable-legacy=on{passed_over}"
    )
}

fn attach(folder: &Path) -> Result<PciTransport> {
    // The ID is borrowed, so a device that the kernel drives may be a real disk.
    let driver = folder.join("driver");
    ensure!(
        !driver.exists(),
        "a kernel driver has it; if it is the accelerator, write its address to {}/unbind",
        driver.display()
    );
    let open = |name: &str| File::options().read(true).write(true).open(folder.join(name));
    let config = open("config").context("cannot open it, which takes root")?;
    config.try_lock().context("another process is using it")?;
    if fs::read_to_string(folder.join("enable"))?.trim() == "0" {
        fs::write(folder.join("enable"), "1")?;
    }
    for (index, line) in fs::read_to_string(folder.join("resource"))?.lines().take(6).enumerate() {
        if let [start, last, flags] = line.split(' ').filter_map(hex).collect::<Vec<_>>()[..]
            && flags & MEMORY_RESOURCE != 0
        {
            let (file, bytes) = (open(&format!("resource{index}"))?, last - start + 1);
            let access = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: a new mapping, at an address of the kernel's choice, that is never removed.
            let mapping = unsafe {
                mmap(ptr::null_mut(), bytes as usize, access, MapFlags::SHARED, file, 0)
            }?;
            let mut bars = BARS.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
            bars.push((start, bytes, mapping.expose_provenance()));
        }
    }

    // The lock must last as long as the process uses the device.
    let config = ConfigFile(Box::leak(Box::new(config)));
    let (mut root, function) =
        (PciRoot::new(config), DeviceFunction { bus: 0, device: 0, function: 0 });
    root.set_command(
        function,
        Command::MEMORY_SPACE | Command::BUS_MASTER | Command::INTERRUPT_DISABLE,
    );
    let transport = PciTransport::new::<HugePages, _>(&mut root, function)?;
    // Protocol major 1 and one command queue: the driver checks the rest.
    let half = |offset| transport.read_config_space::<u16>(offset).map(u16::from_le);
    ensure!((half(0)?, half(4)?) == (1, 1), "it does not speak virtio-accel 1.x");
    Ok(transport)
}
