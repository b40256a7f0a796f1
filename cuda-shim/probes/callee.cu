// The function that kernel/call calls. Under rdc this file is compiled by itself, and otherwise
// kernel.cu includes it, which is how projects share device code in each mode.
#if defined(__CUDACC_RDC__) || defined(INCLUDED_BY_CALLER)

__device__ float scale_and_shift(float value) { return value * 0.999f + 0.002f; }

#endif
