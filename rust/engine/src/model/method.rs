//! A method that is ready to run.

use std::fmt;

use cxx::UniquePtr;

use crate::passes::Prepared;
use crate::schedule::History;
use crate::torch::{self, Device, Executable, Function, Stack, Type, Value};
use crate::wire::Writer;
use crate::{Result, cuda, kernels};

pub(crate) struct Method {
    pub name: String,
    /// Without `self`.
    pub parameters: Vec<Parameter>,
    pub writes_state: bool,
    pub history: History,
    device: Device,
    return_type: String,
    executable: Executable,
    _kernels: Vec<kernels::Registration>,
}

pub(crate) struct Parameter {
    pub name: String,
    pub type_of: UniquePtr<Type>,
    pub default: Option<Value>,
}

impl Method {
    pub fn new(function: &Function, prepared: Prepared, device: Device) -> Result<Self> {
        let schema = function.schema()?;
        let return_types: Vec<_> =
            schema.returns().map(|result| result.type_of().to_string()).collect();
        Ok(Self {
            name: function.name().into(),
            parameters: schema.parameters().skip(1).map(Parameter::new).collect(),
            writes_state: prepared.effects.writes_state,
            history: History::new(!prepared.effects.fills_thread_caches && !device.is_cuda()),
            device,
            return_type: return_types.join(", "),
            executable: prepared.graph.emit(function.name())?,
            _kernels: prepared.kernels,
        })
    }

    pub fn run(&self, mut stack: Stack) -> Result<Stack> {
        kernels::begin_call();
        let outcome = self.executable.run(&mut stack);
        // Also after a failure, since queued work may still be reading the inputs.
        outcome.and(cuda::finish_computing(self.device))?;
        Ok(stack)
    }

    pub fn describe(out: &mut Writer, method: &Self) {
        out.text(&method.name).each(&method.parameters, |out, parameter| {
            out.text(&parameter.name).text(parameter.type_of.to_string());
            out.each(parameter.default_text().as_slice(), |out, text| _ = out.text(text));
        });
        out.text(&method.return_type);
    }
}

impl Parameter {
    fn new(parameter: &torch::Parameter) -> Self {
        Self {
            name: parameter.name().into(),
            type_of: parameter.type_of().to_owned(),
            default: parameter.default_value(),
        }
    }

    fn default_text(&self) -> Option<String> {
        let default = self.default.as_ref()?;
        Some(match default.as_bytes() {
            Some(text) => format!("{:?}", String::from_utf8_lossy(text)),
            None => default.repr().unwrap_or_else(|_| "...".into()),
        })
    }
}

impl fmt::Display for Method {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |parameter: &Parameter| {
            let default = parameter.default_text().map(|text| format!(" = {text}"));
            format!("{}: {}{}", parameter.name, *parameter.type_of, default.unwrap_or_default())
        };
        let parameters: Vec<_> = self.parameters.iter().map(describe).collect();
        write!(out, "{}({}) -> {}", self.name, parameters.join(", "), self.return_type)
    }
}
