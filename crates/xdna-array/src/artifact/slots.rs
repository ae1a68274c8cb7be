//! Changes to what an artifact binds, which leave its work as it is.

use super::{Artifact, Buffer, Element, Role, Slot};
use crate::Op;

/// A slot that stands for several others.
#[derive(Clone, Debug)]
pub struct Merge {
    /// The new slot.
    pub slot: Slot,
    /// The position of each old slot, and the byte of the new one at which it lies.
    pub members: Vec<(usize, u64)>,
}

impl Artifact {
    /// Turns the constants into one more input, `packed_weights`, after the others, and returns their bytes.
    ///
    /// A guest then uploads the weights once. An artifact with no constants stays as it is.
    pub fn lift_constants(mut self) -> (Self, Vec<u8>) {
        let weights = std::mem::take(&mut self.constants);
        if weights.is_empty() {
            return (self, weights);
        }
        let (position, shape) = (self.slots_for(Role::Input).count(), vec![weights.len() as u64]);
        let slot = Slot {
            name: "packed_weights".into(),
            role: Role::Input,
            element: Element::Int8,
            shape,
        };
        self.slots.insert(position, slot);
        self.redirect(|buffer| match buffer {
            Buffer::Constants => (Buffer::Slot(position as u16), 0),
            Buffer::Slot(slot) if usize::from(slot) >= position => (Buffer::Slot(slot + 1), 0),
            other => (other, 0),
        });
        (self, weights)
    }

    /// Replaces groups of slots by one each, after the others of its role, so that a submission binds fewer.
    ///
    /// No member may hold indices. A state's two slots must lie at the same byte of two merges of one size.
    pub fn merge_slots(mut self, merges: &[Merge]) -> Self {
        let (old, mut moved) = (std::mem::take(&mut self.slots), std::collections::HashMap::new());
        let is_merged =
            |at: usize| merges.iter().flat_map(|merge| &merge.members).any(|member| member.0 == at);
        let alone = old.into_iter().enumerate().filter(|(at, _)| !is_merged(*at));
        let mut all =
            Vec::from_iter(alone.map(|(at, slot)| Merge { slot, members: vec![(at, 0)] }));
        all.extend(merges.iter().filter(|merge| !merge.members.is_empty()).cloned());
        all.sort_by_key(|merge| merge.slot.role);
        for (position, Merge { slot, members }) in (0..).zip(all) {
            let place = |(at, offset)| (Buffer::Slot(at as u16), (Buffer::Slot(position), offset));
            moved.extend(members.into_iter().map(place));
            self.slots.push(slot);
        }
        self.redirect(|buffer| moved.get(&buffer).copied().unwrap_or((buffer, 0)));
        self.states.sort_by_key(|state| state.input);
        self.states.dedup();
        self
    }

    /// Replaces each use of a buffer by one of the buffer that `to` gives, from so many bytes on.
    fn redirect(&mut self, to: impl Fn(Buffer) -> (Buffer, u64)) {
        let stages = self.commands.iter_mut().flat_map(|command| &mut command.stages);
        for op in stages.flat_map(|stage| &mut stage.ops) {
            let Op::Patch { argument, offset, .. } = op else { continue };
            let (buffer, start) = match Buffer::from_argument(*argument) {
                Some(row @ Buffer::Row(at)) => {
                    (row, self.chosen_rows.get(usize::from(at)).map_or(0, |row| to(row.table).1))
                }
                Some(buffer) => to(buffer),
                None => continue,
            };
            (*argument, *offset) = (buffer.argument(), offset.saturating_add(start));
        }
        let mut slots = Vec::from_iter(self.indices.iter_mut().map(|indices| &mut indices.slot));
        for row in &mut self.chosen_rows {
            row.table = to(row.table).0;
            slots.push(&mut row.index.slot);
        }
        slots
            .extend(self.states.iter_mut().flat_map(|state| [&mut state.input, &mut state.output]));
        for slot in slots {
            if let (Buffer::Slot(new), _) = to(Buffer::Slot(*slot)) {
                *slot = new;
            }
        }
    }
}
