//! Puts a refusal into words for the host's log.

use virtio_accel_core::{Accelerator, ByteSource};
use virtio_accel_device::{
    ChainLayoutError, CommandProcessor, ObjectId, UnrecoverableDecodeError, UnusableFrame,
};
use virtio_accel_proto::{
    AllocateBufferRequest, HARD_MAX_REQUEST_BYTES, KnownOpcode, LoadProgramRequest, ObjectPayload,
    RequestHeader, StatusCode, SubmitRequest, TransferBufferRequest,
};

use crate::frame::Request;

/// Why a chain went back with no response in it.
pub(crate) fn unusable(frame: UnusableFrame) -> String {
    match frame {
        UnusableFrame::ChainLayout(ChainLayoutError::ZeroLength) => "a descriptor is empty".into(),
        UnusableFrame::ChainLayout(_) => {
            "it is not readable descriptors followed by writable ones".into()
        }
        UnusableFrame::Request(UnrecoverableDecodeError::ResponseHeader) => {
            "it has no room for a response header".into()
        }
        UnusableFrame::Request(_) => "it holds no whole request header".into(),
        UnusableFrame::InsufficientResponse { required, available, .. } => {
            format!("its response needs {required} bytes, and has room for {available}")
        }
    }
}

/// Which request got `status`, and why. An accelerator logs its own reasons, just before this.
pub(crate) fn explain<A: Accelerator>(
    processor: &CommandProcessor<A>,
    request: &Request<'_>,
    status: StatusCode,
) -> String {
    let header = request.header();
    let (name, reason) = match header.known_opcode() {
        Ok(opcode) => (format!("{opcode:?}"), of_command(processor, request, opcode, status)),
        Err(_) => (format!("opcode {:#06x}", header.opcode), "the opcode is unknown".into()),
    };
    let reason = of_framing(header, request.len()).unwrap_or(reason);
    format!("request {} ({name}) refused with status {}: {reason}", header.request_id, status.0)
}

fn of_framing(header: RequestHeader, bytes: u64) -> Option<String> {
    let declared = size_of::<RequestHeader>() as u64 + u64::from(header.payload_bytes.get());
    if bytes > HARD_MAX_REQUEST_BYTES.into() {
        Some(format!("the frame has {bytes} bytes, and the limit is {HARD_MAX_REQUEST_BYTES}"))
    } else if bytes != declared {
        Some(format!("the frame has {bytes} bytes, and its header says {declared}"))
    } else if header.request_id == 0 {
        Some("a request ID may not be zero".into())
    } else {
        (header.flags != 0).then(|| format!("header flags {:#x} are reserved", header.flags))
    }
}

fn of_command<A: Accelerator>(
    processor: &CommandProcessor<A>,
    request: &Request<'_>,
    opcode: KnownOpcode,
    status: StatusCode,
) -> String {
    let object = request.payload::<ObjectPayload>().object_id.get();
    match status {
        StatusCode::RESOURCE_LIMIT => of_limit(processor, request, opcode),
        StatusCode::STALE_OBJECT if opcode == KnownOpcode::Submit => {
            "its queue, program and buffers are not all live in one context".into()
        }
        StatusCode::STALE_OBJECT => {
            format!("object {object:#x} was released, is of another kind, or predates a reset")
        }
        StatusCode::OUT_OF_BOUNDS if opcode != KnownOpcode::Submit => {
            let TransferBufferRequest { offset, bytes, .. } = request.payload();
            let size = ObjectId::from_raw(object)
                .and_then(|id| processor.state().buffer_record(id).ok())
                .map_or(0, |buffer| buffer.info().desc().bytes());
            format!("{bytes} bytes at offset {offset} do not fit a buffer of {size}")
        }
        StatusCode::OUT_OF_BOUNDS => "a binding does not fit its buffer".into(),
        StatusCode::BUSY => match opcode {
            KnownOpcode::DestroyContext => "the context still has objects",
            KnownOpcode::DestroyEvent => "the job has not ended",
            KnownOpcode::CancelEvent => "the job has already started or ended",
            KnownOpcode::Submit => "the accelerator cannot take the job now",
            KnownOpcode::LoadProgram => "too many loads are waiting for a compile",
            _ => "an event that has not been destroyed still uses the object",
        }
        .into(),
        StatusCode::INVALID_ARGUMENT => {
            "a length, ID, reserved field or value in the payload is invalid".into()
        }
        StatusCode::UNSUPPORTED => {
            "a flag, memory domain, format or operator is unsupported".into()
        }
        StatusCode::INCOMPATIBLE => "the target or the bindings do not suit the program".into(),
        StatusCode::PERMISSION_DENIED => "a buffer's usage does not allow this access".into(),
        StatusCode::OUT_OF_MEMORY => "there was not enough memory".into(),
        StatusCode::DEADLINE_EXPIRED => "its time ran out".into(),
        StatusCode::DEVICE_LOST => "the device is lost until the guest resets it".into(),
        _ => "the accelerator failed".into(),
    }
}

fn of_limit<A: Accelerator>(
    processor: &CommandProcessor<A>,
    request: &Request<'_>,
    opcode: KnownOpcode,
) -> String {
    let limits = processor.device_info().limits;
    let (policy, used) = (processor.resource_policy(), processor.retained_bytes());
    let counts = processor.state().resource_counts();
    match opcode {
        KnownOpcode::AllocateBuffer => format!(
            "{} bytes wanted; {} buffers (at most {} a context) hold {} of the buffer quota of {}",
            request.payload::<AllocateBufferRequest>().bytes,
            counts.buffers,
            limits.max_buffers_per_context,
            used.buffer_backing,
            policy.max_buffer_backing_bytes(),
        ),
        KnownOpcode::LoadProgram => {
            let charge = request.payload::<LoadProgramRequest>().resident_bytes;
            format!(
                "{charge} resident bytes declared; {} programs (at most {} a context) hold {} of \
                 the program quota of {}{}",
                counts.programs,
                limits.max_programs_per_context,
                used.program_resident,
                policy.max_program_resident_bytes(),
                if charge == u64::MAX { "; the device has no way to measure it" } else { "" },
            )
        }
        KnownOpcode::Submit => format!(
            "{} bindings (at most {}), with {} events live (at most {} a context)",
            request.payload::<SubmitRequest>().binding_count,
            limits.max_bindings_per_submission,
            counts.events,
            limits.max_events_per_context,
        ),
        KnownOpcode::CreateContext => format!("the limit is {} contexts", limits.max_contexts),
        KnownOpcode::CreateQueue => {
            format!("the limit is {} queues a context", limits.max_queues_per_context)
        }
        _ => "the transfer does not fit one frame".into(),
    }
}
