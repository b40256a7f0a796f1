#include <cublas_v2.h>
__global__ void k(float* x) { x[threadIdx.x] += 1; }
int main() {
  cublasHandle_t h;
  cublasCreate(&h);
  k<<<1, 32>>>(nullptr);
}
