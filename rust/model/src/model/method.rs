//! A method that is ready to run.

use std::fmt;
use std::sync::Arc;

use cxx::UniquePtr;
use torchscope_memory::{Operation, Outcome};
use torchscope_torch as torch;
use torchscope_torch::{Device, Error, Executable, Function, Kind, Result, Stack, Type, Value};

use super::{StateLock, Writes};
use crate::cuda::Placement;
use crate::history::{History, Sharing};
use crate::overhead::Metering;
use crate::package::Package;
use crate::passes::{Effects, Opening, Prepared};
use crate::plan::{self, Member, Plan};
use crate::{cuda, export, passes};

pub struct Method {
    pub name: String,
    /// Without `self`.
    pub parameters: Vec<Parameter>,
    pub writes: Writes,
    /// Stopping a call and starting it again would leave no trace.
    pub is_restartable: bool,
    pub history: History,
    placement: Placement,
    pub return_type: String,
    body: Body,
    /// For an exported program, whose graph takes and returns flat lists.
    signature: Option<export::Signature>,
}

/// A call of a batch, whose operation has yet to be dropped.
type Finished = (Operation, Outcome<Result<Stack>>);

enum Body {
    Script { executable: Executable, plans: Arc<[Plan]>, opening: Option<Opening> },
    Package(Package),
}

pub struct Parameter {
    pub name: String,
    pub type_of: UniquePtr<Type>,
    pub default: Option<Value>,
    pub annotation: String,
}

impl Method {
    pub(crate) fn new(
        function: &Function,
        prepared: Prepared,
        placement: Placement,
    ) -> Result<Self> {
        let schema = function.schema()?;
        let return_types: Vec<_> =
            schema.returns().map(|result| result.type_of().to_string()).collect();
        Ok(Self {
            name: function.name().into(),
            parameters: schema.parameters().skip(1).map(Parameter::new).collect(),
            writes: match prepared.effects {
                Effects { writes_model: true, .. } => Writes::Model,
                Effects { writes_state: true, .. } => Writes::Objects,
                _ => Writes::Nothing,
            },
            is_restartable: prepared.effects.is_pure && !placement.device.is_cuda(),
            history: History::new(
                !prepared.effects.fills_thread_caches && !placement.device.is_cuda(),
            ),
            placement,
            return_type: prepared.result_type.unwrap_or_else(|| return_types.join(", ")),
            body: Body::Script {
                executable: prepared.graph.emit(function.name())?,
                plans: prepared.plans.into(),
                opening: prepared.opening,
            },
            signature: None,
        })
    }

    pub(crate) fn of_package(model: &str, package: Package, device: Device) -> Self {
        // The package checks the arguments itself.
        let parameter = |(name, structure): &(String, _)| Parameter {
            name: name.clone(),
            type_of: Type::any(),
            annotation: ToString::to_string(structure),
            default: None,
        };
        Self {
            name: if model == "model" { "forward" } else { model }.into(),
            parameters: match &package.inputs {
                Some(inputs) => Parameter::all_of(inputs),
                None => package.parameters.iter().map(parameter).collect(),
            },
            writes: if package.contract.writes_state { Writes::Model } else { Writes::Nothing },
            is_restartable: false,
            // Compiled loops may ask for threads, whatever the calling thread's team is.
            history: History::new(false),
            placement: Placement { device, stream: package.stream },
            return_type: package.result.to_string(),
            body: Body::Package(package),
            signature: None,
        }
    }

    /// Makes the method take an exported program's arguments.
    pub(crate) fn set_signature(&mut self, signature: export::Signature) {
        self.parameters = Parameter::all_of(&signature.inputs);
        self.return_type = signature.return_type.clone();
        self.signature = Some(signature);
    }

    pub fn writes_state(&self) -> bool {
        self.writes != Writes::Nothing
    }

    /// Adds the method's name and signature to the message of a wrong argument.
    pub fn explain(&self, error: Error) -> Error {
        error.reword(Kind::Argument, |problem| {
            format!("{}(): {problem}. Signature: {self}", self.name)
        })
    }

    /// `threads` is for our kernels. libtorch has the team that this thread has entered with.
    pub fn run(&self, stack: Stack, state: &StateLock, threads: usize) -> Result<Stack> {
        let mut metering = Metering::new(self.writes_state());
        let results = metering.during(|| self.finish(self.flatten(stack)?, None, threads));
        if self.writes_state() {
            state.note_growth(metering.estimate());
        }
        results
    }

    /// Whether our kernels have done all of its heavy work so far. They keep nothing for a thread, as libtorch does.
    pub fn suits_any_thread(&self) -> bool {
        let Body::Script { plans, opening: Some(opening), .. } = &self.body else { return false };
        opening.is_all_the_work && !plans[0].needs_worker()
    }

    /// Whether its calls can run as a batch.
    pub fn can_batch(&self) -> bool {
        self.batched_plan().is_some()
    }

    /// Runs each call that `admit` gives, until it has been told to give the last. The outcomes are in that
    /// order, and are those that each call would have alone.
    pub fn run_batch(
        &self,
        threads: usize,
        admit: &mut dyn FnMut(bool) -> Vec<(Operation, Stack)>,
    ) -> (Vec<Finished>, Sharing) {
        let (plan, opening) = self.batched_plan().expect("the caller has asked");
        let flatten = |(operation, stack): (Operation, Stack)| {
            let inputs = operation.enter(|| self.flatten(stack)).value;
            (operation, inputs)
        };
        let mut outcomes = Vec::new();
        let sharing = plan.run_batch(
            &opening.inputs,
            threads,
            &mut |is_last| admit(is_last).into_iter().map(flatten).collect(),
            &mut |Member { operation, mut metering, stack, .. }, outputs| {
                let outcome = operation
                    .enter(|| metering.during(|| self.finish(stack, Some(outputs?), threads)));
                outcomes.push((operation, outcome));
            },
        );
        (outcomes, sharing)
    }

    fn batched_plan(&self) -> Option<(&Plan, &Opening)> {
        let Body::Script { plans, opening: Some(opening), .. } = &self.body else { return None };
        (self.is_restartable && !opening.is_followed_by_loop && plans[0].has_shared_steps())
            .then(|| (&plans[0], opening))
    }

    fn flatten(&self, mut stack: Stack) -> Result<Stack> {
        let flattened =
            self.signature.iter().try_for_each(|signature| signature.flatten(&mut stack));
        flattened.map(|()| stack).map_err(|error| self.explain(error))
    }

    /// Runs the body on its flat inputs. `ready` has the outputs of its opening, if that has run.
    fn finish(&self, mut stack: Stack, ready: Option<Stack>, threads: usize) -> Result<Stack> {
        let outcome = cuda::compute(self.placement, &mut stack, self.writes_state(), |stack| {
            self.body.run(stack, ready, threads)?;
            self.signature.iter().try_for_each(|signature| signature.unflatten(stack))
        });
        passes::end_call();
        outcome.map(|()| stack).map_err(|error| self.explain(error))
    }
}

impl Body {
    /// Leaves the result as the only value on the stack.
    fn run(&self, stack: &mut Stack, ready: Option<Stack>, threads: usize) -> Result<()> {
        match self {
            Self::Script {
                plans, opening: Some(Opening { inputs, is_whole: true, .. }), ..
            } if ready.is_none() => plans[0].run_alone(stack, inputs, threads),
            Self::Script { executable, plans, .. } => {
                plan::with_plans(plans, ready, threads, || executable.run(stack))
            }
            Self::Package(package) => package.run(stack),
        }
    }
}

impl Parameter {
    fn new(parameter: &torch::Parameter) -> Self {
        Self {
            name: parameter.name().into(),
            type_of: parameter.type_of().to_owned(),
            default: parameter.default_value(),
            annotation: parameter.type_of().to_string(),
        }
    }

    /// They take anything, because `inputs` checks the arguments itself.
    fn all_of(inputs: &export::Inputs) -> Vec<Self> {
        let parameter = |((name, _), (annotation, default)): (&(String, _), _)| Self {
            name: name.clone(),
            type_of: Type::any(),
            default,
            annotation,
        };
        inputs.parameters.iter().zip(inputs.describe()).map(parameter).collect()
    }

    pub fn default_text(&self) -> Option<String> {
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
            format!("{}: {}{}", parameter.name, parameter.annotation, default.unwrap_or_default())
        };
        let parameters: Vec<_> = self.parameters.iter().map(describe).collect();
        write!(out, "{}({}) -> {}", self.name, parameters.join(", "), self.return_type)
    }
}
