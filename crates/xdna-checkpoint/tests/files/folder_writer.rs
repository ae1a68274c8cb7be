//! Edits a copy of the seeded model.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use xdna_checkpoint::{Architecture, Checkpoint, Error, seeded};

/// Each tensor's type, shape and data.
pub type Tensors = BTreeMap<String, (String, Vec<usize>, Vec<u8>)>;

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new(architecture: Architecture) -> Self {
        let folder = tempfile::tempdir().unwrap();
        seeded::write(folder.path(), architecture, 1).unwrap();
        Self(folder)
    }

    pub fn llama() -> Self {
        Self::new(Architecture::Llama)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn open(&self) -> Result<Checkpoint, Error> {
        Checkpoint::open(self.0.path())
    }

    pub fn file(self, name: &str, text: impl ToString) -> Self {
        fs::write(self.path(name), text.to_string()).unwrap();
        self
    }

    pub fn without(self, name: &str) -> Self {
        fs::remove_file(self.path(name)).unwrap();
        self
    }

    pub fn edit(self, name: &str, edit: impl FnOnce(&mut Value)) -> Self {
        let mut json = serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap();
        edit(&mut json);
        self.file(name, json)
    }

    pub fn config(self, changes: Value) -> Self {
        let changes = changes.as_object().unwrap().clone();
        self.edit("config.json", |json| json.as_object_mut().unwrap().extend(changes))
    }

    pub fn tensors(&self) -> Tensors {
        let bytes = fs::read(self.path("model.safetensors")).unwrap();
        let (len, rest) = bytes.split_first_chunk().unwrap();
        let (header, data) = rest.split_at(u64::from_le_bytes(*len) as usize);
        let header: BTreeMap<String, Value> = serde_json::from_slice(header).unwrap();
        let tensor = |(name, entry): (String, Value)| {
            let fields = json!([entry["dtype"], entry["shape"], entry["data_offsets"]]);
            let (dtype, shape, [start, end]): (_, _, [usize; 2]) =
                serde_json::from_value(fields).unwrap();
            (name, (dtype, shape, data[start..end].to_vec()))
        };
        header.into_iter().map(tensor).collect()
    }

    pub fn safetensors(self, name: &str, tensors: &Tensors) -> Self {
        let (mut header, mut data) = (json!({}), Vec::new());
        for (name, (dtype, shape, bytes)) in tensors {
            let offsets = [data.len(), data.len() + bytes.len()];
            header[name] = json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets });
            data.extend_from_slice(bytes);
        }
        let header = header.to_string();
        let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn tensor(self, name: &str, dtype: &str, shape: &[usize], data: Vec<u8>) -> Self {
        let mut tensors = self.tensors();
        tensors.insert(name.into(), (dtype.into(), shape.into(), data));
        self.safetensors("model.safetensors", &tensors)
    }

    pub fn floats(self, name: &str, shape: &[usize], values: &[f32]) -> Self {
        self.tensor(name, "F32", shape, values.iter().flat_map(|v| v.to_le_bytes()).collect())
    }
}
