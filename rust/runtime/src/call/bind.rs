//! Matches positional, keyword and default arguments to a method's parameters.

use torchscope_model::{Method, Model, cuda};
use torchscope_torch::{Kind, Result, Stack, bail};

use super::argument::{Argument, Arguments};
use super::convert::Converter;
use crate::scope::Scope;

/// The stack that the method starts from: `self`, then a value for each parameter.
pub(super) fn bind(
    model: &Model,
    method: &Method,
    arguments: &Arguments,
    scope: &Scope,
) -> Result<Stack> {
    let mut stack = Stack::new();
    stack.push(model.object());
    push_arguments(&mut stack, method, arguments, &Converter { model, scope })
        .map_err(|error| method.explain(error))?;
    Ok(stack)
}

fn push_arguments(
    stack: &mut Stack,
    method: &Method,
    arguments: &Arguments,
    converter: &Converter,
) -> Result<()> {
    let Arguments { positional, keywords, .. } = arguments;
    if positional.len() > method.parameters.len() {
        bail!(Argument, "takes {} argument(s), got {}", method.parameters.len(), positional.len());
    }
    for (name, _) in keywords {
        match method.parameters.iter().position(|parameter| parameter.name == *name) {
            None => bail!(Argument, "has no argument {name:?}"),
            Some(index) if index < positional.len() => {
                bail!(Argument, "argument {} '{name}' is given by position and by name", index + 1)
            }
            Some(_) => {}
        }
    }
    for (index, parameter) in method.parameters.iter().enumerate() {
        let by_name =
            || keywords.iter().find(|(name, _)| *name == parameter.name).map(|(_, value)| value);
        let given: Option<&Argument> = positional.get(index).or_else(by_name);
        let describe =
            |problem: &str| format!("argument {} '{}'{problem}", index + 1, parameter.name);
        match (given, &parameter.default) {
            (Some(argument), _) => {
                let value = converter.convert(argument, &parameter.type_of);
                stack.push(value.map_err(|error| error.reword(Kind::Argument, describe))?);
            }
            // Calls run side by side, and each may change its arguments.
            (None, Some(default)) => stack.push(cuda::deep_copy(default)?),
            (None, None) => bail!(Argument, "{}", describe(" is missing")),
        }
    }
    Ok(())
}
