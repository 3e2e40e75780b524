//! Who holds how much.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use torchscope_memory::Figures;
use torchscope_model::footprint::{Footprint, Largest, note_tensor};
use torchscope_model::{Model, cuda};
use torchscope_platform as platform;
use torchscope_torch::{ByteSize, Device, Error, Kind, Result};

use crate::leaves::Leaf;
use crate::models;
use crate::scope::{self, Handle, Label, Resource, Scope};
use crate::wire::Writer;

/// How many of a holder's sites are listed.
const LISTED: usize = 5;

/// An open scope, without its children, or a model with all of its handles.
struct Holder {
    is_model: bool,
    name: Option<String>,
    since: Instant,
    site: Option<String>,
    footprint: Footprint,
    unseen_bytes: usize,
    handles: usize,
    largest: Largest,
    /// The handles and bytes that are known to come from each line.
    sites: HashMap<String, (usize, usize)>,
}

impl Holder {
    fn new(is_model: bool, name: Option<&str>, since: Instant) -> Self {
        Self {
            is_model,
            name: name.map(Into::into),
            since,
            site: None,
            footprint: Footprint::default(),
            unseen_bytes: 0,
            handles: 0,
            largest: Vec::new(),
            sites: HashMap::new(),
        }
    }

    fn of_scope(scope: &Scope) -> Self {
        Self::new(false, scope.name.as_deref(), scope.opened)
    }

    fn of_model(model: &Model, since: Instant) -> Self {
        let mut holder = Self::new(true, Some(&model.name), since);
        (holder.footprint, holder.unseen_bytes) = (model.footprint(), model.unseen_bytes());
        holder.largest.clone_from(&model.largest_weights);
        holder
    }

    fn add<'l>(&mut self, leaves: impl Iterator<Item = &'l Leaf>, site: Option<&str>) {
        let mut bytes = 0;
        for leaf in leaves {
            let footprint = leaf.footprint();
            bytes += footprint.bytes();
            if let Leaf::Tensor(tensor) = leaf {
                note_tensor(&mut self.largest, footprint.bytes(), tensor);
            }
            self.footprint.merge(&footprint);
        }
        self.handles += 1;
        if let Some(site) = site {
            let total = self.sites.entry(site.into()).or_default();
            *total = (total.0 + 1, total.1 + bytes);
        }
    }

    fn bytes(&self) -> usize {
        self.footprint.bytes() + self.unseen_bytes
    }

    fn top_sites(&self) -> Vec<(&String, &(usize, usize))> {
        let mut sites: Vec<_> = self.sites.iter().collect();
        sites.sort_by_key(|&(site, &(_, bytes))| (Reverse(bytes), site));
        sites.truncate(LISTED);
        sites
    }

    fn write(out: &mut Writer, holder: &Self) {
        let optional = |out: &mut Writer, text: &Option<String>| {
            _ = out.each(text.as_slice(), |out, text| _ = out.text(text))
        };
        out.byte(holder.is_model.into());
        optional(out, &holder.name);
        out.size(holder.since.elapsed().as_micros() as usize)
            .size(holder.bytes())
            .count(holder.handles);
        optional(out, &holder.site);
        out.each(&holder.largest, |out, (bytes, dtype, shape)| {
            out.size(*bytes)
                .byte(dtype.0.cast_unsigned())
                .each(shape, |out, &size| _ = out.long(size));
        });
        out.each(&holder.top_sites(), |out, &(site, &(count, bytes))| {
            _ = out.text(site).count(count).size(bytes)
        });
    }
}

/// Every holder, largest first.
fn holders() -> Vec<Holder> {
    holders_of(|_| true)
}

fn holders_of(is_wanted: impl Fn(&Resource) -> bool) -> Vec<Holder> {
    let mut by_address: HashMap<usize, Holder> = HashMap::new();
    scope::for_each_entry(|entry| {
        let site = entry.site.as_deref();
        let holder = match (&entry.resource, &entry.owner) {
            (resource, _) if !is_wanted(resource) => return,
            (Resource::Model { model, since }, _) => {
                let holder = by_address
                    .entry(Arc::as_ptr(model).addr())
                    .or_insert_with(|| Holder::of_model(model, *since));
                (holder.since, holder.handles) = (holder.since.min(*since), holder.handles + 1);
                holder
            }
            (Resource::Scope(scope), _) | (Resource::Values(_), Some(scope)) => by_address
                .entry(Arc::as_ptr(scope).addr())
                .or_insert_with(|| Holder::of_scope(scope)),
            (Resource::Values(_), None) | (Resource::Call { .. }, _) => return,
        };
        match &entry.resource {
            Resource::Values(holding) => holder.add(holding.iter(), site),
            _ => holder.site = site.map(Into::into).or(holder.site.take()),
        }
    });
    let mut holders: Vec<_> = by_address.into_values().collect();
    holders.sort_by_cached_key(|holder| (Reverse(holder.bytes()), holder.since));
    holders
}

/// The bytes of scopes, of models and of wrapped buffers. What both hold is the model's.
fn shares(holders: &[Holder], device: Device) -> [usize; 3] {
    let (mut scopes, mut models) = (Footprint::default(), Footprint::default());
    for holder in holders {
        if holder.is_model { &mut models } else { &mut scopes }.merge(&holder.footprint);
    }
    scopes.0.retain(|identity, _| !models.0.contains_key(identity));
    let unseen: usize =
        holders.iter().filter(|_| device == Device::CPU).map(|holder| holder.unseen_bytes).sum();
    let here = |footprint: &Footprint, wrapped| {
        footprint.bytes_where(|storage| (storage.device, storage.wrapped) == (device, wrapped))
    };
    [here(&scopes, false), here(&models, false) + unseen, here(&scopes, true) + here(&models, true)]
}

/// One figure, by the ordinal of `Figure.java`. Only the shares of the holders take a walk.
pub fn figure(index: usize, device: Device) -> Result<usize> {
    Ok(read_figure(index, &cuda::figures(device)?, || shares(&holders(), device)))
}

const FIGURES: usize = 10;

fn read_figure(index: usize, ledger: &Figures, shares: impl FnOnce() -> [usize; 3]) -> usize {
    match index {
        0 => ledger.outstanding,
        1 => ledger.pooled,
        2 => ledger.peak,
        3 => ledger.limit,
        4..=6 => shares()[index - 4],
        7 => platform::resident_bytes(),
        8 => platform::malloc_bytes(),
        _ => scope::open_handles(),
    }
}

/// The whole report, as `MemoryReport.java` reads it: the host, each GPU in use, then the holders.
pub fn write() -> Result<Vec<u8>> {
    let holders = holders();
    let ledgers = [Device::CPU]
        .into_iter()
        .chain(cuda::in_use())
        .map(|device| Ok((device, cuda::figures(device)?)));
    let mut out = Writer::new();
    out.each(&ledgers.collect::<Result<Vec<_>>>()?, |out, (device, ledger)| {
        let shares = shares(&holders, *device);
        out.byte(device.0.cast_unsigned());
        (0..FIGURES).for_each(|index| _ = out.size(read_figure(index, ledger, || shares)));
    });
    out.each(&holders, Holder::write);
    Ok(out.0)
}

/// Adds the largest holders to a memory error. Call it once the refused work has let go of its memory and its locks.
pub fn name_holders(error: Error) -> Error {
    error.reword(Kind::MemoryLimit, |message| format!("{message}{}", largest_holders()))
}

/// A walk over very many handles takes long, so refusals that come close together share one.
fn largest_holders() -> String {
    const SLOW: Duration = Duration::from_millis(20);
    static LAST: Mutex<Option<(String, Instant)>> = Mutex::new(None);
    let start = Instant::now();
    if let Some((text, _)) = LAST.lock().as_ref().filter(|(_, valid_until)| start < *valid_until) {
        return text.clone();
    }
    let text = describe_largest_holders();
    let elapsed = start.elapsed();
    *LAST.lock() = (elapsed > SLOW).then(|| (text.clone(), start + 10 * elapsed));
    text
}

/// A sentence about the three largest, or nothing if none holds anything.
fn describe_largest_holders() -> String {
    let mut text = String::new();
    // Memory is short, and there may be millions of scopes that hold nothing.
    let holds_anything =
        |resource: &Resource| !matches!(resource, Resource::Scope(scope) if scope.is_empty());
    for holder in holders_of(holds_anything).iter().take(3).filter(|holder| holder.bytes() > 0) {
        text += if text.is_empty() { " Largest holders: " } else { "; " };
        _ = match &holder.name {
            Some(name) if holder.is_model => write!(text, "Model {name:?}"),
            name => write!(text, "{}", Label(name.as_deref())),
        };
        _ = write!(text, ", {}", ByteSize(holder.bytes()));
        if let Some(site) =
            holder.top_sites().first().map(|&(site, _)| site).or(holder.site.as_ref())
        {
            _ = write!(text, ", from {site}");
        }
    }
    text
}

/// The bytes that a model, or a scope with its children, keeps alive.
pub fn bytes_of(handle: Handle) -> Result<usize> {
    if let Ok(model) = models::of(handle) {
        return Ok(model.footprint().bytes() + model.unseen_bytes());
    }
    let mut footprint = Footprint::default();
    let mut pending = Scope::of(handle)?.owned();
    while let Some(handle) = pending.pop() {
        let child = handle.with(|entry| match &entry.resource {
            Resource::Scope(child) => Some(child.clone()),
            Resource::Values(holding) => {
                holding.iter().for_each(|leaf| footprint.merge(&leaf.footprint()));
                None
            }
            Resource::Model { .. } | Resource::Call { .. } => None,
        });
        pending.extend(child.iter().flat_map(|child| child.owned()));
    }
    Ok(footprint.bytes())
}

/// The line that made what a handle owns: its own site, or that of something in it.
pub fn site_of(handle: Handle) -> Option<String> {
    let site = |handle: Handle| handle.with(|entry| entry.site.as_deref().map(String::from));
    site(handle).or_else(|| Scope::of(handle).ok()?.owned().into_iter().find_map(site))
}
