//! The variation of time that a [`Mode`] asks for.

use xdna_array::TileKind;

use super::Unit;
use crate::Mode;

pub(super) struct Pace {
    mode: Mode,
    random: fastrand::Rng,
    /// In hostile mode, the most that each unit takes, in eighths of its modelled time.
    eighths: Vec<u8>,
}

impl Pace {
    pub(super) fn new(mode: Mode, random: &mut fastrand::Rng) -> Self {
        let mut eighths = Vec::new();
        if let Mode::Hostile(_) = mode {
            eighths.resize_with(Unit::COUNT, || [4, 8, 8, 8, 16, 16, 32, 96][random.usize(..8)]);
        }
        Self { mode, random: random.fork(), eighths }
    }

    /// A source of garbage.
    pub(super) fn fork(&mut self) -> fastrand::Rng {
        self.random.fork()
    }

    /// What `unit` takes over work whose modelled cost is `cost`.
    pub(super) fn stretch(&mut self, unit: Unit, cost: u64) -> u64 {
        match self.mode {
            Mode::Jitter(_) if unit.tile().kind() == TileKind::Shim => {
                cost + self.random.u64(..=cost / 8)
            }
            Mode::Hostile(_) => {
                let most = (cost * u64::from(self.eighths[unit.index()])).div_ceil(8);
                self.random.u64(most.div_ceil(2)..=most)
            }
            _ => cost,
        }
    }

    /// A delay before a unit takes up new work.
    pub(super) fn pause(&mut self) -> u64 {
        match self.mode {
            Mode::Hostile(_) if self.random.u8(..16) == 0 => self.random.u64(..4096),
            Mode::Hostile(_) => self.random.u64(..32),
            _ => 0,
        }
    }
}
