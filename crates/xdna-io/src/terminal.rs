//! The arguments, standard output and standard error. Names come from users' files, so a line's
//! control characters are escaped, newlines too.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::exit;

/// Parses the command line, or answers it and exits. Unlike clap's own `parse`, it escapes the
/// arguments that it quotes, and fails if the help cannot be written.
pub fn parse_arguments<T: clap::Parser>() -> T {
    let error = match T::try_parse() {
        Ok(arguments) => return arguments,
        Err(error) => error,
    };
    if !error.use_stderr() {
        print(&error.to_string());
        exit(0);
    }
    let shown = |argument: OsString| OsString::from(escape(&argument.display()));
    T::try_parse_from(std::env::args_os().map(shown)).err().unwrap_or(error).exit()
}

/// Writes a line of results to standard output. If that fails, the program ends with status 1.
pub fn result(line: &dyn Display) {
    print(&(escape(line) + "\n"));
}

/// Writes text whose lines and tabs are its own, such as a model's, as [`result`] does. Returns whether
/// anything still reads it.
pub fn text(text: &str) -> bool {
    let pieces = text.split_inclusive(['\n', '\t']).map(|piece| {
        let plain = piece.strip_suffix(['\n', '\t']).unwrap_or(piece);
        escape(&plain) + &piece[plain.len()..]
    });
    print(&pieces.collect::<String>())
}

/// Writes a line to standard error.
pub fn message(line: &dyn Display) {
    // There is nowhere left to report a failure, and the work itself should go on.
    let _ = io::stderr().write_all((escape(line) + "\n").as_bytes());
}

fn print(text: &str) -> bool {
    write_standard(io::stdout(), text.as_bytes()).unwrap_or_else(|error| {
        message(&format_args!("error: cannot write to standard output: {error}"));
        exit(1)
    })
}

/// A reader that has had enough, such as `head`, is no failure: the command still owes its files. Returns
/// whether there is still a reader.
pub(crate) fn write_standard(stream: impl AsFd, bytes: &[u8]) -> io::Result<bool> {
    // `Stdout` itself would hide a descriptor that is not open for writing.
    match File::from(stream.as_fd().try_clone_to_owned()?).write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

fn escape(text: &dyn Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        // Unicode's own line breaks, and the marks that reorder what a terminal shows.
        let moves_text = matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        if character.is_control() || moves_text {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
