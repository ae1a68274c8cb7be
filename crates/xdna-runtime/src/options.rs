//! What a model is loaded with.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use xdna_backend::{Backend, CompileOptions, Numerics, Runtime, SimulatorOptions};

use crate::{Error, Result};

/// What to run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The NPU or else a virtio device, if there is one, even if it cannot be used; or else the simulator.
    #[default]
    Auto,
    /// The NPU.
    Npu,
    /// The simulator.
    Simulator,
    /// In a virtual machine, the device that its host serves.
    Virtio,
}

/// How to load a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What to run on.
    pub device: Device,
    /// An artifact takes only the defaults.
    pub compile: CompileOptions,
    /// Sizes for an ONNX model's dynamic dimensions, by name.
    pub dims: BTreeMap<String, usize>,
    /// How many sets of shapes stay compiled, each with its own copy of the weights. It is 4.
    pub max_shapes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            device: Device::Auto,
            compile: CompileOptions::default(),
            dims: BTreeMap::new(),
            max_shapes: 4,
        }
    }
}

impl Options {
    /// The names that [`Options::set`] takes.
    pub const NAMES: &[&str] = &["device", "numerics", "columns", "conservative", "max_shapes"];

    /// Sets an option from text, in the command line's words. A flag is `0` or `1`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let wrong =
            |wanted: &str| Err(Error::Argument(format!("{name} is {value:?}, not {wanted}")));
        match (name, value, value.parse::<usize>()) {
            ("device", "auto", _) => self.device = Device::Auto,
            ("device", "npu", _) => self.device = Device::Npu,
            ("device", "sim", _) => self.device = Device::Simulator,
            ("device", "virtio", _) => self.device = Device::Virtio,
            ("device", ..) => return wrong("\"auto\", \"npu\", \"sim\" or \"virtio\""),
            ("numerics", "exact", _) => self.compile.numerics = Numerics::Exact,
            ("numerics", "bf16", _) => self.compile.numerics = Numerics::Bf16,
            ("numerics", "block-float", _) => self.compile.numerics = Numerics::BlockFloat,
            ("numerics", ..) => return wrong("\"exact\", \"bf16\" or \"block-float\""),
            ("columns", _, Ok(columns @ 1..=8)) => self.compile.columns = columns as u8,
            ("columns", ..) => return wrong("from 1 to 8"),
            ("conservative", _, Ok(flag @ 0..=1)) => self.compile.conservative = flag == 1,
            ("conservative", ..) => return wrong("0 or 1"),
            ("max_shapes", _, Ok(count @ 1..)) => self.max_shapes = count,
            ("max_shapes", ..) => return wrong("1 or more"),
            _ => return Err(Error::Argument(format!("there is no option {name:?}"))),
        }
        Ok(())
    }
}

impl Device {
    /// A process's models share a real device, which has few contexts. Each has its own simulator.
    pub fn open(self) -> std::result::Result<Arc<Runtime>, xdna_backend::Error> {
        static SHARED: [Mutex<Weak<Runtime>>; 2] = [const { Mutex::new(Weak::new()) }; 2];
        let is_virtio = match self {
            Self::Npu => false,
            Self::Auto if Backend::has_npu() => false,
            Self::Virtio => true,
            Self::Auto if Backend::has_virtio() => true,
            _ => {
                return Runtime::new(Backend::simulator(SimulatorOptions::default())?)
                    .map(Arc::new);
            }
        };
        let mut shared =
            SHARED[usize::from(is_virtio)].lock().unwrap_or_else(PoisonError::into_inner);
        let runtime = match shared.upgrade() {
            Some(runtime) => runtime,
            None => {
                Arc::new(Runtime::new(if is_virtio { Backend::virtio() } else { Backend::npu() }?)?)
            }
        };
        *shared = Arc::downgrade(&runtime);
        Ok(runtime)
    }
}
