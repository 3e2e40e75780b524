//! Knows which operators return something new.
//!
//! A schema is no proof: `dropout`, `to_dense`, `type_as` and many more may return their input
//! without saying so. So any operator that is not known here is taken to do that.

use torchscope_torch::{GraphValue, Node, Schema};

/// The usual layers that are not structured kernels, and the operators that copy a container.
const ALWAYS_NEW: &str = "\
    _convolution _convolution_mode _native_multi_head_attention _transformer_encoder_layer_fwd _weight_norm abs \
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d add argsort avg_pool1d batch_norm \
    bilinear celu clip clone concat conv1d conv2d conv3d conv_transpose1d conv_transpose2d \
    conv_transpose3d convolution copy cosine_similarity div embedding embedding_bag empty_like flip \
    floor_divide full_like grid_sampler group_norm gru gru_cell hardswish hardtanh index_put \
    index_select instance_norm items keys layer_norm linear list log_softmax lstm lstm_cell \
    masked_fill matmul max max_pool1d max_pool2d max_pool3d mean min mul multiply native_layer_norm \
    new_empty new_full new_ones new_zeros one_hot ones_like outer pad prelu rand_like randn_like relu \
    relu6 repeat repeat_interleave rms_norm rnn_relu rnn_tanh roll rsub scaled_dot_product_attention \
    selu size slice softmax sorted square stack std stft stride sub sum tensor tile true_divide \
    upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d \
    upsample_nearest3d upsample_trilinear3d values var where zeros_like";

/// Whether each result is new, apart from those that the schema marks as aliases.
pub(super) fn declares_its_aliases(schema: &Schema) -> bool {
    match schema.name().split_once("::") {
        Some(("aten", name)) => {
            schema.is_structured() || ALWAYS_NEW.split(' ').any(|known| known == name)
        }
        Some(("quantized", name)) => {
            ["conv", "linear", "embedding"].iter().any(|layer| name.starts_with(layer))
        }
        _ => false,
    }
}

/// Whether this is an `einsum` of several tensors. Of one, it may return a view.
pub(super) fn is_product(node: &Node) -> bool {
    let operands = node
        .argument("tensors")
        .filter(|list| list.sole_user().is_some())
        .map(GraphValue::producer);
    node.kind() == "aten::einsum"
        && operands
            .is_some_and(|list| list.kind() == "prim::ListConstruct" && list.input(1).is_some())
}
