/* Stands in for a driver, and for NVML, that keep count of memory. The mock of a program hands it
 * each argument that starts with `mem.`. Sizes are in MiB.
 *   mem.context=SIZE   makes the context, which comes first
 *   mem.malloc=SIZE, mem.managed=SIZE
 *   mem.cublas=SIZE    an allocation from within cuBLAS
 *   mem.free           frees the latest allocation that is left
 *   mem.pool=SIZE      takes memory from a pool and frees it; the pool keeps it
 *   mem.mapped=SIZE    maps physical memory and releases its handle; the mapping keeps it
 *   mem.unmap          unmaps all of that
 *   mem.load=SIZE      loads a module
 *   mem.stack=SIZE     launches the kernel `deep`, for which the stacks grow
 *   mem.unwatched=SIZE memory that no watched call takes
 *   mem.reset          destroys the context
 *   mem.other=SIZE     what another process takes during each later call */
#ifdef CUBLAS
/* Built with CUBLAS, it is only a library of that name, which is on the stack during a call. */
int from_cublas(void (*call)(long), long bytes) {
  call(bytes);
  return 0;
}
#else
#define SIMULATOR
#include <dlfcn.h>

#include "cupti_subset.h"
#include "driver.c"
#include "memory_driver.h"

/* NVML knows processes by their ids outside the container. */
enum { kOwnId = 4000001, kOtherId = 4000002, kMostAllocations = 64 };
static const uint64_t kPage = 2 << 20, kTotal = 1ull << 40, kBuffersOfCupti = 12 << 20;

static uint64_t held, mapped, held_by_other = 1 << 30, growth_of_other, stack_limit = 1024;
/* An allocation's address is its index here, plus one. */
static uint64_t sizes[kMostAllocations], allocation_count;
static uint64_t addresses_to_free[kMostAllocations], count_to_free;
static int context;

int cuCtxGetDevice(int* device) { return *device = 0; }
int cuCtxPushCurrent_v2(void* pushed) { return 0; }
int cuCtxPopCurrent_v2(void** popped) { return 0; }
int cuDevicePrimaryCtxRetain(void** retained, int device) { return 0; }
int cuCtxSetCurrent(void* current) { return 0; }
int cuThreadExchangeStreamCaptureMode(int* mode) { return 0; }
int cuModuleLoadData(void** module, const void* image) { return 0; }
int cuModuleGetFunction(void** function, void* module, const char* name) { return 0; }

int cuCtxGetLimit(size_t* value, int limit) {
  *value = stack_limit;
  return 0;
}

int cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = kTotal - held - held_by_other;
  *total_bytes = kTotal;
  return 0;
}

int cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  sizes[allocation_count] = (bytes + kPage - 1) / kPage * kPage;
  held += sizes[allocation_count];
  *address = ++allocation_count;
  return 0;
}

int cuMemFree_v2(uint64_t address) {
  held -= sizes[address - 1];
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v2(void* device, unsigned* count,
                                            struct GpuProcess* list) {
  const int gives_sizes = !getenv("MOCK_NO_SIZES");
  list[0] = (struct GpuProcess){kOtherId, gives_sizes ? held_by_other : UINT64_MAX};
  list[1] = (struct GpuProcess){kOwnId, gives_sizes ? held : UINT64_MAX};
  *count = 2;
  return 0;
}

static void tell_tracer(int domain, uint32_t function, const void* data) {
  void (*call_back)(int, uint32_t, const void*) =
      dlsym(dlopen("libcupti.so.13", RTLD_NOW), "mock_callback");
  call_back(domain, function, data);
}

/* Tells the tracer that a call of the driver begins or, with `side` 1, returns. */
static void tell_of_call(int side, const char* function, const uint64_t* words) {
  static const int kSuccess = 0;
  const struct CallSite site = {side, function, words, &kSuccess, "_Z4deepPf", &context};
  tell_tracer(kDomainDriver, 0, &site);
  held_by_other += growth_of_other;
}

static void allocate_with(const char* function, long bytes, int is_managed) {
  uint64_t address = 0;
  const uint64_t words[] = {(uintptr_t)&address, bytes};
  tell_of_call(0, function, words);
  /* NVML does not count managed memory. */
  cuMemAlloc_v2(&address, is_managed ? 0 : bytes);
  addresses_to_free[count_to_free++] = address;
  tell_of_call(1, function, words);
}

static void allocate(long bytes) { allocate_with("cuMemAlloc_v2", bytes, 0); }

/* Takes memory with one function and gives it up with another, after which it is still held. */
static void take_and_keep(const char* taking, const char* giving_up, long bytes) {
  static const struct AllocationKind kOnDevice = {.location = kLocationDevice};
  uint64_t address = ++allocation_count;
  const uint64_t words[] = {(uintptr_t)&address, bytes, (uintptr_t)&kOnDevice};
  tell_of_call(0, taking, words);
  held += bytes;
  tell_of_call(1, taking, words);
  tell_of_call(0, giving_up, &address);
  tell_of_call(1, giving_up, &address);
}

void mock_memory(const char* step, long mebibytes) {
  const long bytes = mebibytes << 20;
  const struct ContextEvent event = {&context};
  if (!strcmp(step, "context")) {
    tell_of_call(0, "cuDevicePrimaryCtxRetain", NULL);
    held += bytes + kBuffersOfCupti;
    tell_tracer(kDomainResource, kContextCreated, &event);
    tell_of_call(1, "cuDevicePrimaryCtxRetain", NULL);
  } else if (!strcmp(step, "malloc")) {
    allocate(bytes);
  } else if (!strcmp(step, "managed")) {
    allocate_with("cuMemAllocManaged", bytes, 1);
  } else if (!strcmp(step, "cublas")) {
    int (*from_cublas)(void (*)(long), long) =
        dlsym(dlopen("libcublas.so.13", RTLD_NOW), "from_cublas");
    from_cublas(allocate, bytes);
  } else if (!strcmp(step, "free")) {
    const uint64_t address = addresses_to_free[--count_to_free];
    tell_of_call(0, "cuMemFree_v2", &address);
    cuMemFree_v2(address);
    tell_of_call(1, "cuMemFree_v2", &address);
  } else if (!strcmp(step, "pool")) {
    take_and_keep("cuMemAllocAsync", "cuMemFreeAsync", bytes);
  } else if (!strcmp(step, "mapped")) {
    take_and_keep("cuMemCreate", "cuMemRelease", bytes);
    mapped += bytes;
  } else if (!strcmp(step, "unmap")) {
    held -= mapped;
    mapped = 0;
  } else if (!strcmp(step, "load")) {
    tell_of_call(0, "cuLibraryLoadData", NULL);
    held += bytes;
    tell_of_call(1, "cuLibraryLoadData", NULL);
  } else if (!strcmp(step, "stack")) {
    tell_of_call(0, "cuLaunchKernel", NULL);
    held += bytes;
    stack_limit *= 2;
    tell_of_call(1, "cuLaunchKernel", NULL);
  } else if (!strcmp(step, "unwatched")) {
    held += bytes;
  } else if (!strcmp(step, "reset")) {
    tell_tracer(kDomainResource, kContextEnding, &event);
    held = 0;
  } else if (!strcmp(step, "other")) {
    growth_of_other = bytes;
  } else {
    abort();
  }
}
#endif
