// Determinant of many small matrices, one per thread.
template <int N>
__global__ void det(const float* a, float* o) {
  float m[N][N];
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  for (int i = 0; i < N; ++i)
    for (int j = 0; j < N; ++j) m[i][j] = a[(i * N + j) * 4096 + t];
  for (int k = 0; k < N; ++k)
    for (int i = k + 1; i < N; ++i) {
      float f = __fdividef(m[i][k], m[k][k]);
      for (int j = k; j < N; ++j) m[i][j] -= f * m[k][j];
    }
  float d = 1;
  for (int i = 0; i < N; ++i) d *= m[i][i];
  o[t] = d;
}
template __global__ void det<5>(const float*, float*);
