//! Where the parameters and the caches lie: in a few large tensors.
//!
//! A guest sends every binding with every token, and the driver pins every buffer, so there must be few.

use std::collections::HashMap;

use xdna_array::artifact::{Artifact, Merge};
use xdna_backend::{Element, Role, Runtime, Slot, Tensor};

use crate::Result;

/// A tensor is no larger, unless it has only one part.
const TENSOR_BYTES: u64 = 256 << 20;
/// Each part starts on the same DRAM channel.
const ALIGNMENT: u64 = 4096;

/// By the name of the slot that each is bound to.
pub(crate) type Tensors = HashMap<String, Tensor>;

#[derive(Default)]
pub(crate) struct Layout {
    /// The name and the bytes of each tensor.
    tensors: Vec<(String, u64)>,
    /// For each of a graph's names, its tensor and its first byte there.
    parts: HashMap<String, (usize, u64)>,
}

impl Layout {
    /// Adds parts, each with its bytes, in tensors that hold no others.
    pub fn with(mut self, kind: &str, parts: impl Iterator<Item = (String, usize)>) -> Self {
        let first = self.tensors.len();
        for (name, bytes) in parts {
            let end = self.tensors[first..].last().map(|last| last.1.next_multiple_of(ALIGNMENT));
            let start = end.filter(|end| end + bytes as u64 <= TENSOR_BYTES).unwrap_or_else(|| {
                self.tensors.push((format!("{kind}.{}", self.tensors.len() - first), 0));
                0
            });
            let at = self.tensors.len() - 1;
            self.tensors[at].1 = start + bytes as u64;
            self.parts.insert(name, (at, start));
        }
        self
    }

    fn slot(&self, at: usize, role: Role) -> Slot {
        let (name, bytes) = self.tensors[at].clone();
        Slot { name, role, element: Element::Int8, shape: vec![bytes] }
    }

    pub fn allocate(&self, runtime: &Runtime) -> Result<Tensors> {
        let slots = (0..self.tensors.len()).map(|at| self.slot(at, Role::Input));
        slots.map(|slot| Ok((slot.name.clone(), runtime.tensor(&slot)?))).collect()
    }

    /// Replaces a part's bytes from `offset` on.
    pub fn write(&self, tensors: &Tensors, part: &str, offset: usize, bytes: &[u8]) -> Result<()> {
        let (at, start) = self.parts[part];
        Ok(tensors[&self.tensors[at].0].write_at(start + offset as u64, bytes)?)
    }

    /// Has an artifact bind these tensors, and not their parts.
    pub fn apply(&self, artifact: Artifact) -> Artifact {
        let mut merges = Vec::new();
        for (role, tensor) in [Role::Input, Role::Output]
            .into_iter()
            .flat_map(|role| (0..self.tensors.len()).map(move |at| (role, at)))
        {
            let members = artifact.slots.iter().enumerate().filter_map(|(position, slot)| {
                let &(at, start) = self.parts.get(&slot.name)?;
                (slot.role == role && at == tensor).then_some((position, start))
            });
            merges.push(Merge { slot: self.slot(tensor, role), members: members.collect() });
        }
        artifact.merge_slots(&merges)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_share_a_tensor_until_it_is_full() {
        let parts = |sizes: &'static [usize]| sizes.iter().map(|&size| (size.to_string(), size));
        let layout = Layout::default()
            .with("a", parts(&[300 << 20, 2, 200 << 20, 60 << 20]))
            .with("b", parts(&[6]));
        let sizes =
            [("a.0", 300 << 20), ("a.1", (200 << 20) + 4096), ("a.2", 60 << 20), ("b.0", 6)];
        assert_eq!(layout.tensors, sizes.map(|(name, bytes)| (name.to_owned(), bytes)));
        assert_eq!(layout.parts[&(200 << 20).to_string()], (1, 4096));
    }
}
