//! An owned copy of a verified MLIR module, so that nothing outside the wrapper holds MLIR's pointers.

/// The identity of an SSA value within one module.
pub(crate) type Name = usize;

/// A scalar type. `index` is a 32-bit integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Element {
    pub bits: u32,
    pub float: bool,
}

impl Element {
    pub const BF16: Element = Element { bits: 16, float: true };
    pub const F32: Element = Element { bits: 32, float: true };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Scalar(Element),
    Vector(u32, Element),
    Memory(Element),
    /// A type that no core register holds.
    Other,
}

impl Type {
    pub fn element(self) -> Element {
        match self {
            Type::Scalar(element) | Type::Vector(_, element) | Type::Memory(element) => element,
            Type::Other => Element { bits: 0, float: false },
        }
    }

    pub fn lanes(self) -> u32 {
        if let Type::Vector(lanes, _) = self { lanes } else { 1 }
    }

    pub fn bits(self) -> u32 {
        self.lanes().saturating_mul(self.element().bits)
    }

    pub fn is_vector(self) -> bool {
        matches!(self, Type::Vector(..))
    }

    pub fn is_mask(self) -> bool {
        self.is_vector() && self.element().bits == 1
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Attribute {
    Integer(i64),
    Float(f64),
    Text(String),
    Integers(Vec<i64>),
    /// The little-endian lanes of a dense constant; a splat holds one lane.
    Dense(Vec<u8>),
    /// Present, with no value that the compiler reads.
    Flag,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Typed {
    pub name: Name,
    pub ty: Type,
}

#[derive(Debug, Default)]
pub(crate) struct Region {
    pub arguments: Vec<Typed>,
    pub operations: Vec<Operation>,
}

#[derive(Debug)]
pub(crate) struct Operation {
    pub name: String,
    pub line: u32,
    pub operands: Vec<Typed>,
    pub results: Vec<Typed>,
    pub attributes: Vec<(String, Attribute)>,
    pub regions: Vec<Region>,
}

impl Operation {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.attribute(name).is_some()
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        if let Some(&Attribute::Integer(value)) = self.attribute(name) { Some(value) } else { None }
    }

    pub fn integers(&self, name: &str) -> &[i64] {
        if let Some(Attribute::Integers(values)) = self.attribute(name) { values } else { &[] }
    }

    pub fn text(&self, name: &str) -> &str {
        if let Some(Attribute::Text(text)) = self.attribute(name) { text } else { "" }
    }

    pub fn refuse(&self, reason: impl Into<String>) -> crate::Error {
        crate::Error::Unsupported {
            line: self.line,
            operation: self.name.clone(),
            reason: reason.into(),
        }
    }

    /// Refuses the operation unless `holds`.
    pub fn require(&self, holds: bool, reason: &str) -> Result<(), crate::Error> {
        if holds { Ok(()) } else { Err(self.refuse(reason)) }
    }
}
