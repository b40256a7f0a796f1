#include <cuda.h>
__global__ void k(float* x) { x[threadIdx.x] += 1; }
int main() {
  cuInit(0);
  k<<<1, 32>>>(nullptr);
}
