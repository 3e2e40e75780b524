//! Speeds up arithmetic between a float tensor and a number.
//!
//! libtorch wraps the number in a 64-bit tensor and then converts that, which on a small tensor
//! takes longer than the arithmetic.

use torchscope_torch::{
    Arithmetic, DType, Device, Graph, Primitive, Result, Tensor, TypeKind, bail,
};

use super::patterns::{constant, has_out};

const OPERATORS: [(&str, Arithmetic); 4] = [
    ("aten::add", Arithmetic::Add),
    ("aten::sub", Arithmetic::Subtract),
    ("aten::mul", Arithmetic::Multiply),
    ("aten::div", Arithmetic::Divide),
];

pub(super) static WITH_NUMBER: Primitive = Primitive {
    schema: "torchscope::with_number(int operation, Tensor tensor, Scalar number) -> Tensor",
    is_pure: true,
    body: |arguments| {
        let (_, operation) = OPERATORS[arguments[0].as_int().unwrap_or_default() as usize];
        let number = arguments[2];
        let Some(tensor) = arguments[1].as_tensor() else {
            bail!(Execution, "the input is an undefined tensor")
        };
        if !tensor.is_cpu_float() {
            return Ok(tensor.with_number(operation, number)?.into());
        }
        let mut other = Tensor::empty(&[], DType::FLOAT32, Device::CPU)?;
        other.elements_mut()?[0] = number
            .as_int()
            .map_or(number.as_double().unwrap_or_default() as f32, |whole| whole as f32);
        Ok(tensor.with_tensor(operation, &other)?.into())
    },
};

pub(super) fn specialize(graph: &mut Graph) -> Result<()> {
    for node in graph.body().own_nodes() {
        let Some(operation) = OPERATORS.iter().position(|&(kind, _)| kind == node.kind()) else {
            continue;
        };
        let (Some(tensor), Some(number), Some(output)) =
            (node.input(0), node.input(1), node.output())
        else {
            continue;
        };
        let is_unscaled = node.inputs().count() == 2
            || constant(node, "alpha").is_some_and(|alpha| alpha.as_int() == Some(1));
        if is_unscaled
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
