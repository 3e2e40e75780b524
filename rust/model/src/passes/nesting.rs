//! Bounds how deep containers nest.
//!
//! libtorch frees, prints and compares containers by recursion. Their types bound how deep they
//! nest, unless one holds `Any` or an interface. For those, each store is checked.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use torchscope_torch::{Block, GraphValue, IValue, Node, Primitive, Result, Tag, bail};

use super::patterns::base_kind;

const MAX_NESTING: usize = 256;

/// Fails if putting `child` into `parent` would nest too deep. With `spreads`, its parts go in.
pub(super) static NEST: Primitive = Primitive {
    schema: "torchscope::nest(Any parent, Any child, bool spreads) -> bool",
    is_pure: false,
    body: |arguments| {
        let (parent, child) = (arguments[0], arguments[1]);
        DEPTHS.with_borrow_mut(|depths| match arguments[2].as_bool() {
            Some(true) => child.try_for_each_part(|part| depths.store(parent, part)),
            _ => depths.store(parent, child),
        })?;
        Ok(true.into())
    },
};

/// Forgets the depth of whatever last had the identity of a new container.
pub(super) static FORGET: Primitive = Primitive {
    schema: "torchscope::forget_depth(Any made) -> bool",
    is_pure: false,
    body: |arguments| {
        DEPTHS.with_borrow_mut(|depths| depths.0.remove(&arguments[0].identity()));
        Ok(true.into())
    },
};

/// Returns whether any node changes a container in a way that is checked.
pub(super) fn guard(nodes: &[&Node]) -> Result<bool> {
    let mut changes_open_container = false;
    for &node in nodes {
        let is_store = node.kind() == "prim::SetAttr" || node.written_inputs().next().is_some();
        match (node.input(0), node.output()) {
            (_, Some(made)) if makes_container(node) && made.type_of().is_open() => {
                let after = node.next();
                after.insert_check(&FORGET, &[made], node)?;
                if node.kind().starts_with("prim::") {
                    nest(after, made, made, true)?;
                }
            }
            (Some(parent), _) if is_store && base_kind(node) != "aten::remove" => {
                let spreads =
                    matches!(base_kind(node), "aten::extend" | "aten::add" | "aten::update");
                for child in node.inputs().skip(1).filter(|input| input.type_of().is_open()) {
                    nest(node, parent, child, spreads)?;
                    changes_open_container = true;
                }
            }
            _ => {}
        }
    }
    Ok(changes_open_container)
}

/// The `aten` ones copy a container, whose parts are as deep as they were.
fn makes_container(node: &Node) -> bool {
    node.kind().ends_with("Construct")
        || matches!(node.kind(), "prim::fork" | "prim::CreateObject" | "prim::TupleSlice")
        || node.schema().is_some_and(|schema| {
            node.kind().starts_with("aten::")
                && !schema
                    .returns()
                    .any(|result| result.is_aliased() || result.type_of().contained().is_empty())
        })
}

/// Makes a method start by noting how deep its arguments and the model's state nest already.
pub(super) fn note_inputs(body: &Block) -> Result<()> {
    let first = body.start();
    body.inputs()
        .filter(|input| input.type_of().is_open())
        .try_for_each(|input| nest(first, input, input, true))
}

fn nest(before: &Node, parent: &GraphValue, child: &GraphValue, spreads: bool) -> Result<()> {
    before.insert_check(&NEST, &[parent, child, before.insert_constant(spreads)?], before)
}

/// How far below the top each container that this call has stored may be, by identity.
#[derive(Default)]
struct Depths(FxHashMap<usize, usize>);

thread_local!(static DEPTHS: RefCell<Depths> = RefCell::default());

pub(crate) fn end_call() {
    DEPTHS.take();
}

impl Depths {
    fn of(&self, container: &IValue) -> usize {
        self.0.get(&container.identity()).copied().unwrap_or(0)
    }

    fn store(&mut self, parent: &IValue, child: &IValue) -> Result<()> {
        self.push_down(child, self.of(parent) + 1, parent.identity())
    }

    fn push_down(&mut self, value: &IValue, depth: usize, new_parent: usize) -> Result<()> {
        let is_container =
            matches!(value.tag(), Tag::List | Tag::Dict | Tag::Tuple | Tag::Object | Tag::Future);
        if !is_container || self.of(value) >= depth {
            return Ok(());
        }
        if value.identity() == new_parent {
            bail!(
                Execution,
                "a container cannot be stored in itself, since it could never be freed"
            );
        }
        if depth > MAX_NESTING {
            bail!(Execution, "containers nest more than {MAX_NESTING} deep");
        }
        self.0.insert(value.identity(), depth);
        value.try_for_each_part(|part| self.push_down(part, depth + 1, new_parent))
    }
}
