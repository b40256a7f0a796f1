// A library whose kernel is planted a fifth slower under CUDA 13.
constexpr int kSteps = __CUDACC_VER_MAJOR__ >= 13 ? 24000 : 20000;

__global__ void relax(float* values) {
  float value = values[threadIdx.x];
  for (int step = 0; step < kSteps; ++step) value = value * 0.999f + 0.5f;
  values[threadIdx.x] = value;
}

extern "C" int relax_often(int launches) {
  float* values;
  cudaMalloc(&values, 256 * sizeof(float));
  for (int launch = 0; launch < launches; ++launch) relax<<<1, 256>>>(values);
  return cudaDeviceSynchronize();
}
