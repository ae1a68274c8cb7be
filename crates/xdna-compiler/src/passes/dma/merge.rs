//! Makes one task of a channel's short tasks in a row, since a push costs firmware as much as three
//! descriptors.

use std::collections::{BTreeMap, BTreeSet};

use xdna_array::Iteration;

use crate::core_memory::Pipe;
use crate::ir::schedule::{Dma, End, Task, Transfer};

pub(super) fn run(tasks: &mut Vec<Task>) {
    let mut channels: BTreeMap<(u8, Dma), Vec<usize>> = BTreeMap::new();
    for (number, task) in tasks.iter().enumerate() {
        if matches!(task.dma, Dma::Join(_) | Dma::Take | Dma::Send(Pipe::Column)) {
            channels.entry((task.column, task.dma)).or_default().push(number);
        }
    }
    let awaited = BTreeSet::from_iter(tasks.iter().filter_map(|task| task.after));
    let mut homes = Vec::from_iter(0..tasks.len());
    for ((_, dma), numbers) in channels {
        // The other half lets firmware write the next chain while this one runs.
        let most = dma.descriptors().len() / 2;
        let mut open: Option<(usize, Vec<Transfer>)> = None;
        for group in Vec::from_iter(numbers.chunk_by(|&a, &b| tasks[a].end == tasks[b].end)) {
            // Tasks that one token ends must all fit at once, so they stay as they are.
            let number = group[0];
            let Some(own) = unrolled(&tasks[number], most).filter(|_| group.len() == 1) else {
                open = None;
                continue;
            };
            match &mut open {
                Some((first, chain)) if chain.len() + own.len() <= most => {
                    chain.extend(own);
                    let (transfers, end) = (chain.clone(), tasks[number].end);
                    tasks[*first] = Task { transfers, runs: Some(1), end, ..tasks[*first] };
                    homes[number] = *first;
                }
                _ => open = Some((number, own)),
            }
            // What another task waits for must end no later than it did.
            open.take_if(|_| awaited.contains(&number));
        }
    }
    renumber(tasks, &homes);
}

/// The task's runs as one chain of at most `most` descriptors.
fn unrolled(task: &Task, most: usize) -> Option<Vec<Transfer>> {
    let runs = task.runs.filter(|runs| runs * task.transfers.len() <= most)?;
    let once = |transfer: Transfer| {
        let Iteration { step, current, .. } = transfer.iteration;
        let pattern = transfer.pattern.at(transfer.pattern.offset + (step * current) as usize);
        Transfer { pattern, iteration: Iteration::NONE, ..transfer }
    };
    let all = (0..runs).flat_map(|run| task.transfers.iter().map(move |t| once(t.after(run))));
    (task.after.is_none() && task.end != End::Phase).then(|| all.collect())
}

/// Removes each task whose home is another.
fn renumber(tasks: &mut Vec<Task>, homes: &[usize]) {
    let (mut numbers, mut kept) = (Vec::new(), Vec::new());
    for (old, task) in std::mem::take(tasks).into_iter().enumerate() {
        numbers.push(if homes[old] == old { kept.len() } else { numbers[homes[old]] });
        kept.extend((homes[old] == old).then_some(task));
    }
    for task in &mut kept {
        task.after = task.after.map(|after| numbers[after]);
        if let End::With(witness) = &mut task.end {
            *witness = numbers[*witness];
        }
    }
    *tasks = kept;
}
