//! The command packet that starts a stream on a compute unit (`START_CU`).
//!
//! Documented: `drivers/accel/amdxdna/amdxdna_ctx.h` in amd/xdna-driver for the header, and
//! iree-amd-aie's `driver/amdxdna` for the payload.

/// Firmware adds the DDR bias to this many arguments, and aborts a chained packet with fewer.
pub(crate) const PATCHED_ARGUMENTS: usize = 5;
/// The most arguments that anyone has run (mlir-aie's `many_buffers` test).
pub(crate) const MAX_ARGUMENTS: usize = 16;

const TYPE_UNIT: u32 = 3 << 28;
const RUN_STREAM: u64 = 3;
const STATE_MASK: u32 = 0xF;
const COUNT_SHIFT: u32 = 12;
const COUNT_MASK: u32 = 0x7FF << COUNT_SHIFT;
const FIRST_ARGUMENT: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    New = 1,
    Completed = 4,
    Error = 5,
    Aborted = 6,
    TimedOut = 8,
}

impl State {
    /// Any state that the driver does not set counts as an error.
    pub fn of(packet: &[u8]) -> Self {
        let known = [Self::New, Self::Completed, Self::Aborted, Self::TimedOut];
        known
            .into_iter()
            .find(|&state| state as u32 == u32::from(packet[0]) & STATE_MASK)
            .unwrap_or(Self::Error)
    }

    pub fn store(self, packet: &mut [u8]) {
        packet[0] = packet[0] & !(STATE_MASK as u8) | self as u8;
    }
}

/// After a timeout the driver fills the packet past its header with ones, and then with firmware's report, if
/// there is one: version 1, generation 0, and an operation's index (documented: `aie2_ctx.c` in amd/xdna-driver).
const HEALTH_HEADER: [u8; 8] = [1, 0, 0, 0, 0, 0, 0, 0];
/// The packet's header and that much of the report.
pub(crate) const ENDING_BYTES: usize = 16;

/// The index of the stream's operation at which a command timed out.
pub(crate) fn stuck_operation(packet: &[u8]) -> Option<usize> {
    let index = u32::from_le_bytes(*packet.get(4..)?.strip_prefix(&HEALTH_HEADER)?.first_chunk()?);
    (index != u32::MAX).then_some(index as usize)
}

pub(crate) fn store_health(packet: &mut [u8], operation: Option<usize>) {
    packet[4..].fill(0xFF);
    if let Some(index) = operation {
        packet[4..ENDING_BYTES]
            .copy_from_slice(&[&HEALTH_HEADER[..], &(index as u32).to_le_bytes()].concat());
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Packet {
    /// The position of the PDI in the context's list.
    pub unit: usize,
    pub stream_address: u64,
    pub stream_bytes: u32,
    pub arguments: Vec<u64>,
}

impl Packet {
    pub fn encode(&self) -> Vec<u8> {
        let arguments = self.arguments.len().max(PATCHED_ARGUMENTS);
        let bytes = FIRST_ARGUMENT + 8 * arguments;
        let header = TYPE_UNIT | (bytes as u32 / 4 - 1) << COUNT_SHIFT | State::New as u32;
        let mut packet = Vec::with_capacity(bytes);
        packet.extend(header.to_le_bytes());
        packet.extend((1u32 << self.unit).to_le_bytes());
        packet.extend(RUN_STREAM.to_le_bytes());
        packet.extend(self.stream_address.to_le_bytes());
        packet.extend(self.stream_bytes.to_le_bytes());
        packet.extend(self.arguments.iter().flat_map(|argument| argument.to_le_bytes()));
        packet.resize(bytes, 0);
        packet
    }

    /// Reads a packet as the driver and firmware would, or finds that they would not run it.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let long = |at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let (header, units) = (word(0)?, word(4)?);
        let end = 4 + 4 * ((header & COUNT_MASK) >> COUNT_SHIFT) as usize;
        let arguments: Vec<u64> =
            (FIRST_ARGUMENT..end).step_by(8).map(long).collect::<Option<_>>()?;
        let runnable = header & !(COUNT_MASK | STATE_MASK) == TYPE_UNIT
            && units != 0
            && long(8)? == RUN_STREAM
            && (PATCHED_ARGUMENTS..=MAX_ARGUMENTS).contains(&arguments.len());
        runnable.then_some(Self {
            unit: units.trailing_zeros() as usize,
            stream_address: long(16)?,
            stream_bytes: word(24)?,
            arguments,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_has_the_pinned_layout() {
        let layout = &crate::pinned_layout()["command_packet"];
        let arguments = vec![0x1111_2222_3333, 2, 3, 4, 5];
        let packet = Packet { unit: 2, stream_address: 0x400_8000, stream_bytes: 300, arguments };
        let mut bytes = packet.encode();
        let word = |field: &str| {
            let at = layout["offsets"][field].as_u64().unwrap() as usize;
            u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap())
        };
        assert_eq!(format!("{:#010X}", word("header")), layout["header_with_five_arguments"]);
        let fields = ["unit_mask", "kind", "stream_address", "stream_bytes", "arguments"];
        assert_eq!(fields.map(word), [4, 3, 0x400_8000, 300, 0x2222_3333]);
        assert_eq!(Packet::decode(&bytes), Some(packet));
        for state in [State::New, State::Completed, State::Error, State::Aborted, State::TimedOut] {
            state.store(&mut bytes);
            assert_eq!(layout["states"][format!("{state:?}")], bytes[0]);
            assert_eq!(State::of(&bytes), state);
        }
        store_health(&mut bytes, None);
        assert_eq!(stuck_operation(&bytes), None);
        for (field, value) in [("version", 1_u32), ("npu_gen", 0), ("txn_op_idx", 77)] {
            let at = layout["offsets_after_a_timeout"][field].as_u64().unwrap() as usize;
            bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
        }
        assert_eq!(stuck_operation(&bytes), Some(77));
    }
}
