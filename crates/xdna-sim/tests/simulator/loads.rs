//! PDIs that a stream loads.

use xdna_array::{Channel, Descriptor, Op, Tile, pdi};
use xdna_sim::timing::configuration_cycles;
use xdna_sim::{Buffers, FaultKind, Mode, Options, Report, Simulator};

use crate::design::{Design, IN, OUT, ramp, round_trip, to_bytes, to_words};

const CORE: Tile = Tile::core(1, 0);

/// A PDI whose core adds `step` to the first word that it is sent, twice `step` to the next, and so on.
fn adder(step: u32) -> Vec<u8> {
    let mut design = round_trip(CORE);
    design.locks(CORE, &[1, 0, 1, 0]);
    let (input, output) = (Descriptor::linear(0, 1), Descriptor::linear(4, 1));
    design.task(Channel::s2mm(CORE, 0), 0, input.acquiring(0, 1).releasing(1, 1).then(0), 1);
    design.task(Channel::mm2s(CORE, 0), 1, output.acquiring(3, 1).releasing(2, 1).then(1), 1);
    let program = format!(
        "movxm r8, #-1 | movxm r9, #1 | movxm p0, #0x70000 | movxm r1, #0
        | word: | acq #49, r8 | acq #50, r8 | add r1, r1, #{step} | lda r0, [p0, #0]
        | add r0, r0, r1 | st r0, [p0, #4] | rel #48, r9 | rel #51, r9 | j #word"
    );
    pdi::write(&design.core(CORE, &program).ops).unwrap()
}

/// Makes each load in turn, and sends one word through the array after each.
fn stream(loads: &[Op]) -> Design {
    let mut design = Design::default();
    for (load, word) in loads.iter().zip(0..) {
        let place = Descriptor::linear(4 * word, 1);
        design.op(Ok(load.clone())).shim(IN, place).shim(OUT, place).wait(OUT);
    }
    design
}

fn load(id: u16) -> Op {
    Op::LoadPdi { id, bytes: 0, address: 0 }
}

/// What the array adds to each word, where PDI 1 steps by 10 and PDI 2 by 3.
fn added(mode: Mode, ids: &[u16]) -> (Vec<u32>, Report) {
    let mut simulator = Simulator::new(Options { mode, ..Options::default() });
    simulator.provide_pdi(1, &adder(10)).unwrap();
    simulator.provide_pdi(2, &adder(3)).unwrap();
    let mut buffers = Buffers(vec![vec![0; 4 * ids.len()]; 2]);
    let loads: Vec<_> = ids.iter().copied().map(load).collect();
    let report = stream(&loads).run_on(&mut simulator, &mut buffers).unwrap();
    (to_words(&buffers.0[1]), report)
}

#[test]
fn a_load_resets_and_configures_the_array_unless_it_repeats_the_last() {
    for mode in [Mode::Exact, Mode::Hostile(1), Mode::Hostile(2)] {
        let (words, report) = added(mode, &[1, 1, 2, 2, 1]);
        assert_eq!(words, [10, 20, 3, 6, 10]);
        assert_eq!(report.warnings, [""; 0]);
    }
}

#[test]
fn a_report_counts_the_work_before_a_load_and_the_bytes_of_each_pdi() {
    let [(_, kept), (_, changed)] = [[1, 1], [1, 2]].map(|ids| added(Mode::Exact, &ids));
    assert_eq!(changed.channel_times[&OUT].bytes, 8);
    assert!(changed.core_times[&CORE].other_issue >= kept.core_times[&CORE].other_issue);
    let (extra, price) =
        (changed.cycles - kept.cycles, configuration_cycles(adder(3).len() as u64));
    assert!(extra.abs_diff(price) < price / 10, "{extra} cycles for a load of {price}");
}

#[test]
fn a_load_with_an_address_reads_host_memory() {
    let run = |image: Vec<u8>, bytes: u32| {
        let mut buffers = Buffers(vec![to_bytes(&ramp(1)), vec![0; 4], image]);
        let load = Op::LoadPdi { id: 7, bytes, address: buffers.addresses()[2] };
        let outcome = stream(&[load]).run_on(&mut Simulator::new(Options::default()), &mut buffers);
        outcome.map(|_| to_words(&buffers.0[1])).map_err(|fault| fault.kind)
    };
    let size = adder(5).len() as u32;
    assert_eq!([size, 0].map(|bytes| run(adder(5), bytes)), [Ok(vec![6]), Ok(vec![6])]);
    assert_eq!(run(adder(5), size + 4), Err(FaultKind::HostAddress));
    assert_eq!(run(vec![0; 400], 400), Err(FaultKind::Malformed));
}

#[test]
fn a_load_of_no_known_pdi_only_resets() {
    let mut simulator = Simulator::new(Options::default());
    simulator.load_pdi(&adder(1), &mut Buffers::default()).unwrap();
    let fault = stream(&[load(1)]).run_on(&mut simulator, &mut Buffers(vec![vec![0; 4]; 2]));
    assert!(fault.is_err_and(|fault| fault.to_string().contains("no route")));
}

#[test]
fn a_fault_in_a_loaded_pdi_gives_its_place_there() {
    let mut simulator = Simulator::new(Options::default());
    let image = pdi::write(&[Op::Write { address: CORE.base() + 0x5_0000, value: 0 }]).unwrap();
    simulator.provide_pdi(4, &image).unwrap();
    let fault = stream(&[load(4)]).run_on(&mut simulator, &mut Buffers::default()).unwrap_err();
    assert!(fault.message.ends_with("(operation 0 of PDI 4) (operation 0)"), "{fault}");
    assert_eq!(simulator.provide_pdi(5, &image[1..]).unwrap_err().kind, FaultKind::Malformed);
}
