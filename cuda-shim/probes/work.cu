// How much work a kernel needs before its launch stops mattering, and before it beats a CPU core.
#include "support.cuh"

namespace {

__global__ void timed_kernel(uint64_t duration_ns) { wait_ns(duration_ns); }

// Measures a kernel of known length. The sweep shows from what length the launch stops mattering.
void length(State& state) {
  const uint64_t duration_ns = state.param("us") * 1000;
  state.time_on_streams(
      [&](cudaStream_t stream) { timed_kernel<<<1, 1, 0, stream>>>(duration_ns); }, kAllTimes);
}
CUDA_COMPARE_BENCHMARK("work/length", length).axis("us", {0, 1, 3, 10, 30, 100, 300, 1000});

__global__ void scramble_kernel(uint32_t* output, int items, int steps) {
  const int item = blockIdx.x * blockDim.x + threadIdx.x;
  if (item < items) output[item] = scramble(item, steps);
}

// Times integer work on the GPU, with its launch and its wait. Beside `on_cpu`, which does the same
// work, it shows how much it takes for the GPU to win.
void on_gpu(State& state, int items, int steps) {
  uint32_t* output = state.zeros<uint32_t>(items);
  const cudaStream_t stream = state.stream();
  verify_scrambled(state, output, items, steps);
  state.time(
      [&] {
        scramble_kernel<<<blocks_for(items), std::min(items, kThreads), 0, stream>>>(output, items,
                                                                                     steps);
      },
      cuda_compare::round_trip);
}

// Times the work of `on_gpu` on one CPU core, to show how much of it the GPU needs to win.
void on_cpu(State& state, int items, int steps) {
  std::vector<uint32_t> output(items);
  state.time_call([&] {
    for (int item = 0; item < items; ++item) output[item] = scramble(item, steps);
    // The results count as read, so the loop stays.
    asm volatile("" : : "r"(output.data()) : "memory");
  });
}

using Processor = void (*)(State&, int items, int steps);

template <Processor kRun>
void parallel(State& state) {
  kRun(state, state.param("items"), 256);
}

template <Processor kRun>
void serial(State& state) {
  kRun(state, 1, state.param("steps"));
}

// The CPU's sweep stops sooner: a millisecond of the GPU's parallel work takes it seconds.
CUDA_COMPARE_BENCHMARK("work/parallel/gpu", parallel<on_gpu>)
    .axis("items", {1, 4, 16, 64, 256, 1024, 4096, 1 << 16, 1 << 20, 1 << 24});
CUDA_COMPARE_BENCHMARK("work/parallel/cpu", parallel<on_cpu>)
    .axis("items", {1, 4, 16, 64, 256, 1024, 4096});
CUDA_COMPARE_BENCHMARK("work/serial/gpu", serial<on_gpu>).axis("steps", {100, 1000, 10000, 100000});
CUDA_COMPARE_BENCHMARK("work/serial/cpu", serial<on_cpu>).axis("steps", {100, 1000, 10000, 100000});

}  // namespace
