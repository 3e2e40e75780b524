//! Guards the integer divisions that libtorch leaves to the processor, whose trap would end the JVM.

use super::patterns::{base_kind, constant};
use crate::error::bail;
use crate::torch::{DType, IValue, Node, Operator, Primitive, Tensor, Value, guard_operator};
use crate::{Error, Result};

const OVERFLOW: &str = "OverflowError: the lowest integer cannot be divided by -1";

/// Guards the operators on scalars in libtorch's own table, since its compiler runs them too.
pub(super) fn guard_scalars() -> Result<()> {
    for name in
        ["aten::remainder", "aten::floordiv", "aten::divmod", "aten::__round_to_zero_floordiv"]
    {
        guard_operator(name, |dividend, divisor| {
            match (dividend.as_int(), divisor.as_int()) {
                (Some(_), Some(0)) => "ZeroDivisionError: integer division or modulo by zero",
                (Some(i64::MIN), Some(-1)) => OVERFLOW,
                _ => "",
            }
            .into()
        })?;
    }
    // Euclid's algorithm divides each by the other.
    guard_operator("aten::gcd", |a, b| {
        match (a.as_int(), b.as_int()) {
            (Some(i64::MIN), Some(-1)) | (Some(-1), Some(i64::MIN)) => OVERFLOW,
            _ => "",
        }
        .into()
    })
}

/// Returns the divisor, or fails. The division takes its result, so it cannot run first.
pub(super) static DIVISOR: Primitive = Primitive {
    schema: "torchscope::divisor(Tensor dividend, t(a) divisor) -> t(a)",
    is_pure: true,
    body: |arguments| {
        if overflows(arguments[0], arguments[1])? {
            bail!(Execution, "{OVERFLOW}");
        }
        Ok(arguments[1].into())
    },
};

/// Of the divisions of tensors, only the truncating one is unchecked.
pub(super) fn guard_tensors(nodes: &[&Node]) -> Result<()> {
    for node in nodes.iter().filter(|node| may_truncate(node)) {
        let (Some(dividend), Some(divisor)) = (node.input(0), node.input(1)) else { continue };
        let is_safe = divisor
            .constant()
            .and_then(|value| value.as_int())
            .is_some_and(|value| (1..1 << 31).contains(&value));
        if !is_safe {
            node.replace_input(
                1,
                node.insert(DIVISOR.kind(), &[dividend, divisor], divisor.type_of(), node)?,
            )?;
        }
    }
    Ok(())
}

fn may_truncate(node: &Node) -> bool {
    matches!(base_kind(node), "aten::div" | "aten::divide")
        && node.argument("rounding_mode").is_some()
        && constant(node, "rounding_mode").is_none_or(|mode| mode.as_bytes() == Some(b"trunc"))
}

fn overflows(dividend: &IValue, divisor: &IValue) -> Result<bool> {
    let Some(dividend) = dividend.as_tensor() else { return Ok(false) };
    let divisor = match (divisor.as_tensor(), divisor.as_int()) {
        (Some(tensor), _) => tensor,
        (None, Some(number)) => scalar(number)?,
        (None, None) => return Ok(false),
    };
    if dividend.f_is_floating_point()?
        || divisor.f_is_floating_point()?
        || dividend.device().is_cuda()
    {
        return Ok(false);
    }
    // The operands are cast first, and narrower types are divided as 32-bit integers.
    let (kind, lowest) = match result_type(&dividend, &divisor)? {
        DType::INT32 => (tch::Kind::Int, i32::MIN.into()),
        DType::INT64 => (tch::Kind::Int64, i64::MIN),
        _ => return Ok(false),
    };
    let equals = |tensor: &Tensor, number| {
        Ok::<_, Error>(tensor.f_to_kind(kind)?.f_eq_tensor(&*scalar(number)?)?)
    };
    let traps = equals(&dividend, lowest)?.f_logical_and(&equals(&divisor, -1)?)?;
    Ok(traps.f_any()?.f_int64_value(&[])? != 0)
}

fn scalar(number: i64) -> Result<Tensor> {
    Ok(tch::Tensor::f_from_slice(&[number])?.f_squeeze()?.into())
}

fn result_type(a: &Tensor, b: &Tensor) -> Result<DType> {
    static RESULT_TYPE: Operator = Operator::new("aten::result_type.Tensor");
    let code = RESULT_TYPE.call([Value::from(a), b.into()])?.as_int();
    Ok(DType(code.and_then(|code| i8::try_from(code).ok()).unwrap_or(-1)))
}
