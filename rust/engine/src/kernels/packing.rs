//! Holds one layout of a weight: PyTorch's, or the one that oneDNN wants for the shapes being seen.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use torchscope_memory::Operation;

use crate::Result;
use crate::footprint::Footprint;
use crate::torch::Tensor;

pub(super) struct Weight {
    state: Mutex<State>,
    /// Outside the lock, so that a report does not wait for a change of layout.
    bytes: AtomicUsize,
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
        let bytes = Footprint::of_tensor(&tensor).bytes().into();
        Self {
            state: Mutex::new(State { tensor, fits: Vec::new(), streak: 0, patience: 1 }),
            bytes,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// The weight, unless it is packed.
    pub fn if_plain(&self) -> Option<Tensor> {
        Some(self.state.lock().tensor.clone()).filter(|tensor| !tensor.is_mkldnn())
    }

    /// The weight in PyTorch's layout, as a temporary copy if it is packed.
    pub fn plain(&self, packer: &impl Packer) -> Result<Tensor> {
        let tensor = self.state.lock().tensor.clone();
        if tensor.is_mkldnn() { packer.unpack(&tensor) } else { Ok(tensor) }
    }

    /// Runs `kernel`, which takes either layout, on an input of this shape.
    pub fn run(
        &self,
        packer: &impl Packer,
        input: &[i64],
        prefers_packed: bool,
        makes_output: bool,
        kernel: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        const REMEMBERED_SHAPES: usize = 16;
        let mut state = self.state.lock();
        let is_packed = !state.fits.is_empty();
        state.streak = if prefers_packed == is_packed { 0 } else { state.streak + 1 };
        if state.streak >= state.patience {
            self.change(&mut state, packer, prefers_packed.then_some(input))?;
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
        let expected = if makes_output { output.element_count()? * size_of::<f32>() } else { 0 };
        let was_reordered = allocated.saturating_sub(expected) >= self.bytes();
        let mut state = self.state.lock();
        if state.tensor.identity() == tensor.identity() {
            if was_reordered {
                self.change(&mut state, packer, None)?;
            } else if state.fits.len() < REMEMBERED_SHAPES {
                state.fits.push(input.to_vec());
            }
        }
        Ok(output)
    }

    fn change(
        &self,
        state: &mut State,
        packer: &impl Packer,
        pack_for: Option<&[i64]>,
    ) -> Result<()> {
        // The weight is the model's, whichever scope's call happens to convert it.
        state.tensor = Operation::exempt(|| match pack_for {
            Some(input) => packer.pack(&state.tensor, input),
            None => packer.unpack(&state.tensor),
        })?;
        state.fits = pack_for.into_iter().map(<[i64]>::to_vec).collect();
        (state.streak, state.patience) = (0, state.patience.saturating_mul(4));
        self.bytes.store(Footprint::of_tensor(&state.tensor).bytes(), Relaxed);
        Ok(())
    }
}
