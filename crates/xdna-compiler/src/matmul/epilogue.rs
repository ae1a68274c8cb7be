//! What a core does with a finished tile of sums.

use super::chain::Link;
use super::tiling::{MAX_TILE_ROWS, Problem, Tiling};
use crate::error::Result;
use crate::plan::Context;
use crate::script::Step;
use crate::work::Id;

pub(super) struct Epilogue {
    pub nodes: Vec<usize>,
    pub output: Id,
}

pub(super) struct Finish {
    pub steps: Vec<Step>,
    pub cycles: usize,
}

impl Epilogue {
    pub fn fitted(
        context: &mut Context,
        problem: Problem,
        sums: Id,
        _chain: &[Link],
    ) -> Result<(Tiling, Self)> {
        let tiling = Tiling::new(problem, MAX_TILE_ROWS, context.options.columns.into());
        Ok((tiling, Self { nodes: Vec::new(), output: sums }))
    }

    pub fn values(&self, _first: usize) -> Vec<u8> {
        Vec::new()
    }

    pub fn finish(&self, tiling: &Tiling) -> Finish {
        Finish { steps: vec![Step::call("read_float_sums", [0, tiling.rows as u32])], cycles: 0 }
    }
}
