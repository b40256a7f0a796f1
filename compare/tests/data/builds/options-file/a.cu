__global__ void k(float* p) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  asm volatile("wgmma.fence.sync.aligned;");
  p[1] = 2;
#else
  p[0] = sinf(p[3]);
#endif
}
int main() { k<<<1, 1>>>(0); }
