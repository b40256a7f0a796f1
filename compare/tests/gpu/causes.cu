// Two kernels that -DCHANGED makes slower, in ways that the generated code shows, beside one that
// stays.
#include <cstdio>

__global__ void rows(const float* __restrict__ m, const float* __restrict__ x, float* y, int n) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
#ifdef CHANGED
#pragma unroll 1
#endif
  for (int k = 0; k < 32; ++k) sum += m[k * n + row] * x[k];
  y[row] = sum;
}

__global__ void orbit(float* out, float gain, int steps) {
  float x = threadIdx.x;
  for (int i = 0; i < steps; ++i) {
#ifdef CHANGED
    x = __fmul_rn(gain, x) - 0.5f;
#else
    x = gain * x - 0.5f;
#endif
  }
  out[threadIdx.x] = x;
}

__global__ void clear(float* values) { values[blockIdx.x * blockDim.x + threadIdx.x] = 0; }

int main() {
  const int n = 1 << 15;
  float* values;
  cudaMalloc(&values, 34 * n * sizeof *values);
  for (int step = 0; step < 200; ++step) {
    clear<<<34 * n / 256, 256>>>(values);
    rows<<<n / 256, 256>>>(values, values + 32 * n, values + 33 * n, n);
    orbit<<<1, 32>>>(values, 0.5f, 1000);
  }
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
