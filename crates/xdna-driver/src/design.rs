//! Running someone else's design as it is.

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
    if buffers.len() > MAX_ARGUMENTS {
        return Err(Error::Misfit(format!(
            "{} buffers, and a command takes at most {MAX_ARGUMENTS}",
            buffers.len()
        )));
    }
    let client = Client::new(SimulatedNode::new(options).connect());
    let mut heap = Heap::create(&client)?;
    let mut context = Context::create(&client, vec![heap.store(pdi)?])?;
    let stream = heap.store(stream)?;

    let (mut shared, mut claims) = (Vec::new(), Vec::new());
    for bytes in buffers.iter() {
        let length = bytes.len() as u64;
        let buffer = Buffer::allocate(&client, length.max(1), PAGE_BYTES)?;
        buffer.write(0..length, |target| target.copy_from_slice(bytes))?;
        claims.push(Claim::new(&buffer, 0, length, true)?);
        shared.push(buffer);
    }
    claims.iter().for_each(Claim::give_to_device);
    let (arguments, objects): (Vec<_>, Vec<_>) =
        claims.iter().map(|claim| (claim.address(), claim.handle())).unzip();
    context.submit(0, &stream, &arguments, &objects)?;
    context.finish_all()?;
    claims.into_iter().for_each(|claim| claim.give_to_cpu());

    for (bytes, buffer) in buffers.iter_mut().zip(shared) {
        buffer.read(0..bytes.len() as u64, |source| bytes.copy_from_slice(source))?;
    }
    Ok(client
        .node
        .take_observations()
        .figures
        .expect("the simulated node observes every command that completes"))
}
