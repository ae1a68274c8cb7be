//! Listings of code in parts, as AMD's Chess linker lays it out, and code for other cores.

use xdna_isa::{HazardKind, Rules, assemble, check, disassemble, disassemble_parts, is_older_code};

fn code(source: &str) -> Vec<u8> {
    assemble(&source.replace('|', "\n")).unwrap().bytes
}

/// The lines of a listing that are no `nop`, without their bytes.
fn lines(listing: &str) -> Vec<String> {
    let line = |line: &str| format!("{} {}", line[..5].trim(), &line[55..]);
    listing.lines().map(line).filter(|line| !line.ends_with(" nop")).collect()
}

#[test]
fn padding_after_a_function_does_not_hide_the_start_of_the_next() {
    const RETURN: &str = "ret lr | nop | nop | nop | nop | nop";
    // Each padding is the start of a 16-byte bundle. The first meets the next function.
    let first = [code(RETURN), vec![0xE1, 0]].concat();
    let second = [code(&format!("acq r0, r1 | {RETURN}")), vec![0xE1, 0]].concat();
    let program = [first, second, vec![0; 12], code("done")].concat();
    let expected = [
        "0: ret lr",
        "e: // padding",
        "10: acq r0, r1",
        "14: ret lr",
        "22: // padding",
        "30: done",
    ];
    assert_eq!(lines(&disassemble_parts(&program, &[48..52, 0..16, 16..36])), expected);
}

#[test]
fn code_that_is_loaded_word_by_word_is_listed_as_one() {
    let program =
        code("nop | movxm r0, #77777 | ret lr | nop | mov r1, r0 | nop | nop | nop | done");
    let words: Vec<_> = (0..program.len()).step_by(4).map(|start| start..start + 4).collect();
    assert_eq!(disassemble_parts(&program, &words), disassemble(&program));
    assert!(disassemble(&program).ends_with("done\n"));
}

#[test]
fn ports_that_only_llvm_keeps_clear_are_hazards_only_under_strict_rules() {
    for source in [
        "jz r0, #0 | nop | nop | nop | nop | nop | ret lr; mov r1, r0 | nop | nop | nop | nop | nop",
        "st.s8 r0, [p0, #0] | lda.u8 r1, [p1, #0] | done",
    ] {
        let program = code(source);
        assert_eq!(check(&program, Rules::Chip), [], "{source}");
        let strict = check(&program, Rules::Strict);
        assert!(strict.iter().any(|hazard| hazard.kind == HazardKind::PortConflict), "{source}");
    }
}

#[test]
fn code_for_an_older_core_is_told_from_damaged_code() {
    let older = [&[0x15, 1, 0, 0x40, 0, 0][..], &[1, 0].repeat(5)].concat().repeat(8);
    assert!(is_older_code(&older));
    let ours = code(&"add r0, r0, #1 |".repeat(64));
    assert!(!is_older_code(&[&ours[..], &older[..16]].concat()));
    assert!(!is_older_code(&[0xFF; 64]) && !is_older_code(&[]));
}
