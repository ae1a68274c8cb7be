//! The structured SSA form between MLIR and machine code. Its leaves already name instructions, but not registers.

use std::rc::Rc;

use xdna_isa::{Op, Reg, RegFile};

use crate::target::Opcode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The storage that a value needs. Lane types belong to operations, so a bitcast is no operation at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    Scalar,
    /// Two scalar registers: the mask of 64 lanes.
    Pair,
    /// This many bits, in vector registers or an accumulator.
    Vector(u32),
    /// A vector with block exponents.
    Block,
}

impl Shape {
    pub fn bits(self) -> u32 {
        match self {
            Shape::Scalar => 32,
            Shape::Pair => 64,
            Shape::Vector(bits) => bits,
            Shape::Block => 512,
        }
    }
}

/// A constant has no node: it is made where it is used.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Constant {
    Int(i32),
    Bytes(Rc<[u8]>),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Values(Vec<(Shape, Option<Constant>)>);

impl Values {
    pub fn add(&mut self, shape: Shape, constant: Option<Constant>) -> Value {
        self.0.push((shape, constant));
        Value(self.0.len() as u32 - 1)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.0[value.index()].0
    }

    pub fn constant(&self, value: Value) -> Option<&Constant> {
        self.0[value.index()].1.as_ref()
    }

    pub fn int(&self, value: Value) -> Option<i32> {
        if let Some(&Constant::Int(int)) = self.constant(value) { Some(int) } else { None }
    }
}

/// One operand of an instruction, in the order of its assembly text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Field {
    /// The node's result. If that is narrower than the register, it is the low part.
    Result(RegFile),
    /// The node's next argument, likewise.
    Arg(RegFile),
    /// A result that nothing reads.
    Discard(RegFile),
    Imm(i32),
    Fixed(Reg),
}

/// One `aie.buffer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Buffer {
    pub id: u32,
    pub bank: Option<u8>,
}

/// A load or store at `base + offset`. The node's last two arguments are `base`, and what each trip of the innermost loop
/// adds to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    /// Unknown for a memref that control flow chose.
    pub buffer: Option<Buffer>,
    pub offset: i32,
    pub store: bool,
}

/// An instruction with holes for its registers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Template {
    pub opcode: Opcode,
    /// Without the address, if there is one.
    pub fields: Vec<Field>,
    /// The control registers that it reads, with their values.
    pub modes: Vec<(Reg, i32)>,
    pub access: Option<Access>,
}

impl Template {
    pub fn new(opcode: impl Into<Opcode>, fields: &[Field]) -> Template {
        Template { opcode: opcode.into(), fields: fields.to_vec(), modes: Vec::new(), access: None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LoopHints {
    pub line: u32,
    pub min_trips: u32,
    /// 0 keeps the loop from being pipelined.
    pub max_stages: u32,
    /// Trips are independent, and the loads of one trip past the last are harmless.
    pub prefetch: bool,
    /// The loads of so many trips past the last are harmless.
    pub run_ahead: u32,
    /// The cycles for a trip at which the search starts, and tries hardest; or 0.
    pub interval: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Instr(Template),
    Concat,
    /// The bits of the argument from this offset.
    Part(u32),
    /// The unsigned quotient.
    Divide,
    Call(usize),
    /// Arguments: the trip count, which may be negative, and the first carried values. The block takes the trip's number
    /// and the carried values.
    For(LoopHints),
    /// The first block yields a condition, then the values that the second block or the results take.
    While,
    If,
    /// The first block is the default.
    Switch(Vec<i32>),
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    pub args: Vec<Value>,
    pub results: Vec<Value>,
    pub blocks: Vec<Block>,
}

impl Node {
    pub fn template(&self) -> Option<&Template> {
        if let Kind::Instr(template) = &self.kind { Some(template) } else { None }
    }

    pub fn op(&self) -> Option<Op> {
        self.template().map(|template| template.opcode.op)
    }

    pub fn access(&self) -> Option<Access> {
        self.template()?.access
    }

    pub fn uses_fifo(&self) -> bool {
        self.template().is_some_and(|template| template.opcode.uses_fifo())
    }

    /// Whether all that it does is to load.
    pub fn is_load(&self) -> bool {
        self.access().is_some_and(|access| !access.store) && !self.uses_fifo()
    }

    pub fn is_control(&self) -> bool {
        !self.blocks.is_empty() || matches!(self.kind, Kind::Call(_))
    }

    /// Whether it only computes its result from its arguments.
    pub fn is_pure(&self) -> bool {
        !self.is_control() && self.access().is_none() && !self.results.is_empty()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    pub params: Vec<Value>,
    pub nodes: Vec<Node>,
    pub yields: Vec<Value>,
}

impl Block {
    pub fn is_straight(&self) -> bool {
        !self.nodes.iter().any(Node::is_control)
    }

    /// Visits every node, outer ones first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        for node in &self.nodes {
            visit(node);
            node.blocks.iter().for_each(|block| block.walk(visit));
        }
    }
}

#[derive(Debug)]
pub(crate) struct Function {
    pub name: String,
    pub values: Values,
    pub body: Block,
}

impl Function {
    /// How many times each value is used.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.values.len()];
        self.body.yields.iter().for_each(|value| counts[value.index()] += 1);
        self.body.walk(&mut |node| {
            let yields = node.blocks.iter().flat_map(|block| &block.yields);
            node.args.iter().chain(yields).for_each(|value| counts[value.index()] += 1);
        });
        counts
    }
}
