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
