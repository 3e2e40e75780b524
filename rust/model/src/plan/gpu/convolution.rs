//! A 2-D convolution on channels-last memory, with the batch norm after it folded into its weights.
//!
//! cuDNN can also add the bias and a shortcut, and apply ReLU, in one kernel. Some of those kernels turn
//! NaN into 0. So they run only where a bound on the inputs shows that no NaN can arise.

use std::sync::Arc;

use torchscope_graph::{EPILOGUE, Node, POINTWISE, Value as Slot};
use torchscope_torch::{DType, MemoryFormat, Operator, Result, Tensor, Value};

use super::operands::{Copies, MODERATE, has_plain_strides, image};
use crate::plan::call::Call;
use crate::plan::image::Image;
use crate::plan::item::Item;

/// Measuring a bound waits for the GPU, which soon costs more than the fused kernels save.
const MOST_MEASUREMENTS: usize = 8;
/// cuDNN counts elements in 32 bits. PyTorch's own convolution splits a larger batch.
const MOST_ELEMENTS: f64 = i32::MAX as f64;

pub(in crate::plan) struct Convolution {
    input: Slot,
    weight: Tensor,
    bias: Tensor,
    geometry: Geometry,
    /// No output exceeds `gain` times the largest input, plus `offset`.
    gain: f64,
    offset: f64,
    relu: Option<Relu>,
}

struct Geometry {
    stride: [i64; 2],
    padding: [i64; 2],
    dilation: [i64; 2],
    groups: i64,
}

struct Relu {
    /// What is added first.
    shortcut: Option<Slot>,
}

/// The file's own tensors.
struct Parameters {
    weight: Tensor,
    bias: Option<Tensor>,
    norm: Option<Norm>,
}

struct Norm {
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    mean: Tensor,
    variance: Tensor,
    epsilon: f64,
}

impl Convolution {
    /// The node is a convolution, or one with a ReLU after it.
    pub(super) fn of(call: Call, copies: &mut Copies) -> Result<Option<Self>> {
        let (call, relu) = match &call.node.parts[..] {
            [layer, chain] if call.node.operator == EPILOGUE => {
                match Relu::of(call, layer, chain) {
                    Some(relu) => (Call { node: layer, ..call }, Some(relu)),
                    None => return Ok(None),
                }
            }
            _ => (call, None),
        };
        let Some(geometry) = Geometry::of(call) else { return Ok(None) };
        let (Some(input), Some(own)) = (call.node.argument("input"), Parameters::of(call, copies))
        else {
            return Ok(None);
        };
        let dtype = copies.dtype;
        let [weight, bias] = copies.share(own.identity(), || own.folded(dtype))? else {
            return Ok(None);
        };
        let sums =
            weight.f_abs()?.f_sum_dim_intlist(&[1_i64, 2, 3][..], false, tch::Kind::Double)?;
        let largest = Tensor::largest_magnitudes(&[sums.into(), bias.clone()])?;
        let (weight, bias, gain, offset) = (weight.clone(), bias.clone(), largest[0], largest[1]);
        Ok((gain + offset < MODERATE).then_some(Self {
            input,
            weight,
            bias,
            geometry,
            gain,
            offset,
            relu,
        }))
    }

    pub fn run(&self, call: Call) -> Result<Option<Item>> {
        let Some((input, shortcut)) = self.operands(call) else { return Ok(None) };
        let bound = || {
            let added = shortcut.as_ref().map_or(0.0, |shortcut| shortcut.bound());
            // The input itself must be finite, even if every weight is 0.
            self.gain.max(1.0) * input.bound() + self.offset + added
        };
        // On channels-last memory cuDNN may join small groups, which spreads NaN to others.
        let joins_groups = self.geometry.groups > 1 && self.weight.size()[1] > 1;
        let measurements = &call.frame.measurements;
        let measures = (self.relu.is_some() || joins_groups)
            && bound() >= MODERATE
            && measurements.get() < MOST_MEASUREMENTS;
        if measures {
            measurements.update(|count| count + 1);
            Image::measure(
                &[&input].into_iter().chain(&shortcut).map(|own| &**own).collect::<Vec<_>>(),
            )?;
        }
        let is_moderate = bound() < MODERATE;
        if (measures || joins_groups) && !is_moderate {
            return Ok(None);
        }

        let arranged =
            |image: &Image| image.actual.converted(self.weight.dtype(), MemoryFormat::ChannelsLast);
        let (pixels, added) = (arranged(&input)?, shortcut.as_deref().map(arranged).transpose()?);
        let output = match self.relu.is_some() && is_moderate && pixels.device().is_cuda() {
            true => self.in_one_kernel(&pixels, added.as_ref())?,
            false => self.step_by_step(&pixels, added.as_ref())?,
        };
        Ok(Some(Item::Image(Image::new(output, bound()).into())))
    }

    /// The input and the shortcut, if their sizes fit. cuDNN's fused operators check nothing.
    fn operands(&self, call: Call) -> Option<(Arc<Image>, Option<Arc<Image>>)> {
        let read = |slot| image(call, call.frame.get(slot)?, self.weight.device());
        let (input, Geometry { stride, padding, dilation, groups }) =
            (read(self.input)?, &self.geometry);
        let (sizes, filters) = (input.actual.sizes().ok()?, self.weight.sizes().ok()?);
        let side = |axis: usize| {
            let room =
                sizes[axis + 2] + 2 * padding[axis] - dilation[axis] * (filters[axis + 2] - 1);
            (room > 0).then(|| (room - 1) / stride[axis] + 1)
        };
        let result = [sizes[0], filters[0], side(0)?, side(1)?];
        let is_small =
            |sizes: &[i64]| sizes.iter().map(|&size| size as f64).product::<f64>() <= MOST_ELEMENTS;
        let fits = sizes[1] == filters[1] * groups && filters[0] % groups == 0;
        (fits && is_small(sizes) && is_small(&result)).then_some(())?;
        let shortcut = match self.relu.as_ref().and_then(|relu| relu.shortcut) {
            Some(slot) => Some(read(slot).filter(|shortcut| shortcut.actual.size() == result)?),
            None => None,
        };
        Some((input, shortcut))
    }

    fn in_one_kernel(&self, input: &Tensor, shortcut: Option<&Tensor>) -> Result<Tensor> {
        static RELU: Operator = Operator::new("aten::cudnn_convolution_relu");
        static ADD_RELU: Operator = Operator::new("aten::cudnn_convolution_add_relu");
        let Geometry { stride, padding, dilation, groups } = &self.geometry;
        let factors = [input, &self.weight].map(Value::from);
        let sum = shortcut.into_iter().flat_map(|shortcut| [shortcut.into(), 1_i64.into()]);
        let sizes = [stride, padding, dilation].map(|pair| Value::from(&pair[..]));
        let arguments = factors
            .into_iter()
            .chain(sum)
            .chain([(&self.bias).into()])
            .chain(sizes)
            .chain([(*groups).into()]);
        if shortcut.is_some() { &ADD_RELU } else { &RELU }.tensor(arguments)
    }

    fn step_by_step(&self, input: &Tensor, shortcut: Option<&Tensor>) -> Result<Tensor> {
        let Geometry { stride, padding, dilation, groups } = self.geometry;
        let mut output =
            input.f_conv2d(&self.weight, Some(&*self.bias), stride, padding, dilation, groups)?;
        if let Some(shortcut) = shortcut {
            drop(output.f_add_(shortcut)?);
        }
        Ok(if self.relu.is_some() { output.f_relu_()? } else { output }.into())
    }
}

impl Geometry {
    fn of(call: Call) -> Option<Self> {
        let is_plain =
            matches!(call.node.operator.as_str(), "_convolution" | "conv2d" | "convolution")
                && call.optional("transposed", Call::flag)? != Some(true)
                && ["cudnn_enabled", "allow_tf32"]
                    .iter()
                    .all(|name| call.flag(name) != Some(false))
                && !call.has("pad");
        let pair = |name, least| {
            let pair = match call.ints(name)?[..] {
                [both] => [both; 2],
                [height, width] => [height, width],
                _ => return None,
            };
            pair.iter().all(|size| (least..1 << 16).contains(size)).then_some(pair)
        };
        is_plain.then_some(Self {
            stride: pair("stride", 1)?,
            padding: pair("padding", 0)?,
            dilation: pair("dilation", 1)?,
            groups: call.int("groups").filter(|groups| (1..1 << 24).contains(groups))?,
        })
    }
}

impl Relu {
    /// Recognises `relu(layer)` and `relu(layer + shortcut)`.
    fn of(call: Call, layer: &Node, chain: &Node) -> Option<Self> {
        let nodes =
            if chain.operator == POINTWISE { &chain.parts } else { std::slice::from_ref(chain) };
        match nodes {
            [relu] if relu.function() == "relu" => Some(Self { shortcut: None }),
            [sum, relu] if sum.function() == "add" && relu.function() == "relu" => {
                let is_unscaled = Call { node: sum, ..call }.number("alpha")? == 1.0;
                let terms = [sum.argument("self")?, sum.argument("other")?];
                let shortcut = terms.into_iter().find(|&term| Some(term) != layer.output())?;
                is_unscaled.then_some(Self { shortcut: Some(shortcut) })
            }
            _ => None,
        }
    }
}

impl Parameters {
    fn of(call: Call, copies: &Copies) -> Option<Self> {
        let weight = copies
            .constant(call, "weight")
            .filter(|own| own.dim() == 4 && has_plain_strides(own))?;
        let vector = |call: &Call, name: &str| {
            let fits =
                |own: &Tensor| own.size() == weight.size()[..1] && own.device() == weight.device();
            copies.constant(*call, name).filter(fits)
        };
        let norm = match call.has("norm_eps") {
            true => Some(Norm {
                weight: call.optional("norm_weight", vector)?,
                bias: call.optional("norm_bias", vector)?,
                mean: vector(&call, "norm_running_mean")?,
                variance: vector(&call, "norm_running_var")?,
                epsilon: call.number("norm_eps").filter(|&epsilon| epsilon > 0.0)?,
            }),
            false => None,
        };
        Some(Self { bias: call.optional("bias", vector)?, weight, norm })
    }

    fn identity(&self) -> Vec<usize> {
        let of = |tensor: Option<&Tensor>| tensor.map_or(0, Tensor::identity);
        let norm = self.norm.iter().flat_map(|norm| {
            let vectors =
                [norm.weight.as_ref(), norm.bias.as_ref(), Some(&norm.mean), Some(&norm.variance)];
            vectors.map(of).into_iter().chain([norm.epsilon.to_bits() as usize])
        });
        [self.weight.identity(), of(self.bias.as_ref())].into_iter().chain(norm).collect()
    }

    /// The weight and the bias of one convolution that does it all.
    fn folded(&self, dtype: DType) -> Result<Vec<Tensor>> {
        let zeros = || {
            tch::Tensor::f_zeros(self.weight.size()[0], (tch::Kind::Float, (*self.weight).device()))
        };
        let mut bias = self.bias.as_ref().map_or_else(zeros, |bias| Ok(bias.shallow_clone()))?;
        let mut weight = self.weight.shallow_clone();
        if let Some(Norm { weight: gain, bias: shift, mean, variance, epsilon }) = &self.norm {
            // The norm itself scales each filter, which it takes for a channel, and shifts the bias.
            let norm = |input: &tch::Tensor, shift: Option<&tch::Tensor>, mean: &tch::Tensor| {
                let (input, variance) = (input.f_unsqueeze(0)?, Some(&**variance));
                input
                    .f_batch_norm(
                        gain.as_deref(),
                        shift,
                        Some(mean),
                        variance,
                        false,
                        0.0,
                        *epsilon,
                        false,
                    )?
                    .f_squeeze_dim(0)
            };
            (weight, bias) =
                (norm(&weight, None, &mean.f_zeros_like()?)?, norm(&bias, shift.as_deref(), mean)?);
        }
        Ok(vec![
            Tensor::from(weight).copied_as(dtype, MemoryFormat::ChannelsLast)?,
            Tensor::from(bias).copied_as(dtype, MemoryFormat::RowMajor)?,
        ])
    }
}
