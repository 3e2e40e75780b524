//! Keeps `True` a bool where an operator takes a number, as in `torch.where(mask, True, False)`.
//!
//! The compiler converts it to 1, which makes the result a tensor of integers. So the conversion is
//! kept from being folded away while source compiles, and is then taken out.

use std::cell::Cell;

use torchscope_torch::{
    Arguments, IValue, Interceptor, Node, RETYPE, Result, Schema, Type, TypeKind, bail,
};

thread_local!(static IS_COMPILING: Cell<bool> = const { Cell::new(false) });

/// Makes the conversion fail during [`unfolded`]. The compiler then leaves it for run time.
pub(super) struct Conversion;

impl Interceptor for Conversion {
    fn of(schema: &Schema) -> Option<Self> {
        let takes_bool = || schema.parameters().any(|only| only.type_of().kind() == TypeKind::Bool);
        (schema.name() == "aten::Int" && takes_bool()).then_some(Self)
    }

    fn before(&self, _: &Arguments) -> Result<()> {
        if IS_COMPILING.get() {
            bail!(Internal, "this conversion is not to be folded");
        }
        Ok(())
    }

    fn after(&self, _: &IValue) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn unfolded<T>(compile: impl FnOnce() -> T) -> T {
    IS_COMPILING.set(true);
    let compiled = compile();
    IS_COMPILING.set(false);
    compiled
}

/// Gives an operator on tensors the bools that the source gave it.
pub(crate) fn restore(node: &Node) -> Result<()> {
    let is_tensor = |of: &Type| of.kind() == TypeKind::Tensor;
    let Some(schema) =
        node.schema().filter(|schema| schema.returns().any(|result| is_tensor(result.type_of())))
    else {
        return Ok(());
    };
    for (position, (parameter, input)) in schema.parameters().zip(node.inputs()).enumerate() {
        let conversion = input.producer();
        if parameter.type_of().kind() == TypeKind::Number
            && conversion.kind() == "aten::Int"
            && let Some(flag) = conversion.input(0).filter(|flag| flag.type_of().kind() == TypeKind::Bool)
            // The compiler's own conversion points at the operator, and `int(flag)` at itself.
            && conversion.source_text()? == node.source_text()?
        {
            node.replace_input(
                position,
                node.insert(RETYPE.kind(), &[flag], parameter.type_of(), node)?,
            )?;
        }
    }
    Ok(())
}
