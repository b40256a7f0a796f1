__device__ float damp(float);
__global__ void k(float* p) { p[threadIdx.x] = damp(p[threadIdx.x]); }
int main() {
  float* p;
  cudaMalloc(&p, 1024);
  k<<<1, 32>>>(p);
  return cudaDeviceSynchronize();
}
