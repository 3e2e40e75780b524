//! Finds the storages that tensors and values keep alive.

use std::collections::{HashMap, HashSet};

use torchscope_torch::{DType, Device, IValue, Operator, Result, Tag, Tensor, Value, WeakStorage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    pub bytes: usize,
    pub device: Device,
    /// A buffer that Java lent. Such memory is not on the ledger.
    pub wrapped: bool,
}

/// Distinct storages, by identity.
#[derive(Clone, Default)]
pub struct Footprint(pub HashMap<usize, Storage>);

impl Footprint {
    pub fn of_tensor(tensor: &Tensor) -> Self {
        let mut footprint = Self::default();
        footprint.add_tensor(tensor);
        footprint
    }

    pub fn of_value(value: &IValue) -> Self {
        let mut footprint = Self::default();
        footprint.add_value(value);
        footprint
    }

    pub fn add_tensor(&mut self, tensor: &Tensor) {
        let device = tensor.device();
        if let Some(storage) = tensor.storage() {
            if device == Device::CPU || device.is_cuda() {
                let (bytes, wrapped) =
                    (storage.bytes(), device == Device::CPU && !storage.is_ours());
                self.0.insert(storage.identity(), Storage { bytes, device, wrapped });
            }
        } else if tensor.is_mkldnn() {
            let bytes = packed_bytes(tensor);
            self.0.insert(tensor.identity(), Storage { bytes, device, wrapped: false });
        } else if let Ok(parts) = sparse_parts(tensor) {
            parts.into_iter().for_each(|part| self.add_tensor(&part.into()));
        }
    }

    pub fn add_value(&mut self, value: &IValue) {
        all_parts(value)
            .filter_map(|part| part.as_tensor())
            .for_each(|tensor| self.add_tensor(&tensor));
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    pub fn contains(&self, tensor: &Tensor) -> bool {
        tensor.storage().is_some_and(|storage| self.0.contains_key(&storage.identity()))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.keys().any(|identity| other.0.contains_key(identity))
    }

    /// The identity and bytes of each storage that is on a ledger.
    pub fn owned(&self) -> impl Iterator<Item = (usize, usize)> {
        self.0
            .iter()
            .filter(|(_, storage)| !storage.wrapped)
            .map(|(&identity, storage)| (identity, storage.bytes))
    }

    pub fn bytes(&self) -> usize {
        self.owned().map(|(_, bytes)| bytes).sum()
    }

    pub fn bytes_where(&self, wanted: impl Fn(&Storage) -> bool) -> usize {
        self.0.values().filter(|storage| wanted(storage)).map(|storage| storage.bytes).sum()
    }
}

/// A footprint that may be kept while the storages in it are freed.
pub struct Snapshot {
    footprint: Footprint,
    watched: Vec<(usize, WeakStorage)>,
}

impl Snapshot {
    pub fn of(value: &IValue) -> Self {
        let mut snapshot = Self { footprint: Footprint::default(), watched: Vec::new() };
        for tensor in all_parts(value).filter_map(|part| part.as_tensor()) {
            snapshot.footprint.add_tensor(&tensor);
            snapshot
                .watched
                .extend(tensor.storage().map(|storage| (storage.identity(), storage.watch())));
        }
        snapshot
    }

    pub fn still_alive(&self) -> Footprint {
        let mut footprint = self.footprint.clone();
        for (identity, _) in self.watched.iter().filter(|(_, storage)| storage.is_freed()) {
            footprint.0.remove(identity);
        }
        footprint
    }
}

/// `value` and every tensor and container inside it. A container comes once, so cycles are harmless.
pub fn all_parts(value: &IValue) -> impl Iterator<Item = Value> {
    let mut seen = HashSet::new();
    let mut pending = vec![Value::from(value)];
    std::iter::from_fn(move || {
        let value = pending.pop()?;
        let unseen = |part: &&IValue| match part.tag() {
            Tag::Tensor => true,
            Tag::List | Tag::Tuple | Tag::Dict | Tag::Object | Tag::Future => {
                seen.insert(part.identity())
            }
            _ => false,
        };
        if let Ok(parts) = value.parts() {
            pending.extend(parts.iter().filter(unseen).map(Value::from));
        }
        Some(value)
    })
}

fn sparse_parts(tensor: &Tensor) -> Result<Vec<tch::Tensor>> {
    Ok(if tensor.is_sparse() {
        vec![tensor.f_internal_values()?, tensor.f_internal_indices()?]
    } else if tensor.is_compressed_sparse() {
        vec![tensor.f_values()?, tensor.f_crow_indices()?, tensor.f_col_indices()?]
    } else {
        vec![tensor.f_values()?, tensor.f_ccol_indices()?, tensor.f_row_indices()?]
    })
}

/// The size of a tensor in one of oneDNN's layouts.
fn packed_bytes(tensor: &Tensor) -> usize {
    static NBYTES: Operator = Operator::new("mkldnn::_nbytes");
    let bytes = NBYTES.call([tensor.into()]).ok().and_then(|bytes| bytes.as_int());
    bytes.and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(0)
}

/// How many of a holder's tensors are listed in a report.
const LISTED: usize = 5;

/// The bytes, dtype and shape of the largest tensors, largest first.
pub type Largest = Vec<(usize, DType, Vec<i64>)>;

/// Keeps `largest` the list of the largest tensors that it has been shown.
pub fn note_tensor(largest: &mut Largest, bytes: usize, tensor: &Tensor) {
    let rank = largest.partition_point(|&(other, ..)| other >= bytes);
    if rank < LISTED {
        largest.insert(rank, (bytes, tensor.dtype(), tensor.sizes().unwrap_or_default().to_vec()));
        largest.truncate(LISTED);
    }
}
