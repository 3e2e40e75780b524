//! Operators that change an image's height and width.

use torchscope_kernels::{Bilinear, Image};

use super::copies::{copy_into, following};
use super::relaid;
use super::windows::for_both_axes;
use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::Layout;

/// A float holds each position up to this, and the one halfway to the next.
const LONGEST_SIDE: f64 = (1 << 22) as f64;

fn scale_factors(call: Call) -> Option<[f64; 2]> {
    match &call.item("scale_factors")?.elements(2)?[..] {
        [down, across] => Some([down.as_number()?, across.as_number()?]),
        _ => None,
    }
}

/// By a power of two, where rounding cannot change which pixel is the nearest.
pub(super) fn upsample_nearest(call: Call) -> Option<Item> {
    by_repeating(call).or_else(|| relaid::on_libtorch(call))
}

fn by_repeating(call: Call) -> Option<Item> {
    let input = call.items().next()?.as_array()?;
    let &[batch, channels, height, width] = input.sizes() else { return None };
    let factors = match call.optional("output_size", Call::ints)? {
        Some(sizes) if sizes.len() == 2 && call.lacks("scale_factors") => {
            [sizes[0] as f64 / height as f64, sizes[1] as f64 / width as f64]
        }
        Some(_) => return None,
        None => scale_factors(call)?,
    };
    let factor = |axis: usize, name| {
        let own = *factors.get(axis).filter(|own| [1.0, 2.0, 4.0, 8.0, 16.0].contains(*own))?;
        call.optional(name, Call::number)?.is_none_or(|given| given == own).then_some(own as usize)
    };
    let (down, across) = (factor(0, "scales_h")?, factor(1, "scales_w")?);
    let sizes = [batch, channels, height * down, width * across];
    let nominal = Layout::in_format(&sizes, input.nominal().suggests_channels_last());
    let (actual, split) =
        (following(input, &nominal), [batch, channels, height, down, width, across]);
    let repeated = input.view(|layout| layout.unsqueezed(3).unsqueezed(5).expanded(&split))?;
    let target = actual.reshaped(&split)?;
    Array::compute(&actual, nominal, |data| copy_into(call.context(), &repeated, data, &target))
        .map(Item::Array)
}

/// Only for sides that both change. Along any other, libtorch ignores the scale factor.
///
/// What it declines runs on PyTorch's layout, as infinity spreads differently on another.
pub(super) fn upsample_bilinear(call: Call) -> Option<Item> {
    let input =
        call.items().next()?.as_array().filter(|input| input.actual().is_channels_last())?;
    let &[batch, channels, height, width] = input.sizes() else { return None };
    let (sides, aligns_corners) =
        ([height, width].map(|side| side as f64), call.flag("align_corners")?);
    (call.lacks("scales_h") && call.lacks("scales_w")).then_some(())?;
    let (wanted, factors) = match call.optional("output_size", Call::ints)?.as_deref() {
        Some(&[down, across]) if call.lacks("scale_factors") => {
            ([down as f64, across as f64], None)
        }
        Some(_) => return None,
        None => scale_factors(call)
            .map(|both| ([0, 1].map(|axis| (sides[axis] * both[axis]).floor()), Some(both)))?,
    };
    let side = |axis: usize| {
        let is_usual =
            [wanted[axis], sides[axis]].iter().all(|side| (2.0..LONGEST_SIDE).contains(side));
        (is_usual && wanted[axis] != sides[axis]).then_some(wanted[axis] as usize)
    };
    let [down, across] = for_both_axes(side)?;
    let step = |axis: usize| match factors {
        _ if aligns_corners => (sides[axis] - 1.0) as f32 / (wanted[axis] - 1.0) as f32,
        Some(both) => both[axis].recip() as f32,
        None => sides[axis] as f32 / wanted[axis] as f32,
    };
    let resizing = Bilinear {
        input: input.floats(),
        input_sizes: Image { batch, height, width, channels },
        output_sizes: Image { batch, height: down, width: across, channels },
        steps: [0, 1].map(step),
        aligns_corners,
    };
    let sizes = [batch, channels, down, across];
    let nominal = Layout::in_format(&sizes, input.nominal().suggests_channels_last());
    Array::compute(&Layout::channels_last(&sizes), nominal, |data| {
        resizing.run(call.context(), data)
    })
    .map(Item::Array)
}
