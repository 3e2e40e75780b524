//! Puts the root module's hooks around `forward`, as calling the module does in Python.
//!
//! The compiler has done so for submodules, at each place that calls one.

use torchscope_torch::{
    Function, Graph, GraphValue, Module, Node, Primitive, Result, Tag, Type, TypeKind, bail,
};

/// A hook that returns `None` leaves the result as it was.
pub(super) static UNLESS_NONE: Primitive = Primitive {
    schema: "torchscope::unless_none(Any from_hook, Any result) -> Any",
    is_pure: false,
    body: |arguments| Ok(arguments[usize::from(arguments[0].tag() == Tag::None)].into()),
};

/// Returns the type of the result, if a hook can replace it.
pub(super) fn wrap(graph: &mut Graph, module: &Module) -> Result<Option<String>> {
    let (body, mut result_type) = (graph.body(), None);
    let (first, exit) = (body.start(), body.exit());
    let mut inputs: Vec<_> = body.inputs().collect();
    let uses: Vec<_> = inputs.iter().map(|input| input.uses()).collect();
    for hook in module.pre_hooks() {
        let returned = call(graph, hook, first, &inputs, None)?;
        replace_arguments(&mut inputs[1..], returned, first)?;
    }
    for (uses, input) in uses.into_iter().zip(&inputs) {
        uses.into_iter().try_for_each(|(user, position)| user.replace_input(position, input))?;
    }

    for hook in module.post_hooks() {
        let Some(result) = exit.input(0) else { bail!(Load, "forward returns nothing") };
        let returned = call(graph, hook, exit, &inputs, Some(result))?;
        let replacement = match returned.type_of().kind() {
            TypeKind::None => continue,
            TypeKind::Optional | TypeKind::Union | TypeKind::Any => {
                exit.insert(UNLESS_NONE.kind(), &[returned, result], &Type::any(), exit)?
            }
            _ => returned,
        };
        exit.replace_input(0, replacement)?;
        result_type = Some(replacement.type_of().to_string());
    }
    graph.sweep()?;
    Ok(result_type)
}

/// Inlines a hook, which takes the module, a tuple of the arguments, and the result if there is one.
fn call<'g>(
    graph: &'g Graph,
    hook: &Function,
    before: &'g Node,
    inputs: &[&'g GraphValue],
    result: Option<&'g GraphValue>,
) -> Result<&'g GraphValue> {
    let Some(tuple) = hook.schema()?.parameters().nth(1) else {
        bail!(Load, "a hook takes no input")
    };
    let tuple = before.insert("prim::TupleConstruct", &inputs[1..], tuple.type_of(), before)?;
    let operands: Vec<_> = [inputs[0], tuple].into_iter().chain(result).collect();
    let call = before.insert("prim::CallFunction", &operands, &Type::any(), before)?.producer();
    graph.remove(call);
    hook.insert_body(call)
}

/// A hook returns nothing, a tuple of new arguments, or a lone argument by itself.
fn replace_arguments<'g>(
    arguments: &mut [&'g GraphValue],
    returned: &'g GraphValue,
    before: &'g Node,
) -> Result<()> {
    match (returned.type_of().kind(), &mut *arguments) {
        (TypeKind::None, _) => {}
        (TypeKind::Tuple, _) => {
            for (index, argument) in (0_i64..).zip(arguments) {
                let operands = [returned, before.insert_constant(index)?];
                *argument =
                    before.insert("prim::TupleIndex", &operands, argument.type_of(), before)?;
            }
        }
        (_, [only]) => *only = returned,
        _ => bail!(Load, "a hook before forward returns {}", returned.type_of()),
    }
    Ok(())
}
