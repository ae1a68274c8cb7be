//! The tokens of every IR's text.
//!
//! A token is a word (letters, digits and `_ . + -`), a string in double quotes, or any other single
//! character. `//` starts a comment, and line breaks mean nothing.

use std::fmt::Display;
use std::str::FromStr;

/// A message that names the line.
pub(crate) type Parsed<T> = Result<T, String>;

/// A position in some text.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    whole: &'a str,
    rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Self { whole: text, rest: text };
        cursor.advance(0);
        cursor
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next token, which is empty at the end.
    pub fn peek(&self) -> &'a str {
        let in_word = |c: char| c.is_ascii_alphanumeric() || "_.+-".contains(c);
        let length = match self.rest.chars().next() {
            None => 0,
            Some('"') => string_length(self.rest),
            Some(c) if in_word(c) => self.rest.find(|c| !in_word(c)).unwrap_or(self.rest.len()),
            Some(c) => c.len_utf8(),
        };
        &self.rest[..length]
    }

    /// Takes the next token.
    pub fn token(&mut self) -> &'a str {
        let token = self.peek();
        self.advance(token.len());
        token
    }

    /// Takes the next token if it is this one.
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        if found {
            self.token();
        }
        found
    }

    /// Takes each of these tokens, which are separated by spaces.
    pub fn expect(&mut self, tokens: &str) -> Parsed<()> {
        for token in tokens.split(' ') {
            if !self.eat(token) {
                return Err(self.expected(format_args!("`{token}`")));
            }
        }
        Ok(())
    }

    /// A number, or anything else that one word spells.
    pub fn value<T: FromStr>(&mut self) -> Parsed<T> {
        let value = self.peek().parse().map_err(|_| self.expected("a value"))?;
        self.token();
        Ok(value)
    }

    /// A string, as `{:?}` prints it.
    pub fn string(&mut self) -> Parsed<String> {
        let inside = self.peek().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let string = inside.and_then(unescape).ok_or_else(|| self.expected("a string"))?;
        self.token();
        Ok(string)
    }

    /// `[a, b, ...]`, as `{:?}` prints a slice.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect("[")?;
        let mut items = Vec::new();
        while !self.eat("]") {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The error for finding something else here.
    pub fn expected(&self, what: impl Display) -> String {
        let line = 1 + self.whole[..self.whole.len() - self.rest.len()].matches('\n').count();
        format!("line {line}: expected {what}, and found `{}`", self.peek())
    }

    fn advance(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest).trim_start();
        }
    }
}

/// The length of the string at the start of `text`, with its quotes.
fn string_length(text: &str) -> usize {
    let mut escaped = false;
    for (at, c) in text.char_indices().skip(1) {
        if c == '"' && !escaped {
            return at + 1;
        }
        escaped = c == '\\' && !escaped;
    }
    text.len()
}

/// Undoes the escapes of `{:?}`.
fn unescape(mut text: &str) -> Option<String> {
    let mut plain = String::new();
    while let Some((before, after)) = text.split_once('\\') {
        plain += before;
        let (c, rest) = match after.split_at_checked(1)? {
            ("n", rest) => ('\n', rest),
            ("r", rest) => ('\r', rest),
            ("t", rest) => ('\t', rest),
            ("0", rest) => ('\0', rest),
            ("u", rest) => {
                let (code, rest) = rest.strip_prefix('{')?.split_once('}')?;
                (char::from_u32(u32::from_str_radix(code, 16).ok()?)?, rest)
            }
            (other, rest) => (other.chars().next()?, rest),
        };
        plain.push(c);
        text = rest;
    }
    Some(plain + text)
}

#[test]
fn strings_and_lists_come_back_as_they_were_printed() {
    let name = "a \"b\"\n\\ \u{1b} é // c";
    let text = format!("// comment\n{name:?} {:?} end", [1, -2]);
    let mut cursor = Cursor::new(&text);
    assert_eq!(cursor.string().unwrap(), name);
    assert_eq!(cursor.list(Cursor::value::<i32>).unwrap(), [1, -2]);
    assert_eq!(cursor.expect("start").unwrap_err(), "line 2: expected `start`, and found `end`");
    assert!(cursor.eat("end") && cursor.is_at_end());
}
