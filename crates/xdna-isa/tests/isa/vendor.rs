//! The table and the hazard checker, judged by programs that AMD's toolchain built.

use std::collections::BTreeSet;

use xdna_array::{Op, pdi, xclbin};
use xdna_isa::{Bundle, HazardKind, Rules, assemble, check, decode_program};

use crate::clones::Source;
use crate::{bytes_of, published};

/// The distinct core programs that an xclbin or a PDI loads.
fn programs(image: &[u8]) -> BTreeSet<Vec<u8>> {
    let pdi = if xclbin::recognise(image) { xclbin::parse(image).unwrap().pdi } else { image };
    let is_program_memory =
        |address: u32| address & 0xf_ffff == 0x2_0000 && address >> 20 & 0x1f >= 2;
    let program = |op| match op {
        Op::BlockWrite { address, words } if is_program_memory(address) => {
            Some(words.into_iter().flat_map(u32::to_le_bytes).collect())
        }
        _ => None,
    };
    pdi::parse(pdi).unwrap().into_iter().filter_map(program).collect()
}

/// Each program of `image` has `size` bytes, survives a trip through text, and has no hazard.
fn judge(name: &str, image: &[u8], size: usize) {
    let programs = programs(image);
    assert!(!programs.is_empty(), "{name}");
    for program in programs {
        assert_eq!(program.len(), size, "{name}");
        let text: String = decode_program(&program)
            .unwrap()
            .iter()
            .map(|(_, bundle)| format!("{bundle}\n"))
            .collect();
        assert_eq!(assemble(&text).unwrap().bytes, program, "{name}");
        assert_eq!(check(&program, Rules::Chip), [], "{name}");
    }
}

fn block_float_fixture() -> Vec<u8> {
    let file =
        published::file("virtio-accel-xdna", "tests/data/xbfp-mxint8-matmul-8x512x8-v1.xbfp");
    file[40..][..9478].to_vec()
}

#[test]
fn the_published_crates_program_is_clean() {
    judge("xbfp", &block_float_fixture(), 1424);
}

#[test]
fn hazards_planted_in_the_published_crates_program_are_found() {
    let program = programs(&block_float_fixture()).pop_first().unwrap();
    let bundles = decode_program(&program).unwrap();
    // Each pair of neighbours swaps places, which leaves every other address as it was.
    let swapped = |address: u32| {
        let index = bundles.iter().position(|&(at, _)| at == address).unwrap();
        let mut order: Vec<_> = bundles.iter().map(|(_, bundle)| bundle).collect();
        order.swap(index, index + 1);
        check(&order.into_iter().flat_map(bytes_of).collect::<Vec<_>>(), Rules::Chip)
    };
    for (address, kind) in [(0x4ce, HazardKind::EarlyRead), (0x32c, HazardKind::HardwareLoop)] {
        let found = swapped(address);
        assert!(found.iter().any(|hazard| hazard.kind == kind), "{address:#x}: {found:?}");
    }
}

#[test]
#[ignore = "needs clones; `make vendor-test` runs it"]
fn vendor_programs_are_clean() {
    let int8 = |op: &str| format!("engine/npu/xclbins/final_i8_{op}_qwen3_0_6b.xclbin");
    let gemm = |shape: &str| {
        format!("ggml/src/ggml-xdna/build/GEMM_M256_{shape}_tm64_tk64_tn64_bc0_cc0_c4_npu2.xclbin")
    };
    let saved = |name: &str| format!("saved_xclbins/{name}.xclbin");
    let elementwise =
        |op: &str| format!("examples/elementwise_arith/air_project/{op}_kernel_0.pdi");
    let sets = [
        (
            "1bit-MONSTER/1bit-MONSTER",
            "0f6d145911806e35e66958cc9aca2204d7d8f777",
            vec![(int8("O"), 2016), (int8("D"), 2016), (int8("QKV"), 2080)],
        ),
        (
            "1bit-MONSTER/1bit-MONSTER",
            "eed71c0e2f998ff278df1d549fef72dd31ccc691",
            vec![(int8("O"), 2080), (int8("QKV"), 2080)],
        ),
        (
            "Soket1/llama.cpp-xdna",
            "da83b9a95fae11aebe7d210dcf8288de597cdc3b",
            vec![(gemm("K256_N256"), 2256), (gemm("K256_N512"), 1840)],
        ),
        (
            "bong-water-water-bong/strixhalo-npu-setup",
            "b0609f9ee62f3f3d330e7739462b0535b4e629f9",
            vec![(saved("phase5_bf16_512x8192x512"), 2160)],
        ),
        (
            "amd/Triton-XDNA",
            "baf67c69097b8e9105f457b6a15748de678abe91",
            vec![(elementwise("sub"), 448), (elementwise("mul"), 464)],
        ),
    ];
    for (repository, commit, files) in sets {
        for (path, size) in files {
            let (directory, name) = path.rsplit_once('/').unwrap();
            let source = Source::find(repository, commit, directory);
            judge(name, &source.read(name), size);
        }
    }
}

/// The bytes and text on a line of llvm-objdump's.
fn listed_bundle(line: &str) -> Option<(Vec<u8>, &str)> {
    let (bytes, text) = line.strip_prefix(' ')?.split_once(": ")?.1.split_once('\t')?;
    Some((
        bytes.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect(),
        text,
    ))
}

#[test]
#[ignore = "needs clones; `make vendor-test` runs it"]
fn vendor_listings_match_in_bytes_and_text() {
    let (commit, directory) =
        ("b4a7deb2e8bf1315331a913c5a487341a68782cb", "experiments/m5-pretiled-gemm/artifacts");
    let source = Source::find("vegah/Npu-Embeddings", commit, directory);
    let names = source.text("");
    let listings: Vec<_> = names
        .lines()
        .filter(|name| name.starts_with("objdump_"))
        .map(|name| source.text(name))
        .collect();
    let pairs: Vec<_> =
        listings.iter().flat_map(|listing| listing.lines()).filter_map(listed_bundle).collect();
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    for (bytes, text) in &pairs {
        assert_eq!(squeeze(&Bundle::decode(bytes).unwrap().to_string()), squeeze(text));
        assert_eq!(&bytes_of(&text.parse().unwrap()), bytes, "{text}");
    }
    assert_eq!((listings.len(), pairs.len()), (35, 6422));
}
