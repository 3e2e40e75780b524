//! Writes an exported graph's call to an operator, or to a function of sizes, as a TorchScript node.

use std::collections::HashSet;

use cxx::UniquePtr;
use torchscope_torch::{
    GraphValue, Node, Parameter, RETYPE, Result, Schema, Type, TypeKind, Value, bail,
};

use super::operands::{Values, declared_type};
use super::primitives::{ARITHMETIC, ASSERT, CALL, KEEP, WRAP_NUMBER};
use super::schema::{Argument, NamedArgument, Node as Step};
use crate::scalar::Function;

/// What the passes know by another name. The arguments are the same.
const RENAMED: [(&str, &str); 6] = [
    ("aten.sym_size.int", "aten.size.int"),
    ("aten.sym_stride.int", "aten.stride.int"),
    ("aten.sym_numel.default", "aten.numel.default"),
    ("aten.sym_storage_offset.default", "aten.storage_offset.default"),
    ("aten.lift_fresh_copy.default", "aten.clone.default"),
    // It writes nothing, and the passes would take it for a write to a constant.
    ("aten.detach_.default", "aten.detach.default"),
];

/// One use of an operator.
struct Call<'p> {
    step: &'p Step,
    /// Such as `aten.add.Tensor`.
    target: &'p str,
    inputs: &'p [NamedArgument],
    outputs: &'p [Argument],
}

/// `used` has the names of the values that the rest of the graph uses.
pub(super) fn lower<'p>(
    values: &mut Values<'_, 'p>,
    step: &'p Step,
    used: &HashSet<&str>,
) -> Result<()> {
    let Some(target) = step.target.strip_prefix("torch.ops.") else {
        return arithmetic(values, step);
    };
    if assertion(values, target, step)? {
        return Ok(());
    }
    let is_unused =
        !step.outputs.iter().flat_map(Argument::names).flatten().any(|name| used.contains(name));
    Call { step, target, inputs: &step.inputs, outputs: &step.outputs }.lower(values, is_unused)
}

/// Writes `with_effects(token, operator, ...)`. Nodes run in order anyway, so the token means nothing.
pub(super) fn lower_with_effects<'p>(values: &mut Values<'_, 'p>, step: &'p Step) -> Result<()> {
    let (
        [token, NamedArgument { arg: Argument::Operator(target), .. }, inputs @ ..],
        [next_token, outputs @ ..],
    ) = (&step.inputs[..], &step.outputs[..])
    else {
        bail!(Load, "it is malformed.")
    };
    values.define(next_token, values.single(&token.arg)?);
    Call { step, target: target.trim_start_matches("torch.ops."), inputs, outputs }
        .lower(values, true)
}

impl<'p> Call<'p> {
    fn lower(&self, values: &mut Values<'_, 'p>, may_look_dead: bool) -> Result<()> {
        let (schema, end) = (self.schema()?, values.end);
        let inputs = self.operands(values, &schema)?;
        if schema.returns().next().is_none() {
            let name =
                end.insert_constant(format!("{}.{}", schema.name(), schema.overload()).as_str())?;
            let arguments =
                end.insert("prim::ListConstruct", &inputs, &Type::list_of_any(), end)?;
            return end.insert_check(&CALL, &[name, arguments], end);
        }
        let node = insert_overload(end, &schema, inputs)?;
        node.set_source(&origin(self.step))?;

        let mut outputs = self.outputs.iter();
        for result in schema.returns().map(Parameter::type_of) {
            let output = outputs.next();
            // What `item` returns is an int or a float, as the tensor's dtype has it.
            let declared = output
                .filter(|output| result.kind() == TypeKind::Number && output.name().is_some());
            let graph_value = node.add_output(
                declared.map(declared_type).transpose()?.as_deref().unwrap_or(result),
            )?;
            match output {
                Some(list @ (Argument::Tensors(_) | Argument::List(_))) => {
                    values.define_each(list.names(), graph_value)?
                }
                Some(output) => values.define(output, graph_value),
                None => {}
            }
        }
        // A norm's schema does not say that it writes to its statistics.
        let may_write = schema
            .parameters()
            .any(|parameter| parameter.is_written() || parameter.name() == "running_mean");
        if may_look_dead && (may_write || self.step.target.ends_with("with_effects")) {
            node.outputs().try_for_each(|result| end.insert_check(&KEEP, &[result], end))?;
        }
        Ok(())
    }

    fn schema(&self) -> Result<UniquePtr<Schema>> {
        let renamed = RENAMED.iter().find(|(old, _)| *old == self.target);
        let schema =
            match renamed.map_or(self.target, |(_, new)| new).split('.').collect::<Vec<_>>()[..] {
                [namespace, name, "default"] => Schema::find(&format!("{namespace}::{name}"), ""),
                [namespace, name, overload] => {
                    Schema::find(&format!("{namespace}::{name}"), overload)
                }
                _ => None,
            };
        match schema {
            Some(schema) => Ok(schema),
            None if self.step.target.ends_with(self.target) => bail!(Load, "{UNKNOWN_OPERATOR}."),
            None => bail!(Load, "for {:.200}, {UNKNOWN_OPERATOR}.", self.target),
        }
    }

    /// An input for each of the schema's parameters. An argument without a name goes by its position.
    fn operands<'g>(
        &self,
        values: &Values<'g, '_>,
        schema: &Schema,
    ) -> Result<Vec<&'g GraphValue>> {
        let is_unknown = |input: &&NamedArgument| {
            !input.name.is_empty()
                && schema.parameters().all(|parameter| parameter.name() != input.name)
        };
        if let Some(unknown) = self.inputs.iter().find(is_unknown) {
            bail!(Load, "the operator has no argument {:?} in this libtorch.", unknown.name);
        }
        let operand = |(position, parameter): (usize, &Parameter)| {
            let (end, wanted) = (values.end, parameter.type_of());
            let unnamed = self.inputs.get(position).filter(|input| input.name.is_empty());
            let given = unnamed.map(|input| &input.arg).or(self.step.argument(parameter.name()));
            let mut graph_value = match (given, parameter.default_value()) {
                (Some(given), _) => values.typed(given, wanted, parameter.fixed_length())?,
                (None, Some(default)) => values.converted(end.insert_constant(default)?, wanted)?,
                (None, None) => bail!(Load, "the argument {:?} is missing.", parameter.name()),
            };
            if wanted.kind() == TypeKind::Tensor && is_number(graph_value) {
                graph_value = end.insert(WRAP_NUMBER.kind(), &[graph_value], wanted, end)?;
            }
            if !graph_value.type_of().is_subtype_of(wanted) {
                bail!(
                    Load,
                    "{:?} is a {}, and not a {wanted}.",
                    parameter.name(),
                    graph_value.type_of()
                );
            }
            Ok(graph_value)
        };
        schema.parameters().enumerate().map(operand).collect()
    }
}

/// Loading explains this one further.
pub(crate) const UNKNOWN_OPERATOR: &str = "the operator is not known";

/// Inserts a node that runs exactly this overload.
fn insert_overload<'g>(
    end: &'g Node,
    schema: &Schema,
    inputs: Vec<&'g GraphValue>,
) -> Result<&'g Node> {
    let node = end.insert_node(schema.name(), &inputs)?;
    // The interpreter runs the first overload that fits the inputs' types, and `None` fits many.
    let is_picked = || node.schema().is_some_and(|picked| picked.overload() == schema.overload());
    for (position, (input, parameter)) in inputs.into_iter().zip(schema.parameters()).enumerate() {
        if input.type_of().kind() == TypeKind::None && !is_picked() {
            node.replace_input(
                position,
                node.insert(RETYPE.kind(), &[input], parameter.type_of(), node)?,
            )?;
        }
    }
    if !is_picked() {
        bail!(Load, "libtorch's interpreter would run another overload in its place.");
    }
    Ok(node)
}

fn is_number(graph_value: &GraphValue) -> bool {
    matches!(
        graph_value.type_of().kind(),
        TypeKind::Bool | TypeKind::Int | TypeKind::Float | TypeKind::Complex | TypeKind::Number
    )
}

/// The innermost frame of the Python code that a step came from, for the traceback of a failure.
fn origin(step: &Step) -> String {
    let trace = step.metadata.stack_trace.as_deref().unwrap_or_default();
    let frame = trace.rfind("File \"").map_or(step.target.as_str(), |start| &trace[start..]);
    format!("  {:.300}", frame.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn arithmetic<'p>(values: &mut Values<'_, 'p>, step: &'p Step) -> Result<()> {
    let (Some(function), [output], 1..=3) =
        (Function::named(&step.target), &step.outputs[..], step.inputs.len())
    else {
        bail!(Load, "the function is not known.")
    };
    let operands =
        step.inputs.iter().map(|input| values.single(&input.arg)).collect::<Result<Vec<_>>>()?;
    let result = apply(values.end, function, &operands, &*declared_type(output)?)?;
    values.define(output, result);
    Ok(())
}

fn apply<'g>(
    end: &'g Node,
    function: Function,
    operands: &[&'g GraphValue],
    result: &Type,
) -> Result<&'g GraphValue> {
    let mut inputs = [&[end.insert_constant(function.0 as i64)?], operands].concat();
    inputs.resize(4, end.insert_constant(Value::none())?);
    end.insert(ARITHMETIC.kind(), &inputs, result, end)
}

/// Writes the check that `target` stands for. Returns false if it is not one of the assertions.
fn assertion(values: &Values, target: &str, step: &Step) -> Result<bool> {
    let (end, flag) = (values.end, Value::from(true).type_of()?);
    let given = |name| step.argument(name).filter(|given| !matches!(given, Argument::None(_)));
    let operand = |name| given(name).map(|given| values.single(given)).transpose();
    let require = |condition, message| end.insert_check(&ASSERT, &[condition, message], end);
    let compare = |function, a, b, message: String| {
        let function = Function::named(function).expect("comparisons are known");
        require(apply(end, function, &[a, b], &flag)?, end.insert_constant(message.as_str())?)
    };
    match target.strip_prefix("aten.").and_then(|rest| rest.split('.').next()) {
        Some("_assert_scalar" | "_assert_async") => {
            let Some(condition) = operand("self")? else {
                bail!(Load, "its condition is missing.")
            };
            require(
                condition,
                operand("assert_msg")?
                    .map_or_else(|| end.insert_constant("an assertion failed"), Ok)?,
            )?;
        }
        Some("sym_constrain_range" | "sym_constrain_range_for_size") => {
            for (bound, function) in [("min", "ge"), ("max", "le")] {
                if let (Some(size), Some(limit)) = (operand("size")?, operand(bound)?) {
                    compare(
                        function,
                        size,
                        limit,
                        format!("a size is past its {bound} at{}", origin(step)),
                    )?;
                }
            }
        }
        // The device follows the model, and export records no sizes or strides here.
        Some("_assert_tensor_metadata") => {
            if let (Some(tensor), Some(dtype)) = (operand("a")?, operand("dtype")?) {
                let actual = end.insert("prim::dtype", &[tensor], dtype.type_of(), end)?;
                compare(
                    "eq",
                    actual,
                    dtype,
                    format!("a tensor has another dtype than at export, at{}", origin(step)),
                )?;
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}
