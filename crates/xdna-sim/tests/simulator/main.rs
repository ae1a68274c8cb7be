//! The simulator, judged by hand-built designs, by measurements and by AMD's own programs.

mod calibration;
mod design;
mod dma;
mod vendor;
