//! Why a program did not compile.

/// Why a program did not compile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// MLIR refused the text, or an option is out of range.
    #[error("invalid program: {0}")]
    Invalid(String),
    /// The MLIR is valid, but outside the subset of `docs/contributing/kernels.md`.
    #[error("line {line}: cannot compile `{operation}`: {reason}")]
    Unsupported {
        /// Its line in the text, or 0 if MLIR made it.
        line: u32,
        /// The name of the operation.
        operation: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The code does not fit program memory.
    #[error("the program takes {bytes} bytes, and a core holds {}", xdna_isa::PROGRAM_BYTES)]
    TooLarge {
        /// Its size.
        bytes: usize,
    },
    /// The spilled values do not fit the stack.
    #[error("the program needs {needed} bytes of stack, and has {available}")]
    Stack {
        /// What the program needs.
        needed: u32,
        /// What the options give, or what an instruction can reach if that is less.
        available: u32,
    },
    /// A fault of the compiler, caught before any code left it.
    #[error("internal error in the core compiler: {0}")]
    Internal(String),
}
