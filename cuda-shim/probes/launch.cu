// What it costs to launch a kernel that does nothing, in each way that the runtime offers.
#include "support.cuh"

namespace {

__global__ void empty_kernel() {}

__global__ void pointer_kernel(float*) {}

template <int kBytes>
struct Arguments {
  char bytes[kBytes];
};

template <int kBytes>
__global__ void arguments_kernel(Arguments<kBytes>) {}

void empty(State& state) {
  state.time_on_streams([](cudaStream_t stream) { empty_kernel<<<1, 1, 0, stream>>>(); });
}
CUDA_COMPARE_BENCHMARK("launch/empty", empty);

// Measures the launch of a full block with one pointer argument, and no work.
void pointer(State& state) {
  float* buffer = state.zeros<float>(1024);
  state.time_on_streams(
      [&](cudaStream_t stream) { pointer_kernel<<<1, 1024, 0, stream>>>(buffer); });
}
CUDA_COMPARE_BENCHMARK("launch/pointer", pointer);

// Measures whether kBytes of arguments slow the launch of a kernel that does nothing.
template <int kBytes>
void arguments(State& state) {
  const Arguments<kBytes> values = {};
  state.time_on_streams(
      [&](cudaStream_t stream) { arguments_kernel<<<1, 1, 0, stream>>>(values); });
}
CUDA_COMPARE_BENCHMARK("launch/arguments/bytes=16", arguments<16>);
CUDA_COMPARE_BENCHMARK("launch/arguments/bytes=256", arguments<256>);
CUDA_COMPARE_BENCHMARK("launch/arguments/bytes=1024", arguments<1024>);
CUDA_COMPARE_BENCHMARK("launch/arguments/bytes=4096", arguments<4096>);

// Times an empty launch on this stream, to show whether the kind of stream changes its cost.
void empty_on(State& state, cudaStream_t stream) {
  state.use_stream(stream);
  state.time([&] { empty_kernel<<<1, 1, 0, stream>>>(); });
}

void default_stream(State& state) { empty_on(state, cudaStreamLegacy); }
CUDA_COMPARE_BENCHMARK("launch/stream/default", default_stream);

void per_thread_stream(State& state) { empty_on(state, cudaStreamPerThread); }
// The stream cannot be destroyed, and every later launch on the default stream would wait for it.
CUDA_COMPARE_BENCHMARK("launch/stream/per-thread", per_thread_stream).own_process();

void non_blocking_stream(State& state) {
  const Owned<cudaStream_t> stream = make_stream();
  empty_on(state, stream.get());
}
CUDA_COMPARE_BENCHMARK("launch/stream/non-blocking", non_blocking_stream);

// Measures what a cooperative launch costs, with a kernel that does nothing.
void cooperative(State& state) {
  need_cooperative_launch(state);
  state.time_on_streams([](cudaStream_t stream) {
    cudaLaunchCooperativeKernel((void*)empty_kernel, 1, 1, nullptr, 0, stream);
  });
}
CUDA_COMPARE_BENCHMARK("launch/cooperative", cooperative);

// Measures what a launch through cudaLaunchKernelEx costs, with a kernel that does nothing.
void extended(State& state) {
#if CUDA_COMPARE_RUNTIME >= 11080
  cudaLaunchConfig_t config = {};
  config.gridDim = config.blockDim = 1;
  state.time_on_streams([&](cudaStream_t stream) {
    config.stream = stream;
    cudaLaunchKernelEx(&config, empty_kernel);
  });
#else
  state.skip("cudaLaunchKernelEx needs CUDA 11.8");
#endif
}
CUDA_COMPARE_BENCHMARK("launch/ex", extended);

// Measures a launch as people usually do by hand, with a loop of launches and one wait, to set that
// figure beside ours. It reads whichever of `enqueue` and `device` is larger.
void loop(State& state) {
  const int launches = 1000;
  const cudaStream_t stream = state.stream();
  state.operations(launches);
  state.time(
      [&] {
        for (int i = 0; i < launches; ++i) empty_kernel<<<1, 1, 0, stream>>>();
      },
      cuda_compare::round_trip);
}
CUDA_COMPARE_BENCHMARK("launch/loop", loop);

}  // namespace
