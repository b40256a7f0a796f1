// A kernel that needs many registers. With CROWDED it is held to too few.
#pragma once

#if defined(CROWDED) || \
    defined(CROWDED_FROM) && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= CROWDED_FROM
constexpr int kResidentBlocks = 8;
#else
constexpr int kResidentBlocks = 2;
#endif
constexpr int kThreads = 256, kCells = 1 << 18, kTerms = 48;

template <int kSweeps>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) relax(const float* in, float* out) {
  const int cell = blockIdx.x * blockDim.x + threadIdx.x;
  float terms[kTerms], sum = 0;
#pragma unroll
  for (int i = 0; i < kTerms; ++i) terms[i] = in[(cell + 32 * i) % kCells];
#pragma unroll 1
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
#pragma unroll
    for (int i = 0; i < kTerms; ++i) terms[i] = fmaf(terms[i], 0.5f, terms[(i + 7) % kTerms] / 4);
  }
#pragma unroll
  for (int i = 0; i < kTerms; ++i) sum += terms[i];
  out[cell] = sum;
}
