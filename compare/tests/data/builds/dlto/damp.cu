__device__ float damp(float x) { return x * 0.5f + 1; }
