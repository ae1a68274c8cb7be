//! Lists the tilings of a streamed product, and estimates what each takes.

use xdna_array::{CORE_ROWS, MEMORY_TILE_BYTES, TileKind};

use super::super::packed;
use super::tiling::Tiling;
use crate::core_memory::{Layout, Rings};
use crate::passes::tile::Context;
use crate::passes::tile::cost::{
    BARRIER_CYCLES, DDR_RATE, Load, PIPE_RATE, RESTART_CYCLES, TRANSFER_CYCLES, part_line_bytes,
    strided_rate,
};
use crate::passes::tile::product::{Product, TILE_COLUMNS};
use crate::stage::{MAX_REPLAY, MAX_SLOT_WORDS};

/// What a memory tile keeps for a page of scripts.
const PAGE_RESERVE_BYTES: usize = 24 << 10;

pub(super) struct Choice {
    pub tiling: Tiling,
    /// The estimate that compares with a held product's.
    pub cycles: usize,
    /// A closer one, which also counts the start and the end.
    rank: usize,
}

/// The tilings that the options allow, quickest first.
pub(super) fn choices(context: &Context, product: &Product) -> Vec<Choice> {
    let (options, problem) = (context.options, product.problem);
    let epilogue = product.epilogue.estimator();
    // Rings that depend on a tile's height would restart the cores between any two products.
    let sends_in_place = context.is_alone
        && options.products.sums_in_place
        && !options.conservative
        && !problem.in_squares()
        && product.epilogue.is_empty();
    let mut found = Vec::new();
    for (crossed, is_standard) in [(false, false), (true, false), (true, true), (false, true)] {
        // Uncrossed, the standard rings only serve to read INT8 in longer runs than its own do.
        if options.products.crossed.is_some_and(|wanted| wanted != crossed)
            || is_standard && !(problem.suits_standard_rings() && (crossed || problem.is_integer()))
        {
            continue;
        }
        let problem = if is_standard { problem } else { problem.in_own_rings() };
        let stopping = if is_standard && crossed { BARRIER_CYCLES } else { RESTART_CYCLES };
        let stopping = if context.is_alone { 0 } else { stopping };
        let most = usize::from(options.products.tile_rows);
        let tiled = |rows: usize| Tiling::new(problem, rows.min(most), options.columns, crossed);
        let mut heights = [128, 112, 96, 80, 64, 48, 32].map(tiled).to_vec();
        heights.dedup_by_key(|tiling| tiling.rows);
        for mut whole in heights {
            if is_standard {
                whole.rings = Rings { crossed, ..Rings::STANDARD };
            } else if sends_in_place {
                whole.rings.sums = whole.sums(1).rows;
            }
            let tilings = match (whole.shared(options.columns), options.products.shared_rows) {
                (None, _) | (_, Some(false)) => vec![whole],
                (Some(shared), Some(true)) => vec![shared],
                (Some(shared), None) => vec![whole, shared],
            };
            for tiling in tilings {
                let tiling = tiling.sparing_ddr(product, options.products.replay);
                let load = tiling.load(product, &epilogue);
                let rank = load.steady_cycles() + tiling.ends(product) + stopping;
                found.push(Choice { tiling, cycles: load.cycles() + stopping, rank });
            }
        }
    }
    found.sort_by_key(|choice| choice.rank);
    found
}

impl Tiling {
    /// Keeps B in the memory tiles, and reads A in longer runs, where DDR would bind. The cores
    /// idle while the first of either arrives.
    fn sparing_ddr(mut self, product: &Product, forced_replay: Option<bool>) -> Self {
        let (panel, cycles) = (self.panel_bytes(product), self.step_cycles(1));
        let (b, [down, _]) = (product.b(), product.b().inner().1);
        let is_far = down * b.size() / 4 > TileKind::Shim.limits().step as usize;
        let blocks = usize::from(CORE_ROWS) * product.epilogue.block_bytes(self.sums(1).rows);
        let room = (MEMORY_TILE_BYTES as usize - PAGE_RESERVE_BYTES).saturating_sub(blocks);
        let fits = !self.rings.crossed
            && panel + 2 * self.step_bytes() <= room
            && (product.packs || self.problem.packing.is_some() || !is_far && !self.problem.odd[1]);
        // The result's writes take the rest of DDR's rate.
        let binds = self.step_ddr_bytes() > (DDR_RATE - 4) * cycles;
        if fits && forced_replay.unwrap_or(binds) {
            let divides = |replay: &usize| self.bands().is_multiple_of(*replay);
            self.replay = (1..=MAX_REPLAY).rev().find(divides).unwrap_or(1);
        }

        let room = room.saturating_sub(if self.replay > 1 { panel } else { 2 * self.rings.column });
        while self.a_step_bytes() > self.a_rate(product) * cycles * 3 / 4
            && self.a_rate(product) < DDR_RATE
            && !self.problem.odd[0]
            && self.problem.k.is_multiple_of(2 * self.slot_steps * self.problem.step_depth)
            && 2 * self.slot_steps * self.step_bytes() <= (4 * MAX_SLOT_WORDS).min(room / 2)
        {
            self.slot_steps *= 2;
        }
        self
    }

    /// The bytes a cycle at which DDR gives A.
    fn a_rate(&self, product: &Product) -> usize {
        let (a, [down, _]) = (&product.inputs[0], product.inputs[0].inner().1);
        strided_rate(self.slot_steps * self.problem.row_bytes()[0], down * a.size())
    }

    /// What all lines read of A in one step.
    fn a_step_bytes(&self) -> usize {
        self.a_lines * self.rows.min(self.problem.m) * self.problem.row_bytes()[0]
    }

    fn step_ddr_bytes(&self) -> usize {
        self.a_step_bytes() + self.b_lines * self.rings.column / self.replay
    }

    fn load(&self, product: &Product, epilogue: &impl Fn(usize, usize) -> usize) -> Load {
        let (steps, each_pass) = (self.problem.steps(), self.problem.batches * self.bands());
        let rounds = each_pass * self.passes();
        let tile = |ways| {
            let rows = self.sums(ways).rows;
            // The sums that have been read leave room too: on average, for a fifth of all.
            let room = self.free_memory(ways).largest().max(4 * rows * TILE_COLUMNS / 5);
            let finishing = if self.rings.sums > 0 { 0 } else { epilogue(rows, room) };
            steps * self.step_cycles(ways) + 4 * rows + finishing
        };
        let result = &product.epilogue.output;
        let a_bytes = rounds * steps * self.a_step_bytes();
        let (a, [down, _]) = (&product.inputs[0], product.inputs[0].inner().1);
        let a_runs = a_bytes / (self.slot_steps * self.problem.row_bytes()[0]);
        let all_bytes = rounds * steps * self.step_ddr_bytes()
            + a_runs * part_line_bytes(down * a.size())
            + result.elements() * result.size() / 2;
        Load {
            core: each_pass * ((self.passes() - 1) * tile(1) + tile(self.ways)),
            pipe_bytes: rounds * steps * self.step_bytes().max(self.rings.column),
            ddr_bytes: all_bytes.max(a_bytes / self.a_rate(product) * DDR_RATE),
            transfers: (rounds + 4) * (self.a_lines + self.b_lines),
        }
    }

    /// The cycles in which the cores wait: for the first descriptors, which grow with the rounds up
    /// to a point, and for the last tiles to reach DDR.
    fn ends(&self, product: &Product) -> usize {
        let rounds = self.problem.batches * self.passes() * self.bands();
        let starting = rounds.min(4) * (self.a_lines + self.b_lines) * TRANSFER_CYCLES;
        let lines = (0..self.b_lines).filter(|&line| self.turn(self.passes() - 1, line).is_some());
        let elements = lines.count() * self.a_lines * self.own_rows(self.ways) * TILE_COLUMNS;
        starting + elements * product.epilogue.output.size() / DDR_RATE
    }

    /// Roughly the cycles that a core needs for one step, if `ways` share the rows.
    pub fn step_cycles(&self, ways: usize) -> usize {
        const CALL: usize = 80;
        let (problem, rows, messages) = (self.problem, self.own_rows(ways), self.messages());
        // For one operand: aligning the rows that arrive, and picking or widening the core's own.
        let preparing = |side: usize, arriving: usize, own: usize, calls: usize| {
            let dtype = [problem.a, problem.b][side];
            let (is_odd, is_shared) = (problem.odd[side], own < arriving);
            let squaring = usize::from(is_odd && problem.in_squares()) * (6 * own + calls * CALL);
            if problem.is_integer() {
                return squaring;
            }
            if dtype.is_fp8() {
                return squaring + (4 + usize::from(is_odd || is_shared)) * own + calls * CALL;
            }
            squaring
                + usize::from(is_odd) * (4 * arriving + calls * CALL)
                + usize::from(is_shared) * (6 * own + calls * CALL)
        };
        let each_row = match (problem.in_squares(), self.rings.layout) {
            (_, Layout::Parts) => 30,
            (_, Layout::Tall) => 9,
            (true, _) => 20,
            // A and B are in one bank for every other step.
            (false, Layout::Split) => 72,
            (false, _) => 68,
        };
        // DMA fills B's other slot through the bank that the core is reading.
        let refilling = match (problem.b.is_fp8(), problem.in_squares()) {
            _ if self.rings.layout == Layout::Parts => 330,
            _ if self.rings.layout == Layout::Tall => 0,
            (true, _) => 0,
            (false, true) => 80,
            (false, false) => 180,
        };
        let computing = each_row * rows
            + messages * CALL
            + refilling
            + preparing(0, self.rows, rows, messages)
            + preparing(1, 64, 64, 1)
            + problem.packing.map_or(0, |packing| {
                packed::widening_cycles(&packing) + usize::from(problem.in_squares()) * 6 * 64
            });
        computing.max(self.step_bytes().max(self.rings.column) / PIPE_RATE)
    }
}
