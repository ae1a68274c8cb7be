//! Streams and PDIs read back as written, and no damage makes a parser panic.

use xdna_array::{Channel, Op, Tile, elf, pdi, stream};

/// One of each operation. The first `IN_A_PDI` suit a PDI.
fn operations() -> Vec<Op> {
    let address = Tile::core(2, 1).base();
    let block = |words| Op::BlockWrite { address, words: (0..words).collect() };
    let mut ops = Vec::from([0, 1, 2, 3, 252, 253, 254].map(block));
    ops.extend([
        Op::Write { address, value: 1 },
        Op::MaskWrite { address, mask: 0xF0, value: 0x20 },
        Op::Poll { address, mask: 3, value: 2 },
        Op::WaitToken { channel: Channel::mm2s(Tile::shim(3), 1), columns: 5, rows: 1 },
        Op::Patch { address: 0x1D004, argument: 7, offset: 5 << 32 | 8 },
        Op::Nop,
        Op::Preempt { level: 2 },
        Op::LoadPdi { id: 9, bytes: 10, address: 11 << 32 },
    ]);
    ops
}

const IN_A_PDI: usize = 10;

fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(bytes[offset..offset + 4].try_into().unwrap())
}

#[test]
fn a_stream_reads_back_and_is_parsed_exactly() {
    let bytes = stream::write(&operations()).unwrap();
    assert_eq!(bytes[..8], [0, 1, 4, 6, 8, 1, 0, 0]);
    assert_eq!(stream::parse(&bytes), Ok(operations()));
    let error = |bytes: &[u8]| stream::parse(bytes).unwrap_err().to_string();
    assert!(error(&[&bytes[..], &[0; 4]].concat()).contains("the header declares"));
    for (offset, value, problem) in [
        (0, 1, "version 1.1"),
        (2, 3, "generation 3"),
        (8, 14, "declares 14 operations"),
        (16, 2, "unknown operation 0x2"),
        (20, 5, "wrong size, tile or reserved field"),
    ] {
        let mut damaged = bytes.clone();
        damaged[offset] = value;
        assert!(error(&damaged).contains(problem), "{}", error(&damaged));
    }
}

#[test]
fn a_pdi_reads_back_and_has_the_published_checksums() {
    let ops = &operations()[..IN_A_PDI];
    let bytes = pdi::write(ops).unwrap();
    assert_eq!(pdi::parse(&bytes).unwrap(), ops);
    // Those of hrx-system's boot images.
    assert_eq!((word(&bytes, 0x8C), word(&bytes, 0xCC)), (0x9AC1_2A78, 0x1D39_289B));
    assert!(bytes[0x150..].starts_with(&pdi::write_cdo(ops).unwrap()));
    assert!(pdi::write(&operations()).unwrap_err().problem.contains("only a stream can hold"));
}

#[test]
fn a_masked_write_has_its_mask_first_in_a_pdi_and_last_in_a_stream() {
    let op = [Op::MaskWrite { address: 0, mask: 0xF0, value: 0x20 }];
    let (cdo, stream) = (pdi::write_cdo(&op).unwrap(), stream::write(&op).unwrap());
    assert_eq!(
        [word(&cdo, 28), word(&cdo, 32), word(&stream, 32), word(&stream, 36)],
        [0xF0, 0x20, 0x20, 0xF0]
    );
}

/// An ELF with 4 bytes of code, and 4 bytes of data in an 8-byte segment at `data`.
fn core_elf(data: u32) -> Vec<u8> {
    let header = [0x464C_457F, 0x1_0101, 0, 0, 264 << 16 | 2, 1, 0, 52, 0, 3, 32 << 16 | 52, 2, 0];
    let segments = [[1, 116, 0, 0, 4, 4, 5, 4], [1, 120, data, data, 4, 8, 6, 4]];
    let words = [&header[..], segments.as_flattened(), &[0xC0DE, 0xDA7A]].concat();
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

#[test]
fn an_elf_loads_into_the_windows_that_its_core_sees_and_fills_with_zeros() {
    let (core, north) = (Tile::core(0, 0), Tile::core(0, 1));
    let program = elf::parse(&core_elf(0x6_0010)).unwrap();
    let code = Op::BlockWrite { address: core.base() + 0x2_0000, words: vec![0xC0DE] };
    let data = Op::BlockWrite { address: north.base() + 0x10, words: vec![0xDA7A, 0] };
    assert_eq!(program.load(core), Ok(vec![code, data]));
    assert!(program.load(Tile::core(0, 3)).is_err());
    assert!(elf::parse(&core_elf(0x7_FFFC)).unwrap_err().problem.contains("does not fit"));
}

#[test]
fn truncated_files_are_refused_and_damaged_ones_never_panic() {
    type Accepts = fn(&[u8]) -> bool;
    let mut random = fastrand::Rng::with_seed(1);
    let files: [(Vec<u8>, Accepts); 3] = [
        (stream::write(&operations()[7..]).unwrap(), |bytes| stream::parse(bytes).is_ok()),
        (pdi::write(&operations()[..4]).unwrap(), |bytes| pdi::parse(bytes).is_ok()),
        (core_elf(0x7_0000), |bytes| elf::parse(bytes).is_ok()),
    ];
    for (file, accepts) in files {
        // A PDI may end in up to 12 bytes of padding.
        assert!(accepts(&file) && (0..file.len() - 12).all(|length| !accepts(&file[..length])));
        let mut refused = 0;
        for _ in 0..3000 {
            let mut damaged = file.clone();
            damaged[random.usize(..file.len())] = [0, 0xFF, random.u8(..)][random.usize(..3)];
            refused += usize::from(!accepts(&damaged));
        }
        assert!(refused > 300, "{refused}");
    }
}
