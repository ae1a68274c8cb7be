//! The device and the guest driver, through a real socket and vring, over a scripted accelerator.

mod chains;
mod commands;
mod compiler;
mod driver;
mod harness;
mod lifetime;
mod published;
mod scenarios;
mod scripted;
mod vectors;
