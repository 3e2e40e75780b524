//! Norms, and softmax.

use torchscope_kernels::{self as kernels, Dims, Floats, GroupNorm, LayerNorm, Underflow};

use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::Layout;

/// The names of a batch norm's arguments.
pub(super) struct BatchNorm {
    pub vectors: [&'static str; 4],
    pub epsilon: &'static str,
}

impl BatchNorm {
    pub const OWN: Self =
        Self { vectors: ["weight", "bias", "running_mean", "running_var"], epsilon: "eps" };
    /// In a convolution that has taken the norm after it.
    pub const FOLDED: Self = Self {
        vectors: ["norm_weight", "norm_bias", "norm_running_mean", "norm_running_var"],
        epsilon: "norm_eps",
    };

    pub fn is_in(&self, call: Call) -> bool {
        call.has(self.epsilon)
    }

    /// Two rows: what to multiply each channel by, and what to add then. `bias` comes before the norm.
    ///
    /// They are kept apart from a layer's weights, so that those stay as the file had them.
    pub fn scale_and_shift(
        &self,
        call: Call,
        channels: usize,
        bias: Option<Floats>,
    ) -> Option<Array> {
        let [weight, own_bias, mean, variance] =
            self.vectors.map(|name| call.parameter(name, &[channels]));
        let norm = kernels::BatchNorm {
            earlier_bias: bias,
            mean: mean??,
            variance: variance??,
            epsilon: epsilon(call, self.epsilon)?,
            weight: weight?,
            bias: own_bias?,
        };
        let layout = Layout::row_major(&[2, channels]);
        Array::compute(&layout, layout.clone(), |data| {
            norm.scale_and_shift(call.context(), data);
            Ok(())
        })
    }
}

fn epsilon(call: Call, name: &str) -> Option<f32> {
    Some(call.number(name)? as f32).filter(|epsilon| epsilon.is_normal() && *epsilon > 0.0)
}

pub(super) fn layer_norm(call: Call) -> Option<Item> {
    let (input, subtracts_mean) = (call.array("input")?, call.node.operator == "layer_norm");
    let own: Dims = match call.has("normalized_shape") {
        true => call.ints("normalized_shape")?.iter().map(|&size| size as usize).collect(),
        false => [*input.sizes().last()?].into(),
    };
    // An RMS norm's result follows the layout of its input.
    let is_known = subtracts_mean || input.nominal().is_plainly_row_major();
    (!own.is_empty() && input.sizes().ends_with(&own) && is_known).then_some(())?;
    let (weight, bias) = (call.parameter("weight", &own)?, call.parameter("bias", &own)?);
    let epsilon = if call.lacks("eps") { f32::EPSILON } else { epsilon(call, "eps")? };
    let (rows, layout) = (input.row_major(call.context())?, Layout::row_major(input.sizes()));
    let columns = own.iter().product();
    let norm = LayerNorm { input: rows.floats(), columns, weight, bias, epsilon, subtracts_mean };
    Array::compute(&layout, layout.clone(), |data| norm.run(call.context(), data)).map(Item::Array)
}

pub(super) fn group_norm(call: Call) -> Option<Item> {
    let input = call.array("input").filter(|input| input.rank() >= 3)?;
    let (sizes, is_instance_norm) = (input.sizes(), call.node.operator == "instance_norm");
    let (batch, channels, pixels) = (sizes[0], sizes[1], sizes[2..].iter().product());
    let groups = match is_instance_norm {
        true => (call.flag("use_input_stats")?
            && call.lacks("running_mean")
            && call.lacks("running_var"))
        .then_some(channels)?,
        false => call.count("num_groups").filter(|&groups| channels.is_multiple_of(groups))?,
    };
    let (weight, bias) =
        (call.parameter("weight", &[channels])?, call.parameter("bias", &[channels])?);
    let (epsilon, is_channels_last) = (epsilon(call, "eps")?, input.actual().is_channels_last());
    let actual = Layout::in_format(sizes, is_channels_last);
    let dense = input.arranged(call.context(), &actual)?;
    let norm = GroupNorm {
        input: dense.floats(),
        batch,
        channels,
        pixels,
        is_channels_last,
        groups,
        weight,
        bias,
        epsilon,
    };
    let nominal =
        Layout::in_format(sizes, !is_instance_norm && input.nominal().suggests_channels_last());
    Array::compute(&actual, nominal, |data| norm.run(call.context(), data)).map(Item::Array)
}

pub(super) fn softmax(call: Call) -> Option<Item> {
    softmax_with(call, Underflow::Gradual).map(Item::Array)
}

pub(super) fn softmax_with(call: Call, underflow: Underflow) -> Option<Array> {
    let input = call.array("self").filter(|_| call.lacks("dtype"))?;
    let (sizes, axis) = (input.sizes(), input.actual().axis(call.int("dim")?)?);
    // Across rows, libtorch's kernel spares the transposition.
    (axis == input.rank() - 1 || input.actual().strides[axis] == 1).then_some(())?;
    let others = input.actual().order().into_iter().filter(|&other| other != axis);
    let actual = Layout::in_order(sizes, &others.chain([axis]).collect::<Dims>());
    let rows = input.arranged(call.context(), &actual)?;
    let fill = |data: &mut [f32]| {
        kernels::softmax(call.context(), rows.floats(), sizes[axis], underflow, data)
    };
    Array::compute(&actual, Layout::row_major(sizes), fill)
}
