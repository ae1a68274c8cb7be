//! Puts a model's parameters on the device. The host holds only a panel of them at a time.

use std::sync::{Mutex, PoisonError};
use std::thread;

use half::bf16;
use xdna_array::packing::SIDE;
use xdna_backend::Runtime;
use xdna_checkpoint::Rows;

use crate::Result;
use crate::layout::{Layout, Tensors};
use crate::parameters::{Linear, Parameters};

/// Reading and packing are soon bound by memory.
const MAX_THREADS: usize = 8;

pub(crate) fn bf16_bytes(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect()
}

pub(crate) fn all(runtime: &Runtime, layout: &Layout, parameters: &Parameters) -> Result<Tensors> {
    let tensors = layout.allocate(runtime)?;
    let write = |part: &str, offset, bytes: &[u8]| layout.write(&tensors, part, offset, bytes);
    let waiting = Mutex::new(Vec::from_iter(parameters.linears()).into_iter());
    let work = || -> Result<()> {
        while let Some(next) = { waiting.lock().unwrap_or_else(PoisonError::into_inner).next() } {
            linear(next, write)?;
        }
        Ok(())
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let shares: Vec<_> = thread::scope(|scope| {
        // If no more threads can be had, this one does their work.
        let others = Vec::from_iter(
            (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)),
        );
        let own = work();
        others
            .into_iter()
            .map(|other| other.join().expect("reading a checkpoint does not panic"))
            .chain([own])
            .collect()
    });
    shares.into_iter().collect::<Result<()>>()?;
    for own in parameters.vectors() {
        write(&own.name, 0, &bf16_bytes(own.values.iter().copied()))?;
    }
    Ok(tensors)
}

/// The packed weights, and any scales of their rows.
fn linear(linear: &Linear, write: impl Fn(&str, usize, &[u8]) -> Result<()>) -> Result<()> {
    let packing = linear.packing();
    let (mut rows, mut packed, mut row_scales) = (Rows::default(), Vec::new(), Vec::new());
    for panel in 0..packing.panels() {
        let mut above = 0;
        for part in &linear.parts {
            let [first, end] =
                [panel, panel + 1].map(|edge| (edge * SIDE).saturating_sub(above).min(part.rows()));
            if first < end {
                part.read(first..end, &mut rows)?;
            }
            above += part.rows();
        }
        packing.pack_panel(&rows.codes, [&[], &rows.scales, &rows.minima], &mut packed);
        write(&linear.name, panel * packing.panel_bytes(), &packed)?;
        row_scales.extend(rows.row_scales.iter().flat_map(|bits| bits.to_le_bytes()));
        rows.clear();
        packed.clear();
    }
    linear.row_scales().map_or(Ok(()), |name| write(&name, 0, &row_scales))
}
