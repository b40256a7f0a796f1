// A cuBLAS call. gemm.toml links each cell to its own toolkit's library.
#include <cublas_v2.h>
#include <cuda_compare.h>

void time_gemm(cuda_compare::State& state) {
  const int n = 1024;
  const float one = 1, zero = 0;
  const float *a = state.random<float>(n * n), *b = state.random<float>(n * n);
  float* c = state.zeros<float>(n * n);
  state.check("c", c, n * n);
  state.items(2.0 * n * n * n);

  cublasHandle_t blas;
  if (cublasCreate(&blas) != CUBLAS_STATUS_SUCCESS) state.fail("cublasCreate failed");
  cublasSetStream(blas, state.stream());
  state.time([&] {
    if (cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a, n, b, n, &zero, c, n)) {
      state.fail("cublasSgemm failed");
    }
  });
  cublasDestroy(blas);
}
CUDA_COMPARE_BENCHMARK("gemm", time_gemm);
