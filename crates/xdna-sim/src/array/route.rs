//! Following a stream through the switches.

use xdna_array::{
    Channel, Direction, Master, Port, Register, Slave, Slot, Tile, TileKind, shim_dma_port,
    shim_mux_field,
};

use super::unit::Role;
use super::{Array, Unit};
use crate::FaultKind;
use crate::fault::{Step, fault};

const MOST_PORTS: usize = 25;
const ARBITERS: usize = 8;

/// The registers of one tile's switch.
#[derive(Clone, Default)]
pub(super) struct Switch {
    pub(super) masters: [u32; MOST_PORTS],
    pub(super) slaves: [u32; MOST_PORTS],
    pub(super) slots: [[u32; 4]; MOST_PORTS],
    pub(super) mux: u32,
    pub(super) demux: u32,
    /// Whose packet each arbiter is passing.
    pub(super) arbiters: [Option<Unit>; ARBITERS],
}

impl Switch {
    /// Whether the selector joins a shim's DMA channel to the switch.
    fn selects(&self, direction: Direction, index: u8) -> bool {
        let (register, shift) = shim_mux_field(direction, index == 1);
        let word = if register == Register::ShimMux { self.mux } else { self.demux };
        word >> shift & 3 == 1
    }
}

/// One end of a route.
#[derive(Clone, Copy)]
pub(super) struct Sink {
    /// A receiving channel, a core, or firmware's token port.
    pub(super) unit: Unit,
    /// Switches on the way.
    pub(super) hops: usize,
    pub(super) drops_header: bool,
}

/// Where the words of one source go.
#[derive(Default)]
pub(super) struct Route {
    pub(super) sinks: Vec<Sink>,
    /// The arbiters that a packet holds from its header to its last word.
    pub(super) arbiters: Vec<(Tile, usize)>,
    /// The packet id that it was found for, if it depends on one.
    pub(super) id: Option<u8>,
    /// Why nothing can pass, if a branch leads nowhere.
    pub(super) dead_end: Option<String>,
}

struct Search<'a> {
    array: &'a Array,
    id: u8,
    route: Route,
    /// A bit for each output already taken, by tile.
    taken: [u32; Tile::COUNT],
}

impl Array {
    /// The route of a sending channel or a core, for words that start with packet id `id`.
    pub(super) fn route(&self, source: Unit, id: u8) -> Step<Route> {
        let tile = source.tile();
        let port = match source.role() {
            Role::Channel(Channel { index, .. }) if tile.kind() == TileKind::Shim => {
                if !self.tiles[tile.index()].switch.selects(Direction::Mm2s, index) {
                    let dead_end = Some(format!("the input selector of {tile} leaves it out"));
                    return Ok(Route { dead_end, ..Route::default() });
                }
                shim_dma_port(Direction::Mm2s, index == 1)
            }
            Role::Channel(channel) => Port::Dma(channel.index),
            _ => Port::Core(0),
        };
        self.route_from(tile, port, id)
    }

    pub(super) fn route_from(&self, tile: Tile, input: Port, id: u8) -> Step<Route> {
        let mut search =
            Search { array: self, id, route: Route::default(), taken: [0; Tile::COUNT] };
        search.enter(tile, input, 1, false)?;
        Ok(search.route)
    }
}

impl Search<'_> {
    fn end(&mut self, reason: String) -> Step {
        self.route.dead_end.get_or_insert(reason);
        Ok(())
    }

    fn enter(&mut self, tile: Tile, input: Port, hops: usize, dropped: bool) -> Step {
        let (kind, switch) = (tile.kind(), &self.array.tiles[tile.index()].switch);
        let Ok(slave) = input.slave_index(kind) else {
            return self.end(format!("{tile} has no input {input}"));
        };
        let rule = match Slave::decode(switch.slaves[usize::from(slave)]) {
            Slave::Off => return self.end(format!("input {input} of {tile} is off")),
            Slave::Circuit => None,
            Slave::Packet if dropped => {
                let message = format!("{tile} routes a packet that has already lost its header");
                return fault(FaultKind::Unsupported, message);
            }
            Slave::Packet => {
                let id = *self.route.id.insert(self.id);
                let mut rules =
                    switch.slots[usize::from(slave)].into_iter().filter_map(Slot::decode);
                let Some(rule) = rules.find(|rule| rule.matches(id)) else {
                    return self
                        .end(format!("input {input} of {tile} has no rule for packet {id}"));
                };
                self.route.arbiters.push((tile, rule.arbiter.into()));
                Some(rule)
            }
        };
        let mut joined = false;
        for (index, &word) in (0..kind.masters()).zip(&switch.masters) {
            let drops = match (Master::decode(word), rule) {
                (Master::Circuit(from), None) if from == slave => dropped,
                (Master::Packet { arbiter, selects, drop_header }, Some(rule))
                    if arbiter == rule.arbiter && selects >> rule.select & 1 != 0 =>
                {
                    drop_header
                }
                _ => continue,
            };
            let output = Port::master(kind, index).expect("the index is below the count");
            if !input.reaches(output, kind) {
                let message = format!("{tile} cannot join input {input} to output {output}");
                return fault(FaultKind::IllegalRoute, message);
            }
            if self.taken[tile.index()] >> index & 1 != 0 {
                let message = format!("a packet comes to output {output} of {tile} twice");
                return fault(FaultKind::IllegalRoute, message);
            }
            self.taken[tile.index()] |= 1 << index;
            self.leave(tile, output, hops, drops)?;
            joined = true;
        }
        if joined { Ok(()) } else { self.end(format!("no output of {tile} takes input {input}")) }
    }

    fn leave(&mut self, tile: Tile, output: Port, hops: usize, drops_header: bool) -> Step {
        if let Some((next, input)) = output.across(tile) {
            return self.enter(next, input, hops + 1, drops_header);
        }
        let switch = &self.array.tiles[tile.index()].switch;
        let shim_channel = (0..2).find(|&index| {
            output == shim_dma_port(Direction::S2mm, index == 1)
                && switch.selects(Direction::S2mm, index)
        });
        let unit = match (output, shim_channel) {
            (Port::Dma(index), _) | (_, Some(index)) => Unit::channel(Channel::s2mm(tile, index)),
            (Port::Core(_), _) => Unit::core(tile),
            (Port::South(0), _) => Unit::FIRMWARE,
            (Port::Fifo(_), _) => return self.enter(tile, output, hops + 1, drops_header),
            (Port::Control(_), _) => {
                let message = format!("control packets are sent to {tile}");
                return fault(FaultKind::Unsupported, message);
            }
            _ => return self.end(format!("output {output} of {tile} leads nowhere")),
        };
        self.route.sinks.push(Sink { unit, hops, drops_header });
        Ok(())
    }
}
