//! The file to run, and the tensors that it binds. The wire has no way to ask the host for them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use xdna_array::artifact::{Artifact, Role};
use xdna_graph::{Bytes, DType, Graph, Quoted, TensorId, Value, limits, npy};
use xdna_guest::Image;

pub(crate) struct Port {
    name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Port {
    pub fn bytes(&self) -> u64 {
        let size = self.dtype.size() as u64;
        let bytes =
            self.shape.iter().fold(size, |bytes, &extent| bytes.saturating_mul(extent as u64));
        if self.dtype == DType::Int4 { bytes.div_ceil(2) } else { bytes }
    }
}

pub(crate) struct Program {
    path: PathBuf,
    bytes: Bytes,
    /// Known for an artifact, and not for a graph.
    resident_bytes: Option<u64>,
    inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Program {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = xdna_io::read(path, limits::MAX_FILE_BYTES)?;
        Self::parse(path, bytes.into()).with_context(|| path.display().to_string())
    }

    fn parse(path: &Path, bytes: Bytes) -> Result<Self> {
        let (resident_bytes, [inputs, outputs]) = if Artifact::recognise(&bytes) {
            let artifact = Artifact::parse(&bytes)?;
            let ports = |role| {
                Vec::from_iter(artifact.slots_for(role).map(|slot| Port {
                    name: slot.name.clone(),
                    dtype: DType::ALL[slot.element as usize],
                    shape: slot.shape.iter().map(|&extent| extent as usize).collect(),
                }))
            };
            (Some(artifact.resident_bytes()), [Role::Input, Role::Output].map(ports))
        } else {
            let graph = Graph::from_tosa(bytes.clone())?;
            let ports = |ids: &[TensorId]| {
                Vec::from_iter(ids.iter().map(|&id| &graph[id]).map(|tensor| Port {
                    name: tensor.name.clone(),
                    dtype: tensor.dtype,
                    shape: tensor.shape.clone(),
                }))
            };
            (None, [graph.inputs(), graph.outputs()].map(ports))
        };
        Ok(Self { path: path.into(), bytes, resident_bytes, inputs, outputs })
    }

    pub fn image(&self) -> Image<'_> {
        let Some(resident_bytes) = self.resident_bytes else { return Image::tosa(&self.bytes) };
        let mut image = Image::artifact(&self.bytes);
        image.resident_bytes = resident_bytes.try_into().ok();
        image
    }

    pub fn refused(&self, error: xdna_guest::Error) -> anyhow::Error {
        let remedy = match error {
            xdna_guest::Error::TooLarge { .. } => {
                "; split it with `xdna-accel compile --weights weights.npy`, and give that file \
                 as the last input"
            }
            _ => "",
        };
        anyhow!("cannot load {}: {error}{remedy}", self.path.display())
    }

    pub fn read_inputs(&self, paths: &[PathBuf], convert: bool) -> Result<Vec<Value>> {
        let names = Vec::from_iter(self.inputs.iter().map(|port| Quoted(&port.name).to_string()));
        let (program, wanted, given) = (self.path.display(), names.join(", "), paths.len());
        ensure!(given == names.len(), "{program} takes the inputs [{wanted}]; {given} given");
        let parse = |file: Vec<u8>, Port { name, dtype, shape }: &Port| {
            let value =
                if convert { npy::read_converting(file, *dtype) } else { npy::read(file, *dtype) }?;
            let found = value.shape();
            ensure!(found == shape, "its shape is {found:?}, and {} is {shape:?}", Quoted(name));
            Ok(value)
        };
        let inputs = paths.iter().zip(&self.inputs).map(|(path, port)| {
            // The widest element that can be converted has eight bytes.
            let limit = port.bytes().saturating_mul(8).saturating_add(1 << 20);
            parse(xdna_io::read(path, limit as usize)?, port)
                .with_context(|| path.display().to_string())
        });
        inputs.collect()
    }
}
