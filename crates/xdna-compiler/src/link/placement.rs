//! Gives each tensor that a stage moves its place in DDR.

use std::collections::{BTreeMap, HashMap};

use xdna_array::artifact::{Buffer, MAX_BUFFER_BYTES};

use crate::error::{Error, Result};
use crate::stage::Stage;
use crate::work::{Id, Work};

/// A DDR burst is cheapest from a multiple of this.
const ALIGNMENT: usize = 64;

pub(super) struct Placement<'a> {
    work: &'a Work,
    /// By root: the buffer, and the byte offset in it.
    places: HashMap<Id, (Buffer, usize)>,
    pub constants: Vec<u8>,
    pub scratch_bytes: usize,
}

impl<'a> Placement<'a> {
    pub fn new(work: &'a Work, stages: &[Stage]) -> Result<Self> {
        let slots = work.inputs.iter().chain(&work.outputs).zip(0..);
        let mut places: HashMap<Id, (Buffer, usize)> =
            slots.map(|(&id, slot)| (work[id].root, (Buffer::Slot(slot), 0))).collect();
        let roots = |stage: &'_ Stage| {
            let mut roots: Vec<Id> = stage
                .reads()
                .chain(stage.writes())
                .map(|region| work[region.tensor].root)
                .collect();
            roots.sort_unstable();
            roots.dedup();
            roots
        };
        let used: Vec<Vec<Id>> = stages.iter().map(roots).collect();
        let uses =
            used.iter().enumerate().flat_map(|(at, ids)| ids.iter().map(move |&id| (id, at)));
        let last_use: HashMap<Id, usize> = uses.collect();

        let (mut constants, mut stored, mut arena) = (Vec::new(), HashMap::new(), Arena::default());
        for (at, ids) in used.iter().enumerate() {
            for &id in ids {
                places.entry(id).or_insert_with(|| match &work[id].constant {
                    Some(value) => {
                        let offset = stored.entry(value.bytes()).or_insert_with(|| {
                            let offset = constants.len();
                            constants.extend_from_slice(value.bytes());
                            constants.resize(constants.len().next_multiple_of(ALIGNMENT), 0);
                            offset
                        });
                        (Buffer::Constants, *offset)
                    }
                    None => (Buffer::Scratch, arena.take(work[id].bytes())),
                });
            }
            for id in ids.iter().filter(|id| last_use[id] == at) {
                if let (Buffer::Scratch, offset) = places[id] {
                    arena.taken.remove(&offset);
                }
            }
        }
        for (what, bytes) in [("constants", constants.len()), ("intermediate tensors", arena.peak)]
        {
            if bytes as u64 > MAX_BUFFER_BYTES {
                return Err(Error::TooLarge(format!(
                    "the graph's {what} need {bytes} bytes at once, and the limit is \
                     {MAX_BUFFER_BYTES}; split the graph or its batch"
                )));
            }
        }
        Ok(Self { work, places, constants, scratch_bytes: arena.peak })
    }

    /// The buffer that holds a tensor, and its byte offset there.
    pub fn of(&self, tensor: Id) -> (Buffer, usize) {
        self.places[&self.work[tensor].root]
    }
}

/// First-fit allocation of the scratch.
#[derive(Default)]
struct Arena {
    /// Start and end of each live tensor.
    taken: BTreeMap<usize, usize>,
    peak: usize,
}

impl Arena {
    fn take(&mut self, bytes: usize) -> usize {
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        let mut start = 0;
        for (&next, &end) in &self.taken {
            if start + bytes <= next {
                break;
            }
            start = end;
        }
        self.taken.insert(start, start + bytes);
        self.peak = self.peak.max(start + bytes);
        start
    }
}
