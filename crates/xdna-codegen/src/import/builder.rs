//! Builds nodes, folding constants and sharing common expressions as it goes.

use std::collections::HashMap;

use xdna_isa::Op;
use xdna_isa::RegFile::{R, X};

use super::linear::Linear;
use crate::ir::Field::{Arg, Imm, Result};
use crate::ir::{Constant, Kind, Node, Shape, Template, Value, Values};
use crate::target::Opcode;

#[derive(Default)]
struct Scope {
    nodes: Vec<Node>,
    known: HashMap<(Kind, Vec<Value>, Shape), Value>,
}

#[derive(Default)]
pub(super) struct Builder {
    pub values: Values,
    scopes: Vec<Scope>,
    constants: HashMap<Constant, Value>,
    /// The kind and arguments of each pure value.
    origins: HashMap<Value, (Kind, Vec<Value>)>,
    pub linear: HashMap<Value, Linear>,
}

impl Builder {
    pub fn open(&mut self) {
        self.scopes.push(Scope::default());
    }

    pub fn close(&mut self) -> Vec<Node> {
        self.scopes.pop().unwrap_or_default().nodes
    }

    pub fn push(&mut self, node: Node) {
        self.scopes.last_mut().expect("a function's scope is open").nodes.push(node);
    }

    pub fn fresh(&mut self, shape: Shape) -> Value {
        self.values.add(shape, None)
    }

    fn constant(&mut self, shape: Shape, constant: Constant) -> Value {
        *self
            .constants
            .entry(constant)
            .or_insert_with_key(|constant| self.values.add(shape, Some(constant.clone())))
    }

    pub fn int(&mut self, int: i32) -> Value {
        self.constant(Shape::Scalar, Constant::Int(int))
    }

    /// The vector of `bits` that repeats `pattern`.
    pub fn repeat(&mut self, pattern: &[u8], bits: u32) -> Value {
        let bytes = pattern.iter().copied().cycle().take(bits as usize / 8).collect();
        self.constant(Shape::Vector(bits), Constant::Bytes(bytes))
    }

    pub fn splat(&mut self, lane: i32, lane_bits: u32, bits: u32) -> Value {
        self.repeat(&i64::from(lane).to_le_bytes()[..lane_bits as usize / 8], bits)
    }

    pub fn bytes(&self, value: Value) -> Option<&[u8]> {
        if let Some(Constant::Bytes(bytes)) = self.values.constant(value) {
            Some(bytes)
        } else {
            None
        }
    }

    pub fn bits(&self, value: Value) -> u32 {
        self.values.shape(value).bits()
    }

    pub fn pure(&mut self, kind: Kind, args: &[Value], shape: Shape) -> Value {
        let key = (kind, args.to_vec(), shape);
        if let Some(&known) = self.scopes.iter().rev().find_map(|scope| scope.known.get(&key)) {
            return known;
        }
        let result = self.fresh(shape);
        self.origins.insert(result, (key.0.clone(), key.1.clone()));
        self.push(Node {
            kind: key.0.clone(),
            args: key.1.clone(),
            results: vec![result],
            blocks: Vec::new(),
        });
        if let Some(scope) = self.scopes.last_mut() {
            scope.known.insert(key, result);
        }
        result
    }

    pub fn instr(&mut self, template: Template, args: &[Value], shape: Shape) -> Value {
        self.pure(Kind::Instr(template), args, shape)
    }

    /// The instruction that made `value`, if it is of `op`.
    pub fn made_by(&self, value: Value, op: Op) -> Option<(&Template, &[Value])> {
        match self.origins.get(&value) {
            Some((Kind::Instr(template), args)) if template.opcode.op == op => {
                Some((template, args))
            }
            _ => None,
        }
    }

    /// An instruction on scalar registers, with no folding.
    pub fn scalar(&mut self, opcode: impl Into<Opcode>, args: &[Value]) -> Value {
        let fields = [Result(R), Arg(R), Arg(R), Arg(R)];
        self.instr(Template::new(opcode, &fields[..=args.len()]), args, Shape::Scalar)
    }

    /// `a + int`, with no folding.
    pub fn add_int(&mut self, a: Value, int: i32) -> Value {
        if (-64..64).contains(&int) {
            return self.instr(
                Template::new(Op::Add, &[Result(R), Arg(R), Imm(int)]),
                &[a],
                Shape::Scalar,
            );
        }
        let b = self.int(int);
        self.scalar(Op::Add, &[a, b])
    }

    /// The `bits` of `whole` from `offset`, which is a multiple of `bits`.
    pub fn part(&mut self, whole: Value, offset: u32, bits: u32) -> Value {
        if bits == self.bits(whole) {
            return whole;
        }
        if let Some(bytes) = self.bytes(whole) {
            let pattern = bytes[offset as usize / 8..].to_vec();
            return self.repeat(&pattern, bits);
        }
        match self.origins.get(&whole).cloned() {
            Some((Kind::Part(outer), args)) => return self.part(args[0], outer + offset, bits),
            Some((Kind::Concat, parts)) => {
                let size = self.bits(parts[0]);
                let first = (offset / size) as usize;
                return if bits <= size {
                    self.part(parts[first], offset % size, bits)
                } else {
                    self.concat(&parts[first..first + (bits / size) as usize])
                };
            }
            _ => {}
        }
        if self.values.shape(whole) == Shape::Pair {
            return self.pure(Kind::Part(offset), &[whole], Shape::Scalar);
        }
        if !offset.is_multiple_of(256) {
            // No register starts in the middle of 256 bits.
            let (half, sixteen) = (self.part(whole, offset - 128, 256), self.int(16));
            let shift = Template::new(Op::VShift, &[Result(X), Arg(X), Arg(X), Arg(R)]);
            return self.instr(shift, &[half, half, sixteen], Shape::Vector(bits));
        }
        self.pure(Kind::Part(offset), &[whole], Shape::Vector(bits))
    }

    /// Joins equal parts, lowest first.
    pub fn concat(&mut self, parts: &[Value]) -> Value {
        if let [only] = parts {
            return *only;
        }
        let size = self.bits(parts[0]);
        let bits = size * parts.len() as u32;
        if let Some(constants) =
            parts.iter().map(|&part| self.bytes(part)).collect::<Option<Vec<_>>>()
        {
            return self.repeat(&constants.concat(), bits);
        }
        if let Some((Kind::Part(start), whole)) = self.origins.get(&parts[0]).cloned() {
            let follows = |(part, at): (&Value, u32)| {
                self.origins
                    .get(part)
                    .is_some_and(|from| from.0 == Kind::Part(start + at * size) && from.1 == whole)
            };
            if start.is_multiple_of(bits) && parts.iter().zip(0..).all(follows) {
                return self.part(whole[0], start, bits);
            }
        }
        self.pure(Kind::Concat, parts, if size == 32 { Shape::Pair } else { Shape::Vector(bits) })
    }

    /// Applies `each` to `count` equal parts of `args`, and joins the results.
    pub fn in_parts(
        &mut self,
        args: &[Value],
        count: u32,
        mut each: impl FnMut(&mut Self, &[Value]) -> Value,
    ) -> Value {
        let mut results = Vec::new();
        for at in 0..count {
            let part = |&arg: &Value| {
                let size = self.bits(arg) / count;
                self.part(arg, at * size, size)
            };
            let parts: Vec<Value> = args.iter().map(part).collect();
            results.push(each(self, &parts));
        }
        self.concat(&results)
    }
}
