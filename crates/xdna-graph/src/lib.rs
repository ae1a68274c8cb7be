//! TOSA in, checked graph out.
