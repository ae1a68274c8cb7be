//! Reads and writes of the array's address space.

use xdna_array::{
    CORE_ENABLE, CORE_RESET, Channel, Direction, LOCK_MAX, PROGRAM_BYTES, Register, Task, Tile,
};

use super::lock::LockId;
use super::{Machine, Unit, core_tiles};
use crate::FaultKind;
use crate::fault::{Step, fault};

pub(super) fn decode(address: u32) -> Step<(Tile, Register)> {
    match (Register::decode(address), Tile::locate(address)) {
        (Some(found), _) => Ok(found),
        (_, Some((tile, offset))) => {
            fault(FaultKind::UnknownRegister, format!("{tile} has no register at {offset:#x}"))
        }
        _ => fault(FaultKind::UnknownRegister, format!("{address:#x} is in no tile")),
    }
}

/// The bits that a register has, where a wider value is a known way to go wrong.
fn implemented_bits(tile: Tile, register: Register) -> u32 {
    match register {
        Register::Lock(_) => LOCK_MAX.into(),
        Register::Queue(..) => {
            0x80FF_0000 | (u32::from(tile.kind().descriptors()).next_power_of_two() - 1)
        }
        Register::CoreControl => CORE_ENABLE | CORE_RESET,
        _ => u32::MAX,
    }
}

impl Machine<'_> {
    pub(super) fn write_block(&mut self, mut address: u32, mut words: &[u32]) -> Step {
        while let [first, ..] = *words {
            let (tile, register) = decode(address)?;
            let bytes_below = |end: u32, offset: u32| -> Vec<u8> {
                let fitting = words.iter().take((end - offset) as usize / 4);
                fitting.flat_map(|word| word.to_le_bytes()).collect()
            };
            let written = match register {
                Register::Data(offset) => {
                    let bytes = bytes_below(tile.kind().data_bytes(), offset);
                    let memory = &mut self.array.memories[tile.index()];
                    memory[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
                    bytes.len()
                }
                Register::Program(offset) => {
                    let bytes = bytes_below(PROGRAM_BYTES, offset);
                    if bytes.len() < 4 * words.len() {
                        let end = offset as usize + 4 * words.len();
                        let message =
                            format!("{tile} is given {end} bytes of program, and has 16384");
                        return fault(FaultKind::FieldOverflow, message);
                    }
                    self.write_program(tile, offset as usize, &bytes)?;
                    bytes.len()
                }
                _ => self.write_register(tile, register, first).map(|()| 4)?,
            };
            (address, words) = (address + written as u32, &words[written / 4..]);
        }
        Ok(())
    }

    fn write_register(&mut self, tile: Tile, register: Register, value: u32) -> Step {
        let because = |why: &str| format!("{tile} {register} = {value:#x}: {why}");
        let bits = implemented_bits(tile, register);
        if value & !bits != 0 {
            let message = because(&format!("it has only the bits {bits:#x}"));
            self.overlook(FaultKind::FieldOverflow, message)?;
        }
        let value = value & bits;
        if let Some(word) = self.switch_word(tile, register) {
            if std::mem::replace(word, value) != value {
                self.reroute();
            }
            return Ok(());
        }
        match register {
            Register::Descriptor(index, word) => self.write_descriptor(tile, index, word, value)?,
            Register::Lock(number) => self.set_lock(LockId { tile, number }, value)?,
            Register::Control(direction, index) => {
                self.set_control(Channel { tile, direction, index }, value)?;
            }
            Register::Queue(direction, index) => {
                self.push_task(Channel { tile, direction, index }, Task::decode(value))?;
            }
            Register::PadValue(index) => {
                self.engine_mut(Channel::mm2s(tile, index)).pad_value = value
            }
            Register::CoreControl => self.set_core_control(tile, value)?,
            Register::ProgramCounter if value == 0 && !self.processor(tile).is_running() => {
                self.reset_core(tile)?;
            }
            Register::ProgramCounter => {
                let message = because("only a stopped core can be sent, and only to 0");
                return fault(FaultKind::Unsupported, message);
            }
            // Their bits are read-only, or clear errors that are faults here.
            Register::Status(..) | Register::CoreStatus => {}
            _ => {
                if matches!(register, Register::Monitor(_) | Register::System(_)) {
                    let warning = "trace, event, counter, clock and debug registers have no effect";
                    self.report.warn(warning.into());
                }
                self.array.settings.insert((tile, register), value);
                if register == Register::Cascade {
                    // A core may have come to the cascade before its directions were set.
                    let array = &mut *self.array;
                    core_tiles().for_each(|core| array.agenda.wake(Unit::core(core), array.now));
                }
            }
        }
        Ok(())
    }

    fn switch_word(&mut self, tile: Tile, register: Register) -> Option<&mut u32> {
        let switch = &mut self.array.tiles[tile.index()].switch;
        Some(match register {
            Register::Master(index) => &mut switch.masters[usize::from(index)],
            Register::Slave(index) => &mut switch.slaves[usize::from(index)],
            Register::Slot(index, slot) => &mut switch.slots[usize::from(index)][usize::from(slot)],
            Register::ShimMux => &mut switch.mux,
            Register::ShimDemux => &mut switch.demux,
            _ => return None,
        })
    }

    pub(super) fn read(&mut self, address: u32) -> Step<u32> {
        let (tile, register) = decode(address)?;
        if let Some(word) = self.switch_word(tile, register) {
            return Ok(*word);
        }
        let word_at = |bytes: &[u8], offset: u32| {
            bytes.as_chunks().0.get(offset as usize / 4).map_or(0, |&word| u32::from_le_bytes(word))
        };
        Ok(match register {
            Register::Data(offset) => word_at(&self.array.memories[tile.index()], offset),
            Register::Program(offset) => word_at(&self.processor(tile).code, offset),
            Register::Descriptor(index, word) => {
                self.array.tiles[tile.index()].descriptors[usize::from(index)].words
                    [usize::from(word)]
            }
            Register::Lock(number) => self.lock(LockId { tile, number }).value(),
            Register::Control(direction, index) => {
                self.engine(Channel { tile, direction, index }).control
            }
            Register::Status(direction, index) => self.status(tile, direction, index),
            Register::PadValue(index) => self.engine(Channel::mm2s(tile, index)).pad_value,
            Register::CoreControl => self.processor(tile).control,
            Register::CoreStatus => {
                let processor = self.processor(tile);
                if processor.is_done() { 1 << 20 } else { processor.control }
            }
            Register::ProgramCounter => self.processor(tile).core.address(),
            _ => self.array.setting(tile, register),
        })
    }

    /// A channel's status word: its descriptor, waiting tasks, running flag, lock stall and state.
    fn status(&self, tile: Tile, direction: Direction, index: u8) -> u32 {
        let engine = self.engine(Channel { tile, direction, index });
        let Some(transfer) = &engine.transfer else { return (engine.queue.len() as u32) << 20 };
        let waiting = engine.queue.len() as u32 - 1;
        u32::from(transfer.index) << 24
            | waiting << 20
            | 1 << 19
            | u32::from(!transfer.started) << 2
            | 2
    }
}
