//! Request frames, built field by field so that a test can also build wrong ones.

use std::sync::atomic::{AtomicU64, Ordering};

use virtio_accel_proto::KnownOpcode;
use zerocopy::IntoBytes;

/// A frame with a request ID that no other frame of this process has.
pub fn request(opcode: KnownOpcode, words: &[u64], tail: &[u8]) -> Vec<u8> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1_000_000);
    let payload = (size_of_val(words) + tail.len()) as u64;
    let header = [opcode as u64 | payload << 32, NEXT_ID.fetch_add(1, Ordering::Relaxed)];
    [header.as_bytes(), words.as_bytes(), tail].concat()
}

/// The request ID of a request or a response.
pub fn id(frame: &[u8]) -> u64 {
    word(frame, 8)
}

/// The 64-bit field at `offset`.
pub fn word(frame: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(frame[offset..offset + 8].try_into().unwrap())
}

/// `GET_DEVICE_INFO`.
pub fn device_info() -> Vec<u8> {
    request(KnownOpcode::GetDeviceInfo, &[], &[])
}

/// A command whose payload is one object ID. With ID zero, this also makes `CREATE_CONTEXT`.
pub fn on(opcode: KnownOpcode, object: u64) -> Vec<u8> {
    request(opcode, &[object], &[])
}

/// `ALLOCATE_BUFFER`, in shared memory, for every usage.
pub fn allocate(context: u64, bytes: u64) -> Vec<u8> {
    request(KnownOpcode::AllocateBuffer, &[context, bytes, 64, 3, 0x1f], &[])
}

/// `WRITE_BUFFER`.
pub fn write(buffer: u64, offset: u64, data: &[u8]) -> Vec<u8> {
    request(KnownOpcode::WriteBuffer, &[buffer, offset, data.len() as u64], data)
}

/// `READ_BUFFER`.
pub fn read(buffer: u64, offset: u64, bytes: u64) -> Vec<u8> {
    request(KnownOpcode::ReadBuffer, &[buffer, offset, bytes], &[])
}

/// `LOAD_PROGRAM`.
pub fn load(context: u64, image: xdna_guest::Image<'_>, resident_bytes: u64) -> Vec<u8> {
    let sizes = [image.bytes.len() as u64, resident_bytes];
    let tail = [image.target.as_bytes(), sizes.as_bytes(), image.bytes].concat();
    request(KnownOpcode::LoadProgram, &[context, image.format.get().into()], &tail)
}

/// `SUBMIT`, with no timeout. Each binding is a buffer, a length from its start, and an access.
pub fn submit(queue: u64, program: u64, bindings: &[(u64, u64, u8)]) -> Vec<u8> {
    let mut words = vec![queue, program, bindings.len() as u64, 0];
    for (slot, &(buffer, bytes, access)) in (0..).zip(bindings) {
        words.extend([buffer, 0, bytes, slot | u64::from(access) << 32]);
    }
    request(KnownOpcode::Submit, &words, &[])
}
