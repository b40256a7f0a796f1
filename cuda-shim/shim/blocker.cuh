// The blocker: a kernel that holds a stream while the host enqueues behind it. The host clock then
// sees no execution, and the events see no launch overhead.
#pragma once

#include "clock.cuh"
#include "stop.cuh"

namespace cuda_compare {
namespace detail {

struct BlockerFlags {
  int running, open, timed_out;
};

// Holds its stream until the host sets `open`, so that work can be queued behind it without
// running. It gives up after `patience_ns`, or work that waits for the GPU would hang for ever.
__global__ void blocker(volatile BlockerFlags* flags, uint64_t patience_ns) {
  uint64_t start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  flags->running = 1;
  __threadfence_system();
  while (!flags->open) {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    if (now - start > patience_ns) {
      flags->timed_out = 1;
      return;
    }
  }
}

struct BlockedTimes {
  double enqueue_ns, device_ns;
};

class Blocker {
 public:
  // Never freed: the runtime may be gone before static destructors run.
  __attribute__((visibility("hidden"))) static Blocker& instance() {
    static Blocker* blocker = new Blocker;
    return *blocker;
  }

  // Times `calls` calls of the work, with the cost of launching kept apart from that of running.
  // They are queued while a spinning kernel holds the stream, which gives the host's time. `opener`
  // then releases that kernel, and the events give the GPU's time.
  BlockedTimes time(cudaStream_t stream, const std::function<void()>& work, uint32_t calls) {
    int64_t enqueue_ns;
    {
      const Opener opener{flags_};
      shut(stream);
      CUDA_COMPARE_TRY(cudaEventRecord(start_, stream));
      const int64_t begin = wall_ns();
      for (uint32_t call = 0; call < calls; ++call) work();
      enqueue_ns = wall_ns() - begin;
      try_cuda(cudaGetLastError(), "launching");
      try_cuda(cudaEventRecord(stop_, stream), "running on the GPU");
    }
    settle();
    if (flags_->timed_out) {
      throw Stop{CUDA_COMPARE_GATE_TIMED_OUT,
                 "the blocker timed out: the work waits for the GPU, or overfills its queue"};
    }
    float device_ms = 0;
    CUDA_COMPARE_TRY(cudaEventElapsedTime(&device_ms, start_, stop_));
    return BlockedTimes{double(enqueue_ns), device_ms * 1e6};
  }

 private:
  // Far longer than any batch takes to enqueue, and well inside a display watchdog's limit.
  static constexpr uint64_t kPatienceNs = 500 * 1000 * 1000;
  static constexpr int64_t kPollNs = 10 * 1000 * 1000;

  // Releases the blocker even when the work throws.
  struct Opener {
    volatile BlockerFlags* flags;
    ~Opener() {
      __sync_synchronize();
      flags->open = 1;
    }
  };

  // The flags lie in mapped host memory, so that the host and the running kernel can signal each
  // other.
  Blocker() {
    void* host = nullptr;
    CUDA_COMPARE_TRY(cudaHostAlloc(&host, sizeof(BlockerFlags), cudaHostAllocMapped));
    CUDA_COMPARE_TRY(cudaHostGetDevicePointer(&flags_on_device_, host, 0));
    flags_ = static_cast<BlockerFlags*>(host);
    CUDA_COMPARE_TRY(cudaEventCreate(&start_));
    CUDA_COMPARE_TRY(cudaEventCreate(&stop_));
  }

  // Launches the kernel that holds the stream while timed work is queued. It returns only once that
  // kernel runs, so that a switch of context is not timed.
  void shut(cudaStream_t stream) {
    flags_->running = flags_->open = flags_->timed_out = 0;
    __sync_synchronize();
    blocker<<<1, 1, 0, stream>>>(static_cast<BlockerFlags*>(flags_on_device_), kPatienceNs);
    try_cuda(cudaGetLastError(), "launching");
    for (int64_t polled = wall_ns(); !flags_->running;) {
      if (wall_ns() - polled < kPollNs) continue;
      // After a fault in earlier work the blocker never starts.
      const cudaError_t state = cudaStreamQuery(stream);
      if (state != cudaErrorNotReady) try_cuda(state, "running on the GPU");
      polled = wall_ns();
    }
  }

  volatile BlockerFlags* flags_;
  void* flags_on_device_;
  cudaEvent_t start_, stop_;
};

}  // namespace detail
}  // namespace cuda_compare
