//! Whole pages of anonymous memory.

use std::ptr;
use std::sync::LazyLock;

/// The kernel's page size, which on Arm may be 4, 16 or 64 KiB.
pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions, and Linux always answers this one.
    static SIZE: LazyLock<usize> =
        LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);
    *SIZE
}

/// Maps fresh pages, and returns their address.
pub fn map(len: usize) -> Option<usize> {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: an anonymous mapping at an address of the kernel's choice disturbs nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, access, kind, -1, 0) };
    if start == libc::MAP_FAILED {
        return None;
    }
    // Huge pages make the first touch cheaper. It is only advice, so a refusal does not matter.
    // SAFETY: the range is the mapping just made.
    unsafe { libc::madvise(start, len, libc::MADV_HUGEPAGE) };
    Some(start.expose_provenance())
}

/// Returns whether it worked. Splitting a mapping fails at `vm.max_map_count`.
///
/// # Safety
/// The range is whole pages from [`map`] that nothing uses.
pub unsafe fn unmap(start: usize, len: usize) -> bool {
    // SAFETY: by the caller's promise.
    unsafe { libc::munmap(ptr::with_exposed_provenance_mut(start), len) == 0 }
}

/// Gives back the memory behind a range, which stays mapped.
///
/// # Safety
/// As for [`unmap`].
pub unsafe fn discard(start: usize, len: usize) {
    // SAFETY: by the caller's promise.
    unsafe { libc::madvise(ptr::with_exposed_provenance_mut(start), len, libc::MADV_DONTNEED) };
}

/// Keeps the kernel from filling a range's discarded pages in again, to make huge pages of them.
pub fn forbid_huge_pages(start: usize, len: usize) {
    // SAFETY: this advice changes the content of no page.
    unsafe { libc::madvise(ptr::with_exposed_provenance_mut(start), len, libc::MADV_NOHUGEPAGE) };
}
