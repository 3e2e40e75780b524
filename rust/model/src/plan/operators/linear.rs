//! Linear layers with the pointwise nodes after them, and lookups in a table that one has packed.

use std::sync::Arc;

use torchscope_kernels::{self as kernels, Dims, Epilogue, Matrix, Weights};
use torchscope_torch::{Error, Kind};

use super::chain::{Chain, after_layer};
use crate::plan::array::Array;
use crate::plan::call::{Call, Sums};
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

/// The arguments of a layer that the kernel can take.
pub(in crate::plan) struct Operands {
    /// The input, or a copy of it in which each row is consecutive.
    input: Array,
    row_stride: usize,
    pub rows: usize,
    pub weights: Arc<Weights>,
    pub bias: Option<Array>,
    result_sizes: Dims,
}

impl Operands {
    pub fn of(call: Call) -> Option<Self> {
        let input =
            call.array("input").or_else(|| call.array("matrix").filter(|own| own.rank() == 2))?;
        let (name, packing) = packing(call)?;
        let (inputs, outputs) = (packing.shape.inputs, packing.shape.outputs);
        let mut result_sizes = Dims::from(input.sizes());
        (result_sizes.pop()? == inputs).then(|| result_sizes.push(outputs))?;
        let rows = input.actual().count() / inputs;
        (rows >= ROWS_WORTH_PACKING || matches!(call.item(name)?, Item::Weight(_))).then_some(())?;
        let bias = call.parameter("bias", &[outputs])?.and(call.array("bias")).cloned();
        let weights = call.weights(name, &packing)?;
        let (input, row_stride) = match input.actual().reshaped(&[rows, inputs]) {
            Some(matrix) if matrix.strides[1] == 1 => (input.clone(), matrix.strides[0]),
            _ => (input.row_major(call.context())?, inputs),
        };
        Some(Self { input, row_stride, rows, weights, bias, result_sizes })
    }

    pub fn matrix(&self) -> Matrix<'_> {
        Matrix { data: self.input.floats(), row_stride: self.row_stride, column_stride: 1 }
    }
}

/// The bytes of the layer's weight, if that and its bias are the same for every call.
pub(in crate::plan) fn constant_bytes(call: Call) -> Option<usize> {
    let Item::Weight(weight) = call.item(packing(call)?.0)? else { return None };
    (!call.has("bias") || call.item("bias").is_some()).then(|| weight.bytes())
}

pub(super) fn linear(call: Call, chain: Option<&Chain>) -> Option<Item> {
    let (operands, context) = (Operands::of(call)?, call.context());
    let (sizes, sums) = (&operands.result_sizes, call.frame.sums.take());
    let order: Dims = (0..sizes.len()).collect();
    after_layer(call, chain, Layout::row_major(sizes), &order, |chain, output| match &sums {
        Some(Sums { all, start }) => kernels::finish_linear(
            context,
            all[*start..].into(),
            operands.weights.shape().outputs,
            chain,
            output,
        ),
        None => {
            let epilogue =
                Epilogue { scale: None, shift: operands.bias.as_ref().map(Array::floats), chain };
            kernels::linear(context, operands.matrix(), &operands.weights, &epilogue, output)
        }
    })
}

/// For a language model whose output layer shares its table of tokens.
pub(super) fn packed_embedding(call: Call, ids: &Array) -> Option<Item> {
    let Item::Weight(table) = call.item("weight")? else { return None };
    (table.packing == packing(call)?.1).then_some(())?;
    let (rows, width) = (table.layout.sizes[0], table.layout.sizes[1]);
    let sizes: Dims = ids.sizes().iter().copied().chain([width]).collect();
    let layout = Some(Layout::row_major(&sizes)).filter(Layout::is_moderate)?;
    let ids = ids.to_tensor(call.context()).ok()?.integers().ok()?;
    if !ids.iter().all(|id| (0..rows as i64).contains(id)) {
        return call.fail(Error::new(Kind::Execution, "index out of range in self"));
    }
    let fill = |data: &mut [f32]| table.weights.gather(call.context(), &ids, data);
    Array::compute(&layout, layout.clone(), fill).map(Item::Array)
}
