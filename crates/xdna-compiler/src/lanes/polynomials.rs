//! The functions' polynomials. Each has the least relative error of its degree over its range.

/// A polynomial in fixed point. Every partial result of Horner's rule fits its lanes.
pub(super) struct Polynomial {
    /// Fraction bits of the variable.
    pub t_bits: u32,
    /// Fraction bits of the coefficients and of the result.
    pub bits: i32,
    /// From the highest power down.
    pub coefficients: &'static [i32],
}

/// 2^t, for t from 0 to 1.
pub(super) const EXP_BF16: Polynomial =
    Polynomial { t_bits: 14, bits: 14, coefficients: &[1278, 3704, 11401, 16383] };
/// The same.
pub(super) const EXP_F32: Polynomial = Polynomial {
    t_bits: 31,
    bits: 29,
    coefficients: &[116513, 667851, 5196288, 29787392, 128972411, 372130453, 536870913],
};
/// 1 / (1.5 + t), for t within 0.5.
pub(super) const RECIPROCAL_BF16: Polynomial =
    Polynomial { t_bits: 7, bits: 14, coefficients: &[-1712, 2568, -3210, 4815, -7282, 10923] };
/// The same.
pub(super) const RECIPROCAL_F32: Polynomial = Polynomial {
    t_bits: 23,
    bits: 30,
    coefficients: &[
        -11721852, 17583056, -17583196, 26374602, -42034482, 63051770, -94257136, 141385699,
        -212097329, 318145994, -477218588, 715827882,
    ],
};
/// 1 / sqrt(2.5 + 2t), for t within 0.75.
pub(super) const RSQRT_BF16: Polynomial = Polynomial {
    t_bits: 8,
    bits: 14,
    coefficients: &[-1053, 1283, -537, 883, -1708, 2521, -4143, 10362],
};
/// The same.
pub(super) const RSQRT_F32: Polynomial = Polynomial {
    t_bits: 24,
    bits: 30,
    coefficients: &[
        -18640849, 21761110, 13928167, -13137159, -21620642, 24089136, -13087485, 19155869,
        -30513351, 40646388, -54698756, 76022811, -108657653, 162983537, -271637551, 679093952,
    ],
};
/// erf(x) / x at x = (t + 1) / 0.75, for t within 1.
pub(super) const ERF_BF16: Polynomial = Polynomial {
    t_bits: 15,
    bits: 14,
    coefficients: &[-315, 607, 669, -2718, 1912, 2868, -8438, 11559],
};
/// erf(x) / x at x = 2(t + 1), for t within 1.
pub(super) const ERF_F32: Polynomial = Polynomial {
    t_bits: 30,
    bits: 30,
    coefficients: &[
        -917929, 1123269, 5712985, -9773156, -12273120, 37368794, -4870277, -72090383, 84801161,
        31739700, -176627225, 162149533, 56606361, -288678698, 304448314, -79591482, -216287924,
        423404529, -512168573, 534359572,
    ],
};
/// tanh(x) / x at x = 2(t + 1), for t within 1.
pub(super) const TANH_BF16: Polynomial = Polynomial {
    t_bits: 15,
    bits: 14,
    coefficients: &[-720, 1087, 1001, -2895, 2131, -335, -1821, 4483, -6735, 7898],
};
