// The baseline: whole requests in bare C++ on stock libtorch, with its own allocator and settings.
// It is a contestant, as Contestant.java describes.

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <iostream>
#include <iterator>
#include <numeric>
#include <ranges>
#include <sstream>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

struct Input {
  bool is_tokens;
  std::vector<int64_t> shape;
};
using Request = std::vector<Input>;

const auto floats = std::views::iota(0, 1 << 23) | std::views::transform([](int i) { return i % 17 / 16.0F; }) |
                    std::ranges::to<std::vector>();
const std::vector<int64_t> ones(1 << 16, 1);

at::Tensor input(const Input& request) {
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
  std::vector<at::Tensor> inputs;
  std::ranges::transform(request, std::back_inserter(inputs), input);
  auto output = model(std::move(inputs)).contiguous();
  return {output.data_ptr<float>(), output.data_ptr<float>() + output.numel()};
}

Request parse(const std::string& line) {
  Request request;
  std::istringstream inputs(line);
  for (std::string text, kind; std::getline(inputs, text, ',');) {
    std::istringstream words(text);
    words >> kind;
    request.push_back({kind == "tokens", {std::istream_iterator<int64_t>(words), {}}});
  }
  return request;
}

double nanos_since(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  const int callers = std::stoi(argv[3]), round = std::stoi(argv[4]);
  std::vector<Request> requests;
  for (std::string line; std::getline(std::cin, line) && !line.empty();) requests.push_back(parse(line));

  serve(load(argv[1]), {{false, {16}}});
  auto start = Clock::now();
  const auto model = load(argv[2]);
  const double loading = nanos_since(start);
  start = Clock::now();
  std::vector<float> output;
  for (int call = 0; call < 3; call++) output = serve(model, requests[0]);
  const double first_calls = nanos_since(start);
  auto add_magnitude = [](double sum, float value) { return sum + std::abs(value); };
  std::cout << std::ranges::fold_left(output, 0.0, add_magnitude) << " " << loading << " " << first_calls << std::endl;

  std::vector<size_t> served(callers);
  for (double millis; std::cin >> millis;) {
    std::vector<double> nanos(callers);
    auto call = [&](int caller) {
      const auto start = Clock::now();
      size_t next = served[caller];
      while (nanos_since(start) < millis * 1e6) {
        for (int i = 0; i < round; i++) serve(model, requests[next++ % requests.size()]);
      }
      nanos[caller] = nanos_since(start) / (next - served[caller]);
      served[caller] = next;
    };
    {
      // The first caller is always this thread, which keeps its OpenMP team.
      std::vector<std::jthread> others;
      for (int caller = 1; caller < callers; caller++) others.emplace_back(call, caller);
      call(0);
    }
    std::cout << std::reduce(nanos.begin(), nanos.end()) / callers << std::endl;
  }
}
