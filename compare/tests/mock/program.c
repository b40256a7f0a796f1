/* Stands in for a CUDA program, and for the driver that loads the tracer into it. Each argument is
 * KERNEL:LAUNCHES:NANOSECONDS, or one of
 *   at=NANOSECONDS   when the next launch starts, in place of the end of the last
 *   grid=BLOCKS      of the launches that follow
 *   gpu=ORDINAL      of the launches that follow
 *   cuda...          a call of the runtime, such as cudaDeviceReset
 *   compiled=NAME    the driver hears of a launch of a newly loaded kernel of this name
 *   loaded           the driver hears that code is loaded
 *   host=NANOSECONDS the host takes this long, by CUPTI's clock
 *   push=NAME, pop   an NVTX range
 *   send=NANOSECONDS a copy from the host
 *   peer=NANOSECONDS a copy to another GPU
 *   load=LIBRARY     a library that is loaded after the driver, as its PTX compiler is
 *   queued=MS        the work so far takes this long, in real time, to end
 *   mem.STEP         a step that takes or frees memory, as gpu_memory.c describes
 *   garble           a record of no known kind
 *   fatal            an error that ends CUPTI
 *   _exit, signal=NUMBER, pause=SECONDS
 * Every run starts with a copy of 9 microseconds to the GPU. It is also built as a library, whose
 * `main` the mock of a server calls for each request. MOCK_LIBCUDA names the driver to load, in
 * place of the first on the library path. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cupti_subset.h"

static void* nvtx[16];

static int nvtx_functions(int module, void**** functions, unsigned* count) {
  static void** places[16];
  for (int i = 0; i < 16; ++i) places[i] = &nvtx[i];
  *functions = places;
  *count = 16;
  return module == kNvtxCore;
}

static const void* nvtx_table(uint32_t which) {
  static const struct NvtxCallbacks callbacks = {sizeof callbacks, nvtx_functions};
  return &callbacks;
}

/* Does what a run that is not traced does, which is only to load libraries. */
static int run_untraced(int count, char** arguments) {
  for (int i = 1; i < count; ++i) {
    if (!strncmp(arguments[i], "load=", 5)) dlopen(arguments[i] + 5, RTLD_NOW);
  }
  return 0;
}

int main(int count, char** arguments) {
  if (!getenv("CUDA_INJECTION64_PATH")) return 0;
  void* tracer = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
  void* driver = dlopen(getenv("MOCK_LIBCUDA") ? getenv("MOCK_LIBCUDA") : "libcuda.so", RTLD_NOW);
  const double* slowdown = driver ? dlsym(driver, "mock_slowdown") : NULL;
  const int is_traced = getenv("CUDA_COMPARE_TRACE") != NULL;
  if (is_traced) ((int (*)(void*))dlsym(tracer, "InitializeInjectionNvtx2"))(nvtx_table);
  ((int (*)(void))dlsym(tracer, "InitializeInjection"))();
  if (!is_traced) return run_untraced(count, arguments);
  if (getenv("MOCK_CUPTI_REFUSES")) return 0;
  void* cupti = dlopen("libcupti.so.13", RTLD_NOW);
  void (*record)(const void*, size_t) = dlsym(cupti, "mock_record");
  void (*call_back)(int, uint32_t, const void*) = dlsym(cupti, "mock_callback");
  uint32_t (*enter)(const char*) = dlsym(cupti, "mock_call");

  static uint64_t now = 1;
  struct TransferRecord copy = {kActivityCopy, kCopyHostToDevice, .start = now, .end = now + 9000};
  struct CallRecord call = {kActivityRuntimeCall, .start = 1, .end = 4001};
  copy.call = enter("cudaMemcpy");
  record(&copy, sizeof copy);
  struct KernelRecord kernel = {kActivityConcurrentKernel, .grid = {1, 1, 1}, .block = {32, 4, 1}};
  now = copy.end;
  for (int i = 1; i < count; ++i) {
    char* rest = arguments[i];
    const char* word = strsep(&rest, ":=");
    const char* text = rest ? strsep(&rest, strcmp(word, "push") ? ":" : "") : "";
    const long number = atol(text);
    if (!strcmp(word, "load")) dlopen(text, RTLD_NOW);
    if (!strcmp(word, "_exit")) _exit(0);
    if (!strcmp(word, "signal")) raise(number);
    if (!strcmp(word, "pause")) sleep(number);
    if (!strncmp(word, "cuda", 4)) enter(word);
    if (!strncmp(word, "mem.", 4)) {
      ((void (*)(const char*, long))dlsym(driver, "mock_memory"))(word + 4, number);
    }
    if (!strcmp(word, "push")) ((int (*)(const char*))nvtx[kNvtxPushA])(text);
    if (!strcmp(word, "pop")) ((int (*)(void))nvtx[kNvtxPop])();
    if (!strcmp(word, "at")) now = copy.end + number;
    if (!strcmp(word, "grid")) kernel.grid[0] = number;
    if (!strcmp(word, "gpu")) kernel.device = number;
    if (!strcmp(word, "fatal")) call_back(kDomainState, kFatalError, NULL);
    if (!strcmp(word, "queued")) ((void (*)(long))dlsym(cupti, "mock_queue"))(number);
    if (!strcmp(word, "garble")) record(&(uint32_t){0}, sizeof(uint32_t));
    if (!strcmp(word, "compiled")) {
      const struct CallSite launch = {kCallEntered, "cuLaunchKernel", .symbol = text};
      call_back(kDomainDriver, 0, &launch);
    }
    if (!strcmp(word, "loaded")) {
      call_back(kDomainDriver, 0, &(struct CallSite){kCallEntered, "cuModuleLoadData"});
    }
    if (!strcmp(word, "host")) *(uint64_t*)dlsym(cupti, "mock_host_ns") += number;
    if (!strcmp(word, "send")) {
      struct TransferRecord sent = {kActivityCopy, kCopyHostToDevice, .start = now};
      now += number;
      sent.end = now;
      sent.call = enter("cudaMemcpy");
      record(&sent, sizeof sent);
    }
    if (!strcmp(word, "peer")) {
      struct TransferRecord peer = {kActivityPeerCopy, kCopyPeerToPeer, .start = now};
      now += number;
      peer.end = now;
      peer.peer_call = enter("cudaMemcpyPeer");
      record(&peer, sizeof peer);
    }
    /* CUPTI's names last as long as the process, but a script's arguments may be freed sooner. */
    if (rest) kernel.name = strdup(word);
    for (long launch = 0; rest && launch < number; ++launch) {
      kernel.start = now;
      now += atol(rest) * (slowdown ? *slowdown : 1);
      kernel.end = now;
      call.call = kernel.call = enter("cudaLaunchKernel");
      record(&call, sizeof call);
      record(&kernel, sizeof kernel);
    }
  }
}
