//! Elementwise and reduction arithmetic, as generated loops and calls of `kernels/lanes/`.
//!
//! An [`Expression`] describes what to compute on one block of rows and columns in a core's
//! memory. Every operator rounds to its own type, so the bits do not depend on what is fused.
//! Most operators share [loops](fuse) that keep their values in registers. A reduction, or an
//! operator that needs every register for itself, is a routine of the library.
//! `docs/numerics.md` gives each method and its error.

mod arithmetic;
mod bits;
mod broadcast;
mod cast;
mod compare;
mod cost;
mod emit;
mod functions;
mod fuse;
mod parts;
mod polynomials;
mod reduce;
mod rescale;
mod table;
#[cfg(test)]
mod tests;
mod trigonometry;
mod vectorise;

use std::sync::{Arc, OnceLock};

use cost::Cycles;
pub(crate) use emit::Emitted;
pub(crate) use parts::Part;
pub(crate) use reduce::Reduction;
pub(crate) use rescale::scales;
use xdna_graph::{DType, Op, any};

use crate::routines::Routine;

/// Arrays hold a multiple of this many elements.
pub(crate) const LANES: usize = 64;
/// Arrays start on a multiple of this many bytes.
pub(crate) const VECTOR_BYTES: usize = 64;

/// Which elements of a block a value stores. Each is padded to [`LANES`] with garbage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// One element.
    Scalar,
    /// One element for each row, side by side.
    Row,
    /// One element for each column.
    Column,
    /// All of them, with each row padded.
    Block,
}

impl Kind {
    /// The least kind to which both broadcast.
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Scalar, kind) | (kind, Self::Scalar) => kind,
            _ if self == other => self,
            _ => Self::Block,
        }
    }
}

/// An array of one [`Expression`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value(usize);

#[derive(Clone, Debug)]
enum Origin {
    /// The caller fills it.
    Input,
    /// The caller fills it with the block's part of this.
    Table(xdna_graph::Value),
    /// A scalar with these bits, which has no memory.
    Constant(u32),
    Computed,
    /// A reduction's workspace: one vector for each row.
    Workspace,
    /// This many vectors, in which a loop keeps its constants, or a routine its table.
    Pool(usize),
    /// Computed as a reduction's states, from these elements.
    Lifted(Value),
    /// Computed as the FP32 sum of an array and one that repeats.
    Added(Value, Value),
    /// Computed by a RESCALE that can also clamp.
    Rescaled(rescale::ToInt8),
}

#[derive(Clone, Debug)]
struct Node {
    dtype: DType,
    kind: Kind,
    origin: Origin,
}

/// One argument of a routine, before rows and addresses are known.
#[derive(Clone, Copy, Debug)]
enum Arg {
    Word(u32),
    /// The address of a result.
    Write(Value),
    /// The address of an operand, which a result of the same size may overwrite.
    Read(Value),
    /// An address this many bytes into an operand that must stay apart from the results.
    Held(Value, u32),
    /// An address this many bytes into a value of which the routine changes a part, such as padding.
    Padding(Value, u32),
    /// The elements of an array.
    Count(Value),
    /// The elements of an array that a generated loop has to compute.
    Needed(Value),
    /// The 32-bit words of an array.
    Words(Value),
    /// The block's rows, times this.
    PerRow(u32),
}

/// A routine of `kernels/lanes/`.
type Library = (&'static str, Cycles);

#[derive(Clone, Debug)]
struct Call {
    routine: Routine,
    args: Vec<Arg>,
    cycles: Cycles,
}

#[derive(Clone, Debug)]
enum Instruction {
    Map(fuse::Map),
    Call(Call),
}

/// Operators on a block. Only what an [`output`](Self::output) needs is emitted.
#[derive(Clone, Debug)]
pub(crate) struct Expression {
    columns: usize,
    nodes: Vec<Node>,
    instructions: Vec<Instruction>,
    outputs: Vec<Value>,
    /// Planners emit an expression for many sizes of block, and its loops are the same for all.
    fused: OnceLock<Arc<emit::Fused>>,
}

impl Expression {
    /// For blocks with this many valid columns.
    pub fn new(columns: usize) -> Self {
        let (nodes, instructions, outputs, fused) = Default::default();
        Self { columns, nodes, instructions, outputs, fused }
    }

    /// Elements from one row of a block to the next.
    pub fn pitch(&self) -> usize {
        self.columns.next_multiple_of(LANES)
    }

    /// An array that the caller fills.
    pub fn input(&mut self, dtype: DType, kind: Kind) -> Value {
        self.node(dtype, kind, Origin::Input)
    }

    /// A scalar, as [`DType::encode`] gives it.
    pub fn constant(&mut self, dtype: DType, bits: u32) -> Value {
        self.node(dtype, Kind::Scalar, Origin::Constant(bits & element_mask(dtype)))
    }

    /// The result of an elementwise operator, or of a REDUCE along each row whatever its axis.
    /// A RESCALE's channels are the columns. `None` if there is no such operator on these types.
    pub fn apply(&mut self, op: &Op, operands: &[Value]) -> Option<Value> {
        match (op, operands) {
            (_, &[a, b]) if self.dtype(a) != self.dtype(b) => None,
            (Op::Add, &[a, b]) => self.add(a, b, false),
            (Op::Sub, &[a, b]) => self.add(a, b, true),
            (&Op::Mul { shift }, &[a, b]) => self.multiply(a, b, shift),
            (&Op::Maximum(nan), &[a, b]) => self.extreme(a, b, true, nan),
            (&Op::Minimum(nan), &[a, b]) => self.extreme(a, b, false, nan),
            (&Op::Clamp { min, max, nan }, &[x]) => self.clamp(x, min, max, nan),
            (Op::IntDiv, &[a, b]) => self.divide(a, b),
            (&Op::Compare(comparison), &[a, b]) => Some(self.compare(a, b, comparison)),
            (&(Op::Bitwise(logic) | Op::Logical(logic)), &[a, b]) => Some(self.logic(a, b, logic)),
            (&Op::Shift(shift), &[x, amount]) => Some(self.shift(x, amount, shift)),
            (Op::BitwiseNot | Op::LogicalNot, &[x]) => Some(self.not(x)),
            (Op::Clz, &[x]) => Some(self.leading_zeros(x)),
            (Op::Table(entries), &[x]) => Some(self.look_up(x, entries)),
            (Op::Select, &[condition, set, clear]) => Some(self.select(condition, set, clear)),
            (Op::Floor, &[x]) => self.whole(x, false),
            (Op::Ceil, &[x]) => self.whole(x, true),
            (Op::Abs, &[x]) => self.abs(x),
            (&Op::Negate { input_zp, output_zp }, &[x]) => self.negate(x, input_zp + output_zp),
            (&Op::Cast { to }, &[x]) => Some(self.cast(x, to)),
            (Op::Rescale(rescale), &[x]) => self.rescale(x, rescale),
            (Op::Identity, &[x]) => Some(x),
            (Op::ReduceSum { .. } | any!(Extreme), &[x]) => {
                let reduction = Reduction::of(op, self.dtype(x))?;
                let terms = self.lift(reduction, x);
                let state = self.across(reduction, terms);
                Some(self.finish(reduction, state))
            }
            (_, &[x]) => self.function(op, x),
            _ => None,
        }
    }

    /// Asks for a result, and returns the value whose address will hold it. That is a copy if
    /// `value` is not computed, or is an output already.
    pub fn output(&mut self, value: Value) -> Value {
        let mut value = self.stored(value);
        if self.is_input(value) || self.outputs.contains(&value) {
            value = self.copy(value, self.kind(value));
        }
        self.fused.take();
        self.outputs.push(value);
        value
    }

    /// The inputs that operators added, such as a RESCALE's multipliers. Each has an element for
    /// every channel or count of its operator; the caller supplies the part that a block needs.
    pub fn tables(&self) -> impl Iterator<Item = (Value, &xdna_graph::Value)> {
        self.nodes.iter().enumerate().filter_map(|(index, node)| match &node.origin {
            Origin::Table(table) => Some((Value(index), table)),
            _ => None,
        })
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.nodes[value.0].dtype
    }

    pub fn kind(&self, value: Value) -> Kind {
        self.nodes[value.0].kind
    }

    /// The memory that `value` takes in a block of `rows`.
    pub fn bytes(&self, value: Value, rows: usize) -> usize {
        match self.origin(value) {
            Origin::Workspace => rows.next_multiple_of(2) * VECTOR_BYTES,
            Origin::Pool(vectors) => vectors * VECTOR_BYTES,
            _ => self.elements(value, rows) * self.dtype(value).size(),
        }
    }

    /// The elements of `value`, with its padding.
    fn elements(&self, value: Value, rows: usize) -> usize {
        match self.kind(value) {
            Kind::Scalar => LANES,
            Kind::Row => rows.next_multiple_of(LANES),
            Kind::Column => self.pitch(),
            Kind::Block => rows * self.pitch(),
        }
    }

    /// The elements that a generated loop computes. The loop over a few rows is mostly latency.
    fn needed(&self, value: Value, rows: usize) -> usize {
        match self.kind(value) {
            Kind::Row => rows.next_multiple_of(vectorise::WIDTH),
            _ => self.elements(value, rows),
        }
    }

    fn node(&mut self, dtype: DType, kind: Kind, origin: Origin) -> Value {
        self.fused.take();
        self.nodes.push(Node { dtype, kind, origin });
        Value(self.nodes.len() - 1)
    }

    fn origin(&self, value: Value) -> &Origin {
        &self.nodes[value.0].origin
    }

    fn is_input(&self, value: Value) -> bool {
        matches!(self.origin(value), Origin::Input | Origin::Table(_))
    }

    fn constant_bits(&self, value: Value) -> Option<u32> {
        match *self.origin(value) {
            Origin::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    /// A constant that `dtype` holds exactly.
    fn number(&mut self, dtype: DType, number: f64) -> Value {
        self.constant(dtype, dtype.encode(number))
    }

    fn result(&mut self, dtype: DType, kind: Kind) -> Value {
        self.node(dtype, kind, Origin::Computed)
    }

    fn push(&mut self, instruction: Instruction) {
        self.fused.take();
        self.instructions.push(instruction);
    }

    fn call(&mut self, (name, cycles): Library, args: &[Arg], words: &[u32]) {
        let args = args.iter().copied().chain(words.iter().map(|&word| Arg::Word(word))).collect();
        self.push(Instruction::Call(Call { routine: name.into(), args, cycles }));
    }

    /// Calls `routine(out, x, count, words...)`.
    fn unary(&mut self, routine: Library, x: Value, to: DType, words: &[u32]) -> Value {
        let x = self.stored(x);
        let out = self.result(to, self.kind(x));
        self.call(routine, &[Arg::Write(out), Arg::Read(x), Arg::Count(out)], words);
        out
    }

    /// Calls `routine(out, a, b, count, period of b, words...)`.
    fn binary(&mut self, routine: Library, a: Value, b: Value, words: &[u32]) -> Value {
        let [a, b] = self.binary_arrays(a, b);
        self.call_binary(routine, [a, b], words)
    }

    /// The operands as a binary routine takes them: the first whole, and the second repeating.
    fn binary_arrays(&mut self, a: Value, b: Value) -> [Value; 2] {
        let kind = self.kind(a).join(self.kind(b));
        [self.expand(a, kind), self.periodic(b, kind)]
    }

    fn call_binary(&mut self, routine: Library, [a, b]: [Value; 2], words: &[u32]) -> Value {
        let out = self.result(self.dtype(a), self.kind(a));
        let args = [Arg::Write(out), Arg::Read(a), Arg::Read(b), Arg::Count(out), Arg::Count(b)];
        self.call(routine, &args, words);
        out
    }

    /// Commuting operands, in the order that needs the least broadcasting.
    fn larger_first(&self, a: Value, b: Value) -> (Value, Value) {
        let rank = |value| (self.constant_bits(value).is_none(), self.kind(value) as u8);
        if rank(a) < rank(b) { (b, a) } else { (a, b) }
    }
}

fn element_mask(dtype: DType) -> u32 {
    u32::MAX >> (32 - 8 * dtype.size())
}

/// A word filled with one element.
fn pattern(dtype: DType, bits: u32) -> u32 {
    (bits & element_mask(dtype)) * (u32::MAX / element_mask(dtype))
}

fn sign_bit(dtype: DType) -> u32 {
    1 << (8 * dtype.size() - 1)
}
