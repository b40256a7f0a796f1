// A toy solver with five kernels.
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "solver.h"

// matrix.toml plants a slowdown with this: sweeps that cost time and change nothing.
#ifndef LONGER_ADVECT_PERCENT
#define LONGER_ADVECT_PERCENT 0
#endif

__device__ float limit(float value);

constexpr int kCells = 1 << 20, kThreads = 256;

__device__ int cell() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Moves `value` towards `target`, and has arrived long before the last sweep.
template <class T>
__device__ T relax(T value, T target, int sweeps) {
  for (int sweep = 0; sweep < sweeps; ++sweep) value = T(0.5) * value + T(0.5) * target;
  return value;
}

template <class T>
__global__ void advect(const T* field, T* next, int sweeps) {
  next[cell()] = relax(field[cell()], field[(cell() + 1) % kCells], sweeps);
}

__global__ void diffuse(const float* field, float* next, int sweeps) {
  next[cell()] = relax(field[cell()], (field[cell()] + field[cell() ^ 1]) / 2, sweeps);
}

__global__ void heat(float* field, int sweeps) {
  field[cell()] = relax(0.0f, field[cell()] + 0.001f * (cell() % 7), sweeps);
}

__global__ void cool(float* field, int sweeps) {
  field[cell()] = relax(0.0f, 0.99f * field[cell()], sweeps);
}

__global__ void clamp(float* field, int sweeps) {
  field[cell()] = limit(relax(0.0f, field[cell()], sweeps));
}

static void must(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(error));
  exit(1);
}

double solve(int steps) {
  const int blocks = kCells / kThreads;
  float *field, *next;
  must(cudaMalloc(&field, kCells * sizeof(float)));
  must(cudaMalloc(&next, kCells * sizeof(float)));
  must(cudaMemset(field, 0, kCells * sizeof(float)));
  for (int step = 0; step < steps; ++step) {
    heat<<<blocks, kThreads>>>(field, 1600);
    advect<<<blocks, kThreads>>>(field, next, 32000 + 320 * LONGER_ADVECT_PERCENT);
    diffuse<<<blocks, kThreads>>>(next, field, 1600);
    cool<<<blocks, kThreads>>>(field, 1600);
    clamp<<<blocks, kThreads>>>(field, 1600);
  }
  must(cudaGetLastError());
  std::vector<float> values(kCells);
  must(cudaMemcpy(values.data(), field, kCells * sizeof(float), cudaMemcpyDeviceToHost));
  return std::accumulate(values.begin(), values.end(), 0.0) / kCells;
}
