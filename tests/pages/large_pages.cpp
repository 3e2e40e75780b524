// Makes a program that preloads it see a kernel whose pages have PAGE_BYTES bytes. It aborts where such a
// kernel would refuse a call, or would reach past the range that it was given.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

extern "C" long __sysconf(int name);

namespace {

void require_whole_pages(const void* start, size_t length) {
  if ((reinterpret_cast<uintptr_t>(start) | length) % PAGE_BYTES != 0) {
    std::fprintf(stderr, "%zu bytes at %p are not whole pages\n", length, start);
    std::abort();
  }
}

}  // namespace

extern "C" long sysconf(int name) noexcept { return name == _SC_PAGESIZE ? PAGE_BYTES : __sysconf(name); }

extern "C" void* mmap(void*, size_t length, int access, int kind, int file, off_t offset) noexcept {
  require_whole_pages(nullptr, length);
  const long found = syscall(SYS_mmap, nullptr, length + PAGE_BYTES, access, kind, file, offset);
  if (found == -1) return MAP_FAILED;
  const long before = -found & (PAGE_BYTES - 1);
  syscall(SYS_munmap, found, before);
  syscall(SYS_munmap, found + before + length, PAGE_BYTES - before);
  return reinterpret_cast<void*>(found + before);
}

// Rust's runtime would map a signal stack, which is not whole pages, for each thread. It does not if
// the thread has one.
extern "C" int sigaltstack(const stack_t*, stack_t* current) noexcept {
  if (current != nullptr) *current = {};
  return 0;
}

extern "C" int madvise(void* start, size_t length, int advice) noexcept {
  require_whole_pages(start, length);
  return static_cast<int>(syscall(SYS_madvise, start, length, advice));
}

extern "C" int munmap(void* start, size_t length) noexcept {
  require_whole_pages(start, length);
  return static_cast<int>(syscall(SYS_munmap, start, length));
}
