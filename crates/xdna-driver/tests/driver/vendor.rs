//! Whole-array designs that AMD's toolchain built, as XDNP containers: through the loader, the
//! verifier and the driver.

use xdna_array::artifact::Artifact;

use crate::clones::Source;
use crate::{load, machine, random_bytes};

#[test]
#[ignore = "needs clones; `make vendor-test` runs it"]
fn int8_products_pass_the_verifier_and_stay_exact() {
    let [m, k, n] = [128, 2048, 1024];
    let sizes = [m * k, k * n, 4 * m * n].map(|bytes| bytes as u64);
    let commits =
        ["0f6d145911806e35e66958cc9aca2204d7d8f777", "eed71c0e2f998ff278df1d549fef72dd31ccc691"];
    for (commit, clears) in commits.into_iter().flat_map(|commit| [(commit, false), (commit, true)])
    {
        let source = Source::find("1bit-MONSTER/1bit-MONSTER", commit, "engine/npu/xclbins");
        let parts = ["final_i8_O_qwen3_0_6b.xclbin", "insts_i8_O_qwen3_0_6b.txt"]
            .map(|file| source.read(file));
        let mut container = b"XDNP".to_vec();
        container.extend([2, 2, 1, 0].map(u32::to_le_bytes).as_flattened());
        container.extend(
            parts.iter().map(|part| part.len() as u64).chain(sizes).flat_map(u64::to_le_bytes),
        );
        container.extend(parts.concat());

        let (_, device) = machine();
        let device = if clears { device.clearing_tiles().unwrap() } else { device };
        let program = load(&device, Artifact::from_xdnp(&container).unwrap());
        let buffers = sizes.map(|bytes| device.allocate(bytes, 4).unwrap());
        for _ in 0..2 {
            let [a, b] = [0, 1].map(|input| {
                let data = random_bytes(sizes[input]);
                buffers[input]
                    .write(0..sizes[input], |bytes| bytes.copy_from_slice(&data))
                    .unwrap();
                data.into_iter().map(|byte| i32::from(byte.cast_signed())).collect::<Vec<_>>()
            });
            device
                .run(program.bind(&buffers.each_ref().map(|buffer| (buffer, 0))).unwrap())
                .unwrap();
            let element = |at: usize| {
                (0..k).map(|step| a[at / n * k + step] * b[step * n + at % n]).sum::<i32>()
            };
            let expected: Vec<u8> = (0..m * n).map(element).flat_map(i32::to_le_bytes).collect();
            assert!(buffers[2].read(0..sizes[2], |bytes| bytes == expected).unwrap());
        }
    }
}
