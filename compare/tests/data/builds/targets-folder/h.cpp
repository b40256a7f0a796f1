#include <cuda_runtime.h>
int f() { return cudaFree(0); }
