//! Map stages: everything that is not a matrix product.
//!
//! [`rewrite`] and [`reduce`] turn each node into [tasks](task). [`fuse`] orders them, and groups
//! the operations. [`elementwise`], [`fold`] and [`moves`] cut a task into [`tiles`], and describe
//! each set of equal tiles as a [`job`]. A [`crew`] of cores turns jobs into stages.

mod block;
mod crew;
mod elementwise;
mod fold;
mod fuse;
mod group;
mod job;
mod moves;
mod reduce;
mod rewrite;
mod task;
mod tiles;

use std::collections::BTreeSet;

use xdna_graph::Quoted;

use self::rewrite::Rewriter;
use crate::error::{Error, Result};
use crate::plan::Context;
use crate::stage::Stage;
use crate::work::{Id, Node, Work};

/// The stages that compute `nodes`, and leave `results` in DDR. What the nodes read and do not make
/// is in DDR already, or a constant.
pub(crate) fn plan(
    context: &mut Context,
    nodes: &[Node],
    results: &BTreeSet<Id>,
) -> Result<Vec<Stage>> {
    let mut tasks = Vec::new();
    for node in nodes {
        Rewriter { work: context.work, node, tasks: &mut tasks }.rewrite()?;
    }
    fuse::stages(context, tasks, results)
}

/// The name of a stage that computes these operators.
fn name(work: &Work, operators: impl IntoIterator<Item = &'static str>, results: &[Id]) -> String {
    let result =
        |&id: &Id| format!("{}{:?} {}", work[id].dtype, work[id].shape, Quoted(&work[id].name));
    let results: Vec<String> = results.iter().map(result).collect();
    format!("{} -> {}", Vec::from_iter(operators).join(" + "), results.join(", "))
}

fn no_kernel(operator: &str) -> Error {
    Error::Unsupported(format!("{operator} has no kernel for its types"))
}

fn unfit(name: &str) -> Error {
    Error::Internal(format!("{name}: no tile fits a core"))
}
