// Process-wide and per-thread switches, the allocator hook, and operators.
#pragma once

#include <ATen/DynamicLibrary.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/operator.h>

#include "common.h"

extern "C" {
int omp_get_level();
void omp_set_num_threads(int);
int MKL_Set_Num_Threads_Local(int);
}

namespace torchscope {

struct Hooks final : c10::Allocator, c10::WarningHandler {
  rust::Fn<uint8_t*(size_t)> allocate_block;
  rust::Fn<void(uint8_t*)> free_block;
  rust::Fn<void(Bytes)> warn;

  static inline Hooks* installed = nullptr;

  static void release(void* data) { installed->free_block(static_cast<uint8_t*>(data)); }

  c10::DataPtr allocate(size_t size) override {
    void* data = allocate_block(size);
    if (size != 0 && data == nullptr) throw std::runtime_error("the allocation was refused");
    return {data, data, &release, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
  void process(const c10::Warning& warning) override { warn(bytes(warning.msg())); }
};

inline void install(rust::Fn<uint8_t*(size_t)> allocate, rust::Fn<void(uint8_t*)> free,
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
  MKL_Set_Num_Threads_Local(threads);
}

inline bool in_parallel_region() { return omp_get_level() > 0; }

inline void load_library(Bytes path) {
  at::DynamicLibrary(string(path).c_str(), nullptr, /*leak_handle=*/true);
}

// `body` reads its arguments from the top of the stack. It returns null and a message to fail.
inline void register_operator(
    rust::Str schema, bool is_pure, size_t id,
    rust::Fn<std::unique_ptr<IValue>(size_t, const Values&, rust::String&)> body) {
  size_t arity = torch::jit::parseSchema(std::string(schema)).arguments().size();
  auto operation = [=](Values& stack) {
    rust::String error;
    auto result = body(id, stack, error);
    if (!result) throw std::runtime_error(std::string(error));
    torch::jit::drop(stack, arity);
    stack.push_back(std::move(*result));
  };
  auto analysis = is_pure ? c10::AliasAnalysisKind::FROM_SCHEMA : c10::AliasAnalysisKind::CONSERVATIVE;
  torch::jit::registerOperator(torch::jit::Operator(std::string(schema), operation, analysis));
}

// Registers the interpreter's own overloads again, in their order, each behind `check`.
inline void guard_operator(rust::Str name, rust::Fn<rust::String(const IValue&, const IValue&)> check) {
  auto overloads = torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(std::string(name)));
  for (const auto& overload : overloads) {
    if (overload->isC10Op() || overload->schema().arguments().size() != 2) continue;
    auto guarded = [check, original = overload->getOperation()](Values& stack) mutable {
      auto error = check(stack.end()[-2], stack.back());
      if (!error.empty()) throw std::runtime_error(std::string(error));
      original(stack);
    };
    torch::jit::deregisterOperator(overload->schema());
    torch::jit::registerOperator(
        torch::jit::Operator(toString(overload->schema()), guarded, overload->aliasAnalysisKind()));
  }
}

using OperatorHandle = c10::OperatorHandle;

inline std::unique_ptr<OperatorHandle> find_operator(rust::Str name, rust::Str overload) {
  return own(c10::Dispatcher::singleton().findSchemaOrThrow(std::string(name).c_str(),
                                                            std::string(overload).c_str()));
}

inline void call_operator(const OperatorHandle& handle, Values& stack) { handle.callBoxed(stack); }

}  // namespace torchscope
