//! The matrix product that libtorch's linear layers end in, without the operators on the way to it.

use std::ffi::{c_char, c_int};

use crate::{Result, Tensor};

unsafe extern "C" {
    /// BLAS's `c = alpha * op(a) * op(b) + beta * c`, on column-major matrices.
    fn sgemm_(
        op_a: &c_char,
        op_b: &c_char,
        m: &c_int,
        n: &c_int,
        k: &c_int,
        alpha: &f32,
        a: *const f32,
        a_stride: &c_int,
        b: *const f32,
        b_stride: &c_int,
        beta: &f32,
        c: *mut f32,
        c_stride: &c_int,
    );
}

/// Adds `input` times the transpose of `weight` to `output`. All three are row-major floats and not
/// empty, and the rows of the first two are `width` long.
pub fn add_product(
    output: &mut [f32],
    input: &Tensor,
    weight: &Tensor,
    width: usize,
) -> Result<()> {
    let (input, weight) = (input.typed_memory::<f32>()?, weight.typed_memory::<f32>()?);
    let (rows, columns) = (input.len() / width, weight.len() / width);
    assert!(!output.is_empty() && output.len() == rows * columns);
    let [m, n, k] = [columns, rows, width].map(|size| c_int::try_from(size).expect("a small size"));
    let [transposed, as_it_is] = b"TN".map(u8::cast_signed);
    let (a, b, c) = (weight.cast().as_ptr(), input.cast().as_ptr(), output.as_mut_ptr());
    // SAFETY: `a` holds m × k elements, `b` n × k and `c` n × m, and libtorch exports MKL's
    // interface with 32-bit sizes.
    unsafe { sgemm_(&transposed, &as_it_is, &m, &n, &k, &1.0, a, &k, b, &k, &1.0, c, &m) };
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_row_meets_each_row_of_the_weight() {
        let tensor = |values: &[f32]| tch::Tensor::from_slice(values).into();
        let (input, weight) = (tensor(&[1., 2., 3., 4.]), tensor(&[1., 0., 0., 10., 100., 100.]));
        let mut output = [0.5; 6];
        super::add_product(&mut output, &input, &weight, 2).unwrap();
        assert_eq!(output, [1.5, 20.5, 300.5, 3.5, 40.5, 700.5]);
    }
}
