// cuda-compare remedy -o remedy.patch
#include <cstdio>

#include "relax.cuh"

__global__ void refill(const float* out, float* in) {
  const int cell = blockIdx.x * blockDim.x + threadIdx.x;
  in[cell] = out[cell] / kTerms + cell % 17;
}

int main() {
  float *in, *out, first = 0;
  cudaMalloc(&in, kCells * sizeof(float));
  cudaMalloc(&out, kCells * sizeof(float));
  cudaMemset(out, 0, kCells * sizeof(float));
  for (int step = 0; step < 50; ++step) {
    refill<<<kCells / kThreads, kThreads>>>(out, in);
    relax<16><<<kCells / kThreads, kThreads>>>(in, out);
  }
  const cudaError_t status = cudaMemcpy(&first, out, sizeof first, cudaMemcpyDeviceToHost);
  printf("first cell: %f\n", first);
  return status;
}
