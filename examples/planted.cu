// planted.toml turns on each of planted.cuh's slowdowns in a cell of its own.
#include <cuda_compare.h>

#include "planted.cuh"

void planted(cuda_compare::State& state) {
  float* values = state.zeros<float>(PlantedLaunch::kValues);
  const cudaStream_t stream = state.stream();
  PlantedLaunch launch;
  state.time([&] { launch(values, stream); });
}
CUDA_COMPARE_BENCHMARK("planted", planted);
