//! The messages of `onnx.proto`, by their field numbers.

mod external;
mod tensor;
mod wire;

use std::cell::Cell;
use std::collections::HashSet;
use std::path::Path;

use external::Folder;
use wire::{Field, Wire, damaged};
use xdna_graph::limits::{MAX_CONSTANT_BYTES, MAX_FILE_BYTES};
use xdna_graph::{Bytes, Quoted};

use crate::error::{Result, refusal, require};
use crate::limits::{MAX_LIST, MAX_NESTING};
use crate::model::Function;
use crate::{Attribute, Body, Declared, Dimension, Model, Node};

impl Model {
    /// Whether to read a file as ONNX. Protobuf has no mark, but writers start with the IR version.
    /// A file that is named as a model may start with any other field.
    pub fn is_file(file: &[u8], path: Option<&Path>) -> bool {
        let is_named =
            path.and_then(Path::extension).is_some_and(|end| end.eq_ignore_ascii_case("onnx"));
        let is_field = |key| matches!(key, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42);
        match *file {
            _ if file.get(4..8) == Some(b"TOSA") => false,
            [0x08, 0..=0x20, next, ..] if is_field(next) => true,
            [first, ..] => is_named && (first == 0x08 || is_field(first)),
            [] => is_named,
        }
    }

    /// Reads a model. External data needs the file's `path`, and comes only from its folder.
    pub fn read(file: impl Into<Bytes>, path: Option<&Path>) -> Result<Self> {
        let file = file.into();
        require!(
            file.len() <= MAX_FILE_BYTES,
            "the model takes {} bytes, past the limit of {MAX_FILE_BYTES}",
            file.len()
        );
        let reader = Reader { wire: Wire::default(), folder: Folder::of(path), held: Cell::new(0) };
        let mut model = reader.model(&Field::Delimited(file))?;
        model.external_files = reader.folder.into_files();
        Ok(model)
    }
}

struct Reader<'a> {
    wire: Wire,
    folder: Folder<'a>,
    /// The bytes of constants and lists so far.
    held: Cell<usize>,
}

impl Reader<'_> {
    fn hold(&self, bytes: usize) -> Result<()> {
        self.held.set(self.held.get().saturating_add(bytes));
        require!(
            self.held.get() <= MAX_CONSTANT_BYTES,
            "the constants are past the limit of {MAX_CONSTANT_BYTES} bytes; split the model"
        );
        Ok(())
    }

    fn model(&self, message: &Field) -> Result<Model> {
        let (mut model, mut graph, mut has_opset) = (Model::default(), None, false);
        self.wire.fields(message, |number, field| {
            match number {
                7 => graph = Some(field),
                8 => {
                    has_opset = true;
                    if matches!(&self.text(&field, 1)?[..], "" | "ai.onnx") {
                        model.opset = self.wire.find(&field, 2)?.map_or(Ok(0), |v| v.int())?;
                    }
                }
                25 => model.functions.push(self.function(&field)?),
                _ => {}
            }
            Ok(())
        })?;
        (model.inputs, model.body) =
            self.graph(&graph.ok_or_else(|| damaged("it has no graph"))?, 0)?;
        if has_opset { Ok(model) } else { Err(damaged("it names no opset")) }
    }

    fn text(&self, message: &Field, number: u64) -> Result<String> {
        self.wire.find(message, number)?.map_or(Ok(String::new()), |field| field.text())
    }

    fn graph(&self, message: &Field, depth: usize) -> Result<(Vec<Declared>, Body)> {
        require!(depth <= MAX_NESTING, "graphs are nested over {MAX_NESTING} deep");
        let (mut inputs, mut body) = (Vec::new(), Body::default());
        self.wire.fields(message, |number, field| {
            match number {
                1 => body.nodes.push(self.node(&field, depth)?),
                5 => {
                    let name = self.text(&field, 8)?;
                    let place = |error: crate::Error| error.within(Quoted(&name));
                    let constant = self.tensor(&field).map_err(place)?;
                    body.constants.push((name, constant));
                }
                11 => inputs.push(self.declared(&field)?),
                12 => body.outputs.push(self.text(&field, 1)?),
                15 => {
                    return Err(refusal!("sparse initializers are not supported; make them dense"));
                }
                _ => {}
            }
            Ok(())
        })?;
        let constants: HashSet<_> = body.constants.iter().map(|(name, _)| name).collect();
        inputs.retain(|input| !constants.contains(&input.name));
        Ok((inputs, body))
    }

    fn declared(&self, message: &Field) -> Result<Declared> {
        let mut declared = Declared { name: self.text(message, 1)?, ..Declared::default() };
        let Some(kind) = self.wire.find(message, 2)? else { return Ok(declared) };
        let Some(tensor) = self.wire.find(&kind, 1)? else { return Ok(declared) };
        declared.code = self.wire.find(&tensor, 1)?.map_or(Ok(0), |code| code.int())?;
        let Some(shape) = self.wire.find(&tensor, 2)? else { return Ok(declared) };
        let dimensions = declared.shape.insert(Vec::new());
        self.wire.fields(&shape, |_, axis| {
            let size = self.wire.find(&axis, 1)?.map_or(Ok(-1), |size| size.int())?;
            dimensions.push(match (usize::try_from(size), self.text(&axis, 2)?) {
                (Ok(size), _) => Dimension::Fixed(size),
                (_, name) if name.is_empty() => Dimension::Open,
                (_, name) => Dimension::Named(name),
            });
            Ok(())
        })?;
        Ok(declared)
    }

    fn node(&self, message: &Field, depth: usize) -> Result<Node> {
        let (mut node, mut op, mut domain) = (Node::default(), String::new(), String::new());
        self.wire.fields(message, |number, field| {
            match number {
                1 => node.inputs.push(field.text()?),
                2 => node.outputs.push(field.text()?),
                4 => op = field.text()?,
                5 => node.attributes.push(self.attribute(&field, depth)?),
                7 => domain = field.text()?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(Node { op: Node::new(&domain, &op).op, ..node })
    }

    fn attribute(&self, message: &Field, depth: usize) -> Result<(String, Attribute)> {
        let (mut name, mut kind, mut single) = (String::new(), 0, None);
        let (mut floats, mut ints, mut texts) = (Vec::new(), Vec::new(), Vec::new());
        let float = |bytes: &[u8; 4]| f32::from_le_bytes(*bytes);
        self.wire.fields(message, |number, field| {
            let fits = |count: usize, bytes: usize| {
                require!(count <= MAX_LIST, "an attribute has over {MAX_LIST} numbers");
                self.hold(bytes)
            };
            match number {
                1 => name = field.text()?,
                2 => single = field.bytes()?.first_chunk().map(float).map(Attribute::Float),
                3 => single = Some(Attribute::Int(field.int()?)),
                4 => single = Some(field.text().map_or(Attribute::Other, Attribute::Text)),
                5 => single = Some(Attribute::Tensor(self.tensor(&field)?)),
                6 => single = Some(Attribute::Graph(self.graph(&field, depth + 1)?.1.into())),
                7 => {
                    let bytes = field.bytes()?;
                    fits(floats.len() + bytes.len() / 4, bytes.len())?;
                    floats.extend(bytes.as_chunks().0.iter().map(float));
                }
                8 => field.ints(|int| {
                    ints.push(int);
                    fits(ints.len(), 8)
                })?,
                9 => texts.push(field.text().unwrap_or_default()),
                20 => kind = field.int()?,
                21 => single = Some(Attribute::Reference(field.text()?)),
                _ => {}
            }
            Ok(())
        })?;
        // A writer may leave out a field that has its default value.
        let attribute = match (single, kind) {
            (Some(single), _) => single,
            (None, 1) => Attribute::Float(0.0),
            (None, 2) => Attribute::Int(0),
            (None, 3) => Attribute::Text(String::new()),
            (None, 6) => Attribute::Floats(floats.into()),
            (None, 7) => Attribute::Ints(ints.into()),
            (None, 8) => Attribute::Texts(texts.into()),
            _ => Attribute::Other,
        };
        Ok((name, attribute))
    }

    fn function(&self, message: &Field) -> Result<Function> {
        let op = Node::new(&self.text(message, 10)?, &self.text(message, 1)?).op;
        let mut function = Function { op, ..Function::default() };
        self.wire.fields(message, |number, field| {
            match number {
                4 => function.inputs.push(field.text()?),
                5 => function.body.outputs.push(field.text()?),
                7 => function.body.nodes.push(self.node(&field, 1)?),
                11 => function.defaults.push(self.attribute(&field, 1)?),
                13 => {
                    require!(
                        field.text()?.is_empty(),
                        "overloaded functions are not supported; inline them"
                    );
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(function)
    }
}
