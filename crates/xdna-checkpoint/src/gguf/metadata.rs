//! A GGUF file's keys and values. Arrays stay packed until they are asked for.

use std::borrow::Cow;
use std::collections::HashMap;
use std::iter::from_fn;

use crate::error::{Cause, ensure};

#[derive(Clone, Copy)]
pub enum Scalar {
    Unsigned(usize),
    Signed(usize),
    F32,
    F64,
}

impl Scalar {
    pub fn of(kind: u32) -> Result<Self, Cause> {
        Ok(match kind {
            0 | 7 => Self::Unsigned(1),
            1 => Self::Signed(1),
            2 => Self::Unsigned(2),
            3 => Self::Signed(2),
            4 => Self::Unsigned(4),
            5 => Self::Signed(4),
            6 => Self::F32,
            10 => Self::Unsigned(8),
            11 => Self::Signed(8),
            12 => Self::F64,
            _ => return Err(format!("the metadata has a value of the unknown type {kind}")),
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Unsigned(bytes) | Self::Signed(bytes) => bytes,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// FP64 holds every size that is within the limits exactly.
    pub fn number(self, bytes: &[u8]) -> f64 {
        let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let spare = 64 - 8 * bytes.len();
        match self {
            Self::Unsigned(_) => bits as f64,
            Self::Signed(_) => ((bits << spare) as i64 >> spare) as f64,
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
        }
    }
}

pub enum Value {
    Number(f64),
    String(String),
    Numbers(Scalar, Vec<u8>),
    /// How many there are, and each after its length.
    Strings(usize, Vec<u8>),
}

#[derive(Default)]
pub struct Metadata(HashMap<String, Value>);

impl Metadata {
    pub(super) fn insert(&mut self, key: String, value: Value) -> Result<(), Cause> {
        ensure!(!self.0.contains_key(&key), "the key {key:?} occurs twice");
        self.0.insert(key, value);
        Ok(())
    }

    pub(super) fn number(&self, key: &str) -> Result<Option<f64>, Cause> {
        match self.0.get(key) {
            None => Ok(None),
            Some(Value::Number(number)) => Ok(Some(*number)),
            Some(_) => Err(format!("{key} must be one number")),
        }
    }

    pub(super) fn size(&self, key: &str) -> Result<Option<usize>, Cause> {
        let Some(number) = self.number(key)? else { return Ok(None) };
        ensure!(f64::from(number as u32) == number, "{key} cannot be {number}");
        Ok(Some(number as usize))
    }

    pub(super) fn flag(&self, key: &str) -> Result<Option<bool>, Cause> {
        Ok(self.number(key)?.map(|number| number != 0.0))
    }

    pub(super) fn string(&self, key: &str) -> Result<Option<&str>, Cause> {
        match self.0.get(key) {
            None => Ok(None),
            Some(Value::String(string)) => Ok(Some(string)),
            Some(_) => Err(format!("{key} must be a string")),
        }
    }

    /// An array of exactly `count` numbers.
    pub(super) fn numbers(&self, key: &str, count: usize) -> Result<Option<Vec<f64>>, Cause> {
        match self.0.get(key) {
            None => Ok(None),
            Some(Value::Numbers(scalar, bytes)) if bytes.len() == count * scalar.bytes() => {
                Ok(Some(bytes.chunks(scalar.bytes()).map(|bytes| scalar.number(bytes)).collect()))
            }
            Some(_) => Err(format!("{key} must be an array of {count} numbers")),
        }
    }

    pub(super) fn strings(&self, key: &str, limit: usize) -> Result<Vec<Cow<'_, str>>, Cause> {
        let Value::Strings(count, bytes) = self.0.get(key).ok_or_else(|| missing(key))? else {
            return Err(format!("{key} must be an array of strings"));
        };
        ensure!(*count <= limit, "{key} has {count} entries; the limit is {limit}");
        let mut rest = &bytes[..];
        let strings = from_fn(|| {
            let (len, after) = rest.split_first_chunk()?;
            let string;
            (string, rest) = after.split_at_checked(u64::from_le_bytes(*len) as usize)?;
            Some(String::from_utf8_lossy(string))
        });
        Ok(strings.collect())
    }
}

pub fn missing(key: &str) -> Cause {
    format!("the metadata has no {key}")
}
