//! Multiplies a row of the table out over the sets that it mentions.

use std::collections::HashMap;

use super::{cut, hex, known, number_or};

/// One line of a set.
struct Alternative {
    bits: u64,
    /// What `{set}`, `{set.2}` and so on stand for.
    cells: Vec<&'static str>,
    facts: &'static str,
}

#[derive(Default)]
pub(super) struct Sets(HashMap<&'static str, Vec<Alternative>>);

/// `{set.cell*scale}`: the set's name, the cell counted from 1, and the factor for its bits.
fn mention(text: &str) -> (&str, usize, Option<u64>) {
    let (text, scale) = cut(text, '*');
    let (name, cell) = cut(text, '.');
    (name, number_or(cell, 1), (!scale.is_empty()).then(|| hex(scale)))
}

/// The text before the first mention, the mention, and the text after it.
fn next_mention(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once('{')?;
    let (inside, after) = cut(rest, '}');
    Some((before, inside, after))
}

impl Sets {
    /// Defines `name`, or replaces it for the rows that follow.
    pub fn define(&mut self, name: &'static str, lines: &[&'static str]) {
        let alternatives = lines.iter().map(|line| {
            let mut cells: Vec<_> = line.split('|').map(str::trim).collect();
            Alternative { bits: hex(cells.remove(0)), facts: known(cells.pop(), line), cells }
        });
        self.0.insert(name, alternatives.collect());
    }

    /// Calls `emit` once for each choice of an alternative from every set that `row` mentions.
    pub fn expand(&self, bits: u64, row: &str, emit: &mut dyn FnMut(u64, &str)) {
        let Some((_, first, _)) = next_mention(row) else { return emit(bits, row) };
        let set = mention(first).0;
        let mut chosen = String::with_capacity(2 * row.len());
        for alternative in known(self.0.get(set), set) {
            chosen.clear();
            let (mut rest, mut factor) = (row, 1);
            while let Some((before, inside, after)) = next_mention(rest) {
                match mention(inside) {
                    (name, cell, scale) if name == set => {
                        chosen.extend([before, alternative.cells[cell - 1]]);
                        factor = scale.unwrap_or(factor);
                    }
                    _ => chosen.push_str(&rest[..rest.len() - after.len()]),
                }
                rest = after;
            }
            chosen.extend([rest, " ", alternative.facts]);
            self.expand(bits | (alternative.bits * factor), &chosen, emit);
        }
    }
}
