//! Views, which apply to an array's actual and nominal layouts alike. Empty ones are left to libtorch.

use torchscope_kernels::Dims;

use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::{Item, MOST_ELEMENTS};
use crate::plan::layout::{Layout, position};

fn changed(array: &Array, change: impl Fn(&Layout) -> Layout) -> Option<Item> {
    array.view(|layout| Some(change(layout))).map(Item::Array)
}

/// The array `self`, and the axis that `dim` names.
fn along_dim(call: Call<'_>) -> Option<(&Array, usize)> {
    let array = call.any_array("self")?;
    Some((array, array.actual().axis(call.int("dim")?)?))
}

pub(super) fn alias(call: Call) -> Option<Item> {
    changed(call.any_array("self")?, Layout::clone)
}

/// Sizes whose product is `count`. One of `wanted` may be -1.
fn inferred(wanted: &[i64], count: usize) -> Option<Dims> {
    let given = |&size: &i64| if size == -1 { Some(1) } else { usize::try_from(size).ok() };
    let mut sizes = wanted.iter().map(given).collect::<Option<Dims>>()?;
    let product = sizes.iter().try_fold(1_usize, |product, &size| product.checked_mul(size))?;
    let rest = count.checked_div(product).filter(|rest| rest * product == count)?;
    let mut open = (0..wanted.len()).filter(|&axis| wanted[axis] == -1);
    match (open.next(), open.next()) {
        (Some(axis), None) => sizes[axis] = rest,
        (None, _) if rest == 1 => {}
        _ => return None,
    }
    Some(sizes)
}

/// The sizes in the argument `name`, or those of `other`.
fn wanted_sizes(call: Call, name: &str) -> Option<Dims> {
    let of_other =
        || Some(call.any_array("other")?.sizes().iter().map(|&size| size as i64).collect());
    inferred(&call.ints(name).or_else(of_other)?, call.any_array("self")?.actual().count())
}

/// `None` where PyTorch could not make a view either.
fn viewed(call: Call, array: &Array, sizes: &[usize]) -> Option<Array> {
    let reshape = |layout: &Layout| layout.reshaped(sizes);
    array.view(reshape).or_else(|| {
        reshape(array.nominal())?;
        array.restored(call.context())?.view(reshape)
    })
}

fn viewed_or_copied(call: Call, array: &Array, sizes: &[usize]) -> Option<Item> {
    let copy = || array.read_only_copy(call.context(), Layout::row_major(array.sizes()));
    viewed(call, array, sizes).or_else(|| viewed(call, &copy()?, sizes)).map(Item::Array)
}

pub(super) fn view(call: Call) -> Option<Item> {
    viewed(call, call.any_array("self")?, &wanted_sizes(call, "size")?).map(Item::Array)
}

pub(super) fn reshape(call: Call) -> Option<Item> {
    viewed_or_copied(call, call.any_array("self")?, &wanted_sizes(call, "shape")?)
}

pub(super) fn flatten(call: Call) -> Option<Item> {
    let array = call.any_array("self")?;
    let axis = |name| array.actual().axis(call.int(name)?);
    let (first, last, own) = (axis("start_dim")?, axis("end_dim")?, array.sizes());
    if first >= last {
        return (first == last).then(|| array.clone().into());
    }
    let joined = own[first..=last].iter().product();
    let sizes: Dims =
        own[..first].iter().chain([&joined]).chain(&own[last + 1..]).copied().collect();
    viewed_or_copied(call, array, &sizes)
}

pub(super) fn unflatten(call: Call) -> Option<Item> {
    let ((array, axis), wanted) = (along_dim(call)?, call.ints("sizes")?);
    let own = array.sizes();
    let parts = inferred(&wanted, own[axis]).filter(|parts| !parts.is_empty())?;
    let sizes: Dims = own[..axis].iter().chain(&parts).chain(&own[axis + 1..]).copied().collect();
    viewed(call, array, &sizes).map(Item::Array)
}

pub(super) fn expand(call: Call) -> Option<Item> {
    let array = call.any_array("self").filter(|array| array.rank() > 0)?;
    let sizes = match call.any_array("other") {
        Some(other) => other.sizes().into(),
        None => {
            let wanted = call.ints("size")?;
            let size = |(axis, &size): (usize, &i64)| match size {
                -1 => Some(array.sizes()[(axis + array.rank()).checked_sub(wanted.len())?]),
                _ => usize::try_from(size).ok().filter(|&size| size > 0),
            };
            wanted.iter().enumerate().map(size).collect::<Option<Dims>>()?
        }
    };
    Layout::row_major(&sizes).is_moderate().then_some(())?;
    array.view(|layout| layout.expanded(&sizes)).map(Item::Array)
}

pub(super) fn permute(call: Call) -> Option<Item> {
    let array = call.any_array("self")?;
    let order: Dims =
        call.ints("dims")?.iter().map(|&dim| array.actual().axis(dim)).collect::<Option<_>>()?;
    (order.len() == array.rank() && (0..order.len()).all(|axis| order.contains(&axis)))
        .then(|| changed(array, |layout| layout.permuted(&order)))?
}

pub(super) fn transpose(call: Call) -> Option<Item> {
    let array = call.any_array("self")?;
    let axis = |name| array.actual().axis(call.int(name)?);
    let (first, second) = match call.has("dim0") {
        true => (axis("dim0")?, axis("dim1")?),
        false => (array.rank() == 2).then_some((0, 1))?,
    };
    changed(array, |layout| layout.transposed(first, second))
}

pub(super) fn unsqueeze(call: Call) -> Option<Item> {
    let array = call.any_array("self")?;
    let axis = position(call.int("dim")?, array.rank() + 1)?;
    changed(array, |layout| layout.unsqueezed(axis))
}

pub(super) fn squeeze(call: Call) -> Option<Item> {
    let (array, axis) = along_dim(call)?;
    let is_single = array.sizes()[axis] == 1;
    changed(array, |layout| if is_single { layout.selected(axis, 0) } else { layout.clone() })
}

pub(super) fn select(call: Call) -> Option<Item> {
    let (array, axis) = along_dim(call)?;
    let index = position(call.int("index")?, array.sizes()[axis])?;
    changed(array, |layout| layout.selected(axis, index))
}

pub(super) fn narrow(call: Call) -> Option<Item> {
    let (array, axis) = along_dim(call)?;
    let size = array.sizes()[axis];
    let (start, len) = (position(call.int("start")?, size)?, call.count("length")?);
    (len <= size - start).then(|| changed(array, |layout| layout.narrowed(axis, start, len)))?
}

pub(super) fn slice(call: Call) -> Option<Item> {
    let (array, axis) = along_dim(call)?;
    let size = array.sizes()[axis] as i64;
    let bound = |name, default| {
        let index = call.optional(name, Call::int)?.unwrap_or(default);
        Some((if index < 0 { index + size } else { index }).clamp(0, size) as usize)
    };
    let (start, end, step) = (bound("start", 0)?, bound("end", size)?, call.count("step")?);
    (start < end && step <= size as usize).then_some(())?;
    changed(array, |layout| {
        let mut view = layout.narrowed(axis, start, (end - start).div_ceil(step));
        view.strides[axis] *= step;
        view
    })
}

pub(super) fn unbind(call: Call) -> Option<Item> {
    let (array, axis) =
        along_dim(call).filter(|(array, axis)| array.sizes()[*axis] <= MOST_ELEMENTS)?;
    let piece = |index| changed(array, |layout| layout.selected(axis, index));
    (0..array.sizes()[axis]).map(piece).collect::<Option<_>>().map(Item::List)
}

pub(super) fn chunk(call: Call) -> Option<Item> {
    let ((array, axis), count) = (along_dim(call)?, call.count("chunks")?);
    let size = array.sizes()[axis];
    let lengths = even_lengths(size, size.div_ceil(count)).filter(|all| all.len() == count)?;
    pieces(array, axis, &lengths)
}

pub(super) fn split(call: Call) -> Option<Item> {
    let (array, axis) = along_dim(call)?;
    let size = array.sizes()[axis];
    let lengths = match call.ints("split_sizes").or_else(|| call.ints("split_size")) {
        Some(given) => {
            let fits =
                |&len: &i64| usize::try_from(len).ok().filter(|len| (1..=size).contains(len));
            given.iter().map(fits).collect::<Option<Dims>>()?
        }
        None => even_lengths(size, call.count("split_size")?)?,
    };
    (lengths.len() <= MOST_ELEMENTS && lengths.iter().sum::<usize>() == size)
        .then(|| pieces(array, axis, &lengths))?
}

fn even_lengths(size: usize, each: usize) -> Option<Dims> {
    (size.div_ceil(each) <= MOST_ELEMENTS)
        .then(|| (0..size).step_by(each).map(|start| each.min(size - start)).collect())
}

fn pieces(array: &Array, axis: usize, lengths: &[usize]) -> Option<Item> {
    let mut end = 0;
    let piece = |&len: &usize| {
        end += len;
        changed(array, |layout| layout.narrowed(axis, end - len, len))
    };
    lengths.iter().map(piece).collect::<Option<_>>().map(Item::List)
}
