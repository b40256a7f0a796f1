// The chain, launched by a kernel. Linking the device runtime changes how a context starts, so
// these probes are a library of their own.
#include "dynamic.cuh"

namespace {

#ifndef NO_DEVICE_LAUNCH
__global__ void launching_parent(Chain chain, int blocks, int links) {
#ifndef NO_DEVICE_RUNTIME_FOR_ARCH
  for (int link = 0; link < links; ++link) chain_link<<<blocks, kThreads>>>(chain, link);
#endif
}
#endif

// Measures what a chain of dependent kernels costs when a kernel launches it in place of the host.
void in_order(State& state) {
#ifdef NO_DEVICE_LAUNCH
  state.skip(NO_DEVICE_LAUNCH);
#else
  time_parent(state, launching_parent);
#endif
}
CUDA_COMPARE_BENCHMARK("dynamic/chain", in_order).axis("kernels", {1, 10, 100, 1000});

#if !defined(NO_DEVICE_LAUNCH) && CUDART_VERSION >= 12000
// Launches the chain's kernels into the tail stream, where they start once this kernel has ended.
__global__ void tail_parent(Chain chain, int blocks, int links) {
#ifndef NO_DEVICE_RUNTIME_FOR_ARCH
  for (int link = 0; link < links; ++link) {
    chain_link<<<blocks, kThreads, 0, cudaStreamTailLaunch>>>(chain, link);
  }
#endif
}
#endif

// Measures what a chain of dependent kernels costs when a kernel issues it as tail launches.
void tail(State& state) {
#ifdef NO_DEVICE_LAUNCH
  state.skip(NO_DEVICE_LAUNCH);
#elif CUDART_VERSION < 12000
  state.skip("tail launches need CUDA 12");
#else
  time_parent(state, tail_parent);
#endif
}
CUDA_COMPARE_BENCHMARK("dynamic/tail", tail).axis("kernels", {1, 10, 100, 1000});

}  // namespace
