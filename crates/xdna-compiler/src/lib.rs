//! Graph in, XDNA2 artifact out.
