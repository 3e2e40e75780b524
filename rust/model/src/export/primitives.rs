//! The operators that an exported graph needs and libtorch's interpreter lacks.

use torchscope_torch::{DType, Device, Operator, Primitive, Tensor, Value, bail, runtime};

use crate::scalar::{Function, Scalar};

pub(crate) static PRIMITIVES: [&Primitive; 6] =
    [&ARITHMETIC, &ASSERT, &AUTOCAST, &CALL, &KEEP, &WRAP_NUMBER];

/// Applies a [`Function`] to the operands that are not `None`.
pub(super) static ARITHMETIC: Primitive = Primitive {
    schema: "torchscope::arithmetic(int function, Any first, Any second, Any third) -> Any",
    is_pure: true,
    body: |arguments| {
        let function = Function(arguments[0].as_int().unwrap_or_default() as usize);
        let operands: Vec<_> = arguments[1..].iter().copied().filter_map(Scalar::of).collect();
        Ok(function.apply(&operands)?.into())
    },
};

/// libtorch's own assertions have no result, so its interpreter would drop them as dead code.
pub(super) static ASSERT: Primitive = Primitive {
    schema: "torchscope::assert_that(Any condition, str message) -> bool",
    is_pure: false,
    body: |arguments| {
        let holds = match arguments[0].as_tensor() {
            Some(condition) => condition.f_is_nonzero()?,
            None => Scalar::of(arguments[0]).is_some_and(Scalar::is_true),
        };
        if !holds {
            bail!(
                Execution,
                "{}",
                String::from_utf8_lossy(arguments[1].as_bytes().unwrap_or_default())
            );
        }
        Ok(true.into())
    },
};

/// Switches autocast on with a dtype, or off with `None`. The end of the call switches it off too.
pub(super) static AUTOCAST: Primitive = Primitive {
    schema: "torchscope::autocast(Device device, int? dtype) -> bool",
    is_pure: false,
    body: |arguments| {
        let dtype = arguments[1].as_int().map(|code| DType(code as i8));
        runtime::set_autocast(arguments[0].as_device().unwrap_or(Device::CPU), dtype)?;
        Ok(Value::from(true))
    },
};

/// Calls an operator that has no result. The interpreter would drop most of those as dead code. It is
/// outside our own namespace, so the passes take it to write to all that it is given.
pub(super) static CALL: Primitive = Primitive {
    schema: "exported::call(str operator, Any arguments) -> bool",
    is_pure: false,
    body: |arguments| {
        let name = String::from_utf8_lossy(arguments[0].as_bytes().unwrap_or_default());
        Operator::call_once(&name, arguments[1].parts()?).map(|()| true.into())
    },
};

/// Uses the result of a write that nothing else uses. The interpreter would drop a write that it
/// cannot see, such as one through a view from `einsum`.
pub(super) static KEEP: Primitive = Primitive {
    schema: "torchscope::keep(Any result) -> bool",
    is_pure: false,
    body: |_| Ok(true.into()),
};

/// Makes the tensor that Python passes for the number in `x + 1`. It does not widen a result's dtype.
pub(super) static WRAP_NUMBER: Primitive = Primitive {
    schema: "torchscope::wrap_number(Any number) -> Tensor",
    is_pure: true,
    body: |arguments| Ok(Tensor::wrapped_number(arguments[0])?.into()),
};
