//! What a caller may choose.

use xdna_array::COLUMNS;
use xdna_array::artifact::Numerics;

use crate::error::{Error, Result};
use crate::passes::tile::MAX_TILE_ROWS;

/// How to compile. Only `numerics` changes any bit of a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    /// One operation a bundle and 32-lane multiplies: what to try first when a chip disagrees.
    pub conservative: bool,
    /// The most columns of cores to compute on, from 1 to 8.
    pub columns: u8,
    /// The numerical contract.
    pub numerics: Numerics,
    /// Whether operators may share a stage. Without it, each one's result goes through DDR.
    pub fuse: bool,
    /// How matrix products are laid on the array.
    pub products: ProductOptions,
    /// The position of the first input that holds weights. Where some of these are the codes and the factors
    /// of a product, they become one input that is [packed](crate::Compiled::packings).
    pub first_weights: Option<usize>,
}

/// What `tune` searches. The defaults come from a cost model, product by product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ProductOptions {
    /// The most rows of a core's tile, from 8 to 128.
    pub tile_rows: u8,
    /// Whether the columns of cores divide the result's rows, instead of its columns.
    pub crossed: Option<bool>,
    /// Whether memory tiles keep the second operand for several bands of rows, where it fits.
    pub replay: Option<bool>,
    /// Whether a product takes the elementwise operators after it.
    pub epilogues: bool,
    /// Whether cores that the last columns would leave idle share those columns' rows, where they can.
    pub shared_rows: Option<bool>,
    /// Whether DMA may send a product's sums from where they are summed, with no copy.
    pub sums_in_place: bool,
}

impl ProductOptions {
    /// Whether a choice is made that only a streamed product has.
    pub(crate) fn forces_streaming(&self) -> bool {
        self.crossed.is_some() || self.replay.is_some()
    }
}

impl Default for ProductOptions {
    fn default() -> Self {
        Self {
            tile_rows: MAX_TILE_ROWS as u8,
            crossed: None,
            replay: None,
            epilogues: true,
            shared_rows: None,
            sums_in_place: true,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            conservative: false,
            columns: COLUMNS,
            numerics: Numerics::Exact,
            fuse: true,
            products: ProductOptions::default(),
            first_weights: None,
        }
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=COLUMNS).contains(&self.columns) {
            let asked = self.columns;
            return Err(Error::Options(format!(
                "the array has 1 to {COLUMNS} columns, not {asked}"
            )));
        }
        let rows = self.products.tile_rows;
        if !(8..=MAX_TILE_ROWS).contains(&rows.into()) {
            return Err(Error::Options(format!(
                "a tile has 8 to {MAX_TILE_ROWS} rows, not {rows}"
            )));
        }
        Ok(())
    }
}
