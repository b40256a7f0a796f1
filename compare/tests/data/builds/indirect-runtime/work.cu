__global__ void k(float* p) { p[threadIdx.x] *= 2; }
void work() { k<<<1, 32>>>(nullptr); }
