//! Masks of bools, as floats that kernels can read.

use torchscope_kernels::ElementType;

use crate::plan::array::Array;
use crate::plan::item::Item;

/// Turns true into 0 and false into minus infinity, with the same strides. What it repeats is converted once.
pub(super) fn additive_mask(item: &Item) -> Option<Array> {
    let mask = item.as_integers().filter(|mask| mask.element() == ElementType::Bool)?;
    let whole = mask.actual();
    let distinct = whole.without_repeats();
    let layout = distinct.is_dense().then(|| distinct.of_copy())?;
    let convert = |data: &mut [f32]| {
        let flags = mask.elements::<u8>().part(0, data.len()).iter();
        for (term, flag) in data.iter_mut().zip(flags) {
            *term = if flag == 0 { f32::NEG_INFINITY } else { 0.0 };
        }
        Ok(())
    };
    Array::compute(&layout, layout.clone(), convert)?.view(|own| own.expanded(&whole.sizes))
}
