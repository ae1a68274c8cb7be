//! [`xdna_llm`] for `python/xdna_accel/_language.py`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use xdna_llm::{Checkpoint, Cost, Error, Message, Options, Sampler, Tokenizer};

use crate::{DeviceError, ModelError, in_background};

fn raised(error: impl Into<Error>) -> PyErr {
    match error.into() {
        Error::Device(error) => DeviceError::new_err(error.to_string()),
        Error::Model(reason) => ModelError::new_err(reason),
        other => PyValueError::new_err(other.to_string()),
    }
}

fn wrong(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Shared {
    model: Mutex<xdna_llm::LanguageModel>,
    /// Without one, the model still runs from token ids.
    tokenizer: Result<Tokenizer, String>,
    /// While this lives, other models share its device.
    _runtime: Arc<xdna_backend::Runtime>,
}

impl Shared {
    fn tokenizer(&self) -> PyResult<&Tokenizer> {
        self.tokenizer.as_ref().map_err(|reason| ModelError::new_err(reason.clone()))
    }

    /// Any run may have to compile first. After Ctrl-C, `work` is told not to go on.
    fn run<T: Send + 'static>(
        self: &Arc<Self>,
        py: Python,
        work: impl FnOnce(&mut xdna_llm::LanguageModel, &mut dyn FnMut() -> bool) -> PyResult<T>
        + Send
        + 'static,
    ) -> PyResult<T> {
        let (shared, is_wanted) = (self.clone(), Arc::new(AtomicBool::new(true)));
        let asked = is_wanted.clone();
        let result = in_background(py, move || {
            work(&mut lock(&shared.model), &mut || asked.load(Ordering::Relaxed))
        });
        is_wanted.store(false, Ordering::Relaxed);
        result
    }
}

#[pyclass(frozen, module = "xdna_accel._native")]
pub(crate) struct LanguageModel(Arc<Shared>);

#[pyclass(frozen, module = "xdna_accel._native")]
pub(crate) struct Generation(Arc<Shared>, Arc<Mutex<xdna_llm::Generation>>);

#[pymethods]
impl LanguageModel {
    #[new]
    fn new(
        py: Python,
        path: PathBuf,
        settings: BTreeMap<String, String>,
        quantize: Option<String>,
        context: Option<usize>,
    ) -> PyResult<Self> {
        let (mut common, mut options) = (xdna_runtime::Options::default(), Options::default());
        settings
            .iter()
            .try_for_each(|(name, value)| common.set(name, value))
            .map_err(crate::raised)?;
        options.quantize = quantize.map(|name| name.parse()).transpose().map_err(wrong)?;
        (options.numerics, options.context) = (common.compile.numerics, context);
        in_background(py, move || {
            let checkpoint = Checkpoint::open(&path).map_err(raised)?;
            let runtime = common.device.open().map_err(raised)?;
            let model = xdna_llm::LanguageModel::load((*runtime).clone(), &checkpoint, &options)
                .map_err(raised)?;
            let tokenizer = checkpoint.tokenizer().map_err(|error| error.to_string());
            Ok(Self(Arc::new(Shared { model: Mutex::new(model), tokenizer, _runtime: runtime })))
        })
    }

    fn encode(&self, py: Python, text: &str) -> PyResult<Vec<u32>> {
        py.detach(|| self.0.tokenizer()?.encode(text).map_err(wrong))
    }

    fn encode_chat(&self, py: Python, messages: Vec<(String, String)>) -> PyResult<Vec<u32>> {
        let messages =
            Vec::from_iter(messages.into_iter().map(|(role, content)| Message { role, content }));
        py.detach(|| self.0.tokenizer()?.chat(&messages).map_err(wrong))
    }

    fn generate(
        &self,
        py: Python,
        prompt: Vec<u32>,
        max_tokens: Option<usize>,
        temperature: f32,
        top_p: f32,
        seed: u64,
    ) -> PyResult<Generation> {
        let (sampler, shared) =
            (Sampler::new(temperature, top_p, seed).map_err(wrong)?, self.0.clone());
        self.0.run(py, move |model, _| {
            let generation =
                xdna_llm::Generation::new(model, shared.tokenizer()?, prompt, sampler, max_tokens)
                    .map_err(raised)?;
            Ok(Generation(shared, Arc::new(Mutex::new(generation))))
        })
    }

    /// As FP32: after the last token, or after each.
    fn logits<'py>(
        &self,
        py: Python<'py>,
        tokens: Vec<u32>,
        all: bool,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let bytes = self.0.run(py, move |model, goes_on| {
            let run = if all {
                xdna_llm::LanguageModel::all_logits
            } else {
                xdna_llm::LanguageModel::next_logits
            };
            let logits = run(model, &tokens, &mut Cost::default(), goes_on).map_err(raised)?;
            Ok(Vec::from_iter(logits.into_iter().flat_map(f32::to_le_bytes)))
        })?;
        Ok(PyByteArray::new(py, &bytes))
    }
}

#[pymethods]
impl Generation {
    fn next(&self, py: Python) -> PyResult<Option<String>> {
        let generation = self.1.clone();
        self.0.run(py, move |model, goes_on| lock(&generation).next(model, goes_on).map_err(raised))
    }

    fn report(&self, py: Python) -> String {
        py.detach(|| lock(&self.1).report().to_string())
    }
}
