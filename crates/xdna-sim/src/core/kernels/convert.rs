//! Conversions between vectors and accumulators.

use bytemuck::cast;

use super::each;
use super::rounding::{Mode, limits};
use super::scalar::scale;
use crate::core::machine::{Call, Machine};

/// Shift registers count from -4 to 59 (AIE2).
const LARGEST_SHIFT: u32 = 59;

/// Extends the lanes of input 0 to 32 bits.
#[inline(always)]
fn extend<const N: usize>(m: &Machine, call: &Call, bytes: u32, signed: bool) -> [i32; N] {
    let lanes: [i32; N] = match bytes {
        1 => each(|i| (m.bytes(call.inputs[0], N)[i] as i8).into()),
        2 => {
            let halves: [i16; N] = m.input(call, 0);
            each(|i| halves[i].into())
        }
        _ => m.input(call, 0),
    };
    let kept = if signed { -1 } else { (u32::MAX >> (32 - 8 * bytes)) as i32 };
    each(|i| lanes[i] & kept)
}

/// `a, shift, sign, crupsmode, crsat -> accumulator`, for `N` lanes of 32 bits or `HALF` as many of
/// 64. The variant is the factor.
#[inline(always)]
pub(in crate::core) fn upshift<const N: usize, const HALF: usize>(m: &mut Machine, call: &Call) {
    let (shift, signed, saturation) =
        (m.scalar(call, 1), m.scalar(call, 2) != 0, m.scalar(call, 4));
    // Only a value that does not come back from the shift has overflowed.
    macro_rules! shifted {
        ($value:expr, $lane:ty) => {{
            let (value, low) = ($value, if saturation == 3 { -<$lane>::MAX } else { <$lane>::MIN });
            let result = if shift < <$lane>::BITS { value << shift } else { 0 };
            let overflowed = result >> shift.min(<$lane>::BITS - 1) != value;
            let limit = if value < 0 { low } else { <$lane>::MAX };
            if saturation & 1 != 0 && overflowed { limit } else { result }
        }};
    }
    if m.scalar(call, 3) == 0 {
        let lanes = extend::<N>(m, call, 4 / call.variant, signed);
        m.output::<[i32; N]>(call, 0, each(|i| shifted!(lanes[i], i32)));
    } else {
        let lanes = extend::<HALF>(m, call, 8 / call.variant, signed);
        let kept = if signed { -1 } else { i64::from(u32::MAX) };
        m.output::<[i64; HALF]>(call, 0, each(|i| shifted!(i64::from(lanes[i]) & kept, i64)));
    }
}

/// Writes the low `bytes` of each lane.
#[inline(always)]
fn truncate<const N: usize>(m: &mut Machine, call: &Call, lanes: [i32; N], bytes: u32) {
    match bytes {
        1 => m.output::<[u8; N]>(call, 0, each(|i| lanes[i] as u8)),
        2 => m.output::<[u16; N]>(call, 0, each(|i| lanes[i] as u16)),
        _ => m.output(call, 0, lanes),
    }
}

/// `accumulator, shift, sign, crsrsmode, crsat, crrnd -> d`, with the parameters of [`upshift`].
#[inline(always)]
pub(in crate::core) fn shift_round<const N: usize, const HALF: usize>(
    m: &mut Machine,
    call: &Call,
) {
    let Some(mode) = Mode::read(m, call, 5) else { return };
    let (shift, wide) = (m.scalar(call, 1), m.scalar(call, 3) != 0);
    let bytes = if wide { 8 } else { 4 } / call.variant;
    let (low, high) = limits(m.scalar(call, 4), 8 * bytes, m.scalar(call, 2) != 0);
    let rounding = mode.shifting_by(shift.min(LARGEST_SHIFT));
    let narrow = |value: i64| rounding.apply_64(value).max(low).min(high) as i32;
    if shift > LARGEST_SHIFT {
        shift_left::<N>(m, call, wide, bytes, (low, high));
    } else if wide {
        let lanes: [i64; HALF] = m.input(call, 0);
        truncate::<HALF>(m, call, each(|i| narrow(lanes[i])), bytes);
    } else if shift < 32 {
        let lanes: [i32; N] = m.input(call, 0);
        let (low, high) = (low.max(i32::MIN.into()) as i32, high.min(i32::MAX.into()) as i32);
        truncate::<N>(m, call, each(|i| rounding.apply_32(lanes[i]).max(low).min(high)), bytes);
    } else {
        let lanes: [i32; N] = m.input(call, 0);
        truncate::<N>(m, call, each(|i| narrow(lanes[i].into())), bytes);
    }
}

#[cold]
fn shift_left<const N: usize>(
    m: &mut Machine,
    call: &Call,
    wide: bool,
    bytes: u32,
    (low, high): (i64, i64),
) {
    let words: [i32; N] = m.input(call, 0);
    let lane = |i: usize| {
        if wide { cast([words[2 * i % N], words[(2 * i + 1) % N]]) } else { i64::from(words[i]) }
    };
    let by = 64 - m.scalar(call, 1);
    let shifted = |value: i64| {
        if high == i64::MAX { value << by } else { value.saturating_mul(1 << by).clamp(low, high) }
    };
    truncate::<N>(m, call, each(|i| shifted(lane(i)) as i32), bytes);
}

/// `a, sign, crunpacksize -> d`: 64 bytes of 8-bit lanes to 16, or of 4-bit lanes to 8.
#[inline(always)]
pub(in crate::core) fn unpack(m: &mut Machine, call: &Call) {
    let (bytes, signed): ([i8; 64], _) = (m.input(call, 0), m.scalar(call, 1) != 0);
    let lanes: [i16; 64] = if m.scalar(call, 2) != 0 {
        let kept = if signed { -1 } else { 0xFF };
        each(|i| i16::from(bytes[i]) & kept)
    } else {
        let kept = if signed { -1 } else { 0x0F0F };
        each(|i| (i16::from(bytes[i] >> 4) << 8 | i16::from(bytes[i] << 4 >> 4) & 0xFF) & kept)
    };
    m.output(call, 0, lanes);
}

/// `a, sign, crpacksize, crsat -> d`: the reverse of [`unpack`]. The sign applies to both widths.
#[inline(always)]
pub(in crate::core) fn pack(m: &mut Machine, call: &Call) {
    let (lanes, signed): ([i16; 64], _) = (m.input(call, 0), m.scalar(call, 1) != 0);
    let halves = m.scalar(call, 2) != 0;
    let (low, high) = limits(m.scalar(call, 3), if halves { 8 } else { 4 }, signed);
    let (low, high) = (low.max(i32::MIN.into()) as i32, high.min(i32::MAX.into()) as i32);
    let kept = match (signed, halves) {
        (true, _) => -1,
        (false, true) => 0xFFFF,
        (false, false) => 0xFF,
    };
    let clamp = |lane: i32| (lane & kept).max(low).min(high) as u8;
    let packed: [u8; 64] = if halves {
        each(|i| clamp(lanes[i].into()))
    } else {
        each(|i| clamp((lanes[i] as i8).into()) & 15 | clamp((lanes[i] >> 8).into()) << 4)
    };
    m.output(call, 0, packed);
}

/// `a -> accumulator`.
#[inline(always)]
pub(in crate::core) fn widen<const N: usize>(m: &mut Machine, call: &Call) {
    let lanes: [u16; N] = m.input(call, 0);
    m.output::<[u32; N]>(call, 0, each(|i| u32::from(lanes[i]) << 16));
}

/// `accumulator, crrnd -> d`. Subnormals round like other values, and a NaN stays one (AIE2).
#[inline(always)]
pub(in crate::core) fn narrow<const N: usize>(m: &mut Machine, call: &Call) {
    let Some(mode) = Mode::read(m, call, 1) else { return };
    let (lanes, rounding): ([i32; N], _) = (m.input(call, 0), mode.shifting_by(16));
    let narrow = |bits: i32| {
        let magnitude = bits & i32::MAX;
        let rounded = rounding.apply_32(if bits < 0 { -magnitude } else { magnitude }).abs();
        let rounded = if magnitude > 0x7F80_0000 { (magnitude >> 16).max(0x7F81) } else { rounded };
        (bits >> 16 & 0x8000 | rounded) as u16
    };
    m.output::<[u16; N]>(call, 0, each(|i| narrow(lanes[i])));
}

/// `a, shift, half -> d`: 16 BF16 lanes, scaled and rounded down to saturated integers. A NaN gives
/// the largest (AIE2).
#[inline(always)]
pub(in crate::core) fn floor(m: &mut Machine, call: &Call) {
    let lanes = m.input::<[[u16; 16]; 2]>(call, 0)[m.scalar_or_immediate(call, 2) as usize & 1];
    let scale = scale(m.scalar(call, 1));
    let floor = |bits: u16| {
        let scaled = (f64::from(f32::from_bits(u32::from(bits) << 16)) * scale).floor();
        let clamped = scaled.min(i32::MAX.into()).max(i32::MIN.into());
        // The sum has the integer in its low bits, which vectorises where a cast does not.
        (clamped + 1.5 * 2f64.powi(52)).to_bits() as u32
    };
    m.output::<[u32; 16]>(call, 0, each(|i| floor(lanes[i])));
}

/// `accumulator -> d`: `tanh` if the variant is 1, else `exp2`. The chip's results are cruder, and not public.
pub(in crate::core) fn non_linear(m: &mut Machine, call: &Call) {
    let function = if call.variant == 1 { f32::tanh } else { f32::exp2 };
    m.output(
        call,
        0,
        m.input::<[f32; 16]>(call, 0).map(|lane| (function(lane).to_bits() >> 16) as u16),
    );
}
