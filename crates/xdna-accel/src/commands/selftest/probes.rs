//! One experiment for each hardware fact that nobody has measured. A probe says what it saw, in
//! words that are the same on any device that behaves the same.

use std::time::Duration;

use anyhow::{Result, ensure};
use xdna_array::Op;
use xdna_array::artifact::Artifact;
use xdna_backend::{Backend, Model};
use xdna_graph::{DType, Value};

use super::stages::Subject;
use super::{one_core, run_warm};

pub(super) struct Probe {
    pub name: &'static str,
    /// Whether results depend on the fact. Speed may depend on the others.
    pub essential: bool,
    pub run: fn(&Backend) -> Result<String>,
}

const fn essential(name: &'static str, run: fn(&Backend) -> Result<String>) -> Probe {
    Probe { name, essential: true, run }
}

const fn informative(name: &'static str, run: fn(&Backend) -> Result<String>) -> Probe {
    Probe { name, essential: false, run }
}

const ONE: u32 = 0x3F80_0000;
const MAC_RATE: &str = include_str!("programs/mac_rate.s");
const LOOP: &str =
    concat!(include_str!("programs/hardware_loop.s"), include_str!("programs/tally.s"));
const LOCKS: &str =
    concat!(include_str!("programs/lock_spacing.s"), include_str!("programs/tally.s"));

pub(super) const PROBES: [Probe; 17] = [
    essential("64-lane MAC results", mac_results),
    informative("64-lane MAC rate", |backend| cycles(backend, MAC_RATE, 6000, "MAC")),
    essential("accumulator rule", accumulator_rule),
    informative("subnormal inputs", |backend| {
        sums(backend, &[[0, 0x0040_0000, 0x7100_0000], [0x0040_0000, 0x0080_0000, ONE]])
    }),
    informative("subnormal results", |backend| sums(backend, &[[0, 0x0080_0000, 0x3F00_0000]])),
    informative("NaN results", |backend| {
        sums(backend, &[[0, 0x7FC0_0000, ONE], [0, 0x7F80_0000, 0]])
    }),
    informative("sum of negative zeros", |backend| sums(backend, &[[1 << 31, 1 << 31, ONE]])),
    essential("narrowing to BF16", narrowing),
    informative("hardware loop", |backend| passes(backend, LOOP)),
    informative("loop timing", |backend| cycles(backend, LOOP, 1000, "pass of 3 bundles")),
    essential("lock spacing", |backend| passes(backend, LOCKS)),
    informative("lock timing", |backend| cycles(backend, LOCKS, 1000, "pass of 12 bundles")),
    essential("self-contained streams", self_contained_streams),
    essential("relocation by the host", host_relocation),
    essential("run after idleness", after_idleness),
    informative("bank conflict", |backend| cycles(backend, &loads(0), 6000, "pair of loads")),
    informative("DMA through a busy bank", stolen_cycles),
];

fn ones() -> Vec<u8> {
    ((ONE >> 16) as u16).to_le_bytes().repeat(64)
}

fn cycles(backend: &Backend, program: &str, count: u32, unit: &str) -> Result<String> {
    let taken = one_core::run(backend, program, &ones())?[0];
    Ok(format!("{:.2} cycles a {unit}", f64::from(taken) / f64::from(count)))
}

/// A loop whose bundles each load from bank 0 and from this bank.
fn loads(bank: u32) -> String {
    let body = concat!(include_str!("programs/bank_loads.s"), include_str!("programs/tally.s"));
    format!("movxm p4, #{:#x}\n{body}", 0x70040 + 0x4000 * bank)
}

fn stolen_cycles(backend: &Backend) -> Result<String> {
    const WORDS: u32 = 3200;
    let alone = one_core::run(backend, &loads(2), &[])?[0];
    let stolen =
        f64::from(one_core::run_beside_dma(backend, &loads(2), WORDS)?[0]) - f64::from(alone);
    Ok(format!("{:.1} cycles for 32 bytes", stolen / f64::from(WORDS / 8)))
}

fn passes(backend: &Backend, program: &str) -> Result<String> {
    Ok(format!("{} of 1000 passes", one_core::run(backend, program, &[])?[1]))
}

fn mac_results(backend: &Backend) -> Result<String> {
    let output = one_core::run(backend, MAC_RATE, &ones())?;
    let right = output[16..80].iter().filter(|&&sum| f32::from_bits(sum) == 2000.0).count();
    Ok(format!("{right} of 64 lanes count to 2000"))
}

/// The bits of `accumulator + x * y` for each lane, all three given as FP32 bits.
fn sums(backend: &Backend, lanes: &[[u32; 3]]) -> Result<String> {
    let mut input = [0; one_core::BYTES];
    for (lane, [accumulator, x, y]) in lanes.iter().enumerate() {
        input[2 * lane..][..2].copy_from_slice(&x.to_le_bytes()[2..]);
        input[128 + 2 * lane..][..2].copy_from_slice(&y.to_le_bytes()[2..]);
        input[256 + 4 * lane..][..4].copy_from_slice(&accumulator.to_le_bytes());
    }
    let output = one_core::run(backend, include_str!("programs/accumulate.s"), &input)?;
    Ok(hexadecimal(output.into_iter().take(lanes.len())))
}

fn hexadecimal(words: impl Iterator<Item = u32>) -> String {
    words.map(|word| format!("{word:x}")).collect::<Vec<_>>().join(" ")
}

/// Sums on which IEEE rounding, truncation and the rule of two roundings all part ways.
fn accumulator_rule(backend: &Backend) -> Result<String> {
    // A product is given in units of the last place of 1.0.
    let lane = |accumulator: u32, units: f32| [accumulator, (units * f32::EPSILON).to_bits(), ONE];
    let below_two = 0x3FFF_FFFF;
    let lanes = [
        lane(ONE, 0.5),
        lane(ONE + 1, 0.5),
        lane(ONE, 0.75),
        lane(ONE, 1.5),
        lane(ONE, -0.375),
        lane(below_two, 2.375),
    ];
    // The accumulator is the smaller addend here, and most of the sum cancels.
    sums(backend, &[&lanes[..], &[[0xBF7F_FFFF, ONE, ONE], [0xBF7F_FFFD, ONE, ONE]]].concat())
}

/// Ties and near ties, for which one report says that no standard rounding fits.
fn narrowing(backend: &Backend) -> Result<String> {
    let cases = [0x3F80_8000, 0x3F81_8000, 0x3F80_C000, 0xBF80_4000, 0x3F80_8001, 0x7F7F_FFFF];
    let input = Value::from_bits(DType::Fp32, &[cases.len()], |index| cases[index]);
    let output = Subject { backend, conservative: false }.cast(&input, DType::Bf16)?;
    Ok(hexadecimal((0..cases.len()).map(|index| output.bits(index))))
}

fn load_loopback(backend: &Backend, bytes: u32) -> Result<Model<'_>> {
    Ok(backend.load(&Artifact::loopback(bytes)?.to_bytes()?)?)
}

/// Runs a loopback, and says whether it brought its own set-up.
fn copy(model: &Model, byte: u8) -> Result<bool> {
    let input = [vec![byte; model.slots()[0].bytes() as usize]];
    let outcome = model.run(&input)?;
    ensure!(outcome.outputs == input, "copy {byte} is wrong");
    Ok(outcome.report.self_contained)
}

/// A program that the context does not list, between runs of one that it does.
fn self_contained_streams(backend: &Backend) -> Result<String> {
    let listed = load_loopback(backend, 256)?;
    listed.warm_up()?;
    let late = load_loopback(backend, 128)?;
    let paths = [copy(&listed, 1)?, copy(&late, 2)?, copy(&late, 3)?, copy(&listed, 4)?];
    Ok(format!("right from {}", paths.map(|own| if own { "stream" } else { "PDI" }).join(", ")))
}

fn host_relocation(backend: &Backend) -> Result<String> {
    const INPUTS: u8 = 6;
    let mut artifact = Artifact::loopback(64)?;
    artifact.slots.splice(..1, vec![artifact.slots[0].clone(); INPUTS.into()]);
    for op in &mut artifact.commands[0].stages[0].ops {
        if let Op::Patch { argument, .. } = op {
            *argument += u32::from(INPUTS) - 1;
        }
    }
    let inputs: Vec<_> = (1..=INPUTS).map(|byte| [byte; 64]).collect();
    let output = run_warm(backend, &artifact, &inputs)?.outputs.concat();
    Ok(format!("{} of 64 bytes right", output.iter().filter(|&&byte| byte == INPUTS).count()))
}

fn after_idleness(backend: &Backend) -> Result<String> {
    let model = load_loopback(backend, 256)?;
    model.warm_up()?;
    copy(&model, 1)?;
    // The driver suspends the NPU after 5 s. The simulator has no clock that runs while it is idle.
    if backend.device_name() == "npu" {
        std::thread::sleep(Duration::from_secs(7));
    }
    copy(&model, 2).map(|_| "right".into())
}
