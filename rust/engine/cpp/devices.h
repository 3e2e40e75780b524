// Streams and memory of CUDA devices, through interfaces that need no CUDA header.
#pragma once

#include <ATen/Context.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "common.h"

namespace torchscope {

using Stream = c10::Stream;
using StreamGuard = c10::StreamGuard;

inline void prepare_cuda() {
  at::globalContext().setSDPUseCuDNN(false);
  at::globalContext().lazyInitDevice(c10::kCUDA);
}

inline std::unique_ptr<Stream> pooled_stream(int8_t index) {
  return own(c10::impl::VirtualGuardImpl(c10::kCUDA).getStreamFromGlobalPool(device(index)));
}
inline std::unique_ptr<Stream> default_stream(int8_t index) { return own(Stream(Stream::DEFAULT, device(index))); }
inline std::unique_ptr<StreamGuard> use_stream(const Stream& stream) { return std::make_unique<StreamGuard>(stream); }

// Waits for the work queued so far, and not for what other threads queue meanwhile.
inline void await_queued(const Stream& stream) {
  c10::Event done(c10::kCUDA);
  done.record(stream);
  done.synchronize();
}

// Requested bytes now and at their peak, then allocated and reserved bytes.
inline std::array<int64_t, 4> device_memory(int8_t index) {
  auto stats = c10::getDeviceAllocator(c10::kCUDA)->getDeviceStats(index);
  return {stats.requested_bytes[0].current, stats.requested_bytes[0].peak,
          stats.allocated_bytes[0].current, stats.reserved_bytes[0].current};
}
inline void reset_device_peak(int8_t index) { c10::getDeviceAllocator(c10::kCUDA)->resetPeakStats(index); }
inline void empty_device_caches() { c10::getDeviceAllocator(c10::kCUDA)->emptyCache(); }

}  // namespace torchscope
