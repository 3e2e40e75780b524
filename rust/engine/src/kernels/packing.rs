//! Holds one layout of a weight: PyTorch's, or the one that oneDNN wants for the shapes being seen.

use parking_lot::Mutex;
use torchscope_memory::Operation;

use crate::Result;
use crate::footprint::packed_bytes;
use crate::torch::Tensor;

pub(super) struct Weight {
    state: Mutex<State>,
}

struct State {
    tensor: Tensor,
    /// Input shapes that the packed layout is known to fit. Empty while the layout is plain.
    fits: Vec<Vec<i64>>,
    /// Calls in a row that would have liked the other layout.
    streak: u32,
    /// The streak that it takes to change. It grows with each change, so changes die out.
    patience: u32,
}

/// How a layer changes its weight's layout.
pub(super) trait Packer {
    fn pack(&self, plain: &Tensor, input: &[i64]) -> Result<Tensor>;
    fn unpack(&self, packed: &Tensor) -> Result<Tensor>;
}

impl Weight {
    pub fn new(tensor: Tensor) -> Self {
        Self { state: Mutex::new(State { tensor, fits: Vec::new(), streak: 0, patience: 1 }) }
    }

    pub fn current(&self) -> Tensor {
        self.state.lock().tensor.clone()
    }

    /// The weight in PyTorch's layout, as a temporary copy if it is packed.
    pub fn plain(&self, packer: &impl Packer) -> Result<Tensor> {
        let tensor = self.current();
        if tensor.is_mkldnn() { packer.unpack(&tensor) } else { Ok(tensor) }
    }

    /// Runs `kernel`, which takes either layout and returns a new tensor, on an input of this shape.
    pub fn run(
        &self,
        packer: &impl Packer,
        input: &[i64],
        prefers_packed: bool,
        kernel: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        const REMEMBERED_SHAPES: usize = 16;
        let mut state = self.state.lock();
        let is_packed = !state.fits.is_empty();
        state.streak = if prefers_packed == is_packed { 0 } else { state.streak + 1 };
        if state.streak >= state.patience {
            state.change(packer, prefers_packed.then_some(input))?;
        }
        let is_untried = !state.fits.is_empty() && !state.fits.iter().any(|shape| shape == input);
        let tensor = state.tensor.clone();
        drop(state);
        if !is_untried {
            return kernel(&tensor);
        }

        // oneDNN silently reorders a weight that was packed for another shape, far more slowly than
        // it does a plain one. The only sign is that it allocates room for the copy.
        let (output, allocated) = Operation::tally(|| kernel(&tensor));
        let output = output?;
        let expected = output.element_count()? * size_of::<f32>();
        let was_reordered = allocated.saturating_sub(expected) >= packed_bytes(&tensor);
        let mut state = self.state.lock();
        if state.tensor.identity() == tensor.identity() {
            if was_reordered {
                state.change(packer, None)?;
            } else if state.fits.len() < REMEMBERED_SHAPES {
                state.fits.push(input.to_vec());
            }
        }
        Ok(output)
    }
}

impl State {
    fn change(&mut self, packer: &impl Packer, pack_for: Option<&[i64]>) -> Result<()> {
        // The weight is the model's, whichever scope's call happens to convert it.
        self.tensor = Operation::exempt(|| match pack_for {
            Some(input) => packer.pack(&self.tensor, input),
            None => packer.unpack(&self.tensor),
        })?;
        self.fits = pack_for.into_iter().map(<[i64]>::to_vec).collect();
        (self.streak, self.patience) = (0, self.patience.saturating_mul(4));
        Ok(())
    }
}
