//! The back end's passes, in order.

use std::rc::Rc;

use xdna_isa::{Op, Reg};

use crate::allocate::{Allocation, Policy, STACK_ALIGNMENT, STACK_REACH, allocate};
use crate::check::{self, Footprint};
use crate::ir::{self, Field, Function};
use crate::link::{Routine, Symbol};
use crate::machine::{Code, Inst, Operand};
use crate::mlir::syntax::Region;
use crate::{Error, Options, import, optimise, schedule, select, target};

/// Registers that only `@main` uses, so that a loop in it keeps its state across calls. No instruction that we emit needs them.
const MAIN_SCALARS: u128 = 1 << 28 | 1 << 30;
/// Registers that the entry's callees avoid, for the same reason: r10 to r15, r22 and r23.
const CALLER_SCALARS: u128 = 0xc0_fc00;

pub(crate) struct Compiled {
    /// The entry comes first.
    pub routines: Vec<Routine>,
    pub entry: Allocation,
    /// The sign registers that it reads.
    signs: Vec<(Reg, i32)>,
}

/// `entry` may call the entries of `externals`.
pub(crate) fn compile(
    module: &Region,
    entry: &str,
    externals: &[&Compiled],
    options: &Options,
) -> Result<Compiled, Error> {
    let names: Vec<&str> =
        externals.iter().map(|unit| unit.routines[0].symbol.name.as_str()).collect();
    let mut functions = import::import(module, entry, &names)?;
    functions.iter_mut().for_each(optimise::optimise);
    let (allocated, spare_stack) = match allocate_all(&functions, externals, options, false) {
        Err(Error::Stack { .. }) => (allocate_all(&functions, externals, options, true)?, true),
        outcome => (outcome?, false),
    };
    let own = functions[externals.len()..]
        .iter()
        .map(|function| Symbol { name: function.name.clone(), spare_stack });
    let symbols: Rc<[Symbol]> =
        externals.iter().map(|unit| unit.routines[0].symbol.clone()).chain(own).collect();
    let entry = allocated.last().expect("the entry is imported").1;
    let mut compiled =
        Compiled { routines: Vec::new(), entry, signs: signs(&functions, externals) };
    for (index, (mut code, allocation)) in
        allocated.into_iter().enumerate().skip(externals.len()).rev()
    {
        let name = &functions[index].name;
        if name == "main" {
            let stack = (entry.stack_bytes > 0).then(|| (Reg::SP, stack_top(options) as i32));
            code.insts.splice(0..0, stack.iter().chain(&compiled.signs).map(set_register));
        }
        let (pieces, loops) =
            schedule::schedule(&mut code, name, allocation.clobbers, options.conservative)?;
        compiled.routines.push(Routine::new(index, symbols.clone(), pieces, loops)?);
    }
    Ok(compiled)
}

fn stack_top(options: &Options) -> u32 {
    options.stack_address.saturating_add(options.stack_bytes) / STACK_ALIGNMENT * STACK_ALIGNMENT
}

/// Selects and allocates callees first, so that a caller knows which registers and how much stack they take.
fn allocate_all(
    functions: &[Function],
    externals: &[&Compiled],
    options: &Options,
    spare_stack: bool,
) -> Result<Vec<(Code, Allocation)>, Error> {
    let available = stack_top(options).saturating_sub(options.stack_address).min(STACK_REACH);
    let mut done: Vec<(Code, Allocation)> =
        externals.iter().map(|unit| (Code::default(), unit.entry)).collect();
    for function in &functions[externals.len()..] {
        let clobbers: Vec<u128> = done.iter().map(|(_, allocation)| allocation.clobbers).collect();
        let mut code = select::select(function, &clobbers, options.conservative);
        let mut stack_below = 0;
        function.body.walk(&mut |node| {
            if let ir::Kind::Call(callee) = node.kind {
                stack_below = done[callee].1.stack_bytes.max(stack_below);
            }
        });
        let reserved = if function.name == "main" { 0 } else { MAIN_SCALARS };
        let spared = if done.len() + 1 < functions.len() { CALLER_SCALARS } else { 0 };
        let original = check::remember(&mut code);
        let allocation = allocate(
            &mut code,
            Policy {
                force_spills: options.force_spills,
                spare_stack,
                stack_below,
                reserved,
                spared,
            },
        )?;
        if allocation.stack_bytes > available {
            return Err(Error::Stack { needed: allocation.stack_bytes, available });
        }
        let footprint =
            |each: &Allocation| Footprint { units: each.clobbers, stack_bytes: each.stack_bytes };
        let callees: Vec<_> = done.iter().map(|(_, callee)| footprint(callee)).collect();
        check::allocation(&original, &code, footprint(&allocation), &callees).map_err(
            |problem| {
                Error::Internal(format!("the registers of @{} are wrong: {problem}", function.name))
            },
        )?;
        done.push((code, allocation));
    }
    Ok(done)
}

/// The registers that keep one value for the whole program, if it uses them.
fn signs(functions: &[Function], externals: &[&Compiled]) -> Vec<(Reg, i32)> {
    let mut fields = Vec::new();
    for function in functions {
        function.body.walk(&mut |node| {
            fields.extend(node.template().into_iter().flat_map(|template| &template.fields))
        });
    }
    let signs = target::SIGNS.into_iter().flat_map(|pair| pair.into_iter().zip(0..));
    let is_used = |sign: &(Reg, i32)| {
        fields.contains(&&Field::Fixed(sign.0))
            || externals.iter().any(|unit| unit.signs.contains(sign))
    };
    signs.filter(is_used).collect()
}

fn set_register(&(reg, value): &(Reg, i32)) -> Inst {
    Inst::machine(Op::Move, &[Operand::Fixed(reg), Operand::Imm(value)])
}
