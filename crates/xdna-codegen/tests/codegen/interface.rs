//! What a caller of the crate relies on, apart from the code's results.

use object::read::elf::{ElfFile32, FileHeader};
use object::{LittleEndian, Object, ObjectSegment, ObjectSymbol};
use xdna_codegen::{Codegen, Error, Options};

use crate::generator::{MEMORY_BYTES, generate};
use crate::harness::{CODEGEN, MEMORY, compile, every_mode, optimised, run};

const CALLS: &str = include_str!("cases/calls.mlir");
const PRESSURE: &str = include_str!("cases/spills.mlir");

#[test]
fn the_elf_holds_the_text_and_names_each_function() {
    let program = compile(CALLS, &optimised()).unwrap();
    let elf = ElfFile32::<LittleEndian>::parse(&program.elf[..]).unwrap();
    assert_eq!(elf.elf_header().e_machine(LittleEndian), 264);
    let segments: Vec<_> =
        elf.segments().map(|segment| (segment.address(), segment.data().unwrap())).collect();
    assert_eq!(segments, [(0, &program.text[..])]);
    let symbols: Vec<_> =
        elf.symbols().map(|symbol| (symbol.name().unwrap(), symbol.size() as usize)).collect();
    assert_eq!(
        symbols,
        program
            .functions
            .iter()
            .map(|function| (&function.name[..], function.bytes))
            .collect::<Vec<_>>()
    );
    assert_eq!(
        symbols.iter().map(|symbol| symbol.0).collect::<Vec<_>>(),
        ["main", "twice", "swap_and_add"]
    );
}

#[test]
fn an_object_links_as_if_compiled_with_its_caller() {
    const CALLER: &str = r#"func.func @main() {
      %c0 = arith.constant 0 : index
      %address = arith.constant 0x70000 : i32
      %words = "aie.buffer"(%address) : (i32) -> memref<?xi32>
      %x = memref.load %words[%c0] : memref<?xi32>
      %y = func.call @first(%x) : (i32) -> i32
      %z = func.call @second(%y) : (i32) -> i32
      memref.store %z, %words[%c0] : memref<?xi32>
      return
    }
    func.func private @first(i32) -> i32
    func.func private @second(i32) -> i32"#;
    const CALLEE: &str = "func.func @NAME(%x: i32) -> i32 {
      %square = func.call @square(%x) : (i32) -> i32
      %sum = arith.addi %square, %x : i32
      return %sum : i32
    }
    func.func private @square(%x: i32) -> i32 attributes {no_inline} {
      %square = arith.muli %x, %x : i32
      return %square : i32
    }";
    for options in every_mode() {
        CODEGEN.with(|codegen| {
            let objects = ["first", "second"].map(|name| {
                codegen.compile_object(&CALLEE.replace("NAME", name), name, &options).unwrap()
            });
            let program = codegen.link(CALLER, &objects.each_ref(), &[], &options).unwrap();
            let names: Vec<_> = program.functions.iter().map(|each| &each.name[..]).collect();
            assert_eq!(names, ["main", "first", "square", "second"]);
            assert_eq!(
                xdna_codegen::Object::bytes(&objects),
                program.text.len() - program.functions[0].bytes
            );
            assert_eq!(run(&program, &[3, 0, 0, 0]).unwrap().memory(MEMORY, 1), [156]);

            let [first, second] = &objects;
            let split = codegen.link(CALLER, &[first], &[second], &options).unwrap();
            let names: Vec<_> = split.functions.iter().map(|each| &each.name[..]).collect();
            assert_eq!(names, ["main", "first", "second", "square"]);
            assert_eq!(run(&split, &[3, 0, 0, 0]).unwrap().memory(MEMORY, 1), [156]);
            let other = codegen.link("func.func @main() { return }", &[], &[second], &options);
            assert_eq!(split.text.len(), xdna_isa::PROGRAM_BYTES);
            assert_eq!(split.text[split.gap.end..], other.unwrap().text[split.gap.end..]);
        });
    }
}

/// This program reads one half of a register while a load of which only the other half is used is in flight.
#[test]
fn a_result_that_is_half_used_is_no_hazard() {
    let (mlir, _) = generate(255, &[0; MEMORY_BYTES]);
    assert_eq!(compile(&mlir, &Options { force_spills: true, ..optimised() }).err(), None);
}

#[test]
fn another_session_gives_the_same_program() {
    for seed in 0..8 {
        let (mlir, _) = generate(seed, &[0; MEMORY_BYTES]);
        assert_eq!(
            compile(&mlir, &optimised()).unwrap(),
            Codegen::new().unwrap().compile(&mlir, &optimised()).unwrap()
        );
    }
}

#[test]
fn conservative_code_has_one_operation_a_bundle_and_no_wide_float_product() {
    let mlir = include_str!("cases/float.mlir");
    assert!(compile(mlir, &optimised()).unwrap().assembly.contains(", y"));
    let program = compile(mlir, &Options { conservative: true, ..optimised() }).unwrap();
    assert!(!program.assembly.contains(", y"));
    let bundles = xdna_isa::decode_program(&program.text).unwrap();
    assert!(bundles.iter().all(|(_, bundle)| bundle.instrs().count() <= 1));
}

fn events(count: u32) -> String {
    format!(
        r#"func.func @main() {{
          %first = arith.constant 0 : index
          %step = arith.constant 1 : index
          %end = arith.constant {count} : index
          scf.for %i = %first to %end step %step {{
            "aie.event"() {{id = 0}} : () -> ()
          }} {{unroll}}
          return
        }}"#
    )
}

#[test]
fn a_program_past_the_memory_is_refused_with_its_size() {
    assert_eq!(compile(&events(4090), &optimised()).unwrap().text.len(), 16_384);
    assert_eq!(compile(&events(4094), &optimised()), Err(Error::TooLarge { bytes: 16_400 }));
    assert!(
        compile(&events(2_000_000_000), &optimised())
            .unwrap_err()
            .to_string()
            .contains("100,000 operations")
    );
}

#[test]
fn a_stack_that_is_too_small_is_refused_with_its_need() {
    let needed = compile(PRESSURE, &optimised()).unwrap().stack_bytes;
    let with = |stack_bytes| compile(PRESSURE, &Options { stack_bytes, ..optimised() });
    assert_eq!(with(64), Err(Error::Stack { needed, available: 64 }));
    assert!(with(needed).is_ok());
}

#[test]
fn text_that_is_no_program_is_refused() {
    for text in
        ["", "\0", "func.func @main(", "func.func private @main()", "func.func @other() { return }"]
    {
        assert!(matches!(compile(text, &optimised()), Err(Error::Invalid(_))), "{text:?}");
    }
}
