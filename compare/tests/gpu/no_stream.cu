// A launch that names no stream, and so goes wherever the flags put the default one.
#include <cuda_compare.h>

#include "../../../examples/planted.cuh"

void no_stream(cuda_compare::State& state) {
  float* values = state.zeros<float>(PlantedLaunch::kValues);
  state.time([&] { iterate<<<1024, PlantedLaunch::kThreads>>>(values, 32000); });
}
CUDA_COMPARE_BENCHMARK("no-stream", no_stream);
