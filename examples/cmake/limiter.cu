// In a file of its own, so that the project needs separable compilation.
__device__ float limit(float value) { return fminf(fmaxf(value, 0.0f), 1.0f); }
