//! PDIs that a stream loads.
//!
//! Documented in mlir-aie (`AIEX.td`, `AIEExpandLoadPdi.cpp`): a load resets the array first, and
//! firmware skips a load of the PDI that it loaded last.

use std::collections::HashMap;
use std::sync::Arc;

use xdna_array::{Channel, Op, Tile, TileKind, pdi};

use super::Machine;
use crate::FaultKind;
use crate::fault::{Step, fault};
use crate::timing::configuration_cycles;
use crate::trace::Activity;

/// A PDI's operations, and the size of its file.
type Image = (Arc<[Op]>, usize);

/// The PDIs that streams can name, and firmware's place among them.
#[derive(Default)]
pub(crate) struct Pdis {
    provided: HashMap<u16, Image>,
    /// The id and address of the last load.
    last: Option<(u16, u64)>,
    /// The load in hand, and how many of its operations are done.
    loading: Option<(Arc<[Op]>, usize)>,
}

impl Pdis {
    pub(crate) fn provide(&mut self, id: u16, ops: Vec<Op>, bytes: usize) {
        self.provided.insert(id, (ops.into(), bytes));
        self.forget_loads();
    }

    /// The array no longer holds what a stream loaded.
    pub(crate) fn forget_loads(&mut self) {
        (self.last, self.loading) = (None, None);
    }
}

impl Machine<'_> {
    /// Takes a load on, and says whether it is complete. Its operations take effect together, once
    /// firmware has read all its bytes.
    pub(super) fn load_pdi(&mut self, id: u16, bytes: u32, address: u64) -> Step<bool> {
        if let Some((ops, done)) = self.array.pdis.loading.take() {
            return self.configure(id, ops, done);
        }
        if self.array.pdis.last == Some((id, address)) {
            return Ok(true);
        }
        let image = self.find_pdi(id, bytes, address)?;
        self.reset_for_load(id);
        self.array.pdis.last = image.is_some().then_some((id, address));
        let Some((ops, bytes)) = image else { return Ok(true) };
        self.array.pdis.loading = Some((ops, 0));
        self.work(Activity::Configure, configuration_cycles(bytes as u64));
        Ok(false)
    }

    /// The PDI that a load names. One that is neither provided nor in host memory is taken for the
    /// empty PDI that mlir-aie loads for its reset.
    fn find_pdi(&self, id: u16, bytes: u32, address: u64) -> Step<Option<Image>> {
        let provided = self.array.pdis.provided.get(&id);
        if provided.is_some() || (bytes, address) == (0, 0) {
            return Ok(provided.cloned());
        }
        let file = self.host.readable(address).and_then(|(start, region)| {
            let rest = region.get((address - start) as usize..)?;
            // XRT sets a load's address and leaves its size at zero.
            if bytes == 0 { Some(rest) } else { rest.get(..bytes as usize) }
        });
        let Some(file) = file else {
            let message = format!("PDI {id}, {bytes} bytes at {address:#x}, is in no buffer");
            return fault(FaultKind::HostAddress, message);
        };
        match pdi::parse(file) {
            Ok(ops) => Ok(Some((ops.into(), file.len()))),
            Err(error) => fault(FaultKind::Malformed, format!("loading PDI {id}: {error}")),
        }
    }

    fn reset_for_load(&mut self, id: u16) {
        let shims = Tile::all().filter(|tile| tile.kind() == TileKind::Shim);
        for channel in shims.flat_map(Channel::all) {
            if !self.engine(channel).queue.is_empty() {
                self.report.warn(format!("loading PDI {id} ends an unfinished task of {channel}"));
            }
        }
        self.collect_times();
        self.array.reset(self.options, &mut self.pace.fork());
    }

    /// Applies a PDI's operations from `first` on, as far as its polls allow.
    fn configure(&mut self, id: u16, ops: Arc<[Op]>, first: usize) -> Step<bool> {
        for position in first..ops.len() {
            let passed = self.apply(&ops[position]).map_err(|mut fault| {
                fault.message += &format!(" (operation {position} of PDI {id})");
                fault
            })?;
            if !passed {
                self.array.pdis.loading = Some((ops, position));
                return Ok(false);
            }
        }
        Ok(true)
    }
}
