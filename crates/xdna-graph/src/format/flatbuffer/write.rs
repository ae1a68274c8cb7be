//! Writes statements as a TOSA 1.0.0 flatbuffer.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};
use virtio_accel_tosa as tosa;

use super::{IDENTIFIER, directory_entry, dtype_code, field};
use crate::DType;
use crate::format::source::{
    Attribute, Declaration, Element, Kind, Source, Statement, attributes_of,
};

type Offset = WIPOffset<UnionWIPOffset>;

/// What a table stores in a field.
#[derive(Clone, Copy)]
enum Field {
    Byte(u8),
    Word(u32),
    Offset(Offset),
}

pub(in crate::format) fn write(source: &Source) -> Vec<u8> {
    // A builder that has to grow doubles, which a file of weights cannot afford.
    const RECORD_BYTES: usize = 512;
    let bytes = |each: &Declaration| each.data.len() + each.name.len() + RECORD_BYTES;
    let capacity = source.declarations.iter().map(bytes).sum::<usize>();
    let capacity = capacity.min(flatbuffers::FLATBUFFERS_MAX_BUFFER_SIZE);
    let mut writer =
        Writer { builder: FlatBufferBuilder::with_capacity(capacity), names: Vec::new() };
    let (mut tensors, mut shapes) = (Vec::new(), Vec::new());
    for declaration in &source.declarations {
        let list = if declaration.element == Element::Shape { &mut shapes } else { &mut tensors };
        list.push(writer.declaration(declaration));
    }
    let operators: Vec<_> = source.statements.iter().map(|each| writer.statement(each)).collect();
    let main = Field::Offset(writer.builder.create_string("main").as_union_value());
    let block = [
        (field::NAME, main),
        (field::BLOCK_OPERATORS, writer.list(&operators)),
        (field::BLOCK_TENSORS, writer.list(&tensors)),
        (field::BLOCK_INPUTS, writer.names(&source.inputs)),
        (field::BLOCK_OUTPUTS, writer.names(&source.outputs)),
        (field::BLOCK_SHAPES, writer.list(&shapes)),
    ];
    let block = writer.table(&block);
    let blocks = writer.list(&[block]);
    let region = writer.table(&[(field::NAME, main), (field::REGION_BLOCKS, blocks)]);
    let regions = writer.list(&[region]);
    let version = writer.table(&[
        (field::VERSION_MAJOR, Field::Word(1)),
        (field::VERSION_MINOR, Field::Word(0)),
        (field::VERSION_PATCH, Field::Word(0)),
        (field::VERSION_DRAFT, Field::Byte(0)),
    ]);
    let root = writer
        .table(&[(field::GRAPH_VERSION, Field::Offset(version)), (field::GRAPH_REGIONS, regions)]);
    writer.builder.finish(root, Some(IDENTIFIER));
    let (mut file, start) = writer.builder.collapse();
    file.drain(..start);
    file
}

struct Writer {
    builder: FlatBufferBuilder<'static>,
    /// The name of each declaration written so far.
    names: Vec<Offset>,
}

impl Writer {
    fn table(&mut self, fields: &[(u16, Field)]) -> Offset {
        let start = self.builder.start_table();
        for &(field, value) in fields {
            let entry = directory_entry(field);
            match value {
                Field::Byte(byte) => self.builder.push_slot_always(entry, byte),
                Field::Word(word) => self.builder.push_slot_always(entry, word),
                Field::Offset(offset) => self.builder.push_slot_always(entry, offset),
            }
        }
        self.builder.end_table(start).as_union_value()
    }

    fn list(&mut self, items: &[Offset]) -> Field {
        Field::Offset(self.builder.create_vector(items).as_union_value())
    }

    fn names(&mut self, values: &[usize]) -> Field {
        let names: Vec<_> = values.iter().map(|&value| self.names[value]).collect();
        self.list(&names)
    }

    fn integers(&mut self, values: &[i64]) -> Field {
        let words = values.iter().map(|&value| value as i32);
        Field::Offset(self.builder.create_vector_from_iter(words).as_union_value())
    }

    /// A vector of bytes that starts on an 8-byte boundary, as the schema asks.
    fn data(&mut self, bytes: &[u8]) -> Field {
        // The file is built from its end: a 64-bit zero aligns it, and filler keeps it so.
        self.builder.push(0_u64);
        for _ in bytes.len()..bytes.len().next_multiple_of(8) {
            self.builder.push(0_u8);
        }
        Field::Offset(self.builder.create_vector(bytes).as_union_value())
    }

    fn declaration(&mut self, declaration: &Declaration) -> Offset {
        let name = self.builder.create_string(&declaration.name).as_union_value();
        self.names.push(name);
        let mut fields = vec![(field::NAME, Field::Offset(name))];
        if let Element::Tensor(dtype) = declaration.element {
            fields.push((field::TENSOR_SHAPE, self.integers(&declaration.shape)));
            fields.push((field::TENSOR_TYPE, Field::Word(dtype_code(dtype).get())));
            if !declaration.data.is_empty() {
                fields.push((field::TENSOR_DATA, self.data(&declaration.data)));
            }
        } else {
            fields.push((field::SHAPE_RANK, Field::Word(declaration.shape[0] as u32)));
            fields.push((field::SHAPE_DATA, self.data(&declaration.data)));
        }
        self.table(&fields)
    }

    fn attribute(&mut self, value: &Attribute, kind: Kind) -> Field {
        match (value, kind) {
            (Attribute::Integer(set), Kind::Flag) => Field::Byte(*set as u8),
            (Attribute::Integer(value), _) => Field::Word(*value as u32),
            (Attribute::Integers(values), _) => self.integers(values),
            (Attribute::Element(bytes), _) => self.data(bytes),
            (Attribute::Word(word), Kind::Cases(cases)) => Field::Word(
                cases.iter().position(|case| case == word).map_or(0, |at| at as u32 + 1),
            ),
            (Attribute::Word(word), _) => {
                let dtype = DType::ALL.into_iter().find(|dtype| dtype.name() == word);
                Field::Word(dtype.map_or(0, |dtype| dtype_code(dtype).get()))
            }
        }
    }

    fn statement(&mut self, statement: &Statement) -> Offset {
        let mut attributes = Vec::new();
        for (field, &(name, kind)) in (0..).zip(attributes_of(&statement.op)) {
            if let Some((_, value)) = statement.attributes.iter().find(|(key, _)| *key == name) {
                attributes.push((field, self.attribute(value, kind)));
            }
        }
        let code = tosa::Op::ALL.iter().find(|op| op.name() == Some(&statement.op));
        let code = code.map_or(0, |op| op.get());
        let fields = [
            (field::OPERATOR_CODE, Field::Word(code)),
            (field::OPERATOR_ATTRIBUTE_TAG, Field::Byte(code as u8)),
            (field::OPERATOR_ATTRIBUTES, Field::Offset(self.table(&attributes))),
            (field::OPERATOR_INPUTS, self.names(&statement.operands)),
            (field::OPERATOR_OUTPUTS, self.names(&[statement.result])),
        ];
        self.table(&fields)
    }
}
