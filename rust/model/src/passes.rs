//! Turns a module's methods into the graphs that run.
//!
//! Every model gets the guards. The rest is `Optimization.AUTO`, and each of those passes leaves a
//! graph alone where it cannot tell that the result, its aliases and its layout stay the same.

pub(crate) mod bools;
mod checkpoints;
mod counting;
mod devices;
mod effects;
mod freeze;
mod fresh;
mod hooks;
mod nesting;
mod patterns;
mod purity;
mod ranks;
mod regions;
mod state_aliases;

use std::collections::HashSet;

use torchscope_kernels::Precision;
use torchscope_torch::{
    Device, Function, Graph, Module, Primitive, RETYPE, Result, intercept_operators,
    register_primitives,
};

use crate::footprint::Footprint;
use crate::plan::{self, GpuLayers, PackedWeights, Plan, RUN_PLAN};
pub(crate) use devices::SavedOn;
pub(crate) use effects::Effects;
pub(crate) use nesting::end_call;
pub(crate) use regions::Opening;

/// `others` are the primitives that graphs have before any pass runs.
pub(crate) fn install(others: &[&'static Primitive]) -> Result<()> {
    register_primitives(&[PRIMITIVES, others].concat())?;
    RUN_PLAN.register()?;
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
];

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub optimize: bool,
    pub precision: Precision,
    pub device: Device,
    /// `None` for source that was compiled here.
    pub saved_on: Option<SavedOn>,
}

pub(crate) struct Prepared {
    pub graph: Graph,
    pub effects: Effects,
    /// One for each region that the graph has left to them.
    pub plans: Vec<Plan>,
    pub opening: Option<Opening>,
    /// Where it differs from the one in the method's schema.
    pub result_type: Option<String>,
}

pub(crate) struct Program<'m> {
    pub methods: Vec<(&'m Function, Prepared)>,
    /// Tensors that are part of the code.
    pub constants: Footprint,
    pub packed: PackedWeights,
}

pub(crate) fn prepare(module: &Module, settings: Settings) -> Result<Program<'_>> {
    // In place and before inlining, so that functions which are never inlined are covered too.
    let mut constants = Vec::new();
    let mut changes_open_container = false;
    module.for_each_function(|function| {
        let nodes = function.source()?.walk();
        checkpoints::insert(&nodes, settings.device)?;
        counting::insert(&nodes)?;
        ranks::hide(&nodes)?;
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
        ranks::reveal(&mut graph)?;
        if changes_open_container {
            nesting::note_inputs(graph.body())?;
        }
        let effects = Effects::of(&graph, module, true)?;
        methods.push((
            function,
            Prepared { graph, effects, plans: Vec::new(), opening: None, result_type },
        ));
    }
    let mut prepared: Vec<_> = methods.iter_mut().map(|(_, prepared)| prepared).collect();
    if prepared.iter().any(|method| method.effects.may_assign("training")) {
        for method in &mut prepared {
            method.effects = Effects::of(&method.graph, module, false)?;
        }
    }
    let is_understood = !prepared.iter().any(|method| method.effects.assigns_anything);
    let mut footprint = Footprint::default();
    constants.iter().for_each(|constant| footprint.add_value(constant));
    let has_plans = !settings.device.is_cuda() || crate::cuda::is_experimental();
    let packed = match settings.optimize && is_understood && has_plans {
        true => optimize(module, &mut methods, &mut footprint, settings)?,
        false => PackedWeights::default(),
    };
    methods.iter().try_for_each(|(_, method)| checkpoints::separate_loops(&method.graph))?;
    Ok(Program { methods, constants: footprint, packed })
}

/// Hands each method's regions to plans. `constants` gains the copies of weights that a GPU's layers hold.
fn optimize(
    module: &Module,
    methods: &mut [(&Function, Prepared)],
    constants: &mut Footprint,
    Settings { precision, device, .. }: Settings,
) -> Result<PackedWeights> {
    let Some(context) = plan::context(1) else { return Ok(PackedWeights::default()) };
    let (root, effects) = (module.object(), || methods.iter().map(|(_, method)| &method.effects));
    let assigned: HashSet<_> = effects().flat_map(|effects| effects.assigned.clone()).collect();
    let is_constant = !effects().any(|effects| effects.writes_tensors);
    let mut exposed = Footprint::default();
    if effects().any(|effects| effects.calls_out) {
        exposed.merge(constants);
    }

    let mut regions = Vec::new();
    for (function, Prepared { graph, .. }) in methods.iter_mut() {
        freeze::scalars(graph, &root, &assigned)?;
        patterns::simplify(graph)?;
        regions.push(regions::extract(
            graph,
            function.name(),
            &root,
            &assigned,
            is_constant,
            device,
        )?);
        freeze::add_exposed(graph, &root, &assigned, &mut exposed)?;
    }
    let mut all: Vec<_> = regions.iter_mut().flatten().collect();
    let writable =
        is_constant.then(|| plan::writable_by_callers(&all, &exposed, &context)).transpose()?;
    let (packed, mut on_gpu) = if plans_for_gpu(device) {
        (PackedWeights::default(), Some(GpuLayers::new(precision, writable)))
    } else {
        writable
            .iter()
            .try_for_each(|writable| plan::fold_constants(&mut all, writable, &context))?;
        (PackedWeights::take_over(&mut all, &exposed, precision, &context)?, None)
    };
    for ((_, method), regions) in methods.iter_mut().zip(regions) {
        for region in regions {
            let mut plan = Plan::new(region, is_constant, &context)?;
            on_gpu.iter_mut().try_for_each(|layers| plan.prepare_for_gpu(layers, &context))?;
            method.plans.push(plan);
        }
        method.opening = Opening::of(&method.graph);
    }
    on_gpu.iter().for_each(|layers| constants.merge(&layers.footprint()));
    Ok(packed)
}

#[cfg(not(test))]
fn plans_for_gpu(device: Device) -> bool {
    device.is_cuda()
}

/// Tests run the same steps on the CPU, where only cuDNN's own operators are missing.
#[cfg(test)]
fn plans_for_gpu(device: Device) -> bool {
    device.is_cuda() || plan::tests::AS_ON_A_GPU.get()
}
