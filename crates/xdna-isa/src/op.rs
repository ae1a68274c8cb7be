//! What a form does: its operation and the attributes that refine it.

/// Declares an enum whose variants the table spells by name.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub(crate) fn from_name(name: &str) -> Option<Self> {
                match name {
                    $(stringify!($variant) => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

named_enum! {
    /// The operation of a form. Each variant lists its operands, which are those of the assembly text, left to right.
    ///
    /// `address` stands for two operands: a pointer (or `sp`), then the offset or step that [`Addressing`] describes.
    /// `fifo` stands for a pointer, a FIFO register and a position register, then a step if there is an [`Addressing`].
    /// `sign` is a control register whose value says whether lanes are signed.
    Op {
        /// Fills a slot.
        Nop,
        /// `d, a`.
        Abs,
        /// `d, a, b or #imm`. Sets the carry.
        Add,
        /// `d, a, b`. Adds the carry and sets it.
        AddCarry,
        /// `d, a, b or #imm`. Leaves the carry alone; `d` is any scalar register.
        AddNoCarry,
        /// `d, a, b`. Sets the carry.
        Sub,
        /// `d, a, b`. Takes the carry and sets it.
        SubBorrow,
        /// `d, a, b`.
        And,
        /// `d, a, b`.
        Or,
        /// `d, a, b`.
        Xor,
        /// `d, a, count`. A negative count shifts right; arithmetically if `signed`.
        Shift,
        /// `d, a, b`.
        Mul,
        /// `d, d, a, b`.
        MulAdd,
        /// `d, d, a, b`.
        MulSub,
        /// `d, r31, a, b`. One step of a division.
        DivStep,
        /// `d, a`. Counts the leading bits that equal the sign.
        CountLeadingBits,
        /// `d, a`.
        CountLeadingZeros,
        /// `d, a`.
        PopCount,
        /// `d, a, b`.
        Eq,
        /// `d, a, b`.
        Ne,
        /// `d, a, b`. See `signed`.
        Lt,
        /// `d, a, b`. See `signed`.
        Ge,
        /// `d, a`.
        EqZero,
        /// `d, a`.
        NeZero,
        /// `d, a`. See `bits` and `signed`.
        Extend,
        /// `d, a, b, r27`. Takes `a` if `r27` is zero.
        SelectZero,
        /// `d, a, b, r27`. Takes `a` if `r27` is not zero.
        SelectNonZero,
        /// `d, [s3,] a [, s2]`. See `fixed_out` and `fixed_in`.
        Inverse,
        /// As [`Op::Inverse`].
        InverseSqrt,
        /// As [`Op::Inverse`].
        Sqrt,
        /// `d, a, s3`.
        FloatToFixed,
        /// `d, a, s2`.
        FixedToFloat,
        /// `d, a or #imm`. Every scalar move, in any slot and of any delay.
        Move,
        /// `pair`. Reads the tile's cycle counter.
        ReadCounter,

        /// `pointer or #target`.
        Jump,
        /// `pointer or #target`. Writes `lr`.
        Call,
        /// `lr`.
        Return,
        /// `a, #target`.
        JumpZero,
        /// `a, #target`.
        JumpNonZero,
        /// `d, a, pointer`. Jumps if `a` is not zero; `d` is `a - 1`.
        JumpNonZeroDecrement,
        /// `lock or #lock, value [, r26]`. With `r26`, only if that is not zero.
        Acquire,
        /// As [`Op::Acquire`].
        Release,
        /// Stops the core.
        Done,
        /// `#0 or #1`.
        Event,
        /// Raises the warning event.
        EventWarning,
        /// Raises the error event.
        EventError,
        /// `d`. See `non_blocking`.
        StreamRead,
        /// `a [, r28]`. See `non_blocking` and `last`; `r28` gives `last` at run time.
        StreamWrite,
        /// `id, #type [, r28]`. Otherwise as [`Op::StreamWrite`].
        PacketHeader,
        /// `m, #words, #operation, id [, r28]`. Otherwise as [`Op::StreamWrite`].
        ControlPacketHeader,

        /// `address`. Only steps the pointer.
        PointerAdd,
        /// `d, address`. Any register; see `bytes` and, below four bytes, `signed`.
        Load,
        /// `a, address`. Any register; see `bytes`.
        Store,
        /// `d, address`. Reads a register of the tile.
        LoadTile,
        /// `a, address`. Writes a register of the tile.
        StoreTile,
        /// `accumulator, address`. BF16 to FP32.
        LoadWiden,
        /// `accumulator, shift, sign, address`. See `factor`.
        LoadUpshift,
        /// `d, sign, address`.
        LoadUnpack,
        /// `d, addresses`. Four table look-ups; see `bits` and `part`.
        LoadGather,
        /// `accumulator, address`. FP32 to BF16.
        StoreNarrow,
        /// `accumulator, shift, sign, address`. See `factor`.
        StoreShiftRound,
        /// `a, sign, address`.
        StorePack,
        /// `fifo`.
        FifoFill,
        /// `fifo`. Also uses `lfe` and `r30`.
        FifoFillExtra,
        /// `d, fifo`. Takes `bytes`.
        FifoPop,
        /// `d, fifo`. Also uses `lfe` and `r30`.
        FifoPopExtra,
        /// `a, fifo`. Gives `bytes`.
        FifoPush,
        /// `a, fifo`. [`Op::ToBlockFloat`], then [`Op::FifoPush`].
        FifoPushConvert,
        /// `fifo`.
        FifoFlush,
        /// `fifo`. The flush that follows [`Op::FifoPushConvert`].
        FifoFlushConvert,

        /// `d, a`. Between vector, accumulator, mask or FIFO registers.
        VMove,
        /// `d, a, b`. Like every lane operation, see `bits`.
        VAdd,
        /// `d, a, b`.
        VSub,
        /// `d, a, b, mask`.
        VAddSub,
        /// `d, a, b`.
        VAnd,
        /// `d, a, b`.
        VOr,
        /// `d, a, b, mask`.
        VSelect,
        /// `mask, a`.
        VEqZero,
        /// `mask, a, b, sign`. No `sign` if `float`.
        VLt,
        /// As [`Op::VLt`].
        VGe,
        /// `d, mask, a, sign`.
        VAbsGtZero,
        /// `d, mask, a`.
        VNegGtZero,
        /// `d, mask, a`.
        VNotLtZero,
        /// `d, mask, a, b, sign`. No `sign` if `float`.
        VMaxLt,
        /// As [`Op::VMaxLt`].
        VMinGe,
        /// `d, mask, a, b, sign`.
        VMaxDiffLt,
        /// `d, mask, a, b, sign`.
        VSubLt,
        /// `d, mask, a, b, sign`.
        VSubGe,
        /// `d, scalar`.
        VBroadcast,
        /// `d, scalar, r29`.
        VBroadcastShuffle,
        /// `scalar, a, lane or #lane, sign`.
        VExtract,
        /// `d, a, lane or #lane`.
        VExtractBroadcast,
        /// `d, a, lane, r29`.
        VExtractBroadcastShuffle,
        /// `d, a, r29 or #0, scalar`.
        VInsert,
        /// `d, a, scalar`.
        VPushHigh,
        /// `d, scalar, a`.
        VPushLow,
        /// `d, a, b, bytes`.
        VShift,
        /// `d, a, step, b, r30`.
        VShiftAlign,
        /// `d, a, b, mode`.
        VShuffle,
        /// `d, a, sign`.
        VPack,
        /// `d, a, sign`.
        VUnpack,
        /// `accumulator, a, shift, sign`. See `factor`.
        Upshift,
        /// `d, accumulator, shift, sign`. See `factor`.
        ShiftRound,
        /// `accumulator, a`. BF16 to FP32.
        Widen,
        /// `d, accumulator`. FP32 to BF16.
        Narrow,
        /// `ex, accumulator or ex`. See `block`.
        ToBlockFloat,
        /// `d, w, shift`, or `d, accumulator, half, shift`. BF16 to INT32.
        VFloor,
        /// `w, accumulator`.
        VExp2,
        /// `w, accumulator`.
        VTanh,
        /// `d [, r31]`. See `part` and `cascade`.
        CascadeRead,
        /// `a`.
        CascadeWrite,

        /// `d, a, b, mode`. Like every accumulator operation, see `float`.
        AccMul,
        /// `d, a, b, mode`.
        AccNegMul,
        /// `d, accumulator, a, b, mode`.
        AccMac,
        /// `d, accumulator, a, b, mode`.
        AccMsc,
        /// `d, d, second, a, b, mode`. `second` is an accumulator, or `r31` if there is a `cascade`.
        AccAddMac,
        /// As [`Op::AccAddMac`].
        AccAddMsc,
        /// `d, accumulator, second, mode`. `second` is as for [`Op::AccAddMac`].
        AccAdd,
        /// As [`Op::AccAdd`].
        AccSub,
        /// `d, accumulator, mode`.
        AccNeg,
        /// `d, accumulator`.
        AccMove,
        /// `d`.
        AccClear,
    }
}

impl Op {
    /// Whether this changes the flow of control, after [`DELAY_SLOTS`](crate::DELAY_SLOTS) bundles.
    pub fn is_branch(self) -> bool {
        matches!(
            self,
            Op::Jump
                | Op::Call
                | Op::Return
                | Op::JumpZero
                | Op::JumpNonZero
                | Op::JumpNonZeroDecrement
        )
    }
}

named_enum! {
    /// A field of a bundle.
    Slot {
        /// Load unit A, and byte and half-word stores.
        LoadA,
        /// Load unit B.
        LoadB,
        /// The store unit, and narrowing conversions.
        Store,
        /// The scalar unit, branches through registers and locks.
        Alu,
        /// Moves and lane operations.
        Move,
        /// A long immediate. It takes the place of [`Slot::Alu`] and [`Slot::Move`].
        Long,
        /// The multiplier and the accumulator's adder.
        Vector,
    }
}

impl Slot {
    /// Every slot, in order.
    pub const ALL: [Slot; 7] =
        [Slot::LoadA, Slot::LoadB, Slot::Store, Slot::Alu, Slot::Move, Slot::Long, Slot::Vector];

    /// Two instructions fit in one bundle if the masks of their slots are disjoint.
    pub fn mask(self) -> u8 {
        match self {
            Slot::Long => Slot::Alu.mask() | Slot::Move.mask(),
            slot => 1 << slot as u8,
        }
    }

    pub(crate) fn bits(self) -> u32 {
        [20, 17, 20, 20, 22, 42, 26][self as usize]
    }
}

named_enum! {
    /// How the last operand combines with the pointer.
    Addressing {
        /// `[p, dj]`, `[p, #imm]` or `[sp, #imm]`: the sum is the address, and the pointer stays.
        Offset,
        /// `[p], m` or `[p], #imm`: the pointer is the address, and then steps.
        Post,
        /// `[p], d`: the pointer then steps by a two-dimensional counter.
        Post2d,
        /// `[p], d`: the pointer then steps by a three-dimensional counter.
        Post3d,
    }
}

named_enum! {
    /// How `r31` picks the part of an accumulator that the cascade stream supplies.
    Cascade {
        /// `r31` stays.
        Indexed,
        /// `r31` then steps.
        Stepping,
    }
}

/// What refines an [`Op`]. A field that does not apply is zero, false or `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// How the address is formed.
    pub addressing: Option<Addressing>,
    /// Bytes moved to or from memory, or through a FIFO.
    pub bytes: u8,
    /// The width of a lane or of an extended value.
    pub bits: u8,
    /// Signed scalar comparison, shift, extension or load.
    pub signed: bool,
    /// Floating-point lanes or accumulators.
    pub float: bool,
    /// How many times wider an accumulator lane is than a vector lane: 2 or 4.
    pub factor: u8,
    /// Elements that share an exponent: 8 or 16.
    pub block: u8,
    /// The 512-bit part that a cascade read fills, or the half (0 is low) that a gather takes its addresses from.
    pub part: u8,
    /// Whether `r31` directs a cascade read.
    pub cascade: Option<Cascade>,
    /// A stream access that sets a status flag instead of waiting.
    pub non_blocking: bool,
    /// A stream write that ends its packet.
    pub last: bool,
    /// The operand is fixed-point, scaled by `s2`.
    pub fixed_in: bool,
    /// The result is fixed-point, scaled by `s3`.
    pub fixed_out: bool,
}
