//! Writes a value out for Java. Containers are copied, so a model cannot change a result later.

use std::sync::Arc;

use once_cell::unsync::OnceCell;
use rustc_hash::FxHashSet;
use torchscope_memory::Overhead;
use torchscope_model::footprint::{Footprint, all_parts};
use torchscope_model::{Guarded, Model, StateLock, cuda, overhead};
use torchscope_torch::{IValue, Result, Tag, Tensor, bail};

use crate::holding::{self, Field};
use crate::leaves::Leaf;
use crate::scope::{Handle, Scope};
use crate::wire::{MAX_DEPTH, Writer, tag};

/// A Java array holds little more, and shared lists can make a small value expand without bound.
const MAX_BYTES: usize = 2_000_000_000;

/// Whether a result may share storage with the model.
#[derive(Clone, Copy)]
pub(super) enum Sharing<'s> {
    /// Unless the model writes to its own tensors, as the next call might while this one is read.
    /// Those of the objects that it was given count as its own.
    UnlessWritten(&'s [Arc<Guarded>]),
    Never,
}

pub(super) struct Reply<'r> {
    out: Writer,
    lock: &'r Arc<StateLock>,
    scope: &'r Scope,
    /// For `out` and the leaves so far, since shared lists can make a small value expand.
    charge: Overhead,
    leaves: usize,
    /// Takes a leaf, and returns its number.
    place: &'r mut dyn FnMut(Field) -> Result<usize>,
    prepare: &'r dyn Fn(Tensor) -> Result<Tensor>,
}

impl<'r> Reply<'r> {
    fn new(
        lock: &'r Arc<StateLock>,
        scope: &'r Scope,
        place: &'r mut dyn FnMut(Field) -> Result<usize>,
        prepare: &'r dyn Fn(Tensor) -> Result<Tensor>,
    ) -> Self {
        let charge = Overhead::under(&scope.limits);
        Self { out: Writer::new(), lock, scope, charge, leaves: 0, place, prepare }
    }

    /// The value, then the handle that `scope` holds its leaves under, or none if it has no leaf.
    /// The objects among them are added to `objects`.
    pub fn of_value(
        model: &Model,
        scope: &Arc<Scope>,
        value: &IValue,
        sharing: Sharing,
        objects: &mut Vec<Arc<Guarded>>,
    ) -> Result<Vec<u8>> {
        let state: OnceCell<Footprint> = OnceCell::new();
        let prepare = |tensor: Tensor| {
            let needs_copy = match sharing {
                Sharing::Never => true,
                Sharing::UnlessWritten(given) => {
                    model.state().mutations.writes_tensors
                        && state.get_or_init(|| writable(model, given, value)).contains(&tensor)
                }
            };
            if needs_copy {
                scope.allocate(|| model.copy_of(&tensor))
            } else if tensor.references() > 2 {
                // More than the value and we refer to it, so the model may still reshape it.
                tensor.alias()
            } else {
                Ok(tensor)
            }
        };
        let mut leaves = Vec::new();
        let mut place = |field: Field| {
            if let Leaf::Object(object) = &field.leaf {
                objects.push(object.clone());
            }
            leaves.push(field.leaf);
            Ok(leaves.len() - 1)
        };
        let mut out = Reply::new(model.state(), scope, &mut place, &prepare)
            .write(|reply| reply.value(value, 0))?;
        let handle = if leaves.is_empty() {
            Handle::NONE
        } else {
            holding::adopt(scope, leaves.into_iter().enumerate())?
        };
        out.long(handle.0);
        Ok(out.0)
    }

    /// The fields of the object that is leaf `number` of `handle`, as a named tuple.
    pub fn of_fields(handle: Handle, number: usize, object: &Guarded) -> Result<Vec<u8>> {
        let scope = holding::owner(handle)?;
        let mut current = FxHashSet::default();
        let mut place = |field| {
            holding::include(handle, number, field).inspect(|&leaf| _ = current.insert(leaf))
        };
        // A storage that Java can read must never be resized.
        let prepare = |tensor: Tensor| match object.lock.mutations.resizes_tensors {
            true => scope.allocate(|| cuda::duplicate(&tensor)),
            false => tensor.alias(),
        };
        let out = Reply::new(&object.lock, &scope, &mut place, &prepare)
            .write(|reply| reply.tuple(&object.value, 0))?;
        holding::drop_former_fields(handle, number, &current);
        Ok(out.0)
    }

    fn write(mut self, content: impl FnOnce(&mut Self) -> Result<()>) -> Result<Writer> {
        content(&mut self).map(|()| self.out)
    }

    fn value(&mut self, value: &IValue, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            bail!(Execution, "The result nests more than {MAX_DEPTH} deep, or contains itself.");
        }
        if self.out.0.len() > MAX_BYTES {
            bail!(
                Execution,
                "The result's lists and strings take more than 2 GB. Return tensors instead."
            );
        }
        let incoming = value.as_bytes().map_or(0, <[u8]>::len);
        self.scope.charge(
            &mut self.charge,
            self.out.0.len() + incoming + self.leaves * overhead::TENSOR,
        )?;
        let out = &mut self.out;
        if let Some(tensor) = value.as_tensor() {
            return self.tensor(tensor);
        } else if let Some(number) = value.as_int() {
            out.byte(tag::INT).long(number);
        } else if let Some(number) = value.as_double() {
            out.byte(tag::DOUBLE).double(number);
        } else if let Some(text) = value.as_bytes() {
            out.byte(tag::STRING).text(text);
        } else if let Some(flag) = value.as_bool() {
            out.byte(tag::BOOL).byte(flag.into());
        } else if let Some([real, imaginary]) = value.as_complex() {
            out.byte(tag::COMPLEX).double(real).double(imaginary);
        } else if let Some(device) = value.as_device() {
            out.byte(tag::DEVICE).byte(device.0.cast_unsigned());
        } else {
            return self.compound(value, depth);
        }
        Ok(())
    }

    fn compound(&mut self, value: &IValue, depth: usize) -> Result<()> {
        let tag = match value.tag() {
            Tag::None => {
                self.out.byte(tag::NONE);
                return Ok(());
            }
            Tag::Tuple => return self.tuple(value, depth),
            Tag::Object => return self.object(value),
            Tag::Future => {
                return value.parts()?.iter().try_for_each(|result| self.value(result, depth + 1));
            }
            Tag::List => tag::LIST,
            Tag::Dict => tag::DICT,
            Tag::Enum => tag::ENUM,
            _ => bail!(
                Execution,
                "The result holds a {}, which has no form in Java.",
                *value.type_of()?
            ),
        };
        self.out.byte(tag);
        self.parts(value, depth)
    }

    fn parts(&mut self, value: &IValue, depth: usize) -> Result<()> {
        let count = if value.tag() == Tag::List { value.length() } else { value.parts()?.len() };
        self.out.count(count);
        value.try_for_each_part(|part| self.value(part, depth + 1))
    }

    fn tuple(&mut self, value: &IValue, depth: usize) -> Result<()> {
        self.out
            .byte(tag::TUPLE)
            .each(&value.type_of()?.member_names(), |out, name| _ = out.text(name));
        self.parts(value, depth)
    }

    fn object(&mut self, value: &IValue) -> Result<()> {
        let object = Guarded::of_object(value, self.lock);
        let number = self.leaf(Leaf::Object(object), value.identity())?;
        self.out.byte(tag::OBJECT).count(number).text(value.type_of()?.to_string());
        Ok(())
    }

    fn leaf(&mut self, leaf: Leaf, origin: usize) -> Result<usize> {
        self.leaves += 1;
        (self.place)(Field { leaf, origin })
    }

    fn tensor(&mut self, tensor: Tensor) -> Result<()> {
        let origin = tensor.identity();
        let tensor = (self.prepare)(tensor)?;
        tensor.storage().inspect(|storage| storage.forbid_resizing());
        self.out
            .byte(tag::TENSOR)
            .byte(tensor.dtype().0.cast_unsigned())
            .byte(tensor.device().0.cast_unsigned());
        // A nested tensor has no sizes.
        let sizes = tensor.sizes().ok();
        self.out
            .byte(sizes.is_some().into())
            .each(sizes.unwrap_or_default(), |out, &size| _ = out.long(size));
        self.out.size(tensor.storage().map_or(0, |storage| storage.bytes()));
        let number = self.leaf(Leaf::Tensor(tensor), origin)?;
        self.out.count(number);
        Ok(())
    }
}

/// What a later call could write to: the model's state, and the objects given to or made by this one.
fn writable(model: &Model, given: &[Arc<Guarded>], result: &IValue) -> Footprint {
    let mut state = model.written_state();
    given.iter().for_each(|object| state.add_value(&object.value));
    all_parts(result)
        .filter(|part| part.tag() == Tag::Object)
        .for_each(|object| state.add_value(&object));
    state
}
