#include <cstdio>
__global__ void k() {}
int main(int c, char**) {
  int v = 0;
  cudaRuntimeGetVersion(&v);
  printf("runtime %d headers %d\n", v, CUDART_VERSION);
  if (c > 1) k<<<1, 1>>>();
}
