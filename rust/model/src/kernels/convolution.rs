//! Two-dimensional convolution on oneDNN or cuDNN, with its residual sum and activation.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use torchscope_memory::Operation;
use torchscope_torch::{DType, IValue, Operator, Primitive, Result, Tensor, Value, bail};

use super::{
    Activation, Fused, Geometry, Layout, Operands, Sum, broadcasts_into, fits_both_layouts, gpu,
    magnitude,
};

pub(crate) static CONVOLUTION: Primitive = Primitive {
    schema: "torchscope::convolution(int kernel, Tensor input, Tensor? addend, int input_layout, \
             int addend_layout) -> Tensor",
    is_pure: true,
    body: |arguments| {
        let call = Call::read(arguments)?;
        let (output, bound) =
            Operation::with_headroom(call.kernel.layer.headroom(), || call.run())?;
        magnitude::record(arguments[0].as_int().unwrap_or_default(), bound);
        Ok(output.into())
    },
};

/// The [`Layout`] of what [`CONVOLUTION`] returns for the same arguments.
pub(crate) static LAYOUT_AFTER_CONVOLUTION: Primitive = Primitive {
    schema: "torchscope::layout_after_convolution(int kernel, Tensor input, Tensor? addend, \
             int input_layout, int addend_layout) -> int",
    is_pure: true,
    body: |arguments| Ok(Call::read(arguments)?.output_layout().into()),
};

/// Below this many multiplications, PyTorch's own kernel is done before oneDNN's has started.
const FEW_PRODUCTS: i64 = 1 << 19;

struct Call {
    kernel: Arc<Fused>,
    geometry: Geometry,
    input: Tensor,
    addend: Option<Tensor>,
    input_layout: Layout,
    addend_layout: Layout,
}

impl Call {
    fn read(arguments: &[&IValue]) -> Result<Self> {
        let Operands { kernel, input, addend } = Operands::read(arguments)?;
        let Some(geometry) = kernel.layer.geometry else {
            bail!(Internal, "a linear layer ran as a convolution")
        };
        let [input_layout, addend_layout] = [arguments[3], arguments[4]].map(Layout::of);
        Ok(Self { kernel, geometry, input, addend, input_layout, addend_layout })
    }

    /// Whether the model has this operand in float32, on the layer's device.
    fn is_float(&self, operand: &Tensor, layout: Layout) -> bool {
        let device = self.kernel.layer.device;
        operand.is_float_on(device) || (is_rounded(operand, layout) && operand.device() == device)
    }

    /// The output's sizes, or `None` if the call is for PyTorch's own operators to run or refuse.
    fn output_sizes(&self) -> Option<[i64; 4]> {
        let input =
            self.input.sizes().ok().filter(|_| self.is_float(&self.input, self.input_layout))?;
        let sizes = self.geometry.output_sizes(input, &self.kernel.layer.sizes)?;
        let Some(addend) = &self.addend else { return Some(sizes) };
        // The first operand of a sum sets its layout, unless that operand is broadcast.
        let layout_is_known = match self.kernel.sum {
            Some(Sum::OtherFirst) => {
                self.addend_layout != Layout::Unchanged && addend.sizes().ok()? == sizes
            }
            _ => addend.is_strided() && broadcasts_into(addend.sizes().ok()?, &sizes),
        };
        layout_is_known.then_some(sizes)
    }

    fn output_layout(&self) -> Layout {
        match self.output_sizes() {
            None => Layout::Unchanged,
            Some(sizes) if self.kernel.copies_output && fits_both_layouts(&sizes) => {
                Layout::Contiguous
            }
            Some(_) if self.kernel.sum == Some(Sum::OtherFirst) => self.addend_layout,
            Some(_) if self.kernel.layer.was_channels_last() => Layout::ChannelsLast,
            Some(_) if self.input_layout != Layout::Unchanged => self.input_layout,
            Some(_) => Layout::dense(self.input.suggests_channels_last()),
        }
    }

    /// Returns the output, and a bound on its magnitude.
    fn run(&self) -> Result<(Tensor, f64)> {
        let (kernel, geometry) = (&*self.kernel, &self.geometry);
        let Some(output_sizes) = self.output_sizes() else {
            return Ok((self.unfused()?, f64::INFINITY));
        };
        let can_fuse_sum = self.addend.as_ref().is_none_or(|other| {
            self.is_float(other, self.addend_layout)
                && other.sizes().is_ok_and(|sizes| sizes == output_sizes)
        });
        let (output, bound) = if kernel.layer.device.is_cuda() {
            let (input, addend) = (&self.input, self.addend.as_ref());
            gpu::Convolution { kernel, geometry, input, addend, can_fuse_sum, output_sizes }
                .run()?
        } else {
            self.run_on_cpu(output_sizes, can_fuse_sum)?
        };
        Ok((output, kernel.activation.map_or(bound, |activation| activation.bound(bound))))
    }

    /// Returns the output, and a bound on its magnitude before the activation.
    fn run_on_cpu(&self, output_sizes: [i64; 4], can_fuse_sum: bool) -> Result<(Tensor, f64)> {
        let (kernel, layer, geometry) = (&*self.kernel, &*self.kernel.layer, &self.geometry);
        let with_pytorch = |input: &Tensor, weight: &Tensor, addend: Option<&Tensor>| {
            kernel.finish(geometry.convolve(input, weight, layer.bias.as_ref())?, addend)
        };

        // Converting on both sides would cost more than the fused kernel saves.
        let keeps_layout =
            kernel.stands_alone.load(Relaxed) && !self.input.suggests_channels_last();
        if keeps_layout && let Some(weight) = layer.weight.if_unpacked() {
            return Ok((with_pytorch(&self.input, &weight, self.addend.as_ref())?, f64::INFINITY));
        }

        let input = self.input.in_layout(true)?;
        let converted = match &self.addend {
            Some(other) if can_fuse_sum && !other.is_channels_last()? => {
                Some(other.in_layout(true)?)
            }
            _ => None,
        };
        let addend = converted.as_ref().or(self.addend.as_ref());
        let bound =
            if can_fuse_sum { magnitude::bound(kernel, &input, addend)? } else { f64::INFINITY };

        let products = output_sizes
            .iter()
            .chain(&layer.sizes[1..])
            .fold(1_i64, |all, &size| all.saturating_mul(size));
        let prefers_onednn = products >= FEW_PRODUCTS || geometry.groups > 1;
        let makes_output = !(can_fuse_sum && addend.is_some_and(is_spare));
        let run = |weight: &Tensor| {
            if !prefers_onednn && !weight.is_mkldnn() {
                with_pytorch(&input, weight, addend)
            } else if can_fuse_sum {
                with_onednn(kernel, geometry, &input, weight, addend, magnitude::is_safe(bound))
            } else {
                kernel.finish(convolve(kernel, geometry, &input, weight, None)?, addend)
            }
        };
        let output = layer.weight.run(layer, input.sizes()?, prefers_onednn, makes_output, run)?;
        Ok((output, bound))
    }

    /// Runs the operators that the kernel replaced, on the operands that they would have had.
    fn unfused(&self) -> Result<Tensor> {
        let input = restore(&self.input, self.input_layout)?;
        let addend = self.addend.as_ref().map(|other| restore(other, self.addend_layout));
        let convolve =
            |weight: &Tensor, bias: Option<&Tensor>| self.geometry.convolve(&input, weight, bias);
        self.kernel.finish(self.kernel.layer.run_unfolded(convolve)?, addend.transpose()?.as_ref())
    }
}

/// Whether another fused convolution has left this operand in bfloat16. Only what follows from such
/// a convolution has a known layout, and the model would have had that in float32 or wider.
fn is_rounded(operand: &Tensor, layout: Layout) -> bool {
    operand.dtype() == DType::BFLOAT16 && layout != Layout::Unchanged
}

/// An operand as PyTorch would have had it.
fn restore(operand: &Tensor, layout: Layout) -> Result<Tensor> {
    let dtype = if is_rounded(operand, layout) { DType::FLOAT32 } else { operand.dtype() };
    layout.restore(operand.in_dtype(dtype)?)
}

/// If only the interpreter's stack and we refer to an addend, the sum can be written over it.
fn is_spare(addend: &Tensor) -> bool {
    addend.is_sole_owner(2)
}

fn convolve(
    kernel: &Fused,
    geometry: &Geometry,
    input: &Tensor,
    weight: &Tensor,
    activation: Option<Activation>,
) -> Result<Tensor> {
    static POINTWISE: Operator = Operator::new("mkldnn::_convolution_pointwise");
    let operands = [input.into(), weight.into(), kernel.layer.bias.as_ref().into()];
    POINTWISE.tensor(
        operands.into_iter().chain(geometry.arguments()).chain(Activation::post_op(activation)?),
    )
}

fn with_onednn(
    kernel: &Fused,
    geometry: &Geometry,
    input: &Tensor,
    weight: &Tensor,
    addend: Option<&Tensor>,
    is_finite: bool,
) -> Result<Tensor> {
    static SUM: Operator = Operator::new("mkldnn::_convolution_pointwise.binary");
    static SUM_IN_PLACE: Operator = Operator::new("mkldnn::_convolution_pointwise_.binary");
    let fused = kernel.activation.filter(|&activation| {
        (is_finite || !activation.hides_nan())
            && (addend.is_none() || activation == Activation::Relu)
    });
    let output = match addend {
        None => convolve(kernel, geometry, input, weight, fused)?,
        Some(other) => {
            let (operator, images) = if is_spare(other) {
                (&SUM_IN_PLACE, [other, input])
            } else {
                (&SUM, [input, other])
            };
            let [name, scalars, algorithm] = Activation::post_op(fused)?;
            let name = if fused.is_some() { name } else { Value::none() };
            let operands = [
                images[0].into(),
                images[1].into(),
                weight.into(),
                kernel.layer.bias.as_ref().into(),
            ];
            let post_ops = ["add".into(), Value::none(), name, scalars, algorithm];
            operator.tensor(operands.into_iter().chain(geometry.arguments()).chain(post_ops))?
        }
    };
    Activation::apply(kernel.activation.filter(|_| fused.is_none()), output)
}
