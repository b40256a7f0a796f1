// Times its own kernel with CUDA events, as a check on the tracer's figure for it.
#include <cstdio>

__global__ void iterate(float* values, int steps) {
  float value = threadIdx.x;
  for (int step = 0; step < steps; ++step) value = value * 0.999f + 0.002f;
  values[threadIdx.x] = value;
}

int main() {
  const int launches = 2000, threads = 32, steps = 32000;
  float *values, milliseconds;
  cudaEvent_t start, stop;
  cudaMalloc(&values, threads * sizeof(float));
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  for (int i = -launches; i < launches; ++i) {
    if (i == 0) cudaEventRecord(start);
    iterate<<<1, threads>>>(values, steps);
  }
  cudaEventRecord(stop);
  cudaEventSynchronize(stop);
  if (cudaEventElapsedTime(&milliseconds, start, stop) != cudaSuccess) return 1;
  printf("each took %f ms\n", milliseconds / launches);
}
