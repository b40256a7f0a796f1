// Notes where its first buffer and its code lie, which the tracer should vary from run to run.
#include <cstdio>
#include <cstdlib>

__device__ __noinline__ int next(int value) { return value + 1; }

// Only in relocatable code is this an address, and not an offset from the kernel.
__global__ void locate(unsigned long long* place) { *place = (unsigned long long)&next; }

int main() {
  unsigned long long *buffer, code = 0;
  cudaMalloc(&buffer, sizeof code);
  locate<<<1, 1>>>(buffer);
  cudaMemcpy(&code, buffer, sizeof code, cudaMemcpyDeviceToHost);
  // The bits above these differ between processes anyway.
  const unsigned long long within_page = (2 << 20) - 1;
  FILE* log = std::fopen(std::getenv("ADDRESS_LOG"), "a");
  std::fprintf(log, "%s %llx %llx\n", std::getenv("CUDA_INJECTION64_PATH") ? "traced" : "plain",
               (unsigned long long)buffer & within_page, code & within_page);
  return std::fclose(log) != 0 || cudaGetLastError() != cudaSuccess;
}
