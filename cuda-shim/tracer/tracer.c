/* Adds up a program's kernels, copies and runtime calls. The driver loads it into every process
 * that uses CUDA, through CUDA_INJECTION64_PATH.
 *
 * CUDA_COMPARE_CUPTI lists CUPTI libraries to try, a line each. Each process writes one file in the
 * folder CUDA_COMPARE_TRACE, with fields between tabs:
 *   kernel|copy|call COUNT NANOSECONDS THREADS SHARED_BYTES NAME
 *   end DROPPED_RECORDS     last, if the process got to its exit handlers
 *   error TEXT              for each CUPTI that could not be used
 * Records are summed as they arrive, so memory does not grow with the launches. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cupti_subset.h"

enum { kBufferBytes = 4 << 20 };

typedef void Lend(uint8_t** buffer, size_t* size, size_t* most_records);
typedef void TakeBack(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t filled);
typedef void OnCall(void* ours, int domain, uint32_t function, const struct CallSite* call);

static struct {
  int (*cuptiActivityRegisterCallbacks)(Lend*, TakeBack*);
  int (*cuptiActivityEnable)(int kind);
  int (*cuptiActivityGetNextRecord)(uint8_t* buffer, size_t filled, uint32_t** record);
  int (*cuptiActivityGetNumDroppedRecords)(void* context, uint32_t stream, size_t* dropped);
  int (*cuptiActivityFlushAll)(uint32_t flags);
  int (*cuptiGetCallbackName)(int domain, uint32_t function, const char** name);
  int (*cuptiGetResultString)(int result, const char** text);
  int (*cuptiSubscribe)(void** subscriber, OnCall*, void* ours);
  int (*cuptiEnableCallback)(uint32_t enable, void* subscriber, int domain, uint32_t function);
} cupti;

struct Total {
  const char *kind, *name;
  uint64_t count, nanoseconds;
  int threads, shared_bytes;
};

static pthread_mutex_t totals_lock = PTHREAD_MUTEX_INITIALIZER;
static void* totals;
static size_t dropped;
static int output = -1;
static pid_t tracing_process;

static int by_name(const void* a, const void* b) {
  return strcmp(((const struct Total*)a)->name, ((const struct Total*)b)->name);
}

static void add(struct Total one, uint64_t start, uint64_t end) {
  if (!one.name) return;
  /* Work still running at exit has no times, and nor has any that CUPTI failed to time. */
  if (!start || end < start) {
    dropped += !strcmp(one.kind, "kernel");
    return;
  }
  struct Total** found = tfind(&one, &totals, by_name);
  if (!found) {
    struct Total* fresh = malloc(sizeof *fresh);
    if (fresh) *fresh = one;
    if (fresh && (fresh->name = strdup(one.name))) found = tsearch(fresh, &totals, by_name);
  }
  if (!found) {
    ++dropped;
    return;
  }
  ++(*found)->count;
  (*found)->nanoseconds += end - start;
}

static const char* transfer_name(const struct TransferRecord* transfer) {
  if (transfer->kind == kActivityMemset) return "memset";
  switch (transfer->direction) {
    case kCopyHostToDevice:
      return "host to device";
    case kCopyDeviceToHost:
      return "device to host";
    case kCopyDeviceToDevice:
      return "device to device";
    default:
      return "other";
  }
}

static void count_record(const uint32_t* record) {
  if (*record == kActivityConcurrentKernel) {
    const struct KernelRecord* kernel = (const void*)record;
    const int threads = kernel->block[0] * kernel->block[1] * kernel->block[2];
    add((struct Total){"kernel", kernel->name, 0, 0, threads, kernel->dynamic_shared_bytes},
        kernel->start, kernel->end);
  } else if (*record == kActivityCopy || *record == kActivityMemset) {
    const struct TransferRecord* transfer = (const void*)record;
    add((struct Total){.kind = "copy", .name = transfer_name(transfer)}, transfer->start,
        transfer->end);
  } else if (*record == kActivityRuntimeCall) {
    const struct CallRecord* call = (const void*)record;
    const char* name = NULL;
    cupti.cuptiGetCallbackName(kDomainRuntime, call->function, &name);
    add((struct Total){.kind = "call", .name = name}, call->start, call->end);
  }
}

static void lend(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = malloc(kBufferBytes);
  *size = *buffer ? kBufferBytes : 0;
  *most_records = 0;
}

static void take_back(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t filled) {
  (void)size;
  size_t lost = 0;
  cupti.cuptiActivityGetNumDroppedRecords(context, stream, &lost);
  pthread_mutex_lock(&totals_lock);
  dropped += lost;
  for (uint32_t* record = NULL; cupti.cuptiActivityGetNextRecord(buffer, filled, &record) == 0;) {
    count_record(record);
  }
  pthread_mutex_unlock(&totals_lock);
  free(buffer);
}

static void write_total(const void* node, VISIT visit, int depth) {
  (void)depth;
  const struct Total* total = *(const struct Total* const*)node;
  if (visit != postorder && visit != leaf) return;
  dprintf(output, "%s\t%" PRIu64 "\t%" PRIu64 "\t%d\t%d\t%s\n", total->kind, total->count,
          total->nanoseconds, total->threads, total->shared_bytes, total->name);
}

static void finish(void) {
  /* A forked child inherits this handler, but no context. */
  if (getpid() != tracing_process) return;
  cupti.cuptiActivityFlushAll(kFlushForced);
  pthread_mutex_lock(&totals_lock);
  twalk(totals, write_total);
  dprintf(output, "end\t%zu\n", dropped);
  pthread_mutex_unlock(&totals_lock);
}

/* A reset destroys the context, and with it any records that are still on the device. */
static void flush_before_reset(void* ours, int domain, uint32_t function,
                               const struct CallSite* call) {
  (void)ours, (void)domain, (void)function;
  if (call->side == kCallEntered) cupti.cuptiActivityFlushAll(0);
}

/* Returns NULL, or why this CUPTI cannot be used. */
static const char* start(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return dlerror();
#define LOAD(function) \
  if (!(*(void**)& cupti.function = dlsym(library, #function))) return dlerror()
  LOAD(cuptiActivityRegisterCallbacks);
  LOAD(cuptiActivityEnable);
  LOAD(cuptiActivityGetNextRecord);
  LOAD(cuptiActivityGetNumDroppedRecords);
  LOAD(cuptiActivityFlushAll);
  LOAD(cuptiGetCallbackName);
  LOAD(cuptiGetResultString);
  LOAD(cuptiSubscribe);
  LOAD(cuptiEnableCallback);

  void* subscriber = NULL;
  if (cupti.cuptiSubscribe(&subscriber, flush_before_reset, NULL) == 0) {
    cupti.cuptiEnableCallback(1, subscriber, kDomainRuntime, kFunctionDeviceReset);
  }

  int result = cupti.cuptiActivityRegisterCallbacks(lend, take_back);
  if (result == 0) result = cupti.cuptiActivityEnable(kActivityConcurrentKernel);
  if (result != 0) {
    const char* text = "CUPTI refused";
    cupti.cuptiGetResultString(result, &text);
    return text;
  }
  /* Kernels' times are worth having without these. */
  cupti.cuptiActivityEnable(kActivityCopy);
  cupti.cuptiActivityEnable(kActivityMemset);
  cupti.cuptiActivityEnable(kActivityRuntimeCall);
  return NULL;
}

/* Always succeeds: the program must run even if it cannot be traced. */
__attribute__((visibility("default"))) int InitializeInjection(void) {
  const char *folder = getenv("CUDA_COMPARE_TRACE"), *libraries = getenv("CUDA_COMPARE_CUPTI");
  char *path = NULL, *list = libraries ? strdup(libraries) : NULL;
  if (output < 0 && folder && list && asprintf(&path, "%s/XXXXXX", folder) > 0) {
    output = mkostemp(path, O_CLOEXEC);
    for (char *rest = list, *library; output >= 0 && (library = strsep(&rest, "\n"));) {
      const char* error = start(library);
      if (!error) {
        tracing_process = getpid();
        atexit(finish);
        break;
      }
      dprintf(output, "error\t%s\n", error);
    }
    free(path);
  }
  free(list);
  return 1;
}
