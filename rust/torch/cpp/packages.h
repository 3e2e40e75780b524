// Runs the shared library of an AOTInductor package.
#pragma once

#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include "common.h"

namespace torchscope {

using PackageLoader = torch::inductor::AOTIModelPackageLoader;

// libtorch allows `instances` calls at a time, which share the weights.
struct Package {
  mutable PackageLoader loader;
};

inline std::unique_ptr<Package> load_package(Bytes path, rust::Str model, size_t instances, int8_t index) {
  return std::unique_ptr<Package>(
      new Package{PackageLoader(string(path), std::string(model), false, instances, index)});
}

// The structures of the inputs and of the outputs, as JSON.
inline rust::Vec<rust::String> call_spec(const Package& package) {
  rust::Vec<rust::String> specs;
  for (const auto& spec : package.loader.get_call_spec()) specs.push_back(rust::String::lossy(spec));
  return specs;
}

inline void run_package(const Package& package, Values& stack) {
  std::vector<at::Tensor> inputs;
  for (const auto& value : stack) inputs.push_back(value.toTensor());
  auto outputs = package.loader.run(inputs);
  stack.assign(outputs.begin(), outputs.end());
}

}  // namespace torchscope
