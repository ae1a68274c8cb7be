//! What counts as a right result under each numerical contract.

use xdna_backend::Numerics;
use xdna_graph::Verdict;

/// Whether an output passes, and why or why not.
pub(crate) fn judge(verdict: &Verdict, numerics: Numerics) -> (bool, String) {
    if numerics == Numerics::Exact {
        return (verdict.passed, verdict.to_string());
    }
    let (error, tolerance) = (verdict.relative_l2, Verdict::L2_TOLERANCE);
    (
        error <= tolerance,
        format!("relative L2 error {error:.1e}, where {numerics} is allowed {tolerance}"),
    )
}
