//! TorchScript modules and the archives that hold them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cxx::UniquePtr;

use crate::bridge::{self, Block, Function, GraphValue, Meaning, Node, Schema};
use crate::{Device, Graph, Memory, Result, Type, Value};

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

    pub fn size_of(&mut self, name: &str) -> Result<usize> {
        Ok(bridge::record_size(self.raw.pin_mut(), name)?)
    }

    /// Fails unless the record has exactly the size of `memory`.
    pub fn read_into(&mut self, name: &str, memory: Memory) -> Result<()> {
        let bytes = memory.as_ptr();
        // SAFETY: the memory is valid for writing, and libtorch checks the record against its size.
        Ok(unsafe {
            bridge::read_record_into(self.raw.pin_mut(), name, bytes.cast().as_ptr(), bytes.len())
        }?)
    }
}

pub struct Module(UniquePtr<bridge::Module>);

impl Module {
    pub fn load(path: &Path, device: Device) -> Result<Self> {
        Ok(Self(bridge::load(path.as_os_str().as_bytes(), device.0)?))
    }

    /// Compiles method definitions. `G` says what their global names mean.
    pub fn compile<G: Globals>(source: &str) -> Result<Self> {
        let lookup = |name: &str, meaning: &mut Meaning| {
            let detail;
            (*meaning, detail) = match G::lookup(name) {
                None => (Meaning::Unknown, Value::none()),
                Some(Global::Namespace) => (Meaning::Namespace, Value::none()),
                Some(Global::Constant(value)) => (Meaning::Constant, value),
                Some(Global::Exception) => (Meaning::Exception, Value::none()),
                Some(Global::Operator(name)) => (Meaning::Operator, name.as_str().into()),
                Some(Global::Functions(sources)) => {
                    let list = Value::list(&Type::any(), &sources.into_iter().collect());
                    (Meaning::Functions, list.expect("a list of `Any` takes strings"))
                }
                Some(Global::Refused(reason)) => (Meaning::Refused, reason.as_str().into()),
            };
            detail.0
        };
        Ok(Self(bridge::compile(source, lookup)?))
    }

    /// The `self` of its methods, which keeps the module and its code alive.
    pub fn object(&self) -> Value {
        Value(bridge::module_object(&self.0))
    }

    pub fn methods(&self) -> impl Iterator<Item = &Function> {
        bridge::methods(&self.0).iter()
    }

    /// The hooks that run before `forward`, in order.
    pub fn pre_hooks(&self) -> impl Iterator<Item = &Function> {
        bridge::pre_hooks(&self.0).iter()
    }

    /// The hooks that run after `forward`, in order.
    pub fn post_hooks(&self) -> impl Iterator<Item = &Function> {
        bridge::post_hooks(&self.0).iter()
    }

    /// Visits every function and method that the module's code defines.
    pub fn for_each_function(&self, visit: impl FnMut(&Function) -> Result<()>) -> Result<()> {
        bridge::functions(&self.0).iter().try_for_each(visit)
    }
}

/// What a name in compiled source stands for.
pub enum Global {
    Namespace,
    Constant(Value),
    Exception,
    /// With its qualified name.
    Operator(String),
    /// With the source of each overload.
    Functions(Vec<&'static str>),
    /// A compile error, with its message.
    Refused(String),
}

pub trait Globals {
    /// `None` for a name without dots that is not defined.
    fn lookup(dotted_name: &str) -> Option<Global>;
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

    /// Inlines the function before `call`, whose inputs are its arguments. Returns its result.
    pub fn insert_body<'g>(&self, call: &'g Node) -> Result<&'g GraphValue> {
        Ok(bridge::insert_body(call, self)?)
    }

    /// The graph that PyTorch itself would start from, with calls inlined.
    pub fn inlined(&self) -> Result<Graph> {
        Ok(Graph::new(bridge::inlined_copy(self)?))
    }
}
