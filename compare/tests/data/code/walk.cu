#include <cstdio>
__device__ float hop(float x, unsigned& s) {
  s = s * 1664525u + 1013904223u;
  return x + (s >> 8) * 6e-8f - 0.5f;
}
__global__ void walk(float* x, int steps) {
  unsigned s = threadIdx.x;
  float p = 0;
  for (int i = 0; i < steps; ++i) p = hop(p, s);
  x[threadIdx.x] = p;
}
int main() {
  float* x;
  cudaMalloc(&x, 1024);
  walk<<<1, 256>>>(x, 1000);
  printf("%d\n", (int)cudaDeviceSynchronize());
}
