//! From the bytes of any supported format to an artifact.

use std::borrow::Cow;
use std::time::Duration;

use virtio_accel_core::{ArtifactFormat, ArtifactRef, BackendError, ByteSource, TargetIdentity};
use xdna_array::artifact::Artifact;

use crate::device::Loaded;
use crate::error::demand;
use crate::handles::Counted;
use crate::{Error, Numerics, Slot};

/// The format of the artifacts that `xdna-accel compile` writes: "XDNA". An exact one loads under any target.
pub const ARTIFACT_FORMAT: ArtifactFormat = ArtifactFormat::new(0x5844_4E41).unwrap();
/// The format of `virtio-accel-xdna`'s precompiled containers: "XDNP".
pub const XDNP_FORMAT: ArtifactFormat = ArtifactFormat::new(0x5844_4E50).unwrap();
/// The target by which a caller accepts block floating point. Such an artifact loads under no other.
pub const BLOCK_FLOAT_TARGET: TargetIdentity =
    TargetIdentity([u32::from_le_bytes(*b"XBLK"), 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
/// The same for an artifact that stores FP32 as BF16.
pub const BF16_NUMERICS_TARGET: TargetIdentity =
    TargetIdentity([u32::from_le_bytes(*b"XB16"), 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);

pub(crate) const MAX_ARTIFACT_BYTES: u64 = xdna_array::artifact::MAX_FILE_BYTES;

/// A verified program, with its constants and scratch in device memory.
#[derive(Debug)]
pub struct Program {
    pub(crate) context: u64,
    pub(crate) loaded: Loaded,
    pub(crate) compile_time: Option<Duration>,
    pub(crate) counted: Counted,
}

impl Program {
    /// What a submission binds: the inputs, then the outputs, each in the graph's order.
    pub fn slots(&self) -> &[Slot] {
        &self.loaded.executable().artifact().slots
    }

    /// The least `resident_bytes` that loads it.
    pub fn resident_bytes(&self) -> u64 {
        self.loaded.executable().resident_bytes()
    }
}

/// The target under which an artifact with these numerics loads.
pub(crate) fn target_for(numerics: Option<Numerics>) -> TargetIdentity {
    if numerics == Some(Numerics::Bf16) { BF16_NUMERICS_TARGET } else { BLOCK_FLOAT_TARGET }
}

/// Parses or compiles an artifact. Gives the time that compiling took, if any.
pub(crate) fn prepare(source: ArtifactRef<'_>) -> Result<(Artifact, Option<Duration>), Error> {
    let bytes = contiguous(source.payload)?;
    let (artifact, compile_time) = match source.format {
        ARTIFACT_FORMAT => (Artifact::parse(&bytes)?, None),
        XDNP_FORMAT => (Artifact::from_xdnp(&bytes)?, None),
        #[cfg(feature = "compile")]
        virtio_accel_tosa::ARTIFACT_FORMAT => {
            let start = std::time::Instant::now();
            (compile_graph(source.target, bytes.into_owned())?, Some(start.elapsed()))
        }
        #[cfg(not(feature = "compile"))]
        virtio_accel_tosa::ARTIFACT_FORMAT => {
            let reason = "this build has no compiler: use `xdna-accel compile`, or enable xdna-backend's `compile` feature";
            return Err(Error::new(BackendError::Unsupported, reason));
        }
        other => {
            let reason =
                format!("artifact format {:#x} is none of TOSA, XDNA and XDNP", other.get());
            return Err(Error::new(BackendError::Unsupported, reason));
        }
    };
    demand!(
        artifact.numerics != Numerics::BlockFloat || source.target == BLOCK_FLOAT_TARGET,
        Incompatible,
        "the artifact uses block floating point, which is outside TOSA's bound: ask for it with BLOCK_FLOAT_TARGET"
    );
    demand!(
        artifact.numerics != Numerics::Bf16 || source.target == BF16_NUMERICS_TARGET,
        Incompatible,
        "the artifact stores FP32 as BF16, which is outside TOSA's bound: ask for it with BF16_NUMERICS_TARGET"
    );
    Ok((artifact, compile_time))
}

fn contiguous(payload: &dyn ByteSource) -> Result<Cow<'_, [u8]>, Error> {
    let length = payload.len();
    demand!(
        length <= MAX_ARTIFACT_BYTES,
        ResourceLimit,
        "the artifact has {length} bytes, and the limit is {MAX_ARTIFACT_BYTES}"
    );
    if let Some(bytes) = payload.as_contiguous() {
        return Ok(bytes.into());
    }
    let mut bytes = Vec::new();
    demand!(
        bytes.try_reserve_exact(length as usize).is_ok(),
        OutOfMemory,
        "no memory for an artifact of {length} bytes"
    );
    bytes.resize(length as usize, 0);
    payload
        .read_at(0, &mut bytes)
        .map_err(|code| Error::new(code, "the artifact's bytes cannot be read"))?;
    Ok(bytes.into())
}

/// Compiles a TOSA file as `load_program` would, to bytes of [`ARTIFACT_FORMAT`]. It needs no device.
#[cfg(feature = "compile")]
pub fn compile(target: TargetIdentity, tosa: &[u8]) -> Result<Vec<u8>, Error> {
    Ok(compile_graph(target, tosa.to_vec())?.to_bytes()?)
}

#[cfg(feature = "compile")]
fn compile_graph(identity: TargetIdentity, tosa: Vec<u8>) -> Result<Artifact, Error> {
    let unknown = || {
        Error::new(
            BackendError::Incompatible,
            format!("target {:?} is not one that this backend advertises", identity.0),
        )
    };
    let target = xdna_graph::Target::from_identity(identity).ok_or_else(unknown)?;
    let graph = xdna_graph::Graph::from_tosa(tosa)?;
    target.admit(&graph)?;
    Ok(xdna_compiler::compile(&graph.into_folded(), &xdna_compiler::Options::default())?.artifact)
}
