//! Works around two faults of a libtorch that was built with the Arm Compute Library.

use once_cell::sync::Lazy;
use torchscope_torch::{Device, Operator, Result, Stack, Tensor, Value, Variadic, bail};

static IS_IN_USE: Lazy<bool> = Lazy::new(|| {
    static QUERY: Operator = Operator::new("mkldnn::_is_mkldnn_acl_supported");
    QUERY.call([]).is_ok_and(|answer| answer.as_bool() == Some(true))
});

/// Call it before the guards are installed, so that they come first.
pub(crate) fn install() -> Result<()> {
    static LSTM: Variadic = Variadic { kind: "aten::lstm", body: lstm };
    if *IS_IN_USE { LSTM.replace_overload("input") } else { Ok(()) }
}

/// Whether the operator may write to its packed weights. A quantized layer keeps its input there, with no lock.
pub(crate) fn writes_to_weights(operator: &str) -> bool {
    *IS_IN_USE
        && ["quantized::", "aten::quantized_", "sparse::"]
            .iter()
            .any(|start| operator.starts_with(start))
}

/// Whether an LSTM's input is a batch of one, on which oneDNN fails without SVE.
pub(crate) fn reroutes_lstm(input: &Tensor, is_batch_first: bool) -> bool {
    *IS_IN_USE
        && input.device() == Device::CPU
        && input.size_along((!is_batch_first).into()) == Some(1)
}

/// Runs such an input as packed data, which oneDNN never gets. The guards have checked its shape.
fn lstm(stack: &mut Stack, arity: usize) -> Result<()> {
    static PADDED: Operator = Operator::new("aten::lstm.input");
    static PACKED: Operator = Operator::new("aten::lstm.data");
    let is_batch_first = stack.get(stack.len() - 1).and_then(|last| last.as_bool()) == Some(true);
    let batch_axis = i64::from(!is_batch_first);
    let is_single = |input: &Tensor| reroutes_lstm(input, is_batch_first);
    let Some(input) =
        stack.get(stack.len() - arity).and_then(|first| first.as_tensor()).filter(is_single)
    else {
        return PADDED.run(stack);
    };
    let mut arguments: Vec<_> = (0..arity).filter_map(|_| stack.pop()).collect();
    arguments.reverse();
    let steps = input.f_squeeze_dim(batch_axis)?;
    let batch_sizes = tch::Tensor::f_ones(steps.size()[0], tch::kind::INT64_CPU)?;
    [steps, batch_sizes].into_iter().for_each(|tensor| stack.push(Tensor::from(tensor)));
    arguments.drain(1..arity - 1).for_each(|argument: Value| stack.push(argument));
    PACKED.run(stack)?;
    let (Some(cell), Some(hidden), Some(output)) =
        (stack.pop(), stack.pop(), stack.pop().and_then(|first| first.as_tensor()))
    else {
        bail!(Internal, "an LSTM lacks a result")
    };
    stack.push(Tensor::from(output.f_unsqueeze(1)?.f_transpose(batch_axis, 1)?));
    [hidden, cell].into_iter().for_each(|state| stack.push(state));
    Ok(())
}
