// Twenty kernels, each of which -DCHANGED makes slower in one known way. A kernel's name starts
// with that way.
#include <cuda_fp16.h>

#ifdef CHANGED
#define EITHER(usual, changed) changed
#define ROLLED _Pragma("unroll 1")
#else
#define EITHER(usual, changed) usual
#define ROLLED _Pragma("unroll 8")
#endif
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define STRIDE (gridDim.x * blockDim.x)

__global__ void lost_unrolling_dot(const float* a, const float* b, float* out, int n) {
  float sum = 0;
  ROLLED
  for (int i = threadIdx.x; i < n; i += 256) sum += a[i] * b[i];
  out[THREAD] = sum;
}

__global__ void lost_unrolling_tile(const float* a, const float* b, float* c, int n) {
  __shared__ float left[16][16], right[16][16];
  const int x = threadIdx.x, y = threadIdx.y;
  float sum = 0;
  for (int tile = 0; tile < n; tile += 16) {
    left[y][x] = a[y * n + tile + x], right[y][x] = b[(tile + y) * n + x];
    __syncthreads();
    ROLLED
    for (int k = 0; k < 16; ++k) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[y * n + x] = sum;
}

__global__ void lost_unrolling_hash(unsigned* state, int rounds) {
  unsigned x = state[THREAD];
  ROLLED
  for (int i = 0; i < rounds; ++i) x ^= x << 13, x ^= x >> 17, x ^= x << 5;
  state[THREAD] = x;
}

__global__ void lost_fma_horner(const double* x, const double* c, double* y, int degree) {
  double at = x[THREAD], value = 0;
  for (int i = 0; i < degree; ++i) value = EITHER(value * at, __dmul_rn(value, at)) + c[i];
  y[THREAD] = value;
}

__global__ void lost_fma_stencil(const float* in, float* out, const float* weights) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    sum += EITHER(in[THREAD + i] * weights[i], __fmul_rn(in[THREAD + i], weights[i]));
  }
  out[THREAD] = sum;
}

__global__ void local_memory_bins(const int* keys, int* out, int n) {
  int bins[8] = {};
  for (int i = THREAD; i < n; i += STRIDE) {
    const int key = keys[i] & 7;
#ifdef CHANGED
    ++bins[key];
#else
#pragma unroll
    for (int bin = 0; bin < 8; ++bin) bins[bin] += key == bin;
#endif
  }
#pragma unroll
  for (int bin = 0; bin < 8; ++bin) out[bin * STRIDE + THREAD] = bins[bin];
}

__global__ void local_memory_window(const float* in, float* out, int shift) {
  float window[40];
#pragma unroll
  for (int i = 0; i < 40; ++i) window[i] = in[THREAD + i * STRIDE];
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 40; ++i) sum += window[i] * window[(i + EITHER(5, shift)) % 40];
  out[THREAD] = sum;
}

__global__ void __launch_bounds__(EITHER(128, 1024), 1)
    spills_outer(const float* a, const float* b, float* out, int n) {
  float sums[9][9] = {};
#pragma unroll 1
  for (int k = 0; k < n; ++k) {
#pragma unroll
    for (int i = 0; i < 9; ++i) {
#pragma unroll
      for (int j = 0; j < 9; ++j) sums[i][j] += a[k * 9 + i] * b[(k * 9 + j) * 32 + threadIdx.x];
    }
  }
#pragma unroll
  for (int i = 0; i < 81; ++i) out[i * STRIDE + THREAD] = sums[i / 9][i % 9];
}

struct alignas(EITHER(16, 4)) Quad {
  float x, y, z, w;
};

__global__ void narrow_stores_fill(Quad* out, float base, int n) {
  for (int i = THREAD; i < n; i += STRIDE) out[i] = {base, base + i, base * i, 1};
}

__global__ void narrow_loads_norm(const Quad* in, float* out, int n) {
  float sum = 0;
  for (int i = THREAD; i < n; i += STRIDE) {
    const Quad it = in[i];
    sum += it.x * it.x + it.y * it.y + it.z * it.z + it.w * it.w;
  }
  out[THREAD] = sum;
}

__global__ void narrow_loads_bodies(const float4* bodies, float* out, int skew) {
  __shared__ float4 tile[129];
  tile[threadIdx.x] = bodies[THREAD];
  __syncthreads();
  const Quad* near = (const Quad*)((const char*)tile + skew * alignof(Quad));
  float energy = 0;
#pragma unroll 4
  for (int i = 0; i < 128; ++i) {
    const Quad it = near[i];
    energy += it.w * rsqrtf(it.x * it.x + it.y * it.y + it.z * it.z + threadIdx.x);
  }
  out[THREAD] = energy;
}

__global__ void precise_math_wave(float* out, float step, int n) {
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += EITHER(__sinf, sinf)(step * i + THREAD);
  out[THREAD] = sum;
}

__global__ void precise_math_ratio(const float* a, const float* b, float* out, int n) {
  for (int i = THREAD; i < n; i += STRIDE) out[i] = EITHER(__fdividef, __fdiv_rn)(a[i], b[i]);
}

__global__ void precise_math_entropy(const float* p, float* out) {
  out[THREAD] = -p[THREAD] * EITHER(__logf, logf)(p[THREAD]);
}

__global__ void double_arithmetic_relax(const float* in, float* out, int n) {
  for (int i = THREAD + 1; i < n; i += STRIDE) {
    out[i] = EITHER(0.3f, 0.3) * (in[i - 1] + in[i + 1]) + EITHER(0.4f, 0.4) * in[i];
  }
}

EITHER(__forceinline__, __noinline__) __device__ float force(float r, float depth) {
  const float inverse = __frcp_rz(r * r + 1), cube = inverse * inverse * inverse;
  return depth * cube * (cube - 0.5f);
}

__global__ void lost_inlining_pairs(const float* r, float* out, int n) {
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += force(r[i] - threadIdx.x, 4);
  out[THREAD] = sum;
}

__global__ void occupancy_staged(const float* in, float* out) {
  __shared__ float staged[EITHER(256, 12000)];
  staged[threadIdx.x] = in[THREAD];
  __syncthreads();
  out[THREAD] = staged[255 - threadIdx.x];
}

__global__ void loads_in_flight_copy(const float* EITHER(__restrict__, ) in,
                                     float* EITHER(__restrict__, ) out) {
#pragma unroll
  for (int i = 0; i < 8; ++i) out[THREAD + i * STRIDE] = 2 * in[THREAD + i * STRIDE];
}

__global__ void more_instructions_wrap(const float* in, float* out, int n, int width) {
  for (int i = THREAD; i < n; i += STRIDE) out[i] = in[EITHER(i & (width - 1), i % width)];
}

__global__ void narrow_stores_halves(const float2* in, __half* out, int n) {
  for (int i = THREAD; i < n; i += STRIDE) {
    const __half2 both = __float22half2_rn(in[i]);
#ifdef CHANGED
    out[2 * i] = both.x, out[2 * i + 1] = both.y;
#else
    ((__half2*)out)[i] = both;
#endif
  }
}
