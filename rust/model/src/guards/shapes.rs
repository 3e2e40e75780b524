//! Sizes that must agree, or stay in bounds.

use torchscope_torch::{Arguments, IValue, Result};

use super::require;

/// `batch_norm` checks this, and the operators below it do not.
pub(super) fn one_value_for_each_channel(arguments: &Arguments) -> Result<()> {
    let Some(channels) = arguments.tensor("input").and_then(|input| input.size_along(1)) else {
        return Ok(());
    };
    for name in ["weight", "bias", "running_mean", "running_var"] {
        let Some(vector) = arguments.tensor(name) else { continue };
        let count = vector.element_count()? as i64;
        require!(
            arguments,
            count == channels,
            "the input has {channels} channels, and {name} has {count}"
        );
    }
    Ok(())
}

/// `scaled_dot_product_attention` picks this kernel only for shapes that suit it. A trace may name it.
pub(super) fn attention(arguments: &Arguments) -> Result<()> {
    let [Some(query), Some(key), Some(value)] =
        ["query", "key", "value"].map(|name| arguments.tensor(name))
    else {
        return Ok(());
    };
    let (query, key, value) = (query.sizes()?, key.sizes()?, value.sizes()?);
    let agree = matches!((query, key), ([batch, heads, _, _], [key_batch, key_heads, _, _])
        if batch == key_batch && heads.checked_rem(*key_heads) == Some(0));
    require!(
        arguments,
        agree && key == value && !query.contains(&0) && !key.contains(&0),
        "queries {query:?}, keys {key:?} and values {value:?} are empty or do not match"
    );
    Ok(())
}

/// It makes `r` tensors of `r` dimensions before anything else.
pub(super) fn combination_length(arguments: &Arguments) -> Result<()> {
    require!(arguments, arguments.int("r") <= Some(64), "r must be at most 64");
    Ok(())
}

/// libtorch adds the two sides without checking for overflow.
pub(super) fn moderate_padding(arguments: &Arguments) -> Result<()> {
    let sides = arguments.at(1).and_then(IValue::as_ints).unwrap_or_default();
    require!(
        arguments,
        sides.iter().all(|side| side.unsigned_abs() < 1 << 48),
        "the padding {sides:?} is too large"
    );
    Ok(())
}

/// For a transposed convolution, oneDNN makes tables in proportion to the stride that no limit sees.
pub(super) fn moderate_stride(arguments: &Arguments) -> Result<()> {
    const MOST: i64 = 1 << 16;
    if arguments.get("transposed").and_then(IValue::as_bool) != Some(false) {
        let strides = arguments.get("stride").and_then(IValue::as_ints).unwrap_or_default();
        let product = strides.iter().fold(1_i64, |all, &stride| all.saturating_mul(stride));
        require!(
            arguments,
            product <= MOST,
            "the strides {strides:?} multiply to more than {MOST}"
        );
    }
    Ok(())
}

/// The second argument has an element for each dimension. `roll` recurses for each, and the time
/// that `repeat` takes grows with the cube of their number.
pub(super) fn few_dimensions(arguments: &Arguments) -> Result<()> {
    let count = arguments.at(1).map_or(0, IValue::length);
    require!(arguments, count <= 64, "there are {count} dimensions, and the limit is 64");
    Ok(())
}

/// Older versions of libtorch read a value for each key, and divide by the number of grouped heads.
pub(super) fn keys_and_values(arguments: &Arguments) -> Result<()> {
    let length = |name| arguments.tensor(name).and_then(|tensor| tensor.size_along(-2));
    if let (Some(keys), Some(values)) = (length("key"), length("value")) {
        require!(arguments, keys == values, "there are {keys} keys and {values} values");
    }
    let has_heads =
        |name| arguments.tensor(name).and_then(|tensor| tensor.size_along(-3)) != Some(0);
    let holds = !arguments.is_true("enable_gqa") || (has_heads("key") && has_heads("value"));
    require!(arguments, holds, "the keys and values need at least one head");
    Ok(())
}

/// The kernel steps through the whole window, even where that is far longer than the input.
pub(super) fn moderate_window(arguments: &Arguments) -> Result<()> {
    let length = arguments.tensor("self").and_then(|input| input.size_along(-1)).unwrap_or(0);
    let most = length.saturating_mul(2).max(1 << 16);
    let window = arguments.get("kernel_size").and_then(IValue::as_ints).unwrap_or_default();
    require!(
        arguments,
        window.iter().all(|&size| size <= most),
        "the window {window:?} is longer than {most}"
    );
    Ok(())
}

/// libtorch multiplies the padded height and width without checking for overflow.
pub(super) fn moderate_image_padding(arguments: &Arguments) -> Result<()> {
    let sides = arguments.get("padding").and_then(IValue::as_ints).unwrap_or_default();
    require!(
        arguments,
        sides.iter().all(|&side| side < 1 << 24),
        "the padding {sides:?} is too large"
    );
    Ok(())
}
