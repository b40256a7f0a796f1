#include <nvrtc.h>
#include <cstdio>
__global__ void k() {}
int main() {
  nvrtcProgram p;
  nvrtcCreateProgram(&p, "__global__ void j(){}", "j.cu", 0, 0, 0);
  auto r = nvrtcCompileProgram(p, 0, 0);
  static char log[9999];
  nvrtcGetProgramLog(p, log);
  printf("%s %s\n", nvrtcGetErrorString(r), log);
  k<<<1, 1>>>();
  return r;
}
