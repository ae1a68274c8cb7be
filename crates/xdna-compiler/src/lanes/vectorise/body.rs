//! The body of a loop: what happens to 32 elements, as operations of the core in SSA form.

use std::collections::HashMap;

use xdna_graph::DType;

/// Elements in a value of a body.
pub(in crate::lanes) const WIDTH: usize = 32;

pub(super) const LOAD_CYCLES: i32 = 7;

/// A value of a [`Body`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(in crate::lanes) struct Reg(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::lanes) enum Type {
    /// 16-bit lanes. They also hold 8-bit elements, with the sign extended.
    Halves,
    Words,
    /// One of the two registers of [`Words`](Self::Words).
    SixteenWords,
    Longs,
    Mask,
    SixteenMask,
    Scalar,
    /// The type under which an operation sees `Halves`.
    Bf16,
    /// The type under which an operation sees `Words`.
    Floats,
}

impl Type {
    pub fn of(dtype: DType) -> Self {
        if dtype.size() == 4 { Self::Words } else { Self::Halves }
    }

    pub(super) fn is_vector(self) -> bool {
        !matches!(self, Self::Mask | Self::SixteenMask | Self::Scalar)
    }

    /// The 512-bit registers that it fills.
    pub(super) fn registers(self) -> usize {
        match self {
            Self::Halves | Self::SixteenWords | Self::Bf16 => 1,
            Self::Words | Self::Floats => 2,
            Self::Longs => 4,
            Self::Mask | Self::SixteenMask | Self::Scalar => 0,
        }
    }
}

/// A scalar that does not change within a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Word {
    /// Part of the code.
    Fixed(u32),
    /// An index into [`Body::parameters`].
    Parameter(usize),
    /// The first element of an array.
    Element(usize),
}

/// Which element of an array goes with an element of the loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::lanes) enum Access {
    Same,
    ByColumn,
    /// By column, in rows that are one trip long.
    Repeated,
    ByRow,
    First,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Array {
    pub dtype: DType,
    pub access: Access,
}

/// The slot that runs an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Slot {
    /// It only renames registers.
    None,
    Scalar,
    Move,
    Store,
    Multiplier,
}

/// What an operation needs of the control registers. Changing one would stop the pipeline, so a
/// loop has one setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::lanes) struct Modes {
    pub rounding: Option<Rounding>,
    pub saturates: Option<bool>,
    /// Whether shifts narrow from 64-bit lanes.
    pub long: Option<bool>,
}

/// With the chip's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::lanes) enum Rounding {
    Floor = 0,
    HalfUp = 9,
    HalfEven = 12,
}

impl Modes {
    /// A setting that suits both, if there is one.
    pub(super) fn and(self, other: Self) -> Option<Self> {
        fn both<T: PartialEq>(a: Option<T>, b: Option<T>) -> Option<Option<T>> {
            (a.is_none() || b.is_none() || a == b).then(|| a.or(b))
        }
        Some(Self {
            rounding: both(self.rounding, other.rounding)?,
            saturates: both(self.saturates, other.saturates)?,
            long: both(self.long, other.long)?,
        })
    }
}

/// An operation of `docs/contributing/kernels.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Operation {
    pub name: &'static str,
    pub attributes: &'static str,
    pub slot: Slot,
    /// About how many cycles its result takes.
    pub latency: i32,
    pub modes: Modes,
    /// Whether it reads its leading operands as floats, and whether it gives floats.
    pub floats: [bool; 2],
}

impl Operation {
    pub const fn new(name: &'static str, slot: Slot, latency: i32) -> Self {
        let modes = Modes { rounding: None, saturates: None, long: None };
        Self { name, attributes: "", slot, latency, modes, floats: [false; 2] }
    }

    /// Whether it fills an accumulator from a vector, which a load can do too.
    pub fn widens(&self) -> bool {
        matches!(self.name, "arith.extf" | "aie.ups")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Code {
    /// The word itself, or in every lane.
    Word(Word),
    /// The index of the trip's first column.
    Column,
    /// The index of the trip's row.
    Row,
    /// From this array, at the position that is its operand if it has one.
    Load(usize),
    Store(usize),
    /// Loads this entry of the constant pool.
    Pooled(usize),
    Operation(Operation),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub code: Code,
    pub operands: Vec<Reg>,
    pub ty: Type,
}

impl Node {
    pub fn operation(&self) -> Option<&Operation> {
        if let Code::Operation(operation) = &self.code { Some(operation) } else { None }
    }

    pub fn slot(&self) -> Slot {
        self.operation().map_or(Slot::None, |operation| operation.slot)
    }

    pub fn widens(&self) -> bool {
        self.operation().is_some_and(Operation::widens)
    }

    pub fn renames(&self) -> bool {
        self.operation().is_some_and(|operation| operation.slot == Slot::None)
    }

    pub fn is_comparison(&self) -> bool {
        self.operation().is_some_and(|operation| operation.name == "arith.cmpi")
    }

    pub fn is_load(&self) -> bool {
        matches!(self.code, Code::Load(_) | Code::Pooled(_))
    }

    pub fn latency(&self) -> i32 {
        match self.code {
            Code::Operation(operation) => operation.latency,
            Code::Load(_) | Code::Pooled(_) => LOAD_CYCLES,
            Code::Column | Code::Row => 3,
            Code::Word(_) | Code::Store(_) => 0,
        }
    }

    /// The vector registers that its result takes. Accumulators are not counted.
    pub fn registers(&self) -> usize {
        match self.code {
            Code::Store(_) => 0,
            Code::Word(_) | Code::Pooled(_) => self.ty.registers().min(1),
            _ if self.widens() || self.slot() == Slot::Multiplier => 0,
            _ => self.ty.registers(),
        }
    }
}

/// Comparisons, as `arith.cmpi` numbers them.
#[derive(Clone, Copy)]
pub(in crate::lanes) enum Test {
    Equal,
    Less,
    Below,
    NotBelow,
}

/// Equal operations are one node, and those that no store needs are dropped later.
#[derive(Default)]
pub(in crate::lanes) struct Body {
    pub(super) nodes: Vec<Node>,
    pub(super) arrays: Vec<Array>,
    /// What this call passes for each [`Word::Parameter`].
    pub(super) parameters: Vec<u32>,
    pub(super) signs: HashMap<Reg, super::bf16::Signed>,
    known: HashMap<Node, Reg>,
}

/// The words that configure the multiplier (documented: `aie2p_vmult.h` of llvm-aie).
pub(in crate::lanes) mod mode {
    /// BF16 lanes into FP32.
    pub const FLOAT: u32 = 60;
    /// 16-bit lanes into 32.
    pub const WORDS: u32 = 56;
    /// 16-bit lanes into 64.
    pub const LONGS: u32 = 90;
    pub const SIGNED_SECOND: u32 = 1 << 8;
    pub const SIGNED_FIRST: u32 = 1 << 9;
    pub const SIGNED: u32 = SIGNED_FIRST | SIGNED_SECOND;
    /// Shifts the accumulator left by 16 before adding to it.
    pub const SHIFT_SUM: u32 = 1 << 10;
}

impl Body {
    pub(super) fn node(&mut self, code: Code, operands: &[Reg], ty: Type) -> Reg {
        *self.known.entry(Node { code, operands: operands.to_vec(), ty }).or_insert_with_key(
            |node| {
                self.nodes.push(node.clone());
                Reg(self.nodes.len() - 1)
            },
        )
    }

    pub(super) fn operate(&mut self, operation: Operation, operands: &[Reg], ty: Type) -> Reg {
        self.node(Code::Operation(operation), operands, ty)
    }

    pub fn ty(&self, reg: Reg) -> Type {
        self.nodes[reg.0].ty
    }

    /// Declares the next array, and reads it.
    pub fn load(&mut self, dtype: DType, access: Access) -> Reg {
        let (array, ty) = (self.arrays.len(), Type::of(dtype));
        self.arrays.push(Array { dtype, access });
        let position = match access {
            Access::First => return self.node(Code::Word(Word::Element(array)), &[], ty),
            Access::ByColumn => Some(self.node(Code::Column, &[], Type::Scalar)),
            Access::ByRow => Some(self.node(Code::Row, &[], Type::Scalar)),
            Access::Same | Access::Repeated => None,
        };
        self.node(Code::Load(array), position.as_slice(), ty)
    }

    /// Declares the next array, and writes it.
    pub fn store(&mut self, dtype: DType, value: Reg) {
        self.arrays.push(Array { dtype, access: Access::Same });
        self.node(Code::Store(self.arrays.len() - 1), &[value], self.ty(value));
    }

    /// A constant that is part of the code.
    pub fn fixed(&mut self, ty: Type, bits: u32) -> Reg {
        let bits = if ty == Type::Halves { bits & 0xffff } else { bits };
        self.node(Code::Word(Word::Fixed(bits)), &[], ty)
    }

    pub fn halves(&mut self, bits: u32) -> Reg {
        self.fixed(Type::Halves, bits)
    }

    /// A constant that the call passes, so that other values of it share the routine.
    pub fn parameter(&mut self, ty: Type, bits: u32) -> Reg {
        self.parameters.push(bits);
        self.node(Code::Word(Word::Parameter(self.parameters.len() - 1)), &[], ty)
    }

    /// The bits of a constant of either sort.
    pub(super) fn bits(&self, reg: Reg) -> Option<u32> {
        match self.nodes[reg.0].code {
            Code::Word(Word::Fixed(bits)) => Some(bits),
            Code::Word(Word::Parameter(at)) => Some(self.parameters[at]),
            _ => None,
        }
    }

    /// An operation on each lane, such as `arith.addi`.
    pub fn each(&mut self, name: &'static str, a: Reg, b: Reg) -> Reg {
        let slot = if self.ty(a).is_vector() { Slot::Move } else { Slot::Scalar };
        self.operate(Operation::new(name, slot, 1), &[a, b], self.ty(a))
    }

    /// [`each`](Self::each), with a fixed second operand.
    pub fn each_with(&mut self, name: &'static str, a: Reg, bits: u32) -> Reg {
        let b = self.fixed(self.ty(a), bits);
        self.each(name, a, b)
    }

    /// Compares one register's lanes.
    pub fn test(&mut self, a: Reg, test: Test, b: Reg) -> Reg {
        let attributes = match test {
            Test::Equal => "predicate = 0",
            Test::Less => "predicate = 2",
            Test::Below => "predicate = 6",
            Test::NotBelow => "predicate = 9",
        };
        let ty = if self.ty(a) == Type::Halves { Type::Mask } else { Type::SixteenMask };
        let operation = Operation { attributes, ..Operation::new("arith.cmpi", Slot::Move, 2) };
        self.operate(operation, &[a, b], ty)
    }

    pub fn test_with(&mut self, a: Reg, test: Test, bits: u32) -> Reg {
        let b = self.fixed(self.ty(a), bits);
        self.test(a, test, b)
    }

    pub fn select(&mut self, mask: Reg, then: Reg, otherwise: Reg) -> Reg {
        let operation = Operation::new("arith.select", Slot::Move, 1);
        self.operate(operation, &[mask, then, otherwise], self.ty(then))
    }

    /// [`select`](Self::select), with a fixed value where the mask is set.
    pub fn replace(&mut self, mask: Reg, bits: u32, otherwise: Reg) -> Reg {
        let then = self.fixed(self.ty(otherwise), bits);
        self.select(mask, then, otherwise)
    }

    /// `sum + a * b`, as `mode` says.
    pub fn multiply_add(&mut self, sum: Option<Reg>, a: Reg, b: Reg, mode: u32) -> Reg {
        self.multiply(if sum.is_some() { "aie.mac" } else { "aie.mul" }, sum, [a, b], mode)
    }

    /// `sum - a * b`.
    pub fn multiply_subtract(&mut self, sum: Reg, a: Reg, b: Reg, mode: u32) -> Reg {
        self.multiply("aie.msc", Some(sum), [a, b], mode)
    }

    fn multiply(
        &mut self,
        name: &'static str,
        sum: Option<Reg>,
        [a, b]: [Reg; 2],
        mode: u32,
    ) -> Reg {
        let is = |kind| mode & 0xff == kind;
        let floats = [sum.is_some() && is(mode::FLOAT), is(mode::FLOAT)];
        let operation = Operation { floats, ..Operation::new(name, Slot::Multiplier, 6) };
        let operands = [sum.as_slice(), &[a, b, self.fixed(Type::Scalar, mode)]].concat();
        self.operate(operation, &operands, if is(mode::LONGS) { Type::Longs } else { Type::Words })
    }

    /// Signed halves as words, shifted left by at most 16.
    pub fn upshift(&mut self, x: Reg, shift: u32) -> Reg {
        let shift = self.fixed(Type::Scalar, shift);
        self.operate(Operation::new("aie.ups", Slot::Move, 3), &[x, shift], Type::Words)
    }

    /// An accumulator shifted right by a scalar, as narrower lanes.
    pub fn shift_round(&mut self, sum: Reg, shift: Reg, to: Type, modes: Modes) -> Reg {
        let modes = Modes { long: Some(self.ty(sum) == Type::Longs), ..modes };
        let operation = Operation { modes, ..Operation::new("aie.srs", Slot::Store, 4) };
        self.operate(operation, &[sum, shift], to)
    }
}
