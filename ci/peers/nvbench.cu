// The planted launch under nvbench, whose comparison scripts read only GPU time.
#include <nvbench/nvbench.cuh>

#include "../../examples/planted.cuh"

static float* allocate() {
  float* values = nullptr;
  NVBENCH_CUDA_CALL(cudaMalloc(&values, PlantedLaunch::kValues * sizeof(float)));
  return values;
}

static void device(nvbench::state& state) {
  float* values = allocate();
  PlantedLaunch planted;
  state.exec([&](nvbench::launch& launch) { planted(values, launch.get_stream()); });
}
NVBENCH_BENCH(device);

// With no work in the kernel and no blocking kernel before it, the GPU waits for the host, and so
// its time is that of the launches.
static void enqueue(nvbench::state& state) {
  float* values = allocate();
  PlantedLaunch planted;
  planted.blocks = 1;
  planted.steps = 0;
  state.exec(nvbench::exec_tag::sync, [&](nvbench::launch& launch) {
    for (int call = 0; call < 64; ++call) planted(values, launch.get_stream());
  });
}
NVBENCH_BENCH(enqueue);
