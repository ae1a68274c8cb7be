//! Map stages: everything that is not a matrix product.

use std::collections::BTreeSet;

use crate::error::{Error, Result};
use crate::plan::Context;
use crate::stage::Stage;
use crate::work::{Id, Node};

/// The stages that compute `nodes`, and leave `results` in DDR. What the nodes read and do not make
/// is in DDR already, or a constant.
pub(crate) fn plan(
    _context: &mut Context,
    nodes: &[Node],
    _results: &BTreeSet<Id>,
) -> Result<Vec<Stage>> {
    match nodes.first() {
        Some(node) => Err(Error::Unsupported(format!("{} has no kernel", node.origin))),
        None => Ok(Vec::new()),
    }
}
