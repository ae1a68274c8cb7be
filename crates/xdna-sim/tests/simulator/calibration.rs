//! Simulated times against published measurements that need no vendor binary.

use xdna_array::{COLUMNS, Channel, Descriptor, Direction, Op, Tile, pdi, stream};
use xdna_sim::timing::CLOCK_HZ;
use xdna_sim::{Buffers, Options, Report, Simulator};

use crate::design::{Design, OWN};

/// Prints a line of the calibration table, and holds it to its tolerance.
pub fn compare(what: &str, simulated: f64, measured: f64, percent: f64) {
    let error = 100.0 * (simulated / measured - 1.0);
    println!("{what}: simulated {simulated:.1}, measured {measured}, {error:+.1}%");
    assert!(error.abs() <= percent, "{what} is more than {percent}% off");
}

fn microseconds(cycles: u64) -> f64 {
    1e6 * cycles as f64 / CLOCK_HZ as f64
}

/// Moves 4 MiB through each of these shim channels, to or from its memory tile.
fn transfer(channels: &[Channel]) -> Report {
    const WORDS: u32 = 1 << 16;
    let mut design = Design::default();
    for &shim in channels {
        let (tile, index) = (Tile::memory(shim.tile.column()), shim.index);
        let (from, to, peer) = match shim.direction {
            Direction::Mm2s => (shim, Channel::s2mm(tile, index), Channel::s2mm(tile, index)),
            Direction::S2mm => (Channel::mm2s(tile, index), shim, Channel::mm2s(tile, index)),
        };
        design.route(from, to, index).task(peer, 24 * index, Descriptor::linear(OWN, WORDS), 16);
    }
    for &shim in channels {
        let index = 2 * shim.index + shim.direction as u8;
        design.shim_descriptor(shim.tile.column(), index, 1, Descriptor::linear(0, WORDS));
        design.with_token(shim, index, 16);
    }
    design.ops.extend(channels.iter().copied().map(Op::wait));
    design.run(&[], WORDS as usize).1
}

#[test]
fn ddr_bandwidth_is_within_10_percent() {
    let all = |direction| {
        let shims = (0..COLUMNS).flat_map(|column| Channel::all(Tile::shim(column)));
        shims.filter(|channel| channel.direction == direction).collect::<Vec<_>>()
    };
    let (reads, writes) = (all(Direction::Mm2s), all(Direction::S2mm));
    for (what, channels, measured, binds) in [
        ("one channel reading", &reads[..1], 13.15, "shim (0,0) MM2S 0"),
        ("one channel writing", &writes[..1], 13.15, "shim (0,0) S2MM 0"),
        ("all channels reading", &reads, 55.0, "DDR"),
        ("all channels writing", &writes, 55.0, "DDR"),
        ("reading and writing", &[&reads[..], &writes].concat(), 68.0, "DDR"),
    ] {
        let report = transfer(channels);
        let bytes = (report.ddr_read_bytes + report.ddr_write_bytes) as f64;
        let rate = bytes / microseconds(report.array_cycles) / 1e3;
        compare(&format!("{what}, GB/s"), rate, measured, 10.0);
        assert_eq!(report.to_json()["binds"], binds);
    }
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
