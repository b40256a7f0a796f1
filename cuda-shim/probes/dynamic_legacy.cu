// The first generation of dynamic parallelism, in which a parent waits for each child.
// Built with CUDA_FORCE_CDP1_IF_SUPPORTED, and apart from the second, which it cannot be mixed
// with.
#include "dynamic.cuh"

namespace {

#ifndef NO_DEVICE_LAUNCH
// Launches the chain's kernels from the GPU, and waits for each. The body is empty where device
// code cannot wait, so that the file still builds; the probe skips there.
__global__ void waiting_parent(Chain chain, int blocks, int links) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900 && !defined(NO_DEVICE_RUNTIME_FOR_ARCH)
  for (int link = 0; link < links; ++link) {
    chain_link<<<blocks, kThreads>>>(chain, link);
    cudaDeviceSynchronize();
  }
#endif
}
#endif

// Measures what a chain of kernels costs when a kernel launches each and waits for it. `state.skip`
// does not return.
void waiting(State& state) {
#ifdef NO_DEVICE_LAUNCH
  state.skip(NO_DEVICE_LAUNCH);
#else
  if (gpu_attribute(cudaDevAttrComputeCapabilityMajor) >= 9) {
    state.skip("a kernel cannot wait for its children from sm_90 on");
  }
  time_parent(state, waiting_parent);
#endif
}
CUDA_COMPARE_BENCHMARK("dynamic/wait", waiting).axis("kernels", {1, 10, 100, 1000});

}  // namespace
