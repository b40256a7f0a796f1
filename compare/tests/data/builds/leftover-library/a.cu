#include <stdio.h>
#include <stdlib.h>
extern "C" int ns();
#define NS ns()
#ifndef NS
#define NS 100000
#endif
__global__ void k(float* p) { p[0] += 1; }
int main() {
  char c[99];
  snprintf(c, 99, "gpu k:5:%d", NS);
  return system(c);
}
