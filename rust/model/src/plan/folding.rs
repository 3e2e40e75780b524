//! Computes at load what depends on a model's weights alone, such as a weight norm.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use torchscope_graph::{Argument, Constant, Node, Value as Slot};
use torchscope_kernels::Context;
use torchscope_memory::{Budget, Limits, Operation, Refusal};
use torchscope_torch::{Result, Value};

use super::array::stopped;
use super::call::{Call, Frame};
use super::item::Item;
use super::operators::convolution::{NORM_FACTORS, norm_factors, norm_sources};
use super::region::Region;
use super::step::Step;
use crate::footprint::Footprint;

/// What is computed may take as much memory as the region's tensors, and this much more.
const SPARE_BYTES: usize = 1 << 20;

/// What a caller can write to, through a result that shares it. `exposed` is what the model can reach
/// outside its regions.
pub(crate) fn writable_by_callers(
    regions: &[&mut Region],
    exposed: &Footprint,
    context: &Context,
) -> Result<Footprint> {
    let mut shared = exposed.clone();
    for region in regions {
        shared.merge(&region.footprint_of(region.seen_from_outside().into_iter(), context)?);
    }
    Ok(shared)
}

/// For a model that never writes to its own tensors.
pub(crate) fn fold_constants(
    regions: &mut [&mut Region],
    writable: &Footprint,
    context: &Context,
) -> Result<()> {
    regions.iter_mut().try_for_each(|region| {
        region.fold(&region.seen_from_outside(), writable, context)?;
        region.fold_batch_norms(writable, context)
    })
}

impl Region {
    fn returns_new(&self, node: &Node) -> bool {
        !node.parts.is_empty() || self.originals[node.origin].returns_new
    }

    /// The values that may share memory with an output, or that a node overwrites.
    fn seen_from_outside(&self) -> HashSet<Slot> {
        let mut seen: HashSet<_> = self.graph.outputs.iter().copied().collect();
        for node in self.graph.nodes.iter().rev() {
            seen.extend(node.overwritten());
            if !self.returns_new(node) && node.outputs.iter().any(|output| seen.contains(output)) {
                seen.extend(node.inputs());
            }
        }
        seen
    }

    fn is_tensor(&self, slot: &Slot) -> bool {
        matches!(self.graph.constants.get(slot), Some(Constant::Tensor { .. }))
    }

    fn footprint_of(
        &self,
        slots: impl Iterator<Item = Slot>,
        context: &Context,
    ) -> Result<Footprint> {
        let mut footprint = Footprint::default();
        for slot in slots.filter(|slot| self.is_tensor(slot)) {
            self.constants[slot.0].iter().try_for_each(|item| {
                item.to_value(context).map(|value| footprint.add_value(&value))
            })?;
        }
        Ok(footprint)
    }

    fn fold(&mut self, seen: &HashSet<Slot>, shared: &Footprint, context: &Context) -> Result<()> {
        let (mut needed, mut kept) = (seen.clone(), Vec::new());
        let (values, mut weights) = (self.evaluate(seen, shared, context)?, HashSet::new());
        for node in std::mem::take(&mut self.graph.nodes).into_iter().rev() {
            let mut wanted = node.outputs.iter().filter(|output| needed.contains(output));
            let is_known = node.outputs.first().is_some_and(|output| values[output.0].is_some());
            // A view costs nothing in a call, and is worth a copy only to be packed.
            if is_known
                && (self.returns_new(&node)
                    || wanted.clone().all(|output| weights.contains(output)))
            {
                wanted.try_for_each(|&slot| self.keep(slot, values[slot.0].as_ref(), context))?;
            } else {
                needed.extend(node.inputs());
                weights.extend(
                    [&node]
                        .into_iter()
                        .chain(node.parts.first())
                        .find_map(|layer| layer.argument("weight")),
                );
                kept.push(node);
            }
        }
        self.graph.nodes.extend(kept.into_iter().rev());
        Ok(())
    }

    /// Runs each node whose inputs are known and come from a weight, and that neither fails nor takes too much memory.
    fn evaluate(
        &self,
        seen: &HashSet<Slot>,
        shared: &Footprint,
        context: &Context,
    ) -> Result<Vec<Option<Item>>> {
        let stored = self.footprint_of(self.graph.constants.keys().copied(), context)?.bytes();
        let limits = Arc::new(Limits::new(
            None,
            vec![Budget::new("folding".into(), stored + SPARE_BYTES).into()],
        ));
        let (mut frame, mut spent) = (Frame::new(&self.constants, context), 0);
        for node in &self.graph.nodes {
            let inputs = node.inputs();
            let is_candidate = inputs.iter().all(|&input| frame.get(input).is_some())
                && inputs
                    .iter()
                    .any(|input| frame.variables[input.0].is_some() || self.is_tensor(input))
                && !node.outputs.is_empty()
                && !node.outputs.iter().any(|output| seen.contains(output))
                && (!node.parts.is_empty() || !self.originals[node.origin].is_random)
                && spent < stored + SPARE_BYTES;
            if !is_candidate || self.footprint_of(inputs.into_iter(), context)?.overlaps(shared) {
                continue;
            }
            let step =
                Step::all_of(&self.graph, std::slice::from_ref(node), &|_| true, &self.originals);
            let outcome = Operation::run(&limits, || step[0].run(&mut frame));
            // Any limit but the one above is the load's own.
            if let Some(refusal) = &outcome.refusal
                && !matches!(refusal, Refusal::Budget { .. })
            {
                Operation::fail_current(refusal);
                return Err(stopped());
            }
            if outcome.value.is_err() || outcome.refusal.is_some() {
                node.outputs.iter().for_each(|output| frame.variables[output.0] = None);
            } else if self.returns_new(node) {
                let results = node.outputs.iter().filter_map(|&output| frame.get(output));
                spent +=
                    results.map(|result| result.element_count() * size_of::<f32>()).sum::<usize>();
            }
        }
        Ok(frame.variables)
    }

    /// Gives each convolution with a batch norm its factors. A layer that is called twice has them once.
    fn fold_batch_norms(&mut self, shared: &Footprint, context: &Context) -> Result<()> {
        let mut made = HashMap::new();
        for position in 0..self.graph.nodes.len() {
            let node = self.graph.nodes[position].layer();
            let Some(sources) = norm_sources(node) else { continue };
            let Some(key) = self.identities(&sources, context) else { continue };
            if !made.contains_key(&key)
                && !self.footprint_of(sources.into_iter(), context)?.overlaps(shared)
                && let frame = &Frame::new(&self.constants, context)
                && let Some(factors) = norm_factors(Call { node, frame, original: None })
            {
                made.insert(key.clone(), self.add_constant(factors.to_tensor(context)?.into()));
            }
            let argument = made.get(&key).map(|&slot| Argument::new(NORM_FACTORS, slot));
            self.graph.nodes[position].layer_mut().arguments.extend(argument);
        }
        Ok(())
    }

    /// Tells constants apart by what they hold, because each read of an attribute has its own slot.
    fn identities(&self, slots: &[Slot], context: &Context) -> Option<Vec<u64>> {
        let identity = |slot: &Slot| match self.constants[slot.0].as_ref()? {
            Item::Array(array) => Some(array.to_tensor(context).ok()?.identity() as u64),
            item if item.is_none() => Some(0),
            item => item.as_number().map(f64::to_bits),
        };
        slots.iter().map(identity).collect()
    }

    /// A copy of its own makes a tensor the model's memory, and lets a layer take it over.
    fn keep(&mut self, slot: Slot, item: Option<&Item>, context: &Context) -> Result<()> {
        let value = item.map_or(Ok(Value::none()), |item| item.to_value(context))?;
        self.set_constant(
            slot,
            value.as_tensor().map_or(Ok(value), |tensor| tensor.duplicate().map(Value::from))?,
        );
        Ok(())
    }
}
