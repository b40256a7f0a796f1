// A launch with two slowdowns of known size, one on each side, to show that neither leaks into the
// other's metric. A macro turns each on.
#pragma once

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

struct PlantedLaunch {
  using Clock = std::chrono::steady_clock;
  static constexpr int kThreads = 256, kValues = 1024 * kThreads;

  int blocks = kValues / kThreads;
  int steps = 8000 + 80 * LONGER_KERNEL_PERCENT;
  Clock::duration owed{0};

  // Every build reads the clock, and waiting too long once is made up for next time.
  void operator()(float* values, cudaStream_t stream) {
    const Clock::time_point start = Clock::now();
    iterate<<<blocks, kThreads, 0, stream>>>(values, steps);
    const Clock::time_point launched = Clock::now();
    owed += (launched - start) * HOST_DELAY_PERCENT / 100;
    Clock::time_point now = launched;
    while (now - launched < owed) now = Clock::now();
    owed = std::max(owed - (now - launched), -(launched - start) / 20);
  }
};
