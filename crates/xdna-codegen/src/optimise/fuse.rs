//! Folds a conversion into the load that feeds it, or the store that it feeds.

use std::collections::HashMap;

use xdna_isa::Op;

use crate::ir::{Block, Field, Kind, Node, Template, Value, Values};
use crate::target::Opcode;

const LOADS: [(Op, Op); 3] =
    [(Op::Widen, Op::LoadWiden), (Op::Upshift, Op::LoadUpshift), (Op::VUnpack, Op::LoadUnpack)];
const STORES: [(Op, Op); 3] = [
    (Op::Narrow, Op::StoreNarrow),
    (Op::ShiftRound, Op::StoreShiftRound),
    (Op::VPack, Op::StorePack),
];

pub(super) fn fuse_conversions(block: &mut Block, values: &Values, uses: &[u32]) {
    let mut made_at: HashMap<Value, usize> = HashMap::new();
    let mut fused_away = vec![false; block.nodes.len()];
    for at in 0..block.nodes.len() {
        block.nodes[at].blocks.iter_mut().for_each(|block| fuse_conversions(block, values, uses));
        let node = &block.nodes[at];
        let mut home = at;
        let only_use = node
            .args
            .first()
            .filter(|&&data| uses[data.index()] == 1 && values.shape(data).bits() >= 256);
        if let Some(&from) = only_use.and_then(|data| made_at.get(data)) {
            let source = &block.nodes[from];
            // The access keeps its place among the others, so a load needs the shift by then.
            let ready =
                node.args[1..].iter().all(|arg| made_at.get(arg).is_none_or(|&made| made < from));
            if let Some(fused) = fuse(source, node, Op::Load, &LOADS).filter(|_| ready) {
                (block.nodes[from], fused_away[at], home) = (fused, true, from);
            } else if let Some(fused) = fuse(node, source, Op::Store, &STORES) {
                (block.nodes[at], fused_away[from]) = (fused, true);
            }
        }
        made_at.extend(block.nodes[home].results.iter().map(|&result| (result, home)));
    }
    let mut gone = fused_away.into_iter();
    block.nodes.retain(|_| gone.next() == Some(false));
}

fn fuse(access: &Node, conversion: &Node, plain: Op, table: &[(Op, Op)]) -> Option<Node> {
    let (moving, converting) = (access.template()?, conversion.template()?);
    let &(_, op) =
        table.iter().find(|row| row.0 == converting.opcode.op && moving.opcode.op == plain)?;
    let address = &access.args[access.args.len() - 2..];
    let mut fields = converting.fields.clone();
    let (dropped, args, results) = match plain {
        Op::Load => (fields.remove(1), &conversion.args[1..], conversion.results.clone()),
        _ => (fields.remove(0), &conversion.args[..], Vec::new()),
    };
    let (Field::Arg(file) | Field::Result(file)) = dropped else { return None };
    let opcode = Opcode { op, bytes: moving.opcode.bytes, ..converting.opcode };
    let template =
        Template { opcode, fields, modes: converting.modes.clone(), access: moving.access };
    (file.bits() / 8 == u16::from(opcode.bytes)).then(|| Node {
        kind: Kind::Instr(template),
        args: [args, address].concat(),
        results,
        blocks: Vec::new(),
    })
}
