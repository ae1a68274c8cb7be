//! The tokens of MLIR text.

use crate::error::{Result, refusal};
use crate::{Error, Quoted};

/// A position in the text. Each method first passes over white space and comments.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    rest: &'a str,
    line: usize,
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '.' | '$')
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.trim_start_matches('\u{feff}'), line: 1 }
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.bytes().filter(|&byte| byte == b'\n').count();
        self.rest = rest;
        taken
    }

    fn advance_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(|character| !wanted(character)).unwrap_or(self.rest.len()))
    }

    /// The text from the next token on.
    pub fn peek(&mut self) -> &'a str {
        loop {
            self.advance_while(char::is_whitespace);
            if !self.rest.starts_with("//") {
                return self.rest;
            }
            self.advance_while(|character| !matches!(character, '\n' | '\r'));
        }
    }

    /// The line of the next token.
    pub fn line(&mut self) -> usize {
        self.peek();
        self.line
    }

    /// The refusal of the next token.
    pub fn expected(&mut self, what: &str) -> Error {
        let line = self.line();
        let found: String = self.rest.lines().next().unwrap_or_default().chars().take(30).collect();
        if found.is_empty() {
            return refusal!(Invalid, "line {line}: expected {what}, but the text ends");
        }
        refusal!(Invalid, "line {line}: expected {what}, but found {}", Quoted(&found))
    }

    /// Takes `token` if it comes next, and not as the start of a longer word.
    pub fn take(&mut self, token: &str) -> bool {
        let after = self.peek().strip_prefix(token);
        let found =
            after.is_some_and(|after| !(token.ends_with(is_word) && after.starts_with(is_word)));
        if found {
            self.advance(token.len());
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn token(&mut self, what: &str, wanted: impl Fn(char) -> bool) -> Result<&'a str> {
        self.peek();
        match self.advance_while(wanted) {
            "" => Err(self.expected(what)),
            token => Ok(token),
        }
    }

    /// A bare identifier.
    pub fn word(&mut self) -> Result<&'a str> {
        self.token("a name", is_word)
    }

    /// A number, a truth value, or the name after a `%`.
    pub fn literal(&mut self) -> Result<&'a str> {
        self.token("a value", |character| is_word(character) || matches!(character, '+' | '-'))
    }

    /// The text between quotes, with its escapes still in it.
    pub fn string(&mut self) -> Result<&'a str> {
        self.expect("\"")?;
        let mut escaped = false;
        let end = self.rest.bytes().position(|byte| {
            let closes = byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            closes
        });
        let text = self.advance(end.ok_or_else(|| self.clone().expected("a closing quote"))?);
        self.advance(1);
        Ok(text)
    }

    pub fn word_or_string(&mut self) -> Result<&'a str> {
        if self.peek().starts_with('"') { self.string() } else { self.word() }
    }

    /// Reads comma-separated items, up to and including `close`.
    pub fn list(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.take(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.take(",") {
                return self.expect(close);
            }
        }
    }

    /// Passes over one attribute or type of any kind: up to a comma or a closing bracket that is
    /// not nested in it. Returns a cursor over what was passed.
    pub fn skip_item(&mut self) -> Result<Self> {
        self.skip_nested(false)
    }

    /// Passes over one bracketed group.
    pub fn skip_group(&mut self) -> Result<Self> {
        self.skip_nested(true)
    }

    fn skip_nested(&mut self, one_group: bool) -> Result<Self> {
        let (line, start) = (self.line(), self.rest);
        let mut depth = 0_usize;
        loop {
            match self.peek().chars().next() {
                None => return Err(self.expected("a closing bracket")),
                Some(',' | ')' | ']' | '}' | '>') if depth == 0 => break,
                Some('"') => drop(self.string()?),
                Some('-') if self.take("->") => {}
                Some(character) => {
                    self.advance(character.len_utf8());
                    self.advance_while(|next| is_word(character) && is_word(next));
                    depth += usize::from(matches!(character, '(' | '[' | '{' | '<'));
                    depth -= usize::from(matches!(character, ')' | ']' | '}' | '>'));
                    if one_group && depth == 0 {
                        break;
                    }
                }
            }
        }
        Ok(self.since(Self { rest: start, line }))
    }

    /// A cursor over what has been passed since `start`.
    pub fn since(&self, start: Self) -> Self {
        Self { rest: &start.rest[..start.rest.len() - self.rest.len()], ..start }
    }

    /// Passes over an attribute or a type that no comma or bracket ends, such as
    /// `dense<1> : tensor<2xi8>`. Returns a cursor over it.
    pub fn skip_value(&mut self) -> Result<Self> {
        self.peek();
        let start = *self;
        self.skip_term()?;
        if self.take(":") {
            self.skip_term()?;
        }
        Ok(self.since(start))
    }

    fn skip_term(&mut self) -> Result<()> {
        if self.peek().starts_with('"') {
            return self.string().map(drop);
        }
        if !self.rest.starts_with(['[', '{']) {
            let _sigil = self.take("#") || self.take("!");
            self.literal()?;
            if !self.rest.starts_with(['<', '(']) {
                return Ok(());
            }
        }
        self.skip_group().map(drop)
    }

    /// Passes over a `loc(...)`, if one comes next.
    pub fn skip_location(&mut self) -> Result<()> {
        if self.take("loc") {
            self.skip_group()?;
        }
        Ok(())
    }
}
