//! From a user's ONNX file to a graph.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use xdna_onnx::{Argument, Element, Model};

use crate::program::{CompileArgs, GraphFile};
use crate::terminal::counted;

/// The value of `--dim`.
pub(crate) fn parse_dimension(text: &str) -> Result<(String, usize)> {
    let (name, size) = text.rsplit_once('=').context("write it as NAME=N")?;
    Ok((name.into(), size.parse().context("its size is not a whole number")?))
}

pub(crate) struct ModelFile<'a> {
    path: &'a Path,
    pub(crate) model: Model,
    read_seconds: f64,
}

impl<'a> ModelFile<'a> {
    pub(crate) fn read(path: &'a Path, file: Vec<u8>, args: &CompileArgs) -> Result<Self> {
        ensure!(
            args.function.is_none(),
            "{}: an ONNX model has one graph; leave --function out",
            path.display()
        );
        let start = Instant::now();
        let model = Model::read(file, Some(path)).map_err(|error| listed(path, &error))?;
        Ok(Self { path, model, read_seconds: start.elapsed().as_secs_f64() })
    }

    /// `given` has the shapes of the inputs that are at hand.
    pub(crate) fn import(
        self,
        args: &CompileArgs,
        given: &[Option<&[usize]>],
    ) -> Result<GraphFile<'a>> {
        let (Self { path, model, read_seconds }, start) = (self, Instant::now());
        // A model that no size would help is told so first.
        let shapes = model
            .shapes(&args.dims.iter().cloned().collect(), given)
            .or_else(|error| model.check().and(Err(error)));
        let imported = shapes.and_then(|shapes| {
            model.import(&Vec::from_iter(shapes.into_iter().map(Argument::from)))
        });
        let imported = imported.map_err(|error| listed(path, &error))?;
        let ports = imported.inputs.iter().chain(&imported.outputs).filter(|port| !port.is_empty());
        let ids = imported.graph.inputs().iter().chain(imported.graph.outputs());
        let unsigned = ports
            .zip(ids)
            .filter(|(port, _)| port.element == Element::Uint8)
            .map(|(_, &id)| id)
            .collect();
        let parse_seconds = read_seconds + start.elapsed().as_secs_f64();
        Ok(GraphFile {
            path,
            graph: imported.graph,
            external_files: model.external_files,
            unsigned,
            parse_seconds,
        })
    }
}

/// An error is one line, so several reasons get a line each before it.
fn listed(path: &Path, error: &xdna_onnx::Error) -> anyhow::Error {
    let reasons: Vec<String> = error.reasons().collect();
    if let [only] = &reasons[..] {
        return anyhow!("{}: {only}", path.display());
    }
    reasons.iter().for_each(|reason| log::error!("{reason}"));
    anyhow!("{} does not run, for those {}", path.display(), counted(reasons.len(), "reason"))
}
