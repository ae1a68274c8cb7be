//! What the user sees. Results go to standard output through [`say!`], and messages to standard
//! error through `log`. Both escape control characters, since names come from users' files.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use log::{Level, LevelFilter, Log, Metadata, Record};
use xdna_io::terminal::message;

/// Prints one line of results: a newline in it is escaped. A failed write ends the command.
macro_rules! say {
    ($($line:tt)*) => {
        xdna_io::terminal::result(&format_args!($($line)*))
    };
}

pub(crate) use say;

/// Prints results that have lines of their own, and no name of the user's.
pub(crate) fn say_lines(text: &impl fmt::Display) {
    text.to_string().lines().for_each(|line| say!("{line}"));
}

/// An error that has lines of its own, and no name of the user's: the account of a hang, say.
#[derive(Debug)]
pub(crate) struct Account(pub(crate) String);

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Account {}

/// Shows why a command failed. It takes one line, unless it ends in the device's own account.
pub(crate) fn report(error: &anyhow::Error) {
    let (text, cause) = (format!("error: {error:#}"), error.root_cause());
    let has_lines = cause.is::<Account>()
        || cause.is::<xdna_backend::Error>()
        || cause.is::<xdna_driver::Error>();
    let account = if has_lines { cause.to_string() } else { String::new() };
    let further = &account[account.find('\n').unwrap_or(account.len())..];
    message(&text.strip_suffix(further).unwrap_or(&text));
    further.lines().skip(1).for_each(|line| message(&line));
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
        message(&format_args!("{prefix}{}", record.args()));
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
