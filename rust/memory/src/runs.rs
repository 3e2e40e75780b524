//! The index of address ranges. It never touches the memory that they describe.

use std::collections::{BTreeMap, BTreeSet};

/// A range of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub start: usize,
    pub len: usize,
}

impl Run {
    pub fn end(self) -> usize {
        self.start + self.len
    }
}

/// A set of runs, split on demand and joined with their neighbours, so that the pages of one request
/// serve the next whatever its shapes are.
#[derive(Default)]
pub(crate) struct Runs {
    len_by_start: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
    bytes: usize,
}

impl Runs {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn count(&self) -> usize {
        self.len_by_start.len()
    }

    /// The run that holds an address.
    pub fn around(&self, address: usize) -> Option<Run> {
        let (&start, &len) = self.len_by_start.range(..=address).next_back()?;
        Some(Run { start, len }).filter(|run| address < run.end())
    }

    /// Takes out a range that lies within one run.
    pub fn remove(&mut self, part: Run) {
        let Some(whole) = self.around(part.start) else { return };
        self.unlink(whole);
        let before = Run { start: whole.start, len: part.start - whole.start };
        let after = Run { start: part.end(), len: whole.end() - part.end() };
        [before, after].into_iter().filter(|rest| rest.len > 0).for_each(|rest| self.link(rest));
    }

    /// Returns the run that it has become part of.
    pub fn insert(&mut self, mut run: Run) -> Run {
        let before = self.len_by_start.range(..run.start).next_back();
        if let Some((&start, &len)) = before.filter(|&(start, len)| start + len == run.start) {
            self.unlink(Run { start, len });
            run = Run { start, len: len + run.len };
        }
        let end = run.end();
        if let Some(&len) = self.len_by_start.get(&end) {
            self.unlink(Run { start: end, len });
            run.len += len;
        }
        self.link(run);
        run
    }

    /// Takes `len` bytes from the shortest run that has them.
    pub fn take(&mut self, len: usize) -> Option<Run> {
        self.cut(len, len)
    }

    /// Takes up to `most` bytes from the shortest run, which is the least likely to be of use.
    pub fn evict(&mut self, most: usize) -> Option<Run> {
        self.cut(0, most)
    }

    fn cut(&mut self, least: usize, most: usize) -> Option<Run> {
        let &(len, start) = self.by_len.range((least, 0)..).next()?;
        self.unlink(Run { start, len });
        if len > most {
            self.link(Run { start: start + most, len: len - most });
        }
        Some(Run { start, len: len.min(most) })
    }

    fn link(&mut self, run: Run) {
        self.len_by_start.insert(run.start, run.len);
        self.by_len.insert((run.len, run.start));
        self.bytes += run.len;
    }

    fn unlink(&mut self, run: Run) {
        self.len_by_start.remove(&run.start);
        self.by_len.remove(&(run.len, run.start));
        self.bytes -= run.len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn takes_from_the_shortest_run_that_fits() {
        let mut runs = Runs::default();
        for (start, len) in [(0, 50), (100, 10), (200, 20)] {
            runs.insert(Run { start, len });
        }
        assert_eq!(runs.take(15), Some(Run { start: 200, len: 15 }));
        assert_eq!(runs.take(51), None);
        assert_eq!(runs.evict(8), Some(Run { start: 215, len: 5 }));
        assert_eq!(runs.bytes(), 60);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn runs_never_overlap_and_join_again(steps in prop::collection::vec((1..200usize, any::<bool>()), 1..200)) {
            let whole = Run { start: 4096, len: 5000 };
            let mut runs = Runs::default();
            runs.insert(whole);
            let mut taken: Vec<Run> = Vec::new();
            for (number, give_back) in steps {
                if give_back && !taken.is_empty() {
                    runs.insert(taken.swap_remove(number % taken.len()));
                } else if let Some(new) = runs.take(number) {
                    let apart = |old: &Run| old.start + old.len <= new.start || new.start + new.len <= old.start;
                    prop_assert!(taken.iter().all(apart));
                    taken.push(new);
                }
                prop_assert_eq!(runs.bytes() + taken.iter().map(|run| run.len).sum::<usize>(), whole.len);
            }
            taken.into_iter().for_each(|run| _ = runs.insert(run));
            prop_assert_eq!(runs.take(whole.len), Some(whole));
        }
    }
}
