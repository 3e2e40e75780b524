//! What runs around libtorch's operators so that request data cannot end or exhaust the process.
//!
//! Both tables go by an operator's name and its arguments, and know nothing of graphs or files.

mod arithmetic;
mod assertions;
mod growth;
mod linalg;
mod lookups;
mod ordering;
mod preconditions;
mod recurrent;
mod shapes;
mod sparse;
mod text;

use torchscope_torch::{Arguments, IValue, Interceptor, Result, Schema, intercept_operators};

use crate::{cuda, overhead};
use growth::Growth;
use preconditions::Precondition;
pub(crate) use preconditions::checks_values_of;

/// Fails, with a message for the user, if the operator must not run on these arguments.
type Check = fn(&Arguments) -> Result<()>;

/// Everything that guards one overload of an operator.
struct Guard {
    checks: Vec<&'static Precondition>,
    growth: Option<Growth>,
}

pub(crate) fn install() -> Result<()> {
    intercept_operators::<Guard>()
}

impl Interceptor for Guard {
    fn of(schema: &Schema) -> Option<Self> {
        let guard = Self {
            checks: preconditions::of(schema, cuda::has_cuda()),
            growth: Growth::of(schema),
        };
        (!guard.checks.is_empty() || guard.growth.is_some()).then_some(guard)
    }

    fn before(&self, arguments: &Arguments) -> Result<()> {
        self.checks.iter().try_for_each(|check| check.enforce(arguments))?;
        match self.growth {
            Some(Growth::Makes(estimate)) => overhead::reserve(estimate(arguments)),
            Some(Growth::Extends(estimate)) => match arguments.at(0) {
                Some(container) => overhead::extend(container, estimate(arguments)),
                None => Ok(()),
            },
            Some(Growth::Concatenates) => match (arguments.at(0), arguments.at(1)) {
                (Some(first), Some(second)) => overhead::concatenate(first, second),
                _ => Ok(()),
            },
            None => Ok(()),
        }
    }

    fn after(&self, result: &IValue) -> Result<()> {
        match self.growth {
            Some(Growth::Makes(_) | Growth::Concatenates) => overhead::add(result),
            _ => Ok(()),
        }
    }
}

/// Whether `schema` is of one of the operators, in place or not. They are separated by spaces, and
/// those without a namespace are `aten`'s.
fn is_among(schema: &Schema, operators: &str) -> bool {
    let name = schema.name().strip_prefix("aten::").unwrap_or(schema.name());
    operators
        .split(' ')
        .any(|operator| name == operator || name.strip_suffix('_') == Some(operator))
}

/// Fails a check unless a condition holds. The message follows the operator's name.
macro_rules! require {
    ($arguments:expr, $condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            let operator = $arguments.operator.trim_start_matches("aten::");
            torchscope_torch::bail!(Execution, "{operator}: {}", format_args!($($message)+));
        }
    };
}
use require;
