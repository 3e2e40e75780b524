//! What libtorch's operators assume and do not check.
//!
//! Without its row, each of these would read or write out of bounds, trap the processor, fail an
//! assertion on a GPU, or never return. Python checks some of them before it calls the operator,
//! but a trace drops those checks. The sweep in `tests/fuzz` finds the rows.

use torchscope_torch::{Arguments, Device, Result, Schema};

use super::{
    Check, arithmetic, assertions, is_among, linalg, lookups, ordering, recurrent, require, shapes,
    sparse, text,
};

pub(super) struct Precondition {
    /// As [`is_among`] takes them.
    operators: &'static str,
    /// Only the overloads that have a parameter of this name are checked.
    parameter: &'static str,
    check: Check,
    subject: Subject,
}

/// What a row looks at.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    /// Shapes, numbers, lists or text.
    Arguments,
    /// The elements of tensors.
    Values,
    /// The same, where the CPU's kernel makes the check itself.
    ValuesOnGpus,
}

const fn row(operators: &'static str, parameter: &'static str, check: Check) -> Precondition {
    Precondition { operators, parameter, check, subject: Subject::Arguments }
}

const fn values(operators: &'static str, parameter: &'static str, check: Check) -> Precondition {
    Precondition { operators, parameter, check, subject: Subject::Values }
}

const fn gpu(operators: &'static str, parameter: &'static str, check: Check) -> Precondition {
    Precondition { operators, parameter, check, subject: Subject::ValuesOnGpus }
}

const BAGS: &str = "embedding_bag _embedding_bag _embedding_bag_forward_only";
const QUANTIZED_BAGS: &str = "quantized::embedding_bag_byte quantized::embedding_bag_4bit \
    quantized::embedding_bag_byte_rowwise_offsets quantized::embedding_bag_4bit_rowwise_offsets \
    quantized::embedding_bag_2bit_rowwise_offsets";
const RECURRENT: &str = "lstm gru rnn_tanh rnn_relu quantized_lstm quantized_gru";
const COMPRESSED: &str = "sparse_csr_tensor sparse_csc_tensor sparse_bsr_tensor sparse_bsc_tensor \
    sparse_compressed_tensor _sparse_csr_tensor_unsafe _sparse_csc_tensor_unsafe \
    _sparse_bsr_tensor_unsafe _sparse_bsc_tensor_unsafe _sparse_compressed_tensor_unsafe";
const ALONG_DIM: &str =
    "index_select gather scatter scatter_add scatter_reduce index_add index_copy index_reduce";
const SUBSCRIPTS: &str = "index index_put _index_put_impl _unsafe_index _unsafe_index_put";
const LOSSES: &str = "cross_entropy_loss nll_loss nll_loss_nd nll_loss_forward nll_loss2d \
    nll_loss2d_forward multi_margin_loss multilabel_margin_loss multilabel_margin_loss_forward";
const PADS: &str = "pad replication_pad1d replication_pad2d replication_pad3d";
const TRANSPOSED_CONVOLUTIONS: &str =
    "conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution";
const BATCH_NORMS: &str = "native_batch_norm _native_batch_norm_legit _batch_norm_with_update \
    _native_batch_norm_legit_no_training _batch_norm_no_update batch_norm_update_stats";

#[rustfmt::skip]
static TABLE: &[Precondition] = &[
    row("remainder floordiv __round_to_zero_floordiv", "b", arithmetic::integer_division),
    row("divmod", "y", arithmetic::integer_division),
    row("gcd", "b", arithmetic::integer_gcd),
    values("div divide", "rounding_mode", arithmetic::truncating_division),
    row("arange", "step", arithmetic::range_length),
    values("gcd lcm", "other", arithmetic::tensor_gcd),

    values(BAGS, "offsets", lookups::bags),
    row(BAGS, "mode", lookups::mode_and_flat_indices),
    values(QUANTIZED_BAGS, "offsets", lookups::bags),
    values("repeat_interleave", "repeats", assertions::repeats),
    values("segment_reduce", "offsets", lookups::segments),
    values("ctc_loss _ctc_loss", "targets", lookups::ctc_targets),

    gpu("embedding", "indices", assertions::table_rows),
    gpu(BAGS, "indices", assertions::table_rows),
    gpu("embedding_renorm", "indices", assertions::renormalized_rows),
    gpu(ALONG_DIM, "index", assertions::along_dim),
    gpu("index_fill", "index", assertions::along_dim_from_either_end),
    gpu("take put", "index", assertions::flat_from_either_end),
    gpu("take_along_dim", "indices", assertions::flat_unless_along_dim),
    gpu(SUBSCRIPTS, "indices", assertions::subscripts),
    gpu("one_hot", "num_classes", assertions::one_hot_classes),
    gpu(LOSSES, "target", assertions::target_classes),
    gpu("max_unpool2d max_unpool3d", "indices", assertions::unpooled_positions),
    gpu("lu_unpack lu_solve", "LU_pivots", assertions::pivots),
    gpu("linalg_lu_solve", "pivots", assertions::pivots),
    gpu("upsample_linear1d", "scales", assertions::interpolation_scales),
    gpu("upsample_bilinear2d upsample_trilinear3d", "scales_h", assertions::interpolation_scales),
    gpu("masked_scatter", "source", assertions::enough_to_scatter),
    gpu("quantile nanquantile", "q", assertions::quantiles),
    gpu("binary_cross_entropy", "target", assertions::probabilities_and_targets),
    gpu("bernoulli", "self", assertions::chances),
    gpu("poisson", "self", assertions::rates),
    gpu("multinomial", "self", assertions::distributions),

    row(RECURRENT, "hx", recurrent::layers),
    values("_pad_packed_sequence", "batch_sizes", recurrent::packed_sequence),

    values("sparse_coo_tensor _sparse_coo_tensor_unsafe", "indices", sparse::coordinates),
    values(COMPRESSED, "values", sparse::compressed),

    values("linalg_eigvals _linalg_eigvals", "self", linalg::finite_matrix),
    values("linalg_ldl_solve", "pivots", linalg::ldl_pivots),
    row("lu_unpack", "LU_pivots", linalg::one_pivot_for_each_step),
    row("linalg_matrix_power matrix_power", "n", linalg::negatable_power),

    row(BATCH_NORMS, "input", shapes::one_value_for_each_channel),
    row("_scaled_dot_product_flash_attention_for_cpu", "query", shapes::attention),
    row("scaled_dot_product_attention", "enable_gqa", shapes::keys_and_values),
    row("max_pool1d", "kernel_size", shapes::moderate_window),
    row("col2im im2col", "padding", shapes::moderate_image_padding),
    row("combinations", "r", shapes::combination_length),
    row("roll", "shifts", shapes::few_dimensions),
    row("repeat", "repeats", shapes::few_dimensions),
    row("tile", "dims", shapes::few_dimensions),
    row(PADS, "pad", shapes::moderate_padding),
    row(PADS, "padding", shapes::moderate_padding),
    row(TRANSPOSED_CONVOLUTIONS, "stride", shapes::moderate_stride),

    row("sort", "reverse", ordering::strict_when_reversed),
    values("binomial", "count", arithmetic::finite_trials),

    row("replace", "old", text::something_to_find),
    row("count", "substr", text::something_to_find),
    row("split rsplit", "separator", text::something_to_find),
    row("center ljust rjust zfill", "width", text::width),

    row("grad", "outputs", no_gradients),
    row("backward", "retain_graph", no_gradients),
];

/// The rows for one overload. Those for GPUs are left out unless `with_gpus`.
pub(super) fn of(schema: &Schema, with_gpus: bool) -> Vec<&'static Precondition> {
    let applies = |row: &&Precondition| {
        (with_gpus || row.subject != Subject::ValuesOnGpus)
            && is_among(schema, row.operators)
            && schema.parameters().any(|parameter| parameter.name() == row.parameter)
    };
    TABLE.iter().filter(applies).collect()
}

/// Whether an operator needs the elements of its tensors checked on this device. `name` lacks
/// `aten::`, and may go on with its overload, as in `index_put_out`.
pub(crate) fn checks_values_of(name: &str, device: Device) -> bool {
    let applies = |row: &&Precondition| match row.subject {
        Subject::Arguments => false,
        Subject::Values => true,
        Subject::ValuesOnGpus => device.is_cuda(),
    };
    let mut operators = TABLE.iter().filter(applies).flat_map(|row| row.operators.split(' '));
    operators.any(|operator| {
        name.strip_prefix(operator)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.']))
    })
}

impl Precondition {
    pub fn enforce(&self, arguments: &Arguments) -> Result<()> {
        let is_on_gpu = || {
            let mut tensors = arguments.all().filter_map(|argument| argument.as_tensor());
            tensors.any(|tensor| tensor.device().is_cuda())
        };
        if self.subject == Subject::ValuesOnGpus && !is_on_gpu() {
            Ok(())
        } else {
            (self.check)(arguments)
        }
    }
}

/// libtorch would blame a tensor that does not require a gradient, whatever the model asked for.
fn no_gradients(arguments: &Arguments) -> Result<()> {
    require!(
        arguments,
        false,
        "the model computes a gradient, and torchscope runs in inference mode, which records none. \
         Write the derivative out as ordinary operators, or trace it into them with make_fx"
    );
    Ok(())
}

#[cfg(test)]
mod tests;
