//! Locks. Each credit carries the cycle at which it was given, so a request that is handled a
//! little late is still granted at the right time.

use std::collections::VecDeque;
use std::fmt;

use xdna_array::{LOCK_MAX, Tile};

use super::{Machine, Unit};
use crate::FaultKind;
use crate::fault::{Step, fault};

/// A lock, by its tile and its number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LockId {
    pub(super) tile: Tile,
    pub(super) number: u8,
}

impl fmt::Display for LockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lock {} of {}", self.number, self.tile)
    }
}

#[derive(Clone, Default)]
pub(super) struct Lock {
    credits: VecDeque<u64>,
    changed_at: u64,
    set: bool,
    waiters: Vec<Unit>,
    /// The request that a core left pending at its reset.
    stale: Option<(Unit, i32)>,
}

impl Lock {
    pub(super) fn value(&self) -> u32 {
        self.credits.len() as u32
    }

    /// Whether an acquire with this operand would pass.
    fn admits(&self, operand: i32) -> bool {
        if operand < 0 {
            self.value() >= operand.unsigned_abs()
        } else {
            self.value() == operand as u32
        }
    }

    /// Keeps a reset core's request pending, as the chip does (measured: hrx-system).
    pub(super) fn abandon(&mut self, core: Unit, operand: i32) {
        self.waiters.retain(|&waiter| waiter != core);
        if operand < 0 {
            self.stale = Some((core, operand));
        }
    }
}

impl Machine<'_> {
    pub(super) fn lock(&mut self, id: LockId) -> &mut Lock {
        &mut self.array.tiles[id.tile.index()].locks[usize::from(id.number)]
    }

    /// Tries a lock, and gives the cycle of the grant. Failing that, `unit` is woken by a change.
    pub(super) fn acquire(&mut self, unit: Unit, id: LockId, operand: i32) -> Step<Option<u64>> {
        self.check_set(unit, id)?;
        let now = self.array.now;
        let lock = self.lock(id);
        if !lock.admits(operand) {
            if !lock.waiters.contains(&unit) {
                lock.waiters.push(unit);
            }
            return Ok(None);
        }
        if operand >= 0 {
            return Ok(Some(lock.changed_at.max(now)));
        }
        let granted = lock.credits.drain(..operand.unsigned_abs() as usize).fold(now, u64::max);
        self.announce(id)?;
        Ok(Some(granted))
    }

    pub(super) fn release(&mut self, unit: Unit, id: LockId, amount: i32) -> Step {
        self.check_set(unit, id)?;
        let old = self.lock(id).value();
        match old.checked_add_signed(amount).filter(|&new| new <= LOCK_MAX.into()) {
            Some(new) => self.set_lock(id, new),
            None => fault(
                FaultKind::LockRange,
                format!("{unit} adds {amount} to {id}, which holds {old}; its range is 0 to 63"),
            ),
        }
    }

    pub(super) fn set_lock(&mut self, id: LockId, value: u32) -> Step {
        let now = self.array.now;
        let lock = self.lock(id);
        lock.credits.resize(value as usize, now);
        lock.set = true;
        self.announce(id)
    }

    /// Tells whoever waits for a lock that it has changed.
    fn announce(&mut self, id: LockId) -> Step {
        let array = &mut *self.array;
        let lock = &mut array.tiles[id.tile.index()].locks[usize::from(id.number)];
        lock.changed_at = array.now;
        lock.waiters.drain(..).for_each(|waiter| array.agenda.wake(waiter, array.now));
        match lock.stale {
            Some((core, operand)) if lock.admits(operand) => {
                lock.stale = None;
                let message = format!(
                    "{core} was reset while it waited for {id}, and on the chip that request can \
                     still take the next credit"
                );
                self.suspect(FaultKind::StaleLockRequest, message)
            }
            _ => Ok(()),
        }
    }

    fn check_set(&mut self, unit: Unit, id: LockId) -> Step {
        if std::mem::replace(&mut self.lock(id).set, true) {
            return Ok(());
        }
        let message =
            format!("{unit} uses {id}, which nothing set; only a new context finds 0 there");
        self.suspect(FaultKind::UnsetLock, message)
    }
}
