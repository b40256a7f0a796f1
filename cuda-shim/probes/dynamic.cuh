// What both generations of dynamic parallelism share.
#pragma once

#include "chain.cuh"

// The device runtime comes with the compiler, and works only with the host runtime beside it.
#if !defined(__CUDACC_RDC__)
#define NO_DEVICE_LAUNCH "launching from the device needs -rdc=true"
#elif CUDA_COMPARE_RUNTIME != CUDART_VERSION
#define NO_DEVICE_LAUNCH "the device runtime does not work with a swapped host runtime"
#endif

// A Jetson's GPU is in the device runtime of Arm toolkits alone, and no other host can have one.
#if !defined(__aarch64__) &&                                                 \
    (__CUDA_ARCH__ == 530 || __CUDA_ARCH__ == 620 || __CUDA_ARCH__ == 720 || \
     __CUDA_ARCH__ == 870 || __CUDA_ARCH__ == 880)
#define NO_DEVICE_RUNTIME_FOR_ARCH
#endif

// Times a kernel that launches a chain of dependent kernels from the GPU. The probes of dynamic
// parallelism differ only in this `parent`.
inline void time_parent(State& state, void (*parent)(Chain, int, int)) {
  const int links = state.param("kernels");
  const Chain chain = make_chain(state, kSmallChain);
  const cudaStream_t stream = state.stream();
  verify_chain(state, chain, links);
  state.gpu_steps(links);
  state.time([&] { parent<<<1, 1, 0, stream>>>(chain, blocks_for(chain.size), links); }, kGpuTimes);
}
