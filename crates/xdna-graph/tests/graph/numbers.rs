//! Decoding and rounding, against other implementations.

use half::{bf16, f16};
use xdna_graph::DType;

fn same(ours: f64, theirs: f64) -> bool {
    ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan()
}

#[test]
fn every_code_decodes_as_others_decode_it() {
    for code in 0..=u8::MAX {
        let (e4m3, e5m2) =
            (virtio_accel_tosa::fp8e4m3_to_f32(code), virtio_accel_tosa::fp8e5m2_to_f32(code));
        assert!(same(DType::Fp8E4M3.decode(code.into()), e4m3.into()), "{code:#x}");
        assert!(same(DType::Fp8E5M2.decode(code.into()), e5m2.into()), "{code:#x}");
    }
    for code in 0..=u16::MAX {
        assert!(same(DType::Fp16.decode(code.into()), f16::from_bits(code).to_f64()), "{code:#x}");
    }
}

#[test]
fn floats_round_as_others_round_them() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500_000 {
        // Clearing low bits makes ties common.
        let value = f32::from_bits(random.u32(..) & u32::MAX << random.u32(..20));
        assert!(same(DType::Bf16.round(value.into()), bf16::from_f32(value).to_f64()), "{value:e}");
        assert!(same(DType::Fp16.round(value.into()), f16::from_f32(value).to_f64()), "{value:e}");
    }
}

#[test]
fn fp8_rounds_ties_to_even_and_does_not_saturate() {
    for (dtype, last) in [(DType::Fp8E4M3, 0x7e), (DType::Fp8E5M2, 0x7b)] {
        for code in 0..last {
            let middle = (dtype.decode(code) + dtype.decode(code + 1)) / 2.0;
            assert_eq!(dtype.encode(middle.next_down()), code);
            assert_eq!(dtype.encode(middle), code + code % 2);
            assert_eq!(dtype.encode(-middle.next_up()), 0x80 + code + 1);
        }
    }
    assert_eq!(DType::Fp8E4M3.round(464.0), 448.0);
    assert!(DType::Fp8E4M3.round(464.1).is_nan() && DType::Fp8E4M3.round(f64::INFINITY).is_nan());
    assert_eq!(DType::Fp8E5M2.round(-61440.0), f64::NEG_INFINITY);
    assert!(DType::Fp8E5M2.round(f64::NAN).is_nan());
}

#[test]
fn integers_round_ties_to_even_and_saturate() {
    let rounded = [0.5, 1.5, -2.5, 300.0, f64::NEG_INFINITY].map(|value| DType::Int8.round(value));
    assert_eq!(rounded, [0.0, 2.0, -2.0, 127.0, -128.0]);
}
