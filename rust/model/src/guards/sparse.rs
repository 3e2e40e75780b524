//! The invariants of sparse tensors, which libtorch checks only on request.

use torchscope_torch::{Arguments, Device, IValue, Operator, Result, Tensor, Value};

use super::require;

/// libtorch's codes for the layouts.
const CSR: i64 = 2;
const CSC: i64 = 4;
const BSR: i64 = 5;
const BSC: i64 = 6;

pub(super) fn coordinates(arguments: &Arguments) -> Result<()> {
    static VALIDATE: Operator = Operator::new("aten::_validate_sparse_coo_tensor_args");
    let rank = arguments.tensor("indices").and_then(|indices| indices.size_along(0)).unwrap_or(0);
    require!(arguments, rank <= 64, "the indices are for {rank} dimensions, and the limit is 64");
    let Some(size) = arguments.get("size") else {
        // libtorch takes the sizes from the indices, and refuses negative ones.
        return Ok(());
    };
    let (Some(indices), Some(values)) = (arguments.tensor("indices"), arguments.tensor("values"))
    else {
        return Ok(());
    };
    let values = if values.sizes()?.is_empty() { values.f_unsqueeze(0)?.into() } else { values };
    let is_coalesced = arguments.get("is_coalesced").into();
    VALIDATE
        .call([indices.into(), values.into(), size.into(), is_coalesced, Value::none()])
        .map(drop)
}

pub(super) fn compressed(arguments: &Arguments) -> Result<()> {
    static VALIDATE: Operator = Operator::new("aten::_validate_sparse_compressed_tensor_args");
    let named = [("csr", CSR), ("csc", CSC), ("bsr", BSR), ("bsc", BSC)]
        .into_iter()
        .find(|(name, _)| arguments.operator.contains(name));
    let layout = named.map(|(_, code)| code).or(arguments.int("layout"));
    if matches!(layout, Some(BSR | BSC)) {
        // The values have a block's two sizes after the batch and the count of blocks.
        let [offsets, values] =
            [0, 2].map(|position| arguments.at(position).and_then(IValue::as_tensor));
        let first = offsets.map_or(0, |offsets| offsets.dim() as i64);
        let is_empty = values.is_some_and(|values| {
            [first, first + 1].iter().any(|&dim| values.size_along(dim) == Some(0))
        });
        require!(arguments, !is_empty, "a block cannot be empty");
    }
    let size: Value = match arguments.get("size") {
        Some(size) => size.into(),
        None => inferred_size(arguments, layout)?,
    };
    require!(arguments, layout.is_some(), "the layout is missing");
    let parts: Vec<_> = arguments
        .all()
        .filter_map(IValue::as_tensor)
        // On a GPU, libtorch would check them with an assertion.
        .map(|part| part.on_device(Device::CPU)?.row_major())
        .collect::<Result<_>>()?;
    let sizes = size.as_ints().unwrap_or_default();
    match (
        VALIDATE.call(parts.iter().map(Value::from).chain([size, layout.into(), Value::none()])),
        &parts[..],
    ) {
        // libtorch's operators cope with indices in any order. By then it has checked the shapes.
        (Err(error), [offsets, indices, values])
            if error.message.contains("sorted and distinct") =>
        {
            let batch_rank = offsets.sizes()?.len() - 1;
            let across = usize::from(matches!(layout, Some(CSR | BSR)));
            let block = if matches!(layout, Some(BSR | BSC)) {
                values.sizes()?[batch_rank + 1 + across]
            } else {
                1
            };
            check_ranges(arguments, offsets, indices, sizes[batch_rank + across] / block)
        }
        (outcome, _) => outcome.map(drop),
    }
}

fn check_ranges(
    arguments: &Arguments,
    offsets: &Tensor,
    indices: &Tensor,
    width: i64,
) -> Result<()> {
    let count = indices.size_along(-1).unwrap_or(0);
    for row in offsets.integers()?.chunks(offsets.size_along(-1).unwrap_or(1) as usize) {
        let is_valid = row.is_sorted() && (row.first(), row.last()) == (Some(&0), Some(&count));
        require!(arguments, is_valid, "the compressed indices must rise from 0 to {count}");
    }
    let is_inside = indices.integers()?.iter().all(|index| (0..width).contains(index));
    require!(arguments, is_inside, "an index is out of range for size {width}");
    Ok(())
}

/// The size that libtorch works out from the indices. Making the tensor reads nothing through them.
fn inferred_size(arguments: &Arguments, layout: Option<i64>) -> Result<Value> {
    static CREATE: Operator = Operator::new("aten::sparse_compressed_tensor.comp_plain_value");
    let values = arguments.at(2).and_then(IValue::as_tensor);
    let dtype = values.as_ref().map(|values| i64::from(values.dtype().0));
    let options =
        [dtype.into(), layout.into(), values.map(|values| values.device()).into(), Value::none()];
    let tensor = CREATE.tensor(arguments.all().take(3).map(Value::from).chain(options))?;
    Ok(tensor.sizes()?.into())
}
