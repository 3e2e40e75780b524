//! Writes an exported graph into a TorchScript method: its inputs, its outputs and its control flow.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use torchscope_torch::{
    Block, DType, GraphValue, IValue, Kind, Module, Node, Result, Stack, Type, TypeKind, Value,
    bail,
};

use super::operands::{Values, declared_type};
use super::primitives::AUTOCAST;
use super::schema::{Argument, Graph, InputSpec, Node as Step, OutputSpec, Program};
use super::{Devices, calls};

/// Makes `forward` take the flat inputs that are not fixed, and return a list of the flat outputs,
/// or the one output if it `is_bare`. Returns whether the graph switches autocast on.
pub(super) fn into_forward(
    program: &Program,
    module: &Module,
    devices: Devices,
    is_bare: bool,
) -> Result<bool> {
    let Some(forward) = module.methods().next() else {
        bail!(Internal, "the module has no method")
    };
    let (body, root) = (forward.source()?, module.object());
    let (graph, signature) = (&program.graph_module.graph, &program.graph_module.signature);
    if (graph.inputs.len(), graph.outputs.len())
        != (signature.input_specs.len(), signature.output_specs.len())
    {
        bail!(Load, "its signature does not match its graph.");
    }

    let mut values = Values::new(body.exit(), devices);
    let mut attributes = Attributes::new(body, &root)?;
    for (input, spec) in graph.inputs.iter().zip(&signature.input_specs) {
        match spec {
            InputSpec::Weight { path } => values.define(input, attributes.tensor(path)?),
            InputSpec::Token(_) => {
                values.define(input, body.exit().insert_constant(Value::none())?)
            }
            InputSpec::CustomObj { custom_obj_name } => bail!(
                Load,
                "it takes the script object {custom_obj_name:?}, which is not supported."
            ),
            _ if input.name().is_some() => {
                values.define(input, body.add_input(&*declared_type(input)?)?)
            }
            _ => {}
        }
    }

    let uses_autocast = Cell::new(false);
    let mut region = Region { values, autocast: None, uses_autocast: &uses_autocast };
    let outputs = region.lower(graph)?;
    let (end, mut results) = (body.exit(), Vec::new());
    for (output, spec) in outputs.into_iter().zip(&signature.output_specs) {
        let target = match spec {
            OutputSpec::UserOutput(_) => {
                results.push(output);
                continue;
            }
            OutputSpec::Token(_) => continue,
            OutputSpec::WeightMutation { path } => attributes.tensor(path)?,
            OutputSpec::UserInputMutation { user_input_name } => {
                region.values.named(user_input_name)?
            }
        };
        end.insert(
            "aten::copy_",
            &[target, output, end.insert_constant(false)?],
            &Type::tensor(),
            end,
        )?;
    }
    let result = match results[..] {
        [only] if is_bare => only,
        // A list of `Any` would have its depth checked in each call.
        _ if results.iter().all(|result| result.type_of().kind() == TypeKind::Tensor) => {
            let tensors = Value::list(&Type::tensor(), &Stack::new())?.type_of()?;
            end.insert("prim::ListConstruct", &results, &tensors, end)?
        }
        _ => end.insert("prim::ListConstruct", &results, &Type::list_of_any(), end)?,
    };
    end.replace_input(0, result)?;
    Ok(uses_autocast.get())
}

/// Reads a module's attributes by their dotted paths, each of them once.
struct Attributes<'g, 'p> {
    end: &'g Node,
    by_path: HashMap<Option<&'p str>, (&'g GraphValue, Value)>,
}

impl<'g, 'p> Attributes<'g, 'p> {
    fn new(body: &'g Block, root: &IValue) -> Result<Self> {
        let Some(own) = body.inputs().next() else { bail!(Internal, "the method has no self") };
        Ok(Self { end: body.exit(), by_path: HashMap::from([(None, (own, root.into()))]) })
    }

    fn tensor(&mut self, path: &'p str) -> Result<&'g GraphValue> {
        let mut owner = None;
        let ends = path.match_indices('.').map(|(at, _)| at).chain([path.len()]);
        for (name, end) in path.split('.').zip(ends) {
            let own = Some(&path[..end]);
            if !self.by_path.contains_key(&own) {
                let (graph_value, module) = &self.by_path[&owner];
                let Ok(value) = module.field(name) else {
                    bail!(Load, "it has no data for {path:?}.")
                };
                let read = self.end.insert_node("prim::GetAttr", &[graph_value])?;
                read.set_member(name)?;
                self.by_path.insert(own, (read.add_output(&*value.type_of()?)?, value));
            }
            owner = own;
        }
        match self.by_path[&owner].0 {
            graph_value if graph_value.type_of().kind() == TypeKind::Tensor => Ok(graph_value),
            _ => bail!(Load, "{path:?} is not a tensor."),
        }
    }
}

/// A graph or subgraph that is being written.
struct Region<'g, 'p> {
    values: Values<'g, 'p>,
    /// What autocast converts to here, if it is on.
    autocast: Option<DType>,
    uses_autocast: &'p Cell<bool>,
}

impl<'g, 'p> Region<'g, 'p> {
    /// Writes the nodes of a graph whose inputs are defined, and returns its outputs.
    fn lower(&mut self, graph: &'p Graph) -> Result<Vec<&'g GraphValue>> {
        let used = used_names(graph);
        for step in &graph.nodes {
            let outcome = match step.target.strip_prefix("torch.ops.higher_order.") {
                Some("with_effects") => calls::lower_with_effects(&mut self.values, step),
                Some(construct) => self.construct(construct, step),
                None => calls::lower(&mut self.values, step, &used),
            };
            let at_step = |problem: &str| format!("at {:.200}: {problem}", step.target);
            outcome.map_err(|error| error.reword(Kind::Load, at_step))?;
        }
        graph.outputs.iter().map(|output| self.values.single(output)).collect()
    }

    /// Writes a subgraph before `end`, on these inputs, and returns its outputs.
    fn inline(
        &self,
        graph: &'p Graph,
        inputs: &[&'g GraphValue],
        end: &'g Node,
        autocast: Option<DType>,
    ) -> Result<Vec<&'g GraphValue>> {
        if inputs.len() != graph.inputs.len() {
            bail!(
                Load,
                "a subgraph takes {} inputs, and gets {}.",
                graph.inputs.len(),
                inputs.len()
            );
        }
        let mut values = Values::new(end, self.values.devices);
        graph
            .inputs
            .iter()
            .zip(inputs)
            .for_each(|(input, graph_value)| values.define(input, graph_value));
        Region { values, autocast, uses_autocast: self.uses_autocast }.lower(graph)
    }

    /// Writes one of PyTorch's higher-order operators.
    fn construct(&mut self, name: &str, step: &'p Step) -> Result<()> {
        use Argument::{Bool, Graph, String};
        let arguments: Vec<_> = step.inputs.iter().map(|input| &input.arg).collect();
        let outputs = match (name, &arguments[..]) {
            // Nothing records gradients, so this changes nothing.
            ("wrap_with_set_grad_enabled", [_, Graph { graph }, operands @ ..]) => {
                self.inline(graph, &self.flat(operands)?, self.values.end, self.autocast)?
            }
            (
                "wrap_with_autocast",
                [String(device), dtype, Bool(is_on), _, Graph { graph }, operands @ ..],
            ) => {
                let dtype = match dtype {
                    Argument::ScalarType(code) => code.dtype()?,
                    _ if device == "cuda" => DType::FLOAT16,
                    _ => DType::BFLOAT16,
                };
                self.with_autocast(device, is_on.then_some(dtype), graph, &self.flat(operands)?)?
            }
            (
                "cond",
                [condition, Graph { graph: then }, Graph { graph: otherwise }, operands @ ..],
            ) => self.branch(
                self.values.single(condition)?,
                [then, otherwise],
                &self.flat(operands)?,
            )?,
            (
                "while_loop",
                [Graph { graph: condition }, Graph { graph: body }, carried, others @ ..],
            ) => self.repeat(condition, body, &self.flat(&[carried])?, &self.flat(others)?)?,
            _ => bail!(
                Load,
                "this construct is not supported. Of the higher-order operators, cond and while_loop are."
            ),
        };
        let names: Vec<_> = step.outputs.iter().flat_map(Argument::names).collect();
        if names.len() > outputs.len() {
            bail!(Load, "it has {} results, and {} are named.", outputs.len(), names.len());
        }
        names
            .into_iter()
            .zip(outputs)
            .for_each(|(name, graph_value)| self.values.define_name(name, graph_value));
        Ok(())
    }

    fn flat(&self, arguments: &[&Argument]) -> Result<Vec<&'g GraphValue>> {
        let graph_values = |argument: &&Argument| {
            self.values
                .elements(argument)
                .unwrap_or_else(|| Ok(vec![self.values.single(argument)?]))
        };
        Ok(arguments.iter().map(graph_values).collect::<Result<Vec<_>>>()?.concat())
    }

    fn with_autocast(
        &self,
        kind: &str,
        dtype: Option<DType>,
        graph: &'p Graph,
        inputs: &[&'g GraphValue],
    ) -> Result<Vec<&'g GraphValue>> {
        let (end, devices) = (self.values.end, self.values.devices);
        // A region for another kind of device did nothing at export.
        if kind != devices.exported_on || dtype == self.autocast {
            return self.inline(graph, inputs, end, self.autocast);
        }
        let switch = |dtype: Option<DType>| {
            let code = end.insert_constant(dtype.map(|dtype| i64::from(dtype.0)))?;
            end.insert_check(&AUTOCAST, &[end.insert_constant(devices.model)?, code], end)
        };
        self.uses_autocast.set(true);
        switch(dtype)?;
        let outputs = self.inline(graph, inputs, end, dtype)?;
        switch(self.autocast).map(|()| outputs)
    }

    fn branch(
        &self,
        condition: &'g GraphValue,
        graphs: [&'p Graph; 2],
        inputs: &[&'g GraphValue],
    ) -> Result<Vec<&'g GraphValue>> {
        let node =
            self.values.end.insert_node("prim::If", &[truth(condition, self.values.end)?])?;
        let mut results = Vec::new();
        for graph in graphs {
            let exit = node.add_block()?.exit();
            let outputs = self.inline(graph, inputs, exit, self.autocast)?;
            outputs.iter().try_for_each(|output| exit.add_input(output))?;
            results.push(outputs);
        }
        require_same_types(&results[0], &results[1])?;
        results[0].iter().map(|result| node.add_output(result.type_of())).collect()
    }

    fn repeat(
        &self,
        condition: &'p Graph,
        body: &'p Graph,
        carried: &[&'g GraphValue],
        others: &[&'g GraphValue],
    ) -> Result<Vec<&'g GraphValue>> {
        let test = |carried: &[&'g GraphValue], end: &'g Node| match self.inline(
            condition,
            &[carried, others].concat(),
            end,
            self.autocast,
        )?[..]
        {
            [result] => truth(result, end),
            _ => bail!(Load, "its condition has not one result."),
        };
        let end = self.values.end;
        let (turns, goes_on) = (end.insert_constant(i64::MAX)?, test(carried, end)?);
        let node = end.insert_node("prim::Loop", &[&[turns, goes_on], carried].concat())?;
        let block = node.add_block()?;
        block.add_input(turns.type_of())?;
        let current = carried
            .iter()
            .map(|graph_value| block.add_input(graph_value.type_of()))
            .collect::<Result<Vec<_>>>()?;
        let next = self.inline(body, &[&current, others].concat(), block.exit(), self.autocast)?;
        require_same_types(&current, &next)?;
        block.exit().add_input(test(&next, block.exit())?)?;
        next.iter().try_for_each(|graph_value| block.exit().add_input(graph_value))?;
        carried.iter().map(|graph_value| node.add_output(graph_value.type_of())).collect()
    }
}

/// The names of the values that a graph's nodes take, or that it returns.
fn used_names(graph: &Graph) -> HashSet<&str> {
    let taken = graph.nodes.iter().flat_map(|step| &step.inputs).map(|input| &input.arg);
    taken.chain(&graph.outputs).flat_map(Argument::names).flatten().collect()
}

/// A bool from a tensor or a number.
fn truth<'g>(condition: &'g GraphValue, end: &'g Node) -> Result<&'g GraphValue> {
    match condition.type_of().kind() {
        TypeKind::Bool => Ok(condition),
        _ => end.insert("aten::Bool", &[condition], &*Value::from(true).type_of()?, end),
    }
}

/// The interpreter trusts a graph value's type, whichever way the control flow went.
fn require_same_types(first: &[&GraphValue], second: &[&GraphValue]) -> Result<()> {
    let kinds = |graph_values: &[&GraphValue]| {
        graph_values.iter().map(|graph_value| graph_value.type_of().kind()).collect::<Vec<_>>()
    };
    if kinds(first) != kinds(second) {
        bail!(
            Load,
            "its values are {:?} on one path, and {:?} on the other.",
            kinds(first),
            kinds(second)
        );
    }
    Ok(())
}
