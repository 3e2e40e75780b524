//! Scopes: the owners of values, kept models and child scopes.

mod handles;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use torchscope_memory::{Budget, Limits, Operation, Overhead};
use torchscope_torch::{Error, Kind, Result, bail};

use crate::refusal;

pub use handles::{Handle, open_handles};
pub(crate) use handles::{Resource, for_each_entry};

/// Closing recurses through children, on a stack of the application's choosing.
const MAX_NESTING: usize = 200;

#[derive(Default)]
pub struct ScopeOptions {
    pub name: Option<Arc<str>>,
    pub limit: Option<usize>,
    pub timeout: Option<Duration>,
}

pub struct Scope {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) opened: Instant,
    /// Its own limit and deadline together with those of its ancestors.
    pub(crate) limits: Arc<Limits>,
    depth: usize,
    /// `None` once closed.
    owned: Mutex<Option<BTreeSet<Handle>>>,
}

impl Scope {
    /// Opens a child of `parent`, or a root for [`Handle::NONE`].
    pub fn open(parent: Handle, options: ScopeOptions) -> Result<Handle> {
        let parent = (parent != Handle::NONE).then(|| Self::of(parent)).transpose()?;
        let depth = parent.as_ref().map_or(0, |parent| parent.depth + 1);
        if depth >= MAX_NESTING {
            bail!(State, "Scopes nest at most {MAX_NESTING} deep. Open siblings instead.");
        }
        let opened = Instant::now();
        let inherited = parent.as_ref().map(|parent| &parent.limits);
        let own_deadline = options.timeout.and_then(|timeout| opened.checked_add(timeout));
        let deadline =
            own_deadline.into_iter().chain(inherited.and_then(|limits| limits.deadline)).min();
        let mut budgets = inherited.map(|limits| limits.budgets.clone()).unwrap_or_default();
        if let Some(limit) = options.limit {
            let owner = Label(options.name.as_deref()).to_string();
            budgets.push(Arc::new(Budget::new(owner.into(), limit)));
        }
        let scope = Resource::Scope(Arc::new(Self {
            name: options.name,
            opened,
            limits: Arc::new(Limits::new(deadline, budgets)),
            depth,
            owned: Mutex::new(Some(BTreeSet::new())),
        }));
        match parent {
            Some(parent) => parent.adopt(scope),
            None => Handle::insert_root(scope),
        }
    }

    pub fn of(handle: Handle) -> Result<Arc<Self>> {
        let scope = handle.with(|entry| match &entry.resource {
            Resource::Scope(scope) => Some(scope.clone()),
            _ => None,
        });
        scope.ok_or_else(|| Error::new(Kind::State, "The scope is closed."))
    }

    /// Takes ownership. If the scope has been closed meanwhile, the resource is freed instead.
    pub(crate) fn adopt(self: &Arc<Self>, resource: Resource) -> Result<Handle> {
        let mut overhead = Overhead::under(&self.limits);
        match resource {
            // It may take a call to make a model free its state.
            Resource::Call { .. } => overhead.force(resource.overhead()),
            _ => overhead
                .resize(resource.overhead())
                .map_err(|cause| refusal::explain(&cause, self))?,
        }
        let mut owned = self.owned.lock();
        let Some(owned) = owned.as_mut() else { bail!(State, "{self} is closed.") };
        let handle = Handle::insert(resource, Some(self.clone()), overhead)?;
        owned.insert(handle);
        Ok(handle)
    }

    pub(crate) fn disown(&self, handle: Handle) {
        self.owned.lock().as_mut().map(|owned| owned.remove(&handle));
    }

    /// Does not wait for a scope that is busy, which then counts as not empty.
    pub(crate) fn is_empty(&self) -> bool {
        self.owned.try_lock().is_some_and(|owned| owned.as_ref().is_none_or(BTreeSet::is_empty))
    }

    pub(crate) fn owned(&self) -> Vec<Handle> {
        self.owned.lock().iter().flatten().copied().collect()
    }

    pub(crate) fn close(&self) {
        self.limits.cancel();
        let owned = self.owned.lock().take();
        for handle in owned.into_iter().flatten() {
            handle.close();
        }
    }

    /// Makes `charge` cover about `bytes` of passing memory. It moves in steps, and little is free.
    pub(crate) fn charge(&self, charge: &mut Overhead, bytes: usize) -> Result<()> {
        const STEP: usize = 64 << 10;
        charge.resize(bytes / STEP * STEP).map_err(|cause| refusal::explain(&cause, self))
    }

    /// Runs `work`, which allocates for this scope, on this thread.
    pub(crate) fn allocate<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        refusal::conclude(Operation::run(&self.limits, work), self).map_err(|error| {
            match error.kind {
                // Only calls are cancelled. To anything else, the scope is simply closed.
                Kind::Cancelled => Error::new(Kind::State, format!("{self} is closed.")),
                _ => error,
            }
        })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Label(self.name.as_deref()).fmt(out)
    }
}

/// How messages refer to a scope.
pub(crate) struct Label<'n>(pub Option<&'n str>);

impl fmt::Display for Label<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(name) => write!(out, "Scope {name:?}"),
            None => out.write_str("An unnamed scope"),
        }
    }
}
