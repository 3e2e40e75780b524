//! Indices and offsets. A wrong dimension or dtype is left to libtorch, which does refuse those.

use torchscope_torch::{Arguments, Result, Tensor};

use super::require;

/// Each offset says where a bag of indices starts.
pub(super) fn bags(arguments: &Arguments) -> Result<()> {
    let (Some(indices), Some(offsets)) =
        (arguments.tensor("indices"), arguments.tensor("offsets").filter(Tensor::is_integers))
    else {
        return Ok(());
    };
    let count = indices.element_count()? as i64;
    if let Some(weights) = arguments.tensor("per_sample_weights") {
        let weights = weights.element_count()? as i64;
        require!(
            arguments,
            weights == count,
            "there are {count} indices and {weights} per_sample_weights"
        );
    }
    let offsets = offsets.integers()?;
    let bags = offsets.len().saturating_sub(arguments.is_true("include_last_offset").into());
    require!(
        arguments,
        bags > 0 || count == 0,
        "there are {count} indices, and no offset for a bag"
    );
    check_offsets(arguments, &offsets, count)
}

/// Python flattens the indices first. Some of the kernels take their first dimension for their count.
pub(super) fn mode_and_flat_indices(arguments: &Arguments) -> Result<()> {
    let is_known = arguments.int("mode").is_none_or(|mode| (0..=2).contains(&mode));
    require!(arguments, is_known, "the mode must be 0, 1 or 2");
    let is_flat = arguments.tensor("indices").is_none_or(|indices| indices.dim() == 1);
    require!(arguments, is_flat, "the indices must have 1 dimension");
    Ok(())
}

fn check_offsets(arguments: &Arguments, offsets: &[i64], count: i64) -> Result<()> {
    let mut previous = 0;
    for &offset in offsets {
        require!(
            arguments,
            (previous..=count).contains(&offset),
            "offsets must rise from 0 to at most {count}, but {offset} follows {previous}"
        );
        previous = offset;
    }
    Ok(())
}

/// The last dimension of the offsets or lengths cuts up `axis`, and those before it match the data.
pub(super) fn segments(arguments: &Arguments) -> Result<()> {
    let offsets = arguments.tensor("offsets");
    let (Some(data), Some(cuts)) =
        (arguments.tensor("data"), offsets.clone().or(arguments.tensor("lengths")))
    else {
        return Ok(());
    };
    let (sizes, Some((&width, outer))) = (data.sizes()?, cuts.sizes()?.split_last()) else {
        return Ok(());
    };
    require!(
        arguments,
        sizes.len() > outer.len() && sizes.starts_with(outer),
        "segments of shape {:?} do not fit data of shape {sizes:?}",
        cuts.sizes()?
    );
    for row in cuts.integers()?.chunks(width.max(1) as usize) {
        let running_total = |total: &mut i64, &length: &i64| {
            *total = total.saturating_add(length);
            Some(*total)
        };
        let ends = if offsets.is_some() {
            row.to_vec()
        } else {
            row.iter().scan(0, running_total).collect()
        };
        check_offsets(arguments, &ends, sizes[outer.len()])?;
    }
    Ok(())
}

/// Each target picks a class. A row of padded targets may hold anything past its length.
pub(super) fn ctc_targets(arguments: &Arguments) -> Result<()> {
    let classes = arguments.tensor("log_probs").and_then(|scores| scores.size_along(-1));
    let lengths = match arguments.tensor("target_lengths") {
        Some(lengths) => Some(lengths.integers()?),
        None => arguments.get("target_lengths").and_then(|lengths| lengths.as_ints()),
    };
    let (Some(classes), Some(lengths), Some(targets)) =
        (classes, lengths, arguments.tensor("targets"))
    else {
        return Ok(());
    };
    let padded_width = if let &[_, width] = targets.sizes()? { Some(width) } else { None };
    let mut targets = targets.integers()?.into_iter();
    for length in lengths {
        let row = targets.by_ref().take(padded_width.unwrap_or(length).max(0) as usize);
        for (position, target) in (0..).zip(row) {
            require!(
                arguments,
                position >= length || (0..classes).contains(&target),
                "target {target} is out of range for {classes} classes"
            );
        }
    }
    Ok(())
}
