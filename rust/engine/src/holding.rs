//! What a scope holds for one tensor or one result.
//!
//! Java keeps a result's structure and scalars. Only its leaves, the tensors and objects, are
//! native. They share one handle and are told apart by number.

use std::sync::Arc;

use torchscope_memory::Budget;

use crate::error::bail;
use crate::footprint::Footprint;
use crate::handles::{Handle, Resource};
use crate::model::Guarded;
use crate::scope::Scope;
use crate::torch::Tensor;
use crate::{Error, Kind, Result, refusal};

#[derive(Clone)]
pub(crate) enum Leaf {
    Tensor(Tensor),
    Object(Arc<Guarded>),
}

impl Leaf {
    pub fn of(handle: Handle, number: usize) -> Result<Self> {
        let leaf =
            with_holding(handle, |holding| Some(holding.slot(number)?.as_ref()?.leaf.clone()));
        leaf.ok_or_else(closed)
    }

    pub fn footprint(&self) -> Footprint {
        match self {
            Self::Tensor(tensor) => Footprint::of_tensor(tensor),
            Self::Object(object) => object.footprint(),
        }
    }
}

pub fn tensor_of(handle: Handle, number: usize) -> Result<Tensor> {
    match Leaf::of(handle, number)? {
        Leaf::Tensor(tensor) => Ok(tensor),
        Leaf::Object(_) => bail!(Internal, "an object was used as a tensor"),
    }
}

fn closed() -> Error {
    Error::new(Kind::State, "The tensor or value is closed.")
}

fn with_holding<T>(handle: Handle, action: impl FnOnce(&mut Holding) -> Option<T>) -> Option<T> {
    handle.with(|entry| match &mut entry.resource {
        Resource::Values(holding) => action(holding),
        _ => None,
    })
}

pub(crate) struct Holding {
    /// In the order of their numbers.
    slots: Vec<Slot>,
    open: usize,
    next_number: usize,
}

struct Slot {
    number: usize,
    /// The number of the object that it was read from.
    parent: Option<usize>,
    held: Option<Held>,
}

impl Holding {
    /// Gives `scope` the leaves, whose numbers must ascend.
    pub fn adopt(
        scope: &Arc<Scope>,
        leaves: impl IntoIterator<Item = (usize, Leaf)>,
    ) -> Result<Handle> {
        let slot =
            |(number, leaf)| Ok(Slot { number, parent: None, held: Some(Held::new(scope, leaf)?) });
        let slots = leaves.into_iter().map(slot).collect::<Result<Vec<_>>>()?;
        let next_number = slots.last().map_or(0, |slot| slot.number + 1);
        scope.adopt(Resource::Values(Self { open: slots.len(), next_number, slots }))
    }

    /// Adds a leaf that was read from the object `parent`, unless it is there already. Returns its number.
    pub fn include(handle: Handle, parent: usize, leaf: Leaf) -> Result<usize> {
        let scope = handle.with(|entry| entry.owner.clone()).ok_or_else(closed)?;
        let new = Held::new(&scope, leaf)?;
        let number = with_holding(handle, |holding| {
            let is_known = |slot: &&Slot| {
                slot.parent == Some(parent)
                    && slot.held.as_ref().is_some_and(|old| old.is_like(&new))
            };
            if let Some(known) = holding.slots.iter().find(is_known) {
                return Some(known.number);
            }
            let number = holding.next_number;
            (holding.next_number, holding.open) = (number + 1, holding.open + 1);
            holding.slots.push(Slot { number, parent: Some(parent), held: Some(new) });
            Some(number)
        });
        number.ok_or_else(closed)
    }

    /// Frees the leaves that were read from `parent` and are no longer among its fields.
    pub fn drop_former_fields(handle: Handle, parent: usize, current: &[usize]) {
        let former = with_holding(handle, |holding| {
            holding.slots.retain(|slot| slot.held.is_some());
            Some(holding.fields_of(parent).filter(|number| !current.contains(number)).collect())
        });
        release(handle, former.unwrap_or_default());
    }

    pub fn leaves(&self) -> impl Iterator<Item = &Leaf> {
        self.slots.iter().filter_map(|slot| Some(&slot.held.as_ref()?.leaf))
    }

    fn fields_of(&self, parent: usize) -> impl Iterator<Item = usize> {
        // Fields are added after the leaves that the value came with.
        let fields = self.slots.iter().rev().take_while(|slot| slot.parent.is_some());
        fields.filter(move |slot| slot.parent == Some(parent)).map(|slot| slot.number)
    }

    fn slot(&mut self, number: usize) -> Option<&mut Option<Held>> {
        let position = self.slots.binary_search_by_key(&number, |slot| slot.number).ok()?;
        Some(&mut self.slots[position].held)
    }
}

/// Gives `scope` its own handle to some leaves of `source`, under the same numbers.
pub fn keep(scope: Handle, source: Handle, mut numbers: Vec<usize>) -> Result<Handle> {
    numbers.sort_unstable();
    numbers.dedup();
    let leaves = numbers.into_iter().map(|number| Ok((number, Leaf::of(source, number)?)));
    Holding::adopt(&Scope::of(scope)?, leaves.collect::<Result<Vec<_>>>()?)
}

/// Frees some leaves with the fields read from them. The handle is closed with its last leaf.
pub fn release(handle: Handle, mut numbers: Vec<usize>) {
    // Dropped after the handle's lock is released.
    let mut taken = Vec::new();
    let left = with_holding(handle, |holding| {
        while let Some(number) = numbers.pop() {
            taken.extend(holding.slot(number).and_then(Option::take));
            numbers.extend(holding.fields_of(number));
        }
        holding.open -= taken.len();
        Some(holding.open)
    });
    if left == Some(0) {
        handle.close();
    }
}

/// A leaf, charged to the limits of its scope for as long as it is held.
struct Held {
    leaf: Leaf,
    charges: Vec<(Arc<Budget>, usize)>,
}

impl Held {
    fn new(scope: &Scope, leaf: Leaf) -> Result<Self> {
        let mut held = Self { leaf, charges: Vec::new() };
        for budget in &scope.terms.budgets {
            let footprint = held.leaf.footprint();
            let costs = match &held.leaf {
                // Its tensors come and go, so an object is charged as one, and again after each call.
                Leaf::Object(object) => vec![(object.value.identity(), footprint.bytes())],
                Leaf::Tensor(_) => footprint.owned().collect(),
            };
            for (identity, bytes) in costs {
                budget.hold(identity, bytes).map_err(|cause| refusal::explain(&cause, scope))?;
                held.charges.push((budget.clone(), identity));
            }
        }
        Ok(held)
    }

    fn is_like(&self, other: &Self) -> bool {
        match (&self.leaf, &other.leaf) {
            (Leaf::Tensor(a), Leaf::Tensor(b)) => {
                a.dtype() == b.dtype() && a.f_is_set_to(b).unwrap_or(false)
            }
            (Leaf::Object(a), Leaf::Object(b)) => a.value.identity() == b.value.identity(),
            _ => false,
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.charges.iter().for_each(|(budget, identity)| budget.release(*identity));
    }
}
