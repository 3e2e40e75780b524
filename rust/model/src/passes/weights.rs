//! Hands a weight to a [`Layer`] when convolutions or linear layers are all that ever read it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use torchscope_torch::{Graph, Node, Result, Tensor, Wire};

use super::Settings;
use super::patterns::{
    CONVOLUTIONS, constant, constant_value, has_out, integers, is_none, next_in_chain,
};
use crate::footprint::Footprint;
use crate::kernels::{Geometry, Layer, Norm, Parameters, Precision, is_float_vector};

/// The parameters of a convolution or linear node, if they are constant and suit a [`Layer`].
fn parameters_at(node: &Node, precision: Precision) -> Option<Parameters> {
    let geometry = match node.kind() {
        "aten::linear" => None,
        kind if CONVOLUTIONS.contains(&kind) => Some(geometry(node)?),
        _ => return None,
    };
    let weight = node.argument("weight")?.constant_tensor().filter(|_| !has_out(node))?;
    let bias = optional_vector(node.argument("bias")?, &weight)?;
    let norm =
        next_in_chain(node).filter(|_| geometry.is_some()).and_then(|next| norm(next, &weight));
    Layer::suits(&weight, geometry.as_ref(), precision).then_some(Parameters {
        weight,
        bias,
        geometry,
        norm,
    })
}

/// Whether two places use a weight in the same way.
fn agree(first: &Parameters, second: &Parameters) -> bool {
    let parts = |site: &Parameters| {
        let norm = site.norm.as_ref().map(Norm::identity);
        (site.geometry, site.bias.as_ref().map(Tensor::identity), norm)
    };
    parts(first) == parts(second)
}

fn geometry(node: &Node) -> Option<Geometry> {
    if node.argument("transposed").is_some() && constant(node, "transposed")?.as_bool()? {
        return None;
    }
    let pair = |name, least| {
        let pair: [i64; 2] = integers(node.argument(name)?)?.try_into().ok()?;
        pair.iter().all(|size| (least..1 << 16).contains(size)).then_some(pair)
    };
    Some(Geometry {
        stride: pair("stride", 1)?,
        padding: pair("padding", 0)?,
        dilation: pair("dilation", 1)?,
        groups: constant(node, "groups")?.as_int().filter(|&groups| groups > 0)?,
        batch_is_optional: node.kind() == "aten::conv2d",
    })
}

fn norm(node: &Node, weight: &Tensor) -> Option<Norm> {
    if node.kind() != "aten::batch_norm" || constant(node, "training")?.as_bool()? {
        return None;
    }
    let vector = |name| optional_vector(node.argument(name)?, weight);
    Some(Norm {
        weight: vector("weight")?,
        bias: vector("bias")?,
        mean: vector("running_mean")??,
        variance: vector("running_var")??,
        epsilon: constant(node, "eps")?.as_double()?,
    })
}

/// A constant that is absent or a float vector with an element for each output of `weight`.
fn optional_vector(wire: &Wire, weight: &Tensor) -> Option<Option<Tensor>> {
    if is_none(wire) {
        return Some(None);
    }
    let outputs = weight.size_along(0)?;
    wire.constant_tensor()
        .filter(|tensor| is_float_vector(tensor, outputs, weight.device()))
        .map(Some)
}

/// Makes the layers, keyed by the identity of the weight. That tensor is left empty, so only one
/// layout of the weight stays in memory.
pub(super) fn take_over(
    graphs: &[&Graph],
    exposed: &Footprint,
    is_constant: bool,
    Settings { device, precision, .. }: Settings,
) -> Result<HashMap<usize, Arc<Layer>>> {
    // A rounded bias is a copy, which would miss a write to the original.
    let precision = if is_constant { precision } else { Precision::Full };
    let mut sites: HashMap<usize, Parameters> = HashMap::new();
    let mut used_otherwise = Footprint::default();
    let mut disputed = HashSet::new();
    for graph in graphs {
        let mut heads = HashSet::new();
        for node in graph.body().own_nodes() {
            let Some(site) =
                parameters_at(node, precision).filter(|site| site.weight.device() == device)
            else {
                continue;
            };
            heads.insert(node);
            let first = sites.get(&site.weight.identity());
            if first.is_some_and(|first| !agree(first, &site)) {
                disputed.insert(site.weight.identity());
            }
            sites.insert(site.weight.identity(), site);
        }
        for node in graph.body().walk() {
            let is_weight =
                |&(user, position): &(&Node, usize)| position == 1 && heads.contains(user);
            if let Some(value) = constant_value(node)
                && !node.outputs().flat_map(Wire::uses).all(|each| is_weight(&each))
            {
                used_otherwise.add_value(&value);
            }
        }
    }

    let is_private = |weight: &Tensor| {
        !(exposed.contains(weight)
            || used_otherwise.contains(weight)
            || disputed.contains(&weight.identity()))
            && weight.storage().is_some_and(|storage| storage.references() == 1)
    };
    let mut layers = HashMap::new();
    for (identity, site) in sites.into_iter().filter(|(_, site)| is_private(&site.weight)) {
        #[allow(unsafe_code, reason = "the module's own tensor has to let go of the data")]
        // SAFETY: only the loading thread has the module, and no borrow of a weight is live here.
        let layer = unsafe { Layer::take(site, is_constant, precision) }?;
        layers.insert(identity, Arc::new(layer));
    }
    Ok(layers)
}
