//! The order in which bundles can issue: delay slots, calls, jumps through registers and hardware loops.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::{Findings, HazardKind, Rules};
use crate::{
    Access, BRANCH_ALIGNMENT, Bundle, DELAY_SLOTS, Instr, Op, Operand, Ports, Reg, RegFile, Units,
};

/// Bytes from the last write of `lc`, `ls` or `le` to the loop's last bundle (documented: llvm-aie, `AIE2PInstrInfo.cpp`).
const SETUP_TO_END: u32 = 112;
/// Bytes from that write to the loop's first bundle (documented for XDNA1: scalable-analyses/xdna).
const SETUP_TO_START: u32 = 64;
/// A body of two bundles ran once (measured: Guppy16/strix-halo-maxx, `asmlint.py`).
const LEAST_LOOP_BUNDLES: usize = 3;
/// Deeper calls are taken for recursion, and stepped over.
const CALL_DEPTH: usize = 16;
/// What an edge costs against the step limit, for the memory of the node that it may add.
const EDGE_STEPS: u32 = 20;

/// An instruction with what it touches.
pub(super) struct Issued {
    pub instr: Instr,
    pub accesses: Vec<(Access, Units)>,
    pub ports: Ports,
}

/// A decoded bundle.
pub(super) struct Site {
    pub address: u32,
    size: u32,
    pub instrs: Vec<Issued>,
}

impl Site {
    pub fn accesses(&self, write: bool) -> impl Iterator<Item = (&Instr, Access, Units)> {
        let all = self.instrs.iter().flat_map(|issued| {
            issued.accesses.iter().map(|&(access, units)| (&issued.instr, access, units))
        });
        all.filter(move |(_, access, _)| access.write == write)
    }

    fn find(&self, wanted: impl Fn(Op) -> bool) -> Option<Instr> {
        self.instrs.iter().map(|issued| issued.instr).find(|instr| wanted(instr.op()))
    }
}

/// A bundle in one context. Each edge is one cycle.
pub(super) struct Node {
    pub site: Rc<Site>,
    pub next: Vec<usize>,
    /// Whether control can go on to code that the graph does not show.
    pub escapes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Branch {
    address: u32,
    op: Op,
    target: Option<u32>,
    slots_left: usize,
}

/// All that decides where control goes from `address`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Context {
    address: u32,
    branch: Option<Branch>,
    returns: Vec<u32>,
    /// Registers known to hold an address in the program.
    constants: Vec<(Reg, u32)>,
    /// Whether `lc` was written since the last loop ended.
    counting: bool,
    /// The last write of a loop register, until the loop's end is first reached.
    setup: Option<u32>,
    /// The jump table to whose start something was added since the last branch.
    table: Option<u32>,
}

impl Context {
    fn constant(&self, reg: Reg) -> Option<u32> {
        self.constants.iter().find(|entry| entry.0 == reg).map(|entry| entry.1)
    }

    fn value(&self, operand: Operand) -> Option<u32> {
        match operand {
            Operand::Imm(value) => u32::try_from(value).ok(),
            Operand::Reg(reg) => self.constant(reg),
        }
    }

    fn at(&self, address: u32) -> Context {
        Context { address, ..self.clone() }
    }
}

struct Walk<'a> {
    program: &'a [u8],
    findings: &'a mut Findings,
    sites: HashMap<u32, Option<Rc<Site>>>,

    /// Where a jump to a computed address may go.
    table_entries: Vec<u32>,
}

/// Every bundle that can issue, starting with that at address 0.
pub(super) fn follow(program: &[u8], findings: &mut Findings) -> Vec<Node> {
    let decode = |(address, bytes)| Some((address, Bundle::decode(bytes).ok()?));
    let bundles: BTreeMap<_, _> = crate::program::split(program).filter_map(decode).collect();
    let table_entries = jump_table_entries(&bundles);
    let mut walk = Walk { program, findings, sites: HashMap::new(), table_entries };
    let mut graph = Graph::default();
    graph.reach(Context::default(), &mut walk);
    while let Some(index) = graph.pending.pop_first() {
        let successors = walk.step(graph.contexts[index].clone(), &graph.nodes[index].site);
        if !walk.findings.spend(EDGE_STEPS * successors.len() as u32) {
            break;
        }
        let next: Vec<_> =
            successors.into_iter().map(|context| graph.reach(context?, &mut walk)).collect();
        let node = &mut graph.nodes[index];
        node.escapes = next.contains(&None);
        node.next.extend(next.into_iter().flatten());
        node.next.sort_unstable();
        node.next.dedup();
    }
    graph.nodes
}

#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    contexts: Vec<Context>,
    /// By context, without its constants.
    indices: HashMap<Context, usize>,
    /// The nodes that are new, or have lost a constant since they were stepped.
    pending: BTreeSet<usize>,
}

impl Graph {
    /// The node for `context`. Paths that differ only in constants share a node and keep those that they agree on, since
    /// stale labels left in pointers would otherwise multiply the nodes.
    fn reach(&mut self, context: Context, walk: &mut Walk) -> Option<usize> {
        let site = walk.site(context.address)?;
        let index = *self
            .indices
            .entry(Context { constants: Vec::new(), ..context.clone() })
            .or_insert(self.nodes.len());
        if let Some(Context { constants, .. }) = self.contexts.get_mut(index) {
            let count = constants.len();
            constants.retain(|constant| context.constants.contains(constant));
            self.pending.extend((constants.len() < count).then_some(index));
        } else {
            self.contexts.push(context);
            self.nodes.push(Node { site, next: Vec::new(), escapes: true });
            self.pending.insert(index);
        }
        Some(index)
    }
}

/// A jump table is a run of `j #target` bundles 16 bytes apart, whose aligned start a constant names.
fn jump_table_entries(bundles: &BTreeMap<u32, Bundle>) -> Vec<u32> {
    let is_entry = |address: &u32| {
        let mut instrs = bundles.get(address).into_iter().flat_map(Bundle::instrs);
        address.is_multiple_of(BRANCH_ALIGNMENT)
            && instrs.any(|instr| instr.op() == Op::Jump && instr.imm(0).is_some())
    };
    let moves = bundles.values().flat_map(Bundle::instrs).filter(|instr| instr.op() == Op::Move);
    let mut entries = BTreeSet::new();
    for start in
        moves.filter_map(|instr| u32::try_from(instr.imm(1)?).ok()).filter(|&start| start != 0)
    {
        for entry in (start..).step_by(BRANCH_ALIGNMENT as usize).take_while(is_entry) {
            if !entries.insert(entry) {
                break;
            }
        }
    }
    entries.into_iter().collect()
}

impl Walk<'_> {
    fn site(&mut self, address: u32) -> Option<Rc<Site>> {
        let decode =
            || match Bundle::decode(self.program.get(address as usize..).unwrap_or_default()) {
                Ok(bundle) => {
                    let issue = |&instr: &Instr| {
                        let accesses =
                            instr.accesses().map(|access| (access, access.reg.units())).collect();
                        Issued { instr, accesses, ports: instr.ports() }
                    };
                    Some(Rc::new(Site {
                        address,
                        size: bundle.size() as u32,
                        instrs: bundle.instrs().map(issue).collect(),
                    }))
                }
                Err(error) => {
                    self.findings.add(address, HazardKind::Undecodable, format_args!("{error}"));
                    None
                }
            };
        self.sites.entry(address).or_insert_with(decode).clone()
    }

    /// The contexts that can follow `site`. `None` is a place that cannot be told.
    fn step(&mut self, before: Context, site: &Site) -> Vec<Option<Context>> {
        let mut after = before.at(site.address + site.size);
        self.track_registers(site, &before, &mut after);
        let new_branch = site.find(Op::is_branch);
        if let Some(branch) = &mut after.branch {
            let lock = site
                .find(|op| matches!(op, Op::Acquire | Op::Release))
                .filter(|_| self.findings.rules >= Rules::Strict);
            if let Some(instr) = new_branch.or(lock) {
                let message = format_args!(
                    "`{instr}` is in a delay slot of the branch at {:#x}",
                    branch.address
                );
                self.findings.add(site.address, HazardKind::DelaySlot, message);
            }
            branch.slots_left -= 1;
        } else if let Some(instr) = new_branch {
            let target = instr.operands().last().and_then(|&operand| before.value(operand));
            after.branch = Some(Branch {
                address: site.address,
                op: instr.op(),
                target,
                slots_left: DELAY_SLOTS,
            });
        }

        if site.find(|op| op == Op::Done).is_some() {
            return Vec::new();
        }
        let ends_loop = before.counting
            && before
                .constant(Reg::LE)
                .is_some_and(|end| (site.address..after.address).contains(&end));
        if ends_loop && let Some(branch) = after.branch {
            let message = format_args!(
                "the loop ends before the branch at {:#x} has taken effect",
                branch.address
            );
            self.findings.add(site.address, HazardKind::HardwareLoop, message);
        } else if ends_loop {
            return self.end_loop(site, after);
        }
        match after.branch.take_if(|branch| branch.slots_left == 0) {
            Some(branch) => self.take_branch(branch, after),
            None => vec![Some(after)],
        }
    }

    fn track_registers(&mut self, site: &Site, before: &Context, after: &mut Context) {
        for (instr, access, units) in site.accesses(true) {
            after.constants.retain(|(reg, _)| !reg.units().intersects(units));
            let is_bound = matches!(access.reg, Reg::LS | Reg::LE);
            if is_bound || access.reg == Reg::LC {
                after.setup = Some(site.address);
                after.counting |= !is_bound;
            }
            if instr.op() == Op::Add
                && let Operand::Reg(base) = instr.operands()[1]
                && let Some(start) = before.constant(base)
                && access.reg.file() == RegFile::P
                && self.table_entries.binary_search(&start).is_ok()
            {
                after.table = Some(start);
            }
            let value = (instr.op() == Op::Move).then(|| before.value(instr.operands()[1]));
            if let Some(value) =
                value.flatten().filter(|&value| (value as usize) < self.program.len())
            {
                after.constants.push((access.reg, value));
            } else if is_bound {
                self.lose_track(
                    site.address,
                    format_args!("`{instr}` is not known to give an address in the program"),
                );
            }
        }
    }

    /// The entries of the table with this start, or else of every table.
    fn entries_from(&self, start: Option<u32>) -> &[u32] {
        let Some(Ok(first)) = start.map(|start| self.table_entries.binary_search(&start)) else {
            return &self.table_entries;
        };
        let mut tables = self.table_entries[first..].chunk_by(|a, b| a + BRANCH_ALIGNMENT == *b);
        tables.next().unwrap_or_default()
    }

    fn lose_track(&mut self, address: u32, message: std::fmt::Arguments) {
        if self.findings.rules >= Rules::Strict {
            self.findings.add(address, HazardKind::Unchecked, message);
        }
    }

    fn take_branch(&mut self, branch: Branch, mut after: Context) -> Vec<Option<Context>> {
        // A return address is judged only by a return to it: AMD's start-up code has an unaligned one that is never used.
        let target = if branch.op == Op::Return { after.returns.pop() } else { branch.target };
        if let Some(target) = target.filter(|target| target % BRANCH_ALIGNMENT != 0) {
            let message = format_args!(
                "control passes to {target:#x}, which is not a multiple of {BRANCH_ALIGNMENT}"
            );
            self.findings.add(branch.address, HazardKind::BranchAlignment, message);
        }
        if branch.op == Op::Return {
            return vec![target.map(|target| after.at(target))];
        }
        let entries = self.entries_from(after.table.take());
        if branch.op == Op::Jump && target.is_none() && !entries.is_empty() {
            // With the next address in `lr`, it is a call.
            let link = after.constant(Reg::LR).filter(|&link| link == after.address);
            after.returns.extend(link.filter(|_| after.returns.len() < CALL_DEPTH));
            return entries.iter().map(|&entry| Some(after.at(entry))).collect();
        }
        let return_address = Some(after.address).filter(|_| branch.op == Op::Call);
        let target =
            target.filter(|_| return_address.is_none() || after.returns.len() < CALL_DEPTH);
        let mut taken = target.map(|target| after.at(target));
        match &mut taken {
            Some(taken) => taken.returns.extend(return_address),
            None => self.lose_track(branch.address, format_args!("the branch cannot be followed")),
        }
        let goes_on = branch.op != Op::Jump && (branch.op != Op::Call || taken.is_none());
        [Some(taken), goes_on.then_some(Some(after))].into_iter().flatten().collect()
    }

    fn end_loop(&mut self, last: &Site, mut after: Context) -> Vec<Option<Context>> {
        let start = after.constant(Reg::LS);
        if start.is_none() {
            self.lose_track(
                last.address,
                format_args!("the start of the loop that ends here is not known"),
            );
        }
        if let Some(fault) =
            self.loop_fault(last, start, after.constant(Reg::LE), after.setup.take())
        {
            self.findings.add(
                last.address,
                HazardKind::HardwareLoop,
                format_args!("the loop that ends here {fault}"),
            );
        }
        vec![start.map(|start| after.at(start)), Some(Context { counting: false, ..after })]
    }

    fn loop_fault(
        &mut self,
        last: &Site,
        start: Option<u32>,
        end: Option<u32>,
        setup: Option<u32>,
    ) -> Option<String> {
        if end != Some(last.address)
            || !last.address.is_multiple_of(BRANCH_ALIGNMENT)
            || last.size != BRANCH_ALIGNMENT
        {
            return Some(format!("needs `le` at an aligned bundle of {BRANCH_ALIGNMENT} bytes"));
        }
        // A set-up that lies further on reaches the loop through a branch, whose delay slots this does not count.
        let lead = |to: u32| {
            setup.filter(|&setup| setup <= last.address).map(|setup| to.saturating_sub(setup))
        };
        if let Some(bytes) = lead(last.address).filter(|&bytes| bytes < SETUP_TO_END) {
            return Some(format!(
                "is set up {bytes} bytes before its end, and needs {SETUP_TO_END}"
            ));
        }
        let start = start?;
        if start % BRANCH_ALIGNMENT != 0 {
            return Some(format!(
                "starts at {start:#x}, which is not a multiple of {BRANCH_ALIGNMENT}"
            ));
        }
        if self.findings.rules < Rules::Strict {
            return None;
        }
        if let Some(bytes) = lead(start).filter(|&bytes| bytes < SETUP_TO_START) {
            return Some(format!(
                "is set up {bytes} bytes before its start, and needs {SETUP_TO_START}"
            ));
        }
        let body =
            std::iter::successors(Some(start), |&address| Some(address + self.site(address)?.size));
        let bundles =
            body.take(LEAST_LOOP_BUNDLES).filter(|&address| address <= last.address).count();
        (bundles < LEAST_LOOP_BUNDLES)
            .then(|| format!("has {bundles} bundles, and needs {LEAST_LOOP_BUNDLES}"))
    }
}
