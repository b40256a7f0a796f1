// What several probes share: facts about the GPU, and handles that free themselves.
#pragma once

#include <cuda_compare.h>

#include <algorithm>
#include <memory>

using cuda_compare::State;

constexpr unsigned kAllTimes =
    cuda_compare::enqueue | cuda_compare::device | cuda_compare::round_trip;
constexpr unsigned kGpuTimes = cuda_compare::device | cuda_compare::round_trip;
constexpr int kThreads = 256;

inline int blocks_for(int64_t items) { return int((items + kThreads - 1) / kThreads); }

inline int gpu_attribute(cudaDeviceAttr attribute) {
  int gpu = 0, value = 0;
  CUDA_COMPARE_TRY(cudaGetDevice(&gpu));
  CUDA_COMPARE_TRY(cudaDeviceGetAttribute(&value, attribute, gpu));
  return value;
}

// How many blocks of the kernel the GPU holds at once.
template <class Kernel>
int resident_blocks(Kernel kernel) {
  int per_multiprocessor = 0;
  CUDA_COMPARE_TRY(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, kernel, kThreads, 0));
  return per_multiprocessor * gpu_attribute(cudaDevAttrMultiProcessorCount);
}

// Ends the benchmark as skipped, and so does not return, if the GPU has no cooperative launch.
inline void need_cooperative_launch(State& state) {
  if (!gpu_attribute(cudaDevAttrCooperativeLaunch))
    state.skip("this GPU has no cooperative launch");
}

template <class Handle>
using Owned = std::unique_ptr<typename std::remove_pointer<Handle>::type, cudaError_t (*)(Handle)>;

inline Owned<cudaStream_t> make_stream() {
  cudaStream_t stream;
  CUDA_COMPARE_TRY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Owned<cudaStream_t>(stream, cudaStreamDestroy);
}

inline Owned<cudaEvent_t> make_event() {
  cudaEvent_t event;
  CUDA_COMPARE_TRY(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return Owned<cudaEvent_t>(event, cudaEventDestroy);
}

inline Owned<void*> make_pinned(size_t bytes) {
  void* memory;
  CUDA_COMPARE_TRY(cudaMallocHost(&memory, bytes));
  return Owned<void*>(memory, cudaFreeHost);
}

// Streams that branch off a trunk and rejoin it, so that the trunk's timing covers them.
class Branches {
 public:
  explicit Branches(int count) : forked_(make_event()) {
    for (int i = 0; i < count; ++i) {
      streams_.push_back(make_stream());
      done_.push_back(make_event());
    }
  }

  // Calls issue(stream, task) for each task, dealing the tasks to the branches in turn.
  template <class Issue>
  void run(cudaStream_t trunk, int tasks, Issue issue) {
    cudaEventRecord(forked_.get(), trunk);
    for (auto& stream : streams_) cudaStreamWaitEvent(stream.get(), forked_.get(), 0);
    for (int task = 0; task < tasks; ++task) issue(streams_[task % streams_.size()].get(), task);
    for (size_t i = 0; i < streams_.size(); ++i) {
      cudaEventRecord(done_[i].get(), streams_[i].get());
      cudaStreamWaitEvent(trunk, done_[i].get(), 0);
    }
  }

 private:
  Owned<cudaEvent_t> forked_;
  std::vector<Owned<cudaStream_t>> streams_;
  std::vector<Owned<cudaEvent_t>> done_;
};

__device__ __forceinline__ uint64_t gpu_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ __forceinline__ void wait_ns(uint64_t duration) {
  const uint64_t start = gpu_ns();
  while (gpu_ns() - start < duration) continue;
}

// Integer work that no compiler can shorten, and that host and GPU compute alike.
__host__ __device__ __forceinline__ uint32_t scramble(uint32_t value, int steps) {
  for (int step = 0; step < steps; ++step) value = (value ^ (value >> 15)) * 2246822519u + 1;
  return value;
}

// Registers a check that output[i] is scramble(i, steps), so that a probe cannot look fast by
// leaving work undone. It reads only a sample, to stay quick.
inline void verify_scrambled(State& state, const uint32_t* output, int items, int steps) {
  state.verify("each item holds its scrambled index", [=, &state] {
    for (int i : {0, items / 3, items - 1}) {
      if (state.download(output + i, 1)[0] != scramble(i, steps)) return false;
    }
    return true;
  });
}
