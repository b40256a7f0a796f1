// A fixed amount of work, split over more and more blocks.
#include "support.cuh"

namespace {

constexpr int kItems = 1 << 21;
constexpr int kSteps = 128;

// Does the same total work whatever the size of its grid, so that only the number of blocks varies.
__global__ void split_kernel(uint32_t* output) {
  for (int item = blockIdx.x * blockDim.x + threadIdx.x; item < kItems;
       item += gridDim.x * blockDim.x) {
    output[item] = scramble(item, kSteps);
  }
}

// Measures fixed work on a given number of blocks. The sweep shows how many it takes to fill the
// GPU.
void split(State& state) {
  const int blocks = state.param("blocks");
  uint32_t* output = state.zeros<uint32_t>(kItems);
  const cudaStream_t stream = state.stream();
  verify_scrambled(state, output, kItems, kSteps);
  state.items(kItems);
  state.time([&] { split_kernel<<<blocks, kThreads, 0, stream>>>(output); }, cuda_compare::device);
}
CUDA_COMPARE_BENCHMARK("grid/split", split)
    .axis("blocks", {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192});

}  // namespace
