//! Cores in the array: locks, neighbours, streams, stages, threads, and what reports say of them.

use serde_json::Value;
use xdna_array::{COLUMNS, Channel, Descriptor, Op, Port, Register, Tile};
use xdna_sim::{Buffers, FaultKind, Mode, Options, Report, Simulator};

use crate::design::{Design, IN, MEMORY, OUT, ramp, round_trip, to_bytes, to_words};

const CORE: Tile = Tile::core(1, 0);
const WORDS: u32 = 128;

/// For each of `blocks` blocks at 0x70000, puts each word plus the parameter at 0x7C000 in a block
/// at `target`. Locks 0 and 1 guard the input; `free` and the next lock guard the output.
fn add_parameter(blocks: u32, target: u32, free: u8) -> String {
    format!(
        "movxm r8, #-1 | movxm r9, #1 | movxm r7, #{blocks} | movxm p2, #0x7C000 | lda r6, [p2, #0]
        | block: | acq #49, r8 | acq #{free}, r8
        | movxm p0, #0x70000 | movxm p1, #{target} | movxm r5, #{WORDS}
        | word: | lda r0, [p0], #4 | add r0, r0, r6 | st r0, [p1], #4 | add r5, r5, #-1
        | jnz r5, #word
        | rel #48, r9 | rel #{}, r9 | add r7, r7, #-1 | jnz r7, #block | done",
        free + 1
    )
}

/// Has `core` add `amount` to `blocks` blocks from its own channel, and `sender`'s channel send them.
fn stage(design: &mut Design, core: Tile, sender: Tile, blocks: u32, amount: u32) {
    let (input, output) = (Channel::s2mm(core, 0), Channel::mm2s(sender, 0));
    for (channel, hold) in [(input, true), (output, true), (input, false), (output, false)] {
        design.op(Op::channel_reset(channel, hold));
    }
    design.locks(sender, &[1, 0, 1, 0]).locks(core, &[1, 0, 1, 0]);
    design.task(input, 0, Descriptor::linear(0, WORDS).acquiring(0, 1).releasing(1, 1).then(0), 1);
    let send = Descriptor::linear(0x4000 + 4 * u64::from(amount), WORDS);
    design.task(output, 1, send.acquiring(3, 1).releasing(2, 1).then(1), 1);
    let (window, free) = if sender == core { (0x74000, 50) } else { (0x64000, 34) };
    design.op(Op::data(core, 0xC000, &amount.to_le_bytes()));
    design.core(core, &add_parameter(blocks, window + 4 * amount, free));
}

fn plus(amount: u32, words: u32) -> Vec<u32> {
    ramp(words).into_iter().map(|word| word + amount).collect()
}

/// One core in each column adds 7 to its share of the input.
fn all_columns() -> Design {
    let mut design = Design::default();
    let shims = (0..COLUMNS).map(Tile::shim);
    let share = |shim: Tile| {
        Descriptor::linear(16 * u64::from(WORDS) * u64::from(shim.column()), 4 * WORDS)
    };
    for shim in shims.clone() {
        let core = Tile::core(shim.column(), shim.column() % 4);
        design.route(Channel::mm2s(shim, 0), Channel::s2mm(core, 0), 0);
        design.route(Channel::mm2s(core, 0), Channel::s2mm(shim, 0), 0);
        stage(&mut design, core, core, 4, 7);
        design.shim(Channel::s2mm(shim, 0), share(shim));
        design.shim_descriptor(shim.column(), 0, 0, share(shim));
    }
    for shim in shims.clone() {
        design.op(Op::push(Channel::mm2s(shim, 0), xdna_array::Task::once(0)));
    }
    design.op(Ok(Op::WaitToken {
        channel: Channel::s2mm(Tile::shim(0), 0),
        columns: COLUMNS,
        rows: 1,
    }));
    design
}

fn run_all_columns(options: Options) -> Report {
    let (output, report) =
        all_columns().run_with(options, &ramp(32 * WORDS), 32 * WORDS as usize).unwrap();
    assert_eq!(output, plus(7, 32 * WORDS));
    report
}

#[test]
fn results_and_cycles_are_the_same_on_any_number_of_threads() {
    for mode in [Mode::Exact, Mode::Hostile(3)] {
        let run =
            |threads| run_all_columns(Options { mode, threads, trace: true, ..Options::default() });
        let alone = run(1);
        assert!(alone == run(2) && alone == run(7));
    }
}

fn events(report: &Report) -> Vec<Value> {
    let mut text = Vec::new();
    report.write_trace(&mut text).unwrap();
    serde_json::from_value(serde_json::from_slice::<Value>(&text).unwrap()["traceEvents"].take())
        .unwrap()
}

/// The cycles of each span of the timeline that has this name.
pub fn spans(report: &Report, name: &str) -> Vec<u64> {
    let named = events(report).into_iter().filter(|event| event["name"] == name);
    named.map(|event| event["args"]["cycles"].as_u64().unwrap()).collect()
}

#[test]
fn the_report_and_the_timeline_account_for_the_cycles() {
    let report = run_all_columns(Options { trace: true, ..Options::default() });
    let json = report.to_json();
    assert_eq!((&json["device"], &json["cores"]), (&"sim".into(), &8.into()));
    assert_eq!(json["ddr_read_bytes"], 128 * WORDS);
    assert_eq!(json["ddr_write_bytes"], 128 * WORDS);
    assert!(json["binds"].as_str().unwrap().starts_with("core tile"));
    // For each word, four instructions of eight bundles, and a branch with five delay slots.
    let loop_bundles = u64::from(32 * WORDS * 38);
    assert!((loop_bundles..loop_bundles * 21 / 20).contains(&report.core_total().other_issue));
    let causes = json["core_cycles"].as_object().unwrap().values();
    assert_eq!(causes.map(|cycles| cycles.as_u64().unwrap()).sum::<u64>(), 8 * report.array_cycles);

    let mut events = events(&report);
    let tracks = events.iter().filter(|event| event["name"] == "thread_name");
    assert_eq!(tracks.count(), 1 + 8 * 5, "firmware, and a core and four channels in each column");
    assert_eq!(spans(&report, "descriptor 1").len(), 8 * (4 + 1));
    events.retain(|event| event["ph"] == "X");
    let nanoseconds = |value: &Value| (1e3 * value.as_f64().unwrap()).round() as u64;
    events.sort_by_key(|event| (event["tid"].as_u64(), nanoseconds(&event["ts"])));
    for pair in events.windows(2).filter(|pair| pair[0]["tid"] == pair[1]["tid"]) {
        let end = nanoseconds(&pair[0]["ts"]) + nanoseconds(&pair[0]["dur"]);
        assert!(end <= nanoseconds(&pair[1]["ts"]), "{pair:?} overlap");
    }
}

/// Adds 10 to three blocks, and then 20 to a fourth.
pub fn two_stages() -> Design {
    let mut design = round_trip(CORE);
    for (offset, blocks, amount) in [(0, 3, 10), (12 * WORDS, 1, 20)] {
        let bd = Descriptor::linear(offset.into(), blocks * WORDS);
        stage(&mut design, CORE, CORE, blocks, amount);
        design.shim(IN, bd).shim(OUT, bd).wait(OUT);
    }
    design
}

#[test]
fn stages_rewrite_descriptors_parameters_and_programs_on_every_run() {
    let mut expected = plus(10, 4 * WORDS);
    expected[3 * WORDS as usize..].iter_mut().for_each(|word| *word += 10);
    for mode in [Mode::Exact, Mode::Hostile(1), Mode::Hostile(2)] {
        let mut simulator = Simulator::new(Options { mode, ..Options::default() });
        for run in 0..3 {
            let mut buffers =
                Buffers(vec![to_bytes(&ramp(4 * WORDS)), vec![0; 16 * WORDS as usize]]);
            two_stages().run_on(&mut simulator, &mut buffers).unwrap();
            assert_eq!(to_words(&buffers.0[1]), expected);
            if run == 1 {
                simulator.scramble();
            }
        }
    }
}

#[test]
fn a_core_reaches_its_neighbours_memory_and_locks() {
    let (north, bd) = (Tile::core(1, 1), Descriptor::linear(0, 2 * WORDS));
    let mut design = Design::default();
    design.route(IN, Channel::s2mm(CORE, 0), 0).route(Channel::mm2s(north, 0), OUT, 0);
    stage(&mut design, CORE, north, 2, 5);
    design.shim(IN, bd).shim(OUT, bd).wait(OUT);
    assert_eq!(design.run(&ramp(2 * WORDS), 2 * WORDS as usize).0, plus(5, 2 * WORDS));
}

#[test]
fn a_core_reads_and_writes_streams() {
    let mut design = Design::default();
    design.connect(IN.tile, Port::Dma(0), Port::North(0)).connect(
        IN.tile,
        Port::North(0),
        Port::Dma(0),
    );
    design.connect(MEMORY, Port::South(0), Port::North(0)).connect(
        MEMORY,
        Port::North(0),
        Port::South(0),
    );
    design.connect(CORE, Port::South(0), Port::Core(0)).connect(
        CORE,
        Port::Core(0),
        Port::South(0),
    );
    design.core(CORE, "again: | mov r0, ss | add r0, r0, #3 | mov ms, r0 | j #again");
    design.shim(IN, Descriptor::linear(0, 300)).shim(OUT, Descriptor::linear(0, 300)).wait(OUT);
    let (output, report) = design.run(&ramp(300), 300);
    assert_eq!(output, plus(3, 300));
    assert!(report.core_total().stream > 0);
}

/// A core sends 8 vectors of its memory down the cascade, and [`CORE`] stores them for its DMA.
fn cascade(sender: Tile, directions: [u32; 2]) -> Design {
    let mut design = round_trip(CORE);
    design.op(Op::data(sender, 0, &to_bytes(&ramp(WORDS))));
    for (tile, direction) in [sender, CORE].into_iter().zip(directions) {
        design.op(Op::write(tile, Register::Cascade, direction));
    }
    let eight_times = |body: &str| {
        format!(
            "movxm p0, #0x70000 | movxm r0, #8 | again: | {body} | add r0, r0, #-1 | jnz r0, #again"
        )
    };
    design.core(sender, &(eight_times("vlda x0, [p0], #64 | vmov mcd, x0") + " | done"));
    let send = Descriptor::linear(0, WORDS).acquiring(0, 1);
    design.locks(CORE, &[0]).task(Channel::mm2s(CORE, 0), 0, send, 1);
    let receive = eight_times("vmov x0, scd | vst x0, [p0], #64");
    design.core(CORE, &(receive + " | movxm r1, #1 | rel #48, r1 | done"));
    design.shim(OUT, Descriptor::linear(0, WORDS)).wait(OUT);
    design
}

#[test]
fn the_cascade_runs_south_or_east_and_holds_its_sender_back() {
    for (sender, directions) in [(Tile::core(1, 1), [0, 0]), (Tile::core(0, 0), [2, 1])] {
        let (output, report) = cascade(sender, directions).run(&[], WORDS as usize);
        assert_eq!((output, report.cores()), (ramp(WORDS), 2));
    }
    let crossed =
        cascade(Tile::core(0, 0), [2, 0]).run_with(Options::default(), &[], WORDS as usize);
    let fault = crossed.unwrap_err().to_string();
    assert!(
        fault.contains("waits for core (1,3) on the cascade\n  core (1,3) is not enabled"),
        "{fault}"
    );
}

#[test]
fn a_core_reaches_its_tiles_registers_only_over_an_enabled_bus() {
    let run = |enabled: u32| {
        let mut design = Design::default();
        design.locks(CORE, &[41, 0]).op(Op::write(CORE, Register::ProcessorBus, enabled));
        let program = "movxm p0, #0x9F000 | lda.tm r0, [p0, #0] | add r0, r0, #1
            | st.tm r0, [p0, #16] | done";
        let address = Register::Lock(1).address(CORE).unwrap();
        design.core(CORE, program).op(Ok(Op::Poll { address, mask: 63, value: 42 }));
        design.run_with(Options::default(), &[], 0).map(drop).map_err(|fault| fault.kind)
    };
    assert_eq!([run(1), run(0)], [Ok(()), Err(FaultKind::UnknownRegister)]);
}

#[test]
fn dma_steals_cycles_only_from_the_bank_that_a_core_is_using() {
    let stolen = |address: u64| {
        let mut design = round_trip(CORE);
        // One bundle in 16 loads from bank 0.
        let program = "movxm r1, #1 | rel #48, r1 | movxm p0, #0x70000
            | again: | lda r0, [p0, #0] | j #again";
        design.locks(CORE, &[0]).core(CORE, program);
        design.task(Channel::s2mm(CORE, 0), 0, Descriptor::linear(address, 4000), 100);
        design
            .shim_descriptor(1, 0, 0, Descriptor::linear(0, 4000))
            .with_token(IN, 0, 100)
            .wait(IN);
        design.run(&ramp(4000), 0).1.core_times[&CORE].bank
    };
    assert_eq!(stolen(0x4000), 0);
    let expected = 0.72 * (4.0 * 4000.0 * 100.0 / 32.0) / 16.0;
    assert!((stolen(0) as f64 / expected - 1.0).abs() < 0.1, "{} against {expected}", stolen(0));
}
