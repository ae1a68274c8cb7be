//! Latencies, ports and aliasing, against the figures in llvm-aie's itineraries.

use xdna_isa::{Form, OperandKind, Reg, Timing, Units};

use crate::instr;

/// Bundles until `reader` sees all that `writer` writes.
fn latency(writer: &str, reader: &str) -> Option<i32> {
    let writes = instr(writer).accesses().filter(|access| access.write);
    let pairs = writes.flat_map(|write| instr(reader).accesses().map(move |read| (write, read)));
    let dependent = pairs.filter(|(write, read)| !read.write && write.reg.overlaps(read.reg));
    dependent.map(|(write, read)| Timing::distance(write.timing, read.timing)).max()
}

#[test]
fn latencies_are_the_published_ones() {
    let cases = [
        ("add r0, r1, r2", "add r3, r0, r0", 1),
        ("add r0, r1, r2", "adc r3, r4, r5", 1),
        ("mul r0, r1, r2", "add r3, r0, r0", 2),
        ("mac r0, r0, r1, r2", "mac r0, r0, r1, r2", 1),
        ("lda r0, [p0, #0]", "add r3, r0, r0", 7),
        ("lda r0, [p0, #0]", "st.s8 r0, [p1, #0]", 1),
        ("mov.d3 r0, r1", "add r3, r0, r0", 4),
        ("jl #0", "ret lr", 4),
        ("vlda x0, [p0], #64", "vldb x1, [p0, #0]", 1),
        ("vlda.3d x0, [p0], d1", "mov r0, dc5", 1),
        ("vldb x1, [p0, #0]", "vmul.f dm0, y0, y1, r0", 7),
        ("vldb x1, [p0, #0]", "vunpack y2, x1, unpacksign0", 1),
        ("vlda.pop.576 ex0, [p0, lf0, r24]", "vmul.f dm0, ex0, ex1, r0", 8),
        ("vlda.ups.2x cml0, s0, upssign0, [p0, #0]", "vmac dm0, dm0, x0, x1, r0", 6),
        ("vups.2x cml0, x0, s0, upssign0", "vst bmlh0, [p0, #0]", 3),
        ("vsrs.2x x0, cml0, s0, srssign0", "vadd.16 x1, x0, x0", 4),
        ("vconv.bf16.fp32 x0, cml0", "vadd.16 x1, x0, x0", 2),
        ("vconv.bfp16ebs8.fp32 ex0, dm0", "vmul.f dm0, ex0, ex1, r0", 4),
        ("movx crrnd, #12", "vconv.bf16.fp32 x0, cml0", 1),
        ("vmac.f dm0, dm0, y0, y1, r0", "vmac.f dm0, dm0, y0, y1, r0", 3),
        ("vmac dm0, dm0, x0, x1, r0", "vmac dm0, dm0, x0, x1, r0", 2),
        ("vmac dm0, dm0, x0, x1, r0", "vst bmll0, [p0, #0]", 6),
        ("vadd.16 x0, x1, x2", "vadd.16 x3, x0, x0", 1),
        ("vadd.16 x0, x1, x2", "vst x0, [p0, #0]", 2),
        ("vadd.16 x0, x1, x2", "vconv.fp32.bf16 bmll0, wl0", 1),
        ("vadd.16 x0, x1, x2", "vconv.fp32.bf16 bmll0, wh0", 2),
        ("vtanh wl0, bmll0", "vadd.16 x3, x0, x0", 1),
        ("vtanh wh0, bmll0", "vadd.16 x3, x0, x0", 2),
        ("vlt.8 r17:r16, x0, x1, vaddsign0", "vsel.16 x2, x3, x4, r17", 2),
    ];
    for (writer, reader, expected) in cases {
        assert_eq!(latency(writer, reader), Some(expected), "{writer} -> {reader}");
    }
    assert_eq!(latency("vldb wl0, [p0, #0]", "vst wh0, [p1, #0]"), None);
}

#[test]
fn ports_clash_at_the_published_distances() {
    let cases: [(&str, &str, &[usize]); 12] = [
        ("lda r0, [p0, #0]", "mova r1, #0", &[6]),
        ("lda r0, [p0, #0]", "mul r1, r2, r3", &[5]),
        ("lda p1, [p0, #0]", "mova r1, #0", &[]),
        ("vlda x0, [p0, #0]", "vconv.bf16.fp32 x1, cml0", &[5]),
        ("vldb x0, [p0, #0]", "vconv.bf16.fp32 x1, cml0", &[]),
        ("vlda bmll0, [p0, #0]", "vups.2x cml1, x0, s0, upssign0", &[4]),
        ("vunpack y0, x2, unpacksign0", "vst x4, [p0, #0]", &[6]),
        ("vst.srs.2x cml0, s0, srssign0, [p0, #0]", "vst x0, [p1, #0]", &[2]),
        ("vlt.16 r16, x0, x1, vaddsign0", "mov r0, #1", &[1]),
        ("vadd dm0, dm1, dm2, r0", "vmov x0, bmll3", &[3]),
        ("st.s8 r0, [p0, #0]", "vldb x0, [p1, #0]", &[0, 1, 2, 3, 4, 5, 6]),
        ("mov r0, r1", "ret lr", &[0]),
    ];
    for (earlier, later, expected) in cases {
        let clashes = (0..12).filter(|&distance| {
            instr(earlier).ports().conflict(&instr(later).ports(), distance).is_some()
        });
        assert_eq!(clashes.collect::<Vec<_>>(), expected, "{earlier} -> {later}");
    }
}

#[test]
fn wide_registers_are_made_of_their_parts() {
    let units = |name: &str| Reg::named(name).unwrap().units();
    let cases = [
        ("r3:r2", "r2 r3"),
        ("y1", "wl2 wh2 x3"),
        ("dm4", "bmll4 bmlh4 cmh4"),
        ("qey1", "y1 el2 eh2 el3 eh3 q2 q3"),
        ("d5", "m5 dn5 dj5 dc5"),
        ("sf", "sfl sfh"),
    ];
    for (whole, parts) in cases {
        assert_eq!(
            units(whole),
            parts.split(' ').fold(Units::default(), |all, part| all | units(part)),
            "{whole}"
        );
    }
    let classes = Form::all().flat_map(Form::operands).filter_map(|spec| match spec.kind {
        OperandKind::Reg(class) => Some(class),
        OperandKind::Imm(_) => None,
    });
    let named =
        classes.flat_map(|class| class.regs()).fold(Units::default(), |all, reg| all | reg.units());
    assert!(named.iter().eq(0..Units::COUNT), "every unit can be named");
}
