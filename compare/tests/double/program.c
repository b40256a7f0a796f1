/* Stands in for a CUDA program, and for the driver that loads the tracer into it. Each argument is
 * KERNEL:LAUNCHES:NANOSECONDS, or one of
 *   at=NANOSECONDS   when the next launch starts, in place of the end of the last
 *   grid=BLOCKS      of the launches that follow
 *   reset            cudaDeviceReset
 *   _exit, signal=NUMBER, pause=SECONDS */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cupti_subset.h"

int main(int count, char** arguments) {
  const char* tracer = getenv("CUDA_INJECTION64_PATH");
  if (!tracer) return 0;
  ((int (*)(void))dlsym(dlopen(tracer, RTLD_NOW), "InitializeInjection"))();
  if (getenv("DOUBLE_CUPTI_REFUSES")) return 0;
  void* cupti = dlopen("libcupti.so.13", RTLD_NOW);
  void (*record)(const void*, size_t) = dlsym(cupti, "double_record");
  void (*reset)(void) = dlsym(cupti, "double_reset");

  const struct TransferRecord copy = {kActivityCopy, kCopyHostToDevice, .start = 1, .end = 9001};
  const struct CallRecord call = {kActivityRuntimeCall, .start = 1, .end = 4001};
  record(&copy, sizeof copy);
  struct KernelRecord kernel = {kActivityConcurrentKernel, .grid = {1, 1, 1}, .block = {32, 4, 1}};
  uint64_t now = copy.end;
  for (int i = 1; i < count; ++i) {
    char* rest = arguments[i];
    const char* word = strsep(&rest, ":=");
    const long number = rest ? atol(strsep(&rest, ":")) : 0;
    if (!strcmp(word, "_exit")) _exit(0);
    if (!strcmp(word, "signal")) raise(number);
    if (!strcmp(word, "pause")) sleep(number);
    if (!strcmp(word, "reset")) reset();
    if (!strcmp(word, "at")) now = copy.end + number;
    if (!strcmp(word, "grid")) kernel.grid[0] = number;
    for (long launch = 0; rest && launch < number; ++launch) {
      kernel.name = word, kernel.start = now, kernel.end = now += atol(rest);
      record(&call, sizeof call);
      record(&kernel, sizeof kernel);
    }
  }
}
