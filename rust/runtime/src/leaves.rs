//! The native parts of one tensor or one result.
//!
//! Java keeps a result's structure and scalars. Only its leaves, the tensors and objects, are
//! native. They share one handle and are told apart by number.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use torchscope_memory::{Budget, Limits, Refusal};
use torchscope_model::footprint::Footprint;
use torchscope_model::{Guarded, overhead};
use torchscope_torch::Tensor;

#[derive(Clone)]
pub(crate) enum Leaf {
    Tensor(Tensor),
    Object(Arc<Guarded>),
}

impl Leaf {
    pub fn footprint(&self) -> Footprint {
        match self {
            Self::Tensor(tensor) => Footprint::of_tensor(tensor),
            Self::Object(object) => object.footprint(),
        }
    }

    /// Whether two reads of a field gave the same.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tensor(a), Self::Tensor(b)) => {
                a.dtype() == b.dtype() && (a.f_is_set_to(b).unwrap_or(false) || a.is_copy_of(b))
            }
            (Self::Object(a), Self::Object(b)) => a.value.identity() == b.value.identity(),
            _ => false,
        }
    }
}

pub(crate) struct Leaves {
    /// In the order of their numbers.
    slots: Vec<Slot>,
    pub open: usize,
    pub next_number: usize,
    /// What the open leaves take outside tensor storage.
    leaf_bytes: usize,
    /// For each object that has been read: the numbers of its fields' leaves, by their origin.
    pub fields: FxHashMap<usize, FxHashMap<usize, usize>>,
}

struct Slot {
    number: usize,
    held: Option<Held>,
}

impl Leaves {
    pub fn with_capacity(count: usize) -> Self {
        let slots = Vec::with_capacity(count);
        Self { slots, open: 0, next_number: 0, leaf_bytes: 0, fields: FxHashMap::default() }
    }

    /// Forgets the slots of freed leaves, once they outnumber the rest.
    pub fn compact(&mut self) {
        if self.slots.len() > 2 * self.open {
            self.slots.retain(|slot| slot.held.is_some());
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Leaf> {
        self.slots.iter().filter_map(|slot| Some(&slot.held.as_ref()?.leaf))
    }

    pub fn overhead(&self) -> usize {
        self.leaf_bytes + self.slots.capacity() * size_of::<Slot>()
    }

    pub fn push(&mut self, number: usize, held: Held) {
        (self.next_number, self.open) = (number + 1, self.open + 1);
        self.leaf_bytes += held.overhead();
        self.slots.push(Slot { number, held: Some(held) });
    }

    pub fn take(&mut self, number: usize) -> Option<Held> {
        let held = self.slot(number)?.take()?;
        self.open -= 1;
        self.leaf_bytes = self.leaf_bytes.saturating_sub(held.overhead());
        Some(held)
    }

    pub fn slot(&mut self, number: usize) -> Option<&mut Option<Held>> {
        let position = self.slots.binary_search_by_key(&number, |slot| slot.number).ok()?;
        Some(&mut self.slots[position].held)
    }
}

/// A leaf, charged to the limits of its scope for as long as it is held.
pub(crate) struct Held {
    pub leaf: Leaf,
    charges: Vec<(Arc<Budget>, usize)>,
}

impl Held {
    pub fn new(limits: &Limits, leaf: Leaf) -> Result<Self, Refusal> {
        let mut held = Self { leaf, charges: Vec::new() };
        for budget in &limits.budgets {
            let footprint = held.leaf.footprint();
            let costs = match &held.leaf {
                // Its tensors come and go, so an object is charged as one, and again after each call.
                Leaf::Object(object) => {
                    vec![(object.value.identity(), object.cost(footprint.bytes()))]
                }
                Leaf::Tensor(_) => footprint.owned().collect(),
            };
            for (identity, bytes) in costs {
                budget.hold(identity, bytes)?;
                held.charges.push((budget.clone(), identity));
            }
        }
        Ok(held)
    }

    /// With the records that the budgets keep of it.
    fn overhead(&self) -> usize {
        let own = match &self.leaf {
            Leaf::Tensor(tensor) => overhead::of_tensor(tensor),
            // It keeps a snapshot of its storages.
            Leaf::Object(_) => 2 * overhead::TENSOR + size_of::<Guarded>(),
        };
        own + overhead::CONTAINER * (self.charges.len() + 1)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.charges.iter().for_each(|(budget, identity)| budget.release(*identity));
    }
}
