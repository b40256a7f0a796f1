// cuda-compare remedy benchmark.cu --toolkits 13.0 --flags crowded=-DCROWDED
#include <cuda_compare.h>

#include "relax.cuh"

void time_relax(cuda_compare::State& state) {
  const float* in = state.random<float>(kCells);
  float* out = state.random<float>(kCells);
  state.check("out", out, kCells);
  state.time([&] { relax<16><<<kCells / kThreads, kThreads, 0, state.stream()>>>(in, out); },
             cuda_compare::device);
}
CUDA_COMPARE_BENCHMARK("relax", time_relax);
