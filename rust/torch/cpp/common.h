// Names and conversions that the whole bridge shares. The bridge forwards and decides nothing.
#pragma once

#include <ATen/core/ivalue.h>

#include <memory>
#include <string>
#include <vector>

#include "rust/cxx.h"

// Turns whatever a function declared with `Result` throws into an `Err`.
namespace rust::behavior {
template <typename Try, typename Fail>
static void trycatch(Try&& function, Fail&& fail) noexcept try {
  function();
} catch (const c10::Error& error) {
  fail(error.what_without_backtrace());
} catch (const std::exception& error) {
  fail(error.what());
} catch (...) {
  fail("an unknown C++ exception was thrown");
}
}  // namespace rust::behavior

namespace torchscope {

using IValue = c10::IValue;
using Type = c10::TypePtr;
using RawTensor = at::Tensor;
using Values = std::vector<IValue>;
using Bytes = rust::Slice<const uint8_t>;
using Sizes = rust::Slice<const int64_t>;

template <typename T>
std::unique_ptr<T> own(T value) {
  return std::make_unique<T>(std::move(value));
}

inline std::string string(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

inline Bytes bytes(std::string_view text) { return {reinterpret_cast<const uint8_t*>(text.data()), text.size()}; }

// A negative index is the CPU.
inline c10::Device device(int8_t index) { return index < 0 ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, index); }

inline int8_t device_index(c10::Device device) {
  return device.is_cuda() ? std::max<int8_t>(device.index(), 0) : device.is_cpu() ? -1 : -2;
}

}  // namespace torchscope
