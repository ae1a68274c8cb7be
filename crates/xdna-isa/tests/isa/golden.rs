//! The values in `vectors.json`.

use serde_json::Value;
use xdna_isa::Bundle;

use crate::bytes_of;

fn vectors() -> Value {
    let vectors: Value = serde_json::from_str(include_str!("../../../../vectors.json")).unwrap();
    assert_eq!(vectors["version"], 1);
    vectors
}

#[test]
fn published_encodings_match_both_ways() {
    let mut count = 0;
    for group in vectors()["encodings"]["groups"].as_array().unwrap() {
        assert!(group["source"].as_str().unwrap().contains(" at "), "each group names its commit");
        for (text, word) in group["words"].as_object().unwrap() {
            let word = word.as_str().unwrap();
            let bytes = &u128::from_str_radix(word, 16).unwrap().to_le_bytes()[..word.len() / 2];
            let bundle: Bundle = text.parse().unwrap();
            assert_eq!(bytes_of(&bundle), bytes, "{text}");
            assert_eq!(Bundle::decode(bytes).unwrap(), bundle);
            count += 1;
        }
    }
    assert_eq!(count, 327);
}

/// The value of an FP8 code, from the definition in the OCP 8-bit floating point specification.
fn fp8_value(code: u8, mantissa_bits: u32) -> f32 {
    let (exponent, mantissa) =
        (i32::from((code & 0x7f) >> mantissa_bits), code & ((1 << mantissa_bits) - 1));
    let (bias, fraction) =
        ((1 << (6 - mantissa_bits)) - 1, f32::from(mantissa) / f32::from(1_u8 << mantissa_bits));
    let magnitude = match (mantissa_bits, exponent, mantissa) {
        (2, 31, 0) => f32::INFINITY,
        (2, 31, _) | (3, 15, 7) => f32::NAN,
        (_, 0, _) => fraction * 2_f32.powi(1 - bias),
        _ => (1.0 + fraction) * 2_f32.powi(exponent - bias),
    };
    if code >= 0x80 { -magnitude } else { magnitude }
}

#[test]
fn fp8_tables_follow_the_definition() {
    for (name, mantissa_bits) in [("e4m3_to_bf16", 3), ("e5m2_to_bf16", 2)] {
        let table: Vec<u16> = serde_json::from_value(vectors()["fp8"][name].take()).unwrap();
        assert_eq!(table.len(), 256);
        for (code, bits) in (0..=255).zip(table) {
            let (listed, defined) =
                (f32::from_bits(u32::from(bits) << 16), fp8_value(code, mantissa_bits));
            assert!(
                listed.to_bits() == defined.to_bits() || listed.is_nan() && defined.is_nan(),
                "{name}[{code}]"
            );
        }
    }
}
