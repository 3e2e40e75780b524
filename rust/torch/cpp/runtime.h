// Process-wide and per-thread switches, and the allocator hook.
#pragma once

#include <ATen/DynamicLibrary.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "common.h"

extern "C" {
int omp_get_level();
void omp_set_num_threads(int);
// Null in a libtorch that has no MKL.
[[gnu::weak]] int MKL_Set_Num_Threads_Local(int);
}

namespace torchscope {

struct Hooks final : c10::Allocator, c10::WarningHandler {
  rust::Fn<uint8_t*(size_t, bool&)> allocate_block;
  rust::Fn<void(uint8_t*)> free_block;
  rust::Fn<void(Bytes)> warn;

  static inline Hooks* installed = nullptr;

  static void release(void* data) { installed->free_block(static_cast<uint8_t*>(data)); }

  c10::DataPtr allocate(size_t size) override {
    bool is_refused = false;
    void* data = allocate_block(size, is_refused);
    if (is_refused) throw std::runtime_error("the allocation was refused");
    return {data, data, &release, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
  void process(const c10::Warning& warning) override { warn(bytes(warning.msg())); }
};

inline void install(rust::Fn<uint8_t*(size_t, bool&)> allocate, rust::Fn<void(uint8_t*)> free,
                    rust::Fn<void(Bytes)> warn) {
  auto* hooks = Hooks::installed = new Hooks;
  hooks->allocate_block = allocate;
  hooks->free_block = free;
  hooks->warn = warn;
  c10::SetCPUAllocator(hooks, UINT8_MAX);
  c10::SetStackTraceFetcher([] { return std::string(); });
  torch::jit::getProfilingMode() = false;
}

inline void prepare_thread() {
  static thread_local c10::InferenceMode for_the_life_of_the_thread;
  c10::WarningUtils::set_warning_handler(Hooks::installed);
  at::internal::lazy_init_num_threads();
}

inline int32_t team_size() { return at::get_num_threads(); }

// `at::set_num_threads` would change every thread's default, and empty oneDNN's caches.
inline void set_team_size(int32_t threads) {
  omp_set_num_threads(threads);
  if (MKL_Set_Num_Threads_Local) MKL_Set_Num_Threads_Local(threads);
}

inline void set_autocast(int8_t index, int8_t dtype, bool is_on) {
  at::autocast::set_autocast_dtype(device(index).type(), c10::ScalarType(dtype));
  at::autocast::set_autocast_enabled(device(index).type(), is_on);
}

inline bool in_parallel_region() { return omp_get_level() > 0; }

inline void load_library(Bytes path) { at::DynamicLibrary(string(path).c_str(), nullptr, /*leak_handle=*/true); }

}  // namespace torchscope
