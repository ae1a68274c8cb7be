//! What the user sees. Results go to standard output through [`say!`], and messages to standard
//! error through `log`. Both escape control characters, since names come from users' files.

use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use log::{Level, LevelFilter, Log, Metadata, Record};

/// Prints a line of results. Unlike `println!`, it does not panic when the reader has gone.
macro_rules! say {
    ($($line:tt)*) => {
        $crate::terminal::write_line(std::io::stdout(), format_args!($($line)*))
    };
}

pub(crate) use say;

pub(crate) fn write_line(mut stream: impl Write, line: fmt::Arguments) {
    let mut escaped = String::new();
    for character in line.to_string().chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.push('\n');
    // There is nowhere left to report a closed stream, and the work itself should go on.
    let _ = stream.write_all(escaped.as_bytes());
}

/// The backend logs each refusal that it also returns. Only a daemon has no other way to show it.
static SERVING: AtomicBool = AtomicBool::new(false);

/// Shows the backend's own account of what it refuses.
pub(crate) fn log_refusals() {
    SERVING.store(true, Relaxed);
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        let repeated = metadata.target().starts_with("xdna_backend") && !SERVING.load(Relaxed);
        !repeated || log::max_level() > Level::Info
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let prefix = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        write_line(io::stderr(), format_args!("{prefix}{}", record.args()));
    }

    fn flush(&self) {}
}

pub(crate) fn start_logging() {
    let level = std::env::var("XDNA_ACCEL_LOG").ok().and_then(|level| level.parse().ok());
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(level.unwrap_or(LevelFilter::Info).max(LevelFilter::Error));
    }
}

/// A number of bytes, in the largest binary unit that leaves a whole part.
pub(crate) fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog(1024) as usize).min(3);
    let amount = format!("{:.1}", bytes as f64 / (1_u64 << (10 * power)) as f64);
    format!("{} {}", amount.trim_end_matches(".0"), ["bytes", "KiB", "MiB", "GiB"][power])
}

/// `1 stage`, `2 stages`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
