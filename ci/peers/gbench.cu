// The planted launch under Google Benchmark, timed by hand in batches of about a millisecond.
#include <benchmark/benchmark.h>

#include "../../examples/planted.cuh"

static void time_batches(benchmark::State& state, bool on_device) {
  const int batch = 16;
  float* values = nullptr;
  cudaStream_t stream;
  cudaEvent_t start, stop;
  cudaMalloc(&values, PlantedLaunch::kValues * sizeof(float));
  cudaStreamCreate(&stream);
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  PlantedLaunch planted;
  for (auto _ : state) {
    // Keeps the GPU busy while the batch is issued, so that the events see no launch overhead.
    planted(values, stream);
    cudaEventRecord(start, stream);
    const auto begin = PlantedLaunch::Clock::now();
    for (int call = 0; call < batch; ++call) planted(values, stream);
    const std::chrono::duration<double> enqueue = PlantedLaunch::Clock::now() - begin;
    cudaEventRecord(stop, stream);
    cudaEventSynchronize(stop);
    float device_ms = 0;
    cudaEventElapsedTime(&device_ms, start, stop);
    state.SetIterationTime((on_device ? device_ms / 1e3 : enqueue.count()) / batch);
  }
  if (const cudaError_t error = cudaGetLastError()) state.SkipWithError(cudaGetErrorName(error));
  cudaStreamDestroy(stream);
  cudaFree(values);
}
BENCHMARK_CAPTURE(time_batches, enqueue, false)->Name("enqueue")->UseManualTime();
BENCHMARK_CAPTURE(time_batches, device, true)->Name("device")->UseManualTime();

BENCHMARK_MAIN();
