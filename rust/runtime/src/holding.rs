//! Gives leaves to a scope, finds them by their handle, and frees them.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use torchscope_torch::{Error, Kind, Result, Tensor, bail};

use crate::leaves::{Held, Leaf, Leaves};
use crate::refusal;
use crate::scope::{Handle, Resource, Scope};

pub(crate) fn leaf_of(handle: Handle, number: usize) -> Result<Leaf> {
    let leaf = with_holding(handle, |holding| Some(holding.slot(number)?.as_ref()?.leaf.clone()));
    leaf.ok_or_else(closed)
}

pub fn tensor_of(handle: Handle, number: usize) -> Result<Tensor> {
    match leaf_of(handle, number)? {
        Leaf::Tensor(tensor) => Ok(tensor),
        Leaf::Object(_) => bail!(Internal, "an object was used as a tensor"),
    }
}

fn closed() -> Error {
    Error::new(Kind::State, "The tensor or value is closed.")
}

fn with_holding<T>(handle: Handle, action: impl FnOnce(&mut Leaves) -> Option<T>) -> Option<T> {
    handle.with(|entry| match &mut entry.resource {
        Resource::Values(holding) => action(holding),
        _ => None,
    })
}

/// As [`with_holding`], for an action that adds or removes leaves.
fn change_holding<T>(handle: Handle, action: impl FnOnce(&mut Leaves) -> T) -> Option<T> {
    let result = with_holding(handle, |holding| Some(action(holding)));
    handle.with(|entry| {
        entry.overhead.force(entry.resource.overhead());
        result
    })
}

/// A leaf that was read from an object.
pub(crate) struct Field {
    pub leaf: Leaf,
    /// The identity of the object's own tensor or object, of which `leaf` is an alias or a copy.
    pub origin: usize,
}

/// Gives `scope` the leaves, whose numbers must ascend.
pub(crate) fn adopt(
    scope: &Arc<Scope>,
    leaves: impl IntoIterator<Item = (usize, Leaf), IntoIter: ExactSizeIterator>,
) -> Result<Handle> {
    let leaves = leaves.into_iter();
    let mut holding = Leaves::with_capacity(leaves.len());
    for (number, leaf) in leaves {
        holding.push(number, hold(scope, leaf)?);
    }
    scope.adopt(Resource::Values(holding))
}

pub(crate) fn owner(handle: Handle) -> Result<Arc<Scope>> {
    handle.with(|entry| entry.owner.clone()).ok_or_else(closed)
}

/// Adds a field of the object `parent`, unless an earlier read has. Returns its number.
pub(crate) fn include(handle: Handle, parent: usize, field: Field) -> Result<usize> {
    let known =
        with_holding(handle, |holding| holding.fields.get(&parent)?.get(&field.origin).copied());
    if let Some(number) = known {
        if leaf_of(handle, number).is_ok_and(|old| old.is_like(&field.leaf)) {
            return Ok(number);
        }
        release(handle, vec![number]);
    }
    let held = hold(&*owner(handle)?, field.leaf)?;
    let number = change_holding(handle, |holding| {
        let number = holding.next_number;
        holding.push(number, held);
        holding.fields.entry(parent).or_default().insert(field.origin, number);
        number
    });
    number.ok_or_else(closed)
}

/// Frees the leaves that were read from `parent` and are no longer among its fields.
pub(crate) fn drop_former_fields(handle: Handle, parent: usize, current: &FxHashSet<usize>) {
    let former = with_holding(handle, |holding| {
        holding.compact();
        let former =
            holding.fields.get_mut(&parent)?.extract_if(|_, number| !current.contains(number));
        Some(former.map(|(_, number)| number).collect())
    });
    release(handle, former.unwrap_or_default());
}

/// Gives `scope` its own handle to some leaves of `source`, under the same numbers.
pub fn keep(scope: Handle, source: Handle, mut numbers: Vec<usize>) -> Result<Handle> {
    numbers.sort_unstable();
    numbers.dedup();
    let leaves = numbers.into_iter().map(|number| Ok((number, leaf_of(source, number)?)));
    adopt(&Scope::of(scope)?, leaves.collect::<Result<Vec<_>>>()?)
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

fn hold(scope: &Scope, leaf: Leaf) -> Result<Held> {
    Held::new(&scope.limits, leaf).map_err(|cause| refusal::explain(&cause, scope))
}
