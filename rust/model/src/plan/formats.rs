//! The layouts that libtorch gives to the results of its operators.

use std::cmp::Ordering;

use torchscope_kernels::Dims;

use super::layout::{Layout, channels_last_order};

impl Layout {
    /// As `Tensor::suggest_memory_format`. A shape that fits both formats goes by its strides.
    pub fn suggests_channels_last(&self) -> bool {
        if !(4..=5).contains(&self.rank()) || self.strides[1] == 0 {
            return false;
        }
        let mut least = 0;
        channels_last_order(self.rank()).iter().rev().all(|&axis| {
            let is_ambiguous = axis == 0 && least == self.strides[1];
            let rises = self.strides[axis] >= least && !is_ambiguous;
            least = self.strides[axis].saturating_mul(self.sizes[axis]);
            rises
        })
    }

    pub fn in_format(sizes: &[usize], is_channels_last: bool) -> Self {
        if is_channels_last { Self::channels_last(sizes) } else { Self::row_major(sizes) }
    }

    /// As `empty_like`.
    pub fn of_copy(&self) -> Self {
        match self.is_dense() {
            true => Self { offset: 0, ..self.clone() },
            false => Self::sorted_like(&self.sizes, std::slice::from_ref(&self.strides)),
        }
    }

    pub fn after_batch_norm(&self) -> Self {
        let is_image = (4..=5).contains(&self.rank()) && !self.is_row_major();
        Self::in_format(
            &self.sizes,
            is_image && (self.is_channels_last() || self.suggests_channels_last()),
        )
    }

    /// The result of a pointwise operator whose operands broadcast to `sizes`.
    pub fn of_pointwise(sizes: &[usize], operands: &[&Self]) -> Self {
        let all = |test: &dyn Fn(&Self) -> bool| operands.iter().all(|operand| test(operand));
        if all(&|operand| operand.sizes[..] == *sizes) {
            if all(&Self::is_row_major) {
                return Self::row_major(sizes);
            } else if sizes.len() == 4 && all(&Self::is_channels_last) {
                return Self::channels_last(sizes);
            } else if all(&|operand| operand.strides == operands[0].strides && operand.is_dense()) {
                return operands[0].of_copy();
            }
        }
        let broadcast = |operand: &&Self| {
            let stride = |axis: usize| {
                let own = (axis + operand.rank()).checked_sub(sizes.len());
                own.filter(|&own| operand.sizes[own] == sizes[axis])
                    .map_or(0, |own| operand.strides[own])
            };
            (0..sizes.len()).map(stride).collect()
        };
        let strides: smallvec::SmallVec<Dims, 2> = operands.iter().map(broadcast).collect();
        Self::sorted_like(sizes, &strides)
    }

    /// Orders the axes by the first operand that tells two of them apart. That is no total order, so
    /// the result depends on this being an insertion sort, as in libtorch's `TensorIterator`.
    fn sorted_like(sizes: &[usize], operands: &[Dims]) -> Self {
        let compare = |inner: usize, outer: usize| {
            let by = |strides: &Dims| match (strides[inner], strides[outer]) {
                (0, _) | (_, 0) => None,
                (first, second) if first != second => Some(first.cmp(&second)),
                _ => (sizes[inner] > sizes[outer]).then_some(Ordering::Greater),
            };
            operands.iter().find_map(by)
        };
        let mut axes: Dims = (0..sizes.len()).rev().collect();
        for next in 1..axes.len() {
            let mut place = next;
            for earlier in (0..next).rev() {
                match compare(axes[earlier], axes[place]) {
                    Some(Ordering::Greater) => {
                        axes.swap(earlier, place);
                        place = earlier;
                    }
                    Some(_) => break,
                    None => {}
                }
            }
        }
        axes.reverse();
        Self::in_order(sizes, &axes)
    }
}
