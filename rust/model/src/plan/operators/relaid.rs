//! Operators that libtorch can run on an array as it lies, which spares two changes of layout.

use crate::plan::array::{Array, layout_of};
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::Layout;

/// Each makes a new tensor from its first argument, which is row-major if that argument is.
pub(super) fn takes_any_layout(operator: &str) -> bool {
    const OPERATORS: &str = "celu cos elu log mish pixel_shuffle pixel_unshuffle reflection_pad2d \
        replication_pad2d selu sin softplus upsample_bicubic2d";
    OPERATORS.split(' ').any(|known| known == operator)
}

pub(super) fn on_libtorch(call: Call) -> Option<Item> {
    let input = call.items().next()?.as_array().filter(|input| input.is_relaid())?;
    (input.nominal().is_row_major() && !input.nominal().suggests_channels_last()).then_some(())?;
    let outcome = input.actual_tensor().and_then(|input| call.run_original(Some(input.into())));
    let result = match outcome {
        Ok(mut results) => results.pop()?.as_tensor()?,
        Err(error) => return call.fail(error),
    };
    let nominal = Layout::row_major(&layout_of(&result)?.sizes);
    Array::standing_for(result, nominal).map(Item::Array)
}
