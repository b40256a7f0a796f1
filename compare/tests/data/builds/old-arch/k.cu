#include <cstdio>
__global__ void scale(float* x, float a, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    x[i] = a * x[i] / (i + 1);
}
int main() {
  float* x;
  cudaMalloc(&x, 4096);
  scale<<<4, 256>>>(x, 2, 1024);
  return cudaDeviceSynchronize();
}
