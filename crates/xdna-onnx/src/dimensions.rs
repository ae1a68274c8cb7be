//! The sizes of dynamic dimensions.

use std::collections::BTreeMap;

use xdna_graph::Quoted;

use crate::error::{Result, refusal, require};
use crate::model::plain;
use crate::{Declared, Dimension, Error, Model};

impl Model {
    /// Fails if the model has no dimension of one of these names.
    pub fn check_dimensions(&self, named: &BTreeMap<String, usize>) -> Result<()> {
        let names: Vec<String> = self.inputs.iter().flat_map(Declared::dynamic).collect();
        if let Some(unknown) = named.keys().find(|name| !names.contains(name)) {
            let known = if names.is_empty() { "none".into() } else { listed(names) };
            return Err(refusal!("the model has no dimension {}; it has {known}", Quoted(unknown)));
        }
        Ok(())
    }

    /// Each input's shape. `given` has those that are known, by position. The others come from the
    /// model, from `named`, and from the names that they share with those.
    ///
    /// A dimension with no name is `INPUT.AXIS` in `named`.
    pub fn shapes(
        &self,
        named: &BTreeMap<String, usize>,
        given: &[Option<&[usize]>],
    ) -> Result<Vec<Vec<usize>>> {
        self.check_dimensions(named)?;
        let (mut sizes, mut missing) = (named.clone(), Vec::new());
        let given = |index: usize| given.get(index).copied().flatten();
        for (index, input) in self.inputs.iter().enumerate() {
            let Some(shape) = given(index) else { continue };
            input.check(shape, named).map_err(|error| input.blamed(error))?;
            for (axis, &size) in shape.iter().enumerate() {
                sizes.extend(input.name_of(axis).map(|name| (name, size)));
            }
        }
        let mut shapes = Vec::new();
        for (index, input) in self.inputs.iter().enumerate() {
            shapes.push(match (given(index), &input.shape) {
                (Some(shape), _) => shape.to_vec(),
                (None, None) => {
                    return Err(input.blamed(refusal!("it has no shape; give an array")));
                }
                (None, Some(_)) => {
                    missing.extend(input.dynamic().filter(|name| !sizes.contains_key(name)));
                    input.sized(|name| sizes.get(name).copied()).unwrap_or_default()
                }
            });
        }
        require!(
            missing.is_empty(),
            "the model has dynamic dimensions: {}; give the inputs, or each size as --dim NAME=N",
            listed(missing)
        );
        Ok(shapes)
    }
}

fn listed(mut names: Vec<String>) -> String {
    names.sort();
    names.dedup();
    names.iter().map(|name| plain(name)).collect::<Vec<_>>().join(", ")
}

impl Declared {
    /// From its parts.
    pub fn new(name: &str, code: i64, shape: Option<Vec<Dimension>>) -> Self {
        Self { name: name.into(), code, shape }
    }

    /// The names of its dynamic dimensions.
    pub fn dynamic(&self) -> impl Iterator<Item = String> {
        (0..self.shape.as_ref().map_or(0, Vec::len)).filter_map(|axis| self.name_of(axis))
    }

    /// Its shape, if `size` knows each dynamic dimension.
    pub fn sized(&self, size: impl Fn(&str) -> Option<usize>) -> Option<Vec<usize>> {
        let each = |(axis, dimension): (usize, &Dimension)| match dimension {
            Dimension::Fixed(fixed) => Some(*fixed),
            _ => size(&self.name_of(axis)?),
        };
        self.shape.as_ref()?.iter().enumerate().map(each).collect()
    }

    /// The name of an axis, unless its size is fixed.
    pub fn name_of(&self, axis: usize) -> Option<String> {
        match self.shape.as_ref()?.get(axis)? {
            Dimension::Fixed(_) => None,
            Dimension::Named(name) => Some(name.clone()),
            Dimension::Open => Some(format!("{}.{axis}", self.name)),
        }
    }

    /// Exporters give one name to axes that may differ, so only the caller's sizes bind.
    fn check(&self, given: &[usize], named: &BTreeMap<String, usize>) -> Result<()> {
        let Some(declared) = &self.shape else { return Ok(()) };
        let wanted = |(axis, dimension): (usize, &Dimension)| {
            let size = self.name_of(axis).and_then(|name| named.get(&name));
            size.map_or_else(|| dimension.clone(), |&size| Dimension::Fixed(size))
        };
        let wanted: Vec<Dimension> = declared.iter().enumerate().map(wanted).collect();
        let differs = |(dimension, size): (&Dimension, &usize)| matches!(dimension, Dimension::Fixed(fixed) if fixed != size);
        require!(
            wanted.len() == given.len() && !wanted.iter().zip(given).any(differs),
            "the array has shape {given:?}, not [{}]",
            wanted.iter().map(Dimension::to_string).collect::<Vec<_>>().join(", ")
        );
        Ok(())
    }

    pub(crate) fn blamed(&self, error: Error) -> Error {
        error.within(format_args!("input {}", Quoted(&self.name)))
    }
}
