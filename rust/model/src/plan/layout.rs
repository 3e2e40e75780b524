//! Where a tensor's elements lie, and the views that libtorch makes of them.
//!
//! The strides of dimensions of size 1 follow libtorch too, because later operators go by them.

use std::cmp::Reverse;

use torchscope_kernels::{Dims, row_major_strides};

/// In elements. No size is 0.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Layout {
    pub sizes: Dims,
    pub strides: Dims,
    pub offset: usize,
}

/// The axes of a channels-last tensor, from the outermost to the innermost.
pub(super) fn channels_last_order(rank: usize) -> Dims {
    let mut order: Dims = (0..rank).collect();
    order[1..].rotate_left(1);
    order
}

impl Layout {
    pub fn row_major(sizes: &[usize]) -> Self {
        Self { sizes: sizes.into(), strides: row_major_strides(sizes), offset: 0 }
    }

    /// Without gaps. `order` has the axes from the outermost to the innermost.
    pub fn in_order(sizes: &[usize], order: &[usize]) -> Self {
        let (mut strides, mut next) = (Dims::from(sizes), 1_usize);
        for &axis in order.iter().rev() {
            strides[axis] = next;
            next = next.saturating_mul(sizes[axis]);
        }
        Self { sizes: sizes.into(), strides, offset: 0 }
    }

    pub fn channels_last(sizes: &[usize]) -> Self {
        Self::in_order(sizes, &channels_last_order(sizes.len()))
    }

    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    pub fn count(&self) -> usize {
        self.sizes.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// Whether it has few enough dimensions and elements for the kernels. No sum or product of a few such
    /// sizes overflows, and only an expanded tensor has more elements.
    pub fn is_moderate(&self) -> bool {
        self.rank() <= 8 && (1..1 << 40).contains(&self.count())
    }

    /// The axis for a `dim` argument, which counts from the end if it is negative.
    pub fn axis(&self, dim: i64) -> Option<usize> {
        position(dim, self.rank())
    }

    /// The axes from the outermost to the innermost.
    pub fn order(&self) -> Dims {
        let mut axes: Dims = (0..self.rank()).collect();
        axes.sort_by_key(|&axis| Reverse(self.strides[axis]));
        axes
    }

    /// Whether both have each element at the same distance from the first.
    pub fn matches(&self, other: &Self) -> bool {
        (0..self.rank())
            .all(|axis| self.sizes[axis] == 1 || self.strides[axis] == other.strides[axis])
    }

    pub fn is_row_major(&self) -> bool {
        let mut next = 1;
        self.sizes.iter().zip(&self.strides).rev().all(|(&size, &stride)| {
            let fits = size == 1 || stride == next;
            next *= size;
            fits
        })
    }

    /// Whether the dimensions of size 1 have their usual strides too.
    pub fn is_plainly_row_major(&self) -> bool {
        self.strides == row_major_strides(&self.sizes)
    }

    pub fn is_channels_last(&self) -> bool {
        self.rank() >= 3 && self.matches(&Self::channels_last(&self.sizes))
    }

    /// Whether the elements fill a block of memory, in any order.
    pub fn is_dense(&self) -> bool {
        self.is_row_major() || self.matches(&Self::in_order(&self.sizes, &self.order()))
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        let pick = |from: &Dims| order.iter().map(|&axis| from[axis]).collect();
        Self { sizes: pick(&self.sizes), strides: pick(&self.strides), offset: self.offset }
    }

    pub fn transposed(&self, first: usize, second: usize) -> Self {
        let mut view = self.clone();
        view.sizes.swap(first, second);
        view.strides.swap(first, second);
        view
    }

    pub fn narrowed(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut view = self.clone();
        view.offset += start * self.strides[axis];
        view.sizes[axis] = len;
        view
    }

    /// Keeps one position of each axis along which it is expanded.
    pub fn without_repeats(&self) -> Self {
        let repeated = (0..self.rank()).filter(|&axis| self.strides[axis] == 0);
        repeated.fold(self.clone(), |layout, axis| layout.narrowed(axis, 0, 1))
    }

    pub fn selected(&self, axis: usize, index: usize) -> Self {
        let mut view = self.narrowed(axis, index, 1);
        view.sizes.remove(axis);
        view.strides.remove(axis);
        view
    }

    pub fn unsqueezed(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.strides.insert(axis, self.sizes.get(axis).map_or(1, |size| size * self.strides[axis]));
        view.sizes.insert(axis, 1);
        view
    }

    /// Broadcasts it to `sizes`, if they allow that.
    pub fn expanded(&self, sizes: &[usize]) -> Option<Self> {
        let added = sizes.len().checked_sub(self.rank())?;
        let mut strides = Dims::from(sizes);
        for axis in (0..sizes.len()).rev() {
            let (size, stride) = match axis.checked_sub(added) {
                Some(own) => (self.sizes[own], self.strides[own]),
                None => (1, sizes.get(axis + 1).map_or(0, |size| size * strides[axis + 1])),
            };
            strides[axis] = if size == sizes[axis] { stride } else { (size == 1).then_some(0)? };
        }
        Some(Self { sizes: sizes.into(), strides, offset: self.offset })
    }

    /// The same elements in the same logical order under other sizes, if no copy is needed for that.
    /// `sizes` have the same product.
    pub fn reshaped(&self, sizes: &[usize]) -> Option<Self> {
        if self.rank() == 0 {
            return Some(Self { offset: self.offset, ..Self::row_major(sizes) });
        }
        // From the innermost on, each run of evenly spaced elements is dealt out to new axes.
        let (mut strides, mut undealt, mut end) = (Dims::from(sizes), sizes.len(), self.rank());
        while end > 0 {
            let (spacing, mut run, mut dealt) = (self.strides[end - 1], self.sizes[end - 1], 1);
            end -= 1;
            while end > 0 && (self.sizes[end - 1] == 1 || self.strides[end - 1] == run * spacing) {
                (run, end) = (run * self.sizes[end - 1], end - 1);
            }
            while undealt > 0 && (dealt < run || sizes[undealt - 1] == 1) {
                undealt -= 1;
                strides[undealt] = dealt * spacing;
                dealt *= sizes[undealt];
            }
            if dealt != run {
                return None;
            }
        }
        Some(Self { sizes: sizes.into(), strides, offset: self.offset })
    }
}

/// An index into `len` things, which counts from the end if it is negative.
pub(super) fn position(index: i64, len: usize) -> Option<usize> {
    let from_start = if index < 0 { index + len as i64 } else { index };
    usize::try_from(from_start).ok().filter(|&from_start| from_start < len)
}

/// The sizes that all of these expand to, if there are any.
pub(super) fn broadcast<'a>(mut all: impl Iterator<Item = &'a [usize]>) -> Option<Dims> {
    all.try_fold(Dims::new(), |common, own| {
        let (mut longer, shorter) = if own.len() > common.len() {
            (own.into(), &common[..])
        } else {
            (common.clone(), own)
        };
        for (size, &other) in longer.iter_mut().rev().zip(shorter.iter().rev()) {
            (*size == other || *size == 1 || other == 1).then(|| *size = other.max(*size))?;
        }
        Some(longer)
    })
}
