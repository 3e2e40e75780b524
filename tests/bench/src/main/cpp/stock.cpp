// The baseline: whole requests in bare C++ on stock libtorch, with its own allocator and settings.
// Usage: stock MODEL THREADS ROUND ITERATIONS MILLISECONDS < requests, with one request a line: "float|tokens SIZE...".
// Each thread works through the requests in turn, ROUND at a time. It prints the nanoseconds for one
// in the median iteration.

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <iterator>
#include <numeric>
#include <sstream>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

constexpr int WARM_UPS = 4;

struct Request {
  bool is_tokens;
  std::vector<int64_t> shape;
};

const std::vector<float> floats(1 << 23, 0.5F);
const std::vector<int64_t> ones(1 << 16, 1);

at::Tensor input(const Request& request) {
  auto tensor = at::empty(request.shape, request.is_tokens ? at::kLong : at::kFloat);
  const void* data = request.is_tokens ? static_cast<const void*>(ones.data()) : floats.data();
  std::memcpy(tensor.data_ptr(), data, tensor.nbytes());
  return tensor;
}

// Takes the inputs and returns the first output.
using Model = std::function<at::Tensor(std::vector<at::Tensor>)>;

Model load(const std::string& path) {
  if (path.ends_with(".pt2")) {
    auto package = std::make_shared<torch::inductor::AOTIModelPackageLoader>(path);
    return [package](auto inputs) { return package->run(inputs)[0]; };
  }
  return [module = torch::jit::load(path)](auto inputs) mutable {
    auto result = module.forward({std::move_iterator(inputs.begin()), std::move_iterator(inputs.end())});
    return (result.isTuple() ? result.toTupleRef().elements()[0] : result).toTensor();
  };
}

std::vector<float> serve(const Model& model, const Request& request) {
  c10::InferenceMode inference;
  std::vector<at::Tensor> inputs{input(request)};
  if (request.is_tokens) inputs.push_back(input(request));
  auto output = model(std::move(inputs)).contiguous();
  return {output.data_ptr<float>(), output.data_ptr<float>() + output.numel()};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  const auto model = load(argv[1]);
  const int threads = std::stoi(argv[2]), round = std::stoi(argv[3]), iterations = std::stoi(argv[4]);
  const std::chrono::milliseconds iteration(std::stoi(argv[5]));
  std::vector<Request> requests;
  for (std::string line, kind; std::getline(std::cin, line);) {
    std::istringstream words(line);
    words >> kind;
    requests.push_back({kind == "tokens", {std::istream_iterator<int64_t>(words), {}}});
  }

  std::vector<double> nanos(threads);
  auto work = [&](int thread) {
    size_t next = 0;
    std::vector<double> times;
    for (int turn = -WARM_UPS; turn < iterations; turn++) {
      const auto start = Clock::now();
      const size_t first = next;
      while (Clock::now() - start < iteration) {
        for (int i = 0; i < round; i++) serve(model, requests[next++ % requests.size()]);
      }
      const std::chrono::duration<double, std::nano> taken = Clock::now() - start;
      if (turn >= 0) times.push_back(taken.count() / (next - first));
    }
    std::ranges::sort(times);
    nanos[thread] = times[times.size() / 2];
  };
  {
    std::vector<std::jthread> callers;
    for (int thread = 0; thread < threads; thread++) callers.emplace_back(work, thread);
  }
  std::cout << std::accumulate(nanos.begin(), nanos.end(), 0.0) / threads << "\n";
}
