//! Packs the weights of a model's layers at load.
//!
//! A weight that only layers read is taken over: its tensor is left empty, and only the packed form
//! stays in memory. One that something else can reach is packed in each call instead.

use std::collections::HashMap;
use std::sync::Arc;

use torchscope_graph::Value as Slot;
use torchscope_kernels::{Context, Precision};
use torchscope_torch::{DType, Device, Result, Tensor};

use super::array::Array;
use super::call::{Call, Frame};
use super::context::context;
use super::item::Item;
use super::operators::{WeightUse, weight_use};
use super::region::Region;
use super::weight::{PackedWeight, Packing};
use crate::footprint::{Footprint, Storage};

/// A matrix with fewer weights stays in the cache. It is often a model's head, where errors count most.
const WORTH_ROUNDING: usize = 16 << 10;

/// A model's weights, by the identity of the tensor that held each.
#[derive(Default)]
pub(crate) struct PackedWeights(HashMap<usize, Arc<PackedWeight>>);

/// How all of a model's regions use one tensor.
struct Uses {
    tensor: Tensor,
    /// Each region that has it, by its position, and the slot there.
    places: Vec<(usize, Slot)>,
    /// Of the first layer that multiplies by it.
    packing: Option<Packing>,
    all: Vec<Option<WeightUse>>,
}

impl PackedWeights {
    /// `exposed` is what the model can reach outside its regions.
    pub fn take_over(
        regions: &mut [&mut Region],
        exposed: &Footprint,
        precision: Precision,
        context: &Context,
    ) -> Result<Self> {
        let mut packed = Self::default();
        for uses in uses_of_tensors(regions, context)? {
            let Some(weight) = uses.pack(exposed, precision, context).map(Arc::new) else {
                continue;
            };
            for (region, slot) in uses.places {
                regions[region].constants[slot.0] = Some(Item::Weight(weight.clone()));
            }
            let nothing = Tensor::empty(&[0], DType::FLOAT32, Device::CPU)?;
            #[allow(unsafe_code, reason = "the module's own tensor has to let go of the data")]
            // SAFETY: only the loading thread has the module, and the arrays on this tensor are gone.
            unsafe { uses.tensor.replace_data(&nothing) }?;
            packed.0.insert(uses.tensor.identity(), weight);
        }
        Ok(packed)
    }

    /// A copy of what the tensor held, if its data has been taken over.
    pub fn unpack(&self, tensor: &Tensor) -> Option<Result<Tensor>> {
        Some(self.0.get(&tensor.identity())?.to_tensor(&context(1)?))
    }

    pub fn add_to(&self, footprint: &mut Footprint) {
        for weight in self.0.values() {
            let storage = Storage { bytes: weight.bytes(), device: Device::CPU, wrapped: false };
            footprint.0.insert(Arc::as_ptr(weight).addr(), storage);
        }
    }
}

impl Uses {
    fn pack(
        &self,
        exposed: &Footprint,
        wanted: Precision,
        context: &Context,
    ) -> Option<PackedWeight> {
        let array = Array::of(self.tensor.clone())?;
        let is_rounded = wanted != Precision::Full
            && array.rank() == 2
            && array.actual().count() >= WORTH_ROUNDING;
        let (packing, precision) = match self.packing {
            Some(packing) => (packing, if is_rounded { wanted } else { Precision::Full }),
            // A table that is only looked up gains no speed from int8, which would cost accuracy.
            None => (self.all.first()?.filter(|_| is_rounded)?.packing, Precision::BFloat16),
        };
        let is_private =
            self.all.iter().all(|each| each.is_some_and(|each| each.packing == packing))
                && !exposed.contains(&self.tensor)
                && has_storage_to_itself(&self.tensor, &array);
        let weights = is_private.then(|| packing.apply(precision, context, &array))??;
        Some(PackedWeight { weights: Arc::new(weights), packing, layout: array.actual().clone() })
    }
}

fn has_storage_to_itself(tensor: &Tensor, array: &Array) -> bool {
    tensor.storage().is_some_and(|storage| {
        storage.references() == 1
            && storage.is_ours()
            && array.actual().is_dense()
            && storage.bytes() == array.actual().count() * size_of::<f32>()
    })
}

/// In the order in which the regions first name them.
fn uses_of_tensors(regions: &[&mut Region], context: &Context) -> Result<Vec<Uses>> {
    let (mut found, mut by_identity) = (Vec::<Uses>::new(), HashMap::new());
    for (position, region) in regions.iter().enumerate() {
        let mut by_slot = HashMap::new();
        for (slot, item) in region.constants.iter().enumerate() {
            let Some(array) = item.as_ref().and_then(Item::as_array) else { continue };
            let tensor = array.to_tensor(context)?;
            let index = *by_identity.entry(tensor.identity()).or_insert_with(|| {
                found.push(Uses { tensor, places: Vec::new(), packing: None, all: Vec::new() });
                found.len() - 1
            });
            found[index].places.push((position, Slot(slot)));
            by_slot.insert(Slot(slot), index);
        }
        let frame = &Frame::new(&region.constants, context);
        for node in &region.graph.nodes {
            let mut own = weight_use(Call { node: node.layer(), frame, original: None });
            for input in node.inputs() {
                let Some(&index) = by_slot.get(&input) else { continue };
                let as_weight = own.take_if(|own| own.slot == input);
                let packing = as_weight.filter(|each| each.multiplies).map(|each| each.packing);
                found[index].packing = found[index].packing.or(packing);
                found[index].all.push(as_weight);
            }
        }
    }
    Ok(found)
}
