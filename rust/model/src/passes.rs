//! Turns a module's methods into the graphs that run.
//!
//! Every model gets the guards. The rest is `Optimization.AUTO`, and each of those passes leaves a
//! graph alone where it cannot tell that the result, its aliases and its layout stay the same.

mod attention;
pub(crate) mod bools;
mod checkpoints;
mod counting;
mod devices;
mod effects;
mod freeze;
mod fresh;
mod fuse;
mod hooks;
mod layout;
mod nesting;
mod patterns;
mod scalars;
mod state_aliases;
mod weights;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use torchscope_torch::{
    Device, Function, Graph, Module, Primitive, RETYPE, Result, Value, gpu, intercept_operators,
    register_primitives,
};

use crate::cuda;
use crate::footprint::Footprint;
use crate::kernels::{self, Layer, Precision, Registration};
pub(crate) use devices::SavedOn;
use effects::Effects;
pub(crate) use nesting::end_call;

/// `others` are the primitives that graphs have before any pass runs.
pub(crate) fn install(others: &[&'static Primitive]) -> Result<()> {
    register_primitives(&[PRIMITIVES, others].concat())?;
    intercept_operators::<bools::Conversion>()
}

static PRIMITIVES: &[&Primitive] = &[
    &RETYPE,
    &nesting::NEST,
    &nesting::FORGET,
    &counting::BEFORE_TO_LIST,
    &counting::BEFORE_FORMAT,
    &counting::COUNT,
    &devices::FOLLOW_MODEL,
    &hooks::UNLESS_NONE,
    &checkpoints::CHECKPOINT,
    &scalars::WITH_NUMBER,
    &layout::RESTORE,
    &layout::RESTORE_OPERAND,
    &layout::LAYOUT_AFTER_ELEMENTWISE,
    &layout::LAYOUT_AFTER_CAT,
    &kernels::LAYOUT_AFTER_CONVOLUTION,
    &kernels::CONVOLUTION,
    &kernels::LINEAR,
    &kernels::ATTENTION,
];

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub optimize: bool,
    pub device: Device,
    pub precision: Precision,
    /// `None` for source that was compiled here.
    pub saved_on: Option<SavedOn>,
}

pub(crate) struct Prepared {
    pub graph: Graph,
    pub effects: Effects,
    pub kernels: Vec<Registration>,
    /// Where it differs from the one in the method's schema.
    pub result_type: Option<String>,
}

pub(crate) struct Program<'m> {
    pub methods: Vec<(&'m Function, Prepared)>,
    /// Tensors that are part of the code.
    pub constants: Footprint,
    /// The layers that took over a weight, by the identity of the tensor that held it.
    pub layers: HashMap<usize, Arc<Layer>>,
}

pub(crate) fn prepare(module: &Module, settings: Settings) -> Result<Program<'_>> {
    // In place and before inlining, so that functions which are never inlined are covered too.
    let mut constants = Vec::new();
    let mut changes_open_container = false;
    module.for_each_function(|function| {
        let nodes = function.source()?.walk();
        checkpoints::insert(&nodes, settings.device)?;
        counting::insert(&nodes)?;
        changes_open_container |= nesting::guard(&nodes)?;
        devices::retarget(&nodes, settings.device, settings.saved_on)?;
        constants.extend(nodes.into_iter().filter_map(patterns::constant_value));
        Ok(())
    })?;

    let is_lifecycle = |name: &str| matches!(name, "__init__" | "__getstate__" | "__setstate__");
    let mut methods = Vec::new();
    for function in module.methods().filter(|function| !is_lifecycle(function.name())) {
        let mut graph = function.inlined()?;
        let has_hooks = module.pre_hooks().chain(module.post_hooks()).next().is_some();
        let result_type = if function.name() == "forward" && has_hooks {
            hooks::wrap(&mut graph, module)?
        } else {
            None
        };
        if changes_open_container {
            nesting::note_inputs(graph.body())?;
        }
        let effects = Effects::of(&graph, module, true)?;
        methods.push((function, Prepared { graph, effects, kernels: Vec::new(), result_type }));
    }
    let mut prepared: Vec<_> = methods.iter_mut().map(|(_, prepared)| prepared).collect();
    if prepared.iter().any(|method| method.effects.may_assign("training")) {
        for method in &mut prepared {
            method.effects = Effects::of(&method.graph, module, false)?;
        }
    }
    let is_understood = !prepared.iter().any(|method| method.effects.assigns_anything);
    let layers = if settings.optimize && is_understood {
        optimize(module, &mut prepared, &constants, settings)?
    } else {
        HashMap::new()
    };

    let mut footprint = Footprint::default();
    constants.iter().for_each(|constant| footprint.add_value(constant));
    Ok(Program { methods, constants: footprint, layers })
}

fn optimize(
    module: &Module,
    methods: &mut [&mut Prepared],
    constants: &[Value],
    settings: Settings,
) -> Result<HashMap<usize, Arc<Layer>>> {
    let root = module.object();
    let assigned: HashSet<_> =
        methods.iter().flat_map(|method| method.effects.assigned.clone()).collect();
    let mut exposed = Footprint::default();
    for method in methods.iter_mut() {
        freeze::attributes(&mut method.graph, &root, &assigned)?;
        freeze::add_exposed(&method.graph, &root, &assigned, &mut exposed)?;
        patterns::simplify(&mut method.graph)?;
    }
    if methods.iter().any(|method| method.effects.calls_out) {
        constants.iter().for_each(|constant| exposed.add_value(constant));
    }

    let is_constant = !methods.iter().any(|method| method.effects.writes_tensors);
    let graphs: Vec<_> = methods.iter().map(|method| &method.graph).collect();
    // Before Ampere, a GPU has no float32 tensor cores, and channels-last would slow it down.
    let layers =
        if !settings.device.is_cuda() || (cuda::is_experimental() && gpu::has_modern_cudnn()?) {
            weights::take_over(&graphs, &exposed, is_constant, settings)?
        } else {
            HashMap::new()
        };
    for method in methods {
        method.kernels = fuse::layers(&mut method.graph, &layers)?;
        method.effects.fills_thread_caches |=
            method.kernels.iter().any(Registration::may_use_onednn);
        attention::fuse(&mut method.graph)?;
        layout::restore_where_seen(&mut method.graph)?;
        scalars::specialize(&mut method.graph)?;
    }
    Ok(layers)
}
