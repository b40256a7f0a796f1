// Double arithmetic creeps in with -DRATE=0.1, a literal without its `f`.

#ifndef RATE
#define RATE 0.1f
#endif

__global__ void decay(float* values) { values[threadIdx.x] *= RATE; }
