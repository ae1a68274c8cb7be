//! What runs: the context's PDI, a stream, and the PDIs that the stream loads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xdna_array::control_elf::{self, Sequence};
use xdna_array::{Op, Register, elf, pdi, stream};

use crate::design::{MAX_DESIGN_BYTES, NPU1, Programs, pdi_in, stream_in};
use crate::files;

/// The kernel that mlir-aie makes of a device with no name.
const DEFAULT_KERNEL: &str = "main";

#[derive(Default)]
pub(super) struct Parts {
    /// The context's PDI. A full ELF has none.
    pub(super) image: Option<Vec<u8>>,
    pub(super) stream: Vec<u8>,
    pub(super) ops: Vec<Op>,
    pub(super) pdis: BTreeMap<u16, Vec<u8>>,
}

/// The PDI in a file, which must be for this device.
pub(super) fn checked_pdi(file: &[u8]) -> Result<Vec<u8>> {
    if elf::recognise(file) && !control_elf::recognise(file) {
        elf::parse(file)?;
        bail!("this is one core's ELF; give the xclbin, PDI or full ELF that holds it");
    }
    let image = pdi_in(file)?;
    let for_npu1 = Programs::of(&pdi::parse(image)?).are_for_npu1();
    ensure!(!for_npu1, "built for {NPU1}, not npu2 (XDNA2): its cores' code is AIE2");
    Ok(image.to_vec())
}

impl Parts {
    /// Takes a full ELF.
    pub(super) fn of_full_elf(file: &[u8], kernel: Option<&str>) -> Result<Self> {
        ensure!(
            control_elf::parse(file)?.full,
            "this ELF holds a stream and no configuration; give its xclbin or PDI before it"
        );
        Self::of_stream(file, kernel)
    }

    /// Takes a stream: as it is, as text, or in an ELF with any PDIs.
    pub(super) fn of_stream(file: &[u8], kernel: Option<&str>) -> Result<Self> {
        if !control_elf::recognise(file) {
            ensure!(
                kernel.is_none(),
                "--kernel chooses among the streams of an ELF, and this is none"
            );
            ensure!(!elf::recognise(file), "this ELF holds no transaction stream");
            let stream = stream_in(file).into_owned();
            return Ok(Self { ops: stream::parse(&stream)?, stream, ..Self::default() });
        }
        let elf = control_elf::parse(file)?;
        let sequence = choose(&elf.sequences, kernel)?;
        ensure!(!sequence.for_npu1, "its stream is built for {NPU1}, not npu2 (XDNA2)");
        if let Some(symbol) = sequence.unresolved.first() {
            bail!("its stream needs {symbol:?} from the runtime, which is not simulated");
        }
        let mut pdis = BTreeMap::new();
        for (&id, image) in &elf.pdis {
            pdis.insert(id, checked_pdi(image).with_context(|| format!("PDI {id}"))?);
        }
        let ops = sequence.ops.clone();
        Ok(Self { image: None, stream: stream::write(&ops)?, ops, pdis })
    }

    pub(super) fn add_pdi(&mut self, id: u16, path: &Path) -> Result<()> {
        let loaded = |op: &Op| matches!(*op, Op::LoadPdi { id: other, .. } if other == id);
        ensure!(self.ops.iter().any(loaded), "--pdi: the stream loads no PDI {id}");
        let file = files::read(path, MAX_DESIGN_BYTES)?;
        self.pdis.insert(id, checked_pdi(&file).with_context(|| path.display().to_string())?);
        Ok(())
    }

    /// Settles the loads whose PDI was not given. A bare stream names PDIs only by number, so one
    /// that the stream relies on is the image, if it is the only one.
    pub(super) fn resolve_loads(&mut self) -> Result<()> {
        let mut missing = relied_on(&self.ops);
        missing.retain(|id| !self.pdis.contains_key(id));
        let missing = Vec::from_iter(missing);
        match (&missing[..], &self.image) {
            ([], _) => {}
            (&[id], Some(image)) => {
                log::info!("the stream loads PDI {id}, which is taken to be the image");
                self.pdis.insert(id, image.clone());
            }
            _ => {
                let options: Vec<_> = missing.iter().map(|id| format!("--pdi {id}=FILE")).collect();
                bail!("the stream loads PDIs that were not given; add {}", options.join(" "));
            }
        }
        Ok(())
    }
}

/// The sequence that `--kernel` names, or else the only one, or else that of the default kernel.
fn choose<'a>(sequences: &'a [Sequence], wanted: Option<&str>) -> Result<&'a Sequence> {
    let matches = |sequence: &&Sequence| match wanted {
        None if sequences.len() == 1 => true,
        Some(name) if sequence.name == name => true,
        _ => sequence.name.split(':').next() == wanted.or(Some(DEFAULT_KERNEL)),
    };
    if let [only] = sequences.iter().filter(matches).collect::<Vec<_>>()[..] {
        return Ok(only);
    }
    let names: Vec<_> = sequences.iter().map(|sequence| format!("{:?}", sequence.name)).collect();
    bail!("--kernel must name one of its streams: {}", names.join(", "))
}

/// The PDIs without an address whose configuration the stream goes on to use. mlir-aie loads others,
/// which are empty, only for the reset: before another load, or before it configures by itself.
fn relied_on(ops: &[Op]) -> BTreeSet<u16> {
    let configures = |op: &Op| match *op {
        Op::Write { address, .. } | Op::BlockWrite { address, .. } => matches!(
            Register::decode(address),
            Some((_, Register::Master(_) | Register::Program(_)))
        ),
        _ => false,
    };
    let works = |op: &Op| !matches!(op, Op::Nop | Op::Preempt { .. });
    let sections = ops.chunk_by(|_, next| !matches!(next, Op::LoadPdi { .. }));
    let relied_on = sections.filter_map(|section| match section {
        [Op::LoadPdi { id, address: 0, .. }, rest @ ..] => {
            (rest.iter().any(works) && !rest.iter().any(configures)).then_some(*id)
        }
        _ => None,
    });
    relied_on.collect()
}
