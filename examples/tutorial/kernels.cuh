// The kernels of a toy forecast: a field is relaxed, and then scaled for storage.
#pragma once

constexpr int kThreads = 256, kCells = 1 << 18, kTerms = 48, kSweeps = 16;

// This plants the tutorial's slowdown. Under CUDA 13, `relax` is held to too few registers.
constexpr int kResidentBlocks = __CUDACC_VER_MAJOR__ >= 13 ? 5 : 2;

__global__ void fill(float* field) {
  const int cell = blockIdx.x * blockDim.x + threadIdx.x;
  field[cell] = cell * 37 % 4001 - 3000;
}

__global__ void __launch_bounds__(kThreads, kResidentBlocks) relax(const float* in, float* out) {
  const int cell = blockIdx.x * blockDim.x + threadIdx.x;
  float terms[kTerms], sum = 0;
#pragma unroll
  for (int i = 0; i < kTerms; ++i) terms[i] = in[(cell + 32 * i) % kCells];
#pragma unroll 1
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
#pragma unroll
    for (int i = 0; i < kTerms; ++i) terms[i] = fmaf(terms[i], 0.75f, terms[(i + 7) % kTerms] / 4);
  }
#pragma unroll
  for (int i = 0; i < kTerms; ++i) sum += terms[i];
  out[cell] = sum / kTerms;
}

// Gives each cell the range of whole numbers in which its value lies, and a least scale.
__global__ void bracket(const float* field, int* low, int* high, int* least) {
  const int cell = blockIdx.x * blockDim.x + threadIdx.x;
  low[cell] = int(field[cell]) - 50;
  high[cell] = int(field[cell]) + 50;
  least[cell] = 1 + cell % 8;
}

// A cell's scale is the largest magnitude in its range.
__global__ void peak(const int* low, const int* high, const int* least, int* scale) {
  const int cell = blockIdx.x * blockDim.x + threadIdx.x;
  scale[cell] = max(max(high[cell], -low[cell]), least[cell]);
}
