//! Reads ONNX Runtime's graphs and tensors.
//!
//! Every function here needs live handles of the kinds that it names, and keeps none.

use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr::null;

use xdna_onnx::{Attribute, Constant, Declared, Dimension, Element, Model, Node};
use xdna_runtime::Array;

use crate::Result;
use crate::abi::{self, Handle, Status, check, get, slice, text};

type Count = unsafe fn(Handle, *mut usize) -> Status;
type Fill = unsafe fn(Handle, *mut Handle, usize) -> Status;

/// A graph as a model with no inputs or outputs.
pub struct Graph {
    pub model: Model,
    /// Each node's handle.
    pub nodes: Vec<Handle>,
    /// Whether another provider has already taken each node.
    pub taken: Vec<bool>,
    /// Every tensor that is not a constant.
    pub values: HashMap<String, Declared>,
}

unsafe fn list(owner: Handle, count: Count, fill: Fill) -> Result<Vec<Handle>> {
    // SAFETY: The list has as much room as its owner has asked for.
    unsafe {
        let mut handles = vec![null(); get(|out| count(owner, out))?];
        if !handles.is_empty() {
            check(fill(owner, handles.as_mut_ptr(), handles.len()))?;
        }
        Ok(handles)
    }
}

pub unsafe fn read(graph: Handle) -> Result<Graph> {
    // SAFETY: Each handle comes from the graph, and each list has the room that is stated.
    unsafe {
        let nodes = list(graph, abi::node_count, abi::nodes)?;
        let (mut model, mut taken, mut values) = (Model::default(), Vec::new(), HashMap::new());
        let count = get(|out| abi::opset_count(graph, out))?;
        let (mut domains, mut versions) = (vec![null(); count], vec![0; count]);
        check(abi::opsets(graph, domains.as_mut_ptr(), versions.as_mut_ptr(), count))?;
        let own = domains.into_iter().zip(versions).find(|&(domain, _)| text(domain).is_empty());
        model.opset = own.map_or(0, |(_, version)| version);
        let mut constants = HashMap::new();
        for &handle in &nodes {
            let [domain, op, provider] = [abi::domain, abi::operator, abi::assigned_provider]
                .map(|name| get(|out| name(handle, out)).map(|name| text(name)));
            let mut node = Node::new(&domain?, &op?);
            // What a branch or a loop reads from outside orders the nodes as an operand does.
            let inputs = [
                list(handle, abi::input_count, abi::inputs)?,
                list(handle, abi::implicit_input_count, abi::implicit_inputs)?,
            ];
            let outputs = list(handle, abi::output_count, abi::outputs)?;
            for (names, handles) in
                [(&mut node.inputs, inputs.concat()), (&mut node.outputs, outputs)]
            {
                for value in handles {
                    let declared =
                        if value.is_null() { Declared::default() } else { declared(value)? };
                    names.push(declared.name.clone());
                    if value.is_null() || constants.contains_key(&declared.name) {
                    } else if get(|out| abi::is_constant(value, out))? {
                        constants.insert(
                            declared.name,
                            constant(get(|out| abi::initializer(value, out))?)?,
                        );
                    } else {
                        values.insert(declared.name.clone(), declared);
                    }
                }
            }
            for each in list(handle, abi::attribute_count, abi::attributes)? {
                node.attributes
                    .push((text(get(|out| abi::attribute_name(each, out))?), attribute(each)?));
            }
            model.body.nodes.push(node);
            taken.push(!provider?.is_empty());
        }
        model.body.constants = constants.into_iter().collect();
        Ok(Graph { model, nodes, taken, values })
    }
}

/// A claimed subgraph, with the inputs and outputs of the node that stands for it.
pub unsafe fn fused(graph: Handle, node: Handle) -> Result<Model> {
    // SAFETY: Each handle comes from the node.
    unsafe {
        let mut model = read(graph)?.model;
        for value in list(node, abi::input_count, abi::inputs)? {
            model.inputs.push(declared(value)?);
        }
        for value in list(node, abi::output_count, abi::outputs)? {
            model.body.outputs.push(declared(value)?.name);
        }
        Ok(model)
    }
}

unsafe fn sizes(info: Handle) -> Result<Vec<i64>> {
    // SAFETY: The list has one place for each axis.
    unsafe {
        let mut sizes = vec![0; get(|out| abi::rank(info, out))?];
        check(abi::dimensions(info, sizes.as_mut_ptr(), sizes.len())).map(|()| sizes)
    }
}

unsafe fn declared(value: Handle) -> Result<Declared> {
    // SAFETY: The value owns its type. The list has one place for each axis.
    unsafe {
        let name = text(get(|out| abi::value_name(value, out))?);
        let kind = get(|out| abi::value_type(value, out)).unwrap_or(null());
        let info = if kind.is_null() { kind } else { get(|out| abi::tensor_info(kind, out))? };
        if info.is_null() {
            return Ok(Declared::new(&name, 0, None));
        }
        let (code, sizes) = (get::<c_int>(|out| abi::element_type(info, out))?, sizes(info)?);
        let mut names = vec![null(); sizes.len()];
        check(abi::dimension_names(info, names.as_mut_ptr(), names.len()))?;
        let dimension = |(size, name)| match (usize::try_from(size), text(name)) {
            (Ok(size), _) => Dimension::Fixed(size),
            (_, name) if name.is_empty() => Dimension::Open,
            (_, name) => Dimension::Named(name),
        };
        let shape =
            abi::has_shape(info).then(|| sizes.into_iter().zip(names).map(dimension).collect());
        Ok(Declared::new(&name, code.into(), shape))
    }
}

/// A tensor's type, shape and elements. Those of a type that cannot be imported are left out.
pub struct Tensor<'a> {
    code: i64,
    shape: Vec<usize>,
    bytes: &'a [u8],
}

impl Tensor<'_> {
    /// The bytes live as long as the value does.
    pub unsafe fn of(value: Handle) -> Result<Self> {
        // SAFETY: The info is ours to release. This provider has no memory of its own, so the data is the CPU's.
        unsafe {
            let info = get(|out| abi::new_value_info(value, out))?;
            let (code, sizes) = (get::<c_int>(|out| abi::element_type(info, out)), sizes(info));
            abi::release_info(info);
            let (code, shape) =
                (i64::from(code?), sizes?.into_iter().map(|size| size as usize).collect());
            if Element::from_code(code).is_err() {
                return Ok(Self { code, shape, bytes: &[] });
            }
            let bytes = slice(
                get(|out| abi::tensor_data(value, out))?,
                get(|out| abi::tensor_bytes(value, out))?,
            );
            Ok(Self { code, shape, bytes })
        }
    }

    pub fn array(&self) -> Array<'_> {
        Array { shape: &self.shape, bytes: self.bytes }
    }
}

unsafe fn constant(value: Handle) -> Result<Constant> {
    // SAFETY: The bytes are copied at once.
    let Tensor { code, shape, bytes } = unsafe { Tensor::of(value) }?;
    Ok(Constant { code, shape, bytes: bytes.to_vec().into() })
}

unsafe fn attribute(attribute: Handle) -> Result<Attribute> {
    const TENSOR: c_int = 8;
    // SAFETY: A read with no room only gives the size. The words are aligned for any kind, and have that room.
    let (kind, bytes) = unsafe {
        let kind = get(|out| abi::attribute_kind(attribute, out)).unwrap_or(0);
        if kind == TENSOR {
            let value = get(|out| abi::new_attribute_tensor(attribute, out))?;
            let constant = constant(value);
            abi::release_value(value);
            return constant.map(Attribute::Tensor);
        } else if !(1..=6).contains(&kind) {
            return Ok(Attribute::Other);
        }
        let (mut size, mut words) = (0, vec![0u64; 1]);
        if check(abi::read_attribute(attribute, kind, words.as_mut_ptr().cast(), 0, &raw mut size))
            .is_err()
        {
            words.resize(size / 8 + 1, 0);
            check(abi::read_attribute(
                attribute,
                kind,
                words.as_mut_ptr().cast(),
                size,
                &raw mut size,
            ))?;
        }
        (kind, Vec::from_iter(words.into_iter().flat_map(u64::to_ne_bytes).take(size)))
    };
    let mut ints = bytes.as_chunks().0.iter().map(|&int| i64::from_ne_bytes(int));
    let mut floats = bytes.as_chunks().0.iter().map(|&float| f32::from_ne_bytes(float));
    let text = String::from_utf8_lossy(&bytes);
    // In the order of `OrtOpAttrType`.
    Ok(match kind {
        1 => Attribute::Int(ints.next().unwrap_or(0)),
        2 => Attribute::Ints(ints.collect()),
        3 => Attribute::Float(floats.next().unwrap_or(0.0)),
        4 => Attribute::Floats(floats.collect()),
        5 => Attribute::Text(text.trim_end_matches('\0').into()),
        _ => Attribute::Texts(text.split_terminator('\0').map(String::from).collect()),
    })
}
