// Mostly copies from and to pageable memory, which run at the host's speed and vary widely.
#include <cstdio>
#include <vector>

// With REPLACED, another kernel does the same work and takes a tenth longer.
#ifdef REPLACED
#define KERNEL other_smooth
constexpr int kSteps = 1100;
#else
#define KERNEL smooth
constexpr int kSteps = 1000;
#endif

__global__ void KERNEL(float* values, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  float value = values[index];
#pragma unroll 10
  for (int step = 0; step < kSteps; ++step) value = 0.5f * value + 1.0f;
  values[index] = value;
}

int main() {
  constexpr int kCount = 1 << 23, kPasses = 4;
  std::vector<float> host(kCount, 1.0f);
  float* device;
  cudaMalloc(&device, kCount * sizeof(float));
  for (int pass = 0; pass < kPasses; ++pass) {
    cudaMemcpy(device, host.data(), kCount * sizeof(float), cudaMemcpyHostToDevice);
    KERNEL<<<kCount / 256, 256>>>(device, kCount);
    cudaMemcpy(host.data(), device, kCount * sizeof(float), cudaMemcpyDeviceToHost);
  }
  std::printf("last value %g\n", host.back());
  return cudaGetLastError() != cudaSuccess;
}
