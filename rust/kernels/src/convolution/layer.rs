//! One convolution's operands.

use torchscope_memory::FloatBuffer;

use crate::context::{Context, Result, scratch};
use crate::copy::{copy, fill};
use crate::epilogue::Epilogue;
use crate::floats::Floats;
use crate::product::Rows;
use crate::strided::{Strided, Target, row_major_strides};
use crate::tile::Row;
use crate::weights::Weights;
use crate::window::{Image, Window};

/// No size is 0.
pub struct Convolution<'a> {
    /// With the strides of the batch, the height, the width and the channels.
    pub input: Strided<'a>,
    pub input_sizes: Image,
    pub output_sizes: Image,
    pub weights: &'a Weights,
    pub window: Window,
    /// Then the window moves over the output, the weights are not depthwise, and there is no chain.
    pub is_transposed: bool,
    pub epilogue: Epilogue<'a>,
}

/// The input as channels-last images.
pub(super) struct Pixels<'a> {
    original: Floats<'a>,
    copy: Option<FloatBuffer>,
    pub sizes: Image,
}

impl Pixels<'_> {
    pub fn data(&self) -> Floats<'_> {
        self.copy.as_ref().map_or(self.original, |copy| copy[..].into())
    }
}

impl Convolution<'_> {
    /// The input with zeros before it, and after it up to at least `extent`. It is copied only if it
    /// needs any, or has another layout.
    pub(super) fn pixels(
        &self,
        context: &Context,
        before: [usize; 2],
        extent: [usize; 2],
    ) -> Result<Pixels<'_>> {
        let own = self.input_sizes;
        let (bottom, right) = (before[0] + own.height, before[1] + own.width);
        let sizes = Image { height: bottom.max(extent[0]), width: right.max(extent[1]), ..own };
        let strides = &row_major_strides(&sizes.sizes());
        let has_stride =
            |axis: usize| own.sizes()[axis] == 1 || self.input.strides[axis] == strides[axis];
        if sizes == own && (0..4).all(has_stride) {
            return Ok(Pixels { original: self.input.data, copy: None, sizes });
        }
        let mut padded = scratch(strides[0].saturating_mul(sizes.batch))?;
        let borders = [
            (0..before[0], 0..sizes.width),
            (bottom..sizes.height, 0..sizes.width),
            (before[0]..bottom, 0..before[1]),
            (before[0]..bottom, right..sizes.width),
        ];
        for (rows, columns) in
            borders.into_iter().filter(|(rows, columns)| !rows.is_empty() && !columns.is_empty())
        {
            let (border, data) = (
                Image { height: rows.len(), width: columns.len(), ..own },
                &mut padded[sizes.at(0, rows.start, columns.start)..],
            );
            fill(context, &border.sizes(), 0.0, Target { data, strides })?;
        }
        copy(
            context,
            &own.sizes(),
            self.input,
            Target { data: &mut padded[sizes.at(0, before[0], before[1])..], strides },
        )?;
        Ok(Pixels { original: self.input.data, copy: Some(padded), sizes })
    }
}

/// Some of the pixels of a grid, in order. `locate(image, y, x)` must move in equal steps along `x`,
/// also past the end of a line.
#[inline(always)]
pub(super) fn locate_pixels(
    pixels: std::ops::Range<usize>,
    [height, width]: [usize; 2],
    locate: impl Fn(usize, usize, usize) -> Row,
) -> Rows {
    let (line, mut x) = (pixels.start / width, pixels.start % width);
    let (mut image, mut y, mut rows) = (line / height, line % height, Rows::new());
    let [first, second] = [0, 1].map(|x| locate(0, 0, x));
    let step = Row { left: second.left - first.left, output: second.output - first.output };
    while rows.len() < pixels.len() {
        rows.extend(locate(image, y, x), step, (width - x).min(pixels.len() - rows.len()));
        (x, y) = (0, y + 1);
        if y == height {
            (y, image) = (0, image + 1);
        }
    }
    rows
}
