//! Speeds up arithmetic between a float tensor and a number.
//!
//! libtorch wraps the number in a 64-bit tensor and then converts that, which on a small tensor
//! takes longer than the arithmetic.

use super::patterns::{constant, has_out};
use crate::Result;
use crate::error::bail;
use crate::torch::{DType, Device, Graph, Primitive, Tensor, TypeKind};

const OPERATORS: [&str; 4] = ["aten::add", "aten::sub", "aten::mul", "aten::div"];

pub(super) static WITH_NUMBER: Primitive = Primitive {
    schema: "torchscope::with_number(int operation, Tensor tensor, Scalar number) -> Tensor",
    is_pure: true,
    body: |arguments| {
        let (operation, number) = (arguments[0].as_int(), arguments[2]);
        let Some(tensor) = arguments[1].as_tensor() else {
            bail!(Execution, "the input is an undefined tensor")
        };
        let result = if tensor.is_cpu_float() {
            let mut other = Tensor::empty(&[], DType::FLOAT32, Device::CPU)?;
            other.elements_mut()?[0] = number
                .as_int()
                .map_or(number.as_double().unwrap_or_default() as f32, |whole| whole as f32);
            match operation {
                Some(0) => tensor.f_add(&other),
                Some(1) => tensor.f_sub(&other),
                Some(2) => tensor.f_mul(&other),
                _ => tensor.f_div(&other),
            }
        } else {
            let other = number.as_int().map_or_else(
                || tch::Scalar::from(number.as_double().unwrap_or_default()),
                Into::into,
            );
            match operation {
                Some(0) => tensor.f_add_scalar(other),
                Some(1) => tensor.f_sub_scalar(other),
                Some(2) => tensor.f_mul_scalar(other),
                _ => tensor.f_div_scalar(other),
            }
        };
        Ok(Tensor::from(result?).into())
    },
};

pub(super) fn specialize(graph: &mut Graph) -> Result<()> {
    for node in graph.body().own_nodes() {
        let Some(operation) = OPERATORS.iter().position(|&kind| kind == node.kind()) else {
            continue;
        };
        let (Some(tensor), Some(number), Some(output)) =
            (node.input(0), node.input(1), node.output())
        else {
            continue;
        };
        let is_plain = node.inputs().count() == 2
            || constant(node, "alpha").is_some_and(|alpha| alpha.as_int() == Some(1));
        if is_plain
            && !has_out(node)
            && tensor.type_of().kind() == TypeKind::Tensor
            && matches!(number.type_of().kind(), TypeKind::Int | TypeKind::Float)
        {
            let inputs = [node.insert_constant(operation as i64)?, tensor, number];
            output.replace_uses(node.insert(
                WITH_NUMBER.kind(),
                &inputs,
                output.type_of(),
                node,
            )?)?;
        }
    }
    graph.sweep()
}
