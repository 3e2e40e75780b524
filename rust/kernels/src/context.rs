//! What a kernel runs with: an instruction set, threads, counted scratch memory and a deadline.

use std::cell::OnceCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use smallvec::SmallVec;
use torchscope_memory::{FloatBuffer, Operation};

use crate::floats::Output;
use crate::isa::{InstructionSet, MOST_LANES};
use crate::team::Team;

/// The kernel left its output unfinished. If a limit or a deadline was the cause, the thread's [`Operation`] has it.
#[derive(Debug, PartialEq)]
pub struct Stopped;

pub type Result<T = ()> = std::result::Result<T, Stopped>;

/// With less work than this, in processor cycles, handing some of it over costs more than it saves.
const WORTH_SHARING: usize = 12_000;
/// The deadline is checked after about this many cycles.
const CHECK_INTERVAL: usize = 1_000_000;

/// It belongs to the thread that runs the call.
pub struct Context {
    pub(crate) instruction_set: InstructionSet,
    threads: usize,
    /// Hired for the first kernel that is large enough.
    team: OnceCell<Team>,
}

/// Work that is cut into pieces, which may run in any order on any thread.
#[derive(Clone, Copy)]
pub(crate) struct Pieces {
    pub count: usize,
    /// Roughly what one takes.
    pub cycles_each: usize,
}

/// A thread's own run of pieces, on a cache line of its own.
#[repr(align(64))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Context {
    pub fn new(instruction_set: InstructionSet, threads: usize) -> Self {
        Self { instruction_set, threads: threads.max(1), team: OnceCell::new() }
    }

    /// Frees the processors for other threads, until the next kernel.
    pub fn rest(&self) {
        self.team.get().inspect(|team| team.rest());
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    pub(crate) fn for_each(&self, pieces: Pieces, work: impl Fn(usize) + Sync) -> Result {
        self.share_out(pieces, &|piece, _| work(piece))
    }

    /// Also gives each piece `floats` of scratch memory, with unspecified contents.
    pub(crate) fn for_each_with_scratch(
        &self,
        pieces: Pieces,
        floats: usize,
        work: impl Fn(usize, Output) + Sync,
    ) -> Result {
        let each = floats.checked_next_multiple_of(MOST_LANES).unwrap_or(usize::MAX);
        let mut buffer = scratch(each.saturating_mul(self.threads_for(pieces)))?;
        let all = Output::from(&mut *buffer);
        self.share_out(pieces, &|piece, rank| work(piece, all.part(rank * each, each)))
    }

    /// Cuts `count` items into runs that take a few microseconds each.
    pub(crate) fn for_each_run(
        &self,
        items: Pieces,
        work: impl Fn(std::ops::Range<usize>) + Sync,
    ) -> Result {
        let run = (WORTH_SHARING / 2 / items.cycles_each.max(1)).clamp(1, items.count.max(1));
        let pieces =
            Pieces { count: items.count.div_ceil(run), cycles_each: run * items.cycles_each };
        self.for_each(pieces, |piece| work(piece * run..items.count.min((piece + 1) * run)))
    }

    fn threads_for(&self, Pieces { count, cycles_each }: Pieces) -> usize {
        if count > 1 && count.saturating_mul(cycles_each) >= WORTH_SHARING {
            self.threads
        } else {
            1
        }
    }

    /// Each thread starts on a share of its own, so that from one layer to the next it tends to find
    /// its part of the data in its cache. Then it takes what is left of the others'.
    fn share_out(&self, pieces: Pieces, work: &(dyn Fn(usize, usize) + Sync)) -> Result {
        let threads = self.threads_for(pieces);
        if threads == 1 && pieces.count.saturating_mul(pieces.cycles_each) < CHECK_INTERVAL {
            (0..pieces.count).for_each(|piece| work(piece, 0));
            return Ok(());
        }
        let boundary = |rank: usize| (pieces.count * rank).div_ceil(threads);
        let shares: SmallVec<_, 4> = (0..threads)
            .map(|rank| Share { next: boundary(rank).into(), end: boundary(rank + 1) })
            .collect();
        let is_stopped = AtomicBool::new(false);
        let job = |rank: usize| {
            let mut unchecked = 0;
            for share in shares[rank..].iter().chain(&shares[..rank]) {
                while share.next.load(Relaxed) < share.end && !is_stopped.load(Relaxed) {
                    let piece = share.next.fetch_add(1, Relaxed);
                    if piece < share.end {
                        work(piece, rank);
                    }
                    unchecked += pieces.cycles_each;
                    // Only the leader's thread knows the call's limits.
                    if rank == 0 && unchecked >= CHECK_INTERVAL {
                        unchecked = 0;
                        if Operation::must_stop() {
                            is_stopped.store(true, Relaxed);
                        }
                    }
                }
            }
        };
        match threads {
            1 => job(0),
            _ => self.team.get_or_init(|| Team::hire(threads - 1)).run(&job),
        }
        if is_stopped.into_inner() { Err(Stopped) } else { Ok(()) }
    }
}

/// Memory that counts against the call's limits, with unspecified contents.
pub(crate) fn scratch(floats: usize) -> Result<FloatBuffer> {
    FloatBuffer::new(floats).map_err(|_| Stopped)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use torchscope_memory::{Limits, Refusal};

    use super::*;
    use crate::testing::contexts;

    const LONG: Pieces = Pieces { count: 1000, cycles_each: CHECK_INTERVAL };

    #[test]
    fn each_piece_runs_once() {
        for context in contexts() {
            let runs: Vec<_> = (0..LONG.count).map(|_| AtomicUsize::new(0)).collect();
            context.for_each(LONG, |piece| _ = runs[piece].fetch_add(1, Relaxed)).unwrap();
            assert!(runs.into_iter().all(|count| count.into_inner() == 1));
        }
    }

    #[test]
    fn a_cancelled_call_stops_part_way() {
        for context in contexts() {
            let (limits, done) = (Arc::<Limits>::default(), AtomicUsize::new(0));
            let work = |_| {
                limits.cancel();
                done.fetch_add(1, Relaxed);
                std::thread::sleep(std::time::Duration::from_millis(1));
            };
            let outcome = Operation::run(&limits, || context.for_each(LONG, work));
            assert_eq!(outcome.value, Err(Stopped));
            assert!(matches!(outcome.refusal, Some(Refusal::Cancelled)));
            assert!(done.into_inner() < LONG.count);
        }
    }
}
