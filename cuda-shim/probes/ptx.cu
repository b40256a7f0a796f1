// A first launch from PTX. The recipe gives this library no machine code, where the flags allow.
#include <cstdlib>

#include "support.cuh"

namespace {

__global__ void first_kernel() {}

// Measures a process's first launch when the driver must compile PTX, or with kCached, finds it in
// its cache. For that, cuda-compare points CUDA_CACHE_PATH at a private folder, and fills it with
// an untimed process. `state.skip` does not return.
template <bool kCached>
void from_ptx(State& state) {
#ifndef CUDA_COMPARE_PTX_ONLY
  // A driver that is forced to compile does not read its cache.
  if (kCached) state.skip("with these flags the build holds machine code");
  setenv("CUDA_FORCE_PTX_JIT", "1", 1);
#endif
  setenv("CUDA_MODULE_LOADING", "LAZY", 1);
  setenv("CUDA_CACHE_DISABLE", kCached ? "0" : "1", 1);
  const auto need_ptx = [&](cudaError_t error) {
    const int unsupported_ptx_version = 222;
    if (error == unsupported_ptx_version) state.skip("this toolkit's PTX is newer than the driver");
    if (error == cudaErrorNoKernelImageForDevice) state.skip("the build has no PTX for this GPU");
    CUDA_COMPARE_TRY(error);
  };
  // A runtime without lazy loading compiles while it creates the context, so that counts for it.
  if (CUDA_COMPARE_RUNTIME >= 11070) need_ptx(cudaFree(nullptr));
  state.time([&] {
    first_kernel<<<1, 1>>>();
    need_ptx(cudaGetLastError());
  });
}
CUDA_COMPARE_BENCHMARK("startup/ptx/cold-cache", from_ptx<false>).cold();
CUDA_COMPARE_BENCHMARK("startup/ptx/warm-cache", from_ptx<true>).cold();

}  // namespace
