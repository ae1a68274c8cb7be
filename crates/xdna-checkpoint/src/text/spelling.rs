//! How a vocabulary writes the bytes of its tokens.

use std::array::from_fn;
use std::sync::LazyLock;

/// The letter of each byte in a byte-level vocabulary. Those that do not print follow U+00FF.
pub static BYTE_LETTERS: LazyLock<[char; 256]> = LazyLock::new(|| {
    let mut spare = '\u{100}'..;
    from_fn(|byte| match byte as u8 {
        byte @ (b'!'..=b'~' | 0xa1..=0xac | 0xae..) => byte.into(),
        _ => spare.next().unwrap_or_default(),
    })
});

static LETTER_BYTES: LazyLock<[Option<u8>; 512]> = LazyLock::new(|| {
    from_fn(|letter| (0..=255).find(|&byte| BYTE_LETTERS[usize::from(byte)] as usize == letter))
});

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// A letter for each byte, as in GPT-2.
    ByteLevel,
    /// Text with `▁` for a space, or one byte as `<0x0A>`.
    SentencePiece,
}

impl Spelling {
    pub fn bytes(self, token: &str) -> Vec<u8> {
        let bytes = match self {
            Self::ByteLevel => token.chars().map(|c| *LETTER_BYTES.get(c as usize)?).collect(),
            Self::SentencePiece => lone_byte(token).map(|byte| vec![byte]),
        };
        bytes.unwrap_or_else(|| self.added_bytes(token))
    }

    /// The bytes of a token that is matched whole, and so is written as text.
    pub fn added_bytes(self, token: &str) -> Vec<u8> {
        match self {
            Self::ByteLevel => token.into(),
            Self::SentencePiece => token.replace('▁', " ").into(),
        }
    }
}

fn lone_byte(token: &str) -> Option<u8> {
    u8::from_str_radix(token.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}
