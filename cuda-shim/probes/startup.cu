// What a process pays once. A library of its own, so that no other kernels are there to load.
#include <dlfcn.h>

#include "support.cuh"

namespace {

__global__ void first_kernel() {}

// Measures how long a context takes to create, which the runtime's first call does.
void context(State& state) {
  state.time_call([] { CUDA_COMPARE_TRY(cudaFree(nullptr)); });
}
CUDA_COMPARE_BENCHMARK("startup/context", context).cold();

// Measures a process's first launch, once the context exists.
void first_launch(State& state) {
  CUDA_COMPARE_TRY(cudaFree(nullptr));
  state.time([] { first_kernel<<<1, 1>>>(); });
}
CUDA_COMPARE_BENCHMARK("startup/first-launch", first_launch).cold();

// Calls a function of the driver by name, since the library is not linked to the driver. Any error
// ends the benchmark.
template <class... Arguments>
void call_driver(State& state, const char* name, Arguments... arguments) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver ? dlsym(driver, name) : nullptr;
  if (!function || reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) != 0) {
    state.fail(std::string(name) + " failed");
  }
}

// Measures how much GPU memory the runtime's context takes, once it has run a kernel. Free memory
// can be read only from within a context, so a spare one watches the runtime's appear.
void context_memory(State& state) {
  void* spare = nullptr;
  size_t before = 0, after = 0, total = 0;
  call_driver(state, "cuInit", 0u);
  call_driver(state, "cuCtxCreate_v2", &spare, 0u, 0);
  call_driver(state, "cuMemGetInfo_v2", &before, &total);
  call_driver(state, "cuCtxPopCurrent_v2", &spare);
  first_kernel<<<1, 1>>>();
  CUDA_COMPARE_TRY(cudaDeviceSynchronize());
  CUDA_COMPARE_TRY(cudaMemGetInfo(&after, &total));
  state.report_memory(double(before) - double(after));
}
CUDA_COMPARE_BENCHMARK("startup/memory", context_memory).cold();

}  // namespace
