//! What a scope holds for one tensor or one result.
//!
//! Java keeps a result's structure and scalars. Only its leaves, the tensors and objects, are
//! native. They share one handle and are told apart by number.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use torchscope_memory::Budget;
use torchscope_torch::{Error, Kind, Result, Tensor, bail};

use crate::footprint::Footprint;
use crate::handles::{Handle, Resource};
use crate::model::Guarded;
use crate::scope::Scope;
use crate::{overhead, refusal};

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

    /// Whether two reads of a field gave the same.
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tensor(a), Self::Tensor(b)) => {
                a.dtype() == b.dtype() && (a.f_is_set_to(b).unwrap_or(false) || a.is_copy_of(b))
            }
            (Self::Object(a), Self::Object(b)) => a.value.identity() == b.value.identity(),
            _ => false,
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

/// As [`with_holding`], for an action that adds or removes leaves.
fn change_holding<T>(handle: Handle, action: impl FnOnce(&mut Holding) -> T) -> Option<T> {
    let result = with_holding(handle, |holding| Some(action(holding)));
    handle.with(|entry| {
        entry.overhead.force(entry.resource.overhead());
        result
    })
}

pub(crate) struct Holding {
    /// In the order of their numbers.
    slots: Vec<Slot>,
    open: usize,
    next_number: usize,
    /// What the open leaves take outside tensor storage.
    leaf_bytes: usize,
    /// For each object that has been read: the numbers of its fields' leaves, by [`Field::origin`].
    fields: FxHashMap<usize, FxHashMap<usize, usize>>,
}

struct Slot {
    number: usize,
    held: Option<Held>,
}

/// A leaf that was read from an object.
pub(crate) struct Field {
    pub leaf: Leaf,
    /// The identity of the object's own tensor or object, of which `leaf` is an alias or a copy.
    pub origin: usize,
}

impl Holding {
    /// Gives `scope` the leaves, whose numbers must ascend.
    pub fn adopt(
        scope: &Arc<Scope>,
        leaves: impl IntoIterator<Item = (usize, Leaf), IntoIter: ExactSizeIterator>,
    ) -> Result<Handle> {
        let leaves = leaves.into_iter();
        let slots = Vec::with_capacity(leaves.len());
        let mut holding =
            Self { slots, open: 0, next_number: 0, leaf_bytes: 0, fields: FxHashMap::default() };
        for (number, leaf) in leaves {
            holding.push(number, Held::new(scope, leaf)?);
        }
        scope.adopt(Resource::Values(holding))
    }

    pub fn owner(handle: Handle) -> Result<Arc<Scope>> {
        handle.with(|entry| entry.owner.clone()).ok_or_else(closed)
    }

    /// Adds a field of the object `parent`, unless an earlier read has. Returns its number.
    pub fn include(handle: Handle, parent: usize, field: Field) -> Result<usize> {
        let known = with_holding(handle, |holding| {
            holding.fields.get(&parent)?.get(&field.origin).copied()
        });
        if let Some(number) = known {
            if Leaf::of(handle, number).is_ok_and(|old| old.is_like(&field.leaf)) {
                return Ok(number);
            }
            release(handle, vec![number]);
        }
        let held = Held::new(&*Self::owner(handle)?, field.leaf)?;
        let number = change_holding(handle, |holding| {
            let number = holding.next_number;
            holding.push(number, held);
            holding.fields.entry(parent).or_default().insert(field.origin, number);
            number
        });
        number.ok_or_else(closed)
    }

    /// Frees the leaves that were read from `parent` and are no longer among its fields.
    pub fn drop_former_fields(handle: Handle, parent: usize, current: &FxHashSet<usize>) {
        let former = with_holding(handle, |holding| {
            if holding.slots.len() > 2 * holding.open {
                holding.slots.retain(|slot| slot.held.is_some());
            }
            let former =
                holding.fields.get_mut(&parent)?.extract_if(|_, number| !current.contains(number));
            Some(former.map(|(_, number)| number).collect())
        });
        release(handle, former.unwrap_or_default());
    }

    pub fn leaves(&self) -> impl Iterator<Item = &Leaf> {
        self.slots.iter().filter_map(|slot| Some(&slot.held.as_ref()?.leaf))
    }

    pub fn overhead(&self) -> usize {
        self.leaf_bytes + self.slots.capacity() * size_of::<Slot>()
    }

    fn push(&mut self, number: usize, held: Held) {
        (self.next_number, self.open) = (number + 1, self.open + 1);
        self.leaf_bytes += held.overhead();
        self.slots.push(Slot { number, held: Some(held) });
    }

    fn take(&mut self, number: usize) -> Option<Held> {
        let held = self.slot(number)?.take()?;
        self.open -= 1;
        self.leaf_bytes = self.leaf_bytes.saturating_sub(held.overhead());
        Some(held)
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
    let left = change_holding(handle, |holding| {
        while let Some(number) = numbers.pop() {
            taken.extend(holding.take(number));
            numbers.extend(holding.fields.remove(&number).unwrap_or_default().into_values());
        }
        holding.open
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
                Leaf::Object(object) => {
                    vec![(object.value.identity(), object.cost(footprint.bytes()))]
                }
                Leaf::Tensor(_) => footprint.owned().collect(),
            };
            for (identity, bytes) in costs {
                budget.hold(identity, bytes).map_err(|cause| refusal::explain(&cause, scope))?;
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
