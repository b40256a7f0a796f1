// From the first CUDA call to the end of the first kernel, in a program with many kernels.
#include <cstdlib>

#include "support.cuh"

namespace {

constexpr int kKernels = 128;

template <int kVariant>
__global__ void loaded_kernel(uint32_t* output) {
  if (output) *output = scramble(*output + kVariant, 64);
}

using Kernel = void (*)(uint32_t*);

// Instantiates kCount distinct kernels, so that the driver has many to load, and picks one of them.
template <int kFirst, int kCount>
struct Kernels {
  static Kernel pick(int index) {
    return index < kFirst + kCount / 2 ? Kernels<kFirst, kCount / 2>::pick(index)
                                       : Kernels<kFirst + kCount / 2, kCount / 2>::pick(index);
  }
};

template <int kFirst>
struct Kernels<kFirst, 1> {
  static Kernel pick(int) { return loaded_kernel<kFirst>; }
};

// Measures how soon a fresh process with many kernels has run one, under this mode of loading
// modules. No CUDA call has been made yet, so the variable still takes effect.
void start(State& state, const char* loading) {
  setenv("CUDA_MODULE_LOADING", loading, 1);
  // Volatile, so that no optimiser can tell that the other kernels go unused.
  volatile int index = 0;
  const Kernel kernel = Kernels<0, kKernels>::pick(index);
  state.time([&] { kernel<<<1, 1>>>(nullptr); });
}

void lazy(State& state) {
  if (CUDA_COMPARE_RUNTIME < 11070) state.skip("lazy loading needs CUDA 11.7");
  start(state, "LAZY");
}
CUDA_COMPARE_BENCHMARK("startup/lazy", lazy).cold();

void eager(State& state) { start(state, "EAGER"); }
CUDA_COMPARE_BENCHMARK("startup/eager", eager).cold();

}  // namespace
