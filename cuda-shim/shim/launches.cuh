// Which kernels a benchmark launches, so that its time can be set beside their code.
//
// The work is captured into a graph, which runs none of it. The driver is asked and not the
// runtime, because only runtimes from 12.3 on can name a kernel.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "timers.cuh"

namespace cuda_compare {
namespace detail {

// The layout that cuGraphKernelNodeGetParams has had under that name since CUDA 10.
struct KernelNode {
  CUfunction function;
  unsigned grid[3], block[3], dynamic_shared_bytes;
  void **arguments, **extra;
};

// Lists the name and launch shape of each kernel in a captured graph, so that a benchmark's time
// can be set beside its kernels' code. It is empty if the driver is too old to name them.
inline std::vector<cuda_compare_launch> kernels_of(cudaGraph_t graph, void* driver) {
  const auto read_node = reinterpret_cast<CUresult (*)(cudaGraphNode_t, KernelNode*)>(
      dlsym(driver, "cuGraphKernelNodeGetParams"));
  const auto read_name =
      reinterpret_cast<CUresult (*)(const char**, CUfunction)>(dlsym(driver, "cuFuncGetName"));
  size_t count = 0;
  if (!read_node || !read_name || cudaGraphGetNodes(graph, nullptr, &count) != cudaSuccess)
    return {};
  std::vector<cudaGraphNode_t> nodes(count);
  cudaGraphGetNodes(graph, nodes.data(), &count);

  std::vector<cuda_compare_launch> launches;
  for (cudaGraphNode_t node : nodes) {
    KernelNode kernel = {};
    const char* name = nullptr;
    if (read_node(node, &kernel) == CUDA_SUCCESS &&
        read_name(&name, kernel.function) == CUDA_SUCCESS) {
      const unsigned threads = kernel.block[0] * kernel.block[1] * kernel.block[2];
      launches.push_back(cuda_compare_launch{name, threads, kernel.dynamic_shared_bytes});
    }
  }
  return launches;
}

// Finds the kernels that a benchmark launches, so that its time can be set beside their code. The
// work is captured into a graph, which runs none of it. The list is empty for work that cannot be
// captured, such as work on the legacy default stream.
inline std::vector<cuda_compare_launch> find_launches(Session& session) {
  std::vector<cuda_compare_launch> launches;
  const cudaStream_t stream = session.state.stream();
  reset(session);
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver && cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed) == cudaSuccess) {
    outcome_of(session.work);
    cudaGraph_t graph = nullptr;
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess && graph) {
      launches = kernels_of(graph, driver);
      cudaGraphDestroy(graph);
    }
  }
  cudaGetLastError();
  return launches;
}

}  // namespace detail
}  // namespace cuda_compare
