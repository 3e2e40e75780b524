//! The three transforms of F(4, 3), in one direction.
//!
//! They evaluate and interpolate polynomials at 0, ±A, ±B and infinity. These points lose a quarter
//! as much to rounding as the customary 1 and 2.

use crate::isa::Isa;
use crate::vector::Vector;

const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;

#[inline(always)]
pub(super) fn of_input<S: Isa>(d: [Vector<S>; 6]) -> [Vector<S>; 6] {
    let (even_a, odd_a) = (d[2].mul_add(-B2, d[4]), d[1].mul_add(-B2, d[3]));
    let (even_b, odd_b) = (d[2].mul_add(-A2, d[4]), d[1].mul_add(-A2, d[3]));
    [
        d[0].mul_add(A2 * B2, d[2].mul_add(-(A2 + B2), d[4])),
        odd_a.mul_add(A, even_a),
        odd_a.mul_add(-A, even_a),
        odd_b.mul_add(B, even_b),
        odd_b.mul_add(-B, even_b),
        d[1].mul_add(A2 * B2, d[3].mul_add(-(A2 + B2), d[5])),
    ]
}

#[inline(always)]
pub(super) fn of_filter<S: Isa>(g: [Vector<S>; 3]) -> [Vector<S>; 6] {
    const FOR_A: f32 = 1.0 / (2.0 * A2 * (A2 - B2));
    const FOR_B: f32 = 1.0 / (2.0 * B2 * (B2 - A2));
    let (even_a, even_b) = (g[2].mul_add(A2, g[0]) * FOR_A, g[2].mul_add(B2, g[0]) * FOR_B);
    [
        g[0] * (1.0 / (A2 * B2)),
        g[1].mul_add(A * FOR_A, even_a),
        g[1].mul_add(-A * FOR_A, even_a),
        g[1].mul_add(B * FOR_B, even_b),
        g[1].mul_add(-B * FOR_B, even_b),
        g[2],
    ]
}

#[inline(always)]
pub(super) fn of_products<S: Isa>(m: [Vector<S>; 6]) -> [Vector<S>; 4] {
    let (even_a, odd_a, even_b, odd_b) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        m[0] + even_a + even_b,
        odd_a.mul_add(A, odd_b * B),
        even_a.mul_add(A2, even_b * B2),
        odd_a.mul_add(A2 * A, odd_b.mul_add(B2 * B, m[5])),
    ]
}
