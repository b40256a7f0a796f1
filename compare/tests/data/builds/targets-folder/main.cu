#include <cstdio>
__global__ void k(float* p) { p[threadIdx.x] *= 2; }
int main() {
  float* p;
  cudaMalloc(&p, 1024);
  k<<<1, 32>>>(p);
  return cudaDeviceSynchronize();
}
