//! Each field holds its greatest value and refuses one more.

use xdna_array::TileKind::{Core, Memory, Shim};
use xdna_array::{
    Channel, ChannelControl, Descriptor, Dim, FieldError, LockOp, Master, Op, Packet, Port,
    Register, Slot, Task, Tile,
};

type Setter = fn(&mut Descriptor, u64);

fn lock(id: u64, value: i64) -> Option<LockOp> {
    Some(LockOp { id: id as u8, value: value as i8 })
}

#[test]
fn descriptor_fields_hold_their_maximum_and_refuse_one_more() {
    const STEP: [u64; 3] = [1 << 20, 1 << 17, 1 << 13];
    let fields: [(Setter, [u64; 3]); 24] = [
        (|bd, v| bd.address = 4 * v, [(1 << 46) - 1, (1 << 19) - 1, 16_383]),
        (|bd, v| bd.words = v as u32, [u32::MAX.into(), 131_071, 16_383]),
        (|bd, v| bd.dims[0].step = v as u32, STEP),
        (|bd, v| bd.dims[1].step = v as u32, STEP),
        (|bd, v| bd.dims[2].step = v as u32, STEP),
        (|bd, v| bd.dims[3].step = v as u32, [1, 1 << 17, 1]),
        (|bd, v| bd.iteration.step = v as u32, STEP),
        (|bd, v| bd.dims[0].wrap = v as u32, [1023, 1023, 255]),
        (|bd, v| bd.dims[1].wrap = v as u32, [1023, 1023, 255]),
        (|bd, v| bd.dims[2].wrap = v as u32, [0, 1023, 0]),
        (|bd, v| bd.dims[3].wrap = v as u32, [0; 3]),
        (|bd, v| bd.dims[0] = bd.dims[0].padded(v as u32, v as u32), [0, 63, 0]),
        (|bd, v| bd.dims[1] = bd.dims[1].padded(v as u32, v as u32), [0, 31, 0]),
        (|bd, v| bd.dims[2] = bd.dims[2].padded(v as u32, v as u32), [0, 15, 0]),
        (|bd, v| bd.iteration.wrap = v as u32, [64; 3]),
        (|bd, v| bd.iteration.current = v as u32, [63; 3]),
        (|bd, v| bd.next = Some(v as u8), [15, 47, 15]),
        (|bd, v| bd.acquire = lock(v, -1), [15, 191, 15]),
        (|bd, v| bd.release = lock(v, 1), [15, 191, 15]),
        (|bd, v| bd.acquire = lock(0, -(v as i64)), [64; 3]),
        (|bd, v| bd.release = lock(0, v as i64), [63; 3]),
        (|bd, v| bd.packet = Some(Packet { id: v as u8, kind: 0 }), [31; 3]),
        (|bd, v| bd.packet = Some(Packet { id: 0, kind: v as u8 }), [7; 3]),
        (|bd, v| bd.out_of_order_id = v as u8, [63; 3]),
    ];
    for (column, kind) in [Shim, Memory, Core].into_iter().enumerate() {
        // Fields are set one on top of another, so two that overlapped would spoil the round trip.
        let mut bd = Descriptor::linear(0, 1);
        for (set, most) in fields.map(|(set, most)| (set, most[column])) {
            set(&mut bd, most);
            assert_eq!(Descriptor::decode(kind, &bd.encode(kind).unwrap()), bd);
            let mut over = bd;
            set(&mut over, most + 1);
            assert!(most == u32::MAX.into() || over.encode(kind).is_err(), "{kind}: {over:?}");
        }
        let limits = kind.limits();
        assert_eq!(
            (limits.words, limits.step, limits.wrap),
            (bd.words, bd.dims[0].step, bd.dims[0].wrap)
        );
    }
}

#[test]
fn a_refusal_names_the_field_and_its_range() {
    let error = |bd: Descriptor| bd.encode(Core).unwrap_err().to_string();
    assert_eq!(error(Descriptor::linear(0, 16_384)), "length in words is 16384, outside 0..=16383");
    let still = Descriptor::strided(0, &[Dim::new(4, 1), Dim::new(2, 0)]).unwrap();
    assert_eq!(error(still), "step of dimension 1 is 0, outside 1..=8192");
    assert_eq!(Descriptor::linear(2, 1).encode(Shim), Err(FieldError::Unaligned(2)));
    assert!(Descriptor::strided(0, &[Dim::new(1 << 16, 1); 2]).is_err());
}

#[test]
fn known_words_are_reproduced() {
    // The words that mlir-aie writes for this pattern.
    let dims = [Dim::new(2, 1), Dim::new(8, 512), Dim::new(8, 2)];
    let bd = Descriptor::strided(0x1_0000, &dims).unwrap().iterating(4, 4096);
    let words = [0x80, 0x1_0000, 0, 0x20_0000, 0xC080_01FF, 0x200_0001, 0x30_0FFF, 0x200_0000];
    assert_eq!(bd.encode(Shim).unwrap(), words);
    let push =
        Op::push(Channel::mm2s(Tile::shim(0), 0), Task { descriptor: 0, runs: 4, token: true });
    assert_eq!(push, Ok(Op::Write { address: 0x1D214, value: 0x8003_0000 }));
    // The token route of hrx-system.
    let route = [(0x3F008, 0xC000_0045), (0x3F100, 0xC000_0000), (0x3F200, 0x0F1F_0135)];
    assert_eq!(Op::token_route(0), Ok(route.map(|(address, value)| Op::Write { address, value })));
}

#[test]
fn tasks_controls_and_switch_words_are_checked() {
    let odd = Channel::s2mm(Tile::memory(0), 1);
    let task = |descriptor, runs| Task { descriptor, runs, token: true };
    assert_eq!(task(47, 256).encode(odd).map(Task::decode), Ok(task(47, 256)));
    for refused in [task(47, 257), task(47, 0), task(23, 1), task(48, 1)] {
        assert!(refused.encode(odd).is_err(), "{refused:?}");
    }
    let control =
        ChannelControl { reset: true, controller: 15, finish_on_last: 3, ..Default::default() };
    assert_eq!(control.encode().map(ChannelControl::decode), Ok(control));
    let master = Master::Packet { arbiter: 5, selects: 9, drop_header: true };
    assert_eq!(master.encode().map(Master::decode), Ok(master));
    let slot = Slot { id: 31, mask: 30, select: 3, arbiter: 5 };
    assert_eq!(slot.encode().map(Slot::decode), Ok(Some(slot)));
    assert!(Slot { id: 32, ..slot }.encode().is_err());

    let (memory, core) = (Tile::memory(3), Tile::core(3, 3));
    assert!(
        Op::lock(core, 15, 63).is_ok()
            && Op::lock(core, 16, 0).is_err()
            && Op::lock(core, 0, 64).is_err()
    );
    assert!(
        Op::program(core, 0, &[0; 16_384]).is_ok() && Op::program(core, 0, &[0; 16_385]).is_err()
    );
    assert!(Op::data(core, 2, &[0]).is_err() && Op::data(Tile::shim(0), 0, &[0]).is_err());
    assert!(Op::connect(memory, Port::South(0), Port::North(4)).is_err());
    assert!(Op::connect(memory, Port::Dma(0), Port::East(0)).is_err());
    assert!(Op::connect(core, Port::South(0), Port::North(4)).is_ok());
}

#[test]
fn every_register_has_one_address() {
    for tile in [Tile::shim(7), Tile::memory(7), Tile::core(7, 3)] {
        let addresses = (tile.base()..tile.base() + (1 << 20)).step_by(4);
        let mut descriptor_words = 0;
        for (address, (found, register)) in
            addresses.filter_map(|at| Some((at, Register::decode(at)?)))
        {
            assert_eq!((found, register.address(tile)), (tile, Ok(address)));
            descriptor_words += u32::from(matches!(register, Register::Descriptor(..)));
        }
        assert_eq!(descriptor_words, [16 * 8, 48 * 8, 16 * 6][tile.kind() as usize]);
    }
}
