//! Holds one layout of a weight: PyTorch's, or the one that oneDNN wants for the shapes being seen.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use torchscope_memory::Operation;
use torchscope_torch::{Result, Tensor, runtime};

use crate::footprint::Footprint;

pub(super) struct Weight {
    state: Mutex<State>,
    /// Outside the lock, so that a report does not wait for a change of layout.
    bytes: AtomicUsize,
    /// The least that any layout takes. A packed one may be padded.
    plain_bytes: usize,
}

/// What oneDNN chooses a layout by.
#[derive(PartialEq)]
struct Demand {
    input: Vec<i64>,
    team_size: usize,
}

struct State {
    tensor: Tensor,
    /// `None` while the layout is plain.
    packed_for: Option<Demand>,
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
        let bytes = Footprint::of_tensor(&tensor).bytes();
        Self {
            state: Mutex::new(State { tensor, packed_for: None, streak: 0, patience: 1 }),
            bytes: bytes.into(),
            plain_bytes: bytes,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// The weight, unless it is packed.
    pub fn if_unpacked(&self) -> Option<Tensor> {
        Some(self.state.lock().tensor.clone()).filter(|tensor| !tensor.is_mkldnn())
    }

    /// The weight in PyTorch's layout, as a temporary copy if it is packed.
    pub fn unpacked(&self, packer: &impl Packer) -> Result<Tensor> {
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
        let demand = || Demand { input: input.to_vec(), team_size: runtime::team_size() };
        let mut state = self.state.lock();
        let is_packed = state.packed_for.is_some();
        state.streak = if prefers_packed == is_packed { 0 } else { state.streak + 1 };
        if state.streak >= state.patience {
            self.change(&mut state, packer, prefers_packed.then(demand))?;
        }
        let may_misfit = state.packed_for.as_ref().is_some_and(|met| *met != demand());
        let tensor = state.tensor.clone();
        drop(state);
        if !may_misfit {
            return kernel(&tensor);
        }

        // oneDNN silently reorders a weight that was packed for another demand, far more slowly
        // than it does a plain one. The only sign is that it allocates room for the copy.
        let (output, allocated) = Operation::tally(|| kernel(&tensor));
        let output = output?;
        let expected = if makes_output { output.element_count()? * size_of::<f32>() } else { 0 };
        if allocated.saturating_sub(expected) >= self.plain_bytes {
            let mut state = self.state.lock();
            if state.tensor.identity() == tensor.identity() {
                self.change(&mut state, packer, None)?;
            }
        }
        Ok(output)
    }

    fn change(
        &self,
        state: &mut State,
        packer: &impl Packer,
        pack_for: Option<Demand>,
    ) -> Result<()> {
        // The weight is the model's, whichever scope's call happens to convert it.
        state.tensor = Operation::exempt(|| match &pack_for {
            Some(demand) => packer.pack(&state.tensor, &demand.input),
            None => packer.unpack(&state.tensor),
        })?;
        state.packed_for = pack_for;
        (state.streak, state.patience) = (0, state.patience.saturating_mul(4));
        self.bytes.store(Footprint::of_tensor(&state.tensor).bytes(), Relaxed);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use torchscope_torch::{DType, Device};

    use super::*;

    const PLAIN: i64 = 1000;
    const PADDED: i64 = 1008;

    fn bytes(count: i64) -> Result<Tensor> {
        Tensor::empty(&[count], DType::UINT8, Device::CPU)
    }

    struct Padding;

    impl Packer for Padding {
        fn pack(&self, _: &Tensor, _: &[i64]) -> Result<Tensor> {
            bytes(PADDED)
        }

        fn unpack(&self, _: &Tensor) -> Result<Tensor> {
            bytes(PLAIN)
        }
    }

    /// The weight's size after a call whose kernel allocates `scratch` bytes.
    fn size_after(weight: &Weight, rows: i64, team_size: usize, scratch: i64) -> i64 {
        runtime::enter(team_size);
        let call = || weight.run(&Padding, &[rows], true, false, |_| bytes(scratch));
        Operation::measure(call).0.value.unwrap();
        weight.bytes() as i64
    }

    #[test]
    fn a_weight_that_gets_copied_for_another_shape_or_team_is_unpacked() {
        crate::install().unwrap();
        for (rows, team_size) in [(2, 2), (1, 1)] {
            let weight = Weight::new(bytes(PLAIN).unwrap());
            assert_eq!(size_after(&weight, 1, 2, PLAIN), PADDED);
            assert_eq!(size_after(&weight, rows, team_size, PLAIN - 1), PADDED);
            assert_eq!(size_after(&weight, rows, team_size, PLAIN), PLAIN);
        }
    }
}
