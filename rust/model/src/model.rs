//! A loaded model: its methods, its state and the memory that it holds.

mod access;
mod checksums;
mod file;
mod isolation;
mod load;
mod method;
mod python_names;
mod source;
mod state;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use torchscope_memory::Booking;

pub use access::{StateGuard, Ticket, Writes};
pub use load::{ModelOptions, Origin};
pub use method::Method;
pub use state::{Guarded, Mutations, StateLock};

use torchscope_torch::{Device, Error, IValue, Kind, Result, Tag, Tensor, Value, bail, runtime};

use crate::footprint::{Footprint, Largest};
use crate::plan::PackedWeights;
use crate::{cuda, vision};

pub struct Model {
    pub name: String,
    pub device: Device,
    pub methods: Vec<Method>,
    pub largest_weights: Largest,
    pub root: Guarded,
    /// Tensors in the code, as tracing and freezing leave them.
    constants: Footprint,
    packed: PackedWeights,
    pub extra_files: BTreeMap<String, Vec<u8>>,
    /// Bytes from our allocator that only libtorch's own classes can see.
    hidden_bytes: usize,
    /// Weights that libtorch keeps outside our allocator.
    booked: Option<Booking>,
    /// The same on a GPU.
    booked_on_gpu: Option<cuda::Booking>,
}

impl Model {
    fn new(
        name: String,
        device: Device,
        object: Value,
        methods: Vec<Method>,
        lock: StateLock,
    ) -> Self {
        Self {
            name,
            device,
            methods,
            largest_weights: Largest::new(),
            root: Guarded::new(object, Arc::new(lock)),
            constants: Footprint::default(),
            packed: PackedWeights::default(),
            extra_files: BTreeMap::new(),
            hidden_bytes: 0,
            booked: None,
            booked_on_gpu: None,
        }
    }

    pub fn object(&self) -> &IValue {
        &self.root.value
    }

    pub fn state(&self) -> &Arc<StateLock> {
        &self.root.lock
    }

    pub fn method_index(&self, name: &str) -> Result<usize> {
        self.methods.iter().position(|method| method.name == name).ok_or_else(|| {
            let names: Vec<_> = self.methods.iter().map(|method| method.name.as_str()).collect();
            let message = format!(
                "Model {:?} has no method {name:?}. It has: {}.",
                self.name,
                names.join(", ")
            );
            Error::new(Kind::Argument, message)
        })
    }

    /// Follows a path such as `encoder.0.weight`. The caller holds the state lock.
    pub fn attribute(&self, path: &str) -> Result<Value> {
        let members = |value: &IValue| match value.tag() {
            Tag::Object => Ok::<_, Error>(value.type_of()?.member_names()),
            _ => Ok(Vec::new()),
        };
        let mut value = Value::from(self.object());
        for name in path.split('.') {
            let names = members(&value)?;
            if !names.iter().any(|other| other == name) {
                bail!(
                    Argument,
                    "There is no {name:?} on the way to {path:?}. There is: {}.",
                    names.join(", ")
                );
            }
            value = value.field(name)?;
        }
        if value.type_of()?.is_module() {
            bail!(
                Argument,
                "{path:?} is a submodule. Name one of its attributes: {}.",
                members(&value)?.join(", ")
            );
        }
        Ok(value)
    }

    /// A copy of one of the model's tensors, with the values that the file gave it, or those that they were rounded to.
    pub fn copy_of(&self, tensor: &Tensor) -> Result<Tensor> {
        self.packed.unpack(tensor).unwrap_or_else(|| cuda::duplicate(tensor))
    }

    /// What a method could write to. The caller holds the state lock.
    pub fn written_state(&self) -> Footprint {
        let mut state = Footprint::of_value(self.object());
        state.merge(&self.constants);
        state
    }

    /// The storages that can be seen. [`Self::unseen_bytes`] has the rest.
    pub fn footprint(&self) -> Footprint {
        let mut footprint = self.root.footprint();
        footprint.merge(&self.constants);
        self.packed.add_to(&mut footprint);
        self.booked_on_gpu.iter().for_each(|booking| booking.add_to(&mut footprint));
        footprint
    }

    pub fn unseen_bytes(&self) -> usize {
        self.hidden_bytes + self.booked.as_ref().map_or(0, Booking::bytes)
    }
}

/// Loads a library of custom operators, for the life of the process.
pub fn load_operators(path: &Path) -> Result<()> {
    runtime::load_library(path)
        .or_else(|error| bail!(Load, "Cannot load operators from {path:?}: {error}"))?;
    vision::look_for_library();
    Ok(())
}
