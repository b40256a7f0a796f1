// Kernels whose speed rests on the code that the compiler generates.
#include <cmath>

#include "support.cuh"

#ifdef __CUDACC_RDC__
__device__ float scale_and_shift(float value);
#else
#define INCLUDED_BY_CALLER
#include "callee.cu"
#endif

namespace {

constexpr int kValues = 1 << 18;

// Wide enough for fast math and for any order of rounding; a miscompiled loop is far outside it.
const cuda_compare::Tolerance kClose(1e-3, 1e-3);

// Does a long run of multiply-adds and little else, so that its time is that of plain arithmetic.
template <class T>
__global__ void fma_kernel(const T* input, T* output, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  T value = input[i];
  for (int step = 0; step < steps; ++step) value = value * T(0.999) + T(0.002);
  output[i] = value;
}

// Calls a tiny function from another file in a loop, so that its time shows whether that is
// inlined.
__global__ void call_kernel(const float* input, float* output, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = input[i];
  for (int step = 0; step < steps; ++step) value = scale_and_shift(value);
  output[i] = value;
}

// What `steps` multiply-adds of the two kernels above make of `value`, for checking their output.
double shifted(double value, int steps) { return 2 + (value - 2) * std::pow(0.999, steps); }

// Work that is mostly the math library's, so that its time shows a change there. The host runs it
// too, to check the GPU's result.
template <class T>
__host__ __device__ T library_calls(T x, int steps) {
  T sum = 0;
  for (int step = 1; step <= steps; ++step) {
    const T angle = x * step;
    sum += sin(angle) * cos(angle) + exp(-angle) + log(1 + angle) + pow(1 + x, T(1) / step);
  }
  return sum;
}

__global__ void math_kernel(const float* input, float* output, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  output[i] = library_calls(input[i], steps);
}

// Diffusion around a ring of 96 values, all of them live all the time. That takes about 100
// registers, so its time shows a change in how the compiler allocates them.
template <class T>
__host__ __device__ T ring(T x, int steps) {
  constexpr int kLive = 96;
  T live[kLive];
  for (int i = 0; i < kLive; ++i) live[i] = x * (i + 1);
  for (int step = 0; step < steps; ++step) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
    for (int i = 0; i < kLive; ++i) live[i] += T(0.01) * (live[(i + 7) % kLive] - live[i]);
  }
  T sum = 0;
  for (int i = 0; i < kLive; ++i) sum += live[i] / (i + 1);
  return sum;
}

__global__ void registers_kernel(const float* input, float* output, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  output[i] = ring(input[i], steps);
}

// Times a kernel that maps each input to one output. The last outputs are checked against
// `reference` on the host, so that miscompiled code is reported as wrong and not as fast.
template <class T>
void time_map(State& state, void (*kernel)(const T*, T*, int), int steps,
              double (*reference)(double, int), unsigned metrics = cuda_compare::device) {
  const T* input = state.random<T>(kValues);
  T* output = state.zeros<T>(kValues);
  const cudaStream_t stream = state.stream();
  state.items(kValues);
  state.verify("the output is what the host computes in double precision", [&] {
    const std::vector<T> given = state.download(input + kValues - 64, 64);
    const std::vector<T> found = state.download(output + kValues - 64, 64);
    return std::equal(given.begin(), given.end(), found.begin(), [&](T x, T y) {
      const double expected = reference(x, steps);
      return std::abs(y - expected) <= kClose.absolute + kClose.relative * std::abs(expected);
    });
  });
  state.time([&] { kernel<<<blocks_for(kValues), kThreads, 0, stream>>>(input, output, steps); },
             metrics);
}

// Measures the speed of plain arithmetic in T.
template <class T>
void multiply_add(State& state) {
  time_map(state, fma_kernel<T>, 4096, shifted, cuda_compare::enqueue | cuda_compare::device);
}
CUDA_COMPARE_BENCHMARK("kernel/fma", multiply_add<float>);
CUDA_COMPARE_BENCHMARK("kernel/fma-double", multiply_add<double>);

void call(State& state) { time_map(state, call_kernel, 512, shifted); }
CUDA_COMPARE_BENCHMARK("kernel/call", call);

void math(State& state) { time_map(state, math_kernel, 16, library_calls<double>); }
CUDA_COMPARE_BENCHMARK("kernel/math", math);

void registers(State& state) { time_map(state, registers_kernel, 16, ring<double>); }
CUDA_COMPARE_BENCHMARK("kernel/registers", registers);

__global__ void triad_kernel(float* a, const float* b, const float* c) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  a[i] = b[i] + 2 * c[i];
}

// Fills the triad's inputs with small whole numbers, so that its result can be checked exactly.
__global__ void ramp_kernel(float* b, float* c) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  b[i] = i % 1000;
  c[i] = i % 7;
}

// Measures the memory bandwidth that a simple kernel reaches, with a = b + 2c on large arrays.
void triad(State& state) {
  // Together well past the largest L2 cache.
  const int items = 1 << 24;
  float *a = state.zeros<float>(items), *b = state.zeros<float>(items);
  float* c = state.zeros<float>(items);
  const cudaStream_t stream = state.stream();
  ramp_kernel<<<blocks_for(items), kThreads, 0, stream>>>(b, c);
  state.bytes(3.0 * items * sizeof(float));
  state.verify("a = b + 2c", [&] {
    const int last = items - 1;
    return state.download(a + last, 1)[0] == last % 1000 + 2 * (last % 7);
  });
  state.time([&] { triad_kernel<<<blocks_for(items), kThreads, 0, stream>>>(a, b, c); },
             cuda_compare::device);
}
CUDA_COMPARE_BENCHMARK("kernel/triad", triad);

}  // namespace
