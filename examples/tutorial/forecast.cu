// A small program for CUDA 12, which the manual's tutorial takes to CUDA 13.
#include <cstdio>
#include <utility>

#include "kernels.cuh"

template <class T>
T* allocate() {
  T* cells = nullptr;
  cudaMalloc(&cells, kCells * sizeof(T));
  return cells;
}

int main() {
  cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, 0);
  printf("%s at %d MHz\n", properties.name, properties.clockRate / 1000);

  constexpr int kBlocks = kCells / kThreads;
  float *field = allocate<float>(), *next = allocate<float>();
  int *low = allocate<int>(), *high = allocate<int>(), *least = allocate<int>();
  int* scale = allocate<int>();
  fill<<<kBlocks, kThreads>>>(field);
  for (int step = 0; step < 200; ++step) {
    relax<<<kBlocks, kThreads>>>(field, next);
    std::swap(field, next);
    bracket<<<kBlocks, kThreads>>>(field, low, high, least);
    peak<<<kBlocks, kThreads>>>(low, high, least, scale);
  }
  if (cudaDeviceSynchronize() != cudaSuccess) return 1;
  printf("forecast done\n");
}
