//! The shapes that `torch.nn`'s recurrent layers check in Python, and their operators trust.

use torchscope_torch::{Arguments, IValue, Result, Tensor};

use super::require;

pub(super) fn layers(arguments: &Arguments) -> Result<()> {
    let Some(input) = arguments.at(0).and_then(IValue::as_tensor) else { return Ok(()) };
    let sizes = input.sizes()?;
    let batch = if arguments.get("batch_sizes").is_some() {
        require!(arguments, sizes.len() == 2, "packed data must have 2 dimensions, got {sizes:?}");
        first_batch_size(arguments)?
    } else {
        require!(arguments, sizes.len() == 3, "the input must have 3 dimensions, got {sizes:?}");
        let batch_axis = usize::from(!arguments.is_true("batch_first"));
        require!(arguments, sizes[1 - batch_axis] > 0, "the input {sizes:?} has no steps");
        sizes[batch_axis]
    };

    let weights = Weights::of(arguments);
    if let Some(Weights { features, .. }) = weights {
        let given = sizes[sizes.len() - 1];
        require!(
            arguments,
            given == features,
            "the input must have {features} features, got {given}"
        );
    }
    let directions = 1 + i64::from(arguments.is_true("bidirectional"));
    let layers = arguments.int("num_layers").unwrap_or(1).saturating_mul(directions);
    for (index, state) in tensors_in(arguments.get("hx")).iter().enumerate() {
        // Quantized weights do not show their sizes, and their own operators check the width.
        let width = weights.map(|weights| if index == 0 { weights.hidden } else { weights.cell });
        let expected = [layers, batch, width.or(state.size_along(-1)).unwrap_or(0)];
        let given = state.sizes()?;
        require!(
            arguments,
            given == expected,
            "a state must have shape {expected:?}, got {given:?}"
        );
        require!(arguments, state.dtype() == input.dtype(), "a state must have the input's dtype");
    }
    Ok(())
}

/// The sizes that the first layer's weights call for.
#[derive(Clone, Copy)]
struct Weights {
    features: i64,
    hidden: i64,
    /// Of an LSTM, which has four gates. It differs from `hidden` if the layer has a projection.
    cell: i64,
}

impl Weights {
    fn of(arguments: &Arguments) -> Option<Self> {
        let all = arguments
            .get("params")
            .filter(|_| !arguments.operator.contains("quantized"))?
            .parts()
            .ok()?;
        let (on_input, on_state) = (all.get(0)?.as_tensor()?, all.get(1)?.as_tensor()?);
        Some(Self {
            features: on_input.size_along(1)?,
            hidden: on_state.size_along(1)?,
            cell: on_state.size_along(0)? / 4,
        })
    }
}

pub(super) fn tensors_in(value: Option<&IValue>) -> Vec<Tensor> {
    let Some(value) = value else { return Vec::new() };
    let parts = value.parts().map(|parts| parts.iter().filter_map(IValue::as_tensor).collect());
    value.as_tensor().map_or_else(|| parts.unwrap_or_default(), |tensor| vec![tensor])
}

pub(super) fn packed_sequence(arguments: &Arguments) -> Result<()> {
    first_batch_size(arguments).map(drop)
}

/// Checks that the batch sizes, one for each step, cut up the rows of the packed data.
fn first_batch_size(arguments: &Arguments) -> Result<i64> {
    let rows = arguments.tensor("data").and_then(|data| data.size_along(0)).unwrap_or(0);
    let batches = arguments
        .tensor("batch_sizes")
        .map(|sizes| sizes.integers())
        .transpose()?
        .unwrap_or_default();
    let total = batches.iter().fold(0_i64, |total, &batch| total.saturating_add(batch));
    require!(
        arguments,
        batches.last() >= Some(&0) && batches.is_sorted_by(|a, b| a >= b) && total == rows,
        "batch_sizes must not be empty, negative or rising, and must add up to the data's {rows} rows"
    );
    Ok(batches[0])
}
