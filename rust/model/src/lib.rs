//! One interface over three formats: TorchScript, `torch.export` archives and AOTInductor packages.
//!
//! It loads a model, guards its operators, optimises its graph and runs its methods. It knows nothing
//! of handles, scopes or which thread runs a call.

mod compute_library;
pub mod cuda;
mod export;
pub mod footprint;
mod guards;
mod history;
mod model;
pub mod overhead;
mod package;
mod passes;
mod plan;
mod scalar;
mod structure;
mod vision;

use once_cell::sync::OnceCell;
use torchscope_torch::{Result, runtime};

pub use history::{
    Cost, Estimate, History, InputSize, Load, Sample, Sharing, TINY_BYTES, TINY_TIME,
};
pub use model::{
    Guarded, Method, Model, ModelOptions, Origin, StateGuard, StateLock, Ticket, Writes,
    load_operators,
};
pub use plan::profile;
pub use torchscope_kernels::Precision;

/// Gives libtorch our allocator, guards and operators. Only the first call has an effect.
pub fn install() -> Result<()> {
    static INSTALLED: OnceCell<()> = OnceCell::new();
    INSTALLED.get_or_try_init(|| {
        runtime::install(overhead::release_dead);
        compute_library::install()?;
        guards::install()?;
        passes::install(&[&export::PRIMITIVES[..], &vision::PRIMITIVES].concat())
    })?;
    Ok(())
}
