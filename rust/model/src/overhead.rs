//! Counts a call's lists, dicts, strings and views against its limits.
//!
//! They come from C++'s allocator, where nothing sees them freed. So the operators that make them
//! report an estimate, and the call holds on to the large ones. When it is the last to refer to
//! one, that one is dead. The estimates add up to too much in time, and a recount then corrects them.

mod size;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use torchscope_memory::{Operation, Overhead};

pub use size::{
    CONTAINER, ENTRY, SLOT, TENSOR, TEXT_COPIES, of_copying, of_nested_lists, of_printing,
    of_tensor, of_value,
};

use torchscope_torch::{IValue, Result, Tag, Value, bail};

/// The charge moves in steps of this, and most calls never take the first.
const STEP: usize = 64 << 10;
/// A container is held once it has this many elements. Smaller ones count as part of their parent.
const MANY_ELEMENTS: usize = 16;
const LONG_TEXT: usize = 4 << 10;
/// With more than this many held, only the latest are looked at for dead ones between recounts.
const FEW_HELD: usize = 256;
const LATEST: usize = 32;

struct Held {
    value: Value,
    bytes: usize,
    /// It is an argument or part of the model, so only its growth is this call's.
    is_older_than_call: bool,
}

#[derive(Default)]
struct Meter {
    held: FxHashMap<usize, Held>,
    /// The identities that were held last, oldest first.
    latest: VecDeque<usize>,
    /// The bytes of a list that has been let go of, so that an operator can reuse it.
    handed_over: Option<usize>,
    estimate: usize,
    /// What the last recount walked through.
    counted: usize,
    /// An earlier call has grown the model's state past a limit, so even a first step must fit.
    is_over_limit: bool,
    charge: Option<Overhead>,
}

thread_local!(static METER: RefCell<Option<Meter>> = const { RefCell::new(None) });

/// One call's meter, while its thread does something else.
pub(crate) struct Metering(Option<Meter>);

impl Metering {
    pub fn new(writes_state: bool) -> Self {
        let is_over_limit = writes_state && Operation::is_over_limit();
        Self(Some(Meter { is_over_limit, ..Meter::default() }))
    }

    /// Runs a part of the call.
    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        METER.set(self.0.take());
        let result = work();
        self.0 = METER.take();
        result
    }

    /// About how much of what the call has made may still be alive.
    pub fn estimate(&self) -> usize {
        self.0.as_ref().map_or(0, |meter| meter.estimate)
    }
}

fn with_meter(action: impl FnOnce(&mut Meter) -> Result<()>) -> Result<()> {
    METER.with_borrow_mut(|meter| meter.as_mut().map_or(Ok(()), action))
}

/// Checks that there is room for an operator to allocate `bytes`. [`add`] follows it.
pub fn reserve(bytes: usize) -> Result<()> {
    if bytes < LONG_TEXT {
        return Ok(());
    }
    with_meter(|meter| {
        meter.release_dead();
        meter.settle(bytes)
    })
}

/// Counts a value that an operator has made.
pub fn add(value: &IValue) -> Result<()> {
    with_meter(|meter| {
        match meter.handed_over.take() {
            Some(bytes) => meter.hold(value, bytes, false),
            None => meter.hold_if_large(value),
        }
        if meter.charge.is_some() || meter.estimate >= STEP { meter.settle(0) } else { Ok(()) }
    })
}

/// Comes before `first + second`, which copies `first` only if something else refers to it.
pub fn concatenate(first: &IValue, second: &IValue) -> Result<()> {
    let is_reused = METER.with_borrow(|meter| {
        first.references() == 2 && meter.as_ref().is_some_and(|meter| meter.is_held(first))
    });
    if !is_reused {
        return reserve(of_copying(first) + of_copying(second));
    }
    extend(first, of_new_value(second))?;
    with_meter(|meter| {
        meter.handed_over = meter.held.remove(&first.identity()).map(|held| held.bytes);
        Ok(())
    })
}

/// Counts `bytes` that an operator is about to add to a container.
pub fn extend(container: &IValue, bytes: usize) -> Result<()> {
    with_meter(|meter| {
        meter.settle(bytes)?;
        meter.estimate += bytes;
        if let Some(held) = meter.held.get_mut(&container.identity()) {
            held.bytes += bytes;
        } else if is_large(container) || bytes >= LONG_TEXT {
            meter.release_dead();
            // This call would have held one of its own before it got so long.
            meter.hold(container, bytes, container.length() > 8 * MANY_ELEMENTS);
        }
        Ok(())
    })
}

/// What storing a value in a container keeps alive, beyond what is counted already.
pub fn of_element(value: &IValue) -> usize {
    METER.with_borrow_mut(|meter| {
        let Some(meter) = meter else { return 0 };
        meter.hold_if_large(value);
        if meter.is_held(value) { 0 } else { meter.measure(value) }
    })
}

/// What a copy of a container would take.
pub fn of_new_value(value: &IValue) -> usize {
    METER.with_borrow(|meter| meter.as_ref().map_or(0, |meter| meter.measure(value)))
}

/// Lets go of the containers that the model has, so that their tensors are freed as they would be.
pub fn release_dead() {
    // This is called from the allocator, on any thread and at any time.
    _ = METER.try_with(|meter| {
        let mut meter = meter.try_borrow_mut().ok()?;
        let meter = meter.as_mut()?;
        let before = meter.estimate;
        meter.release_dead();
        let charge = meter.charge.as_mut()?;
        charge.force(charge.bytes().saturating_sub(before - meter.estimate));
        Some(())
    });
}

fn is_large(value: &IValue) -> bool {
    let length = value.length();
    length >= MANY_ELEMENTS && (length >= LONG_TEXT || value.tag() != Tag::String)
}

impl Meter {
    fn hold(&mut self, value: &IValue, bytes: usize, is_older_than_call: bool) {
        if self.latest.len() == LATEST {
            self.latest.pop_front();
        }
        self.latest.push_back(value.identity());
        self.held.insert(value.identity(), Held { value: value.into(), bytes, is_older_than_call });
    }

    fn hold_if_large(&mut self, value: &IValue) {
        if is_large(value) && !self.is_held(value) {
            self.release_dead();
            let bytes = self.measure(value);
            self.estimate += bytes;
            self.hold(value, bytes, false);
        }
    }

    fn is_held(&self, value: &IValue) -> bool {
        !self.held.is_empty() && self.held.contains_key(&value.identity())
    }

    /// Leaves out the parts that are held by themselves.
    fn measure(&self, value: &IValue) -> usize {
        size::without(value, &|part| self.is_held(part))
    }

    fn release_dead(&mut self) {
        if self.held.len() <= FEW_HELD {
            return self.release_all_dead();
        }
        // A container is held after those inside it, and its end can be theirs.
        for identity in self.latest.iter().rev() {
            if let Entry::Occupied(held) = self.held.entry(*identity)
                && held.get().value.references() == 1
            {
                self.estimate = self.estimate.saturating_sub(held.remove().bytes);
            }
        }
    }

    fn release_all_dead(&mut self) {
        // Letting go of a container can be the end of those inside it.
        loop {
            let before = self.held.len();
            for (_, dead) in self.held.extract_if(|_, held| held.value.references() == 1) {
                self.estimate = self.estimate.saturating_sub(dead.bytes);
            }
            if self.held.len() == before {
                return;
            }
        }
    }

    fn recount(&mut self) {
        self.release_all_dead();
        let sizes: Vec<_> = self.held.values().map(|held| self.measure(&held.value)).collect();
        self.counted = sizes.iter().sum();
        for (held, bytes) in self.held.values_mut().zip(sizes) {
            held.bytes = if held.is_older_than_call { bytes.min(held.bytes) } else { bytes };
        }
        self.estimate = self.held.values().map(|held| held.bytes).sum();
    }

    /// Makes the charge cover the estimate and `incoming` more.
    fn settle(&mut self, incoming: usize) -> Result<()> {
        if self.estimate > 2 * self.counted + STEP {
            self.recount();
        }
        if self.try_charge(incoming).is_err() {
            // Recounting again and again at the limit would take for ever, so it must gain a tenth.
            self.recount();
            if let Err(refusal) = self.try_charge(incoming.saturating_add(self.estimate / 10)) {
                Operation::fail_current(&refusal);
                bail!(MemoryLimit, "the allocation was refused");
            }
        }
        Ok(())
    }

    fn try_charge(&mut self, incoming: usize) -> Result<(), torchscope_memory::Refusal> {
        let needed = self.estimate.saturating_add(incoming).min(usize::MAX / 2);
        if needed < STEP && self.charge.is_none() && !self.is_over_limit {
            return Ok(());
        }
        self.charge.get_or_insert_with(Overhead::of_operation).resize(needed.next_multiple_of(STEP))
    }
}
