//! Operators that only move elements.

use smallvec::SmallVec;
use torchscope_kernels::{
    self as kernels, Context, Dims, ElementType, IntegerFunction, Strided, Target,
};
use torchscope_torch::Device;

use super::integers::{self, Operand};
use super::relaid;
use crate::plan::array::{Array, element_type};
use crate::plan::call::Call;
use crate::plan::item::{Item, MOST_ELEMENTS};
use crate::plan::layout::{Layout, position};

/// libtorch's codes for memory formats.
const ROW_MAJOR: i64 = 0;
const PRESERVE: i64 = 1;
const CHANNELS_LAST: i64 = 2;
/// Its code for the layout of an ordinary tensor.
const STRIDED: i64 = 0;

fn in_format(call: Call, array: &Array) -> Option<Layout> {
    match call.optional("memory_format", Call::int)? {
        None | Some(PRESERVE) => Some(array.nominal().of_copy()),
        Some(ROW_MAJOR) => Some(Layout::row_major(array.sizes())),
        Some(CHANNELS_LAST) if array.rank() == 4 => Some(Layout::channels_last(array.sizes())),
        Some(_) => None,
    }
}

/// A result keeps the order in memory of a relaid input, as the next kernel most likely wants it.
pub(super) fn following(input: &Array, nominal: &Layout) -> Layout {
    match input.is_relaid() {
        true => Layout::in_order(&nominal.sizes, &input.actual().order()),
        false => nominal.clone(),
    }
}

/// Copies all of `from` into a part of `data`.
pub(super) fn copy_into(
    context: &Context,
    from: &Array,
    data: &mut [f32],
    part: &Layout,
) -> kernels::Result {
    let target = Target { data: &mut data[part.offset..], strides: &part.strides };
    kernels::copy(context, from.sizes(), from.strided(from.actual()), target)
}

pub(super) fn contiguous(call: Call) -> Option<Item> {
    let array = call.any_array("self").filter(|_| call.int("memory_format") != Some(PRESERVE))?;
    let layout = in_format(call, array)?;
    match array.nominal().matches(&layout) {
        true => Some(array.clone().into()),
        false => array.read_only_copy(call.context(), layout).map(Item::Array),
    }
}

pub(super) fn clone(call: Call) -> Option<Item> {
    let array = call.any_array("self")?;
    let nominal = in_format(call, array)?;
    array.copied(call.context(), &following(array, &nominal), nominal).map(Item::Array)
}

/// Whether the options of a new tensor ask for nothing special.
pub(super) fn is_ordinary_on_cpu(call: Call) -> Option<bool> {
    let is_on_cpu = || call.item("device")?.as_other()?.as_device().map(|to| to == Device::CPU);
    Some(
        call.optional("layout", Call::int)?.is_none_or(|layout| layout == STRIDED)
            && (call.lacks("device") || is_on_cpu()?)
            && call.optional("pin_memory", Call::flag)? != Some(true),
    )
}

/// The type that the `dtype` argument asks for, if it is given.
pub(super) fn wanted_type(call: Call, otherwise: ElementType) -> Option<ElementType> {
    call.optional("dtype", Call::int)?.map_or(Some(otherwise), element_type)
}

/// A conversion that has nothing to do, or one from integers or bools.
pub(super) fn convert(call: Call) -> Option<Item> {
    let array = call.any_array("self").filter(|_| call.lacks("memory_format"))?;
    (is_ordinary_on_cpu(call)? && call.optional("copy", Call::flag)? != Some(true)).then_some(())?;
    let element = match call.optional("other", Call::any_array)? {
        Some(other) => other.element(),
        None => wanted_type(call, array.element())?,
    };
    if element == array.element() {
        return Some(array.clone().into());
    }
    let source = (!array.is_float()).then_some([Operand::Array(array)])?;
    integers::apply(call, IntegerFunction::Copy, &source, element, array.actual().of_copy())
}

pub(super) fn repeat(call: Call) -> Option<Item> {
    let (input, counts) = (call.array("self")?, call.ints("repeats")?);
    let added = counts.len().checked_sub(input.rank()).filter(|_| counts.len() <= 8)?;
    let own = (0..added).fold(input.actual().clone(), |layout, _| layout.unsqueezed(0));
    // Each axis becomes two, of which the outer one goes over the same elements again.
    let (mut split, mut strides, mut sizes) = (Dims::new(), Dims::new(), Dims::new());
    for (axis, &count) in counts.iter().enumerate() {
        let count = usize::try_from(count).ok()?;
        split.extend([count, own.sizes[axis]]);
        strides.extend([0, own.strides[axis]]);
        sizes.push(count.checked_mul(own.sizes[axis])?);
    }
    let (layout, source) =
        (Layout::row_major(&sizes), Strided { data: input.floats(), strides: &strides });
    let fill = |data: &mut [f32]| {
        kernels::copy(
            call.context(),
            &split,
            source,
            Target { data, strides: &kernels::row_major_strides(&split) },
        )
    };
    Array::compute(&layout, layout.clone(), fill).map(Item::Array)
}

/// As in libtorch, it joins the two parts for one axis after another.
pub(super) fn roll(call: Call) -> Option<Item> {
    let (shifts, dims) = (call.ints("shifts")?, call.ints("dims")?);
    (shifts.len() == dims.len() && !dims.is_empty()).then_some(())?;
    shifts.iter().zip(&dims).try_fold(call.item("self")?.clone(), |rolled, (shift, &dim)| {
        let array = rolled.as_array()?;
        let axis = array.actual().axis(dim)?;
        let size = array.sizes()[axis];
        let moved = Some(shift.rem_euclid(size as i64) as usize).filter(|&moved| moved > 0)?;
        let part = |start, len| array.view(|layout| Some(layout.narrowed(axis, start, len)));
        joined(call, &[part(size - moved, moved)?, part(0, size - moved)?], axis, true)
    })
}

pub(super) fn cat(call: Call) -> Option<Item> {
    let items = call.item("tensors")?.elements(MOST_ELEMENTS)?;
    let parts: SmallVec<_, 4> = items.iter().filter_map(Item::as_array).cloned().collect();
    let first = parts.first()?;
    let axis = first.actual().axis(call.int("dim")?)?;
    // A cache starts as an empty tensor, which may lack the other dimensions.
    let is_empty_part = |item: &Item| {
        let tensor = item.as_other()?.as_tensor().filter(|tensor| tensor.is_cpu_float())?;
        let fits = |(own, &size): (usize, &i64)| {
            size as usize == if own == axis { 0 } else { first.sizes()[own] }
        };
        let sizes = tensor.sizes().ok()?;
        Some(sizes == [0] || (sizes.len() == first.rank() && sizes.iter().enumerate().all(fits)))
    };
    let mut others = items.iter().filter(|item| item.as_array().is_none());
    others.all(|item| is_empty_part(item) == Some(true)).then_some(())?;
    joined(call, &parts, axis, parts.len() == items.len())
}

pub(super) fn stack(call: Call) -> Option<Item> {
    let items = call.item("tensors")?.elements(MOST_ELEMENTS)?;
    let rank = items.first()?.as_array()?.rank();
    let axis = position(call.int("dim")?, rank + 1)?;
    let part = |item: &Item| {
        item.as_array()?.view(|layout| (layout.rank() == rank).then(|| layout.unsqueezed(axis)))
    };
    // libtorch joins along an existing axis where it can, which gives a channels-last input's result
    // other strides.
    let is_plain =
        |item: &Item| item.as_array().is_some_and(|array| array.nominal().is_plainly_row_major());
    let parts = items.iter().map(part).collect::<Option<SmallVec<_, 4>>>()?;
    items.iter().all(is_plain).then(|| joined(call, &parts, axis, false))?
}

fn joined(call: Call, parts: &[Array], axis: usize, may_be_channels_last: bool) -> Option<Item> {
    let mut sizes = Dims::from(parts[0].sizes());
    let fits = |part: &Array| {
        part.rank() == sizes.len()
            && (0..sizes.len()).all(|own| own == axis || part.sizes()[own] == sizes[own])
    };
    parts.iter().all(fits).then_some(())?;
    sizes[axis] =
        parts.iter().try_fold(0_usize, |sum, part| sum.checked_add(part.sizes()[axis]))?;
    let is_channels_last =
        may_be_channels_last && parts.iter().all(|part| part.nominal().suggests_channels_last());
    let nominal = Layout::in_format(&sizes, is_channels_last);
    let largest = parts.iter().max_by_key(|part| (part.sizes()[axis], part.is_relaid()))?;
    let actual = following(largest, &nominal);
    let fill = |data: &mut [f32]| {
        let mut start = 0;
        parts.iter().try_for_each(|part| {
            let place = actual.narrowed(axis, start, part.sizes()[axis]);
            start += part.sizes()[axis];
            copy_into(call.context(), part, data, &place)
        })
    };
    Array::compute(&actual, nominal, fill).map(Item::Array)
}

pub(super) fn pad(call: Call) -> Option<Item> {
    if call.has("mode") && call.text("mode")? != b"constant" {
        return relaid::on_libtorch(call);
    }
    let (input, widths) = (call.array("self")?, call.ints("pad")?);
    let value = call.optional("value", Call::number)?.unwrap_or(0.0);
    let is_usual = widths.len() % 2 == 0
        && widths.len() / 2 <= input.rank()
        && widths.iter().all(|width| (0..1 << 24).contains(width))
        && (value as f32).is_finite() == value.is_finite();
    is_usual.then_some(())?;
    if widths.iter().all(|&width| width == 0) {
        return clone(call);
    }
    // The widths come in pairs, from the last axis on.
    let margins = || {
        let pairs = widths.chunks(2).map(|pair| (pair[0] as usize, pair[1] as usize));
        (0..input.rank()).rev().zip(pairs)
    };
    let mut sizes = Dims::from(input.sizes());
    margins().for_each(|(axis, (before, after))| sizes[axis] += before + after);
    let nominal = Layout::in_format(&sizes, input.nominal().suggests_channels_last());
    let (actual, context) = (following(input, &nominal), call.context());
    let fill = |data: &mut [f32]| {
        let mut inside = actual.clone();
        for (axis, (before, after)) in margins() {
            let size = input.sizes()[axis];
            for (start, len) in [(0, before), (before + size, after)] {
                let border = inside.narrowed(axis, start, len);
                if len > 0 {
                    let target =
                        Target { data: &mut data[border.offset..], strides: &border.strides };
                    kernels::fill(context, &border.sizes, value as f32, target)?;
                }
            }
            inside = inside.narrowed(axis, before, size);
        }
        copy_into(context, input, data, &inside)
    };
    Array::compute(&actual, nominal, fill).map(Item::Array)
}
