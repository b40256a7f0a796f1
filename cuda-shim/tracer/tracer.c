/* Adds up a program's kernels, copies and runtime calls. The driver loads it into every process
 * that uses CUDA, through CUDA_INJECTION64_PATH.
 *
 * CUDA_COMPARE_CUPTI lists CUPTI libraries to try, a line each. Each process makes a folder in
 * CUDA_COMPARE_TRACE, and writes out each of CUPTI's buffers as it comes back. So memory does not
 * grow with the launches, and what was written outlives the process.
 *   lent     a byte for each buffer that CUPTI took
 *   busy     each buffer's times on the GPU, sorted: a start and an end, of 64 bits each
 *   totals   lines with fields between tabs:
 *     kernel|copy|call COUNT NANOSECONDS GRID_X,Y,Z BLOCK_X,Y,Z SHARED_BYTES NAME
 *     buffer INTERVALS LOST_RECORDS     after that buffer's totals
 *     error TEXT                        for each CUPTI that could not be used
 *     tracing                           once one could */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cupti_subset.h"
#include "endings.h"

enum { kBufferBytes = 4 << 20, kMostIntervals = kBufferBytes / sizeof(struct TransferRecord) };
/* How long work that is still running at the end is waited for. */
enum { kDrainTries = 200, kDrainPauseUs = 10000 };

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

struct Shape {
  int32_t grid[3], block[3], shared_bytes;
};

struct Total {
  const char *kind, *name;
  struct Shape shape;
  uint64_t count, nanoseconds;
};

struct Interval {
  uint64_t start, end;
};

/* What the buffer in hand holds. Names point into CUPTI's memory. */
static pthread_mutex_t buffer_lock = PTHREAD_MUTEX_INITIALIZER;
static void* totals;
static struct Interval intervals[kMostIntervals];
static size_t interval_count, lost;

static atomic_int buffers_out;
static int lent_file = -1, busy_file = -1, totals_file = -1;

static int by_name_and_shape(const void* one, const void* other) {
  const struct Total *a = one, *b = other;
  const int by_name = a->name == b->name ? 0 : strcmp(a->name, b->name);
  return by_name ? by_name : memcmp(&a->shape, &b->shape, sizeof a->shape);
}

static int by_start(const void* one, const void* other) {
  const struct Interval *a = one, *b = other;
  return (a->start > b->start) - (a->start < b->start);
}

static int add(struct Total one, uint64_t start, uint64_t end) {
  /* Work still running at the end has no times, and nor has any that CUPTI failed to time. */
  if (!one.name || !start || end < start) return 0;
  struct Total** found = tfind(&one, &totals, by_name_and_shape);
  if (!found) {
    struct Total* fresh = malloc(sizeof *fresh);
    if (fresh) *fresh = one;
    if (!fresh || !(found = tsearch(fresh, &totals, by_name_and_shape))) return 0;
  }
  ++(*found)->count;
  (*found)->nanoseconds += end - start;
  return 1;
}

static int add_on_gpu(struct Total one, uint64_t start, uint64_t end) {
  if (interval_count == kMostIntervals || !add(one, start, end)) return 0;
  intervals[interval_count++] = (struct Interval){start, end};
  return 1;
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
    struct Total one = {"kernel", kernel->name, {.shared_bytes = kernel->dynamic_shared_bytes}};
    memcpy(one.shape.grid, kernel->grid, sizeof kernel->grid);
    memcpy(one.shape.block, kernel->block, sizeof kernel->block);
    lost += !add_on_gpu(one, kernel->start, kernel->end);
  } else if (*record == kActivityCopy || *record == kActivityMemset) {
    const struct TransferRecord* transfer = (const void*)record;
    add_on_gpu((struct Total){"copy", transfer_name(transfer)}, transfer->start, transfer->end);
  } else if (*record == kActivityRuntimeCall) {
    const struct CallRecord* call = (const void*)record;
    const char* name = NULL;
    cupti.cuptiGetCallbackName(kDomainRuntime, call->function, &name);
    add((struct Total){"call", name}, call->start, call->end);
  }
}

static void lend(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = write(lent_file, ".", 1) == 1 ? malloc(kBufferBytes) : NULL;
  *size = *buffer ? kBufferBytes : 0;
  *most_records = 0;
  buffers_out += *buffer != NULL;
}

static void write_total(const void* node, VISIT visit, int depth) {
  (void)depth;
  const struct Total* total = *(const struct Total* const*)node;
  const int32_t *grid = total->shape.grid, *block = total->shape.block;
  if (visit != postorder && visit != leaf) return;
  lost += dprintf(totals_file, "%s\t%" PRIu64 "\t%" PRIu64 "\t%d,%d,%d\t%d,%d,%d\t%d\t%s\n",
                  total->kind, total->count, total->nanoseconds, grid[0], grid[1], grid[2],
                  block[0], block[1], block[2], total->shape.shared_bytes, total->name) < 0;
}

static void take_back(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t filled) {
  (void)size;
  size_t dropped = 0;
  cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
  pthread_mutex_lock(&buffer_lock);
  totals = NULL, interval_count = 0, lost = dropped;
  int result;
  uint32_t* record = NULL;
  while ((result = cupti.cuptiActivityGetNextRecord(buffer, filled, &record)) == 0) {
    count_record(record);
  }
  lost += result == kErrorInvalidKind;

  qsort(intervals, interval_count, sizeof *intervals, by_start);
  const ssize_t bytes = interval_count * sizeof *intervals;
  lost += write(busy_file, intervals, bytes) != bytes;
  twalk(totals, write_total);
  tdestroy(totals, free);
  dprintf(totals_file, "buffer\t%zu\t%zu\n", interval_count, lost);
  pthread_mutex_unlock(&buffer_lock);
  free(buffer);
  --buffers_out;
}

/* Takes only the buffers whose work has ended. */
static void flush(void) {
  if (buffers_out) cupti.cuptiActivityFlushAll(0);
}

static void finish(void) {
  for (int tries = 0; flush(), buffers_out && tries < kDrainTries; ++tries) usleep(kDrainPauseUs);
  cupti.cuptiActivityFlushAll(kFlushForced);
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

static int create(const char* folder, const char* name) {
  char* path;
  if (asprintf(&path, "%s/%s", folder, name) < 0) return -1;
  const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  free(path);
  return file;
}

/* Always succeeds: the program must run even if it cannot be traced. */
__attribute__((visibility("default"))) int InitializeInjection(void) {
  const char *folder = getenv("CUDA_COMPARE_TRACE"), *libraries = getenv("CUDA_COMPARE_CUPTI");
  char *own = NULL, *list = libraries ? strdup(libraries) : NULL;
  if (totals_file < 0 && folder && list && asprintf(&own, "%s/XXXXXX", folder) > 0) {
    if (mkdtemp(own)) {
      lent_file = create(own, "lent"), busy_file = create(own, "busy");
      totals_file = create(own, "totals");
    }
    for (char *rest = list, *library; totals_file >= 0 && (library = strsep(&rest, "\n"));) {
      const char* error = start(library);
      if (!error) {
        dprintf(totals_file, "tracing\n");
        watch_for_the_end(flush, finish);
        break;
      }
      dprintf(totals_file, "error\t%s\n", error);
    }
    free(own);
  }
  free(list);
  return 1;
}
