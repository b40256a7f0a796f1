// Occupancy falls with -DSUMS=96: each thread then needs about 100 registers.

#ifndef SUMS
#define SUMS 8
#endif

__global__ void tile(const float* input, float* output, int steps) {
  float sums[SUMS] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int i = 0; i < SUMS; ++i) sums[i] = sums[i] * input[step] + i;
  }
#pragma unroll
  for (int i = 0; i < SUMS; ++i) output[i * blockDim.x + threadIdx.x] = sums[i];
}
