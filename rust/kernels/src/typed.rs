//! Arrays whose type of element is known only at run time.

use crate::floats::{Elements, Output};
use crate::strided::{Block, Loops, offset_of};

/// In the order in which PyTorch widens one to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ElementType {
    /// A byte, which is true unless it is 0.
    Bool,
    Int32,
    Int64,
    Float32,
}

/// An input of any rank. The kernel's parameters have its sizes.
#[derive(Clone, Copy)]
pub struct Typed<'a> {
    pub element: ElementType,
    /// Aligned for the elements.
    pub bytes: Elements<'a, u8>,
    pub strides: &'a [usize],
}

/// An output without gaps.
pub struct TypedTarget<'a> {
    pub element: ElementType,
    /// Aligned for the elements.
    pub bytes: &'a mut [u8],
    pub strides: &'a [usize],
}

/// Evaluates an expression with `$type` bound to the Rust type of an element.
macro_rules! with_type {
    ($element:expr, $type:ident => $body:expr) => {
        with_type!($element, $type => $body, Bool u8, Int32 i32, Int64 i64, Float32 f32)
    };
    ($element:expr, $type:ident => $body:expr, $($name:ident $rust:ty),+) => {
        match $element {
            $($crate::typed::ElementType::$name => {
                type $type = $rust;
                $body
            })+
        }
    };
}
pub(crate) use with_type;

impl ElementType {
    pub fn size(self) -> usize {
        with_type!(self, T => size_of::<T>())
    }
}

/// Converts as libtorch does. Integers of any width are computed as `i64`, and wrap when they are stored.
pub(crate) trait Integer {
    fn to_i64(self) -> i64;
    fn from_i64(value: i64) -> Self;
}

impl Integer for u8 {
    fn to_i64(self) -> i64 {
        (self != 0).into()
    }

    fn from_i64(value: i64) -> Self {
        (value != 0).into()
    }
}

macro_rules! by_casting {
    ($($type:ty),+) => {$(
        impl Integer for $type {
            fn to_i64(self) -> i64 {
                self as i64
            }

            fn from_i64(value: i64) -> Self {
                value as Self
            }
        }
    )+};
}
by_casting!(i32, i64, f32);

/// One array's part of a block, in elements.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub start: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl Place {
    /// `array` is a position among the loops' arrays.
    pub fn of(loops: &Loops, array: usize, (index, block): (usize, Block)) -> Self {
        let (outer, strides) = (loops.split().0, &loops.strides[array]);
        let (row_stride, column_stride) = (strides[outer.len()], strides[outer.len() + 1]);
        let within = block.row * row_stride + block.column * column_stride;
        Self { start: offset_of(index, outer, strides) + within, row_stride, column_stride }
    }
}

impl Typed<'_> {
    /// Fills `rows`, which have `columns` each.
    #[inline(always)]
    pub(crate) fn load(&self, place: Place, columns: usize, rows: &mut [i64]) {
        with_type!(self.element, T => {
            let data = self.bytes.cast::<T>();
            for (row, values) in rows.chunks_exact_mut(columns).enumerate() {
                let data = data.skip(place.start + row * place.row_stride);
                match place.column_stride {
                    0 => values.fill(data.get(0).to_i64()),
                    1 => (values.iter_mut().zip(data.part(0, columns).iter())).for_each(|(to, from)| *to = from.to_i64()),
                    stride => (0..columns).for_each(|at| values[at] = data.get(at * stride).to_i64()),
                }
            }
        });
    }
}

/// Stores `rows`, which have `columns` each, where those are consecutive.
#[inline(always)]
pub(crate) fn store(
    element: ElementType,
    bytes: Output<u8>,
    place: Place,
    columns: usize,
    rows: &[i64],
) {
    with_type!(element, T => {
        let data = bytes.cast::<T>();
        for (row, values) in rows.chunks_exact(columns).enumerate() {
            let to = data.part(place.start + row * place.row_stride, columns);
            to.write(values.iter().map(|&value| T::from_i64(value)));
        }
    });
}
