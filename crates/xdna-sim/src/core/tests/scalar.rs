//! The scalar unit.

use super::{Registers, bench};

fn computed(source: &str, a: i32, b: i32) -> i32 {
    bench(source)
        .set("r0", 1000)
        .set("r1", a)
        .set("r2", b)
        .set("r27", 0)
        .set("s2", 4)
        .set("s3", 4)
        .finish()
        .get("r0")
}

#[test]
fn operations_give_their_values() {
    let binary = [
        ("add", -7, 3, -4),
        ("sub", -7, 3, -10),
        ("mul", -7, 3, -21),
        ("and", 6, 3, 2),
        ("or", 6, 3, 7),
        ("xor", 6, 3, 5),
        ("eq", 3, 3, 1),
        ("ne", 3, 3, 0),
        ("lt", -1, 1, 1),
        ("ltu", -1, 1, 0),
        ("ge", -1, 1, 0),
        ("geu", -1, 1, 1),
        ("lshl", 3, 4, 48),
        ("lshl", -1, -28, 15),
        ("ashl", -64, -4, -4),
        ("add.nc", 5, 6, 11),
    ];
    for (name, a, b, expected) in binary {
        assert_eq!(computed(&format!("{name} r0, r1, r2"), a, b), expected, "{name}");
    }
    let unary = [
        ("abs", -5, 5),
        ("clz", 255, 24),
        ("clb", -256, 24),
        ("popcount", 0x71, 4),
        ("eqz", 0, 1),
        ("nez", 0, 0),
        ("extend.s8", 0x180, -128),
        ("extend.u8", 0x180, 128),
        ("extend.s16", 0x1_8000, -32768),
        ("extend.u16", -1, 65535),
    ];
    for (name, a, expected) in unary {
        assert_eq!(computed(&format!("{name} r0, r1"), a, 0), expected, "{name}");
    }
    assert_eq!(
        ["mac", "msc"].map(|name| computed(&format!("{name} r0, r0, r1, r2"), 2, 3)),
        [1006, 994]
    );
    assert_eq!(
        ["eqz", "nez"].map(|test| computed(&format!("sel.{test} r0, r1, r2, r27"), 2, 3)),
        [2, 3]
    );
    assert_eq!(computed("mov r0, r1.flt2fx, s3", 2.5f32.to_bits() as i32, 0), 40);
    assert_eq!(computed("mov r0, r1.fx2flt, s2", 40, 0), 2.5f32.to_bits() as i32);
}

#[test]
fn the_carry_joins_words_into_64_bits() {
    let (a, b) = (0x1_8000_0000u64, 0x2_9000_0000u64);
    let wide =
        |source: &str| bench(source).set("r3:r2", a).set("r5:r4", b).finish().get::<u64>("r1:r0");
    assert_eq!(wide("add r0, r2, r4 | adc r1, r3, r5"), a + b);
    assert_eq!(wide("sub r0, r2, r4 | sbc r1, r3, r5"), a.wrapping_sub(b));
}

#[test]
fn thirty_two_steps_divide() {
    let bench = bench(&"divs r0, r31, r0, r1 |".repeat(32))
        .set("r0", 0)
        .set("r31", 1000)
        .set("r1", 7)
        .finish();
    assert_eq!([bench.get::<u32>("r31"), bench.get("r0")], [142, 6]);
}

#[test]
fn narrow_registers_keep_only_their_bits() {
    assert_eq!(computed("mov m0, r1 | mov r0, m0", -1, 0), 0xF_FFFF);
    assert_eq!(computed("mov s0, r1 | mov r0, s0", -1, 0), 63);
}

#[test]
fn approximations_are_near_and_warn() {
    let mut bench = bench("invsqrt r0, r1 | wait 3 | invsqrt r0, r0").set("r1", 16f32);
    bench.core.set_strict(false);
    let mut bench = bench.finish();
    assert_eq!(bench.get::<f32>("r0"), 2.0);
    assert_eq!(bench.core.take_warnings().len(), 1);
}
