//! TorchScript modules and the archives that hold them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cxx::UniquePtr;

use super::bridge::{self, Block, Function, Schema};
use super::{Device, Graph, Value};
use crate::Result;

/// One of PyTorch's zip files. Record names leave out the folder that holds them all.
pub struct Archive {
    raw: UniquePtr<bridge::Archive>,
    pub names: Vec<String>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let mut raw = bridge::open_archive(path.as_os_str().as_bytes())?;
        Ok(Self { names: bridge::record_names(raw.pin_mut())?, raw })
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|other| other == name)
    }

    pub fn read(&mut self, name: &str) -> Result<Vec<u8>> {
        Ok(bridge::read_record(self.raw.pin_mut(), name)?.as_bytes().to_vec())
    }
}

pub struct Module(UniquePtr<bridge::Module>);

impl Module {
    pub fn load(path: &Path, device: Device) -> Result<Self> {
        Ok(Self(bridge::load(path.as_os_str().as_bytes(), device.0)?))
    }

    /// Compiles method definitions. `G` says what their global names mean.
    pub fn compile<G: Globals>(source: &str) -> Result<Self> {
        let lookup = |name: &str| G::lookup(name).map_or_else(UniquePtr::null, |value| value.0);
        Ok(Self(bridge::compile(source, lookup)?))
    }

    /// The `self` of its methods, which keeps the module and its code alive.
    pub fn object(&self) -> Value {
        Value(bridge::module_object(&self.0))
    }

    pub fn methods(&self) -> impl Iterator<Item = &Function> {
        bridge::methods(&self.0).iter()
    }

    /// Visits every function and method that the module's code defines.
    pub fn for_each_function(&self, visit: impl FnMut(&Function) -> Result<()>) -> Result<()> {
        bridge::functions(&self.0).iter().try_for_each(visit)
    }
}

pub trait Globals {
    /// What a dotted name stands for: `None` the value for a namespace, `"raise"` for an exception
    /// class, another string for that operator, or any other constant.
    fn lookup(name: &str) -> Option<Value>;
}

impl Function {
    pub fn name(&self) -> &str {
        bridge::function_name(self).to_str().unwrap_or_default()
    }

    pub fn schema(&self) -> Result<&Schema> {
        Ok(bridge::function_schema(self)?)
    }

    /// The graph as it was written. Edit it before anything is inlined.
    pub fn source(&self) -> Result<&Block> {
        Ok(bridge::source_graph(self)?)
    }

    /// The graph that PyTorch itself would start from, with calls inlined.
    pub fn inlined(&self) -> Result<Graph> {
        Ok(Graph::new(bridge::inlined_copy(self)?))
    }
}
