//! The operators that have kernels.
//!
//! Each checks its arguments when it runs, and gives `None` for any that it cannot take. So odd shapes,
//! other dtypes and mistakes get PyTorch's own results and errors.

mod attention;
mod chain;
pub(super) mod convolution;
mod copies;
mod integers;
pub(super) mod linear;
mod lists;
mod lookups;
mod masks;
mod norms;
mod pointwise;
mod pooling;
mod products;
mod queries;
mod recurrent;
mod relaid;
mod resizing;
mod scalars;
mod sequences;
mod views;
mod windows;

use torchscope_graph::{
    EPILOGUE, GATHERED_PRODUCT, Graph, INDEX_BY_EACH, Node, POINTWISE, Role, Value as Slot,
    WEIGHTED_SUM, WRITTEN_RMS_NORM,
};

use super::call::Call;
use super::item::Item;
use super::weight::Packing;
use chain::Chain;

/// The operators that stand for nodes which have no schema.
pub(crate) mod names {
    pub const INT_LIST: &str = "int_list";
    pub const TENSOR_LIST: &str = "tensor_list";
    pub const UNPACK: &str = "unpack";
    /// A branch that only raises an exception. Its first argument is the condition.
    pub const RAISE_IF: &str = "raise_if";
    pub const RAISE_UNLESS: &str = "raise_unless";
}

type Function = fn(Call) -> Option<Item>;
/// Also runs a chain on its result.
type Layer = fn(Call, Option<&Chain>) -> Option<Item>;

pub(super) enum Kernel {
    /// It works on sizes, views and lists, and at most copies elements that are in host memory.
    Bookkeeping(Function),
    Function(Function),
    Pointwise(Chain),
    Layer(Layer),
    Epilogue(Layer, Chain),
}

fn bookkeeping(operator: &str) -> Option<Function> {
    Some(match operator {
        names::INT_LIST => lists::of_ints,
        names::RAISE_IF | names::RAISE_UNLESS => queries::check,
        names::TENSOR_LIST => lists::of_tensors,
        names::UNPACK => lists::unpack,
        "ConstantChunk" | "chunk" => views::chunk,
        "__getitem__" => lists::element,
        "_unsafe_view" | "view" | "view_as" => views::view,
        "alias" | "detach" => views::alias,
        "arithmetic" => scalars::arithmetic,
        "assert_that" => scalars::assert_that,
        "contiguous" => copies::contiguous,
        "device" | "dim" | "dtype" | "numel" => queries::property,
        "expand" | "expand_as" => views::expand,
        "flatten" => views::flatten,
        "narrow" => views::narrow,
        "permute" => views::permute,
        "reshape" | "reshape_as" => views::reshape,
        "select" => views::select,
        "size" => queries::size,
        "slice" => views::slice,
        "split" | "split_with_sizes" => views::split,
        "squeeze" => views::squeeze,
        "t" | "transpose" => views::transpose,
        "to" | "type_as" => copies::convert,
        "unbind" => views::unbind,
        "unflatten" => views::unflatten,
        "unsqueeze" => views::unsqueeze,
        "wrap_number" => queries::wrap_number,
        _ => return None,
    })
}

fn function(operator: &str) -> Option<Function> {
    Some(match operator {
        "adaptive_avg_pool2d" => pooling::adaptive_average,
        "arange" => sequences::arange,
        "attention" => attention::written_out,
        "avg_pool2d" | "max_pool2d" => pooling::pool,
        "bmm" | "matmul" | "mm" => products::matmul,
        "cat" | "concat" => copies::cat,
        "clone" => copies::clone,
        "constant_pad_nd" | "pad" => copies::pad,
        "cumsum" => sequences::cumsum,
        "embedding" => lookups::embedding,
        "full_like" | "new_full" | "new_ones" | "new_zeros" | "ones_like" | "zeros_like" => {
            sequences::filled
        }
        "gather" => lookups::gather,
        GATHERED_PRODUCT => products::gathered,
        "group_norm" | "instance_norm" => norms::group_norm,
        "gru" | "lstm" => recurrent::layers,
        INDEX_BY_EACH => lookups::index,
        "index_select" => lookups::index_select,
        "layer_norm" | "rms_norm" | WRITTEN_RMS_NORM => norms::layer_norm,
        "mean" => pooling::mean,
        "repeat" => copies::repeat,
        "roll" => copies::roll,
        "scaled_dot_product_attention" => attention::scaled_dot_product,
        "softmax" => norms::softmax,
        "stack" => copies::stack,
        "upsample_bilinear2d" => resizing::upsample_bilinear,
        "upsample_nearest2d" => resizing::upsample_nearest,
        WEIGHTED_SUM => products::weighted_sum,
        _ if relaid::takes_any_layout(operator) => relaid::on_libtorch,
        _ => return None,
    })
}

fn layer(operator: &str) -> Option<Layer> {
    match operator {
        "linear" => Some(linear::linear),
        _ if convolution::is_convolution(operator) => Some(convolution::convolution),
        _ => None,
    }
}

/// What the graph's passes may do with a node.
pub(super) fn role(graph: &Graph, node: &Node) -> Role {
    if layer(&node.operator).is_some() {
        Role::Layer
    } else if Chain::of(graph, std::slice::from_ref(node), None).is_some() {
        Role::Pointwise
    } else {
        Role::Other
    }
}

impl Kernel {
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let chain = |node: &Node, first| {
            let is_fused = node.operator == POINTWISE;
            Chain::of(graph, if is_fused { &node.parts } else { std::slice::from_ref(node) }, first)
        };
        let operator = node.operator.as_str();
        if let (EPILOGUE, [first, second]) = (operator, &node.parts[..]) {
            return Some(Self::Epilogue(layer(&first.operator)?, chain(second, first.output())?));
        }
        (bookkeeping(operator).map(Self::Bookkeeping))
            .or_else(|| function(operator).map(Self::Function))
            .or_else(|| layer(operator).map(Self::Layer))
            .or_else(|| chain(node, None).map(Self::Pointwise))
            .or_else(|| integers::takes(node).then_some(Self::Function(integers::pointwise)))
    }

    /// Whether the kernel's result is a list of the node's outputs, even if it has only one.
    pub fn unpacks(node: &Node) -> bool {
        matches!(node.operator.as_str(), names::UNPACK | "ConstantChunk")
    }

    pub fn computes(&self) -> bool {
        !matches!(self, Self::Bookkeeping(_))
    }

    pub fn run(&self, call: Call) -> Option<Item> {
        match self {
            Self::Bookkeeping(function) | Self::Function(function) => function(call),
            Self::Pointwise(chain) => chain.run(call.frame).or_else(|| integers::pointwise(call)),
            Self::Layer(layer) => layer(call, None),
            Self::Epilogue(layer, chain) => {
                layer(Call { node: &call.node.parts[0], ..call }, Some(chain))
            }
        }
    }
}

/// A node's use of a tensor that it can read in packed form.
#[derive(Clone, Copy)]
pub(super) struct WeightUse {
    pub slot: Slot,
    pub packing: Packing,
    /// A lookup gains nothing by packing.
    pub multiplies: bool,
}

/// Needs only those of the node's arguments that are constant.
pub(super) fn weight_use(call: Call) -> Option<WeightUse> {
    let operator = call.node.operator.as_str();
    let (name, packing) = match operator {
        "embedding" | "linear" => linear::packing(call)?,
        _ if convolution::is_convolution(operator) => ("weight", convolution::packing(call)?),
        _ => return None,
    };
    Some(WeightUse {
        slot: call.node.argument(name)?,
        packing,
        multiplies: operator != "embedding",
    })
}
