// Built together with damp.cu. The call is no longer inlined with -rdc=true, and -dlto restores it.

#ifdef __CUDACC_RDC__
__device__ float damp(float value);
#else
#include "damp.cuh"
#endif

__global__ void relax(float* values, int steps) {
  float value = values[threadIdx.x];
  for (int step = 0; step < steps; ++step) value = damp(value);
  values[threadIdx.x] = value;
}
