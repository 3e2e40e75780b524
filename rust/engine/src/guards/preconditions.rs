//! What libtorch's operators assume and do not check.
//!
//! Without its row, each of these would read or write out of bounds, trap the processor, or never
//! return. Python checks some of them before it calls the operator, but a trace drops those checks.
//! The sweep in `tests/fuzz` finds the rows.

use super::{
    Check, arithmetic, is_among, linalg, lookups, ordering, recurrent, require, shapes, sparse,
    text,
};
use crate::Result;
use crate::torch::{Arguments, Schema};

struct Precondition {
    /// As [`is_among`] takes them.
    operators: &'static str,
    /// Only the overloads that have a parameter of this name are checked.
    parameter: &'static str,
    check: Check,
}

const fn row(operators: &'static str, parameter: &'static str, check: Check) -> Precondition {
    Precondition { operators, parameter, check }
}

const BAGS: &str = "embedding_bag _embedding_bag _embedding_bag_forward_only";
const QUANTIZED_BAGS: &str = "quantized::embedding_bag_byte quantized::embedding_bag_4bit \
    quantized::embedding_bag_byte_rowwise_offsets quantized::embedding_bag_4bit_rowwise_offsets \
    quantized::embedding_bag_2bit_rowwise_offsets";
const RECURRENT: &str = "lstm gru rnn_tanh rnn_relu quantized_lstm quantized_gru";
const COMPRESSED: &str = "sparse_csr_tensor sparse_csc_tensor sparse_bsr_tensor sparse_bsc_tensor \
    sparse_compressed_tensor _sparse_csr_tensor_unsafe _sparse_csc_tensor_unsafe \
    _sparse_bsr_tensor_unsafe _sparse_bsc_tensor_unsafe _sparse_compressed_tensor_unsafe";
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
    row("div divide", "rounding_mode", arithmetic::truncating_division),
    row("arange", "step", arithmetic::range_length),
    row("gcd lcm", "other", arithmetic::tensor_gcd),

    row("embedding", "indices", lookups::rows_on_a_gpu),
    row(BAGS, "indices", lookups::rows_on_a_gpu),
    row("index_select gather", "index", lookups::slices_on_a_gpu),
    row(BAGS, "offsets", lookups::bags),
    row(BAGS, "mode", lookups::flat_indices),
    row(QUANTIZED_BAGS, "offsets", lookups::quantized_bags),
    row("segment_reduce", "offsets", lookups::segments),
    row("ctc_loss _ctc_loss", "targets", lookups::ctc_targets),

    row(RECURRENT, "hx", recurrent::layers),
    row("_pad_packed_sequence", "batch_sizes", recurrent::packed_sequence),

    row("sparse_coo_tensor _sparse_coo_tensor_unsafe", "indices", sparse::coordinates),
    row(COMPRESSED, "values", sparse::compressed),

    row("linalg_eigvals _linalg_eigvals", "self", linalg::finite_matrix),
    row("linalg_ldl_solve", "pivots", linalg::ldl_pivots),
    row("linalg_matrix_power matrix_power", "n", linalg::negatable_power),

    row(BATCH_NORMS, "input", shapes::one_value_for_each_channel),
    row("_scaled_dot_product_flash_attention_for_cpu", "query", shapes::attention),
    row("combinations", "r", shapes::combination_length),
    row("roll", "shifts", shapes::few_dimensions),
    row("repeat", "repeats", shapes::few_dimensions),
    row("tile", "dims", shapes::few_dimensions),
    row(PADS, "pad", shapes::moderate_padding),
    row(PADS, "padding", shapes::moderate_padding),
    row(TRANSPOSED_CONVOLUTIONS, "stride", shapes::moderate_stride),

    row("sort", "reverse", ordering::strict_when_reversed),
    row("binomial", "count", arithmetic::finite_trials),

    row("replace", "old", text::something_to_find),
    row("count", "substr", text::something_to_find),
    row("split rsplit", "separator", text::something_to_find),
    row("center ljust rjust zfill", "width", text::width),

    row("grad", "outputs", no_gradients),
    row("backward", "retain_graph", no_gradients),
];

pub(super) fn of(schema: &Schema) -> Vec<Check> {
    let applies = |row: &&Precondition| {
        is_among(schema, row.operators)
            && schema.parameters().any(|parameter| parameter.name() == row.parameter)
    };
    TABLE.iter().filter(applies).map(|row| row.check).collect()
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
