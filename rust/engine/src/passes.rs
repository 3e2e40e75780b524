//! Turns a module's methods into the graphs that run.
//!
//! Every model gets the guards. The rest is `Optimization.AUTO`, and each of those passes leaves a
//! graph alone where it cannot tell that the result, its aliases and its layout stay the same.

mod attention;
mod checkpoints;
mod devices;
mod division;
mod effects;
mod freeze;
mod fuse;
mod indices;
mod layout;
mod patterns;
mod scalars;
mod ties;
mod weights;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::Result;
use crate::footprint::Footprint;
use crate::kernels::{self, Layer, Registration};
use crate::torch::{Device, Function, Graph, Module, Primitive, Value, register_primitives};
use effects::Effects;

pub(crate) fn install() -> Result<()> {
    register_primitives(PRIMITIVES)?;
    division::guard_scalars()
}

static PRIMITIVES: &[&Primitive] = &[
    &division::DIVISOR,
    &indices::INDICES,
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
    pub was_saved_on_gpu: bool,
}

pub(crate) struct Prepared {
    pub graph: Graph,
    pub effects: Effects,
    pub kernels: Vec<Registration>,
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
    module.for_each_function(|function| {
        let nodes = function.source()?.walk();
        division::guard_tensors(&nodes)?;
        checkpoints::insert(&nodes, settings.device)?;
        if settings.device.is_cuda() {
            indices::guard(&nodes)?;
            devices::fetch_lengths(&nodes)?;
        }
        if settings.device.is_cuda() || settings.was_saved_on_gpu {
            devices::retarget(&nodes, settings.device, settings.was_saved_on_gpu)?;
        }
        constants.extend(nodes.into_iter().filter_map(patterns::constant_value));
        Ok(())
    })?;

    let is_lifecycle = |name: &str| matches!(name, "__init__" | "__getstate__" | "__setstate__");
    let mut methods = Vec::new();
    for function in module.methods().filter(|function| !is_lifecycle(function.name())) {
        let graph = function.inlined()?;
        let effects = Effects::of(&graph, module, true)?;
        methods.push((function, Prepared { graph, effects, kernels: Vec::new() }));
    }
    let mut prepared: Vec<_> = methods.iter_mut().map(|(_, prepared)| prepared).collect();
    if prepared.iter().any(|method| method.effects.assigned.contains("training")) {
        for method in &mut prepared {
            method.effects = Effects::of(&method.graph, module, false)?;
        }
    }
    let layers = if settings.optimize {
        optimize(module, &mut prepared, &constants)?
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
    let layers = weights::take_over(&graphs, &exposed, is_constant)?;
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
