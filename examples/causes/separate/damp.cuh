__device__ float damp(float value) { return value * 0.999f + 0.002f; }
