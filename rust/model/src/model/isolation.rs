//! Finds out whether anything else can reach an object or its parts.

use std::time::Instant;

use torchscope_torch::{IValue, Tag, Value};

/// What is known of one object. A new one is taken to share everything.
pub(super) struct Isolation {
    /// The model or another object may refer to it.
    is_held: bool,
    pub shares_parts: bool,
    /// When another walk would take a small share of the time.
    due: Instant,
}

impl Isolation {
    pub fn new() -> Self {
        Self { is_held: true, shares_parts: true, due: Instant::now() }
    }

    pub fn is_complete(&self) -> bool {
        !self.is_held && !self.shares_parts
    }

    /// Tensors count only if some method writes to one.
    pub fn check_parts(&mut self, object: &IValue, writes_tensors: bool) {
        /// Up to this many are looked at after every call.
        const FEW_PARTS: usize = 256;
        let (start, mut parts) = (Instant::now(), 0);
        self.shares_parts = start < self.due || !owns_its_parts(object, writes_tensors, &mut parts);
        if parts > FEW_PARTS {
            self.due = start + 10 * start.elapsed();
        }
    }

    /// Calls that wait for the object refer to it too. So a second reference proves nothing, unless
    /// the last call `may_have_stored` it.
    pub fn check_holders(&mut self, object: &IValue, may_have_stored: bool) {
        self.is_held = object.references() > 1 && (self.is_held || may_have_stored);
    }
}

/// Whether each part that can change has one reference, from its container. Adds the parts that it looks at to `count`.
fn owns_its_parts(object: &IValue, writes_tensors: bool, count: &mut usize) -> bool {
    /// With the one in the list of parts.
    const SOLE_OWNER: usize = 2;
    let mut pending = vec![Value::from(object)];
    while let Some(container) = pending.pop() {
        let Ok(parts) = container.parts() else { return false };
        *count += parts.len();
        for part in parts.iter() {
            let is_owned = match part.tag() {
                Tag::List | Tag::Tuple | Tag::Dict | Tag::Object => {
                    let is_owned = part.references() == SOLE_OWNER;
                    pending.push(part.into());
                    is_owned
                }
                Tag::Tensor => {
                    !writes_tensors || (part.references() == SOLE_OWNER && owns_storage(part))
                }
                // What a C++ class or a future holds cannot be seen.
                Tag::Future | Tag::Other => false,
                _ => true,
            };
            if !is_owned {
                return false;
            }
        }
    }
    true
}

fn owns_storage(tensor: &IValue) -> bool {
    tensor
        .as_tensor()
        .is_some_and(|tensor| tensor.storage().is_some_and(|storage| storage.references() == 1))
}
