//! What values take in malloc's heap, rounded up. Tensor storage is not included.

use rustc_hash::{FxHashMap, FxHashSet};
use torchscope_torch::{IValue, Tag, Tensor};

/// An element of a list is 16 bytes, and a list that grows is held twice while it moves.
/// malloc then keeps its smaller buffers.
pub const SLOT: usize = 40;
/// A dict's entry is 56 bytes, in a table that is a quarter full after it has doubled.
pub const ENTRY: usize = 340;
/// An empty list, dict, tuple, object or string.
pub const CONTAINER: usize = 112;
/// libtorch's records of a tensor and of its storage.
pub const TENSOR: usize = 384;
/// libtorch copies a string before it works on it, and builds the result in a buffer that doubles.
/// malloc then keeps the smaller buffers, of up to 32 MiB each.
pub const TEXT_COPIES: usize = 8;
/// Nothing that a call makes is deeper, and the rest of a model's own data goes uncounted.
const DEEPEST: usize = 300;

pub fn of_tensor(tensor: &Tensor) -> usize {
    TENSOR + 2 * size_of::<i64>() * tensor.sizes().map_or(0, <[i64]>::len)
}

/// What `tensor.tolist()` makes.
pub fn of_nested_lists(tensor: &Tensor) -> usize {
    let (mut lists, mut bytes) = (1_usize, 0_usize);
    for &size in tensor.sizes().unwrap_or_default() {
        let each = (size as usize).saturating_mul(SLOT).saturating_add(CONTAINER);
        bytes = bytes.saturating_add(lists.saturating_mul(each));
        lists = lists.saturating_mul(size as usize);
    }
    bytes
}

/// The most that an operator needs to make a value like this one, which shares its elements.
pub fn of_copying(value: &IValue) -> usize {
    let tag = value.tag();
    own_bytes(value, tag) * if tag == Tag::String { TEXT_COPIES } else { 1 }
}

/// A value without what it refers to.
fn own_bytes(value: &IValue, tag: Tag) -> usize {
    match tag {
        Tag::Tensor => value.as_tensor().map_or(0, |tensor| of_tensor(&tensor)),
        Tag::String => CONTAINER + value.length(),
        Tag::List => CONTAINER + SLOT * value.length(),
        Tag::Dict => CONTAINER + ENTRY * value.length(),
        Tag::Tuple | Tag::Object | Tag::Future | Tag::Complex => CONTAINER,
        _ => 0,
    }
}

/// The most that printing a value needs. What it refers to twice is printed twice.
pub fn of_printing(value: &IValue) -> usize {
    fn length(value: &IValue, depth: usize, known: &mut FxHashMap<usize, usize>) -> usize {
        const NUMBER: usize = 8;
        if depth > DEEPEST || !matches!(value.tag(), Tag::List | Tag::Dict | Tag::Tuple) {
            return NUMBER + value.length();
        }
        if let Some(&bytes) = known.get(&value.identity()) {
            return bytes;
        }
        let mut bytes = 0_usize;
        _ = value.try_for_each_part(|part| {
            bytes = bytes.saturating_add(length(part, depth + 1, known));
            Ok(())
        });
        known.insert(value.identity(), bytes);
        bytes
    }
    length(value, 0, &mut FxHashMap::default()).saturating_mul(TEXT_COPIES)
}

/// A value with everything in it. What it refers to twice counts once.
pub fn of_value(value: &IValue) -> usize {
    without(value, &|_| false)
}

/// As [`of_value`], leaving out some of its parts.
pub(super) fn without(value: &IValue, is_left_out: &dyn Fn(&IValue) -> bool) -> usize {
    let mut walk = Walk { is_left_out, shared: FxHashSet::default(), bytes: 0 };
    walk.visit(value, 0);
    walk.bytes
}

struct Walk<'w> {
    is_left_out: &'w dyn Fn(&IValue) -> bool,
    /// The parts seen so far that something else refers to as well.
    shared: FxHashSet<usize>,
    bytes: usize,
}

impl Walk<'_> {
    fn visit(&mut self, value: &IValue, depth: usize) {
        let tag = value.tag();
        self.bytes += own_bytes(value, tag);
        if depth > DEEPEST
            || !matches!(tag, Tag::List | Tag::Dict | Tag::Tuple | Tag::Object | Tag::Future)
        {
            return;
        }
        // A list is looked into in place. The parts of anything else are copies.
        let own_references = if tag == Tag::List { 1 } else { 2 };
        _ = value.try_for_each_part(|part| {
            self.bytes += if matches!(tag, Tag::Tuple | Tag::Object) { SLOT / 2 } else { 0 };
            let is_new = part.identity() != 0
                && !(self.is_left_out)(part)
                && (part.references() <= own_references || self.shared.insert(part.identity()));
            if is_new {
                self.visit(part, depth + 1);
            }
            Ok(())
        });
    }
}
