//! The proof that an artifact touches no host memory outside its buffers.
//!
//! The NPU can address the whole host process, and neither driver nor firmware checks anything. So
//! the verifier replays each command's writes, in time linear in their number, and keeps the
//! invariants that [`Rule`] lists. Shim descriptors are the only way to host memory, and the rules
//! leave the stream as their only writer, so core code needs no checking.
//!
//! It decodes addresses and words with tables of its own, and uses none of the encoders that
//! compilers build artifacts with.
//!
//! It does not prove that a command ends (the job timeout does that), that a core or memory tile's
//! descriptors are reused in order (they reach only the array), or that tile memory is written
//! before it is read (a guest's programs clear it as they end).

mod map;
mod replay;
mod routes;
mod shim;
mod sizes;
#[cfg(test)]
mod tests;

use std::fmt;

use crate::artifact::Artifact;
use replay::Replay;
pub(crate) use sizes::sizes;

/// An invariant of every artifact that is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// Sizes and counts are within the stated limits, and no command may outlast the job timeout.
    Limit,
    /// There is an output, inputs come before outputs, and no slot is empty.
    Slots,
    /// The only operations are writes, relocations, token waits and no-ops.
    Operation,
    /// Every word written is on the allow-list, with only allowed bits set.
    Register,
    /// The set-up holds no shim descriptor, shim task, relocation or wait.
    Setup,
    /// A shim descriptor is written whole, with the fixed bus attributes, no address and no unused step.
    ShimDescriptor,
    /// A shim descriptor's address comes from exactly one relocation, to a buffer that exists.
    Relocation,
    /// A task stays inside its buffer over all links, steps, wraps, iterations and repeats.
    Bounds,
    /// Only outputs and the scratch are written.
    ReadOnly,
    /// A task runs only descriptors that the set-up or its own command wrote.
    StaleDescriptor,
    /// A shim descriptor is not changed while a task may be running it.
    DescriptorInUse,
    /// No route ends at a control port, the only packet route is the token route, and a shim's
    /// south ports carry only DMA and tokens.
    Route,
    /// Routes, channel modes and the processor bus are set before anything starts.
    StaleState,
    /// Each token has a route and a wait, and each wait has a token.
    Token,
    /// A shim channel never has more than four unfinished tasks.
    QueueDepth,
    /// Every shim task has finished when its command ends.
    Unfinished,
}

/// Why an artifact was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the verifier refuses {place}: {problem} (rule {rule:?})")]
#[non_exhaustive]
pub struct Violation {
    /// The rule that it breaks.
    pub rule: Rule,
    /// The command, stage and operation.
    pub place: String,
    /// What is wrong.
    pub problem: String,
}

/// A violation whose place is not known yet.
struct Breach(Rule, String);

impl Breach {
    fn at(self, place: impl fmt::Display) -> Violation {
        Violation { rule: self.0, place: place.to_string(), problem: self.1 }
    }
}

type Checked<T = ()> = Result<T, Breach>;

macro_rules! ensure {
    ($condition:expr, $rule:ident, $($problem:tt)+) => {
        match $condition {
            true => (),
            false => return Err($crate::verify::Breach($crate::verify::Rule::$rule, format!($($problem)+))),
        }
    };
}
use ensure;

/// Verifies an artifact as it stands, for an array in any state.
///
/// A compiler's output passes only with the loader's additions: see [`crate::artifact::Executable::new`].
pub fn verify(artifact: &Artifact) -> Result<(), Violation> {
    sizes(artifact)?;
    let mut configured = Replay::new(artifact);
    for (index, op) in artifact.setup.iter().enumerate() {
        configured
            .apply(op)
            .map_err(|breach| breach.at(format_args!("the set-up, operation {index} (`{op}`)")))?;
    }
    configured.end_setup();
    for (number, command) in artifact.commands.iter().enumerate() {
        let mut replay = configured.clone();
        for stage in &command.stages {
            for (index, op) in stage.ops.iter().enumerate() {
                replay.apply(op).map_err(|breach| {
                    breach.at(format_args!(
                        "command {number}, stage {:?}, operation {index} (`{op}`)",
                        stage.name
                    ))
                })?;
            }
        }
        replay
            .end_command()
            .map_err(|breach| breach.at(format_args!("the end of command {number}")))?;
    }
    Ok(())
}
