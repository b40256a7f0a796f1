// Getting data onto the GPU from each kind of host memory, and allocating there.
#include <cstring>

#include "support.cuh"

namespace {

constexpr char kFill = 0x5a;
const std::vector<int64_t> kByteCounts = {4 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20};

// Allocates the GPU buffer that a copy probe fills. It registers the size, for the throughput
// column, and a check that the source's bytes, which are all kFill, arrived.
char* make_destination(State& state, size_t bytes) {
  char* destination = state.zeros<char>(bytes);
  state.bytes(bytes);
  state.verify("the copy arrived", [=, &state] {
    return state.download(destination, 1)[0] == kFill &&
           state.download(destination + bytes - 1, 1)[0] == kFill;
  });
  return destination;
}

// Times a copy to the GPU from `source`, so that pageable and pinned memory are measured alike.
void copy_from(State& state, void* source, size_t bytes, unsigned metrics) {
  char* destination = make_destination(state, bytes);
  // The GPU fills the source: from a CPU's cache, the first copies would be up to thrice as slow.
  CUDA_COMPARE_TRY(cudaMemset(destination, kFill, bytes));
  CUDA_COMPARE_TRY(cudaMemcpy(source, destination, bytes, cudaMemcpyDeviceToHost));
  CUDA_COMPARE_TRY(cudaMemset(destination, 0, bytes));
  const cudaStream_t stream = state.stream();
  state.time([&] { cudaMemcpyAsync(destination, source, bytes, cudaMemcpyHostToDevice, stream); },
             metrics);
}

void pageable(State& state) {
  std::vector<char> source(state.param("bytes"));
  copy_from(state, source.data(), source.size(), cuda_compare::round_trip);
}
CUDA_COMPARE_BENCHMARK("memory/pageable", pageable).axis("bytes", kByteCounts);

void pinned(State& state) {
  const size_t bytes = state.param("bytes");
  copy_from(state, make_pinned(bytes).get(), bytes, kAllTimes);
}
CUDA_COMPARE_BENCHMARK("memory/pinned", pinned).axis("bytes", kByteCounts);

// Reads every item of managed memory, which makes its pages move to the GPU.
__global__ void read_managed(const int4* from, int4* to, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = from[i];
}

// Prefetches managed memory to a GPU. CUDA 13 changed how the call names its destination.
void prefetch(const void* memory, size_t bytes, int gpu, cudaStream_t stream) {
#if CUDART_VERSION >= 13000
  cudaMemLocation location = {};
  location.type = cudaMemLocationTypeDevice;
  location.id = gpu;
  cudaMemPrefetchAsync(memory, bytes, location, 0, stream);
#else
  cudaMemPrefetchAsync(memory, bytes, gpu, stream);
#endif
}

// Measures how fast managed memory gets from the host to a kernel: by page faults, or with
// kPrefetch, by a prefetch. `state.skip` does not return.
template <bool kPrefetch>
void managed(State& state) {
  if (!gpu_attribute(cudaDevAttrManagedMemory)) state.skip("this GPU has no managed memory");
  if (kPrefetch && !gpu_attribute(cudaDevAttrConcurrentManagedAccess)) {
    state.skip("this GPU cannot prefetch managed memory");
  }
  const size_t bytes = state.param("bytes");
  const int count = bytes / sizeof(int4);
  int4* destination = reinterpret_cast<int4*>(make_destination(state, bytes));
  int gpu = 0;
  CUDA_COMPARE_TRY(cudaGetDevice(&gpu));
  int4* source = nullptr;
  CUDA_COMPARE_TRY(cudaMallocManaged(&source, bytes));
  const Owned<void*> owner(source, cudaFree);
  const cudaStream_t stream = state.stream();
  // Writing on the host brings the pages back there.
  state.reset([&] { memset(source, kFill, bytes); });
  state.time(
      [&] {
        if (kPrefetch) prefetch(source, bytes, gpu, stream);
        read_managed<<<blocks_for(count), kThreads, 0, stream>>>(source, destination, count);
      },
      cuda_compare::round_trip);
}
CUDA_COMPARE_BENCHMARK("memory/managed", managed<false>).axis("bytes", kByteCounts);
CUDA_COMPARE_BENCHMARK("memory/prefetched", managed<true>).axis("bytes", kByteCounts);

// Measures what a cudaMalloc and its cudaFree cost.
void allocate(State& state) {
  const size_t bytes = state.param("bytes");
  state.time_call([&] {
    void* memory;
    CUDA_COMPARE_TRY(cudaMalloc(&memory, bytes));
    cudaFree(memory);
  });
}
CUDA_COMPARE_BENCHMARK("memory/malloc", allocate).axis("bytes", kByteCounts);

// Measures what a cudaMallocAsync and its cudaFreeAsync cost from a warm pool. `time_call` returns
// once all timing is over, and the pool is then emptied for later probes. `state.skip` does not
// return.
void allocate_in_stream(State& state) {
#if CUDA_COMPARE_RUNTIME >= 11020
  const size_t bytes = state.param("bytes");
  const cudaStream_t stream = state.stream();
  int gpu = 0;
  cudaMemPool_t pool;
  CUDA_COMPARE_TRY(cudaGetDevice(&gpu));
  if (cudaDeviceGetDefaultMemPool(&pool, gpu) != cudaSuccess) {
    state.skip("this GPU has no memory pools");
  }
  // By default the pool gives its memory back at every wait, and the next call pays for a new one.
  const auto keep = [&](uint64_t kept) {
    CUDA_COMPARE_TRY(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept));
  };
  keep(UINT64_MAX);
  state.time_call([&] {
    void* memory;
    CUDA_COMPARE_TRY(cudaMallocAsync(&memory, bytes, stream));
    cudaFreeAsync(memory, stream);
  });
  keep(0);
  CUDA_COMPARE_TRY(cudaMemPoolTrimTo(pool, 0));
#else
  state.skip("cudaMallocAsync needs CUDA 11.2");
#endif
}
CUDA_COMPARE_BENCHMARK("memory/malloc-async", allocate_in_stream).axis("bytes", kByteCounts);

}  // namespace
