//! Pools and means.

use torchscope_kernels::{self as kernels, Dims, Image, Pool, Reduction, Window};

use super::relaid;
use super::windows::{for_both_axes, pair};
use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::Layout;

pub(super) fn pool(call: Call) -> Option<Item> {
    let input = call.array("self").filter(|input| input.rank() == 4)?;
    let (taps, padding) = (pair(call, "kernel_size", 2, 1)?, pair(call, "padding", 2, 0)?);
    let stride = if call.ints("stride")?.is_empty() { taps } else { pair(call, "stride", 2, 1)? };
    let kind = match call.has("dilation") {
        true => (pair(call, "dilation", 2, 1)? == [1, 1]).then_some(Pool::Max)?,
        false => Pool::Average { counts_padding: call.flag("count_include_pad")? },
    };
    let rounds_up = call.flag("ceil_mode").filter(|_| call.lacks("divisor_override"))?;
    let size = |axis: usize| {
        let (own, margin, step) = (input.sizes()[2 + axis], padding[axis], stride[axis]);
        let travel =
            (own + 2 * margin).checked_sub(taps[axis]).filter(|_| margin <= taps[axis] / 2)?;
        // The last window starts inside the image.
        let steps = if rounds_up {
            travel.div_ceil(step).min((own + margin - 1) / step)
        } else {
            travel / step
        };
        Some(steps + 1)
    };
    over_windows(
        call,
        input,
        kind,
        Window { taps, stride, padding, dilation: [1, 1] },
        for_both_axes(size)?,
    )
}

fn over_windows(
    call: Call,
    input: &Array,
    kind: Pool,
    window: Window,
    [height, width]: [usize; 2],
) -> Option<Item> {
    let &[batch, channels, input_height, input_width] = input.sizes() else { return None };
    // So few channels would leave most of each vector empty.
    (channels >= 8 || input.is_relaid()).then_some(())?;
    let pixels = input.arranged(call.context(), &Layout::channels_last(input.sizes()))?;
    let output = Image { batch, height, width, channels };
    let images = [Image { height: input_height, width: input_width, ..output }, output];
    let sizes = [batch, channels, height, width];
    let nominal = Layout::in_format(&sizes, input.nominal().suggests_channels_last());
    let fill = |data: &mut [f32]| {
        kernels::pool(call.context(), kind, window, pixels.floats(), images, data)
    };
    Array::compute(&Layout::channels_last(&sizes), nominal, fill).map(Item::Array)
}

pub(super) fn adaptive_average(call: Call) -> Option<Item> {
    let input = call.array("self").filter(|input| input.rank() == 4)?;
    let output = pair(call, "output_size", 2, 1)
        .filter(|_| call.ints("output_size").is_some_and(|both| both.len() == 2))?;
    let sizes = input.sizes();
    if output == [1, 1] {
        let is_channels_last = input.nominal().suggests_channels_last();
        return mean_over(
            call,
            input,
            &[2, 3],
            Layout::in_format(&[sizes[0], sizes[1], 1, 1], is_channels_last),
        );
    }
    let tap_count = |axis: usize| {
        Some(sizes[2 + axis] / output[axis]).filter(|taps| taps * output[axis] == sizes[2 + axis])
    };
    let Some(taps) = for_both_axes(tap_count) else { return relaid::on_libtorch(call) };
    let window = Window { taps, stride: taps, padding: [0, 0], dilation: [1, 1] };
    over_windows(call, input, Pool::Average { counts_padding: false }, window, output)
}

pub(super) fn mean(call: Call) -> Option<Item> {
    let (input, keeps_axes) =
        (call.array("self").filter(|_| call.lacks("dtype"))?, call.flag("keepdim")?);
    let axes: Dims =
        call.ints("dim")?.iter().map(|&dim| input.actual().axis(dim)).collect::<Option<_>>()?;
    let size = |axis| {
        if axes.contains(&axis) { keeps_axes.then_some(1) } else { Some(input.sizes()[axis]) }
    };
    let sizes: Dims = (0..input.rank()).filter_map(size).collect();
    let are_distinct = (0..input.rank()).filter(|axis| axes.contains(axis)).count() == axes.len();
    (!axes.is_empty() && are_distinct)
        .then(|| mean_over(call, input, &axes, Layout::row_major(&sizes)))?
}

/// For a dense array in which the axes lie next to each other.
fn mean_over(call: Call, input: &Array, axes: &[usize], nominal: Layout) -> Option<Item> {
    let (own, order) = (input.sizes(), input.actual().order());
    let (mut sizes, mut kept) = (Reduction { outer: 1, len: 1, inner: 1 }, Dims::from(own));
    for &axis in order.iter().filter(|&&axis| own[axis] > 1) {
        if axes.contains(&axis) {
            (sizes.inner == 1).then_some(())?;
            (sizes.len, kept[axis]) = (sizes.len * own[axis], 1);
        } else if sizes.len == 1 {
            sizes.outer *= own[axis];
        } else {
            sizes.inner *= own[axis];
        }
    }
    let actual = Layout::in_order(&kept, &order)
        .reshaped(&nominal.sizes)
        .filter(|_| input.actual().is_dense())?;
    Array::compute(&actual, nominal, |data| {
        kernels::mean(call.context(), input.floats(), sizes, data)
    })
    .map(Item::Array)
}
