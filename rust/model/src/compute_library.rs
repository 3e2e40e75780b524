//! Works around two faults of a libtorch that was built with the Arm Compute Library.

use once_cell::sync::Lazy;
use torchscope_torch::{DType, Device, Operator, Result, Stack, Tensor, Type, Value, Variadic};

static IS_IN_USE: Lazy<bool> = Lazy::new(|| {
    static QUERY: Operator = Operator::new("mkldnn::_is_mkldnn_acl_supported");
    QUERY.call([]).is_ok_and(|answer| answer.as_bool() == Some(true))
});

/// Call it before the guards are installed, so that they come first.
pub(crate) fn install() -> Result<()> {
    static LSTM: Variadic = Variadic { kind: "aten::lstm", body: lstm };
    static PACKED_LSTM: Variadic = Variadic { kind: "aten::lstm", body: packed_lstm };
    if *IS_IN_USE {
        LSTM.replace_overload("input")?;
        PACKED_LSTM.replace_overload("data")?;
    }
    Ok(())
}

/// Whether the operator may write to its packed weights. A quantized layer keeps its input there, with no lock.
pub(crate) fn writes_to_weights(operator: &str) -> bool {
    *IS_IN_USE
        && ["quantized::", "aten::quantized_", "sparse::"]
            .iter()
            .any(|start| operator.starts_with(start))
}

/// Runs a single sequence as a batch of two, because oneDNN fails on a batch of one without SVE.
/// The guards have checked the shapes.
fn lstm(stack: &mut Stack, arity: usize) -> Result<()> {
    static ORIGINAL: Operator = Operator::new("aten::lstm.input");
    let is_batch_first = stack.get(stack.len() - 1).and_then(|last| last.as_bool()) == Some(true);
    let batch_axis = i64::from(!is_batch_first);
    let is_single =
        |input: &Tensor| input.device() == Device::CPU && input.size_along(batch_axis) == Some(1);
    let Some(input) =
        stack.get(stack.len() - arity).and_then(|first| first.as_tensor()).filter(is_single)
    else {
        return ORIGINAL.run(stack);
    };
    let mut arguments = pop(stack, arity);
    let doubled = |tensor: &Tensor, axis| -> Result<Tensor> {
        Ok(tch::Tensor::f_cat(&[&**tensor; 2], axis)?.into())
    };
    let states = arguments[1].parts()?;
    let states =
        states.iter().filter_map(|state| state.as_tensor()).map(|state| doubled(&state, 1));
    arguments[0] = doubled(&input, batch_axis)?.into();
    arguments[1] = Value::list(&Type::tensor(), &states.collect::<Result<Stack>>()?)?;
    let mut results: Stack = arguments.into_iter().collect();
    ORIGINAL.run(&mut results)?;
    for (result, axis) in
        results.iter().filter_map(|result| result.as_tensor()).zip([batch_axis, 1, 1])
    {
        stack.push(Tensor::from(result.f_narrow_copy(axis, 0, 1)?));
    }
    Ok(())
}

/// Unpacks a single sequence, which libtorch would hand to oneDNN as a batch of one.
fn packed_lstm(stack: &mut Stack, arity: usize) -> Result<()> {
    static ORIGINAL: Operator = Operator::new("aten::lstm.data");
    let tensor = |position| stack.get(stack.len() - arity + position)?.as_tensor();
    let (Some(data), Some(batch_sizes)) = (tensor(0), tensor(1)) else {
        return ORIGINAL.run(stack);
    };
    let is_usual = data.device() == Device::CPU && batch_sizes.dtype() == DType::INT64;
    if !is_usual || batch_sizes.integers()?.first() != Some(&1) {
        return ORIGINAL.run(stack);
    }
    let others = pop(stack, arity).into_iter().skip(2);
    let (input, is_batch_first) = (Tensor::from(data.f_unsqueeze(1)?).into(), false.into());
    let mut results = [input].into_iter().chain(others).chain([is_batch_first]).collect();
    lstm(&mut results, arity)?;
    for (index, result) in results.iter().filter_map(|result| result.as_tensor()).enumerate() {
        stack.push(if index == 0 { result.f_squeeze_dim(1)?.into() } else { result });
    }
    Ok(())
}

/// Takes an operator's arguments off the stack, in their order.
fn pop(stack: &mut Stack, arity: usize) -> Vec<Value> {
    let mut arguments: Vec<_> = (0..arity).filter_map(|_| stack.pop()).collect();
    arguments.reverse();
    arguments
}
