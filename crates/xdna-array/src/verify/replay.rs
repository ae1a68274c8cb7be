//! The replay of operations over what is known of the array.

use super::map::{COLUMNS, Kind, Site, TILES, TRACKED, Word, allowed};
use super::routes::{self, SOUTH_PORTS, TOKEN_ROUTE};
use super::shim::Shim;
use super::{Breach, Checked, Rule, ensure};
use crate::artifact::{Artifact, Command};
use crate::{Direction, Op};

const WHOLE: u32 = u32::MAX;
const CHANNEL_RESET: u32 = 1 << 1;
const CONTROLLER_ID: u32 = 0xFF << 8;
const SHIM_CONTROLLER: u32 = 15 << 8;

#[derive(Clone)]
pub(super) struct Replay<'a> {
    artifact: &'a Artifact,
    /// The value of each tracked word, where it is certain.
    known: Vec<Option<u32>>,
    shims: [Shim; COLUMNS],
    in_setup: bool,
    started: bool,
}

fn locate(address: u64) -> Checked<(Site, Word)> {
    allowed(address).ok_or_else(|| {
        Breach(Rule::Register, format!("address {address:#x} is not on the allow-list"))
    })
}

/// The address, mask and words of a write of any kind.
fn as_write(op: &Op) -> Option<(u64, u32, &[u32])> {
    match op {
        Op::Write { address, value } => {
            Some(((*address).into(), WHOLE, std::slice::from_ref(value)))
        }
        Op::MaskWrite { address, mask, value } => {
            Some(((*address).into(), *mask, std::slice::from_ref(value)))
        }
        Op::BlockWrite { address, words } => Some(((*address).into(), WHOLE, words)),
        _ => None,
    }
}

impl<'a> Replay<'a> {
    pub fn new(artifact: &'a Artifact) -> Self {
        Self {
            artifact,
            known: vec![None; TILES * TRACKED],
            shims: Default::default(),
            in_setup: true,
            started: false,
        }
    }

    /// A command may follow the set-up or any command, so it can rely only on words that none changes.
    pub fn end_setup(&mut self) {
        (self.in_setup, self.started) = (false, false);
        for (address, mask, words) in
            self.artifact.commands.iter().flat_map(Command::ops).filter_map(as_write)
        {
            for (address, value) in (address..).step_by(4).zip(words) {
                // A block that runs from one kind of word into memory, or off the list, is refused later.
                let Some((site, word)) =
                    allowed(address).filter(|(_, word)| !matches!(word, Word::Memory(_)))
                else {
                    break;
                };
                let toggles = matches!(word, Word::Control(_)) && site.kind() != Kind::Shim;
                if !toggles && self.get(site, word).is_some_and(|old| old & !mask | value != old) {
                    self.set(site, word, None);
                }
            }
        }
    }

    pub fn end_command(&self) -> Checked {
        for (column, shim) in self.shims.iter().enumerate() {
            for (channel, name) in ["S2MM 0", "S2MM 1", "MM2S 0", "MM2S 1"].into_iter().enumerate()
            {
                ensure!(
                    !shim.is_busy(channel),
                    Unfinished,
                    "no wait covers the last task of shim {column}'s {name}"
                );
            }
        }
        Ok(())
    }

    fn get(&self, site: Site, word: Word) -> Option<u32> {
        self.known[site.0 * TRACKED + word.tracked()?]
    }

    fn set(&mut self, site: Site, word: Word, value: Option<u32>) {
        if let Some(index) = word.tracked() {
            self.known[site.0 * TRACKED + index] = value;
        }
    }

    pub fn apply(&mut self, op: &Op) -> Checked {
        if let Some((address, mask, words)) = as_write(op) {
            return self.write_words(address, mask, words);
        }
        match *op {
            Op::Nop => Ok(()),
            Op::Patch { address, argument, offset } => {
                self.ensure_command()?;
                match allowed(address.into()) {
                    Some((site, Word::Descriptor(index, 1))) if site.kind() == Kind::Shim => {
                        self.shims[site.column()].relocate(index, self.artifact, argument, offset)
                    }
                    _ => Err(Breach(
                        Rule::Relocation,
                        "only a shim descriptor's address can be relocated".into(),
                    )),
                }
            }
            Op::WaitToken { channel, columns, rows } => {
                self.ensure_command()?;
                let first = usize::from(channel.tile.column());
                let shims =
                    self.shims.get_mut(first..first + usize::from(columns)).unwrap_or_default();
                let on_shims =
                    channel.tile.row() == 0 && rows == 1 && channel.index < 2 && !shims.is_empty();
                ensure!(on_shims, Token, "only shim channels have a route for tokens");
                let index = usize::from(channel.index)
                    + if channel.direction == Direction::Mm2s { 2 } else { 0 };
                shims.iter_mut().try_for_each(|shim| shim.wait(index))
            }
            _ => Err(Breach(Rule::Operation, "artifacts may not use this operation".into())),
        }
    }

    fn ensure_command(&self) -> Checked {
        ensure!(
            !self.in_setup,
            Setup,
            "firmware applies a set-up only sometimes, so this belongs in a command"
        );
        Ok(())
    }

    fn write_words(&mut self, mut address: u64, mask: u32, mut words: &[u32]) -> Checked {
        ensure!(!words.is_empty(), Operation, "it writes nothing");
        while let Some(&value) = words.first() {
            let (site, word) = locate(address)?;
            let maskable = !matches!(word, Word::Memory(_) | Word::Descriptor(..) | Word::Queue(_));
            let written = match word {
                Word::Descriptor(index, first) if site.kind() == Kind::Shim => {
                    self.ensure_command()?;
                    let whole = words.first_chunk().filter(|_| first == 0);
                    let whole = whole.ok_or_else(|| {
                        Breach(
                            Rule::ShimDescriptor,
                            "a shim descriptor must be written whole".into(),
                        )
                    })?;
                    self.shims[site.column()].write(index, whole)?;
                    whole.len()
                }
                _ if mask != WHOLE && !maskable => {
                    return Err(Breach(Rule::Register, "this word takes no masked write".into()));
                }
                Word::Memory(room) => room.min(words.len()),
                _ => {
                    self.write_register(site, word, mask, value)?;
                    1
                }
            };
            (address, words) = (address + 4 * written as u64, &words[written..]);
        }
        Ok(())
    }

    fn write_register(&mut self, site: Site, word: Word, mask: u32, bits: u32) -> Checked {
        ensure!(bits & !mask == 0, Register, "the value has bits outside its mask");
        let only = |allowed: u32| {
            ensure!(bits & !allowed == 0, Register, "bits {:#x} may not be set", bits & !allowed);
            Ok(())
        };
        let value = if mask == WHOLE {
            Some(bits)
        } else {
            self.get(site, word).map(|old| old & !mask | bits)
        };
        match word {
            Word::Memory(_) | Word::Descriptor(..) => {}
            Word::Local(allowed) => only(allowed)?,
            Word::ProcessorBus => only(0)?,
            Word::CoreControl => {
                only(3)?;
                if bits & 1 == 1 {
                    self.start()?;
                }
            }
            // Neither allows out-of-order mode, in which a packet would choose the descriptor.
            Word::Control(_) if site.kind() != Kind::Shim => only(CHANNEL_RESET | CONTROLLER_ID)?,
            Word::Control(channel) => {
                only(CONTROLLER_ID)?;
                let changes =
                    self.shims[site.column()].is_busy(channel) && value != self.get(site, word);
                ensure!(
                    !changes,
                    Token,
                    "the channel's controller changes under an unfinished task"
                );
            }
            Word::Queue(channel) => {
                only(if site.kind() == Kind::Memory { 0x80FF_003F } else { 0x80FF_000F })?;
                self.start()?;
                self.queue(site, channel, bits)?;
            }
            Word::Master(_) | Word::Slave(_) | Word::TokenRule(_) | Word::Mux | Word::Demux => {
                let value = value.ok_or_else(|| {
                    Breach(Rule::StaleState, "it keeps bits of an unknown route".into())
                })?;
                routes::check(site, word, value, |other| self.get(site, other))?;
            }
        }
        self.set(site, word, value);
        Ok(())
    }

    /// Before data moves, every word that could carry it to a register must have passed the rules.
    fn start(&mut self) -> Checked {
        if std::mem::replace(&mut self.started, true) {
            return Ok(());
        }
        for site in (0..TILES).map(Site) {
            let layout = site.layout();
            let ports =
                (0..layout.masters).map(Word::Master).chain((0..layout.slaves).map(Word::Slave));
            let others: &[Word] = match site.kind() {
                Kind::Shim => &[
                    Word::Mux,
                    Word::Demux,
                    Word::TokenRule(1),
                    Word::TokenRule(2),
                    Word::TokenRule(3),
                ],
                Kind::Memory => &[],
                Kind::Core => &[Word::ProcessorBus],
            };
            let mut words =
                ports.chain((0..layout.channels).map(Word::Control)).chain(others.iter().copied());
            ensure!(
                words.all(|word| self.get(site, word).is_some()),
                StaleState,
                "{site} may keep a route, a channel mode or the processor bus from an earlier program"
            );
        }
        Ok(())
    }

    fn queue(&mut self, site: Site, channel: usize, word: u32) -> Checked {
        let (first, runs, token) =
            (word as usize % 64, u64::from(word >> 16 & 0xFF) + 1, word >> 31 == 1);
        if site.kind() != Kind::Shim {
            ensure!(!token, Token, "only shim channels have a route for tokens");
            return self.ensure_chain_written(site, first);
        }
        self.ensure_command()?;
        let (selector, shift, _) = SOUTH_PORTS[channel];
        let selected = self.get(site, selector).is_some_and(|value| value >> shift & 1 == 1);
        ensure!(selected, Route, "the channel is not joined to its south port");
        let routed = TOKEN_ROUTE.iter().all(|&(word, value)| self.get(site, word) == Some(value))
            && self.get(site, Word::Control(channel)) == Some(SHIM_CONTROLLER);
        ensure!(routed || !token, Token, "the token has no route, or the channel no controller id");
        self.shims[site.column()].queue(channel, first, runs, token)
    }

    /// Follows a core or memory tile's chain, which may be a ring.
    fn ensure_chain_written(&self, site: Site, mut index: usize) -> Checked {
        let (layout, mut seen) = (site.layout(), 0u64);
        // The word that holds the link, the bit that enables it, and its width.
        let (link_word, enable, bits) =
            if site.kind() == Kind::Memory { (1, 19, 6) } else { (5, 26, 4) };
        while seen >> index & 1 == 0 {
            seen |= 1 << index;
            let word = |word| self.get(site, Word::Descriptor(index, word));
            let written = index < layout.descriptors
                && (0..layout.descriptor_words).all(|at| word(at).is_some());
            ensure!(
                written,
                StaleDescriptor,
                "neither the set-up nor this command has written all of descriptor {index}"
            );
            match word(link_word) {
                Some(link) if link >> enable & 1 == 1 => {
                    index = (link >> (enable + 1)) as usize % (1 << bits)
                }
                _ => break,
            }
        }
        Ok(())
    }
}
