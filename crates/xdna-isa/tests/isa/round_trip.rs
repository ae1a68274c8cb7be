//! Bytes, instructions and text stand for each other one to one.

use std::collections::HashSet;

use fastrand::Rng;
use xdna_isa::{Bundle, Form, Instr, Op, Operand, OperandKind, Slot, pad_to_alignment};

use crate::bytes_of;

/// An instruction of `form`. `choose` picks one of so many values for each field.
fn instance(form: Form, mut choose: impl FnMut(u64) -> u64) -> Instr {
    let mut choices = Vec::new();
    let operand = |spec: &xdna_isa::OperandSpec| {
        let count = match spec.kind {
            OperandKind::Reg(class) => class.regs().len() as u64,
            OperandKind::Imm(range) => {
                u64::from(range.max.abs_diff(range.min) / range.step as u32) + 1
            }
        };
        let choice =
            spec.tied_to.map_or_else(|| choose(count), |first| choices[usize::from(first)]);
        choices.push(choice);
        match spec.kind {
            OperandKind::Reg(class) => Operand::Reg(class.regs().nth(choice as usize).unwrap()),
            OperandKind::Imm(range) => {
                Operand::Imm(range.min.wrapping_add(choice as i32 * range.step))
            }
        }
    };
    Instr::new(form, &form.operands().iter().map(operand).collect::<Vec<_>>()).unwrap()
}

pub fn random_bundle(rng: &mut Rng) -> Bundle {
    let mut taken = 0;
    let mut instrs = Vec::new();
    for _ in 0..rng.usize(0..12) {
        let form = rng.choice(Form::all()).unwrap();
        if taken & form.slot().mask() == 0 && form.op() != Op::Nop {
            taken |= form.slot().mask();
            instrs.push(instance(form, |count| rng.u64(0..count)));
        }
    }
    Bundle::new(instrs).unwrap()
}

fn assert_round_trip(bundle: Bundle) {
    let bytes = bytes_of(&bundle);
    assert_eq!((bytes.len(), Bundle::length(bytes[0])), (bundle.size(), bundle.size()), "{bundle}");
    assert_eq!(Bundle::decode(&bytes), Ok(bundle));
    assert_eq!(bundle.to_string().parse(), Ok(bundle));
}

#[test]
fn the_table_has_every_form_once() {
    // llvm-aie has 879. Its 512-bit `vmov` is nine forms here and its `movs` two, since their timing varies by operand.
    assert_eq!(Form::all().len(), 879 + 8 + 1);
    assert_eq!(
        Form::all().map(|form| form.to_string()).collect::<HashSet<_>>().len(),
        Form::all().len()
    );
}

#[test]
fn every_form_round_trips_with_each_register_and_the_ends_of_each_range() {
    for form in Form::all() {
        let widest = form.operands().iter().map(|spec| {
            if let OperandKind::Reg(class) = spec.kind { class.regs().len() } else { 2 }
        });
        for turn in 0..widest.max().unwrap_or(1) as u64 {
            for instr in [
                instance(form, |count| turn % count),
                instance(form, |count| count - 1 - turn % count),
            ] {
                assert_eq!(Form::find(form.mnemonic(), instr.operands()).unwrap_or(form), form);
                assert_round_trip(Bundle::new([instr]).unwrap());
            }
        }
    }
}

#[test]
fn random_bundles_round_trip_at_every_size() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..3000 {
        let bundle = random_bundle(&mut rng);
        assert!(
            (0..bundle.size()).all(|size| bundle.padded_to(size).is_none()),
            "{bundle} is not the smallest"
        );
        assert!(bundle.padded_to(16).is_some());
        for padded in (0..=16).filter_map(|size| bundle.padded_to(size)) {
            assert!(padded.instrs().eq(bundle.instrs()));
            assert_round_trip(padded);
        }
    }
}

#[test]
fn all_77_formats_are_reached() {
    let nop = |slot| {
        Form::all()
            .find(|form| form.op() == Op::Nop && form.slot() == slot)
            .map(|form| Instr::new(form, &[]).unwrap())
    };
    let subsets = (0..128)
        .map(|subset| Slot::ALL.into_iter().filter(move |&slot| subset >> slot as u8 & 1 == 1));
    let bundles: HashSet<_> =
        subsets.filter_map(|slots| Bundle::new(slots.filter_map(nop)).ok()).collect();
    assert_eq!(bundles.len(), 77);
    bundles.into_iter().for_each(assert_round_trip);
}

#[test]
fn bytes_that_decode_encode_to_themselves() {
    let mut rng = Rng::with_seed(2);
    let (mut decoded, mut refused) = (0, 0);
    for _ in 0..30_000 {
        let mut bytes = bytes_of(&random_bundle(&mut rng));
        let bit = rng.usize(0..8 * bytes.len());
        bytes[bit / 8] ^= 1 << (bit % 8);
        match Bundle::decode(&bytes) {
            Ok(bundle) => {
                assert_eq!(bytes_of(&bundle), bytes[..bundle.size()]);
                assert!(
                    bundle
                        .instrs()
                        .all(|instr| Instr::new(instr.form(), instr.operands()) == Ok(*instr))
                );
                decoded += 1;
            }
            Err(_) => refused += 1,
        }
    }
    assert!(decoded > 5000 && refused > 5000, "{decoded} decoded, {refused} refused");
}

#[test]
fn any_run_from_an_aligned_start_can_be_padded() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..1000 {
        let original: Vec<_> = (0..rng.usize(0..6)).map(|_| random_bundle(&mut rng)).collect();
        let mut padded = original.clone();
        assert!(pad_to_alignment(&mut padded, 32));
        assert_eq!(padded.iter().map(Bundle::size).sum::<usize>() % 16, 0);
        assert!(
            padded
                .iter()
                .zip(&original)
                .all(|(padded, original)| padded.instrs().eq(original.instrs()))
        );
    }
    assert!(!pad_to_alignment(&mut [], 2));
}
