//! A model for one set of shapes.

use xdna_backend::{Report, Session, Slot};
use xdna_graph::{DType, Quoted};
use xdna_onnx::{Element, Port};

use crate::{Error, Result};

/// An input: its elements are row-major and little-endian.
#[derive(Clone, Copy, Debug)]
pub struct Array<'a> {
    /// Outermost first.
    pub shape: &'a [usize],
    /// Of the input's own type.
    pub bytes: &'a [u8],
}

/// TOSA's INT48 is bound as INT64.
fn port(slot: &Slot) -> Result<Port> {
    let element = match DType::ALL[slot.element as usize] {
        DType::Int48 => Some(Element::Int64),
        dtype => Element::of(dtype),
    };
    let refusal =
        || Error::Model(format!("{} is INT4, which only a session binds", Quoted(&slot.name)));
    let shape = slot.shape.iter().map(|&size| size as usize).collect();
    Ok(Port::new(&slot.name, element.ok_or_else(refusal)?, shape))
}

/// A model that is compiled and loaded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// In the model's order.
    pub inputs: Vec<Port>,
    /// In the model's order.
    pub outputs: Vec<Port>,
    /// For tensors that stay on the device. Its slots are the ports that have elements.
    pub session: Session,
}

impl Compiled {
    pub(crate) fn of(session: Session) -> Result<Self> {
        let [inputs, outputs] = [session.inputs(), session.outputs()]
            .map(|slots| slots.iter().map(port).collect::<Result<Vec<_>>>());
        Ok(Self { inputs: inputs?, outputs: outputs?, session })
    }

    pub(crate) fn check(&self, inputs: &[Array]) -> Result<()> {
        count("input", self.inputs.len(), inputs.len())?;
        match self.inputs.iter().zip(inputs).find(|(port, array)| port.shape != array.shape) {
            Some((Port { name, shape, .. }, array)) => Err(Error::Argument(format!(
                "input {}: the array has shape {:?}, not {shape:?}",
                Quoted(name),
                array.shape
            ))),
            None => Ok(()),
        }
    }

    /// Runs one submission, and fills `outputs`. It is given up if `goes_on` says no.
    pub fn run(
        &self,
        inputs: &[Array],
        outputs: &mut [&mut [u8]],
        goes_on: impl FnMut() -> bool,
    ) -> Result<Report> {
        self.check(inputs)?;
        count("output", self.outputs.len(), outputs.len())?;
        let mut run = self.session.start();
        let given = self.inputs.iter().zip(inputs).filter(|(port, _)| !port.is_empty());
        for (position, (_, array)) in given.enumerate() {
            run = run.input(position, array.bytes).map_err(failed)?;
        }
        let finished = run.finish_while(goes_on).map_err(failed)?;
        let wanted = self.outputs.iter().zip(outputs).filter(|(port, _)| !port.is_empty());
        for (position, (_, bytes)) in wanted.enumerate() {
            finished.read(position, bytes).map_err(failed)?;
        }
        Ok(finished.into_report())
    }
}

pub(crate) fn count(kind: &str, wanted: usize, given: usize) -> Result<()> {
    if wanted == given {
        Ok(())
    } else {
        Err(Error::Argument(format!("the model has {wanted} {kind}s, not {given}")))
    }
}

fn failed(error: xdna_backend::Error) -> Error {
    use virtio_accel_core::BackendError::{Incompatible, InvalidArgument};
    match error.code() {
        Incompatible | InvalidArgument => Error::Argument(error.to_string()),
        _ => Error::Device(error),
    }
}
