// cuda-compare run examples/saxpy.cu --toolkits 12.4,13.0
#include <cuda_compare.h>

template <class T>
__global__ void saxpy(T a, const T* x, T* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

template <class T>
void time_saxpy(cuda_compare::State& state) {
  const int n = state.param("n");
  const T* x = state.random<T>(n);
  T* y = state.random<T>(n);
  state.restore(y, n);  // the kernel changes its input
  state.flush_l2();
  state.check("y", y, n);
  state.bytes(3.0 * n * sizeof(T));
  state.time([&] { saxpy<<<(n + 255) / 256, 256, 0, state.stream()>>>(T(2), x, y, n); },
             cuda_compare::device);
}
CUDA_COMPARE_TEMPLATE("saxpy", time_saxpy, float, double).axis("n", {1 << 20, 1 << 23});
