//! Which inputs decide shapes by their values.

use std::collections::HashSet;

use crate::limits::MAX_SHAPE_INPUT_ELEMENTS;
use crate::{Attribute, Body, Dimension, Model, ops};

impl Model {
    /// For each input, whether it is a short list that a shape, an axis or a branch depends on.
    /// [`Model::import`] needs the values of those.
    pub fn shape_inputs(&self) -> Vec<bool> {
        let mut needed = HashSet::new();
        add_needed(&self.body, &mut needed);
        let is_short = |shape: Option<&[Dimension]>| match shape {
            Some([Dimension::Fixed(length)]) => *length <= MAX_SHAPE_INPUT_ELEMENTS,
            Some(shape) => shape.len() <= 1,
            None => true,
        };
        let each = self.inputs.iter();
        each.map(|input| needed.contains(&input.name) && is_short(input.shape.as_deref())).collect()
    }
}

/// Adds the names whose values must be known while importing.
fn add_needed<'a>(body: &'a Body, needed: &mut HashSet<&'a String>) {
    for node in body.nodes.iter().rev() {
        let reads_values = !matches!(&node.op[..], "Shape" | "Size");
        let is_needed = reads_values && node.outputs.iter().any(|name| needed.contains(name));
        for (_, attribute) in &node.attributes {
            let Attribute::Graph(branch) = attribute else { continue };
            needed.extend(branch.outputs.iter().filter(|_| is_needed));
            add_needed(branch, needed);
        }
        let constants = ops::find(&node.op).map_or(&[][..], |operator| operator.constants);
        for (place, name) in node.inputs.iter().enumerate() {
            let is_only_a_type = node.op == "CastLike" && place == 1;
            if !name.is_empty() && (is_needed && !is_only_a_type || constants.contains(&place)) {
                needed.insert(name);
            }
        }
    }
}
