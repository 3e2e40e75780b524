//! Integer divisions that libtorch leaves to the processor, whose trap would end the JVM, and other
//! numbers that it cannot work with.

use torchscope_torch::{Arguments, DType, Error, IValue, Operator, Result, Tensor, Value, bail};

use super::require;

const OVERFLOW: &str = "OverflowError: the lowest integer cannot be divided by -1";

fn integers(arguments: &Arguments) -> Option<(i64, i64)> {
    Some((arguments.at(0)?.as_int()?, arguments.at(1)?.as_int()?))
}

pub(super) fn integer_division(arguments: &Arguments) -> Result<()> {
    match integers(arguments) {
        Some((_, 0)) => bail!(Execution, "ZeroDivisionError: integer division or modulo by zero"),
        Some((i64::MIN, -1)) => bail!(Execution, "{OVERFLOW}"),
        _ => Ok(()),
    }
}

/// Euclid's algorithm divides each by the other.
pub(super) fn integer_gcd(arguments: &Arguments) -> Result<()> {
    match integers(arguments) {
        Some((i64::MIN, -1) | (-1, i64::MIN)) => bail!(Execution, "{OVERFLOW}"),
        _ => Ok(()),
    }
}

/// The length of a range is its span divided by its step.
pub(super) fn range_length(arguments: &Arguments) -> Result<()> {
    match integers(arguments).zip(arguments.int("step")) {
        Some(((start, end), -1)) if end.wrapping_sub(start) <= i64::MIN + 2 => {
            bail!(Execution, "{OVERFLOW}")
        }
        _ => Ok(()),
    }
}

/// Of the divisions of tensors, only the truncating one is unchecked.
pub(super) fn truncating_division(arguments: &Arguments) -> Result<()> {
    let truncates = arguments.get("rounding_mode").and_then(IValue::as_bytes) == Some(b"trunc");
    let is_safe = arguments.int("other").is_some_and(|divisor| (1..1 << 31).contains(&divisor));
    if truncates
        && !is_safe
        && let Some(operands) = IntegerOperands::of(arguments)?
    {
        let traps = operands.equals(0, operands.lowest)?.f_logical_and(&operands.equals(1, -1)?)?;
        if Tensor::from(traps).has_true()? {
            bail!(Execution, "{OVERFLOW}");
        }
    }
    Ok(())
}

/// The lowest integer stays negative when its sign is dropped, and can then be divided by -1.
pub(super) fn tensor_gcd(arguments: &Arguments) -> Result<()> {
    let Some(operands) = IntegerOperands::of(arguments)? else { return Ok(()) };
    for position in [0, 1] {
        if Tensor::from(operands.equals(position, operands.lowest)?).has_true()? {
            bail!(Execution, "OverflowError: the lowest integer has no absolute value");
        }
    }
    Ok(())
}

/// Sampling goes on until it accepts a value, which it never does of NaN.
pub(super) fn finite_trials(arguments: &Arguments) -> Result<()> {
    let is_finite = arguments.tensor("count").map_or(Ok(true), |count| count.is_all_finite())?;
    require!(arguments, is_finite, "the count must not hold infinity or NaN");
    Ok(())
}

/// Two operands that the processor divides as signed integers of 32 or 64 bits.
struct IntegerOperands {
    tensors: [Tensor; 2],
    kind: tch::Kind,
    lowest: i64,
}

impl IntegerOperands {
    fn of(arguments: &Arguments) -> Result<Option<Self>> {
        static RESULT_TYPE: Operator = Operator::new("aten::result_type.Tensor");
        let Some(first) = arguments.tensor("self") else { return Ok(None) };
        let second = match (arguments.tensor("other"), arguments.int("other")) {
            (Some(tensor), _) => tensor,
            (None, Some(number)) => scalar(number)?,
            (None, None) => return Ok(None),
        };
        if first.device().is_cuda() {
            return Ok(None);
        }
        // The operands are cast first, and narrower types are divided as 32-bit integers.
        let code = RESULT_TYPE.call([Value::from(&first), Value::from(&second)])?.as_int();
        let (kind, lowest) = match code.and_then(|code| code.try_into().ok()).map(DType) {
            Some(DType::INT32) => (tch::Kind::Int, i32::MIN.into()),
            Some(DType::INT64) => (tch::Kind::Int64, i64::MIN),
            _ => return Ok(None),
        };
        Ok(Some(Self { tensors: [first, second], kind, lowest }))
    }

    fn equals(&self, position: usize, number: i64) -> Result<tch::Tensor, Error> {
        Ok(self.tensors[position].f_to_kind(self.kind)?.f_eq_tensor(&*scalar(number)?)?)
    }
}

fn scalar(number: i64) -> Result<Tensor> {
    Ok(tch::Tensor::f_from_slice(&[number])?.f_squeeze()?.into())
}
