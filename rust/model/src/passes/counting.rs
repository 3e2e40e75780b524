//! Counts the lists and strings that the interpreter makes by itself, with no operator to intercept.

use torchscope_torch::{Node, Primitive, Result, Type};

use crate::overhead;

pub(super) static BEFORE_TO_LIST: Primitive = Primitive {
    schema: "torchscope::before_to_list(Tensor tensor) -> bool",
    is_pure: false,
    body: |arguments| {
        let bytes = arguments[0].as_tensor().map_or(0, |tensor| overhead::of_nested_lists(&tensor));
        overhead::reserve(bytes).map(|()| true.into())
    },
};

pub(super) static BEFORE_FORMAT: Primitive = Primitive {
    schema: "torchscope::before_format(Any inputs) -> bool",
    is_pure: false,
    body: |arguments| overhead::reserve(overhead::of_printing(arguments[0])).map(|()| true.into()),
};

pub(super) static COUNT: Primitive = Primitive {
    schema: "torchscope::count(Any made) -> bool",
    is_pure: false,
    body: |arguments| overhead::add(arguments[0]).map(|()| true.into()),
};

pub(super) fn insert(nodes: &[&Node]) -> Result<()> {
    for &node in nodes {
        match (node.kind(), node.input(0), node.output()) {
            ("prim::tolist", Some(tensor), Some(list)) => {
                node.insert_check(&BEFORE_TO_LIST, &[tensor], node)?;
                node.next().insert_check(&COUNT, &[list], node)?;
            }
            ("aten::format" | "aten::percentFormat", _, Some(text)) => {
                let inputs: Vec<_> = node.inputs().collect();
                let inputs =
                    node.insert("prim::ListConstruct", &inputs, &Type::list_of_any(), node)?;
                node.insert_check(&BEFORE_FORMAT, &[inputs], node)?;
                node.next().insert_check(&COUNT, &[text], node)?;
            }
            _ => {}
        }
    }
    Ok(())
}
