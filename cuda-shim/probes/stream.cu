// How much streams really overlap: the same tasks on one stream and on several.
#include <cstring>

#include "support.cuh"

namespace {

constexpr int kTasks = 4;
constexpr int kTaskSteps = 2048;

__global__ void task_kernel(uint32_t* output, int steps) {
  const int item = blockIdx.x * blockDim.x + threadIdx.x;
  output[item] = scramble(item, steps);
}

// Times `tasks` pieces of work that are dealt out over this run's number of streams. The gain over
// one stream shows how far they overlap. `issue(stream, task)` enqueues one.
template <class Issue>
void time_tasks(State& state, int tasks, Issue issue) {
  Branches branches(state.param("streams"));
  const cudaStream_t trunk = state.stream();
  state.time([&] { branches.run(trunk, tasks, issue); }, cuda_compare::device);
}

// Measures how far independent kernels of this many blocks overlap when they have streams to share.
void kernels(State& state, int blocks) {
  const int items = blocks * kThreads;
  std::vector<uint32_t*> outputs;
  for (int task = 0; task < kTasks; ++task) {
    outputs.push_back(state.zeros<uint32_t>(items));
    verify_scrambled(state, outputs.back(), items, kTaskSteps);
  }
  time_tasks(state, kTasks, [&](cudaStream_t stream, int task) {
    task_kernel<<<blocks, kThreads, 0, stream>>>(outputs[task], kTaskSteps);
  });
}

void small(State& state) { kernels(state, 1); }
CUDA_COMPARE_BENCHMARK("stream/small", small).axis("streams", {1, 2, 4});

void full(State& state) { kernels(state, resident_blocks(task_kernel)); }
CUDA_COMPARE_BENCHMARK("stream/full", full).axis("streams", {1, 2, 4});

// Measures whether a copy to the GPU overlaps with a kernel that fills it, on one stream and on
// two.
void copy_with_compute(State& state) {
  const size_t bytes = 4 << 20;
  const int blocks = resident_blocks(task_kernel);
  const Owned<void*> source = make_pinned(bytes);
  memset(source.get(), 7, bytes);
  char* copied = state.zeros<char>(bytes);
  uint32_t* computed = state.zeros<uint32_t>(blocks * kThreads);
  verify_scrambled(state, computed, blocks * kThreads, kTaskSteps);
  state.verify("the copy arrived", [&] { return state.download(copied + bytes - 1, 1)[0] == 7; });
  time_tasks(state, 2, [&](cudaStream_t stream, int task) {
    if (task == 0) {
      cudaMemcpyAsync(copied, source.get(), bytes, cudaMemcpyHostToDevice, stream);
    } else {
      task_kernel<<<blocks, kThreads, 0, stream>>>(computed, kTaskSteps);
    }
  });
}
CUDA_COMPARE_BENCHMARK("stream/copy", copy_with_compute).axis("streams", {1, 2});

}  // namespace
