//! Grants calls access to a model's state, in the order in which they asked.
//!
//! It is a readers-writer lock on the model together with one on each object, and no thread waits in it.
//! An object that may share anything with the model or with another object counts as part of the model.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

/// About as long as handing a call to a worker takes.
const SPIN_TIME: Duration = Duration::from_micros(50);

/// What a method may change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writes {
    Nothing,
    /// Only the objects that it is given.
    Objects,
    Model,
}

/// The lock of one object.
#[derive(Default)]
pub(super) struct ObjectLock {
    /// Nothing else can reach the object or its parts. It changes only while the object is claimed.
    pub is_isolated: AtomicBool,
}

pub(super) struct Claim {
    pub writes: Writes,
    pub objects: Vec<Arc<ObjectLock>>,
}

impl Claim {
    /// What it may change, given what its objects share now.
    fn reach(&self) -> Writes {
        let is_shared = |object: &Arc<ObjectLock>| !object.is_isolated.load(SeqCst);
        match self.writes {
            Writes::Objects if self.objects.iter().any(is_shared) => Writes::Model,
            other => other,
        }
    }

    fn addresses(&self) -> impl Iterator<Item = usize> {
        self.objects.iter().map(|object| Arc::as_ptr(object).addr())
    }
}

type Waker = Box<dyn FnOnce() + Send>;

struct Request {
    number: u64,
    claim: Claim,
    waker: Option<Waker>,
}

#[derive(Default)]
struct Requests {
    granted: BTreeMap<u64, Claim>,
    /// How many of those may write.
    writers: usize,
    /// In the order of their numbers.
    waiting: VecDeque<Request>,
    next_number: u64,
}

/// The sum of the claims that go before another.
#[derive(Default)]
struct Earlier {
    any: bool,
    writes_model: bool,
    read: FxHashSet<usize>,
    written: FxHashSet<usize>,
}

impl Earlier {
    fn add(&mut self, claim: &Claim, writes: Writes) {
        self.any = true;
        match writes {
            Writes::Nothing => self.read.extend(claim.addresses()),
            Writes::Objects => self.written.extend(claim.addresses()),
            Writes::Model => self.writes_model = true,
        }
    }

    fn allows(&self, claim: &Claim, writes: Writes) -> bool {
        let is_free = |object| {
            !self.written.contains(&object)
                && (writes == Writes::Nothing || !self.read.contains(&object))
        };
        match writes {
            Writes::Model => !self.any,
            _ => !self.writes_model && claim.addresses().all(is_free),
        }
    }
}

impl Requests {
    /// Grants each request that conflicts with none before it. Call the wakers once the lock is released.
    fn grant(&mut self) -> Vec<Waker> {
        if self.waiting.is_empty() {
            return Vec::new();
        }
        let only_read = self.writers == 0
            && self.waiting.iter().all(|request| request.claim.writes == Writes::Nothing);
        let mut earlier = if only_read { Earlier::default() } else { self.held() };
        let (mut wakers, mut at) = (Vec::new(), 0);
        while let Some(Request { claim, .. }) =
            self.waiting.get(at).filter(|_| !earlier.writes_model)
        {
            let writes = claim.reach();
            let is_allowed = earlier.allows(claim, writes);
            earlier.add(claim, writes);
            if is_allowed && let Some(mut request) = self.waiting.remove(at) {
                request.claim.writes = writes;
                wakers.extend(request.waker.take());
                self.writers += usize::from(writes != Writes::Nothing);
                self.granted.insert(request.number, request.claim);
            } else {
                at += 1;
            }
        }
        wakers
    }

    fn held(&self) -> Earlier {
        let mut held = Earlier::default();
        self.granted.values().for_each(|claim| held.add(claim, claim.writes));
        held
    }

    fn place_in_line(&self, number: u64) -> Option<usize> {
        self.waiting.binary_search_by_key(&number, |request| request.number).ok()
    }
}

#[derive(Default)]
pub(super) struct AccessQueue(Mutex<Requests>);

impl AccessQueue {
    pub fn request(self: &Arc<Self>, claim: Claim) -> StateGuard {
        let mut requests = self.0.lock();
        let number = requests.next_number;
        requests.next_number += 1;
        requests.waiting.push_back(Request { number, claim, waker: None });
        let wakers = requests.grant();
        let was_granted = requests.place_in_line(number).is_none();
        drop(requests);
        wakers.into_iter().for_each(|wake| wake());
        StateGuard { ticket: Some(Ticket { queue: self.clone(), number }), was_granted }
    }

    /// Runs `read` unless the model or `object` is being written, and lets no writer start meanwhile.
    pub fn unless_written(&self, object: &Arc<ObjectLock>, read: impl FnOnce()) {
        let requests = self.0.lock();
        let held = requests.held();
        if !held.writes_model && !held.written.contains(&Arc::as_ptr(object).addr()) {
            read();
        }
    }
}

/// Names a request, and does not keep it alive.
#[derive(Clone)]
pub struct Ticket {
    queue: Arc<AccessQueue>,
    number: u64,
}

impl Ticket {
    /// Calls `wake` when the request is granted, on the thread that makes way for it. If it no
    /// longer waits, that is now.
    pub fn when_granted(&self, wake: impl FnOnce() + Send + 'static) {
        let mut requests = self.queue.0.lock();
        if let Some(at) = requests.place_in_line(self.number) {
            requests.waiting[at].waker = Some(Box::new(wake));
        } else {
            drop(requests);
            wake();
        }
    }
}

/// A place in line, and then access, until it is dropped.
pub struct StateGuard {
    /// `None` for a model whose state nothing changes.
    ticket: Option<Ticket>,
    was_granted: bool,
}

impl StateGuard {
    pub(super) const UNNEEDED: Self = Self { ticket: None, was_granted: true };

    /// `None` if it is known to be granted.
    pub fn waiting_ticket(&self) -> Option<Ticket> {
        self.ticket.clone().filter(|_| !self.was_granted)
    }

    /// Whether it is granted. The first in line spins for a moment, in case the call before it is tiny.
    pub fn is_granted_soon(&mut self) -> bool {
        let Some(Ticket { queue, number }) = self.ticket.as_ref().filter(|_| !self.was_granted)
        else {
            return true;
        };
        let start = Instant::now();
        loop {
            let place = queue.0.lock().place_in_line(*number);
            if place != Some(0) || start.elapsed() > SPIN_TIME {
                self.was_granted = place.is_none();
                return self.was_granted;
            }
            (0..16).for_each(|_| std::hint::spin_loop());
        }
    }

    /// Whether it was granted the right to change the model.
    pub(super) fn is_exclusive(&self) -> bool {
        self.ticket.as_ref().is_some_and(|Ticket { queue, number }| {
            queue.0.lock().granted.get(number).is_some_and(|claim| claim.writes == Writes::Model)
        })
    }
}

impl Drop for StateGuard {
    fn drop(&mut self) {
        let Some(Ticket { queue, number }) = &self.ticket else { return };
        let mut requests = queue.0.lock();
        if let Some(claim) = requests.granted.remove(number) {
            requests.writers -= usize::from(claim.writes != Writes::Nothing);
        } else if let Some(at) = requests.place_in_line(*number) {
            requests.waiting.remove(at);
        }
        let wakers = requests.grant();
        drop(requests);
        wakers.into_iter().for_each(|wake| wake());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn isolated() -> Arc<ObjectLock> {
        Arc::new(ObjectLock { is_isolated: true.into() })
    }

    /// Makes the requests, then drops those that are granted until none is left. Returns their positions, round by round.
    fn rounds(claims: &[(Writes, &[&Arc<ObjectLock>])]) -> Vec<Vec<usize>> {
        let (queue, granted) = (Arc::<AccessQueue>::default(), Arc::new(Mutex::new(Vec::new())));
        let mut guards = Vec::new();
        for (position, &(writes, objects)) in claims.iter().enumerate() {
            let guard = queue
                .request(Claim { writes, objects: objects.iter().copied().cloned().collect() });
            let granted = granted.clone();
            guard.ticket.as_ref().unwrap().when_granted(move || granted.lock().push(position));
            guards.push(Some(guard));
        }
        let next_round = || {
            let round = std::mem::take(&mut *granted.lock());
            round.iter().for_each(|&position| guards[position] = None);
            (!round.is_empty()).then_some(round)
        };
        std::iter::from_fn(next_round).collect()
    }

    #[test]
    fn readers_share_and_never_pass_a_writer() {
        let [read, write] = [Writes::Nothing, Writes::Model].map(|writes| (writes, &[][..]));
        assert_eq!(
            rounds(&[read, read, write, read, write]),
            [vec![0, 1], vec![2], vec![3], vec![4]]
        );
    }

    #[test]
    fn writers_of_different_objects_run_side_by_side() {
        let (a, b) = (&isolated(), &isolated());
        let claims: [(_, &[_]); _] = [
            (Writes::Objects, &[a]),
            (Writes::Nothing, &[a]),
            (Writes::Objects, &[b]),
            (Writes::Nothing, &[]),
            (Writes::Objects, &[b, a]),
        ];
        assert_eq!(rounds(&claims), [vec![0, 2, 3], vec![1], vec![4]]);
    }

    #[test]
    fn a_write_to_a_shared_object_is_a_write_to_the_model() {
        let claims: [(_, &[_]); _] =
            [(Writes::Objects, &[&Arc::default()]), (Writes::Nothing, &[])];
        assert_eq!(rounds(&claims), [[0], [1]]);
    }

    #[test]
    fn a_writer_that_leaves_the_line_lets_readers_pass() {
        let queue = Arc::<AccessQueue>::default();
        let [_first, writer, mut last] = [Writes::Nothing, Writes::Model, Writes::Nothing]
            .map(|writes| queue.request(Claim { writes, objects: Vec::new() }));
        assert!(!last.is_granted_soon());
        drop(writer);
        assert!(last.is_granted_soon());
    }
}
