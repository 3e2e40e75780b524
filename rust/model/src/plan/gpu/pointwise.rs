//! Operators that libtorch can run on images as they lie, which spares two changes of layout.

use torchscope_torch::{Kind, Result, Stack, Tag, Value};

use super::operands::{floats, has_plain_strides};
use crate::plan::call::Call;
use crate::plan::image::Image;
use crate::plan::item::Item;

/// Each gives a row-major float32 image if its tensors are row-major and float32.
const OPERATORS: &str = "adaptive_avg_pool2d add avg_pool2d batch_norm clamp clamp_max clamp_min div elu gelu \
    hardsigmoid hardswish hardtanh leaky_relu max_pool2d mish mul relu relu6 sigmoid silu sub tanh \
    upsample_bilinear2d";
const QUERIES: [&str; 3] = ["dim", "numel", "size"];

/// `None` unless it is such an operator, and has an image among its arguments.
pub(in crate::plan) fn on_images(call: Call) -> Option<Result<Item>> {
    let first_image = call.items().find_map(Item::as_image)?;
    let (function, original) = (call.node.function(), call.original?);
    let is_known =
        QUERIES.contains(&function) || OPERATORS.split(' ').any(|known| known == function);
    // Rounding after a division would magnify bfloat16's error.
    (is_known && call.lacks("rounding_mode")).then_some(())?;
    let argument = |item: &Item| match item {
        Item::Image(image) => Some(Value::from(&image.actual)),
        _ => {
            let value = item.to_value(call.context()).ok()?;
            let is_plain = match value.as_tensor() {
                // A number cannot change the result's dtype.
                Some(tensor) if tensor.dim() == 0 => {
                    !tensor.is_complex() && call.items().next()?.as_image().is_some()
                }
                Some(_) => {
                    floats(call, item).is_some_and(|own| own.dim() <= 4 && has_plain_strides(&own))
                }
                None => value.tag() != Tag::Complex,
            };
            is_plain.then_some(value)
        }
    };
    let mut stack: Stack =
        call.items().take(original.arity()).map(argument).collect::<Option<_>>()?;
    // A dilated window can lie wholly in the padding, which is minus infinity.
    let is_undilated =
        || call.ints("dilation").is_some_and(|all| all.iter().all(|&step| step == 1));
    let keeps_bound = function == "relu" || (function == "max_pool2d" && is_undilated());
    let bound = if keeps_bound { first_image.bound() } else { f64::INFINITY };
    match original.run(&mut stack) {
        // Some kernels take less on channels-last memory. If an argument is wrong, the error comes again.
        Err(error) if error.kind == Kind::Execution => None,
        Err(error) => Some(Err(error)),
        Ok(()) => {
            let result = stack.pop()?;
            let image = |actual| Item::Image(Image::new(actual, bound).into());
            Some(Ok(result.as_tensor().map_or(result.into(), image)))
        }
    }
}
