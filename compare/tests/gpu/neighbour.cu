// Another user of the GPU: two minutes of kernels and pauses, each of up to about 10 ms.
#include <unistd.h>

#include <cstdlib>

#include "../../../examples/planted.cuh"

int main() {
  float* values = nullptr;
  cudaMalloc(&values, PlantedLaunch::kValues * sizeof(float));
  const auto end = PlantedLaunch::Clock::now() + std::chrono::minutes(2);
  while (PlantedLaunch::Clock::now() < end) {
    iterate<<<1024, PlantedLaunch::kThreads>>>(values, rand() % 1000000);
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    if (rand() % 2) usleep(rand() % 10000);
  }
}
