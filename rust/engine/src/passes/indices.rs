//! Checks the indices of lookups on a GPU. A kernel asserts on a bad one, and CUDA then fails every
//! later call in the process.

use crate::Result;
use crate::error::bail;
use crate::torch::{DType, Node, Primitive, Tensor, TypeKind};

/// Returns the indices, or fails. The lookup takes its result, so it cannot run first.
pub(super) static INDICES: Primitive = Primitive {
    schema: "torchscope::indices(Tensor source, int dim, Tensor(a) indices) -> Tensor(a)",
    is_pure: true,
    body: |arguments| {
        if let (Some(source), Some(dim), Some(indices)) =
            (arguments[0].as_tensor(), arguments[1].as_int(), arguments[2].as_tensor())
        {
            check(&source, dim, &indices)?;
        }
        Ok(arguments[2].into())
    },
};

pub(super) fn guard(nodes: &[&Node]) -> Result<()> {
    for node in nodes {
        let (dim, position) = match node.kind() {
            "aten::embedding" | "aten::embedding_bag" => (Some(node.insert_constant(0_i64)?), 1),
            "aten::index_select" | "aten::gather" => (node.input(1), 2),
            _ => continue,
        };
        if let (Some(source), Some(dim), Some(indices)) = (node.input(0), dim, node.input(position))
            && dim.type_of().kind() == TypeKind::Int
        {
            let inputs = [source, dim, indices];
            let checked = node.insert(INDICES.kind(), &inputs, indices.type_of(), node)?;
            node.replace_input(position, checked)?;
        }
    }
    Ok(())
}

/// Leaves a wrong dimension or dtype to libtorch, which refuses those before it starts a kernel.
fn check(source: &Tensor, dim: i64, indices: &Tensor) -> Result<()> {
    let sizes = source.sizes().unwrap_or_default();
    let axis = if dim < 0 { dim + sizes.len() as i64 } else { dim };
    let Some(&size) = usize::try_from(axis).ok().and_then(|axis| sizes.get(axis)) else {
        return Ok(());
    };
    let is_integers = matches!(indices.dtype(), DType::INT32 | DType::INT64);
    if !is_integers || !indices.is_strided() || indices.element_count()? == 0 {
        return Ok(());
    }
    let (least, most) = indices.f_aminmax(None, false)?;
    for index in [least.f_int64_value(&[])?, most.f_int64_value(&[])?] {
        if !(0..size).contains(&index) {
            bail!(Execution, "index {index} is out of range for dimension {dim} of size {size}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::torch::Device;

    fn fault(dim: i64, indices: &[i64]) -> Option<String> {
        let source = Tensor::empty(&[2, 5], DType::FLOAT32, Device::CPU).unwrap();
        check(&source, dim, &tch::Tensor::from_slice(indices).into())
            .err()
            .map(|error| error.message)
    }

    #[test]
    fn only_an_index_outside_the_dimension_is_refused() {
        assert_eq!([fault(0, &[1, 0]), fault(-1, &[4]), fault(0, &[])], [None, None, None]);
        assert_eq!(fault(0, &[0, 2]).unwrap(), "index 2 is out of range for dimension 0 of size 2");
        assert!(fault(-1, &[3, -1]).unwrap().starts_with("index -1 "));
    }

    #[test]
    fn a_wrong_dimension_is_left_to_libtorch() {
        assert_eq!([fault(2, &[9]), fault(i64::MIN, &[9])], [None, None]);
    }
}
