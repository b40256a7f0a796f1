// Two slowdowns of known size, one on each side, to show that neither leaks into the other's
// metric. planted.toml turns each on in a cell of its own.
#include <cuda_compare.h>

#include <algorithm>
#include <chrono>

#ifndef HOST_DELAY_PERCENT
#define HOST_DELAY_PERCENT 0
#endif
#ifndef LONGER_KERNEL_PERCENT
#define LONGER_KERNEL_PERCENT 0
#endif

__global__ void iterate(float* values, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = i;
  for (int step = 0; step < steps; ++step) value = value * 0.999f + 0.002f;
  values[i] = value;
}

void planted(cuda_compare::State& state) {
  using Clock = std::chrono::steady_clock;
  const int blocks = 1024, threads = 256;
  const int steps = 8000 + 80 * LONGER_KERNEL_PERCENT;
  float* values = state.zeros<float>(blocks * threads);
  const cudaStream_t stream = state.stream();
  // Every cell reads the clock, and waiting too long once is made up for next time.
  Clock::duration owed(0);
  state.time([&] {
    const Clock::time_point start = Clock::now();
    iterate<<<blocks, threads, 0, stream>>>(values, steps);
    const Clock::time_point launched = Clock::now();
    owed += (launched - start) * HOST_DELAY_PERCENT / 100;
    Clock::time_point now = launched;
    while (now - launched < owed) now = Clock::now();
    owed = std::max(owed - (now - launched), -(launched - start) / 20);
  });
}
CUDA_COMPARE_BENCHMARK("planted", planted);
