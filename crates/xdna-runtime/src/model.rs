//! A model, and the shapes that it has been compiled for.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use xdna_array::artifact::{self, Artifact};
use xdna_backend::{CompileOptions, Runtime};
use xdna_graph::limits::MAX_FILE_BYTES;
use xdna_onnx::limits::MAX_SHAPE_INPUT_ELEMENTS;
use xdna_onnx::{Argument, Declared, Dimension};

use crate::compiled::count;
use crate::{Array, Compiled, Error, Options, Port, Result};

/// A model that any thread may run.
#[derive(Debug)]
pub struct Model {
    inputs: Vec<Declared>,
    output_names: Vec<String>,
    runtime: Arc<Runtime>,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Fixed(Arc<Compiled>),
    Dynamic(Box<Dynamic>),
}

#[derive(Debug)]
struct Dynamic {
    model: xdna_onnx::Model,
    shape_inputs: Vec<bool>,
    options: Options,
    runtime: Arc<Runtime>,
    /// The latest last.
    kept: Mutex<Vec<(Vec<Argument>, Arc<Compiled>)>>,
    /// Held while compiling, so that threads with the same new shapes compile once.
    compiling: Mutex<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn refused(error: impl ToString) -> Error {
    Error::Model(error.to_string())
}

fn is_compiled(file: &[u8]) -> bool {
    Artifact::recognise(file) || Artifact::recognise_xdnp(file)
}

impl Model {
    /// Reads an ONNX model, a TOSA graph or an artifact. It is compiled now if its shapes are known.
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        file.by_ref().take(64).read_to_end(&mut bytes)?;
        let limit =
            if is_compiled(&bytes) { artifact::MAX_FILE_BYTES } else { MAX_FILE_BYTES as u64 };
        // A pipe has no size, and is cut off just past the limit.
        let size = file.metadata()?.len();
        if size <= limit {
            file.take(limit).read_to_end(&mut bytes)?;
        }
        if size.max(bytes.len() as u64) > limit {
            return Err(refused(format_args!("the file is past the limit of {limit} bytes")));
        }
        Self::read(bytes, Some(path), options)
    }

    /// The same from a file's bytes. Only with its `path` can an ONNX model have external data.
    pub fn read(file: Vec<u8>, path: Option<&Path>, options: Options) -> Result<Self> {
        if xdna_onnx::Model::is_file(&file, path) {
            return Self::from_onnx(xdna_onnx::Model::read(file, path)?, options);
        }
        let misplaced = match is_compiled(&file) {
            _ if !options.dims.is_empty() => Some("only an ONNX model has dynamic dimensions"),
            true if options.compile != CompileOptions::default() => {
                Some("this is compiled already, and takes no compiler options")
            }
            _ => None,
        };
        misplaced.map_or(Ok(()), |reason| Err(Error::Argument(reason.into())))?;
        let runtime = options.device.open().map_err(Error::Device)?;
        let session = if is_compiled(&file) {
            runtime.load(&file)
        } else {
            runtime.compile(file, &options.compile)
        };
        Ok(Self::fixed(&runtime, Arc::new(Compiled::of(session.map_err(refused)?)?)))
    }

    /// The same from a model that has been read or built.
    pub fn from_onnx(model: xdna_onnx::Model, options: Options) -> Result<Self> {
        model
            .check_dimensions(&options.dims)
            .map_err(|error| Error::Argument(error.to_string()))?;
        let runtime = options.device.open().map_err(Error::Device)?;
        let (shapes, shape_inputs) = (model.shapes(&options.dims, &[]), model.shape_inputs());
        let (kept, compiling) = Default::default();
        let dynamic = Dynamic { model, shape_inputs, options, runtime, kept, compiling };
        if let Some(shapes) = shapes.ok().filter(|_| !dynamic.shape_inputs.contains(&true)) {
            let compiled =
                dynamic.compile(&Vec::from_iter(shapes.into_iter().map(Argument::from)))?;
            return Ok(Self::fixed(&dynamic.runtime, compiled));
        }
        dynamic.model.check()?;
        Ok(Self {
            inputs: dynamic.model.inputs.clone(),
            output_names: dynamic.model.body.outputs.clone(),
            runtime: dynamic.runtime.clone(),
            source: Source::Dynamic(Box::new(dynamic)),
        })
    }

    fn fixed(runtime: &Arc<Runtime>, compiled: Arc<Compiled>) -> Self {
        let declared = |port: &Port| {
            let shape = port.shape.iter().copied().map(Dimension::Fixed).collect();
            Declared::new(&port.name, port.element as i64, Some(shape))
        };
        Self {
            inputs: compiled.inputs.iter().map(declared).collect(),
            output_names: compiled.outputs.iter().map(|port| port.name.clone()).collect(),
            runtime: runtime.clone(),
            source: Source::Fixed(compiled),
        }
    }

    /// In the model's order. Each has a type that [`xdna_onnx::Element`] has.
    pub fn inputs(&self) -> &[Declared] {
        &self.inputs
    }

    /// In the model's order.
    pub fn output_names(&self) -> &[String] {
        &self.output_names
    }

    /// `"npu"`, `"sim"` or `"virtio"`.
    pub fn device(&self) -> &'static str {
        self.runtime.backend().device_name()
    }

    /// The only form of a model whose shapes were known when it was loaded.
    pub fn compiled_ahead(&self) -> Option<&Arc<Compiled>> {
        if let Source::Fixed(compiled) = &self.source { Some(compiled) } else { None }
    }

    /// The form for these inputs, if that needs no compiling.
    pub fn kept(&self, inputs: &[Array]) -> Option<Arc<Compiled>> {
        match &self.source {
            Source::Fixed(compiled) => Some(compiled.clone()),
            Source::Dynamic(dynamic) => dynamic.kept(inputs),
        }
    }

    /// The form for these inputs. Compiling it may push out the one that has gone unused the longest.
    pub fn compiled(&self, inputs: &[Array]) -> Result<Arc<Compiled>> {
        let dynamic = match &self.source {
            Source::Fixed(compiled) => return compiled.check(inputs).map(|()| compiled.clone()),
            Source::Dynamic(dynamic) => dynamic,
        };
        count("input", self.inputs.len(), inputs.len())?;
        if let Some(kept) = dynamic.kept(inputs) {
            return Ok(kept);
        }
        let shapes = Vec::from_iter(inputs.iter().map(|array| Some(array.shape)));
        dynamic
            .model
            .shapes(&dynamic.options.dims, &shapes)
            .map_err(|error| Error::Argument(error.to_string()))?;
        let _alone = lock(&dynamic.compiling);
        if let Some(kept) = dynamic.kept(inputs) {
            return Ok(kept);
        }
        let argument = |(shape, bytes): (&[usize], Option<&[u8]>)| Argument {
            shape: shape.into(),
            bytes: bytes.map(Vec::from),
        };
        let arguments: Vec<Argument> = dynamic.deciding(inputs).map(argument).collect();
        let compiled = dynamic.compile(&arguments)?;
        let mut kept = lock(&dynamic.kept);
        kept.push((arguments, compiled.clone()));
        if kept.len() > dynamic.options.max_shapes {
            kept.remove(0);
        }
        Ok(compiled)
    }
}

impl Dynamic {
    /// All of each input that compiling depends on.
    fn deciding<'a>(
        &self,
        inputs: &[Array<'a>],
    ) -> impl Iterator<Item = (&'a [usize], Option<&'a [u8]>)> {
        inputs.iter().zip(&self.shape_inputs).map(|(array, &decides)| {
            let is_short = array.shape.len() <= 1
                && array.shape.iter().sum::<usize>() <= MAX_SHAPE_INPUT_ELEMENTS;
            (array.shape, (decides && is_short).then_some(array.bytes))
        })
    }

    fn kept(&self, inputs: &[Array]) -> Option<Arc<Compiled>> {
        let mut kept = lock(&self.kept);
        let is_same = |arguments: &[Argument]| {
            arguments
                .iter()
                .map(|one| (&one.shape[..], one.bytes.as_deref()))
                .eq(self.deciding(inputs))
        };
        let at = kept.iter().position(|(arguments, _)| is_same(arguments))?;
        kept[at..].rotate_left(1);
        kept.last().map(|(_, compiled)| compiled.clone())
    }

    fn compile(&self, arguments: &[Argument]) -> Result<Arc<Compiled>> {
        let imported = self.model.import(arguments)?;
        let (inputs, outputs) = (imported.inputs, imported.outputs);
        let session =
            self.runtime.compile_graph(imported.graph, &self.options.compile).map_err(refused)?;
        Ok(Arc::new(Compiled { inputs, outputs, session }))
    }
}
