// Benchmarks that go wrong in known ways, for ci/gpu-check.
#include <cuda_compare.h>

#include <chrono>

namespace {

using cuda_compare::State;

constexpr int kItems = 1024;
constexpr bool kNewToolkit = __CUDACC_VER_MAJOR__ >= 13;

__global__ void fill(float* output, float factor, int odd_one_out) {
  output[threadIdx.x] = threadIdx.x == odd_one_out ? -1 : factor * threadIdx.x;
}

// `launch` is given the output and the number of launches so far.
template <class Launch>
void checked(State& state, Launch launch) {
  float* output = state.zeros<float>(kItems);
  int launches = 0;
  state.check("output", output, kItems);
  state.time([&] { launch(output, launches++); }, cuda_compare::device);
}

void wrong_later(State& state) {
  checked(state, [&](float* output, int launches) {
    fill<<<1, kItems, 0, state.stream()>>>(output, 1, kNewToolkit && launches > 0 ? 700 : -1);
  });
}
CUDA_COMPARE_BENCHMARK("wrong-from-second-launch", wrong_later);

// It names no stream, and must be timed all the same.
void rounding(State& state) {
  checked(state, [](float* output, int) {
    fill<<<1, kItems>>>(output, kNewToolkit ? 1.0000002f : 1, -1);
  });
}
CUDA_COMPARE_BENCHMARK("rounding", rounding);

void unstable(State& state) {
  const int chosen = std::chrono::steady_clock::now().time_since_epoch().count() % 1021;
  checked(state, [&](float* output, int) { fill<<<1, kItems>>>(output, 1, chosen); });
}
CUDA_COMPARE_BENCHMARK("differs-from-itself", unstable);

void fault(State& state) {
  checked(state, [](float* output, int launches) {
    fill<<<1, kItems>>>(kNewToolkit && launches > 20 ? nullptr : output, 1, -1);
  });
}
CUDA_COMPARE_BENCHMARK("faults", fault);

void bad_launch(State& state) {
  checked(state, [](float* output, int) { fill<<<1, 2 * kItems>>>(output, 1, -1); });
}
CUDA_COMPARE_BENCHMARK("bad-launch", bad_launch);

void synchronises(State& state) {
  checked(state, [](float* output, int) {
    fill<<<1, kItems>>>(output, 1, -1);
    cudaDeviceSynchronize();
  });
}
CUDA_COMPARE_BENCHMARK("synchronises", synchronises);

}  // namespace
