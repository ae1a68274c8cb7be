//! The four targets, and what each advertises.

use std::fmt;

use virtio_accel_core::TargetIdentity;
use virtio_accel_tosa::{
    self as tosa, CapabilityDescriptor, DTypeCapability, ExtensionSet, GraphCapabilities, Level,
    Op as Code, OperatorCapability, OperatorConstraints, ProfileSet, RuntimeConditionSupport,
    ValueRoles, Version,
};

use super::OPERATORS;
use crate::DType;
use crate::format::dtype_code;

/// A surface that a guest can ask for. The first three are those of `virtio-accel-xdna` 0.4.1,
/// with the same identities, operators and roles, but without its limits on shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// IDENTITY, MATMUL and MAX_POOL2D of BF16.
    Bf16,
    /// FP8 inputs, widened to BF16 and multiplied.
    Fp8,
    /// IDENTITY, MATMUL and RESCALE of INT8 and INT32.
    Integer,
    /// The whole of [`OPERATORS`].
    Full,
}

impl Target {
    /// Every target, in the order of [`CAPABILITIES`].
    pub const ALL: [Self; 4] = [Self::Bf16, Self::Fp8, Self::Integer, Self::Full];

    /// What the target advertises.
    pub const fn descriptor(self) -> &'static CapabilityDescriptor {
        &CAPABILITIES[self as usize]
    }

    /// The words that name the target in `load_program`.
    pub const fn identity(self) -> TargetIdentity {
        self.descriptor().target.to_identity()
    }

    /// The target that these words name. Any other subset of the full one counts as that.
    pub fn from_identity(identity: TargetIdentity) -> Option<Self> {
        let (named, full) =
            (tosa::Target::from_identity(identity).ok()?, Self::Full.descriptor().target);
        let extensions = named.extensions.union(full.extensions);
        let is_subset = tosa::Target { profiles: full.profiles, extensions, ..named } == full;
        Self::ALL
            .into_iter()
            .find(|own| own.identity() == identity)
            .or(is_subset.then_some(Self::Full))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bf16 => "bf16",
            Self::Fp8 => "fp8",
            Self::Integer => "integer",
            Self::Full => "full",
        })
    }
}

const FLOATS: ExtensionSet =
    ExtensionSet::BF16.union(ExtensionSet::FP8E4M3).union(ExtensionSet::FP8E5M2);
const EVERY_EXTENSION: ExtensionSet =
    FLOATS.union(ExtensionSet::INT16).union(ExtensionSet::INT4).union(ExtensionSet::DOUBLE_ROUND);
const CONST: OperatorCapability = OperatorCapability::new(Code::CONST);
const IDENTITY: OperatorCapability = OperatorCapability::new(Code::IDENTITY);
const FLOAT_MATMUL: OperatorCapability =
    OperatorCapability::constrained(Code::MATMUL, OperatorConstraints::ZERO_ZERO_POINTS);
const PLAIN_MAX_POOL: OperatorCapability = OperatorCapability::constrained(
    Code::MAX_POOL2D,
    OperatorConstraints::PROPAGATING_NAN.union(OperatorConstraints::ZERO_PADDING),
);

/// The first `N` types, in every role.
const fn types<const N: usize>() -> [DTypeCapability; N] {
    let mut types = [role(DType::Bool, ValueRoles::ALL); N];
    let mut index = 0;
    while index < N {
        types[index] = role(DType::ALL[index], ValueRoles::ALL);
        index += 1;
    }
    types
}

const EVERY_OPERATOR: [OperatorCapability; OPERATORS.len() + 2] = {
    let mut operators = [CONST; OPERATORS.len() + 2];
    operators[1] = OperatorCapability::new(Code::CONST_SHAPE);
    let mut index = 0;
    while index < OPERATORS.len() {
        let constraints = OperatorConstraints::CONSTANT_PARAMETERS;
        operators[index + 2] = OperatorCapability::constrained(OPERATORS[index].code, constraints);
        index += 1;
    }
    operators
};

/// The descriptor of each target, for `TosaCapabilityProvider`. The last is a second name for
/// [`Target::Full`], with only its floating-point extensions, which guests of any release send.
pub const CAPABILITIES: &[CapabilityDescriptor] = &[
    descriptor(
        (ProfileSet::FLOATING_POINT, ExtensionSet::BF16),
        &[role(DType::Bf16, ValueRoles::ALL), role(DType::Fp32, ValueRoles::OUTPUT)],
        &[CONST, IDENTITY, FLOAT_MATMUL, PLAIN_MAX_POOL],
    ),
    descriptor(
        (ProfileSet::FLOATING_POINT, FLOATS),
        &[
            role(DType::Fp8E4M3, ValueRoles::INPUT),
            role(DType::Fp8E5M2, ValueRoles::INPUT),
            role(DType::Bf16, ValueRoles::OUTPUT.union(ValueRoles::INTERMEDIATE)),
            role(DType::Fp32, ValueRoles::OUTPUT),
        ],
        &[OperatorCapability::new(Code::CAST), CONST, FLOAT_MATMUL],
    ),
    descriptor(
        (ProfileSet::INTEGER, ExtensionSet::NONE),
        &[role(DType::Int8, ValueRoles::ALL), role(DType::Int32, ValueRoles::ALL)],
        &[
            CONST,
            IDENTITY,
            OperatorCapability::new(Code::MATMUL),
            OperatorCapability::new(Code::RESCALE),
        ],
    ),
    full(EVERY_EXTENSION, &types::<{ DType::Int48 as usize + 1 }>()),
    full(FLOATS, &types::<{ DType::Fp32 as usize + 1 }>()),
];

const fn full(extensions: ExtensionSet, types: &'static [DTypeCapability]) -> CapabilityDescriptor {
    let mut full = descriptor((ProfileSet::ALL, extensions), types, &EVERY_OPERATOR);
    // An INT32 MUL requires that its product fits, which only the data can show.
    full.graph.runtime_conditions = RuntimeConditionSupport::AdvisoryOnly;
    full
}

const fn role(dtype: DType, roles: ValueRoles) -> DTypeCapability {
    DTypeCapability::new(dtype_code(dtype), roles)
}

const fn descriptor(
    (profiles, extensions): (ProfileSet, ExtensionSet),
    dtypes: &'static [DTypeCapability],
    operators: &'static [OperatorCapability],
) -> CapabilityDescriptor {
    CapabilityDescriptor {
        target: tosa::Target::new(Version::TOSA_1_0, profiles, Level::Level8K, extensions),
        dtypes,
        operators,
        graph: GraphCapabilities {
            max_regions: 1,
            max_blocks: 1,
            dynamic_shapes: false,
            runtime_conditions: RuntimeConditionSupport::None,
        },
    }
}
