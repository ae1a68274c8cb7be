//! Adds a copy wherever DMA and the cores cannot follow a view. No later pass adds one.
//!
//! DMA moves whole words, and is slow on short runs. Afterwards each node can be tiled by itself.

mod copies;
mod maps;
mod products;

use std::collections::HashMap;

use xdna_array::artifact::MAX_BUFFER_BYTES;
use xdna_graph::Quoted;

use super::fold_views::{composed, replace_input};
use super::tile::word_period;
use crate::error::{Error, Result};
use crate::ir::builder::Builder;
use crate::ir::tensor::{Contraction, Node, Operation, remove_dead};
use crate::ir::view::View;
use crate::options::Options;
use crate::work::{Id, Work};

struct Layout<'a> {
    builder: Builder<'a>,
    options: &'a Options,
    /// How many contractions there are.
    products: usize,
    /// For a simplified view, the same elements in each copy that has been made of them.
    copies: HashMap<View, Vec<View>>,
    /// For a tensor that is cut from one with padded rows, its elements there.
    uncut: HashMap<Id, View>,
    /// For the simplified result of a transpose, its rows filled up to words with zeros, and their
    /// own length.
    filled: HashMap<View, (View, usize)>,
}

pub(crate) fn run(work: &mut Work, nodes: Vec<Node>, options: &Options) -> Result<Vec<Node>> {
    let (copies, uncut, filled) = Default::default();
    let products = nodes.iter().filter_map(Node::contraction).count();
    let mut layout =
        Layout { builder: Builder::new(work), options, products, copies, uncut, filled };
    for mut node in nodes {
        layout.builder.serve(&node);
        for index in 0..node.inputs.len() {
            let uncut = layout.uncut.get(&node.inputs[index].tensor);
            if let Some(view) = uncut.and_then(|source| composed(&node, index, source)) {
                replace_input(&mut node, index, view);
            }
        }
        match node.operation {
            Operation::Map(_) | Operation::Reduce { .. } => layout.map(node),
            Operation::Copy { .. } => layout.copy(node),
            Operation::Contract(Contraction { depthwise: true, .. }) => layout.depthwise(node),
            Operation::Contract(_) => layout.contraction(node),
            Operation::Composite(_)
            | Operation::Fold(_)
            | Operation::Pool { .. }
            | Operation::Gather(_)
            | Operation::Scatter(_) => layout.builder.nodes.push(node),
        }
    }
    let mut nodes = layout.builder.nodes;
    remove_dead(work, &mut nodes);
    nodes.iter().try_for_each(|node| check_size(work, node))?;
    Ok(nodes)
}

fn check_size(work: &Work, node: &Node) -> Result<()> {
    let tensor = &work[node.output.tensor];
    if tensor.bytes() as u64 <= MAX_BUFFER_BYTES {
        return Ok(());
    }
    Err(Error::TooLarge(format!(
        "the {} that makes {} needs an intermediate tensor of {} bytes, and the limit is \
         {MAX_BUFFER_BYTES}; split the batch or the image",
        node.origin,
        Quoted(&tensor.name),
        tensor.bytes()
    )))
}

impl Layout<'_> {
    /// As [`Builder::padded`], with the copy itself laid out.
    fn padded(&mut self, view: &View, padding: &[[usize; 2]], bits: u32) -> View {
        let before = self.builder.nodes.len();
        let result = self.builder.padded(view, padding, bits);
        if let Some(copy) = self.builder.nodes.split_off(before).pop() {
            self.copy(copy);
        }
        result
    }

    /// A copy whose rows are filled up to `columns` with zeros.
    fn with_columns(&mut self, view: &View, columns: usize) -> View {
        let (own, outer) = view.shape.split_last().expect("it has rows");
        if let Some((rows, length)) = self.filled.get(&view.simplified())
            && (length, rows.shape[1]) == (own, columns)
        {
            return View::dense(rows.tensor, rows.dtype, &[outer, &[columns]].concat());
        }
        let mut padding = vec![[0; 2]; view.rank()];
        padding[view.rank() - 1][1] = columns - view.shape[view.rank() - 1];
        self.padded(view, &padding, 0)
    }

    /// The same elements, from a dense copy.
    fn dense(&mut self, view: &View) -> View {
        let copy = self.known_copy(view, View::is_dense);
        copy.unwrap_or_else(|| self.padded(view, &vec![[0; 2]; view.rank()], 0))
    }

    /// The same elements, from a copy whose rows start on words.
    fn aligned(&mut self, view: &View) -> View {
        let columns = view.shape[view.rank() - 1];
        let is_good = |copy: &View| copy.has_aligned_rows() && copy.inner::<1>().1 == [1];
        self.known_copy(view, is_good).unwrap_or_else(|| {
            let copy = self.with_columns(view, columns.next_multiple_of(word_period(view.size())));
            copy.sliced(&[], &view.shape)
        })
    }

    fn known_copy(&self, view: &View, is_good: impl Fn(&View) -> bool) -> Option<View> {
        let copies = self.copies.get(&view.simplified())?;
        copies.iter().filter_map(|copy| copy.reshaped(&view.shape)).find(is_good)
    }
}
