// A chain of 100 links, with `fused` of them to a kernel and a grid-wide barrier between them.
#include "chain.cuh"

#if CUDART_VERSION < 11000 && !defined(__CUDACC_RDC__)
#define NO_GRID_SYNC "before CUDA 11, grid.sync() needs -rdc=true"
#elif CUDART_VERSION >= 13000 && __cplusplus < 201703L
#define NO_GRID_SYNC "from CUDA 13, cooperative groups need C++17"
#else
#include <cooperative_groups.h>
#endif

namespace {

constexpr int kLinks = 100;

// The body of a fused kernel: runs `count` steps of the chain, with a grid-wide barrier where a
// kernel would have ended. It stops early if `barrier` returns false, which means that it timed
// out.
template <class Barrier>
__device__ void run_links(Chain chain, int first, int count, Barrier barrier) {
  for (int link = first; link < first + count; ++link) {
    if (link > first && !barrier()) return;
    for (int item = blockIdx.x * blockDim.x + threadIdx.x; item < chain.size;
         item += gridDim.x * blockDim.x) {
      chain.advance(link, item);
    }
  }
}

// A barrier among blocks holds only if all of them run at once.
template <class Kernel>
int blocks_that_fit(Kernel kernel, const Chain& chain) {
  return std::min(blocks_for(chain.size), resident_blocks(kernel));
}

// Sets up the chain that every fusion probe times, with a check of its result.
Chain checked_chain(State& state) {
  const Chain chain = make_chain(state, state.param("size"));
  verify_chain(state, chain, kLinks);
  state.gpu_steps(kLinks);
  return chain;
}

// Measures the chain with a kernel for each step, which is the time that fusing must beat.
void separate(State& state) {
  const Chain chain = checked_chain(state);
  const cudaStream_t stream = state.stream();
  state.time([&] { launch_links(chain, kLinks, stream); }, kGpuTimes);
}

#ifndef NO_GRID_SYNC
// Runs `count` steps of the chain in one kernel, with grid.sync() between them.
__global__ void cooperative_links(Chain chain, int first, int count) {
  run_links(chain, first, count, [] {
    cooperative_groups::this_grid().sync();
    return true;
  });
}
#endif

// Measures whether it pays to fuse a chain of dependent kernels, `fused` at a time, into
// cooperative kernels that use grid.sync().
void with_grid_sync(State& state) {
#ifdef NO_GRID_SYNC
  state.skip(NO_GRID_SYNC);
#else
  need_cooperative_launch(state);
  Chain chain = checked_chain(state);
  int fused = state.param("fused");
  const int blocks = blocks_that_fit(cooperative_links, chain);
  const cudaStream_t stream = state.stream();
  state.time(
      [&] {
        for (int first = 0; first < kLinks; first += fused) {
          void* arguments[] = {&chain, &first, &fused};
          cudaLaunchCooperativeKernel((void*)cooperative_links, blocks, kThreads, arguments, 0,
                                      stream);
        }
      },
      kGpuTimes);
#endif
}

struct Meeting {
  unsigned arrived, generation, abandoned;
};

// A grid-wide barrier made of atomics, for fusing kernels without a cooperative launch. Nothing
// then promises that all blocks run at once, so a block gives up after a second rather than hang
// the GPU. It returns false from then on, which ends the kernel in every block.
__device__ bool meet(Meeting* meeting) {
  constexpr uint64_t kPatienceNs = 1000 * 1000 * 1000;
  volatile Meeting* seen = meeting;
  bool gave_up = false;
  __syncthreads();
  if (threadIdx.x == 0) {
    const unsigned generation = seen->generation;
    __threadfence();
    if (atomicInc(&meeting->arrived, gridDim.x - 1) == gridDim.x - 1) {
      __threadfence();
      seen->generation = generation + 1;
    }
    const uint64_t start = gpu_ns();
    for (unsigned spins = 1; seen->generation == generation && !gave_up; ++spins) {
      gave_up = spins % 1024 == 0 && (seen->abandoned || gpu_ns() - start > kPatienceNs);
    }
    if (gave_up) seen->abandoned = 1;
    __threadfence();
  }
  return !__syncthreads_or(gave_up);
}

__global__ void atomic_links(Chain chain, int first, int count, Meeting* meeting) {
  run_links(chain, first, count, [=] { return meet(meeting); });
}

// Measures whether it pays to fuse a chain of dependent kernels, `fused` at a time, with a barrier
// made of atomics. That needs no cooperative launch, but can time out, which fails the probe.
void atomic(State& state) {
  const int fused = state.param("fused");
  Meeting* meeting = state.zeros<Meeting>(1);
  state.verify("the barrier held", [&] {
    if (state.download(meeting, 1)[0].abandoned) state.fail("the barrier timed out");
    return true;
  });
  const Chain chain = checked_chain(state);
  const int blocks = blocks_that_fit(atomic_links, chain);
  const cudaStream_t stream = state.stream();
  state.time(
      [&] {
        for (int first = 0; first < kLinks; first += fused) {
          atomic_links<<<blocks, kThreads, 0, stream>>>(chain, first, fused, meeting);
        }
      },
      kGpuTimes);
}

const std::vector<int64_t> kSizes = {kSmallChain, 1 << 16, 1 << 20, 1 << 22, 1 << 24};
const std::vector<int64_t> kFused = {2, 5, 20, kLinks};

CUDA_COMPARE_BENCHMARK("fusion/separate", separate).axis("size", kSizes);
CUDA_COMPARE_BENCHMARK("fusion/cooperative", with_grid_sync)
    .axis("size", kSizes)
    .axis("fused", kFused);
CUDA_COMPARE_BENCHMARK("fusion/atomic", atomic).axis("size", kSizes).axis("fused", kFused);

}  // namespace
