//! Measures `xdna-accel serve` through the guest driver and a real vring, with no VM between them.
//! The argument is the `xdna-accel` program. Exits with 1 if a target is missed.

#![expect(unsafe_code, reason = "tensors lie in guest memory, as a guest kernel's do")]

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use xdna_guest::{Spin, Wait};
use xdna_test_vmm::memory::Block;
use xdna_test_vmm::{Driver, Serve, VmmTransport, churn};

const TRANSFER_BYTES: usize = 8 << 20;
const ROUNDS: usize = 101;
const COMMANDS: u32 = 100_000;
/// Room for the allocator to settle: a leak of three bytes a command is more.
const FLAT_BYTES: u64 = 256 << 10;

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The first quartile, the median and the third quartile.
fn quartiles(mut samples: Vec<f64>) -> [f64; 3] {
    samples.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| samples[samples.len() * quarter / 4])
}

fn round_trip<W: Wait>(name: &str, mut driver: Driver<W>) {
    let (buffer, mut word) = (driver.upload(b"word").unwrap(), [0; 4]);
    let mut read = || seconds(|| driver.read(&buffer, 0, &mut word).unwrap()) * 1e6;
    let [low, median, high] = quartiles((0..20_000).map(|_| read()).collect());
    assert_eq!(&word, b"word");
    println!("round trip, {name}: {median:.1} us (quartiles {low:.1} to {high:.1})");
}

/// Whether both directions reach half of `memcpy`'s rate.
fn transfers(serve: &Serve) -> bool {
    let mut driver = VmmTransport::driver(&serve.socket);
    let data: Vec<u8> = (0..TRANSFER_BYTES).map(|at| (at % 251) as u8).collect();
    let (mut source, mut target) = (Block::new(&data), Block::new(&vec![0; TRANSFER_BYTES]));
    // SAFETY: the blocks are reached only through these slices, which the driver is lent.
    let (source, target) = unsafe { (source.as_mut_slice(), target.as_mut_slice()) };
    let buffer = driver.upload(source).unwrap();
    driver.read(&buffer, 0, target).unwrap();
    assert!(*target == data);

    // The three take turns, so that a busy moment slows them alike.
    let (mut copy, mut samples) = (data.clone(), [const { Vec::new() }; 3]);
    for _ in 0..ROUNDS {
        samples[0].push(seconds(|| black_box(&mut copy).copy_from_slice(black_box(&data))));
        samples[1].push(seconds(|| driver.write(&buffer, 0, source).unwrap()));
        samples[2].push(seconds(|| driver.read(&buffer, 0, target).unwrap()));
    }
    let rates =
        samples.map(|times| quartiles(times).map(|time| TRANSFER_BYTES as f64 / time / 1e9));
    for (name, [high, median, low]) in ["memcpy", "write", "read"].into_iter().zip(rates) {
        let share = 100.0 * median / rates[0][1];
        println!("8 MiB {name}: {median:.1} GB/s (quartiles {low:.1} to {high:.1}), {share:.0}%");
    }
    rates.iter().all(|rate| rate[1] >= rates[0][1] / 2.0)
}

/// Whether the device's memory stays flat.
fn memory(serve: &Serve) -> bool {
    let mut driver = VmmTransport::driver(&serve.socket);
    let [start, before, after] = [1, COMMANDS, COMMANDS].map(|commands| {
        churn(&mut driver, commands);
        serve.memory("RssAnon")
    });
    let sizes = [start, before, after].map(|bytes| bytes >> 10);
    println!("private memory after one job, then after each {COMMANDS} commands: {sizes:?} KiB");
    after <= before + FLAT_BYTES
}

fn main() -> ExitCode {
    let serve = Serve::start(std::env::args().nth(1).expect("the path of xdna-accel"), &[]);
    println!("measured on this machine, with the simulated NPU's memory");
    round_trip("interrupts", VmmTransport::driver(&serve.socket));
    round_trip("polling", Driver::new(VmmTransport::connect(&serve.socket), Spin).unwrap());
    if memory(&serve) & transfers(&serve) {
        return ExitCode::SUCCESS;
    }
    eprintln!("a target was missed: flat memory, or half of memcpy's rate");
    ExitCode::FAILURE
}
