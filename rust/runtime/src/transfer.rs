//! Makes tensors, and moves their elements to and from memory that Java owns.

use std::ops::Range;

use torchscope_memory::{Operation, PinnedUse};
use torchscope_model::cuda;
use torchscope_torch::{DType, Device, Error, Memory, Result, Tensor, bail};

use crate::leaves::Leaf;
use crate::scope::{Handle, Scope};
use crate::{holding, refusal};

/// Elements that need gathering or converting pass through a tensor of at most this many, so that
/// no second copy of a large tensor ever exists.
const STAGE_ELEMENTS: usize = 1 << 18;
/// The same for a tensor on a GPU, where each piece costs a round trip.
const GPU_STAGE_ELEMENTS: usize = 1 << 20;
/// Bounds the recursion in [`Transfer::visit`]. libtorch's own kernels stop at the same rank.
const MAX_RANK: usize = 64;

/// Java's side of a transfer.
pub trait Host {
    type Error: From<Error>;

    /// What the host's data is made of.
    fn dtype(&self) -> DType;

    fn direction(&self) -> Direction;

    /// Copies between `memory` and the host's data from `offset` bytes on.
    fn copy(&mut self, memory: Memory, offset: usize) -> Result<(), Self::Error>;
}

/// Allocates a tensor for `scope`, which adopts it once `fill` has succeeded.
fn create<E: From<Error>>(
    scope: Handle,
    allocate: impl FnOnce() -> Result<Tensor>,
    fill: impl FnOnce(&mut Tensor) -> Result<(), E>,
) -> Result<Handle, E> {
    let scope = Scope::of(scope)?;
    let mut tensor = scope.allocate(allocate)?;
    fill(&mut tensor)?;
    tensor.storage().inspect(|storage| storage.forbid_resizing());
    Ok(holding::adopt(&scope, [(0, Leaf::Tensor(tensor))])?)
}

pub fn create_from<H: Host>(
    scope: Handle,
    sizes: &[i64],
    dtype: DType,
    source: &mut H,
) -> Result<Handle, H::Error> {
    create(
        scope,
        || cuda::empty_for_transfer(sizes, dtype, PinnedUse::Tensor),
        |tensor| copy(tensor, 0..tensor.element_count()?, source),
    )
}

pub fn zeros(scope: Handle, sizes: &[i64], dtype: DType) -> Result<Handle> {
    create(
        scope,
        || Tensor::empty(sizes, dtype, Device::CPU),
        |tensor| Ok(tensor.f_zero_().map(drop)?),
    )
}

/// Gives `scope` a tensor that was made elsewhere.
pub fn adopt(scope: Handle, tensor: Tensor) -> Result<Handle> {
    holding::adopt(&Scope::of(scope)?, [(0, Leaf::Tensor(tensor))])
}

/// Gives `scope` the same values in another dtype or place, or the same tensor if nothing changes.
pub fn convert(scope: Handle, tensor: Tensor, dtype: DType, device: Device) -> Result<Handle> {
    // Java has no code for the rarest dtypes, and can only ask for them to stay as they are.
    let dtype = if dtype.0 < 0 { tensor.dtype() } else { dtype };
    if (tensor.dtype(), tensor.device()) == (dtype, device) {
        return adopt(scope, tensor);
    }
    require_strided(&tensor)?;
    create(scope, || cuda::copy_to(&tensor, dtype, device), |_| Ok(()))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToHost,
    FromHost,
}

/// Copies the `elements` of `tensor`, counted in logical order.
pub fn copy<H: Host>(
    tensor: &Tensor,
    elements: Range<usize>,
    host: &mut H,
) -> Result<(), H::Error> {
    require_strided(tensor)?;
    check_range(tensor, &elements)?;
    Transfer { dtype: host.dtype(), direction: host.direction(), host, done: 0 }
        .visit(tensor, elements)
}

fn check_range(tensor: &Tensor, elements: &Range<usize>) -> Result<()> {
    let count = tensor.element_count()?;
    if elements.end > count {
        bail!(
            Argument,
            "Elements {} to {} are outside a tensor of {count}.",
            elements.start,
            elements.end
        );
    }
    if tensor.sizes()?.len() > MAX_RANK {
        bail!(Argument, "A tensor of more than {MAX_RANK} dimensions cannot be copied.");
    }
    Ok(())
}

fn require_strided(tensor: &Tensor) -> Result<()> {
    if !tensor.is_strided() {
        bail!(
            State,
            "This tensor is sparse, nested, quantized or without data, so it can only be passed to a \
             model. Have the model return to_dense(), to_padded_tensor() or dequantize() of it."
        );
    }
    Ok(())
}

struct Transfer<'h, H> {
    dtype: DType,
    direction: Direction,
    host: &'h mut H,
    /// Bytes copied so far.
    done: usize,
}

impl<H: Host> Transfer<'_, H> {
    fn visit(&mut self, tensor: &Tensor, elements: Range<usize>) -> Result<(), H::Error> {
        if elements.is_empty() {
            return Ok(());
        }
        if tensor.is_contiguous_on_cpu() && tensor.dtype() == self.dtype {
            return self.exchange(tensor, elements);
        }
        let count = tensor.element_count()?;
        let most = if tensor.device().is_cuda() { GPU_STAGE_ELEMENTS } else { STAGE_ELEMENTS };
        if elements.len() == count && count <= most {
            return self.stage(tensor);
        }
        // Too large, or wanted in part: go by groups of whole rows, and into rows that are cut.
        let row = count / tensor.sizes()?[0] as usize;
        let mut next = elements.start;
        while next < elements.end {
            let (index, within, left) = (next / row, next % row, elements.end - next);
            let whole_rows = if within == 0 { left.min(most) / row } else { 0 };
            let (part, range) = match whole_rows {
                0 => (tensor.f_select(0, index as i64), within..row.min(within + left)),
                rows => (tensor.f_narrow(0, index as i64, rows as i64), 0..rows * row),
            };
            next += range.len();
            self.visit(&part.map_err(Error::from)?.into(), range)?;
        }
        Ok(())
    }

    fn stage(&mut self, tensor: &Tensor) -> Result<(), H::Error> {
        let allocate = || cuda::empty_for_transfer(tensor.sizes()?, self.dtype, PinnedUse::Staging);
        let mut stage = refusal::conclude(Operation::measure(allocate).0, &"Copying a tensor")?;
        if self.direction == Direction::ToHost {
            cuda::copy(&mut stage, tensor)?;
        }
        self.exchange(&stage, 0..stage.element_count()?)?;
        if self.direction == Direction::FromHost {
            cuda::copy(&mut tensor.clone(), &stage)?;
        }
        Ok(())
    }

    fn exchange(&mut self, tensor: &Tensor, elements: Range<usize>) -> Result<(), H::Error> {
        let size = self.dtype.size()?;
        let memory = tensor.memory(elements.start * size..elements.end * size)?;
        self.host.copy(memory, self.done)?;
        self.done += elements.len() * size;
        if self.direction == Direction::FromHost && self.dtype == DType::BOOL {
            memory.normalize_bools();
        }
        Ok(())
    }
}
