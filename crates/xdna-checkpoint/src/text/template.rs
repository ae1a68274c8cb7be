//! Renders a chat template with the settings and helpers that transformers gives it.

use std::collections::HashSet;
use std::io::{self, Write};

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value, context};

use crate::error::{Cause, ensure};
use crate::{Message, limits};

pub struct Template {
    pub source: String,
    /// Variables such as `bos_token`.
    pub tokens: Vec<(&'static str, String)>,
}

impl Template {
    pub fn render(&self, messages: &[Message]) -> Result<String, Cause> {
        let limit = limits::TEMPLATE_BYTES;
        ensure!(self.source.len() <= limit, "the chat template is longer than {limit} bytes");
        let mut text = Bounded(Vec::new());
        self.run(messages, &mut text).map_err(|error| match error.kind() {
            ErrorKind::OutOfFuel => "the chat template takes too many steps".into(),
            ErrorKind::WriteFailure => {
                format!("the chat is longer than {} bytes", limits::TEXT_BYTES)
            }
            _ => format!("the chat template failed: {error}"),
        })?;
        String::from_utf8(text.0).map_err(|error| error.to_string())
    }

    fn run(&self, messages: &[Message], text: &mut Bounded) -> Result<(), Error> {
        let source = without_generation_tags(&self.source);
        let mut jinja = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
        check_namespaces(&source, syntax.clone())?;
        jinja.set_syntax(syntax);
        jinja.set_fuel(Some(limits::TEMPLATE_FUEL));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |cause: String| Err::<(), _>(invalid(cause)));
        jinja.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(invalid)
        });
        jinja.add_filter("tojson", |value: &Value, options: Kwargs| {
            let indent = options.get("indent")?;
            if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
                return Err(invalid("tojson's ensure_ascii is not supported"));
            }
            options.assert_all_used()?;
            let mut text = Bounded(Vec::new());
            write_json(value, indent, 0, &mut text).map_err(invalid)?;
            String::from_utf8(text.0).map_err(invalid)
        });
        // Python cannot iterate over None, and templates test `tools` in this way.
        jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        for (name, token) in &self.tokens {
            jinja.add_global(*name, token.as_str());
        }
        let turn = |Message { role, content }: &Message| {
            context! { role => role.as_str(), content => content.as_str() }
        };
        let variables = context! {
            messages => messages.iter().map(turn).collect::<Vec<_>>(),
            add_generation_prompt => true,
            tools => (),
            documents => (),
        };
        jinja.template_from_str(&source)?.render_captured_to(variables, text).map(drop)
    }
}

/// `{% generation %}` only marks text for training, so it becomes a block that does nothing.
fn without_generation_tags(source: &str) -> String {
    let tags = [("generation", "if true"), ("endgeneration", "endif")];
    let rewrite = |part: &str| {
        let inside = part.split_once("%}").map(|(inside, _)| inside.trim_matches(['-', '+', ' ']));
        match tags.iter().find(|(tag, _)| Some(*tag) == inside) {
            Some((tag, plain)) => part.replacen(tag, plain, 1),
            None => part.into(),
        }
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

/// A namespace that held itself would overflow the stack when it is printed or compared. So each must be given a
/// name at once, and that name may only be used for its attributes.
fn check_namespaces(source: &str, syntax: SyntaxConfig) -> Result<(), Error> {
    use Token::{Assign, BlockStart, Dot, Ident};
    let tokens: Vec<Token> =
        tokenize(source, false, syntax).map(|token| Ok(token?.0)).collect::<Result<_, Error>>()?;
    let (mut names, mut rest) = (HashSet::from(["namespace"]), Vec::new());
    let mut at = 0;
    while at < tokens.len() {
        at += match &tokens[at..] {
            [BlockStart, Ident("set"), Ident(name), Assign, Ident("namespace"), call @ ..]
                if is_whole_call(call) =>
            {
                names.insert(name);
                5
            }
            [Dot, Ident(_), ..] => 2,
            [Ident(_), Dot | Assign, ..] => 1,
            [Ident(name), ..] => {
                rest.push(*name);
                1
            }
            _ => 1,
        };
    }
    match rest.into_iter().find(|name| names.contains(name)) {
        Some(name) => Err(invalid(format!(
            "it uses `{name}` as a value, and a namespace may only hold values"
        ))),
        None => Ok(()),
    }
}

/// Whether the tokens are arguments in parentheses, with nothing more in their statement.
fn is_whole_call(tokens: &[Token]) -> bool {
    let mut depth = 0;
    let last = tokens.iter().position(|token| {
        depth += i32::from(matches!(token, Token::ParenOpen))
            - i32::from(matches!(token, Token::ParenClose));
        depth <= 0
    });
    last.is_some_and(|last| matches!(tokens[last..], [Token::ParenClose, Token::BlockEnd, ..]))
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Python's `json.dumps`. Jinja's own filter would escape HTML.
fn write_json(value: &Value, indent: Option<u8>, depth: usize, to: &mut Bounded) -> io::Result<()> {
    let (open, close) = match value.kind() {
        ValueKind::Map => ('{', '}'),
        ValueKind::Seq | ValueKind::Iterable => ('[', ']'),
        _ => return Ok(serde_json::to_writer(to, value)?),
    };
    if depth == 64 {
        return Err(io::Error::other("a value is nested too deeply"));
    }
    let line = |depth| indent.map(|width| format!("\n{}", " ".repeat(depth * usize::from(width))));
    let (inner, mut is_empty) = (line(depth + 1), true);
    write!(to, "{open}")?;
    for mut item in value.try_iter().map_err(io::Error::other)? {
        let (comma, space) = if is_empty { ("", "") } else { (",", " ") };
        write!(to, "{comma}{}", inner.as_deref().unwrap_or(space))?;
        if value.kind() == ValueKind::Map {
            write!(to, "{}: ", serde_json::to_string(&item.to_string())?)?;
            item = value.get_item(&item).map_err(io::Error::other)?;
        }
        write_json(&item, indent, depth + 1, to)?;
        is_empty = false;
    }
    write!(to, "{}{close}", line(depth).filter(|_| !is_empty).unwrap_or_default())
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > limits::TEXT_BYTES {
            return Err(io::Error::other("the text is too long"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
