//! Reads the arguments that convolutions and pools share.

use crate::plan::call::Call;

/// A number for the height and one for the width, from a list of them or of one for both.
///
/// With one spatial dimension, the height gets `neutral`, which is also the least that is allowed.
pub(super) fn pair(
    call: Call,
    name: &str,
    dimensions: usize,
    neutral: usize,
) -> Option<[usize; 2]> {
    let moderate =
        |size: i64| usize::try_from(size).ok().filter(|size| (neutral..1 << 16).contains(size));
    match (dimensions, &call.ints(name)?[..]) {
        (1, &[width]) => Some([neutral, moderate(width)?]),
        (2, &[both]) => Some([moderate(both)?; 2]),
        (2, &[height, width]) => Some([moderate(height)?, moderate(width)?]),
        _ => None,
    }
}

/// Both results, if there is one for the height and for the width.
pub(super) fn for_both_axes(size: impl Fn(usize) -> Option<usize>) -> Option<[usize; 2]> {
    Some([size(0)?, size(1)?])
}
