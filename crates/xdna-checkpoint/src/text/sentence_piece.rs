//! SentencePiece's BPE, which has scores for its tokens where other BPE has a list of merges.
//!
//! A list made from the scores would break ties differently, as in runs of spaces.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use crate::error::Cause;

pub struct SentencePiece {
    /// Each token's id and rank. The lowest rank merges first.
    tokens: HashMap<String, (u32, usize)>,
    /// Finds the tokens that are matched whole.
    whole: AhoCorasick,
    whole_ids: Vec<u32>,
    unknown: Option<u32>,
    adds_space: bool,
}

impl SentencePiece {
    pub fn new(
        tokens: &[Cow<str>],
        scores: &[f64],
        whole: Vec<(String, u32)>,
        unknown: Option<u32>,
        adds_space: bool,
    ) -> Result<Self, Cause> {
        let mut sorted = scores.to_vec();
        sorted.sort_by(|a, b| b.total_cmp(a));
        let rank = |score: &f64| sorted.partition_point(|other| other > score);
        let tokens = tokens.iter().map(ToString::to_string).zip((0..).zip(scores.iter().map(rank)));
        let (texts, whole_ids): (Vec<_>, _) = whole.into_iter().unzip();
        let whole = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(texts)
            .map_err(|error| error.to_string())?;
        Ok(Self { tokens: tokens.collect(), whole, whole_ids, unknown, adds_space })
    }

    pub fn encode(&self, text: &str) -> Vec<u32> {
        let (mut ids, mut start) = (Vec::new(), 0);
        for found in self.whole.find_iter(text) {
            self.encode_plain(&text[start..found.start()], &mut ids);
            ids.push(self.whole_ids[found.pattern()]);
            start = found.end();
        }
        self.encode_plain(&text[start..], &mut ids);
        ids
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<u32>) {
        let space = if self.adds_space && !text.is_empty() { " " } else { "" };
        let text = [space, text].concat().replace(' ', "▁");
        let id = |piece: &str| self.tokens.get(piece).map(|&(id, _)| id);
        for piece in self.merge(&text) {
            let byte = |byte| id(&format!("<0x{byte:02X}>")).or(self.unknown);
            match id(piece) {
                Some(id) => ids.push(id),
                None => ids.extend(piece.bytes().filter_map(byte)),
            }
        }
    }

    /// Starts from characters, and joins the best pair, leftmost first, until none makes a token.
    fn merge<'a>(&self, text: &'a str) -> Vec<&'a str> {
        // Both are indexed by byte: where the piece that starts here ends, and the reverse.
        let (mut ends, mut starts) = (vec![None; text.len() + 1], vec![None; text.len() + 1]);
        for (start, letter) in text.char_indices() {
            let end = start + letter.len_utf8();
            (ends[start], starts[end]) = (Some(end), Some(start));
        }
        let pair = |ends: &[Option<usize>], start: usize| {
            let middle = ends[start]?;
            let end = ends[middle]?;
            Some(Reverse((self.tokens.get(&text[start..end])?.1, start, middle, end)))
        };
        let mut pairs: BinaryHeap<_> = (0..text.len()).filter_map(|at| pair(&ends, at)).collect();
        while let Some(Reverse((_, start, middle, end))) = pairs.pop() {
            if (ends[start], ends[middle]) == (Some(middle), Some(end)) {
                (ends[start], ends[middle], starts[end]) = (Some(end), None, Some(start));
                pairs.extend(starts[start].and_then(|before| pair(&ends, before)));
                pairs.extend(pair(&ends, start));
            }
        }
        ends.iter().enumerate().filter_map(|(start, &end)| Some(&text[start..end?])).collect()
    }
}
