//! Running someone else's design as it is.

use xdna_sim::FaultKind;

use crate::buffer::Claim;
use crate::client::Client;
use crate::context::Context;
use crate::heap::Heap;
use crate::packet::MAX_ARGUMENTS;
use crate::uapi::PAGE_BYTES;
use crate::{Buffer, Error, Simulated, SimulatedNode, SimulatorOptions};

/// Runs a PDI and a stream on a new simulated node, with `buffers` as their arguments.
///
/// Nothing is verified, which is why no real device can be given. The buffers change only on success.
pub fn run_design(
    options: SimulatorOptions,
    pdi: &[u8],
    stream: &[u8],
    buffers: &mut [Vec<u8>],
) -> Result<Simulated, Error> {
    Design::new(pdi, stream).run(options, buffers)
}

/// A design that needs more than [`run_design`] takes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Design<'a> {
    pdi: &'a [u8],
    stream: &'a [u8],
    /// The PDIs that the stream loads, each with its id.
    pub loaded_pdis: Vec<(u16, &'a [u8])>,
    /// The buffer of each argument, if that is not simply each buffer in turn.
    pub arguments: Option<Vec<usize>>,
    /// Whether faults that the chip would go on past are only warnings.
    pub keep_going: bool,
    /// Whether large buffers get 2 MiB pages, as they do by default.
    pub huge_pages: bool,
}

impl<'a> Design<'a> {
    /// The context's PDI, and the stream of its one command.
    pub fn new(pdi: &'a [u8], stream: &'a [u8]) -> Self {
        Self {
            pdi,
            stream,
            loaded_pdis: Vec::new(),
            arguments: None,
            keep_going: false,
            huge_pages: true,
        }
    }

    /// Runs it as [`run_design`] does.
    pub fn run(
        &self,
        options: SimulatorOptions,
        buffers: &mut [Vec<u8>],
    ) -> Result<Simulated, Error> {
        let outcome = self.run_padded(options, buffers, 1);
        match &outcome {
            // The chip reaches whole pages, so it ignores an overrun that stays inside the last.
            Err(Error::Command { detail: Some(fault), .. })
                if self.keep_going && fault.starts_with(&FaultKind::HostAddress.to_string()) =>
            {
                let mut simulated = self.run_padded(options, buffers, PAGE_BYTES)?;
                let warning = format!("{fault}; every buffer now runs to the end of its last page");
                simulated.report.warnings.insert(0, warning);
                Ok(simulated)
            }
            _ => outcome,
        }
    }

    /// Gives the device each buffer with zeros after it, up to a multiple of `granule` bytes.
    fn run_padded(
        &self,
        options: SimulatorOptions,
        buffers: &mut [Vec<u8>],
        granule: u64,
    ) -> Result<Simulated, Error> {
        let arguments = self.checked_arguments(buffers.len())?;
        let mut client = Client::new(self.node(options)?.connect());
        client.huge_pages = self.huge_pages;
        let mut heap = Heap::create(&client)?;
        let mut context = Context::create(&client, vec![heap.store(self.pdi)?])?;
        let stream = heap.store(self.stream)?;

        let (mut shared, mut claims) = (Vec::new(), Vec::new());
        for bytes in buffers.iter() {
            let length = (bytes.len() as u64).next_multiple_of(granule);
            let buffer = Buffer::allocate(&client, length.max(1), PAGE_BYTES)?;
            buffer.write(0..bytes.len() as u64, |target| target.copy_from_slice(bytes))?;
            claims.push(Claim::new(&buffer, 0, length, true)?);
            shared.push(buffer);
        }
        claims.iter().for_each(Claim::give_to_device);
        let addresses: Vec<_> = arguments.iter().map(|&buffer| claims[buffer].address()).collect();
        let objects: Vec<_> = claims.iter().map(Claim::handle).collect();
        context.submit(0, &stream, &addresses, &objects, None)?;
        context.finish_all()?;
        claims.into_iter().for_each(|claim| claim.give_to_cpu());

        for (bytes, buffer) in buffers.iter_mut().zip(shared) {
            buffer.read(0..bytes.len() as u64, |source| bytes.copy_from_slice(source))?;
        }
        let figures = client.node.take_observations().figures;
        Ok(figures.expect("the simulated node observes every command that completes"))
    }

    fn checked_arguments(&self, buffers: usize) -> Result<Vec<usize>, Error> {
        let arguments = self.arguments.clone().unwrap_or_else(|| (0..buffers).collect());
        let count = arguments.len();
        let problem = if count > MAX_ARGUMENTS {
            format!("{count} buffers, and a command takes at most {MAX_ARGUMENTS}")
        } else if let Some(absent) = arguments.iter().find(|&&buffer| buffer >= buffers) {
            format!("an argument names buffer {absent}, and there are {buffers}")
        } else {
            return Ok(arguments);
        };
        Err(Error::Misfit(problem))
    }

    fn node(&self, options: SimulatorOptions) -> Result<SimulatedNode, Error> {
        let node = SimulatedNode::new(options);
        if self.keep_going {
            node.with_simulator(|simulator| simulator.keep_going());
        }
        for &(id, pdi) in &self.loaded_pdis {
            node.with_simulator(|simulator| simulator.provide_pdi(id, pdi))
                .map_err(|fault| Error::Misfit(format!("PDI {id}: {}", fault.message)))?;
        }
        Ok(node)
    }
}
