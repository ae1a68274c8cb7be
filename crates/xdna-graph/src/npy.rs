//! NumPy's `.npy` files, versions 1 to 3.
//!
//! NumPy has no BF16 or FP8, so those come as raw bits under several descriptors, one of which
//! (`<f1`) NumPy itself cannot load. That is why no general `.npy` crate serves here.

use bytes::Bytes;

use crate::error::{Result, refusal, require};
use crate::ir::checked_byte_len;
use crate::{DType, Op, Quoted, Value, eval};

const MAGIC: &[u8] = b"\x93NUMPY";
/// Most bytes in a header; NumPy's own reader stops at 10,000.
pub const MAX_HEADER_BYTES: usize = 1 << 16;

/// Reads an array whose elements are `dtype`, in either byte order and either axis order.
pub fn read(file: impl Into<Bytes>, dtype: DType) -> Result<Value> {
    let array = Array::parse(file.into())?;
    let descriptor = Quoted(&array.descriptor);
    if !array.stores(dtype) {
        let (described, wanted) = (array.type_name(), descriptor_of(dtype));
        let or_convert = if array.is_numeric() { ", or pass --convert to round it" } else { "" };
        return Err(refusal!(
            Invalid,
            "the array is {described} ({descriptor}), not {dtype}; save it as '{wanted}'{or_convert}"
        ));
    }
    let mut bytes = array.data.clone();
    if array.big_endian {
        bytes =
            bytes.chunks(array.size).flat_map(|element| element.iter().rev().copied()).collect();
    }
    let value = Value::new(dtype, &array.stored_shape(), bytes)?;
    if matches!(dtype, DType::Int4 | DType::Int48) {
        array.check_held(&value)?;
    }
    array.arranged(value)
}

/// Like [`read`], but an array of other numbers is converted to `dtype`. Floats are rounded to
/// nearest even. A number that would overflow, or lose its fraction to an integer, is refused.
pub fn read_converting(file: impl Into<Bytes>, dtype: DType) -> Result<Value> {
    let file = file.into();
    let array = Array::parse(file.clone())?;
    let may_be_either = dtype.is_float() && matches!(array.kind, 'u' | 'i') && array.stores(dtype);
    require!(
        !may_be_either || array.descriptor == descriptor_of(dtype),
        Invalid,
        "the array is {}, which may hold numbers to convert or the raw bits of {dtype}; save numbers as \
         float32, and bits as '{}'",
        array.type_name(),
        descriptor_of(dtype)
    );
    if array.stores(dtype) || !array.is_numeric() {
        return read(file, dtype);
    }
    checked_byte_len(dtype, &array.shape)?;
    let value = Value::from_fn(dtype, &array.stored_shape(), |index| array.number(index));
    array.check_held(&value)?;
    array.arranged(value)
}

/// Reads an array of `uint8`, as the INT8 with the same bits. With `convert`, any numbers will do
/// that it holds.
pub fn read_unsigned(file: impl Into<Bytes>, convert: bool) -> Result<Value> {
    let array = Array::parse(file.into())?;
    require!(
        (array.kind, array.size) == ('u', 1) || convert && array.is_numeric(),
        Invalid,
        "the array is {}, not uint8; save it as '|u1', or pass --convert",
        array.type_name()
    );
    let elements = checked_byte_len(DType::Int8, &array.shape)?;
    if let Some(number) =
        (0..elements).map(|at| array.number(at)).find(|&n| f64::from(n as u8) != n)
    {
        return Err(refusal!(Invalid, "the array holds {number}, which is not a uint8"));
    }
    array.arranged(Value::from_bits(DType::Int8, &array.stored_shape(), |at| {
        array.number(at) as u32
    }))
}

/// The shape of the array in a file.
pub fn shape(file: impl Into<Bytes>) -> Result<Vec<usize>> {
    Ok(Array::parse(file.into())?.shape)
}

/// The file of `uint8` that has the bits of an INT8 value.
pub fn write_unsigned(value: &Value) -> Vec<u8> {
    // E5M2 is stored under that descriptor.
    [&header(DType::Fp8E5M2, value.shape()), &value.bytes()[..]].concat()
}

/// The file for a value. BF16 and FP8 are stored as Arm's TOSA tools store them.
pub fn write(value: &Value) -> Vec<u8> {
    [&header(value.dtype(), value.shape()), &value.bytes()[..]].concat()
}

/// What comes before the elements in the file for such an array.
pub fn header(dtype: DType, shape: &[usize]) -> Vec<u8> {
    let extents: Vec<String> = shape.iter().map(usize::to_string).collect();
    let comma = if extents.len() == 1 { "," } else { "" };
    let (descriptor, shape) = (descriptor_of(dtype), extents.join(", "));
    let header =
        format!("{{'descr': '{descriptor}', 'fortran_order': False, 'shape': ({shape}{comma}), }}");
    // The data starts on a 64-byte boundary, after 10 fixed bytes and a line of text.
    let length = (10 + header.len() + 1).next_multiple_of(64) - 10;
    let header = format!("{header:0$}\n", length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), header.as_bytes()].concat()
}

fn descriptor_of(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "|b1",
        DType::Int4 | DType::Int8 => "|i1",
        DType::Int16 => "<i2",
        DType::Int32 => "<i4",
        DType::Fp8E4M3 => "<V1",
        DType::Fp8E5M2 => "|u1",
        DType::Bf16 => "<V2",
        DType::Fp16 => "<f2",
        DType::Fp32 => "<f4",
        DType::Int48 | DType::Int64 => "<i8",
        DType::Fp64 => "<f8",
    }
}

/// A file whose header has been read, and whose data has the right length.
struct Array {
    descriptor: String,
    /// NumPy's letter for the kind of element.
    kind: char,
    size: usize,
    big_endian: bool,
    fortran_order: bool,
    shape: Vec<usize>,
    data: Bytes,
}

/// Splits a file into the text of its header and its data.
fn split(file: &Bytes) -> Result<(String, Bytes)> {
    require!(
        !file.starts_with(b"PK\x03\x04"),
        Invalid,
        "this is a zip archive (.npz or a PyTorch file); save the one array with numpy.save"
    );
    require!(file.starts_with(MAGIC), Invalid, "this is not a .npy file; save it with numpy.save");
    let truncated = || refusal!(Invalid, "the file is truncated: it ends inside its header");
    let (start, length) = match file[MAGIC.len()..] {
        [1, _, a, b, ..] => (10, usize::from(u16::from_le_bytes([a, b]))),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        [version @ (0 | 4..), ..] => {
            return Err(refusal!(Unsupported, ".npy version {version} is not one of 1, 2 and 3"));
        }
        _ => return Err(truncated()),
    };
    require!(
        length <= MAX_HEADER_BYTES,
        TooLarge,
        "the header takes {length} bytes, past the limit of {MAX_HEADER_BYTES}"
    );
    let header = file.get(start..start + length).ok_or_else(truncated)?;
    Ok((String::from_utf8_lossy(header).replace('"', "'"), file.slice(start + length..)))
}

/// The text after a key of the header's dictionary.
fn entry<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = header.split_once(&format!("'{key}'"))?;
    Some(rest.trim_start().strip_prefix(':')?.trim_start())
}

fn shape_entry(header: &str) -> Option<Vec<usize>> {
    let (extents, _) = entry(header, "shape")?.strip_prefix(['(', '['])?.split_once([')', ']'])?;
    // Python 2 wrote long integers with a suffix.
    let extents = extents.split(',').map(|extent| extent.trim().trim_end_matches('L'));
    extents.filter(|extent| !extent.is_empty()).map(|extent| extent.parse().ok()).collect()
}

impl Array {
    fn parse(file: Bytes) -> Result<Self> {
        let (header, data) = split(&file)?;
        let malformed =
            |key| refusal!(Invalid, "the header {} has no plain {key}", Quoted(header.trim()));
        let (descriptor, _) = entry(&header, "descr")
            .and_then(|rest| rest.strip_prefix('\'')?.split_once('\''))
            .ok_or_else(|| malformed("element type"))?;
        let shape = shape_entry(&header).ok_or_else(|| malformed("shape"))?;
        let fortran_order = match entry(&header, "fortran_order") {
            Some(rest) if rest.starts_with("True") => true,
            Some(rest) if rest.starts_with("False") => false,
            _ => return Err(malformed("axis order")),
        };
        let mut letters = descriptor.trim_start_matches(['<', '>', '|', '=']).chars();
        let (kind, size) = match descriptor {
            "bfloat16" => ('V', 2),
            "float8_e4m3fn" | "float8_e5m2" => ('V', 1),
            _ => match (letters.next(), letters.as_str().parse()) {
                (Some(kind @ ('b' | 'i' | 'u' | 'f' | 'V')), Ok(size @ (1 | 2 | 4 | 8))) => {
                    (kind, size)
                }
                _ => {
                    let descriptor = Quoted(descriptor);
                    return Err(refusal!(
                        Unsupported,
                        "the elements ({descriptor}) are not real numbers"
                    ));
                }
            },
        };
        let needed = checked_byte_len(DType::Int8, &shape)? * size;
        require!(
            data.len() == needed,
            Invalid,
            "the file is {}: shape {shape:?} takes {needed} bytes, and there are {}",
            if data.len() < needed { "truncated" } else { "too long" },
            data.len()
        );
        let big_endian = descriptor.starts_with('>');
        Ok(Self {
            descriptor: descriptor.into(),
            kind,
            size,
            big_endian,
            fortran_order,
            shape,
            data,
        })
    }

    /// Whether the elements are the bits of `dtype`.
    fn stores(&self, dtype: DType) -> bool {
        let raw_bits = matches!(self.kind, 'V' | 'u' | 'i');
        self.size == dtype.size()
            && match dtype {
                DType::Bool => self.kind == 'b',
                DType::Int8 | DType::Int16 | DType::Int32 => self.kind == 'i',
                DType::Int4 | DType::Int48 | DType::Int64 => self.kind == 'i',
                DType::Fp16 | DType::Fp32 | DType::Fp64 => self.kind == 'f',
                DType::Bf16 => raw_bits,
                DType::Fp8E4M3 => raw_bits && self.descriptor != "float8_e5m2",
                // `ml_dtypes` saves E5M2, and nothing else, as a one-byte float.
                DType::Fp8E5M2 => {
                    self.kind == 'f' || raw_bits && self.descriptor != "float8_e4m3fn"
                }
            }
    }

    /// Refuses a number that became no neighbour of its own in `value`.
    fn check_held(&self, value: &Value) -> Result<()> {
        let dtype = value.dtype();
        for index in 0..value.elements() {
            let (given, kept) = (self.number(index), value.get(index));
            let close = dtype.is_float() && (kept.is_finite() || given.is_nan());
            require!(
                close || given == kept,
                Invalid,
                "element {index} is {given}, which {dtype} cannot hold"
            );
        }
        Ok(())
    }

    fn is_numeric(&self) -> bool {
        self.kind != 'V'
    }

    fn type_name(&self) -> String {
        let bits = 8 * self.size;
        match self.kind {
            'b' => "bool".into(),
            'f' if bits == 8 => "float8_e5m2".into(),
            'f' => format!("float{bits}"),
            'i' => format!("int{bits}"),
            'u' => format!("uint{bits}"),
            _ => format!("raw {bits}-bit data"),
        }
    }

    /// The element at an index in the file's own order.
    fn number(&self, index: usize) -> f64 {
        let mut bytes = [0; 8];
        bytes[..self.size].copy_from_slice(&self.data[index * self.size..][..self.size]);
        if self.big_endian {
            bytes[..self.size].reverse();
        }
        let (bits, spare) = (u64::from_le_bytes(bytes), 64 - 8 * self.size);
        match (self.kind, self.size) {
            ('f', 1) => DType::Fp8E5M2.decode(bits as u32),
            ('f', 2) => DType::Fp16.decode(bits as u32),
            ('f', 4) => DType::Fp32.decode(bits as u32),
            ('f', _) => f64::from_bits(bits),
            ('i', _) => ((bits << spare) as i64 >> spare) as f64,
            _ => bits as f64,
        }
    }

    /// The shape under which the data is row-major.
    fn stored_shape(&self) -> Vec<usize> {
        let mut shape = self.shape.clone();
        if self.fortran_order {
            shape.reverse();
        }
        shape
    }

    /// A value of the [`Self::stored_shape`], with its axes in the declared order.
    fn arranged(&self, value: Value) -> Result<Value> {
        if !self.fortran_order || self.shape.len() < 2 {
            return Ok(value);
        }
        eval::apply(&Op::Transpose { perms: (0..self.shape.len()).rev().collect() }, &[&value])
    }
}
