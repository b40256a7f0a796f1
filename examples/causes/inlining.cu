// A call is no longer inlined with -DOUT_OF_LINE, which stands for a function that has grown too
// large to inline. separate/ has the other usual way to lose inlining.

#ifdef OUT_OF_LINE
#define INLINING __noinline__
#else
#define INLINING
#endif

INLINING __device__ float damp(float value) { return value * 0.999f + 0.002f; }

__global__ void relax(float* values, int steps) {
  float value = values[threadIdx.x];
  for (int step = 0; step < steps; ++step) value = damp(value);
  values[threadIdx.x] = value;
}
