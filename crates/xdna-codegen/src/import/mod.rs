//! From MLIR to the [`ir`](crate::ir): inlines calls, unrolls loops, folds constants and picks instructions.
//!
//! MLIR's own inliner cannot move an operation that IRDL defines, so inlining happens here.

mod accumulator;
mod builder;
mod control;
mod convert;
mod fifo;
mod lanes;
mod linear;
mod memory;
mod scalar;

use std::collections::HashMap;

use builder::Builder;

use crate::Error;
use crate::ir::{Block, Buffer, Function, Kind, Node, Shape, Value, Values};
use crate::mlir::syntax::{Attribute, Element, Name, Operation, Region, Type};

/// Scalars that a real call passes or returns.
const MAX_CALL_VALUES: usize = 16;
/// Bounds the work of inlining and unrolling. A program that fits a core has far fewer operations.
const MAX_OPERATIONS: usize = 100_000;
/// Bounds the nesting of calls and regions.
const MAX_DEPTH: usize = 64;

/// What an MLIR value stands for. A memref is its address.
#[derive(Clone, Copy)]
struct Binding {
    value: Value,
    buffer: Option<Buffer>,
}

impl From<Value> for Binding {
    fn from(value: Value) -> Binding {
        Binding { value, buffer: None }
    }
}

struct Importer<'a> {
    module: &'a Region,
    externals: &'a [&'a str],
    /// Callees come before their callers.
    functions: Vec<Function>,
    active: Vec<&'a str>,
    build: Builder,
    bindings: HashMap<Name, Binding>,
    buffers: u32,
    operations: usize,
    depth: usize,
}

/// Imports `entry` and every function that it really calls. `externals` come first, and `entry` last.
pub(crate) fn import(
    module: &Region,
    entry: &str,
    externals: &[&str],
) -> Result<Vec<Function>, Error> {
    let declared = |&name: &&str| Function {
        name: name.into(),
        values: Values::default(),
        body: Block::default(),
    };
    let mut importer = Importer {
        module,
        externals,
        functions: externals.iter().map(declared).collect(),
        active: Vec::new(),
        build: Builder::default(),
        bindings: HashMap::new(),
        buffers: 0,
        operations: 0,
        depth: 0,
    };
    let function = importer.find(entry)?;
    importer.function(function)?;
    Ok(importer.functions)
}

/// The storage of a value of this type, if a core has any.
fn shape_of(ty: Type) -> Option<Shape> {
    match ty {
        Type::Scalar(Element { bits: ..=32, .. })
        | Type::Vector(1, Element { bits: 32, .. })
        | Type::Memory(_) => Some(Shape::Scalar),
        Type::Vector(64, Element { bits: 1, .. }) => Some(Shape::Pair),
        Type::Vector(lanes, Element { bits: 1, .. }) => (lanes <= 32).then_some(Shape::Scalar),
        Type::Vector(72, Element { bits: 8, .. }) => Some(Shape::Block),
        Type::Vector(..) => {
            [128, 256, 512, 1024, 2048].contains(&ty.bits()).then(|| Shape::Vector(ty.bits()))
        }
        _ => None,
    }
}

fn values(bindings: &[Binding]) -> Vec<Value> {
    bindings.iter().map(|binding| binding.value).collect()
}

impl<'a> Importer<'a> {
    fn find(&self, name: &str) -> Result<&'a Operation, Error> {
        let mut functions = self.module.operations.iter().filter(|op| op.name == "func.func");
        let defined = functions
            .find(|op| op.text("sym_name") == name && !op.regions[0].operations.is_empty());
        defined.ok_or_else(|| Error::Invalid(format!("there is no function `@{name}` with a body")))
    }

    /// Imports a function that is called for real, once.
    fn function(&mut self, op: &'a Operation) -> Result<usize, Error> {
        let name = op.text("sym_name");
        if let Some(known) = self.functions.iter().position(|function| function.name == name) {
            return Ok(known);
        }
        let region = &op.regions[0];
        let returned = region.operations.last().map_or(&[][..], |last| &last.operands);
        for list in [&region.arguments[..], returned] {
            let scalars = list.iter().all(|typed| shape_of(typed.ty) == Some(Shape::Scalar));
            op.require(
                scalars && list.len() <= MAX_CALL_VALUES,
                "a real call takes and returns at most 16 scalars",
            )?;
            op.require(name != "main" || list.is_empty(), "`@main` takes and returns nothing")?;
        }
        let caller = std::mem::take(&mut self.build);
        let params: Vec<Value> =
            region.arguments.iter().map(|_| self.build.fresh(Shape::Scalar)).collect();
        self.build.open();
        let yields =
            values(&self.enter(op, &params.iter().map(|&param| param.into()).collect::<Vec<_>>())?);
        let body = Block { params, nodes: self.build.close(), yields };
        let values = std::mem::replace(&mut self.build, caller).values;
        self.functions.push(Function { name: name.into(), values, body });
        Ok(self.functions.len() - 1)
    }

    fn enter(&mut self, function: &'a Operation, args: &[Binding]) -> Result<Vec<Binding>, Error> {
        let name = function.text("sym_name");
        function.require(!self.active.contains(&name), "it is recursive")?;
        self.active.push(name);
        let results = self.region(&function.regions[0], args);
        self.active.pop();
        results
    }

    fn call(&mut self, op: &'a Operation, args: &[Binding]) -> Result<Vec<Binding>, Error> {
        let name = op.text("callee");
        let index = match self.externals.iter().position(|&external| external == name) {
            Some(index) => index,
            None => {
                let callee = self.find(name)?;
                if !callee.has("no_inline") {
                    return self.enter(callee, args);
                }
                self.function(callee)?
            }
        };
        Ok(self.structure(op, Kind::Call(index), values(args), Vec::new()))
    }

    /// Adds a node that has the results of `op`.
    fn structure(
        &mut self,
        op: &Operation,
        kind: Kind,
        args: Vec<Value>,
        blocks: Vec<Block>,
    ) -> Vec<Binding> {
        let results: Vec<Value> = op.results.iter().map(|result| self.fresh(result.ty)).collect();
        self.build.push(Node { kind, args, results: results.clone(), blocks });
        results.into_iter().map(Binding::from).collect()
    }

    /// A new value of a type that [`Self::operation`] has checked.
    fn fresh(&mut self, ty: Type) -> Value {
        self.build.fresh(shape_of(ty).unwrap_or(Shape::Scalar))
    }

    /// Imports the operations of `region` into the open scope, and gives the operands of its terminator.
    fn region(&mut self, region: &'a Region, args: &[Binding]) -> Result<Vec<Binding>, Error> {
        let Some((terminator, operations)) = region.operations.split_last() else {
            return Ok(Vec::new());
        };
        self.operations += region.operations.len();
        terminator.require(
            self.operations <= MAX_OPERATIONS,
            "inlining and unrolling give over 100,000 operations",
        )?;
        terminator.require(self.depth < MAX_DEPTH, "calls and regions nest over 64 deep")?;
        self.depth += 1;
        self.bindings.extend(
            region.arguments.iter().map(|argument| argument.name).zip(args.iter().copied()),
        );
        for op in operations {
            let results = self.operation(op)?;
            self.bindings.extend(op.results.iter().map(|result| result.name).zip(results));
        }
        self.depth -= 1;
        self.operands(terminator)
    }

    fn operands(&self, op: &Operation) -> Result<Vec<Binding>, Error> {
        let bound = op.operands.iter().map(|operand| self.bindings.get(&operand.name).copied());
        bound.collect::<Option<_>>().ok_or_else(|| op.refuse("an operand is not defined before it"))
    }

    fn operation(&mut self, op: &'a Operation) -> Result<Vec<Binding>, Error> {
        let held = op.results.iter().all(|result| shape_of(result.ty).is_some());
        op.require(held, "no register holds the type of its result")?;
        let args = self.operands(op)?;
        match op.name.as_str() {
            "func.call" => self.call(op, &args),
            "scf.for" => self.for_loop(op, &args),
            "scf.while" => self.while_loop(op, &args),
            "scf.if" | "scf.index_switch" => self.choice(op, args[0].value),
            "aie.buffer" => Ok(vec![self.buffer(op, args[0].value)?]),
            "memref.load" | "vector.load" => Ok(vec![self.load(op, &args)?.into()]),
            "memref.store" | "vector.store" => self.store(op, &args).map(|()| Vec::new()),
            "aie.acquire" | "aie.release" | "aie.event" | "aie.done" => {
                self.signal(op, &values(&args)).map(|()| Vec::new())
            }
            "aie.start_pops" | "aie.fill" | "aie.pop" | "aie.start_pushes" | "aie.push"
            | "aie.flush" => self.fifo(op, &args),
            "arith.constant" => Ok(vec![self.constant(op)?.into()]),
            "arith.select"
                if self.build.values.int(args[0].value).is_some()
                    && !op.operands[0].ty.is_vector() =>
            {
                Ok(vec![if self.build.values.int(args[0].value) == Some(0) {
                    args[2]
                } else {
                    args[1]
                }])
            }
            _ => Ok(vec![self.expression(op, &values(&args))?.into()]),
        }
    }

    fn expression(&mut self, op: &Operation, args: &[Value]) -> Result<Value, Error> {
        let unknown = || {
            op.refuse("kernels cannot use it on these types; docs/contributing/kernels.md lists what they can")
        };
        let ([result], [_, ..]) = (&op.results[..], args) else { return Err(unknown()) };
        let expression = Expression { op, args, ty: result.ty };
        let build = &mut self.build;
        let value = if op.name == "aie.copy" {
            build.copy(args[0])
        } else if result.ty.is_vector() || op.operands.iter().any(|operand| operand.ty.is_vector())
        {
            let family =
                [Builder::rearrange, Builder::accumulate, Builder::convert, Builder::lanewise];
            family.into_iter().find_map(|import| import(build, &expression))
        } else {
            build.arithmetic(&expression)
        };
        value
            .filter(|&value| Some(build.values.shape(value)) == shape_of(result.ty))
            .ok_or_else(unknown)
    }

    fn constant(&mut self, op: &Operation) -> Result<Value, Error> {
        let ty = op.results[0].ty;
        Ok(match (op.attribute("value"), shape_of(ty)) {
            (Some(Attribute::Dense(lanes)), Some(Shape::Vector(bits))) => {
                self.build.repeat(lanes, bits)
            }
            (Some(Attribute::Dense(word)), Some(Shape::Scalar)) if ty.bits() == 32 => {
                self.build.int(word.iter().rev().fold(0, |int, &byte| int << 8 | i32::from(byte)))
            }
            (Some(&Attribute::Integer(mask)), Some(Shape::Pair)) => {
                let halves = [mask as i32, (mask >> 32) as i32].map(|half| self.build.int(half));
                self.build.concat(&halves)
            }
            (Some(&Attribute::Integer(int)), _) => {
                op.require(
                    (i64::from(i32::MIN)..=i64::from(u32::MAX)).contains(&int),
                    "it does not fit 32 bits",
                )?;
                self.build.int(if ty.bits() == 1 { int as i32 & 1 } else { int as i32 })
            }
            (Some(&Attribute::Float(float)), _) => {
                self.build.int(((float as f32).to_bits() >> (32 - ty.bits())) as i32)
            }
            _ => return Err(op.refuse("no instruction makes this constant")),
        })
    }
}

/// An operation with one result and no effect. Each family of them answers `None` for what it does not know.
struct Expression<'a> {
    op: &'a Operation,
    args: &'a [Value],
    ty: Type,
}

impl Expression<'_> {
    fn name(&self) -> &str {
        &self.op.name
    }

    fn input(&self, index: usize) -> Type {
        self.op.operands[index].ty
    }

    /// Operand `index`, if it is a 32-bit integer.
    fn word(&self, index: usize) -> Option<Value> {
        (self.input(index) == Type::Scalar(Element { bits: 32, float: false }))
            .then(|| self.args[index])
    }

    /// The bits of operand `index`, if it is a plain vector.
    fn width(&self, index: usize) -> Option<u32> {
        if let Shape::Vector(bits) = shape_of(self.input(index))? { Some(bits) } else { None }
    }
}
