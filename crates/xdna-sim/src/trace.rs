//! The timeline, in the Trace Event format that Perfetto reads.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;

use serde_json::Value;

use crate::StageTime;
use crate::array::Unit;
use crate::timing::MICROSECOND;

/// The most spans that a timeline keeps: about 200 MB of JSON.
const MAX_SPANS: usize = 2_000_000;

/// What a unit did for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Run,
    /// From a core's `event 0` to its `event 1`.
    Kernel,
    LockWait(u8),
    StreamWait,
    Descriptor(u8),
    Configure,
    TokenWait,
    Token,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Span {
    unit: Unit,
    activity: Activity,
    cycles: Range<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Timeline {
    spans: Vec<Span>,
}

impl Timeline {
    /// Adds a span, and says whether there was room.
    pub(crate) fn push(&mut self, unit: Unit, activity: Activity, cycles: Range<u64>) -> bool {
        let room = self.spans.len() < MAX_SPANS;
        match self.spans.last_mut() {
            Some(last)
                if (last.unit, last.activity, last.cycles.end)
                    == (unit, activity, cycles.start) =>
            {
                last.cycles.end = cycles.end;
            }
            _ if room && !cycles.is_empty() => self.spans.push(Span { unit, activity, cycles }),
            _ => {}
        }
        room
    }

    pub(crate) fn append(&mut self, later: Self, delay: u64) {
        for Span { unit, activity, cycles } in later.spans {
            self.push(unit, activity, cycles.start + delay..cycles.end + delay);
        }
    }

    /// Writes a process for each column, with a thread for each core and channel that was active,
    /// and firmware's has a thread for the stages.
    pub(crate) fn write(&self, stages: &[StageTime], out: impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        // Kernels do not nest in a core's other spans, so they get a track of their own.
        let track = |span: &Span| (span.unit, span.activity == Activity::Kernel);
        let ids = |(unit, kernels): (Unit, bool)| {
            let process = if unit == Unit::FIRMWARE { 1 } else { unit.tile().column() + 2 };
            format!(r#""pid":{process},"tid":{}"#, 100 + 2 * unit.index() + usize::from(kernels))
        };
        write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
        let mut separator = "\n";
        for (unit, kernels) in self.spans.iter().map(track).collect::<BTreeSet<_>>() {
            let process = match unit {
                Unit::FIRMWARE => "simulated firmware".to_owned(),
                _ => format!("simulated column {}", unit.tile().column()),
            };
            let thread = format!("{unit}{}", if kernels { " kernels" } else { "" });
            for (key, name) in [("process_name", process), ("thread_name", thread)] {
                let ids = ids((unit, kernels));
                write!(out, r#"{separator}{{"ph":"M",{ids},"name":"{key}","#)?;
                write!(out, r#""args":{{"name":"{name}"}}}}"#)?;
                separator = ",\n";
            }
        }
        if !self.spans.is_empty() && !stages.is_empty() {
            let ids = r#""pid":1,"tid":99"#;
            write!(out, r#"{separator}{{"ph":"M",{ids},"name":"thread_name","#)?;
            write!(out, r#""args":{{"name":"layers"}}}}"#)?;
            for stage in stages {
                write_span(&mut out, ids, &stage.name, &stage.cycles)?;
            }
        }
        for span in &self.spans {
            let name = match span.activity {
                Activity::Run => "run".to_owned(),
                Activity::Kernel => "event 0 to 1".into(),
                Activity::LockWait(lock) => format!("wait for lock {lock}"),
                Activity::StreamWait => "wait for stream".into(),
                Activity::Descriptor(index) => format!("descriptor {index}"),
                Activity::Configure => "configure".into(),
                Activity::TokenWait => "wait for token".into(),
                Activity::Token => "take token".into(),
            };
            write_span(&mut out, &ids(track(span)), &name, &span.cycles)?;
        }
        writeln!(out, "\n]}}")?;
        out.flush()
    }
}

/// Writes an event that follows another.
fn write_span(out: &mut impl Write, ids: &str, name: &str, cycles: &Range<u64>) -> io::Result<()> {
    // Whole nanoseconds, so that spans which touch do not overlap by a rounding.
    let [start, end] = [cycles.start, cycles.end].map(|cycles| cycles * 1000 / MICROSECOND);
    let (ts, dur, name) = (start as f64 / 1e3, (end - start) as f64 / 1e3, Value::from(name));
    write!(out, ",\n{{\"ph\":\"X\",{ids},")?;
    write!(out, r#""name":{name},"ts":{ts},"dur":{dur},"#)?;
    write!(out, r#""args":{{"cycles":{}}}}}"#, cycles.end - cycles.start)
}
