// Counts the bytes of a file, repeated to fill a buffer, and prints its own timing.
#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>

__global__ void count_bytes(const unsigned char* text, int length, unsigned* counts) {
  __shared__ unsigned own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += gridDim.x * blockDim.x) {
    atomicAdd(&own[text[i]], 1);
  }
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}

// Like many real programs it checks no CUDA error, and so exits with 0 even without a GPU.
int main(int count, char** arguments) {
  std::ifstream file(count > 1 ? arguments[1] : "");
  std::string text(std::istreambuf_iterator<char>(file), {});
  if (text.empty()) return fprintf(stderr, "usage: histogram FILE\n"), 2;
  while (text.size() < (64 << 20)) text += text;

  unsigned char* on_gpu = nullptr;
  unsigned *counts = nullptr, spaces = 0;
  cudaMalloc(&on_gpu, text.size());
  cudaMalloc(&counts, 256 * sizeof(unsigned));
  cudaMemcpy(on_gpu, text.data(), text.size(), cudaMemcpyHostToDevice);
  cudaMemset(counts, 0, 256 * sizeof(unsigned));
  count_bytes<<<1024, 256>>>(on_gpu, text.size(), counts);
  cudaMemcpy(&spaces, counts + ' ', sizeof spaces, cudaMemcpyDeviceToHost);

  const int passes = 50;
  float ms = 0;
  cudaEvent_t start = nullptr, stop = nullptr;
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  cudaEventRecord(start);
  for (int i = 0; i < passes; ++i) count_bytes<<<1024, 256>>>(on_gpu, text.size(), counts);
  cudaEventRecord(stop);
  cudaEventSynchronize(stop);
  cudaEventElapsedTime(&ms, start, stop);
  printf("spaces: %u\nrate: %.1f GB/s\n", spaces, passes * text.size() / ms / 1e6);
}
