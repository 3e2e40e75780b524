//! Products of matrices of which neither is a weight.

use torchscope_kernels::{self as kernels, Dims};

use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::Layout;

pub(super) fn matmul(call: Call) -> Option<Item> {
    let (left, right) = (call.array("self")?, call.array("other").or_else(|| call.array("mat2"))?);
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
    Array::compute(&layout, layout.clone(), fill).map(Item::Array)
}
