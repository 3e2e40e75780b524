//! What LAPACK's routines assume.

use torchscope_torch::{Arguments, Result, Tensor};

use super::require;

/// Balancing a matrix that holds NaN writes out of bounds. `linalg_eig` has this check already.
pub(super) fn finite_matrix(arguments: &Arguments) -> Result<()> {
    let Some(matrix) = arguments.tensor("self") else { return Ok(()) };
    let is_finite = matrix.is_all_finite()?;
    require!(arguments, is_finite, "the input must not hold infinity or NaN");
    Ok(())
}

/// A pivot counts rows from 1. A negative one belongs to a 2 × 2 block, and so comes twice.
pub(super) fn ldl_pivots(arguments: &Arguments) -> Result<()> {
    let Some(pivots) = arguments.tensor("pivots").filter(Tensor::is_integers) else {
        return Ok(());
    };
    let rows = pivots.size_along(-1).unwrap_or(0).max(1);
    for of_one_matrix in pivots.integers()?.chunks(rows as usize) {
        let mut pivots = of_one_matrix.iter();
        while let Some(pivot) = pivots.next() {
            let is_valid = (1..=rows).contains(pivot)
                || ((-rows..0).contains(pivot) && pivots.next() == Some(pivot));
            require!(
                arguments,
                is_valid,
                "pivot {pivot} cannot come from ldl_factor on {rows} rows"
            );
        }
    }
    Ok(())
}

/// The loop over the exponent's bits never ends if it stays negative.
pub(super) fn negatable_power(arguments: &Arguments) -> Result<()> {
    require!(arguments, arguments.int("n") != Some(i64::MIN), "the exponent has no absolute value");
    Ok(())
}

pub(super) fn one_pivot_for_each_step(arguments: &Arguments) -> Result<()> {
    let (Some(factors), Some(pivots)) =
        (arguments.tensor("LU_data"), arguments.tensor("LU_pivots"))
    else {
        return Ok(());
    };
    if let Some((batch, &[rows, columns])) =
        factors.sizes()?.split_last_chunk().filter(|_| arguments.is_true("unpack_pivots"))
    {
        let (expected, given) = ([batch, &[rows.min(columns)]].concat(), pivots.sizes()?);
        require!(
            arguments,
            given == expected,
            "the pivots must have shape {expected:?}, and not {given:?}"
        );
    }
    Ok(())
}
