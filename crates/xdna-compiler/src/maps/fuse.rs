//! Orders tasks into stages, and gathers operations into the groups that share one.

use std::collections::{BTreeSet, HashMap};

use super::group::Group;
use super::task::{Operation, Task};
use super::{elementwise, fold, moves};
use crate::error::Result;
use crate::plan::Context;
use crate::stage::Stage;
use crate::work::Id;

/// These bound the time that planning spends on each operation.
const MAX_OPERATIONS: usize = 48;
const MAX_OPEN: usize = 8;

struct Fuser<'a, 'b> {
    context: &'a mut Context<'b>,
    /// How often each tensor is read. A result counts once more.
    readings: HashMap<Id, usize>,
    /// Groups that may still grow, each with its operations as they came. None reads another.
    open: Vec<(Group, Vec<Operation>)>,
    stages: Vec<Stage>,
}

pub(super) fn stages(
    context: &mut Context,
    tasks: Vec<Task>,
    results: &BTreeSet<Id>,
) -> Result<Vec<Stage>> {
    let mut readings = HashMap::new();
    for tensor in tasks.iter().flat_map(Task::sources).chain(results.iter().copied()) {
        *readings.entry(tensor).or_default() += 1;
    }
    let mut fuser = Fuser { context, readings, open: Vec::new(), stages: Vec::new() };
    for task in tasks {
        fuser.add(task)?;
    }
    fuser.close(|_| true)?;
    Ok(fuser.stages)
}

impl Fuser<'_, '_> {
    fn add(&mut self, task: Task) -> Result<()> {
        let sources = task.sources();
        let feeds = |group: &Group| sources.iter().any(|id| group.made.contains_key(id));
        let stages = match task {
            Task::Operation(operation) => return self.operation(operation, feeds),
            Task::Fold(task) => fold::stages(self.context, &task)?,
            Task::Move(task) => moves::stages(self.context, &task)?,
        };
        self.close(feeds)?;
        self.stages.extend(stages);
        Ok(())
    }

    fn operation(&mut self, operation: Operation, feeds: impl Fn(&Group) -> bool) -> Result<()> {
        let most = if self.context.options.fuse { MAX_OPERATIONS } else { 1 };
        let mut order: Vec<usize> = (0..self.open.len()).rev().collect();
        order.sort_by_key(|&at| !feeds(&self.open[at].0));
        let host = order.into_iter().find(|&at| {
            let group = &mut self.open[at].0;
            group.operations.len() < most && group.admit(&operation)
        });
        let (group, mut operations) = match host {
            Some(at) => self.open.remove(at),
            None => (Group::new(&operation), Vec::new()),
        };
        operations.push(operation);
        let is_crowded = self.open.len() >= MAX_OPEN;
        self.close(|other| is_crowded || feeds(other))?;
        self.open.push((group, operations));
        Ok(())
    }

    fn close(&mut self, is_due: impl Fn(&Group) -> bool) -> Result<()> {
        let due: Vec<_> = self.open.extract_if(.., |(group, _)| is_due(group)).collect();
        for (_, operations) in due {
            let mut rest = &operations[..];
            while !rest.is_empty() {
                rest = &rest[self.plan_first(rest)?..];
            }
        }
        Ok(())
    }

    /// Plans as many of the first operations as fit one stage, and returns their number.
    fn plan_first(&mut self, operations: &[Operation]) -> Result<usize> {
        let mut most = operations.len();
        loop {
            let mut group = Group::new(&operations[0]);
            let count = 1 + operations[1..most].iter().take_while(|next| group.admit(next)).count();
            let operands = || group.operations.iter().flat_map(|operation| &operation.operands);
            let escapes = |id: &Id| {
                let inside = operands().filter(|operand| operand.tensor == *id).count();
                self.readings.get(id).is_none_or(|&all| all > inside)
            };
            let outputs = group.operations.iter().map(|operation| operation.output);
            let outputs: Vec<Id> = outputs.filter(escapes).collect();
            if let Some(stages) = elementwise::stages(self.context, &group, &outputs)? {
                self.stages.extend(stages);
                return Ok(count);
            }
            if count == 1 {
                return Err(super::unfit(operations[0].origin));
            }
            most = count - count.div_ceil(8);
        }
    }
}
