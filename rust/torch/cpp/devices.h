// Streams and memory of CUDA devices, through interfaces that need no CUDA header.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/profiler/orchestration/observer.h>

#include "common.h"

namespace torchscope {

using Stream = c10::Stream;
using StreamGuard = c10::StreamGuard;
using Event = c10::Event;
using PinnedBuffer = c10::DataPtr;
using AllocationWatch = c10::DebugInfoGuard;

inline void prepare_cuda() {
  at::globalContext().setSDPUseCuDNN(false);
  at::globalContext().lazyInitDevice(c10::kCUDA);
}

inline std::unique_ptr<Stream> pooled_stream(int8_t index) {
  return own(c10::impl::VirtualGuardImpl(c10::kCUDA).getStreamFromGlobalPool(device(index)));
}
inline std::unique_ptr<Stream> default_stream(int8_t index) { return own(Stream(Stream::DEFAULT, device(index))); }
inline std::unique_ptr<StreamGuard> use_stream(const Stream& stream) { return std::make_unique<StreamGuard>(stream); }

inline std::unique_ptr<Event> record_event(int8_t index) {
  auto event = std::make_unique<Event>(c10::kCUDA);
  event->record(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(device(index)));
  return event;
}
inline void await_event(const Event& event) { event.synchronize(); }

inline std::unique_ptr<PinnedBuffer> pin(size_t bytes) {
  return own(at::getHostAllocator(c10::kCUDA)->allocate(bytes));
}
inline size_t pinned_address(const PinnedBuffer& buffer) { return reinterpret_cast<size_t>(buffer.get()); }
inline void empty_pinned_cache() { at::getHostAllocator(c10::kCUDA)->empty_cache(); }

// Gets a device, the bytes that were taken or freed on it, and its allocated and reserved bytes.
using AllocationHook = rust::Fn<void(int8_t, int64_t, size_t, size_t)>;

// The caching allocator reports to the thread's profiler. This is one that is switched off.
struct AllocationReporter final : torch::profiler::impl::ProfilerStateBase {
  AllocationHook hook;

  explicit AllocationReporter(AllocationHook hook)
      : ProfilerStateBase(torch::profiler::impl::ProfilerConfig(torch::profiler::impl::ProfilerState::Disabled)),
        hook(hook) {}
  torch::profiler::impl::ActiveProfilerType profilerType() override {
    return torch::profiler::impl::ActiveProfilerType::NONE;
  }
  void reportMemoryUsage(void*, int64_t change, size_t allocated, size_t reserved, c10::Device where) override {
    hook(device_index(where), change, allocated, reserved);
  }
};

inline std::unique_ptr<AllocationWatch> watch_allocations(AllocationHook hook) {
  return std::make_unique<AllocationWatch>(c10::DebugInfoKind::PROFILER_STATE,
                                           std::make_shared<AllocationReporter>(hook));
}

inline size_t free_device_memory(int8_t index) {
  return c10::getDeviceAllocator(c10::kCUDA)->getMemoryInfo(index).first;
}

// Requested bytes now and at their peak, then allocated and reserved bytes.
inline std::array<int64_t, 4> device_memory(int8_t index) {
  auto stats = c10::getDeviceAllocator(c10::kCUDA)->getDeviceStats(index);
  return {stats.requested_bytes[0].current, stats.requested_bytes[0].peak, stats.allocated_bytes[0].current,
          stats.reserved_bytes[0].current};
}
inline void reset_device_peak(int8_t index) { c10::getDeviceAllocator(c10::kCUDA)->resetPeakStats(index); }
inline void empty_device_caches() { c10::getDeviceAllocator(c10::kCUDA)->emptyCache(); }

}  // namespace torchscope
