//! FP8 files, and quantising while reading.

use half::bf16;
use serde_json::json;
use xdna_checkpoint::{Codes, Part, Quantize, Rows};

use crate::folder_writer::Folder;
use crate::refused;

const DOWN: &str = "model.layers.0.mlp.down_proj.weight";
const SHAPE: [usize; 2] = [128, 256];

#[test]
fn fp8_scales_reach_their_weights() {
    type Index = fn(usize, usize) -> usize;
    let cases: [(&str, &[usize], Index); 4] = [
        ("_scale", &[], |_, _| 0),
        ("_scale", &[128, 1], |row, _| row),
        ("_scale", &[128], |row, _| row),
        ("_scale_inv", &[3, 2], |row, column| row / 48 * 2 + column / 192),
    ];
    let scheme = json!({ "quant_method": "fp8", "weight_block_size": [48, 192] });
    // The code is -1.5 in each format.
    for (dtype, code) in [("F8_E4M3", 0xbc), ("F8_E5M2", 0xbe)] {
        for (end, shape, index) in cases {
            let folder = Folder::llama().config(json!({ "quantization_config": scheme })).tensor(
                DOWN,
                dtype,
                &SHAPE,
                vec![code; 128 * 256],
            );
            refused(folder.open(), "weight_scale\" is missing");
            let scales: Vec<_> =
                (0..shape.iter().product()).map(|n: usize| n as f32 + 2.0).collect();
            let name = format!("{DOWN}{end}");
            let folder = folder.floats(&name, shape, &scales);
            let checkpoint = folder.open().unwrap();
            let matrix = checkpoint.matrix(Part::Down(0), Some(Quantize::Fp8)).unwrap();
            for row in 0..128 {
                let expected = (0..256).map(|column| -1.5 * scales[index(row, column)]);
                assert_eq!(matrix.row(row).unwrap(), expected.collect::<Vec<_>>());
            }
            refused(checkpoint.matrix(Part::Down(0), Some(Quantize::Int8)), "already quantised");
            refused(folder.floats(&name, &[5], &[1.0; 5]).open(), "does not fit");
        }
    }
}

#[test]
fn quantising_errs_by_half_a_step_at_any_magnitude() {
    let mut random = fastrand::Rng::with_seed(2);
    let magnitude = |row: usize| if row == 0 { 0.0 } else { 2f32.powi(2 * row as i32 - 140) };
    let weights: Vec<_> =
        (0..128 * 256).map(|n| (random.f32() - 0.5) * magnitude(n / 256)).collect();
    let checkpoint = Folder::llama().floats(DOWN, &SHAPE, &weights).open().unwrap();
    for quantize in Quantize::ALL {
        let matrix = checkpoint.matrix(Part::Down(0), Some(quantize)).unwrap();
        let mut rows = Rows::default();
        matrix.read(0..128, &mut rows).unwrap();
        if let Codes::Integers { lowest, highest } = matrix.storage().codes {
            let codes = rows.codes.iter().map(|&code| code as i8);
            assert_eq!((codes.clone().min(), codes.max()), (Some(lowest.max(-127)), Some(highest)));
        }
        let narrowed = (0..128).flat_map(|row| matrix.row(row).unwrap());
        for (at, (got, &weight)) in narrowed.zip(&weights).enumerate() {
            let scale = rows.scales.get(at / 32).unwrap_or_else(|| &rows.row_scales[at / 256]);
            let step = bf16::from_bits(*scale).to_f32();
            let bound = match quantize {
                Quantize::Fp8 => {
                    assert_eq!(scale & 0x7f, 0);
                    (weight.abs() / 16.0).max(step / 1024.0)
                }
                // There is a code for -8 steps, but none for 8.
                Quantize::Int4 if weight / step > 7.0 => step.abs() * 1.04,
                _ => step.abs() * 0.501,
            };
            assert!((got - weight).abs() <= bound, "{quantize}: {got} for {weight}");
            assert!(step.abs() <= (magnitude(at / 256) / 15.9).max(f32::MIN_POSITIVE));
        }
    }
}

#[test]
fn what_cannot_be_quantised_says_why() {
    for bad in [f32::NAN, f32::NEG_INFINITY] {
        let mut weights = vec![1.0; 128 * 256];
        weights[300] = bad;
        let checkpoint = Folder::llama().floats(DOWN, &SHAPE, &weights).open().unwrap();
        for quantize in Quantize::ALL {
            let matrix = checkpoint.matrix(Part::Down(0), Some(quantize)).unwrap();
            refused(matrix.row(1), "cannot be quantised");
        }
    }
    let checkpoint = crate::open(&crate::gguf_writer::Gguf::model("llama")).unwrap();
    refused(checkpoint.matrix(Part::Output(0), Some(Quantize::Int4)), "multiple of 32");
    refused(checkpoint.matrix(Part::Up(0), Some(Quantize::Int4)), "already quantised as Q4_0");
    refused("int3".parse::<Quantize>(), "fp8, int8 and int4");
}

#[test]
fn a_tied_head_is_quantised_and_its_embedding_is_not() {
    let checkpoint = Folder::llama().open().unwrap();
    let codes = |part| checkpoint.matrix(part, "fp8".parse().ok()).unwrap().storage().codes;
    assert_eq!([Part::Embedding, Part::Head].map(codes), [Codes::Bf16, Codes::Fp8E4M3]);
}
