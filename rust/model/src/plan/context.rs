//! Chooses the instruction set that kernels run with.

use once_cell::sync::Lazy;
use torchscope_kernels::{Context, InstructionSet};

/// `None` on a processor for which there are no kernels.
pub(crate) fn context(threads: usize) -> Option<Context> {
    // libtorch's own setting caps ours too.
    static CHOSEN: Lazy<Option<InstructionSet>> = Lazy::new(|| {
        let wanted = std::env::var("ATEN_CPU_CAPABILITY").unwrap_or_default();
        let named = InstructionSet::available().find(|set| set.name() == wanted);
        named.or_else(|| InstructionSet::available().next())
    });
    CHOSEN.map(|set| Context::new(set, threads))
}
