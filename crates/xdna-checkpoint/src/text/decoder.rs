use std::sync::Arc;

/// Turns tokens into text as they come.
///
/// The tokens are taken to continue a text, so a space at the start of the first is kept.
#[derive(Clone)]
pub struct Decoder {
    pieces: Arc<[Vec<u8>]>,
    /// The start of a character.
    pending: Vec<u8>,
}

impl Decoder {
    pub(super) fn new(pieces: Arc<[Vec<u8>]>) -> Self {
        Self { pieces, pending: Vec::new() }
    }

    /// The characters that this token completes. Special and unknown tokens add nothing, and bytes
    /// that cannot be UTF-8 become U+FFFD.
    pub fn push(&mut self, token: u32) -> String {
        self.pending.extend(self.pieces.get(token as usize).into_iter().flatten());
        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        self.take(self.pending.len() - if may_go_on { tail.len() } else { 0 })
    }

    /// U+FFFD if the text ends inside a character. The decoder can then be used again.
    pub fn finish(&mut self) -> String {
        self.take(self.pending.len())
    }

    fn take(&mut self, bytes: usize) -> String {
        String::from_utf8_lossy(self.pending.drain(..bytes).as_slice()).into_owned()
    }
}
