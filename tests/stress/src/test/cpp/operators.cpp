// A custom operator that allocates inside a raw OpenMP region, where an exception would abort.

#include <ATen/ops/empty.h>
#include <ATen/ops/mul.h>
#include <torch/library.h>

namespace {

at::Tensor double_in_parallel(const at::Tensor& x) {
#pragma omp parallel num_threads(2)
  for (int i = 0; i < 3; i++) at::empty({100000});
  return at::mul(x, 2);
}

}  // namespace

TORCH_LIBRARY(testops, library) { library.def("double_in_parallel(Tensor x) -> Tensor", &double_in_parallel); }
