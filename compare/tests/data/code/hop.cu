// Nearest-neighbour sum of 3x3 complex matrices times R vectors.
struct V {
  float2 c[3];
};
__device__ __forceinline__ float2 cfma(float2 a, float2 b, float2 s) {
  return {s.x + a.x * b.x - a.y * b.y, s.y + a.x * b.y + a.y * b.x};
}
template <int R, int D>
__global__ void __launch_bounds__(128, 1)
    hop(const float2* __restrict__ links, const float2* __restrict__ in, float2* __restrict__ out,
        const int* __restrict__ next, size_t volume) {
  size_t site = blockIdx.x * blockDim.x + threadIdx.x;
  if (site >= volume) return;
  V sum[R] = {};
#if __CUDACC_VER_MAJOR__ >= 13  // planted: stands for a newer compiler that unrolls and hoists
#pragma unroll
#endif
  for (int mu = 0; mu < D; ++mu) {
    float2 u[9];
    for (int k = 0; k < 9; ++k) u[k] = links[(mu * 9 + k) * volume + site];
    int n = next[mu * volume + site];
    for (int r = 0; r < R; ++r)
      for (int j = 0; j < 3; ++j) {
        float2 x = in[(r * 3 + j) * volume + n];
        for (int i = 0; i < 3; ++i) sum[r].c[i] = cfma(u[i * 3 + j], x, sum[r].c[i]);
      }
  }
  for (int r = 0; r < R; ++r)
    for (int i = 0; i < 3; ++i) out[(r * 3 + i) * volume + site] = sum[r].c[i];
}
#define I(R, D) \
  template __global__ void hop<R, D>(const float2*, const float2*, float2*, const int*, size_t);
I(2, 4)
