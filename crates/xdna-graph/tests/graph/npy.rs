//! `.npy` files as NumPy saves them.

use std::fs;

use xdna_graph::{DType, Value, npy};

use crate::support::*;

fn counting(dtype: DType) -> Value {
    Value::from_fn(dtype, &[2, 3, 4], |index| index as f64 - 5.0)
}

/// Saves `counting` of each type in every way, as `TYPE-N.npy`.
const SAVE: &str = "
import numpy as np, ml_dtypes as ml
types = dict(INT8='i1', INT16='i2', INT32='i4', FP16='f2', FP32='f4',
             BF16=ml.bfloat16, FP8E4M3=ml.float8_e4m3fn, FP8E5M2=ml.float8_e5m2)
for name, dtype in types.items():
    clean = (np.arange(24.0) - 5).reshape(2, 3, 4).astype(dtype)
    size, raw = clean.itemsize, not isinstance(dtype, str)
    arrays = [clean] + ([clean.view(f'{kind}{size}') for kind in 'Viu'] if raw else [])
    arrays += [arrays[-1].astype(arrays[-1].dtype.newbyteorder('>'))]
    arrays += [np.asfortranarray(array) for array in arrays]
    for n, (array, version) in enumerate((a, v) for a in arrays for v in (1, 2, 3)):
        with open(f'{name}-{n}.npy', 'wb') as file:
            np.lib.format.write_array(file, array, (version, 0))
    ours = np.load(f'{name}.ours')
    assert ours.shape == clean.shape and ours.tobytes() == clean.tobytes(), name
";

#[test]
#[ignore = "needs test tools"]
fn numpy_reads_our_files_and_we_read_every_variant_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    for dtype in DType::ALL {
        fs::write(folder.path().join(format!("{dtype}.ours")), npy::write(&counting(dtype)))
            .unwrap();
    }
    output_of(folder.path(), "python3", &["-c", SAVE]);
    let mut files = 0;
    for dtype in DType::ALL {
        for file in
            (0..).map_while(|n| fs::read(folder.path().join(format!("{dtype}-{n}.npy"))).ok())
        {
            assert_eq!(npy::read(file, dtype).unwrap(), counting(dtype));
            files += 1;
        }
    }
    assert_eq!(files, 5 * 12 + 3 * 30);
}

#[test]
fn scalars_and_vectors_read_back() {
    for (dtype, shape) in DType::ALL.into_iter().flat_map(|dtype| [(dtype, &[][..]), (dtype, &[7])])
    {
        let value = Value::random(dtype, shape, 1);
        assert_eq!(npy::read(npy::write(&value), dtype).unwrap(), value);
    }
}

#[test]
fn another_type_is_converted_only_on_request() {
    let file = npy::write(&counting(DType::Fp32));
    assert_refused(npy::read(file.clone(), DType::Fp8E4M3), &["float32", "FP8E4M3", "--convert"]);
    assert_refused(npy::read(file.clone(), DType::Int32), &["float32", "INT32"]);
    assert_refused(
        npy::read(npy::write(&counting(DType::Fp16)), DType::Bf16),
        &["float16", "BF16"],
    );
    for dtype in [DType::Fp8E4M3, DType::Bf16, DType::Int8] {
        assert_eq!(npy::read_converting(file.clone(), dtype).unwrap(), counting(dtype));
    }
    for (number, dtype) in [(500.0, DType::Fp8E4M3), (0.5, DType::Int8), (128.0, DType::Int8)] {
        let file = npy::write(&Value::from_fn(DType::Fp32, &[1], |_| number));
        assert_refused(npy::read_converting(file, dtype), &[&number.to_string(), "cannot hold"]);
    }
}

#[test]
fn damaged_files_never_panic() {
    let file = npy::write(&counting(DType::Fp16));
    for length in 6..file.len() {
        assert_refused(npy::read(file[..length].to_vec(), DType::Fp16), &["truncated"]);
    }
    assert_refused(npy::read(&b"PK\x03\x04"[..], DType::Fp16), &[".npz"]);
    let read = mutations(&file, 20_000).flat_map(|file| npy::read_converting(file, DType::Fp32));
    assert!((1..20_000).contains(&read.count()));
}
