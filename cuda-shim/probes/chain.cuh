// The chain of dependent steps that the graph, dynamic and fusion probes each run in their own way.
#pragma once

#include "support.cuh"

constexpr int kSmallChain = 1024;

struct Chain {
  const uint32_t* input;
  uint32_t *even, *odd;
  int size;

  // Each item reads one that another block wrote, so a missing barrier gives a wrong result.
  __host__ __device__ int source_of(int item) const { return (item + size / 2 + 1) & (size - 1); }

  __device__ void advance(int link, int item) const {
    const uint32_t* from = link == 0 ? input : link % 2 ? even : odd;
    (link % 2 ? odd : even)[item] = 3 * from[source_of(item)] + 1;
  }
};

namespace {

__global__ void chain_link(Chain chain, int link) {
  const int item = blockIdx.x * blockDim.x + threadIdx.x;
  if (item < chain.size) chain.advance(link, item);
}

// Issues the chain as one kernel for each step, which is what graphs and fusion are compared with.
inline void launch_links(const Chain& chain, int links, cudaStream_t stream) {
  for (int link = 0; link < links; ++link) {
    chain_link<<<blocks_for(chain.size), kThreads, 0, stream>>>(chain, link);
  }
}

}  // namespace

// Allocates a chain with random input. `size` is a power of two.
inline Chain make_chain(State& state, int size) {
  return Chain{state.random<uint32_t>(size), state.zeros<uint32_t>(size),
               state.zeros<uint32_t>(size), size};
}

// Registers a check that all `links` steps ran in order, so that a way of running the chain cannot
// look fast by dropping a step or a barrier. The host redoes only a sample, to stay quick.
inline void verify_chain(State& state, Chain chain, int links) {
  state.verify("the chain ends on the values that the host computes", [=, &state] {
    const int window = std::min(chain.size, 4096);
    const std::vector<uint32_t> ends = state.download(links % 2 ? chain.even : chain.odd, window);
    for (int item = 0; item < window; item += 255) {
      int origin = item;
      for (int link = 0; link < links; ++link) origin = chain.source_of(origin);
      uint32_t value = state.download(chain.input + origin, 1)[0];
      for (int link = 0; link < links; ++link) value = 3 * value + 1;
      if (ends[item] != value) return false;
    }
    return true;
  });
}
