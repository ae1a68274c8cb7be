//! Large buffers get huge pages where they can, and work the same where they cannot.

use xdna_array::artifact::{Artifact, Buffer as Target};
use xdna_array::{Descriptor, Dim, Op, Tile};
use xdna_driver::{Buffer, Device, Mishap};

use crate::{load, machine, random_bytes};

const ROWS: u32 = 2048;
const ROW_BYTES: u32 = 64;
const STRIDE: u32 = 4096 + ROW_BYTES;

/// Gathers rows that each lie on a page of their own, checks them, and gives the simulated cycles
/// and the bytes that were on 2 MiB pages.
fn gather(device: &Device) -> (u64, u64) {
    let (mut artifact, bytes) =
        (Artifact::loopback(ROWS * ROW_BYTES).unwrap(), u64::from(ROWS * STRIDE));
    artifact.slots[0].shape = vec![bytes];
    let ops = &mut artifact.commands[0].stages[0].ops;
    let patch =
        ops.iter().position(|op| *op == Target::Slot(0).relocate(1, 0, 0).unwrap()).unwrap();
    let mut rows = Descriptor::linear(0, ROWS * ROW_BYTES / 4);
    rows.dims[..2].copy_from_slice(&[Dim::new(ROW_BYTES / 4, 1), Dim::new(0, STRIDE / 4)]);
    ops[patch - 1] = Op::descriptor(Tile::shim(1), 0, &rows).unwrap();

    let (data, gathered) = (random_bytes(bytes), u64::from(ROWS * ROW_BYTES));
    let [input, output] = [bytes, gathered].map(|bytes| device.allocate(bytes, 4).unwrap());
    input.write(0..bytes, |target| target.copy_from_slice(&data)).unwrap();
    let job = load(device, artifact).bind(&[(&input, 0), (&output, 0)]).unwrap();
    let simulated = device.run(job).unwrap().simulated.unwrap();
    let expected = data.chunks(STRIDE as usize).flat_map(|row| &row[..ROW_BYTES as usize]);
    assert!(output.read(0..gathered, |bytes| bytes.iter().eq(expected)).unwrap());
    let huge = simulated.to_json()["buffer_bytes_by_page_size"]["2MiB"].as_u64().unwrap();
    assert_eq!(huge, if input.is_on_huge_pages() { bytes } else { 0 });
    (simulated.report.array_cycles, huge)
}

#[test]
fn each_obstacle_gives_small_pages_and_their_cost() {
    let (fast, huge) = gather(&machine().1);
    assert!(huge > 0);
    let slow = gather(&machine().1.on_small_pages());
    assert!(slow.0 > 2 * fast && slow.1 == 0, "{slow:?} against {fast}");
    for mishap in [
        Mishap::NoHugePages,
        Mishap::OldDriver,
        Mishap::MemlockLimit(8 << 20),
        Mishap::MemlockLimit(0),
        Mishap::CallFails("mmap", libc::ENOMEM),
        Mishap::CallFails("AMDXDNA_GET_BO_INFO", libc::EFAULT),
    ] {
        let (node, device) = machine();
        node.inject(mishap);
        assert_eq!(gather(&device), slow, "{mishap:?}");
        drop(device);
        assert_eq!(node.census().handles, 0, "{mishap:?}");
    }
}

#[test]
fn memlock_goes_to_the_first_large_buffers_and_comes_back() {
    let (node, device) = machine();
    node.inject(Mishap::MemlockLimit(8 << 20));
    let allocate = |bytes| device.allocate(bytes, 4).unwrap();
    let buffers = [Buffer::LARGE_BYTES - 4, 5 << 20, 4 << 20, 3 << 20, 1 << 20].map(allocate);
    assert_eq!(buffers.each_ref().map(Buffer::is_on_huge_pages), [false, true, false, true, false]);
    drop(buffers);
    assert!(allocate(8 << 20).is_on_huge_pages());
}
