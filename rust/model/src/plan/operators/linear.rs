//! Linear layers with the pointwise nodes after them, and lookups in a table that one has packed.

use torchscope_kernels::{self as kernels, Dims, Epilogue, Matrix};
use torchscope_torch::{DType, Device, Error, Kind};

use super::chain::{Chain, after_layer};
use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::Layout;
use crate::plan::weight::Packing;

/// With fewer rows, packing a weight in each call costs more than it saves.
const ROWS_WORTH_PACKING: usize = 16;

/// The name of the weight's argument, and how it is read.
pub(super) fn packing(call: Call) -> Option<(&'static str, Packing)> {
    let (name, axis) = if call.has("weight") { ("weight", 0) } else { ("weight_transposed", 1) };
    Some((name, Packing::linear(call.weight_layout(name)?, axis)?))
}

pub(super) fn linear(call: Call, chain: Option<&Chain>) -> Option<Item> {
    let input =
        call.array("input").or_else(|| call.array("matrix").filter(|own| own.rank() == 2))?;
    let (name, packing) = packing(call)?;
    let (inputs, outputs) = (packing.shape.inputs, packing.shape.outputs);
    let mut sizes = Dims::from(input.sizes());
    (sizes.pop()? == inputs).then(|| sizes.push(outputs))?;
    let rows = input.actual().count() / inputs;
    (rows >= ROWS_WORTH_PACKING || matches!(call.item(name)?, Item::Weight(_))).then_some(())?;
    let (shift, weights) = (call.parameter("bias", &[outputs])?, call.weights(name, &packing)?);

    let as_rows = input.actual().reshaped(&[rows, inputs]).filter(|rows| rows.strides[1] == 1);
    let copy = if as_rows.is_some() { None } else { Some(input.row_major(call.context())?) };
    let matrix = Matrix {
        data: copy.as_ref().unwrap_or(input).floats(),
        row_stride: as_rows.map_or(inputs, |rows| rows.strides[0]),
        column_stride: 1,
    };
    let order: Dims = (0..sizes.len()).collect();
    after_layer(call, chain, Layout::row_major(&sizes), &order, |chain, output| {
        let epilogue = Epilogue { scale: None, shift, chain };
        kernels::linear(call.context(), matrix, &weights, &epilogue, output)
    })
}

/// For a language model whose output layer shares its table of tokens.
pub(super) fn embedding(call: Call) -> Option<Item> {
    let Item::Weight(table) = call.item("weight")? else { return None };
    (table.packing == packing(call)?.1).then_some(())?;
    let ids = call.item("indices")?.as_other()?.as_tensor().filter(|ids| {
        matches!(ids.dtype(), DType::INT32 | DType::INT64) && ids.device() == Device::CPU
    })?;
    let (rows, width) = (table.layout.sizes[0], table.layout.sizes[1]);
    let sizes: Dims =
        ids.host_geometry()?.0.iter().map(|&size| size as usize).chain([width]).collect();
    let layout = Some(Layout::row_major(&sizes)).filter(Layout::is_moderate)?;
    let ids = ids.integers().ok()?;
    if !ids.iter().all(|id| (0..rows as i64).contains(id)) {
        return call.fail(Error::new(Kind::Execution, "index out of range in self"));
    }
    let fill = |data: &mut [f32]| table.weights.gather(call.context(), &ids, data);
    Array::compute(&layout, layout.clone(), fill).map(Item::Array)
}
