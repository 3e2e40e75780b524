//! The memory layout that PyTorch would have given an image, and the way back to it.

use torchscope_torch::{IValue, Result, Tensor, Value};

/// Travels through a graph beside each tensor whose strides may differ from PyTorch's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// The tensor has PyTorch's own strides, whatever they are.
    Unchanged,
    Contiguous,
    ChannelsLast,
}

impl Layout {
    pub fn of(value: &IValue) -> Self {
        match value.as_int() {
            Some(1) => Self::Contiguous,
            Some(2) => Self::ChannelsLast,
            _ => Self::Unchanged,
        }
    }

    pub fn dense(channels_last: bool) -> Self {
        if channels_last { Self::ChannelsLast } else { Self::Contiguous }
    }

    /// Gives `image` this layout, with a copy only if it has the other.
    pub fn restore(self, image: Tensor) -> Result<Tensor> {
        let (channels_last, image) = match self {
            Self::Unchanged => return Ok(image),
            Self::Contiguous => (false, with_contiguous_rows(image)?.in_layout(false)?),
            Self::ChannelsLast => (true, image.in_layout(true)?),
        };
        match *image.sizes().unwrap_or_default() {
            // A shape that fits both layouts keeps its strides, and later operators go by those.
            [batch, channels, height, width]
                if image.is_strided() && image.suggests_channels_last() != channels_last =>
            {
                let strides = if channels_last {
                    [channels * height * width, 1, width * channels, channels]
                } else {
                    [channels * height * width, height * width, width, 1]
                };
                Ok(image.f_as_strided([batch, channels, height, width], strides, None)?.into())
            }
            _ => Ok(image),
        }
    }
}

impl From<Layout> for Value {
    fn from(layout: Layout) -> Self {
        (layout as i64).into()
    }
}

/// Whether the elements of such an image lie in the same order in both layouts.
pub(crate) fn fits_both_layouts(sizes: &[i64]) -> bool {
    matches!(sizes, [_, 1, _, _] | [_, _, 1, 1])
}

/// Whether an elementwise operator on tensors of these two shapes has a result of the second.
pub(crate) fn broadcasts_into(part: &[i64], whole: &[i64]) -> bool {
    part.len() <= whole.len()
        && part.iter().rev().zip(whole.iter().rev()).all(|(own, other)| own == other || *own == 1)
}

/// Does the hard half of leaving channels-last. `contiguous` would go element by element, whereas
/// shuffling channels transposes each row of pixels in vector registers.
fn with_contiguous_rows(image: Tensor) -> Result<Tensor> {
    let &[batch, channels, height, width] = image.sizes().unwrap_or_default() else {
        return Ok(image);
    };
    if !(image.is_cpu_float()
        && image.suggests_channels_last()
        && channels.min(width) >= 8
        && batch * height >= 8)
    {
        return Ok(image);
    }
    let rows = image
        .f_permute([0, 2, 3, 1])?
        .f_reshape([batch, height, 1, width * channels])?
        .f_permute([0, 3, 1, 2])?;
    Ok(rows
        .f_channel_shuffle(width)?
        .f_reshape([batch, channels, width, height])?
        .f_transpose(2, 3)?
        .into())
}
