// Measures what all processors together can do. It prints float32 operations a second, and bytes a
// second read from main memory.

#include <algorithm>
#include <chrono>
#include <print>
#include <thread>
#include <vector>

namespace {

#ifdef __AVX512F__
constexpr size_t VECTOR_BYTES = 64;
#elifdef __AVX__
constexpr size_t VECTOR_BYTES = 32;
#else
constexpr size_t VECTOR_BYTES = 16;
#endif
using Vector [[gnu::vector_size(VECTOR_BYTES)]] = float;

// Enough independent sums to hide the latency of each.
constexpr size_t SUMS = 12;
constexpr size_t TURNS = 20'000'000;
constexpr size_t MEMORY_BYTES = size_t{1} << 30;
// The processor fetches ahead in each of several runs at once.
constexpr size_t STREAMS = 4;

const size_t threads = std::thread::hardware_concurrency();
volatile float factor = 0.5F;
thread_local volatile float sink;

// The shortest of several times for all threads to finish `work`.
double seconds_for(auto work) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int attempt = 0; attempt < 15; attempt++) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> team;
      for (size_t rank = 0; rank < threads; rank++) team.emplace_back(work, rank);
    }
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

void multiply(size_t) {
  const Vector each = Vector{} + factor;
  Vector sums[SUMS];
  for (auto& sum : sums) sum = Vector{} + factor;
  for (size_t turn = 0; turn < TURNS; turn++) {
    for (auto& sum : sums) sum = sum * each + each;
  }
  for (auto sum : sums) sink = sum[0] + sum[VECTOR_BYTES / sizeof(float) - 1];
}

}  // namespace

int main() {
  const std::vector<Vector> memory(MEMORY_BYTES / VECTOR_BYTES, Vector{} + 1);
  const size_t run = memory.size() / threads / STREAMS;
  auto read = [&](size_t rank) {
    Vector sums[STREAMS]{};
    for (size_t at = 0; at < run; at++) {
      for (size_t stream = 0; stream < STREAMS; stream++) sums[stream] += memory[(rank * STREAMS + stream) * run + at];
    }
    for (auto sum : sums) sink = sum[0] + sum[VECTOR_BYTES / sizeof(float) - 1];
  };
  const double operations = 2.0 * threads * TURNS * SUMS * VECTOR_BYTES / sizeof(float);
  std::println("{} {}", operations / seconds_for(multiply), MEMORY_BYTES / seconds_for(read));
}
