#include <cstdio>
__global__ void k(float* p, int n) {
  float s = 0;
  for (int i = 0; i < n; i++) s += sinf(p[i]) / p[i + 1];
  p[threadIdx.x] = s;
}
int main() { k<<<1, 1>>>(0, 0); }
