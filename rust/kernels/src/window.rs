//! Images, and how a filter or a pool moves over them.

use std::ops::Range;

/// The sizes of a batch of images. In memory, each pixel has its channels side by side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image {
    pub batch: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Image {
    pub(crate) fn sizes(self) -> [usize; 4] {
        [self.batch, self.height, self.width, self.channels]
    }

    pub(crate) fn pixels(self) -> usize {
        self.batch * self.height * self.width
    }

    /// Where a pixel's channels start.
    #[inline(always)]
    pub(crate) fn at(self, image: usize, y: usize, x: usize) -> usize {
        ((image * self.height + y) * self.width + x) * self.channels
    }
}

/// Each field has the vertical direction first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub taps: [usize; 2],
    pub stride: [usize; 2],
    /// Above and to the left. The output's size says how much there is on the other sides.
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

impl Window {
    /// The pixels from its first tap to its last.
    pub fn extent(&self, axis: usize) -> usize {
        (self.taps[axis] - 1) * self.dilation[axis] + 1
    }

    /// The input under a tap for an output. In the padding before the image, it wraps around.
    #[inline(always)]
    pub(crate) fn input_at(&self, axis: usize, output: usize, tap: usize) -> usize {
        (output * self.stride[axis] + tap * self.dilation[axis]).wrapping_sub(self.padding[axis])
    }

    /// The taps that fall on an input of `size` pixels, for an output.
    #[inline(always)]
    pub(crate) fn taps_inside(&self, axis: usize, output: usize, size: usize) -> Range<usize> {
        let (start, padding) = (output * self.stride[axis], self.padding[axis]);
        if start >= padding && start + self.extent(axis) <= size + padding {
            return 0..self.taps[axis];
        }
        let taps_before = |end: usize| {
            end.saturating_sub(start).div_ceil(self.dilation[axis]).min(self.taps[axis])
        };
        taps_before(padding)..taps_before(size + padding)
    }
}
