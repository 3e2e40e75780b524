//! Tensor operations that `tch` lacks, or cannot report the failure of.
//!
//! An operator that takes a `tch::Scalar` panics if it fails, because dropping the scalar unwraps
//! the pending error. clippy.toml bars those.

use super::{IValue, Operator, Tensor, Value};
use crate::Result;

#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Tensor {
    /// A copy with a storage of its own.
    pub(crate) fn duplicate(&self) -> Result<Self> {
        static CLONE: Operator = Operator::new("aten::clone");
        CLONE.tensor([self.into(), Value::none()])
    }

    /// The same values, contiguous in one layout or the other.
    pub(crate) fn in_layout(&self, channels_last: bool) -> Result<Self> {
        static CONTIGUOUS: Operator = Operator::new("aten::contiguous");
        if !self.is_strided() {
            return Ok(self.clone());
        }
        let memory_format: i64 = if channels_last && self.sizes()?.len() == 4 { 2 } else { 0 };
        CONTIGUOUS.tensor([self.into(), memory_format.into()])
    }

    /// Whether [`Self::in_layout`] would have nothing to do to make a strided image channels-last.
    pub(crate) fn is_channels_last(&self) -> Result<bool> {
        Ok(Self::from(self.f_permute([0, 2, 3, 1])?).is_plain())
    }

    /// The largest absolute value of a tensor of real numbers that is not empty. NaN if any is NaN.
    pub(crate) fn largest_magnitude(&self) -> Result<f64> {
        // Reducing a tensor that is not contiguous would copy it first.
        let mut axes: Vec<i64> = (0..self.sizes()?.len() as i64).collect();
        let strides = self.stride();
        axes.sort_by_key(|&axis| -strides[axis as usize]);
        let (least, most) = self.f_permute(axes)?.f_aminmax(None, false)?;
        Ok(least.f_double_value(&[])?.abs().max(most.f_double_value(&[])?.abs()))
    }

    pub(crate) fn with_tensor(&self, operation: Arithmetic, other: &Self) -> Result<Self> {
        let result = match operation {
            Arithmetic::Add => self.f_add(other),
            Arithmetic::Subtract => self.f_sub(other),
            Arithmetic::Multiply => self.f_mul(other),
            Arithmetic::Divide => self.f_div(other),
        };
        Ok(result?.into())
    }

    pub(crate) fn with_number(&self, operation: Arithmetic, number: &IValue) -> Result<Self> {
        static ADD: Operator = Operator::new("aten::add.Scalar");
        static SUBTRACT: Operator = Operator::new("aten::sub.Scalar");
        static MULTIPLY: Operator = Operator::new("aten::mul.Scalar");
        static DIVIDE: Operator = Operator::new("aten::div.Scalar");
        let (operator, alpha) = match operation {
            Arithmetic::Add => (&ADD, Some(1_i64)),
            Arithmetic::Subtract => (&SUBTRACT, Some(1)),
            Arithmetic::Multiply => (&MULTIPLY, None),
            Arithmetic::Divide => (&DIVIDE, None),
        };
        operator.tensor([self.into(), number.into()].into_iter().chain(alpha.map(Value::from)))
    }
}
