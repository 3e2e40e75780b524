//! Values that a CPU kernel refuses with an exception, and a GPU kernel with an assertion.
//!
//! One failed assertion makes CUDA fail every later call in the process. Each check here waits for
//! the GPU once. A wrong dimension, shape or dtype is left to libtorch, which does refuse those.

use std::ops::Range;

use torchscope_torch::{Arguments, DType, Result, Tensor};

use super::require;

/// Checks all the indices of one operator. An absent tensor or range has nothing to check.
fn within(
    arguments: &Arguments,
    lookups: impl IntoIterator<Item = (Option<Tensor>, Option<Range<i64>>)>,
) -> Result<()> {
    let (tensors, ranges): (Vec<_>, Vec<_>) = lookups
        .into_iter()
        .filter_map(|(indices, range)| indices.filter(Tensor::is_integers).zip(range))
        .unzip();
    for (values, range) in Tensor::extremes_of_integers(&tensors)?.into_iter().zip(ranges) {
        if let Some(index) = values.into_iter().find(|index| !range.contains(index)) {
            require!(arguments, false, "index {index} is out of range for size {}", range.end);
        }
    }
    Ok(())
}

fn from_start(size: i64) -> Range<i64> {
    0..size
}

fn from_either_end(size: i64) -> Range<i64> {
    -size..size
}

/// The size of `self` along `dim`. A scalar counts as one element.
fn size_along_dim(arguments: &Arguments) -> Option<i64> {
    let source = arguments.tensor("self")?;
    if source.sizes().ok()?.is_empty() { Some(1) } else { source.size_along(arguments.int("dim")?) }
}

fn element_count(arguments: &Arguments, name: &str) -> Option<i64> {
    arguments.tensor(name)?.element_count().ok()?.try_into().ok()
}

/// `embedding` and the bags.
pub(super) fn table_rows(arguments: &Arguments) -> Result<()> {
    let rows = arguments.tensor("weight").and_then(|table| table.size_along(0));
    within(arguments, [(arguments.tensor("indices"), rows.map(from_start))])
}

pub(super) fn renormalized_rows(arguments: &Arguments) -> Result<()> {
    let rows = arguments.tensor("self").and_then(|table| table.size_along(0));
    within(arguments, [(arguments.tensor("indices"), rows.map(from_either_end))])
}

/// `gather`, `scatter` and their relatives.
pub(super) fn along_dim(arguments: &Arguments) -> Result<()> {
    within(arguments, [(arguments.tensor("index"), size_along_dim(arguments).map(from_start))])
}

pub(super) fn along_dim_from_either_end(arguments: &Arguments) -> Result<()> {
    within(arguments, [(arguments.tensor("index"), size_along_dim(arguments).map(from_either_end))])
}

/// `take` and `put`.
pub(super) fn flat_from_either_end(arguments: &Arguments) -> Result<()> {
    let range = element_count(arguments, "self").map(from_either_end);
    within(arguments, [(arguments.tensor("index"), range)])
}

/// Along a dimension, `take_along_dim` wraps any index around, unless there is nothing to take.
pub(super) fn flat_unless_along_dim(arguments: &Arguments) -> Result<()> {
    let size = match arguments.int("dim") {
        Some(_) => size_along_dim(arguments).filter(|&size| size == 0),
        None => element_count(arguments, "self"),
    };
    within(arguments, [(arguments.tensor("indices"), size.map(from_start))])
}

/// A GPU's linear interpolation trusts that a given scale keeps each output within the input.
pub(super) fn interpolation_scales(arguments: &Arguments) -> Result<()> {
    let sizes = arguments.get("output_size").and_then(|sizes| sizes.as_ints()).unwrap_or_default();
    let Some(input) = arguments.tensor("self").filter(|_| !arguments.is_true("align_corners"))
    else {
        return Ok(());
    };
    // The scales follow the input, the output's size and `align_corners`.
    for (axis, (size, scale)) in (2..).zip(sizes.into_iter().zip(arguments.all().skip(3))) {
        if let (Some(scale), Some(available)) =
            (scale.as_double().filter(|&scale| scale > 0.0), input.size_along(axis))
        {
            let last_read = (size as f64 - 0.5) / scale - 0.5;
            require!(
                arguments,
                last_read < available as f64 - 0.25,
                "{size} outputs at a scale of {scale} need more than {available} inputs"
            );
        }
    }
    Ok(())
}

/// `x[a, :, b]`, to read or to write.
pub(super) fn subscripts(arguments: &Arguments) -> Result<()> {
    let (Some(source), Some(subscripts)) = (arguments.tensor("self"), arguments.get("indices"))
    else {
        return Ok(());
    };
    let (mut dim, mut lookups) = (0, Vec::new());
    for subscript in subscripts.parts()?.iter().map(|subscript| subscript.as_tensor()) {
        match subscript {
            Some(mask) if matches!(mask.dtype(), DType::BOOL | DType::UINT8) => {
                dim += mask.sizes()?.len() as i64
            }
            indices => {
                lookups.push((indices, source.size_along(dim).map(from_either_end)));
                dim += 1;
            }
        }
    }
    within(arguments, lookups)
}

/// Without a number of classes, `one_hot` takes as many as it needs.
pub(super) fn one_hot_classes(arguments: &Arguments) -> Result<()> {
    let classes =
        arguments.int("num_classes").map(|count| if count == -1 { i64::MAX } else { count });
    within(arguments, [(arguments.tensor("self"), classes.map(from_start))])
}

/// The targets of a loss. Its scores have the classes in their second dimension, if they have two.
pub(super) fn target_classes(arguments: &Arguments) -> Result<()> {
    let classes =
        arguments.tensor("self").map(|scores| scores.size_along(1).or(scores.size_along(0)));
    let (Some(classes), Some(mut targets)) =
        (classes, arguments.tensor("target").filter(Tensor::is_integers))
    else {
        return Ok(());
    };
    if let Some(ignored) = arguments.int("ignore_index") {
        let ignored = tch::Tensor::f_from_slice(&[ignored])?.f_squeeze()?;
        targets = targets.f_mul(&targets.f_ne_tensor(&ignored)?)?.into();
    }
    // In a list of labels, -1 marks the end.
    let least = if arguments.operator.contains("multilabel") { -1 } else { 0 };
    within(arguments, [(Some(targets), Some(least..classes.unwrap_or(1)))])
}

pub(super) fn unpooled_positions(arguments: &Arguments) -> Result<()> {
    let sizes = arguments.get("output_size").and_then(|sizes| sizes.as_ints());
    let positions = sizes.map(|sizes| sizes.into_iter().fold(1, i64::saturating_mul));
    within(arguments, [(arguments.tensor("indices"), positions.map(from_start))])
}

/// Pivots count rows from 1.
pub(super) fn pivots(arguments: &Arguments) -> Result<()> {
    let rows = arguments.at(0).and_then(|factors| factors.as_tensor()?.size_along(-2));
    let pivots = arguments.tensor("pivots").or(arguments.tensor("LU_pivots"));
    within(arguments, [(pivots, rows.map(|rows| 1..rows + 1))])
}

/// This one runs on the CPU too, since older versions of libtorch let the sum overflow.
pub(super) fn repeats(arguments: &Arguments) -> Result<()> {
    let Some(repeats) = arguments.tensor("repeats").filter(Tensor::is_integers) else {
        return Ok(());
    };
    let repeats = repeats.integers()?;
    require!(arguments, repeats.iter().all(|&count| count >= 0), "repeats cannot be negative");
    // A single count serves for every element.
    let uses = match (&repeats[..], arguments.int("dim")) {
        ([_], Some(_)) => size_along_dim(arguments),
        ([_], None) => element_count(arguments, "self"),
        _ => None,
    };
    let sum: i128 = repeats.into_iter().map(i128::from).sum();
    let total = sum * i128::from(uses.unwrap_or(1));
    let expected = arguments.int("output_size").map_or(total.min(i64::MAX.into()), i128::from);
    require!(arguments, total == expected, "the repeats add up to {total}, and not to {expected}");
    Ok(())
}

pub(super) fn enough_to_scatter(arguments: &Arguments) -> Result<()> {
    let (Some(target), Some(mask), Some(given)) =
        (arguments.tensor("self"), arguments.tensor("mask"), element_count(arguments, "source"))
    else {
        return Ok(());
    };
    let mask = tch::Tensor::f_broadcast_tensors(&[&*target, &*mask])?.remove(1);
    let needed = mask.f_count_nonzero(None)?.f_int64_value(&[])?;
    require!(
        arguments,
        needed <= given,
        "the mask selects {needed} elements, and the source has {given}"
    );
    Ok(())
}

/// Each tensor argument among `names` lies between 0 and `most`, and has no NaN.
fn between_zero_and(most: f64, names: &[&str], arguments: &Arguments) -> Result<()> {
    let tensors: Vec<_> = names.iter().filter_map(|name| arguments.tensor(name)).collect();
    let holds =
        Tensor::extremes_of_reals(&tensors)?.into_iter().all(|value| (0.0..=most).contains(&value));
    require!(arguments, holds, "all values must be between 0 and {most}");
    Ok(())
}

pub(super) fn quantiles(arguments: &Arguments) -> Result<()> {
    between_zero_and(1.0, &["q"], arguments)
}

pub(super) fn probabilities_and_targets(arguments: &Arguments) -> Result<()> {
    between_zero_and(1.0, &["self", "target"], arguments)
}

/// `bernoulli` draws by its `p` if it has one, and otherwise by `self`.
pub(super) fn chances(arguments: &Arguments) -> Result<()> {
    between_zero_and(1.0, &[if arguments.get("p").is_some() { "p" } else { "self" }], arguments)
}

pub(super) fn rates(arguments: &Arguments) -> Result<()> {
    between_zero_and(f64::INFINITY, &["self"], arguments)
}

/// Each row of `multinomial`'s weights needs something to draw.
pub(super) fn distributions(arguments: &Arguments) -> Result<()> {
    let Some(weights) = arguments.tensor("self") else { return Ok(()) };
    if weights.element_count()? == 0 {
        return Ok(());
    }
    let sums = weights.f_sum_dim_intlist(-1, false, None)?.into();
    let holds = matches!(
        Tensor::extremes_of_reals(&[weights, sums])?[..],
        [least, _, least_sum, most_sum] if least >= 0.0 && least_sum > 0.0 && most_sum.is_finite()
    );
    require!(arguments, holds, "probabilities must be finite, not negative, and not all 0");
    Ok(())
}
