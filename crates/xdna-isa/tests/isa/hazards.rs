//! Each rule of the hazard checker, with a program that breaks it and the nearest one that does not.

use xdna_isa::HazardKind::*;
use xdna_isa::{HazardKind, Rules, assemble, check};

/// `|` ends a line, and `N*text` repeats one.
fn hazards(rules: Rules, source: &str) -> Vec<HazardKind> {
    let expand = |line: &str| {
        let (count, line) = line.trim().split_once('*').unwrap_or(("1", line));
        format!("{line}\n").repeat(count.parse().unwrap())
    };
    let program = assemble(&source.split('|').map(expand).collect::<String>()).unwrap();
    let mut kinds: Vec<_> = check(&program.bytes, rules).iter().map(|hazard| hazard.kind).collect();
    kinds.dedup();
    kinds
}

/// `template` has the hazard from `rules` up when its `?` is `bad`, and none when it is `good`.
#[track_caller]
fn planted(kind: HazardKind, rules: Rules, template: &str, bad: &str, good: &str) {
    assert_eq!(hazards(rules, &template.replace('?', bad)), [kind], "with {bad}");
    assert_eq!(hazards(rules, &template.replace('?', good)), [], "with {good}");
    if let Some(laxer) = [Rules::Strict, Rules::Chip].into_iter().find(|&laxer| laxer < rules) {
        assert_eq!(hazards(laxer, &template.replace('?', bad)), [], "under {laxer:?}");
    }
}

#[test]
fn a_read_with_no_older_value_is_early() {
    planted(
        EarlyRead,
        Rules::Chip,
        "lda r0, [p0, #0] | ?*nop | add r1, r0, r0 | 7*nop | add r2, r0, r0 | done",
        "5",
        "6",
    );
}

/// A multiplier reads its accumulator late, and so sees a write of its own bundle.
#[test]
fn a_write_in_the_readers_bundle_is_an_older_value() {
    planted(
        EarlyRead,
        Rules::Chip,
        "vlda bmll0, [p0, #0] | vmac.f dm1, dm0, y0, y1, r0; vmov ?, x0 | 7*nop | vst bmll0, [p0, #0] | done",
        "bmll2",
        "bmll0",
    );
}

#[test]
fn a_read_is_early_if_nothing_reads_the_new_value() {
    let start = "vclr dm0 | 6*nop | vmac.f dm0, dm0, y0, y1, r0 | ?*nop";
    planted(EarlyRead, Rules::Chip, &format!("{start} | vst bmll0, [p0, #0] | done"), "4", "5");
    planted(
        EarlyRead,
        Rules::Chip,
        &format!("{start} | vmac.f dm0, dm0, y0, y1, r0 | 6*nop | vst bmll0, [p0, #0] | done"),
        "1",
        "2",
    );
}

#[test]
fn reading_the_old_value_on_purpose_is_only_not_sequential() {
    planted(
        EarlyRead,
        Rules::Sequential,
        "mov r0, #1 | lda r0, [p0, #0] | ?*nop | st r0, [p1, #0] | 6*nop | st r0, [p1, #4] | done",
        "0",
        "6",
    );
    let half_used = "vlda bmll0, [p0, #0] | 6*nop | vlda bmhh0, [p0, #0] | vneg.f dm1, dm0, r0 | 6*nop | vst bmhh0, [p1, #0] | done";
    assert_eq!(hazards(Rules::Strict, half_used), []);
}

#[test]
fn hazards_are_followed_through_every_kind_of_branch() {
    // The load and the move share a write port when they are six bundles apart.
    let (slots, victim) = ("?*nop | lda r0, [p1, #0] | 3*nop", "2*nop | mova r1, #0 | done");
    for branch in [
        "j #there",
        "jz r2, #there",
        "jl #there",
        "movxm p0, #there | j p0",
        "movxm r5, #there | mov p0, r5 | jnzd r2, r2, p0",
    ] {
        let program =
            format!("{branch} | {slots} | .p2align 4 | done | .p2align 4 | there: | {victim}");
        assert_eq!(hazards(Rules::Strict, &program.replace('?', "1")), [PortConflict], "{branch}");
        assert_eq!(
            hazards(Rules::Strict, &program.replace('?', "1").replace("2*nop", "3*nop")),
            [],
            "{branch}"
        );
    }
}

#[test]
fn hazards_are_followed_through_returns_and_jump_tables() {
    let call = "jl #f | 5*nop | .p2align 4 | ?*nop | mova r1, #0 | done | .p2align 4 | f: | ret lr | 4*nop | lda r0, [p1, #0]";
    planted(PortConflict, Rules::Chip, call, "5", "4");
    let switch = "movxm r1, #table | add.nc p0, r1, r2 | j p0 | 5*nop | .p2align 4 | table: | j #a | 5*nop | j #b | 5*nop \
        | a: | done | .p2align 4 | b: | lda r0, [p1, #0] | ?*nop | mova r1, #0 | done";
    planted(PortConflict, Rules::Chip, switch, "5", "4");
    assert_eq!(hazards(Rules::Strict, &switch.replace('?', "4")), []);
    // The constant `again` names a jump too, and is no table.
    let calls = "top: | movxm r3, #again | movxm r1, #table | add.nc p0, r1, r2 | j p0 | movxm lr, #back | 4*nop \
        | .p2align 4 | back: | ?*nop | mova r0, #0 | .p2align 4 | again: | j #top | 5*nop | done | .p2align 4 | table: | j #f | 5*nop \
        | f: | ret lr | 4*nop | lda r1, [p1, #0]";
    planted(PortConflict, Rules::Chip, calls, "5", "4");
    assert_eq!(hazards(Rules::Strict, &calls.replace('?', "4")), []);
}

#[test]
fn two_writes_may_not_land_together() {
    planted(WriteClash, Rules::Chip, "vlda x0, [p0, #0]; vldb ?, [p1, #0] | done", "wh0", "wh1");
    planted(WriteClash, Rules::Chip, "lda r0, [p0, #0] | ?*nop | add r0, r1, r1 | done", "5", "6");
}

#[test]
fn targets_and_used_return_addresses_are_aligned() {
    planted(BranchAlignment, Rules::Chip, "j #there | 6*nop | ? | there: | done", "", ".p2align 4");
    planted(
        BranchAlignment,
        Rules::Chip,
        "jl #f | 4*nop | nopx | done | .p2align 4 | f: | ? | 5*nop",
        "ret lr",
        "done",
    );
}

#[test]
fn delay_slots_hold_no_branch_and_strictly_no_lock() {
    planted(
        DelaySlot,
        Rules::Chip,
        "jz r0, #end | ?*nop | j #end | 5*nop | .p2align 4 | end: | done",
        "4",
        "5",
    );
    planted(
        DelaySlot,
        Rules::Strict,
        "jz r0, #end | ?*nop | rel #48, r1 | .p2align 4 | end: | done",
        "4",
        "5",
    );
}

#[test]
fn execution_stays_on_instructions() {
    planted(Undecodable, Rules::Chip, "add r0, r0, r0 | ?", "nop", "done");
    planted(Undecodable, Rules::Chip, "j #0 | ?*nop", "4", "5");
    planted(Undecodable, Rules::Chip, "j #? | 5*nop | done", "0x400", "0x10");
    assert_eq!(
        check(&[0x10, 0], Rules::Chip)[0].to_string(),
        "at 0x0: 10 00 is in no bundle format"
    );
}

#[test]
fn locks_keep_their_distance() {
    planted(LockSpacing, Rules::Chip, "acq #48, r0 | ?*nop | rel #49, r0 | done", "2", "3");
    planted(LockSpacing, Rules::Strict, "acq #48, r0 | ?*nop | vldb x0, [p0, #0] | done", "4", "5");
    planted(LockSpacing, Rules::Strict, "acq #48, r0 | ?*nop | vst x0, [p0, #0] | done", "2", "3");
    planted(LockSpacing, Rules::Strict, "vst x0, [p0, #0] | ?*nop | rel #48, r0 | done", "2", "3");
    planted(
        LockSpacing,
        Rules::Strict,
        "st.s8 r1, [p0, #0] | ?*nop | rel #48, r0 | done",
        "8",
        "9",
    );
}

/// A loop whose last set-up bundle starts at 16, `lead` full bundles before the body.
fn hardware_loop(lead: usize, body: &str) -> String {
    let wide_nops = ".size 16 | nop | ".repeat(lead);
    format!(
        "movxm ls, #first | movxm le, #last | .p2align 4 | mov lc, #9 | .p2align 4 | {wide_nops} {body} | 6*nop | done"
    )
}

#[test]
fn hardware_loops_keep_their_rules() {
    let shape = |first: &str, last: &str| {
        hardware_loop(6, &format!("{first} | first: | 3*nop | {last} | last: | nop"))
    };
    planted(HardwareLoop, Rules::Chip, &shape("?", ".p2align 4 | .size 16"), "nop", "");
    planted(HardwareLoop, Rules::Chip, &shape("", "? | .size 16"), "", ".p2align 4");
    planted(HardwareLoop, Rules::Chip, &shape("", ".p2align 4 | .size ?"), "14", "16");
    planted(
        HardwareLoop,
        Rules::Chip,
        &shape("", "jz r0, #0 | ?*nop | .p2align 4 | .size 16"),
        "4",
        "5",
    );
    let sized = |lead, body: &str| {
        hardware_loop(lead, &format!("first: | {body} | .p2align 4 | .size 16 | last: | nop"))
    };
    planted(HardwareLoop, Rules::Chip, &sized(4, "?*nop"), "8", "9");
    planted(HardwareLoop, Rules::Strict, &sized(6, "?*nop"), "1", "2");
    assert_eq!(
        [2, 3].map(|lead| hazards(Rules::Strict, &sized(lead, "32*nop"))),
        [vec![HardwareLoop], vec![]]
    );
    planted(
        PortConflict,
        Rules::Chip,
        &sized(6, "mova r1, #0 | lda r0, [p0, #0] | ?*nop"),
        "4",
        "3",
    );
}

#[test]
fn what_cannot_be_followed_is_reported() {
    planted(Unchecked, Rules::Strict, "? | j p0 | 5*nop", "mov p0, r0", "mova p0, #0");
    planted(Unchecked, Rules::Strict, "jl #? | 5*nop | done", "0", "16");
    assert_eq!(check(&[0; 16386], Rules::Chip)[0].kind, Unchecked);
    let calls = |level: usize| {
        format!(
            "f{level}: | {} ret lr | 5*nop | .p2align 4 | ",
            format!("jl #f{} | 5*nop | ", level + 1).repeat(8)
        )
    };
    assert_eq!(
        hazards(Rules::Chip, &((0..14).map(calls).collect::<String>() + "f14: | ret lr | 5*nop")),
        [Unchecked]
    );
}

#[test]
fn a_full_program_of_optional_loops_is_checked_to_its_end() {
    let section = |index: usize| {
        let pointer = index % 8;
        format!(
            "jz r1, #skip{index} | movxm p{pointer}, #top{index} | 4*nop | .p2align 4 \
            | top{index}: | jnzd r0, r0, p{pointer} | 5*nop | .p2align 4 | skip{index}: | "
        )
    };
    let program = (0..338).map(section).collect::<String>()
        + "jz r2, #0 | 5*nop | lda r0, [p0, #0] | ?*nop | mova r1, #0 | done";
    assert_eq!(
        ["5", "4"].map(|gap| hazards(Rules::Strict, &program.replace('?', gap))),
        [vec![PortConflict], vec![]]
    );
}

#[test]
fn random_programs_are_checked_without_panic() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut found = 0;
    for _ in 0..100 {
        let mut bytes = Vec::new();
        (0..60).for_each(|_| crate::round_trip::random_bundle(&mut rng).encode(&mut bytes));
        let counts =
            [Rules::Chip, Rules::Strict, Rules::Sequential].map(|rules| check(&bytes, rules).len());
        assert!(counts.is_sorted(), "{counts:?}");
        found += counts[0];
    }
    assert!(found > 1000, "{found}");
}
