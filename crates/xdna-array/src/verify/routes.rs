//! The rules on stream switches. A stream that reached a control port would write that tile's
//! registers, shim descriptors among them.

use super::map::{Kind, Site, Word};
use super::{Checked, ensure};

const ENABLE: u32 = 1 << 31;

/// The token route (documented: hrx-system's `program.c`): packets with id 15 go from the shim's
/// control port, through arbiter 5, to its first south port.
pub(super) const TOKEN_ROUTE: [(Word, u32); 3] = [
    (Word::Master(2), 0xC000_0045),
    (Word::Slave(0), 0xC000_0000),
    (Word::TokenRule(0), 0x0F1F_0135),
];

/// For each shim channel: the selector and the shift of the field that gives it a south port, and that port.
pub(super) const SOUTH_PORTS: [(Word, u32, Word); 4] = [
    (Word::Demux, 4, Word::Master(4)),
    (Word::Demux, 6, Word::Master(5)),
    (Word::Mux, 10, Word::Slave(5)),
    (Word::Mux, 14, Word::Slave(9)),
];

/// Checks a new value of a port, a packet rule or a selector. `known` gives the tile's other words.
pub(super) fn check(
    site: Site,
    word: Word,
    value: u32,
    known: impl Fn(Word) -> Option<u32>,
) -> Checked {
    let (layout, shim) = (site.layout(), site.kind() == Kind::Shim);
    if let Word::Mux | Word::Demux = word {
        let ports = SOUTH_PORTS.iter().filter(|(selector, ..)| *selector == word);
        let dma_bits = ports.clone().fold(0, |bits, (_, shift, _)| bits | 1 << shift);
        ensure!(
            value & !dma_bits == 0,
            Route,
            "a south port would be joined to the network on chip"
        );
        for &(_, shift, port) in ports {
            let parted = value >> shift & 1 == 0 && known(port) != Some(0);
            ensure!(
                !parted,
                Route,
                "a south port that is in use would be taken from its DMA channel"
            );
        }
        return Ok(());
    }
    if value == 0 || shim && TOKEN_ROUTE.contains(&(word, value)) {
        return Ok(());
    }
    let source = match word {
        Word::Master(port) => {
            ensure!(port != layout.control_port, Route, "a route would end at a control port");
            ensure!(value & !0x7F == ENABLE, Route, "the only packet route is the token route");
            (value & 0x7F) as usize
        }
        Word::Slave(port) if value == ENABLE => port,
        _ => {
            return Err(super::Breach(
                super::Rule::Route,
                "the only packet route is the token route".into(),
            ));
        }
    };
    ensure!(
        source < layout.trace_slave && source != layout.control_port,
        Route,
        "switch input {source} carries no data"
    );
    if shim && matches!(word, Word::Master(2..8) | Word::Slave(2..10)) {
        let carries_dma = |&(selector, shift, port): &(Word, u32, Word)| {
            port == word && known(selector).is_some_and(|selected| selected >> shift & 1 == 1)
        };
        ensure!(
            SOUTH_PORTS.iter().any(carries_dma),
            Route,
            "a shim's south ports carry only DMA and tokens"
        );
    }
    Ok(())
}
