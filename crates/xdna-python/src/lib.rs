//! `xdna_accel._native`: [`xdna_runtime::Model`] on plain bytes. `python/xdna_accel` adds NumPy.

mod language;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::create_exception;
use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;
use xdna_onnx::Dimension;
use xdna_runtime::{Array, Error, Options};

create_exception!(
    xdna_accel,
    ModelError,
    PyValueError,
    "The model cannot be run, or not with these shapes."
);
create_exception!(
    xdna_accel,
    DeviceError,
    PyRuntimeError,
    "The device cannot be opened, or a run failed on it."
);

const SIGNAL_PERIOD: Duration = Duration::from_millis(50);
/// As much as the command line's main thread has.
const COMPILER_STACK_BYTES: usize = 8 << 20;

fn raised(error: Error) -> PyErr {
    match error {
        Error::File(error) => error.into(),
        Error::Argument(reason) => PyValueError::new_err(reason),
        Error::Device(error) => DeviceError::new_err(error.to_string()),
        other => ModelError::new_err(other.to_string()),
    }
}

/// Compiling cannot be stopped, so it has a thread of its own, which Ctrl-C leaves to end alone.
fn in_background<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> PyResult<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    let thread =
        std::thread::Builder::new().name("xdna-compile".into()).stack_size(COMPILER_STACK_BYTES);
    thread.spawn(move || sender.send(work()))?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(SIGNAL_PERIOD) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("the compiler panicked"));
                }
            }
        }
    })
}

#[derive(FromPyObject)]
enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

#[derive(IntoPyObject)]
enum Size {
    Fixed(usize),
    Named(String),
}

/// A name, ONNX's code for the type, and the shape if the rank is known.
type Input = (String, i64, Option<Vec<Size>>);
/// ONNX's code for the type, the shape, and the elements.
type Output<'py> = (i64, Vec<usize>, Bound<'py, PyByteArray>);

#[pyclass(frozen, module = "xdna_accel._native")]
struct Model(Arc<xdna_runtime::Model>);

#[pyclass(frozen, module = "xdna_accel._native")]
struct Report(xdna_backend::Report);

fn arrays(inputs: &[(Vec<usize>, PyBackedBytes)]) -> Vec<Array<'_>> {
    inputs.iter().map(|(shape, bytes)| Array { shape, bytes }).collect()
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python,
        source: Source,
        settings: BTreeMap<String, String>,
        dims: BTreeMap<String, usize>,
    ) -> PyResult<Self> {
        let mut options = Options::default();
        options.dims = dims;
        settings.iter().try_for_each(|(name, value)| options.set(name, value)).map_err(raised)?;
        let model = in_background(py, move || match source {
            Source::Bytes(bytes) => {
                xdna_runtime::Model::read(bytes.to_vec(), None, options).map_err(raised)
            }
            Source::Path(path) => {
                xdna_runtime::Model::open(&path, options).map_err(|error| match error {
                    Error::File(error) => {
                        let words = error.kind().to_string();
                        PyOSError::new_err((error.raw_os_error(), words, path.into_os_string()))
                    }
                    Error::Model(reason) => {
                        ModelError::new_err(format!("{}: {reason}", path.display()))
                    }
                    other => raised(other),
                })
            }
        });
        Ok(Self(Arc::new(model?)))
    }

    fn inputs(&self) -> Vec<Input> {
        let each = self.0.inputs().iter().map(|input| {
            let size = |(axis, dimension): (usize, &Dimension)| match dimension {
                Dimension::Fixed(size) => Size::Fixed(*size),
                _ => Size::Named(input.name_of(axis).unwrap_or_default()),
            };
            let shape =
                input.shape.as_ref().map(|shape| shape.iter().enumerate().map(size).collect());
            (input.name.clone(), input.code, shape)
        });
        each.collect()
    }

    fn output_names(&self) -> Vec<String> {
        self.0.output_names().to_vec()
    }

    fn device(&self) -> &'static str {
        self.0.device()
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<(Vec<usize>, PyBackedBytes)>,
    ) -> PyResult<(Vec<Output<'py>>, Report)> {
        let inputs = Arc::new(inputs);
        let arrays = arrays(&inputs);
        let compiled = self.0.kept(&arrays).map_or_else(
            || {
                let (model, inputs) = (self.0.clone(), inputs.clone());
                in_background(py, move || model.compiled(&self::arrays(&inputs)).map_err(raised))
            },
            Ok,
        )?;
        let mut outputs: Vec<Vec<u8>> =
            compiled.outputs.iter().map(|port| vec![0; port.bytes()]).collect();
        let mut signal = Ok(());
        let report = py.detach(|| {
            let goes_on = || {
                signal = std::mem::replace(&mut signal, Ok(()))
                    .and_then(|()| Python::attach(|py| py.check_signals()));
                signal.is_ok()
            };
            compiled.run(
                &arrays,
                &mut Vec::from_iter(outputs.iter_mut().map(Vec::as_mut_slice)),
                goes_on,
            )
        });
        let report = signal.and(report.map_err(raised))?;
        let each = compiled.outputs.iter().zip(outputs);
        let outputs = each.map(|(port, bytes)| {
            (port.element as i64, port.shape.clone(), PyByteArray::new(py, &bytes))
        });
        Ok((outputs.collect(), Report(report)))
    }
}

#[pymethods]
impl Report {
    fn json(&self) -> String {
        self.0.to_json().to_string()
    }
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("ModelError", module.py().get_type::<ModelError>())?;
    module.add("DeviceError", module.py().get_type::<DeviceError>())?;
    module.add_class::<language::LanguageModel>()?;
    module.add_class::<language::Generation>()?;
    module.add_class::<Model>()?;
    module.add_class::<Report>()
}
