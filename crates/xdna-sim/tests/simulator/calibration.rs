//! Simulated times against published measurements that need no vendor binary.

use xdna_array::{
    COLUMNS, Channel, DDR_BIAS, Descriptor, Dim, Direction, Iteration, Op, Task, Tile, pdi, stream,
};
use xdna_sim::timing::{CLOCK_HZ, HUGE_PAGE_BYTES, SMALL_PAGE_BYTES};
use xdna_sim::{Buffers, HostMemory, Options, Report, Simulator};

use crate::design::{Design, IN, MEMORY, OWN};

/// Prints a line of the calibration table, and holds it to its tolerance.
pub fn compare(what: &str, simulated: f64, measured: f64, percent: f64) {
    let error = 100.0 * (simulated / measured - 1.0);
    println!("{what}: simulated {simulated:.2}, measured {measured:.2}, {error:+.1}%");
    assert!(error.abs() <= percent, "{what} is more than {percent}% off");
}

fn microseconds(cycles: u64) -> f64 {
    1e6 * cycles as f64 / CLOCK_HZ as f64
}

/// Buffers on pages of so many bytes.
pub struct Paged(pub Buffers, pub u64);

impl HostMemory for Paged {
    fn readable(&self, address: u64) -> Option<(u64, &[u8])> {
        self.0.readable(address)
    }

    fn writable(&mut self, address: u64) -> Option<(u64, &mut [u8])> {
        self.0.writable(address)
    }

    fn page_bytes(&self, _: u64) -> u64 {
        self.1
    }
}

/// What each channel moves: groups of `count` rows, each group beside the one before if it fits.
#[derive(Clone, Copy)]
struct Rows {
    bytes: u32,
    count: u32,
    stride: u32,
    /// How much further into its part of DDR each channel starts than the one before.
    shift: u64,
}

const STREAM: Rows = Rows { bytes: 2048, count: 64, stride: 2048, shift: 0 };

const fn rows(bytes: u32, stride: u32) -> Rows {
    Rows { bytes, count: 256, stride, shift: 0 }
}

/// Moves rows through each of these shim channels, between its memory tile and its own part of DDR.
fn transfer(channels: &[Channel], rows: Rows, page_bytes: u64) -> Report {
    const REGION: u64 = 32 << 20;
    const GROUPS: u32 = 24;
    let words = rows.bytes / 4 * rows.count;
    let step =
        if rows.stride > GROUPS * rows.bytes { rows.bytes } else { rows.count * rows.stride };
    let mut pattern = Descriptor::linear(0, words);
    pattern.dims[..2].copy_from_slice(&[Dim::new(rows.bytes / 4, 1), Dim::new(0, rows.stride / 4)]);
    pattern.iteration = Iteration { step: step / 4, wrap: GROUPS, current: 0 };

    let mut design = Design::default();
    for (number, &shim) in (0..).zip(channels) {
        let (tile, index) = (Tile::memory(shim.tile.column()), shim.index);
        let (from, to, peer) = match shim.direction {
            Direction::Mm2s => (shim, Channel::s2mm(tile, index), Channel::s2mm(tile, index)),
            Direction::S2mm => (Channel::mm2s(tile, index), shim, Channel::mm2s(tile, index)),
        };
        design.route(from, to, index).task(
            peer,
            24 * index,
            Descriptor::linear(OWN, words),
            GROUPS,
        );
        let own = Descriptor { address: number * (REGION + rows.shift), ..pattern };
        design.shim_descriptor(tile.column(), 2 * index + shim.direction as u8, 0, own);
    }
    for &shim in channels {
        design.with_token(shim, 2 * shim.index + shim.direction as u8, GROUPS);
    }
    design.ops.extend(channels.iter().copied().map(Op::wait));
    let buffers = Buffers(vec![vec![0; channels.len() * REGION as usize]]);
    let (stream, arguments) = (stream::write(&design.ops).unwrap(), buffers.addresses());
    let mut simulator = Simulator::new(Options::default());
    simulator.run(&stream, &arguments, &mut Paged(buffers, page_bytes)).unwrap()
}

fn all(direction: Direction) -> Vec<Channel> {
    let shims = (0..COLUMNS).flat_map(|column| Channel::all(Tile::shim(column)));
    shims.filter(|channel| channel.direction == direction).collect()
}

fn gigabytes_a_second(report: &Report) -> f64 {
    let bytes = (report.ddr_read_bytes + report.ddr_write_bytes) as f64;
    bytes / microseconds(report.array_cycles) / 1e3
}

/// Measured by artlite on Strix Halo, but for reading and writing at once, which is hipfire's.
#[test]
fn ddr_bandwidth_is_within_10_percent() {
    let (reads, writes) = (all(Direction::Mm2s), all(Direction::S2mm));
    let both: Vec<_> = reads.iter().chain(&writes).copied().filter(|c| c.index == 0).collect();
    for (what, channels, measured, binds) in [
        ("one channel reading", &reads[..1], 13.9, "shim (0,0) MM2S 0"),
        ("one channel writing", &writes[..1], 13.15, "shim (0,0) S2MM 0"),
        ("one shim reading", &reads[..2], 26.9, "shim (0,0) MM2S 1"),
        ("all channels reading", &reads, 56.8, "DDR"),
        ("all channels writing", &writes, 57.6, "DDR"),
        ("reading and writing", &both, 67.0, "DDR"),
    ] {
        for pages in [HUGE_PAGE_BYTES, SMALL_PAGE_BYTES] {
            let (report, kib) = (transfer(channels, STREAM, pages), pages >> 10);
            let what = format!("{what}, {kib} KiB pages, GB/s");
            compare(&what, gigabytes_a_second(&report), measured, 10.0);
            assert_eq!(report.to_json()["binds"], binds);
        }
    }
}

/// Measured by artlite on Strix Halo.
#[test]
fn short_rows_are_within_10_percent() {
    use Direction::{Mm2s as Read, S2mm as Write};
    const FAR: u32 = 64 << 10;
    let (huge, small) = ((HUGE_PAGE_BYTES, "DDR"), (SMALL_PAGE_BYTES, "address translation"));
    for (direction, rows, (pages, binds), measured) in [
        (Read, rows(256, FAR), huge, 15.6),
        (Read, rows(256, FAR), (SMALL_PAGE_BYTES, "DDR"), 15.7),
        (Read, rows(512, FAR), huge, 30.8),
        (Read, rows(1024, FAR), huge, 56.6),
        (Read, Rows { shift: 256, ..rows(256, FAR) }, huge, 56.8),
        (Read, rows(256, FAR + 256), huge, 56.9),
        (Read, rows(256, FAR + 256), small, 29.3),
        (Write, rows(128, FAR + 128), huge, 57.2),
        (Write, rows(128, FAR + 128), small, 12.2),
        (Write, rows(132, FAR + 132), huge, 41.4),
        (Write, rows(132, FAR + 132), small, 12.1),
    ] {
        let report = transfer(&all(direction), rows, pages);
        let (Rows { bytes, stride, .. }, kib) = (rows, pages >> 10);
        let what = format!("{direction} rows of {bytes}, {stride} apart, {kib} KiB pages, GB/s");
        compare(&what, gigabytes_a_second(&report), measured, 10.0);
        assert_eq!(report.to_json()["binds"], binds);
    }
}

/// Measured by artlite on Strix Halo, in millions of rows a second on 4 KiB pages.
#[test]
fn page_visits_are_within_15_percent() {
    let (reads, writes) = (all(Direction::Mm2s), all(Direction::S2mm));
    let paged = |count| Rows { bytes: 256, count, stride: 4096 + 256, shift: 0 };
    let close = |stride| Rows { bytes: 128, count: 512, stride, shift: 0 };
    for (what, channels, rows, measured) in [
        ("reading a row a page", &reads[..], paged(240), 170.0),
        ("writing a row a page", &writes, paged(240), 137.0),
        ("one channel reading a row a page", &reads[..1], paged(240), 50.0),
        ("reading 8 rows a page", &reads, close(512 + 128), 406.0),
        ("writing 2 rows a page", &writes, close(2048 + 128), 162.0),
    ] {
        let report = transfer(channels, rows, SMALL_PAGE_BYTES);
        let rate = 1e3 * gigabytes_a_second(&report) / f64::from(rows.bytes);
        compare(&format!("{what}, millions a second"), rate, measured, 15.0);
    }
}

#[test]
fn pages_whose_translations_stay_cached_cost_nothing() {
    let few = Rows { bytes: 256, count: 16, stride: (64 << 10) + 256, shift: 0 };
    let cycles = |pages| transfer(&all(Direction::S2mm), few, pages).array_cycles as f64;
    assert!(cycles(SMALL_PAGE_BYTES) < 1.05 * cycles(HUGE_PAGE_BYTES));
}

/// The microseconds that each of 400 one-word reads takes, with so many between waits. Like
/// artlite's, they need no patches.
fn task_microseconds(queued: u8) -> f64 {
    let (mut design, sink) = (Design::default(), Descriptor::linear(OWN, 400));
    design.route(IN, Channel::s2mm(MEMORY, 0), 0).task(Channel::s2mm(MEMORY, 0), 0, sink, 1);
    design.ops.extend(Op::token_route(IN.tile.column()).unwrap());
    design.op(Op::token_controller(IN));
    let word = Descriptor::linear(Buffers(vec![vec![]]).addresses()[0] + DDR_BIAS, 1);
    for _ in 0..400 / u32::from(queued) {
        for descriptor in 0..queued {
            design.op(Op::descriptor(IN.tile, descriptor, &word));
            design.op(Op::push(IN, Task { descriptor, runs: 1, token: true }));
        }
        design.ops.extend(vec![Op::wait(IN); queued.into()]);
    }
    microseconds(design.run(&[0], 0).1.cycles) / 400.0
}

#[test]
fn a_token_is_a_latency_that_queued_tasks_share() {
    compare("a task's round trip, us", task_microseconds(1), 2.3, 10.0);
    assert!(task_microseconds(4) < 2.3 / 2.0);
}

#[test]
fn an_empty_command_is_within_10_percent() {
    let report = Design { ops: vec![Op::Nop] }.run(&[], 0).1;
    compare("no-op round trip, us", 1e6 * report.seconds(), 59.0, 10.0);
}

#[test]
fn configuration_is_within_25_percent() {
    // The measured stream had 1,746 operations in 51,056 bytes.
    let tile = Tile::memory(0);
    let mut design = Design { ops: vec![Op::lock(tile, 0, 0).unwrap(); 1365] };
    let descriptor = Op::descriptor(tile, 0, &Descriptor::linear(OWN, 1)).unwrap();
    design.ops.extend(vec![descriptor; 381]);
    assert_eq!(stream::write(&design.ops).unwrap().len() / 1000, 51);
    compare("a 51 KB stream, us", microseconds(design.run(&[], 0).1.cycles), 150.0, 25.0);

    let cores = Tile::all().filter(|tile| tile.row() >= 2);
    let programs: Vec<Op> = cores.map(|core| Op::program(core, 0, &[0; 14_920]).unwrap()).collect();
    let image = pdi::write(&programs).unwrap();
    assert_eq!(image.len() / 1000, 478);
    let report = Simulator::new(Options::default()).load_pdi(&image, &mut Buffers::default());
    compare("a 478 KB PDI, us", 1e6 * report.unwrap().seconds(), 1250.0, 25.0);
}
