//! The simulator as its callers see it: commands in, reports out.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use xdna_array::{FormatError, pdi, stream};

use crate::array::{Array, Command, Machine};
use crate::{Fault, FaultKind, HostMemory, Mode, Options, Report, Stage};

/// One simulated NPU. Its state lasts from command to command.
pub struct Simulator {
    options: Options,
    /// Draws garbage and delays.
    random: fastrand::Rng,
    array: Array,
}

impl Simulator {
    /// An array whose memories hold garbage, and whose locks and descriptors are unset.
    pub fn new(options: Options) -> Self {
        let (Mode::Jitter(seed) | Mode::Hostile(seed)) = options.mode else {
            return Self::seeded(options, 0);
        };
        Self::seeded(options, seed)
    }

    fn seeded(options: Options, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self { options, array: Array::new(&options, &mut random), random }
    }

    /// While `flag` is set, commands end within milliseconds with [`FaultKind::Stopped`].
    pub fn stop_when(&mut self, flag: Arc<AtomicBool>) {
        self.array.stop = flag;
    }

    /// Goes on past the faults that the chip would go on past, such as an unaligned access, with a
    /// warning in the report for each place. The results may then be wrong, as the chip's would be.
    pub fn keep_going(&mut self) {
        self.array.keep_going = true;
    }

    /// Provides the PDI that streams load by this id, as XRT does from a full ELF.
    ///
    /// A load of any other id reads host memory, or only resets the array if it has no address.
    pub fn provide_pdi(&mut self, id: u16, pdi: &[u8]) -> Result<(), Fault> {
        self.array.pdis.provide(id, pdi::parse(pdi).map_err(malformed)?, pdi.len());
        Ok(())
    }

    /// Loses all tile state but data memory, as a timeout or a new context does. Every fault does this too.
    pub fn reset(&mut self) {
        self.array.restart(&self.options, &mut self.random);
    }

    /// Loses data memory as well, as a suspend or another client's work does.
    pub fn scramble(&mut self) {
        self.array.scramble(&self.options, &mut self.random);
    }

    /// The core programs that have run lately, each of which knows the bundles that were executed.
    pub fn programs(&self) -> impl Iterator<Item = &crate::core::Program> {
        self.array.programs.iter().map(|program| &**program)
    }

    /// Runs the configuration in a PDI. Its report has no submission cost.
    pub fn load_pdi(&mut self, pdi: &[u8], host: &mut dyn HostMemory) -> Result<Report, Fault> {
        let ops = pdi::parse(pdi).map_err(malformed)?;
        self.array.pdis.forget_loads();
        self.execute(Command::Pdi { ops: &ops, bytes: pdi.len() }, &[], host)
    }

    /// Runs a transaction stream to its end. `arguments` are the host addresses of the buffers
    /// that its patches name.
    pub fn run(
        &mut self,
        stream: &[u8],
        arguments: &[u64],
        host: &mut dyn HostMemory,
    ) -> Result<Report, Fault> {
        self.run_in_stages(stream, &[], arguments, host)
    }

    /// The same, with a line in [`Report::stages`] for each of these parts of the stream.
    pub fn run_in_stages(
        &mut self,
        stream: &[u8],
        stages: &[Stage],
        arguments: &[u64],
        host: &mut dyn HostMemory,
    ) -> Result<Report, Fault> {
        let ops = stream::parse(stream).map_err(malformed)?;
        self.execute(Command::Stream { ops: &ops, arguments }, stages, host)
    }

    fn execute(
        &mut self,
        command: Command<'_>,
        stages: &[Stage],
        host: &mut dyn HostMemory,
    ) -> Result<Report, Fault> {
        let machine = Machine::new(&mut self.array, command, host, &self.options, &mut self.random);
        machine.in_stages(stages).run().map_err(|fault| {
            // The chip cannot be stopped, so what a stopped command leaves stands for nothing.
            if fault.kind == FaultKind::Stopped {
                self.scramble()
            } else {
                self.reset()
            }
            *fault
        })
    }
}

fn malformed(error: FormatError) -> Fault {
    Fault { kind: FaultKind::Malformed, cycle: 0, message: error.to_string(), operation: None }
}
