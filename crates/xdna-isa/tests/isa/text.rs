//! The assembler and the disassembler, on good input and bad.

use xdna_isa::{Instr, Reg, RegFile, assemble, decode_program, disassemble};

use crate::instr;

#[test]
fn labels_resolve_and_alignment_costs_no_bundle() {
    let source = "\u{feff}movxm p0, #.end // forward\r\nadd r0, r0, #1\r\n.p2align 4\r\ntop: jnz r0, #top\r\n.size 16\r\n.end: done";
    let program = assemble(source).unwrap();
    assert_eq!((program.labels["top"], program.labels[".end"], program.bytes.len()), (16, 22, 38));
    let bundles = decode_program(&program.bytes).unwrap();
    let instrs: Vec<_> =
        bundles.iter().map(|(_, bundle)| *bundle.instrs().next().unwrap()).collect();
    assert_eq!(instrs, ["movxm p0, #22", "add r0, r0, #1", "jnz r0, #16", "done"].map(instr));
}

#[test]
fn a_full_word_may_be_signed_or_unsigned() {
    assert_eq!(instr("movxm r0, #0xffffffff"), instr("movxm r0, #-1"));
    assert_eq!(instr("movxm r0, #0x80000000").to_string(), "movxm r0, #-0x80000000");
}

#[test]
fn bad_text_is_refused_with_its_line_and_cause() {
    let cases = [
        ("add r1, r1, #64", "`#64` does not fit operand 3 of `add R, R, #-64..=63`"),
        ("vlda x0, [p0, #32]", "`#32` does not fit operand 3 of `vlda X, [P, #-512..=448 by 64]`"),
        ("lda r0, [sp, #0]", "`#0` does not fit operand 3"),
        ("mova r0, #0xffffffff", "outside -1024..=1023"),
        ("movxm r0, #0x100000000", "no 32-bit number"),
        ("movxm r0, #-0x80000001", "outside"),
        ("vsel.16 x0, x1, x2, r3", "`r3` does not fit operand 4"),
        ("vlda.3d x0, [p0], d4", "`d4` does not fit"),
        ("mac r0, r1, r2, r3", "share a field"),
        ("vlda.fill.512 [p0, lf1, r24]", "share a field"),
        ("add r0, r1, r32", "`r32` is no register"),
        ("add r0, r1", "is none of `add R, R, R`"),
        ("frob r0", "no instruction `frob`"),
        ("j #nowhere", "no label `nowhere`"),
        ("movxm r0, #1; add r1, r1, r1", "need the same slot"),
        ("a: a: nop", "defined twice"),
        (".word 1", "neither"),
        (".size 3", ".size"),
    ];
    for (text, cause) in cases {
        let error = assemble(&format!("nop\n{text}")).expect_err(text).to_string();
        assert!(error.starts_with("line 2: ") && error.contains(cause), "{text}: {error}");
    }
    assert!(assemble(".size 4\nj #0").unwrap_err().to_string().contains("no format of 4 bytes"));
    assert!(
        Instr::build("add", &[Reg::new(RegFile::R, 0).into()])
            .unwrap_err()
            .to_string()
            .contains("takes 3 operands")
    );
}

#[test]
fn operands_alone_choose_a_form_only_when_they_settle_it() {
    for text in
        ["vlda x0, [p0], m1", "vlda.3d x0, [p0], d1", "vmac.f dm0, dm1, y0, y1, r2", "mov r0, #5"]
    {
        assert_eq!(
            Instr::build(instr(text).form().mnemonic(), instr(text).operands()),
            Ok(instr(text))
        );
    }
    let ambiguous = Instr::build("vlda", instr("vlda x0, [p0], #64").operands()).unwrap_err();
    assert_eq!(
        ambiguous.to_string(),
        "the operands could mean `vlda x0, [p0, #0x40]` or `vlda x0, [p0], #0x40`"
    );
}

#[test]
fn a_program_must_fit_the_core() {
    assert_eq!(assemble(&"nop\n".repeat(8192)).unwrap().bytes.len(), 16384);
    for source in ["nop\n".repeat(8193), "done\n".repeat(4097)] {
        assert!(assemble(&source).unwrap_err().to_string().contains("16384 bytes"));
    }
}

#[test]
fn damaged_text_never_panics() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut refused = 0;
    for _ in 0..5000 {
        let mut text: Vec<char> =
            crate::round_trip::random_bundle(&mut rng).to_string().chars().collect();
        let at = rng.usize(0..text.len());
        text[at] = rng.choice("é\0 \n#-:.,;[]$9xr".chars().collect::<Vec<_>>()).unwrap();
        refused += usize::from(assemble(&String::from_iter(text)).is_err());
    }
    assert!(refused > 3500, "{refused}");
}

#[test]
fn a_listing_goes_on_past_bad_bytes() {
    let bytes = [0x10, 0x00, 0x18, 0x00, 0x28, 0x10, 0x01];
    let listing = disassemble(&bytes);
    let lines: Vec<_> =
        listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "0: 10 00 <10 00 is in no bundle format>",
        "2: 18 00 28 10 ret lr",
        "6: 01 <the program ends inside a bundle of 16 bytes>",
    ];
    assert_eq!(lines, expected);
    assert!(decode_program(&bytes[2..]).unwrap_err().to_string().starts_with("at 0x4: "));
}

#[test]
fn the_manuals_example_assembles_and_is_clean() {
    let example = include_str!("../../../../docs/contributing/instruction-set.md")
        .split("```")
        .find_map(|fenced| fenced.strip_prefix("asm"))
        .unwrap();
    let program = assemble(example).unwrap();
    assert_eq!(program.labels["top"], 16);
    assert_eq!(xdna_isa::check(&program.bytes, xdna_isa::Rules::Sequential), []);
}
