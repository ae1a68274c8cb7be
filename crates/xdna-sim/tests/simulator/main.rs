//! The simulator, judged by hand-built designs, by measurements and by AMD's own programs.

mod calibration;
mod cores;
mod design;
mod dma;
mod faults;
mod keep_going;
mod loads;
mod mutation;
mod vendor;
