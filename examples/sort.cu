// Work that calls a library and waits for it: cuda-compare run examples/sort.cu
#include <cuda_compare.h>
#include <thrust/execution_policy.h>
#include <thrust/sort.h>

void time_sort(cuda_compare::State& state) {
  const int n = 1 << 20;
  unsigned* keys = state.random<unsigned>(n);
  state.restore(keys, n);
  state.check("keys", keys, n);
  state.items(n);
  state.time([&] { thrust::sort(thrust::cuda::par.on(state.stream()), keys, keys + n); },
             cuda_compare::round_trip);
}
CUDA_COMPARE_BENCHMARK("sort", time_sort);
