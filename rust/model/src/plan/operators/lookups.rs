//! Operators that read a tensor at positions which other tensors give.
//!
//! The kernel stops at a position that is out of range, and libtorch then gives its own error.

use smallvec::SmallVec;
use torchscope_kernels::ElementType::{Int32, Int64};
use torchscope_kernels::{Dims, Index, Lookup};

use super::linear::packed_embedding;
use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::{Layout, broadcast};

fn positions(item: &Item) -> Option<&Array> {
    item.as_integers().filter(|array| matches!(array.element(), Int32 | Int64))
}

pub(super) fn embedding(call: Call) -> Option<Item> {
    let ids = positions(call.item("indices")?)?;
    match call.array("weight") {
        Some(table) => {
            (table.rank() == 2).then(|| Selection::of(table, 0, &[ids])?.run_row_major(call))?
        }
        None => packed_embedding(call, ids),
    }
}

pub(super) fn index_select(call: Call) -> Option<Item> {
    let source = call.any_array("self")?;
    let ids = positions(call.item("index")?).filter(|ids| ids.rank() == 1)?;
    Selection::of(source, source.actual().axis(call.int("dim")?)?, &[ids])?.run_row_major(call)
}

/// `x[:, i, j]`, where the tensors stand side by side.
pub(super) fn index(call: Call) -> Option<Item> {
    let source = call.any_array("self")?;
    let first = call.items().skip(1).take_while(|item| item.is_none()).count();
    let indices =
        call.items().skip(1 + first).map(positions).collect::<Option<SmallVec<_, 2>>>()?;
    // libtorch would convert the others, which may change their strides.
    indices.iter().all(|index| index.element() == Int64).then_some(())?;
    let selection = Selection::of(source, first, &indices)?;
    let nominal = selection.restrided(source.nominal());
    let operands: SmallVec<_, 3> = [&nominal].into_iter().chain(&selection.layouts).collect();
    selection.run(call, Layout::of_pointwise(&nominal.sizes, &operands), true)
}

pub(super) fn gather(call: Call) -> Option<Item> {
    gather_from(call, call.any_array("self")?, 0)
}

/// `source` is the part of the tensor from the position `first` on.
pub(super) fn gather_from(call: Call, source: &Array, first: i64) -> Option<Item> {
    let ids = positions(call.item("index")?)
        .filter(|ids| ids.element() == Int64 && ids.rank() == source.rank())?;
    let (axis, sizes) = (source.actual().axis(call.int("dim")?)?, ids.sizes());
    (0..sizes.len()).all(|own| own == axis || sizes[own] <= source.sizes()[own]).then_some(())?;
    let mut strides = source.actual().strides.clone();
    let stride = std::mem::take(&mut strides[axis]);
    let indices = &[Index {
        positions: ids.typed(&ids.actual().strides),
        first,
        size: source.sizes()[axis],
        stride,
    }];
    let lookup = Lookup { sizes, source: source.typed(&strides), indices, allows_negative: false };
    Array::compute_typed(source.element(), Layout::row_major(sizes), |target| {
        lookup.run(call.context(), target)
    })
    .map(Item::Array)
}

/// Indices for consecutive axes of a source. In the result, their common shape stands for those axes.
struct Selection<'a> {
    source: &'a Array,
    first_axis: usize,
    indices: &'a [&'a Array],
    shape: Dims,
    /// Of each index, with the result's rank.
    layouts: SmallVec<Layout, 2>,
}

impl<'a> Selection<'a> {
    fn of(source: &'a Array, first_axis: usize, indices: &'a [&'a Array]) -> Option<Self> {
        let after = source
            .rank()
            .checked_sub(first_axis + indices.len())
            .filter(|_| !indices.is_empty())?;
        let shape = broadcast(indices.iter().map(|index| index.sizes()))?;
        Layout::row_major(&shape).is_moderate().then_some(())?;
        let ones = |count| std::iter::repeat_n(1, count);
        let padded: Dims =
            ones(first_axis).chain(shape.iter().copied()).chain(ones(after)).collect();
        let layouts =
            indices.iter().map(|index| index.actual().expanded(&shape)?.reshaped(&padded));
        Some(Self { source, first_axis, indices, layouts: layouts.collect::<Option<_>>()?, shape })
    }

    /// One of the source's layouts, with the result's sizes. It does not move along the indices' axes.
    fn restrided(&self, layout: &Layout) -> Layout {
        let spliced = |all: &[usize], middle: &mut dyn Iterator<Item = usize>| {
            let (before, after) =
                (&all[..self.first_axis], &all[self.first_axis + self.indices.len()..]);
            before.iter().copied().chain(middle).chain(after.iter().copied()).collect()
        };
        Layout {
            sizes: spliced(&layout.sizes, &mut self.shape.iter().copied()),
            strides: spliced(&layout.strides, &mut self.shape.iter().map(|_| 0)),
            offset: layout.offset,
        }
    }

    fn run_row_major(&self, call: Call) -> Option<Item> {
        self.run(call, Layout::row_major(&self.restrided(self.source.actual()).sizes), false)
    }

    fn run(&self, call: Call, result: Layout, allows_negative: bool) -> Option<Item> {
        let (actual, restrided) = (self.source.actual(), self.restrided(self.source.actual()));
        let sizes = &restrided.sizes;
        let layouts =
            result.is_moderate().then(|| self.layouts.iter().map(|own| own.expanded(sizes)))?;
        let layouts = layouts.collect::<Option<SmallVec<_, 2>>>()?;
        let indices: SmallVec<_, 2> = (self.indices.iter().zip(&layouts).zip(self.first_axis..))
            .map(|((index, layout), axis)| Index {
                positions: index.typed(&layout.strides),
                first: 0,
                size: actual.sizes[axis],
                stride: actual.strides[axis],
            })
            .collect();
        let source = self.source.typed(&restrided.strides);
        let lookup = Lookup { sizes, source, indices: &indices, allows_negative };
        Array::compute_typed(source.element, result, |target| lookup.run(call.context(), target))
            .map(Item::Array)
    }
}
