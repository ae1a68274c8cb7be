//! A `TensorProto`, whose elements are raw bytes, a list of numbers, or part of another file.

use xdna_graph::Bytes;

use super::Reader;
use super::external::Location;
use super::wire::Field;
use crate::emit::elements_of;
use crate::error::{Result, require};
use crate::{Constant, Element};

/// More than a graph has, so that such a constant is refused only if it is used.
const MAX_AXES: usize = 32;

impl Reader<'_> {
    pub(super) fn tensor(&self, message: &Field) -> Result<Constant> {
        let (mut constant, mut location, mut is_external) =
            (Constant::default(), Location::default(), false);
        let mut lists = Vec::new();
        self.wire.fields(message, |number, field| {
            match number {
                1 => field.ints(|size| {
                    require!(size >= 0, "a constant has the dimension {size}");
                    require!(
                        constant.shape.len() < MAX_AXES,
                        "a constant has over {MAX_AXES} axes"
                    );
                    constant.shape.push(size as usize);
                    Ok(())
                })?,
                2 => constant.code = field.int()?,
                4 | 5 | 7 | 10 => lists.push(field),
                9 => constant.bytes = field.bytes()?.clone(),
                13 => location.set(&self.text(&field, 1)?, self.text(&field, 2)?)?,
                14 => is_external = field.int()? == 1,
                _ => {}
            }
            Ok(())
        })?;
        // The node that reads it is then refused, by name.
        let Ok(element) = Element::from_code(constant.code) else { return Ok(constant) };
        let wanted = element.bytes(elements_of(&constant.shape)?);
        self.hold(wanted)?;
        if is_external {
            constant.bytes = self.folder.read(&location, wanted)?.into();
        } else if !lists.is_empty() {
            constant.bytes = listed(element, &lists, wanted)?;
        }
        require!(
            constant.bytes.len() == wanted,
            "{element}{:?} takes {wanted} bytes, but the file has {}",
            constant.shape,
            constant.bytes.len()
        );
        Ok(constant)
    }
}

/// Lists of floats hold the raw bytes. Any other type's bits are integers.
fn listed(element: Element, lists: &[Field], wanted: usize) -> Result<Bytes> {
    let mut bytes = Vec::new();
    let mut append = |more: &[u8]| {
        require!(bytes.len() + more.len() <= wanted, "a constant has more elements than its shape");
        bytes.extend(more);
        Ok(())
    };
    for list in lists {
        match element {
            Element::Fp32 | Element::Fp64 => append(list.bytes()?)?,
            _ => list.ints(|int| append(&int.to_le_bytes()[..element.bound().size()]))?,
        }
    }
    Ok(bytes.into())
}
