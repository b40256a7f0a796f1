/* Stands in for a CUDA program, and for the driver that loads the tracer into it. Each argument is
 * KERNEL:LAUNCHES:NANOSECONDS, or `reset` for cudaDeviceReset, or `_exit`. */
#include <dlfcn.h>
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
  for (int i = 1; i < count; ++i) {
    if (!strcmp(arguments[i], "_exit")) _exit(0);
    if (!strcmp(arguments[i], "reset")) {
      reset();
      continue;
    }
    struct KernelRecord kernel = {kActivityConcurrentKernel, .start = 1, .block = {32, 4, 1}};
    kernel.name = strsep(&arguments[i], ":");
    const int launches = atoi(strsep(&arguments[i], ":"));
    kernel.end = kernel.start + atoi(arguments[i]);
    for (int launch = 0; launch < launches; ++launch) {
      record(&call, sizeof call);
      record(&kernel, sizeof kernel);
    }
  }
}
