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
        let leaf = with_holding(handle, |holding| holding.get(number).cloned());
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

/// Leaves in the order of their numbers.
pub(crate) struct Holding(Vec<(usize, Option<Held>)>);

impl Holding {
    /// Gives `scope` the leaves, whose numbers must ascend.
    pub fn adopt(
        scope: &Arc<Scope>,
        leaves: impl IntoIterator<Item = (usize, Leaf)>,
    ) -> Result<Handle> {
        let held =
            leaves.into_iter().map(|(number, leaf)| Ok((number, Some(Held::new(scope, leaf)?))));
        scope.adopt(Resource::Values(Self(held.collect::<Result<_>>()?)))
    }

    /// Adds a leaf that was read out of an object, unless it is there already. Returns its number.
    pub fn include(handle: Handle, leaf: Leaf) -> Result<usize> {
        let scope = handle.with(|entry| entry.owner.clone()).ok_or_else(closed)?;
        let new = Held::new(&scope, leaf)?;
        let number = with_holding(handle, |holding| {
            let known =
                holding.0.iter().find(|(_, old)| old.as_ref().is_some_and(|old| old.is_like(&new)));
            known.map(|&(number, _)| number).or_else(|| {
                let number = holding.0.last()?.0 + 1;
                holding.0.push((number, Some(new)));
                Some(number)
            })
        });
        number.ok_or_else(closed)
    }

    pub fn leaves(&self) -> impl Iterator<Item = &Leaf> {
        self.0.iter().filter_map(|(_, held)| Some(&held.as_ref()?.leaf))
    }

    fn position(&self, number: usize) -> Option<usize> {
        self.0.binary_search_by_key(&number, |&(number, _)| number).ok()
    }

    fn get(&self, number: usize) -> Option<&Leaf> {
        Some(&self.0[self.position(number)?].1.as_ref()?.leaf)
    }
}

/// Gives `scope` its own handle to some leaves of `source`, under the same numbers.
pub fn keep(scope: Handle, source: Handle, mut numbers: Vec<usize>) -> Result<Handle> {
    numbers.sort_unstable();
    numbers.dedup();
    let leaves = numbers.into_iter().map(|number| Ok((number, Leaf::of(source, number)?)));
    Holding::adopt(&Scope::of(scope)?, leaves.collect::<Result<Vec<_>>>()?)
}

/// Frees some leaves and leaves the rest. The handle is closed with the last of them.
pub fn release(handle: Handle, numbers: &[usize]) {
    let released = with_holding(handle, |holding| {
        let mut take =
            |&number: &usize| holding.position(number).and_then(|at| holding.0[at].1.take());
        let taken: Vec<_> = numbers.iter().filter_map(&mut take).collect();
        Some((taken, holding.0.iter().all(|(_, held)| held.is_none())))
    });
    if let Some((_, true)) = released {
        handle.close();
    }
}

/// A leaf, charged to the limits of its scope for as long as it is held.
struct Held {
    leaf: Leaf,
    charges: Vec<(Arc<Budget>, usize, usize)>,
}

impl Held {
    fn new(scope: &Scope, leaf: Leaf) -> Result<Self> {
        let mut held = Self { leaf, charges: Vec::new() };
        for budget in &scope.terms.budgets {
            for (identity, storage) in held.leaf.footprint().0 {
                if !storage.wrapped {
                    budget
                        .hold(identity, storage.bytes)
                        .map_err(|cause| refusal::explain(&cause, scope))?;
                    held.charges.push((budget.clone(), identity, storage.bytes));
                }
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
        self.charges.iter().for_each(|(budget, identity, bytes)| budget.release(*identity, *bytes));
    }
}
