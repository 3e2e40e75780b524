//! The invariants of sparse tensors, which libtorch checks only on request.

use super::require;
use crate::Result;
use crate::torch::{Arguments, IValue, Operator, Value};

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
    let named = [("csr", 2), ("csc", 4), ("bsr", 5), ("bsc", 6)]
        .into_iter()
        .find(|(name, _)| arguments.operator.contains(name));
    let layout = named.map(|(_, code)| code).or(arguments.int("layout"));
    let size = match arguments.get("size") {
        Some(size) => size.into(),
        None => inferred_size(arguments, layout)?,
    };
    require!(arguments, layout.is_some(), "the layout is missing");
    let parts = arguments.all().take(3).map(Value::from);
    VALIDATE.call(parts.chain([size, layout.into(), Value::none()])).map(drop)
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
