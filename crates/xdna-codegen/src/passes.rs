//! The back end's passes, in order.

use xdna_isa::{Op, Reg};

use crate::allocate::{Allocation, Policy, STACK_ALIGNMENT, STACK_REACH, allocate};
use crate::check::{self, Footprint};
use crate::ir::{self, Field, Function};
use crate::link::Routine;
use crate::machine::{Code, Inst, Operand};
use crate::mlir::syntax::Region;
use crate::{Error, LoopReport, Options, import, optimise, schedule, select, target};

pub(crate) struct Compiled {
    /// The entry comes first.
    pub routines: Vec<Routine>,
    pub loops: Vec<LoopReport>,
    pub stack_bytes: u32,
}

pub(crate) fn compile(module: &Region, entry: &str, options: &Options) -> Result<Compiled, Error> {
    let mut functions = import::import(module, entry)?;
    functions.iter_mut().for_each(optimise::optimise);
    let allocated = match allocate_all(&functions, options, false) {
        Err(Error::Stack { .. }) => allocate_all(&functions, options, true),
        outcome => outcome,
    }?;
    let stack_bytes = allocated.last().map_or(0, |(_, allocation)| allocation.stack_bytes);
    let mut compiled = Compiled { routines: Vec::new(), loops: Vec::new(), stack_bytes };
    for (index, (mut code, allocation)) in allocated.into_iter().enumerate().rev() {
        let name = &functions[index].name;
        if name == "main" {
            code.insts
                .splice(0..0, start_up(&functions, (stack_bytes > 0).then(|| stack_top(options))));
        }
        let (pieces, loops) =
            schedule::schedule(&mut code, name, allocation.clobbers, options.conservative)?;
        compiled.routines.push(Routine::new(name.clone(), index, pieces)?);
        compiled.loops.extend(loops);
    }
    Ok(compiled)
}

fn stack_top(options: &Options) -> u32 {
    options.stack_address.saturating_add(options.stack_bytes) / STACK_ALIGNMENT * STACK_ALIGNMENT
}

/// Selects and allocates callees first, so that a caller knows which registers and how much stack they take.
fn allocate_all(
    functions: &[Function],
    options: &Options,
    spare_stack: bool,
) -> Result<Vec<(Code, Allocation)>, Error> {
    let available = stack_top(options).saturating_sub(options.stack_address).min(STACK_REACH);
    let mut done: Vec<(Code, Allocation)> = Vec::new();
    for function in functions {
        let clobbers: Vec<u128> = done.iter().map(|(_, allocation)| allocation.clobbers).collect();
        let mut code = select::select(function, &clobbers, options.conservative);
        let mut stack_below = 0;
        function.body.walk(&mut |node| {
            if let ir::Kind::Call(callee) = node.kind {
                stack_below = done[callee].1.stack_bytes.max(stack_below);
            }
        });
        let original = check::remember(&mut code);
        let allocation = allocate(
            &mut code,
            Policy { force_spills: options.force_spills, spare_stack, stack_below },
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

/// Sets the registers that keep one value for the whole program, if it uses them.
fn start_up(functions: &[Function], stack_top: Option<u32>) -> Vec<Inst> {
    let mut fields = Vec::new();
    for function in functions {
        function.body.walk(&mut |node| {
            fields.extend(node.template().into_iter().flat_map(|template| &template.fields))
        });
    }
    let signs = target::SIGNS.into_iter().flat_map(|pair| pair.into_iter().zip(0..));
    let used = signs.filter(|&(sign, _)| fields.contains(&&Field::Fixed(sign)));
    let settings = stack_top.map(|top| (Reg::SP, top as i32)).into_iter().chain(used);
    settings
        .map(|(reg, value)| Inst::machine(Op::Move, &[Operand::Fixed(reg), Operand::Imm(value)]))
        .collect()
}
