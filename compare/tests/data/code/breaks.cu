__global__ void k(float* x) { x[threadIdx.x] += 1; }
int khz() {
  cudaDeviceProp p;
  cudaGetDeviceProperties(&p, 0);
  return p.clockRate;
}
