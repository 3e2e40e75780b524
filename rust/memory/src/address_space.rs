//! Takes pages from the OS and gives them back, in a bounded number of mappings.
//!
//! Unmapping the middle of a mapping makes two of it. A process may have about 65,000, and the JVM
//! aborts when it cannot make one more.

use torchscope_platform as platform;

use crate::runs::{Run, Runs};

const MOST_MAPPINGS: usize = 4096;

#[derive(Default)]
pub(crate) struct AddressSpace {
    mapped: Runs,
    /// Still mapped, but with no memory behind them.
    holes: Runs,
}

impl AddressSpace {
    /// Returns the address of `len` bytes of untouched pages.
    pub fn acquire(&mut self, len: usize) -> Option<usize> {
        if let Some(hole) = self.holes.take(len) {
            return Some(hole.start);
        }
        let start = platform::map(len)?;
        self.mapped.insert(Run { start, len });
        Some(start)
    }

    /// # Safety
    /// `run` is whole pages from [`Self::acquire`] that nothing uses.
    #[allow(unsafe_code)]
    pub unsafe fn release(&mut self, run: Run) {
        let hole = self.holes.insert(run);
        let mapping = self.mapped.around(hole.start).unwrap_or(hole);
        let splits = mapping.start < hole.start && hole.end() < mapping.end();
        let may_unmap = !splits || self.mapped.count() < MOST_MAPPINGS;
        // SAFETY: a hole is made of released runs alone.
        if may_unmap && unsafe { platform::unmap(hole.start, hole.len) } {
            self.holes.remove(hole);
            self.mapped.remove(hole);
        } else {
            platform::forbid_huge_pages(mapping.start, mapping.len);
            // SAFETY: by the caller's promise.
            unsafe { platform::discard(run.start, run.len) };
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use torchscope_platform::page_size;

    use super::*;

    #[test]
    fn scattered_releases_leave_few_mappings_and_then_none() {
        let mut space = AddressSpace::default();
        let pages = 6 * MOST_MAPPINGS;
        let start = space.acquire(pages * page_size()).unwrap();
        for first in [1, 0] {
            for page in (first..pages).step_by(2) {
                // SAFETY: each page is released once, and none is used.
                unsafe {
                    space.release(Run { start: start + page * page_size(), len: page_size() })
                };
            }
            let mappings = std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
            assert!(mappings < MOST_MAPPINGS + 1000);
        }
        assert_eq!((space.mapped.bytes(), space.holes.bytes()), (0, 0));
    }
}
