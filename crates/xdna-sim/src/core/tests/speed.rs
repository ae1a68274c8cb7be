//! The host time that a bundle takes. `make core-speed` prints it.

use std::time::Instant;

use super::pipeline::hardware_loop;
use super::{Registers, bench};
use crate::core::Stop;

#[test]
#[ignore = "a benchmark"]
fn nanoseconds_for_a_bundle() {
    const SLICE: u64 = 10_000;
    let kernels = [
        ("BF16, 64 lanes", "vmac.f dm{}, dm{}, y0, y1, r0", 60u32),
        ("BF16, 32 lanes", "vmac.f dm{}, dm{}, x0, x2, r0", 60),
        ("INT8, 8x8x8", "vmac dm{}, dm{}, x0, x2, r0", 776),
        ("block float, 8x8x8", "vmac.f dm{}, dm{}, ex0, ex2, r0", 780),
    ];
    for (name, multiply, mode) in kernels {
        let bundle = |index: usize| {
            let feed = "vlda x0, [p0], m0; vldb x1, [p1], m0; vextbcst.16 x2, x4, #1";
            format!("{feed}; {}", multiply.replace("{}", &index.to_string()))
        };
        let source = hardware_loop(1 << 20, &[0, 1, 2].map(bundle).join("|"), &bundle(3));
        let mut bench =
            bench(&source).set("r0", mode).set("p0", 0x7_0000).set("p1", 0x7_4000).set("m0", 0);
        for register in ["y0", "y1", "y2", "dm0", "dm1", "dm2", "dm3"] {
            bench = bench.set(register, [0x3F80u16; 128]);
        }
        bench = bench
            .set("el0", [127u8; 4])
            .set("eh0", [127u8; 4])
            .set("el2", [127u8; 4])
            .set("eh2", [127u8; 4]);
        bench.set_memory(0x7_0000, bytemuck::cast_slice(&[0x3F80u16; 0x4000]));
        // The quickest slice is the one that other processes disturbed least.
        let slices = (0..100).map(|_| {
            let start = Instant::now();
            assert_eq!(bench.run(SLICE), Ok(Stop::Bound));
            start.elapsed()
        });
        let each = slices.min().unwrap().as_secs_f64() / SLICE as f64;
        assert_ne!(bench.get::<[u32; 2]>("dm3"), [0x3F80_3F80; 2]);
        println!("{name}, two loads and a broadcast: {:.1} ns", each * 1e9);
    }
}
