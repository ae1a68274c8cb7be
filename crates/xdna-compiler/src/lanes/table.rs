//! TABLE. Its entries travel in the script, so it fuses wherever a map does.

use xdna_graph::DType::{Int8, Int16, Int32};

use super::{Arg, Cycles, Expression, Kind, Origin, VECTOR_BYTES, Value};

/// The words that one call brings.
const CALL_WORDS: usize = 52;

impl Expression {
    pub(super) fn look_up(&mut self, x: Value, entries: &[i16]) -> Value {
        let (routine, to, mut bytes): (_, _, Vec<u8>) = if self.dtype(x) == Int16 {
            let bytes = entries.iter().flat_map(|entry| entry.to_le_bytes());
            (("look_up_i16", Cycles::each(520)), Int32, bytes.collect())
        } else {
            let bytes = (0..256).map(|byte| entries[byte ^ 0x80] as u8);
            (("look_up_i8", Cycles::each(150)), Int8, bytes.collect())
        };
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        let words =
            Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
        let x = self.stored(x);
        let table =
            self.node(Int16, Kind::Scalar, Origin::Pool(bytes.len().div_ceil(VECTOR_BYTES)));
        for (part, words) in words.chunks(CALL_WORDS).enumerate() {
            let place = match part {
                0 => Arg::Write(table),
                _ => Arg::Padding(table, (4 * part * CALL_WORDS) as u32),
            };
            let store = ("store_words", Cycles::Loop { start: 20 + words.len() as u64, each: 0 });
            self.call(store, &[place, Arg::Word(words.len() as u32)], words);
        }
        let out = self.result(to, self.kind(x));
        self.call(
            routine,
            &[Arg::Write(out), Arg::Read(x), Arg::Words(out), Arg::Held(table, 0)],
            &[],
        );
        out
    }
}
