//! The functions' polynomials. Each has the least relative error of its degree over its range, except
//! that those of an [`Odd`] function are fitted to give the nearest BF16 as often as they can.

/// A polynomial in fixed point. Every partial result of Horner's rule fits its lanes.
pub(super) struct Polynomial {
    /// Fraction bits of the variable.
    pub t_bits: u32,
    /// Fraction bits of the coefficients and of the result.
    pub bits: u32,
    /// From the highest power down.
    pub coefficients: &'static [i32],
}

/// An odd BF16 function that reaches 1, as `x * polynomial(x² - centre)`.
///
/// At zero the polynomial is at least 1, and at least its nearest BF16. So no product is flushed,
/// and a zero keeps its sign.
pub(super) struct Odd {
    /// The least x for which the result is 1.
    pub limit: f64,
    /// Fraction bits of x² and of `centre`. The polynomial reads the difference as having 15.
    pub square_bits: u32,
    pub centre: u32,
    pub polynomial: Polynomial,
}

/// 2^t - 2, for t from 0 to 1.
pub(super) const EXP_BF16: Polynomial =
    Polynomial { t_bits: 15, bits: 14, coefficients: &[1278, 3704, 11401, -16385] };
/// 2^t.
pub(super) const EXP_F32: Polynomial = Polynomial {
    t_bits: 31,
    bits: 29,
    coefficients: &[116513, 667851, 5196288, 29787392, 128972411, 372130453, 536870913],
};
/// 1 / (1.5 + t), for t within 0.5.
pub(super) const RECIPROCAL_BF16: Polynomial =
    Polynomial { t_bits: 15, bits: 15, coefficients: &[-3424, 5136, -6420, 9630, -14564, 21846] };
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
    t_bits: 15,
    bits: 15,
    coefficients: &[-2106, 2566, -1074, 1766, -3416, 5042, -8286, 20724],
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
pub(super) const ERF_BF16: Odd = Odd {
    limit: 2.203125,
    square_bits: 13,
    centre: 19881,
    polynomial: Polynomial {
        t_bits: 15,
        bits: 15,
        coefficients: &[-4125, 7798, -9574, 11938, -14149, 20458],
    },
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
pub(super) const TANH_BF16: Odd = Odd {
    limit: 3.46875,
    square_bits: 12,
    centre: 24642,
    polynomial: Polynomial {
        t_bits: 15,
        bits: 14,
        coefficients: &[31574, -3244, -26894, -4919, 12904, -1695, 1661, -3403, 3609, -4055, 6581],
    },
};
/// ln(1 + t) / t, where 1 + t is within a factor of sqrt(2) of 1.
pub(super) const LOG_F32: Polynomial = Polynomial {
    t_bits: 31,
    bits: 30,
    coefficients: &[
        -81831180, 138562822, -142200597, 152276282, -178337914, 214769502, -268452492, 357913863,
        -536870786, 1073741824,
    ],
};
/// sin(x) / x at x = sqrt(t) pi / 2, for t up to 1.
pub(super) const SINC_F32: Polynomial = Polynomial {
    t_bits: 30,
    bits: 30,
    coefficients: &[-2344, 109539, -3200214, 54475095, -441558625, 1073741824],
};
