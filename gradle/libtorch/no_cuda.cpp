// Stands in for the CUDA runtime and CUPTI, which libtorch's profiler links against. Every call fails,
// as it does on a machine without a driver.

namespace {
constexpr int insufficient_driver = 35;
constexpr const char* reason = "this libtorch has no CUDA";
}  // namespace

extern "C" {

// Each imported function that is not defined here becomes another name for this one.
int torchscope_unavailable() { return insufficient_driver; }

int cudaGetDeviceCount(int* count) {
  *count = 0;
  return insufficient_driver;
}

const char* cudaGetErrorString(int) { return reason; }

int cuptiGetResultString(int, const char** text) {
  *text = reason;
  return 0;
}
}
