//! An ordered body as the MLIR of a routine.

use std::fmt::Write;

use super::body::{Access, Array, Code, Modes, Node, Operation, Reg, Type, WIDTH, Word};
use super::order::Ordered;
use super::resources::POOL_REACH;
use super::{Parameter, RUN_AHEAD};
use crate::lanes::VECTOR_BYTES;

/// One label for all arrays. Their banks are unknown, so no two accesses may share a bundle.
const BANK: &str = "{bank = 0}";

impl Type {
    fn mlir(self) -> &'static str {
        match self {
            Self::Halves => "vector<32xi16>",
            Self::Words => "vector<32xi32>",
            Self::SixteenWords => "vector<16xi32>",
            Self::Longs => "vector<32xi64>",
            Self::Mask => "vector<32xi1>",
            Self::SixteenMask => "vector<16xi1>",
            Self::Scalar => "i32",
            Self::Bf16 => "vector<32xbf16>",
            Self::Floats => "vector<32xf32>",
        }
    }

    fn as_floats(self) -> Self {
        if self == Self::Halves { Self::Bf16 } else { Self::Floats }
    }

    /// The register that a constant of this type repeats.
    fn register(self) -> Self {
        if self == Self::Words { Self::SixteenWords } else { self }
    }
}

impl Array {
    fn element(self) -> String {
        format!("i{}", 8 * self.dtype.size())
    }
}

/// Adds a line that defines a value, and gives its name.
macro_rules! define {
    ($printer:expr, $($format:tt)*) => {{
        let text = format!($($format)*);
        $printer.define(&text)
    }};
}

struct Printer<'a> {
    body: &'a Ordered,
    modes: Modes,
    text: String,
    indent: usize,
    values: usize,
    /// The name of each node, in each copy of the body.
    names: Vec<Vec<String>>,
    /// The buffer of each [`POOL_REACH`] entries.
    pools: Vec<String>,
    parameters: Vec<Parameter>,
}

/// The parameters' meanings, their list, and the function's body.
pub(super) fn print(body: &Ordered) -> (Vec<Parameter>, String, String) {
    let mut parameters: Vec<_> = (0..body.arrays.len()).map(Parameter::Array).collect();
    parameters.push(Parameter::Count);
    let mut printer = Printer {
        body,
        modes: body.modes.expect("one operator agrees with itself"),
        text: String::new(),
        indent: 2,
        values: 0,
        names: Vec::new(),
        pools: Vec::new(),
        parameters,
    };
    printer.function();
    let declare = |(at, parameter): (usize, &Parameter)| match parameter {
        Parameter::Array(_) => format!("%array{at}: i32"),
        Parameter::Count => "%count: index".into(),
        Parameter::Pitch(_) => "%pitch: i32".into(),
        Parameter::Pool => "%pool: i32".into(),
        Parameter::Constant(_) => format!("%constant{at}: i32"),
    };
    let list: Vec<String> = printer.parameters.iter().enumerate().map(declare).collect();
    (printer.parameters, list.join(", "), printer.text)
}

impl Printer<'_> {
    fn line(&mut self, text: &str) {
        writeln!(self.text, "{:1$}{text}", "", self.indent).expect("a string grows");
    }

    fn define(&mut self, text: &str) -> String {
        let name = format!("%{}", self.values);
        self.values += 1;
        self.line(&format!("{name} = {text}"));
        name
    }

    fn function(&mut self) {
        let body = self.body;
        let fixed = body.invariant.iter().take_while(|&&is_invariant| is_invariant).count();
        body.nodes[..fixed].iter().for_each(|node| self.node(node));
        self.fill_pool();
        let (zero, step) = (self.index(0), self.index(body.copies * WIDTH));
        let header = format!("scf.for %i = {zero} to %count step {step}");
        let has_positions = body.has_positions();
        if body.copies == 1 {
            // Nothing is hoisted out of this form, so no constant takes a register for long.
            self.line(&format!("%end = scf.while (%i = {zero}) : (index) -> index {{"));
        } else if has_positions {
            self.parameters.push(Parameter::Pitch(self.column_unit()));
            let start = self.word(0);
            self.line(&format!(
                "%end:2 = {header} iter_args(%column = {start}, %row = {start}) -> (i32, i32) {{"
            ));
        } else {
            self.line(&format!("{header} {{"));
        }
        self.indent += 2;
        body.nodes[fixed..].iter().for_each(|node| self.node(node));
        if body.copies == 1 {
            let next = define!(self, "arith.addi %i, {step} : index");
            let more = define!(self, "arith.cmpi ne, {next}, %count : index");
            self.line(&format!("scf.condition({more}) {next} : index"));
        } else if has_positions {
            self.advance(body.copies * WIDTH * self.column_unit());
        }
        self.indent -= 2;
        match body.copies {
            1 => self.line("} do {\n  ^bb0(%next: index):\n    scf.yield %next : index\n  }"),
            _ => self.line(&format!("}} {{min_trips = 1, run_ahead = {RUN_AHEAD}}}")),
        }
    }

    /// `%column` counts the bytes of the narrowest array that it indexes, which spares a shift.
    fn column_unit(&self) -> usize {
        let by_column = self.body.arrays.iter().filter(|array| array.access == Access::ByColumn);
        by_column.map(|array| array.dtype.size()).min().unwrap_or(1)
    }

    /// Yields the next column and row, with no branch.
    fn advance(&mut self, step: usize) {
        let (step, one) = (self.word(step as u32), self.word(1));
        let next = define!(self, "arith.addi %column, {step} : i32");
        let is_inside = define!(self, "arith.cmpi ne, {next}, %pitch : i32");
        let inside = define!(self, "arith.extui {is_inside} : i1 to i32");
        let column = define!(self, "arith.muli {next}, {inside} : i32");
        let below = define!(self, "arith.addi %row, {one} : i32");
        let row = define!(self, "arith.subi {below}, {inside} : i32");
        self.line(&format!("scf.yield {column}, {row} : i32, i32"));
    }

    fn index(&mut self, index: usize) -> String {
        define!(self, "arith.constant {index} : index")
    }

    fn word(&mut self, bits: u32) -> String {
        define!(self, "arith.constant {} : i32", bits as i32)
    }

    fn cast(&mut self, value: String, from: Type, to: Type) -> String {
        if from == to {
            return value;
        }
        define!(self, "vector.bitcast {value} : {} to {}", from.mlir(), to.mlir())
    }

    fn name(&self, reg: Reg, copy: usize) -> String {
        let names = &self.names[reg.0];
        names[copy % names.len()].clone()
    }

    fn node(&mut self, node: &Node) {
        let copies = if self.body.shared[self.names.len()] { 1 } else { self.body.copies };
        let buffer = match node.code {
            Code::Load(array) | Code::Store(array) => self.buffer(array, node),
            _ => String::new(),
        };
        let names = (0..copies).map(|copy| match node.code {
            Code::Word(word) => self.constant(word, node.ty),
            Code::Column => "%column".into(),
            Code::Row => "%row".into(),
            Code::Load(array) => self.load(node, self.body.arrays[array], &buffer, copy),
            Code::Store(array) => self.store(node, self.body.arrays[array], &buffer, copy),
            Code::Pooled(entry) => self.load_pooled(entry, node.ty),
            Code::Operation(operation) => self.operation(node, &operation, copy),
        });
        let names = names.collect();
        self.names.push(names);
    }

    /// A view of an array for one access, which so gets a pointer of its own.
    fn buffer(&mut self, array: usize, access: &Node) -> String {
        let Array { dtype, access: by } = self.body.arrays[array];
        let mut address = format!("%array{array}");
        if let Access::ByColumn | Access::ByRow = by {
            let unit = if by == Access::ByColumn { self.column_unit() } else { 1 };
            let (position, factor) =
                (self.name(access.operands[0], 0), self.word((dtype.size() / unit) as u32));
            let offset = define!(self, "arith.muli {position}, {factor} : i32");
            address = define!(self, "arith.addi {address}, {offset} : i32");
        }
        self.view(array, &address)
    }

    fn view(&mut self, array: usize, address: &str) -> String {
        let element = self.body.arrays[array].element();
        define!(self, r#""aie.buffer"({address}) {BANK} : (i32) -> memref<?x{element}>"#)
    }

    fn constant(&mut self, word: Word, ty: Type) -> String {
        let scalar = match word {
            Word::Fixed(_) if ty == Type::Mask => {
                return define!(self, "arith.constant dense<true> : {}", ty.mlir());
            }
            Word::Fixed(bits) => self.word(bits),
            Word::Parameter(at) => {
                self.parameters.push(Parameter::Constant(at));
                format!("%constant{}", self.parameters.len() - 1)
            }
            Word::Element(array) => {
                let (buffer, first) = (self.view(array, &format!("%array{array}")), self.index(0));
                return self.spread(self.body.arrays[array], &buffer, &first, ty);
            }
        };
        match ty {
            Type::Scalar => scalar,
            Type::Halves => {
                let half = define!(self, "arith.trunci {scalar} : i32 to i16");
                define!(self, "vector.broadcast {half} : i16 to {}", ty.mlir())
            }
            _ => define!(self, "vector.broadcast {scalar} : i32 to {}", ty.mlir()),
        }
    }

    /// One element in every lane.
    fn spread(&mut self, array: Array, buffer: &str, index: &str, ty: Type) -> String {
        let mut element = array.element();
        let mut value = define!(self, "memref.load {buffer}[{index}] : memref<?x{element}>");
        if array.dtype.size() == 1 {
            (value, element) = (define!(self, "arith.extsi {value} : i8 to i16"), "i16".into());
        }
        define!(self, "vector.broadcast {value} : {element} to {}", ty.mlir())
    }

    /// The index of the first element of a copy of the body.
    fn position(&mut self, start: &str, copy: usize) -> String {
        let offset = self.index(copy * WIDTH);
        define!(self, "arith.addi {start}, {offset} : index")
    }

    fn load(&mut self, node: &Node, array: Array, buffer: &str, copy: usize) -> String {
        let start = if array.access == Access::Same { "%i".into() } else { self.index(0) };
        if array.access == Access::ByRow {
            return self.spread(array, buffer, &start, node.ty);
        }
        let (index, element) = (self.position(&start, copy), array.element());
        let value = define!(
            self,
            "vector.load {buffer}[{index}] : memref<?x{element}>, vector<{WIDTH}x{element}>"
        );
        match array.dtype.size() {
            1 => define!(self, "arith.extsi {value} : vector<{WIDTH}xi8> to {}", node.ty.mlir()),
            _ => value,
        }
    }

    fn store(&mut self, node: &Node, array: Array, buffer: &str, copy: usize) -> String {
        let (index, element) = (self.position("%i", copy), array.element());
        let mut value = self.name(node.operands[0], copy);
        if array.dtype.size() == 1 {
            let (from, saturation) = (node.ty.mlir(), self.saturation());
            value = define!(
                self,
                r#""aie.pack"({value}) {{{saturation}}} : ({from}) -> vector<{WIDTH}xi8>"#
            );
        }
        self.line(&format!(
            "vector.store {value}, {buffer}[{index}] : memref<?x{element}>, vector<{WIDTH}x{element}>"
        ));
        value
    }

    fn saturation(&self) -> String {
        format!("saturation = {}", u8::from(self.modes.saturates == Some(true)))
    }

    fn operation(&mut self, node: &Node, operation: &Operation, copy: usize) -> String {
        let (mut values, mut types) = (Vec::new(), Vec::new());
        for (at, &operand) in node.operands.iter().enumerate() {
            let held = self.body[operand].ty;
            let seen = if at == 0 && operation.floats[0] { held.as_floats() } else { held };
            values.push(self.cast(self.name(operand, copy), held, seen));
            types.push(seen.mlir());
        }
        let attributes = match (operation.name, self.modes.rounding) {
            ("aie.srs", Some(rounding)) => {
                format!("rounding = {}, {}", rounding as u8, self.saturation())
            }
            ("aie.ups", _) => self.saturation(),
            _ => operation.attributes.into(),
        };
        let given = if operation.floats[1] { node.ty.as_floats() } else { node.ty };
        let (name, values, types) = (operation.name, values.join(", "), types.join(", "));
        let result =
            define!(self, r#""{name}"({values}) {{{attributes}}} : ({types}) -> {}"#, given.mlir());
        self.cast(result, given, node.ty)
    }

    /// The buffer and the index of an entry. A pointer reaches as far back as on, and starts at the
    /// entry that the loop reads first, so that one goes in the middle.
    fn pool_entry(&mut self, entry: usize) -> (String, String) {
        let group = entry / POOL_REACH;
        let size = (self.body.pool.len() - group * POOL_REACH).min(POOL_REACH);
        let first = self.body.nodes.iter().find_map(|node| match node.code {
            Code::Pooled(first) if first / POOL_REACH == group => Some(first % POOL_REACH),
            _ => None,
        });
        let place = (entry % POOL_REACH + size + size / 2 - first.unwrap_or(0)) % size;
        (self.pools[group].clone(), self.index((group * POOL_REACH + place) * VECTOR_BYTES / 2))
    }

    fn fill_pool(&mut self) {
        self.parameters.extend((!self.body.pool.is_empty()).then_some(Parameter::Pool));
        for (entry, &constant) in self.body.pool.iter().enumerate() {
            if entry % POOL_REACH == 0 {
                let buffer =
                    define!(self, r#""aie.buffer"(%pool) {BANK} : (i32) -> memref<?xi16>"#);
                self.pools.push(buffer);
            }
            let (mut value, ty) = (self.name(constant, 0), self.body[constant].ty);
            if ty == Type::Words {
                let (whole, part) = (ty.mlir(), ty.register().mlir());
                value = define!(self, r#""aie.part"({value}) {{index = 0}} : ({whole}) -> {part}"#);
            }
            let halves = self.cast(value, ty.register(), Type::Halves);
            let (buffer, index) = self.pool_entry(entry);
            self.line(&format!(
                "vector.store {halves}, {buffer}[{index}] : memref<?xi16>, {}",
                Type::Halves.mlir()
            ));
        }
    }

    fn load_pooled(&mut self, entry: usize, ty: Type) -> String {
        let (buffer, index) = self.pool_entry(entry);
        let halves =
            define!(self, "vector.load {buffer}[{index}] : memref<?xi16>, {}", Type::Halves.mlir());
        let value = self.cast(halves, Type::Halves, ty.register());
        if ty != Type::Words {
            return value;
        }
        let (whole, part) = (ty.mlir(), ty.register().mlir());
        define!(self, r#""aie.concat"({value}, {value}) : ({part}, {part}) -> {whole}"#)
    }
}
