//! The scales that go with FP8 weights.

use serde_json::Value;

use super::config::{needed, optional};
use crate::error::{Cause, ensure};
use crate::weights::{Encoding, Scales, Tensor, Tensors};
use crate::{Error, limits};

/// What `quantization_config` says of the weights. Activations are left wide, whatever it says.
pub struct Scheme {
    needs_scales: bool,
    block: Option<[usize; 2]>,
}

impl Scheme {
    pub fn read(json: &Value) -> Result<Self, Cause> {
        if json.is_null() {
            return Ok(Self { needs_scales: false, block: None });
        }
        let block = match needed(json, "quant_method")? {
            "fp8" | "fbgemm_fp8" => optional(json, "weight_block_size")?,
            "compressed-tensors" => compressed_block(json)?,
            other => Err(format!(
                "the quantisation method {other:?} is not supported; FP8 and GGUF files are"
            ))?,
        };
        if let Some([height, width]) = block {
            let fits = |size| (1..=limits::WIDTH).contains(&size);
            ensure!(
                fits(height) && fits(width) && width % Scales::GROUP == 0,
                "FP8 in blocks of {height} by {width} is not supported; \
                 the width must be a multiple of {}",
                Scales::GROUP
            );
        }
        Ok(Self { needs_scales: true, block })
    }

    pub fn scales(&self, weight: &Tensor, tensors: &mut Tensors) -> Result<Option<Scales>, Error> {
        if !matches!(weight.encoding, Encoding::Fp8(_)) {
            return Ok(None);
        }
        // Despite its name, the second multiplies too.
        let [name, other] = ["_scale", "_scale_inv"].map(|end| format!("{}{end}", weight.name));
        let Some(scales) = tensors.take_any(&name).or_else(|| tensors.take_any(&other)) else {
            return if self.needs_scales { Err(tensors.missing(&name)) } else { Ok(None) };
        };
        scales.float()?;
        let (rows, columns) = (weight.shape[0], weight.shape[1]);
        let (height, width) = match (&scales.shape[..], self.block) {
            ([] | [1] | [1, 1], _) => (rows, None),
            ([count] | [count, 1], _) if *count == rows => (1, None),
            (shape, Some([height, width]))
                if shape == [rows.div_ceil(height), columns.div_ceil(width)] =>
            {
                (height, Some(width))
            }
            (shape, _) => {
                let cause = format!("has the shape {shape:?}, which does not fit its weights");
                return Err(scales.error(cause));
            }
        };
        if width.is_some() && columns % Scales::GROUP != 0 {
            let cause = format!("has {columns} columns, not a multiple of {}", Scales::GROUP);
            return Err(weight.error(cause));
        }
        Ok(Some(Scales::new(scales, height, width)))
    }
}

fn compressed_block(json: &Value) -> Result<Option<[usize; 2]>, Cause> {
    let transforms = json["transform_config"].as_object();
    ensure!(transforms.is_none_or(|map| map.is_empty()), "a transform_config is not supported");
    let mut block = None;
    for group in json["config_groups"].as_object().into_iter().flat_map(|map| map.values()) {
        let weights = &group["weights"];
        let (kind, bits) = (&weights["type"], &weights["num_bits"]);
        ensure!(
            weights.is_null() || kind == "float" && bits == 8,
            "compressed-tensors of {bits} bits and the type {kind} is not supported; FP8 is"
        );
        let stated = optional(weights, "block_structure")?;
        ensure!(block.or(stated) == stated.or(block), "FP8 blocks of two sizes are not supported");
        block = block.or(stated);
    }
    Ok(block)
}
