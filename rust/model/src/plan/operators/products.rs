//! Products of matrices of which neither is a weight.

use torchscope_kernels::ElementType::Int64;
use torchscope_kernels::{self as kernels, Dims, Underflow};

use super::lookups::gather_from;
use super::norms::softmax_with;
use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::Layout;

/// Their range is found with no look at the deadline.
const MOST_INDICES: usize = 1 << 22;

pub(super) fn matmul(call: Call) -> Option<Item> {
    let right = call.array("other").or_else(|| call.array("mat2"))?;
    multiply(call, call.array("self")?, right).map(Item::Array)
}

pub(super) fn weighted_sum(call: Call) -> Option<Item> {
    let (values, product) = (call.array("other")?, call.node.parts.last()?);
    let weights = softmax_with(call, Underflow::ToZero)?;
    multiply(Call { node: product, ..call }, &weights, values).map(Item::Array)
}

/// Attention with relative positions multiplies by a long table, and then picks the few that it needs.
pub(super) fn gathered(call: Call) -> Option<Item> {
    let (left, right) =
        (call.array("self")?, call.array("other").filter(|right| right.rank() >= 2)?);
    let (ids, last) = (call.item("index")?.as_integers()?, right.rank() - 1);
    let distinct = ids.actual().without_repeats();
    let is_usual = ids.element() == Int64 && ids.actual().axis(call.int("dim")?)? + 1 == ids.rank();
    (is_usual && distinct.is_dense() && distinct.count() <= MOST_INDICES).then_some(())?;
    let all = ids.elements::<i64>().part(0, distinct.count()).iter();
    let (least, most) = all.fold((i64::MAX, 0), |(least, most), id| (id.min(least), id.max(most)));
    (least >= 0 && most < right.sizes()[last] as i64).then_some(())?;
    let reached = right
        .view(|layout| Some(layout.narrowed(last, least as usize, (most - least) as usize + 1)))?;
    let products = multiply(Call { node: call.node.parts.first()?, ..call }, left, &reached)?;
    gather_from(call, &products, least)
}

/// The call's node says which shapes are allowed.
fn multiply(call: Call, left: &Array, right: &Array) -> Option<Array> {
    let (left_batch, &[rows, depth]) = left.sizes().split_last_chunk()?;
    let (right_batch, &[right_depth, columns]) = right.sizes().split_last_chunk()?;
    let suits = match call.node.operator.as_str() {
        "bmm" => left.rank() == 3 && left_batch == right_batch,
        "mm" => left.rank() == 2 && right.rank() == 2,
        _ => true,
    };
    (suits && depth == right_depth && call.lacks("out_dtype")).then_some(())?;
    let size = |batch: &[usize]| (batch.iter().product::<usize>(), batch.len());
    let batch = if size(left_batch) >= size(right_batch) { left_batch } else { right_batch };
    let with_batch = |matrix: [usize; 2]| batch.iter().copied().chain(matrix).collect::<Dims>();

    let right_layout = right.actual().expanded(&with_batch([depth, columns]))?;
    let left = left.with_dense_rows(call.context())?;
    let left_layout = left.actual().expanded(&with_batch([rows, depth]))?;
    let operands = [left.strided(&left_layout), right.strided(&right_layout)];
    let layout = Layout::row_major(&with_batch([rows, columns]));
    let fill =
        |data: &mut [f32]| kernels::matmul(call.context(), &layout.sizes, depth, operands, data);
    Array::compute(&layout, layout.clone(), fill)
}
