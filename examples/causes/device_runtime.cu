// The device runtime gets linked with -rdc=true, under which the parent launches its child itself.

__global__ void child(float* values) { values[threadIdx.x] += 1; }

__global__ void parent(float* values) {
#ifdef __CUDACC_RDC__
  child<<<1, 32>>>(values);
#endif
}
