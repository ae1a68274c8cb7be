//! Puts a model's parameters on the device. The host holds only a panel of them at a time.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::thread;

use half::bf16;
use xdna_array::packing::SIDE;
use xdna_backend::{Element, Role, Runtime, Slot, Tensor};
use xdna_checkpoint::Rows;

use crate::Result;
use crate::parameters::{Linear, Parameters};

/// Reading and packing are soon bound by memory.
const MAX_THREADS: usize = 8;

/// By the name of the input that each is bound to.
pub(crate) type Tensors = HashMap<String, Tensor>;

pub(crate) fn tensor(
    runtime: &Runtime,
    name: &str,
    element: Element,
    shape: &[usize],
) -> Result<Tensor> {
    let shape = shape.iter().map(|&size| size as u64).collect();
    Ok(runtime.tensor(&Slot { name: name.into(), role: Role::Input, element, shape })?)
}

pub(crate) fn bf16_bytes(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect()
}

pub(crate) fn all(runtime: &Runtime, parameters: &Parameters) -> Result<Tensors> {
    let waiting = Mutex::new(Vec::from_iter(parameters.linears()).into_iter());
    let work = || -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        while let Some(next) = { waiting.lock().unwrap_or_else(PoisonError::into_inner).next() } {
            tensors.extend(linear(runtime, next)?);
        }
        Ok(tensors)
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
    let mut tensors = shares.into_iter().collect::<Result<Vec<_>>>()?.concat();
    for own in parameters.vectors() {
        tensors.push(vector(runtime, &own.name, &bf16_bytes(own.values.iter().copied()))?);
    }
    Ok(tensors.into_iter().map(|tensor| (tensor.slot().name.clone(), tensor)).collect())
}

fn vector(runtime: &Runtime, name: &str, bytes: &[u8]) -> Result<Tensor> {
    let tensor = tensor(runtime, name, Element::Bf16, &[1, bytes.len() / 2])?;
    tensor.write(bytes)?;
    Ok(tensor)
}

/// The packed weights, and any scales of their rows.
fn linear(runtime: &Runtime, linear: &Linear) -> Result<Vec<Tensor>> {
    let packing = linear.packing();
    let mut tensors = vec![tensor(runtime, &linear.name, Element::Int8, &[packing.bytes()])?];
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
        tensors[0].write_at((panel * packing.panel_bytes()) as u64, &packed)?;
        row_scales.extend(rows.row_scales.iter().flat_map(|bits| bits.to_le_bytes()));
        rows.clear();
        packed.clear();
    }
    if let Some(name) = linear.row_scales() {
        tensors.push(vector(runtime, &name, &row_scales)?);
    }
    Ok(tensors)
}
