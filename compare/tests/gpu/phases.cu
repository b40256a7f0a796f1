// Two solves amid other work. INSIDE and OUTSIDE lengthen their kernels, in percent. With PROFILER
// set, cudaProfilerStart marks the solves too.
#include <cuda_profiler_api.h>
#include <unistd.h>

#include <cstdlib>
#include <nvtx3/nvtx3.hpp>

#ifdef WITH_MPI
#include <mpi.h>
#endif

__global__ void work(float* out, int steps) {
  float value = threadIdx.x;
  for (int step = 0; step < steps; ++step) value = fmaf(value, 0.999f, 1.f);
  out[threadIdx.x] = value;
}

static int percent(const char* name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static void phase(float* out, int longer) {
  for (int launch = 0; launch < 100; ++launch) work<<<1, 32>>>(out, 1000 * (100 + longer));
  cudaDeviceSynchronize();
}

int main(int count, char** arguments) {
#ifdef WITH_MPI
  MPI_Init(&count, &arguments);
#endif
  nvtx3::scoped_range whole("main");
  float* out;
  cudaMalloc(&out, 32 * sizeof *out);
  for (int solve = 0; solve < 2; ++solve) {
    phase(out, percent("OUTSIDE"));
    usleep(2000 * percent("OUTSIDE"));
    if (getenv("PROFILER")) cudaProfilerStart();
    {
      nvtx3::scoped_range range("solve");
      phase(out, percent("INSIDE"));
    }
    if (getenv("PROFILER")) cudaProfilerStop();
  }
#ifdef WITH_MPI
  MPI_Finalize();
#endif
  return cudaGetLastError();
}
