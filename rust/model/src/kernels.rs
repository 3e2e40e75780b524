//! The operators that the passes put into graphs.
//!
//! Each checks at run time that its fast kernel applies. If not, it runs the operators that it
//! replaced, so odd inputs get PyTorch's own results and errors.

mod activation;
mod attention;
mod convolution;
mod fold;
mod geometry;
mod gpu;
mod layer;
mod layout;
mod linear;
mod magnitude;
mod packing;
mod padding;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use once_cell::sync::Lazy;
use parking_lot::RwLock;
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

pub(crate) use activation::Activation;
pub(crate) use attention::ATTENTION;
pub(crate) use convolution::{CONVOLUTION, LAYOUT_AFTER_CONVOLUTION};
pub(crate) use fold::Norm;
pub(crate) use geometry::Geometry;
pub use layer::Precision;
pub(crate) use layer::{Layer, Parameters};
pub(crate) use layout::{Layout, broadcasts_into, fits_both_layouts};
pub(crate) use linear::LINEAR;
pub(crate) use magnitude::{Sources, begin_call};

use torchscope_torch::{Device, IValue, Result, Tensor, bail};

/// A layer at one place in a graph, with what follows it there.
pub(crate) struct Fused {
    pub layer: Arc<Layer>,
    pub sum: Option<Sum>,
    pub activation: Option<Activation>,
    /// Whether PyTorch would make a new tensor for the norm, the sum or the activation.
    pub copies_output: bool,
    pub sources: Sources,
    /// A convolution whose neighbours on both sides want PyTorch's layout. The layout pass sets it.
    pub stands_alone: AtomicBool,
    /// A convolution whose output only other fused ones read, so that it may stay in bfloat16. The
    /// layout pass sets it.
    pub feeds_only_convolutions: AtomicBool,
}

/// How the graph wrote the sum of a layer's output `y` and another tensor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sum {
    /// `y += other`
    InPlace,
    /// `y + other`
    OtherSecond,
    /// `other + y`
    OtherFirst,
}

impl Fused {
    /// Finishes a layer's own output with PyTorch's operators.
    fn finish(&self, mut output: Tensor, addend: Option<&Tensor>) -> Result<Tensor> {
        if let Some(other) = addend {
            let fits = output.is_contiguous_on_cpu() && is_contiguous_float(other, output.sizes()?);
            output = match self.sum {
                Some(Sum::OtherFirst) if !fits => other.f_add(&output),
                Some(Sum::OtherSecond) if !fits => output.f_add(other),
                _ => output.f_add_(other),
            }?
            .into();
        }
        Activation::apply(self.activation, output)
    }
}

pub(crate) fn is_float_vector(tensor: &Tensor, len: i64, device: Device) -> bool {
    tensor.is_float_on(device)
        && tensor.is_row_major()
        && tensor.sizes().is_ok_and(|own| own == [len])
}

fn is_contiguous_float(tensor: &Tensor, sizes: &[i64]) -> bool {
    tensor.is_cpu_float()
        && tensor.is_contiguous_on_cpu()
        && tensor.sizes().is_ok_and(|own| own == sizes)
}

/// A graph can hold only constants, so it names its kernels by their keys here.
static KERNELS: Lazy<RwLock<SlotMap<DefaultKey, Arc<Fused>>>> = Lazy::new(RwLock::default);

/// Keeps a kernel reachable from graphs.
pub(crate) struct Registration(DefaultKey);

impl Registration {
    pub fn new(kernel: Fused) -> Self {
        Self(KERNELS.write().insert(Arc::new(kernel)))
    }

    pub fn id(&self) -> i64 {
        self.0.data().as_ffi().cast_signed()
    }

    pub fn may_use_onednn(&self) -> bool {
        KERNELS.read()[self.0].layer.may_use_onednn()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Freed after the lock is released, as the weights may go with it.
        let _kernel = KERNELS.write().remove(self.0);
    }
}

pub(crate) fn find(id: Option<&IValue>) -> Result<Arc<Fused>> {
    let key = id.and_then(IValue::as_int).map(|id| KeyData::from_ffi(id.cast_unsigned()).into());
    match key.and_then(|key| KERNELS.read().get(key).cloned()) {
        Some(kernel) => Ok(kernel),
        None => bail!(Internal, "the graph names a kernel that is gone"),
    }
}

/// The first three arguments of a layer's primitive.
struct Operands {
    kernel: Arc<Fused>,
    input: Tensor,
    addend: Option<Tensor>,
}

impl Operands {
    fn read(arguments: &[&IValue]) -> Result<Self> {
        let Some(input) = arguments[1].as_tensor() else {
            bail!(Execution, "the input is an undefined tensor")
        };
        Ok(Self { kernel: find(Some(arguments[0]))?, input, addend: arguments[2].as_tensor() })
    }
}
