__global__ void k2(float* p) { p[0] += 1; }
extern "C" int ns() { return __CUDACC_VER_MAJOR__ == 13 ? 300000 : 100000; }
