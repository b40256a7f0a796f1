// Spills appear with -maxrregcount=24: forty sums are live across the loop.

__global__ void accumulate(const float* input, float* output, int steps) {
  float sums[40] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int i = 0; i < 40; ++i) sums[i] = sums[i] * input[step] + i;
  }
#pragma unroll
  for (int i = 0; i < 40; ++i) output[i * blockDim.x + threadIdx.x] = sums[i];
}
