/* The part of main.c that times launches with CUPTI. CUDA_COMPARE_CUPTI lists the libraries to try,
 * a line each. */
#include "cupti_subset.h"

enum { kBufferBytes = 4 << 20, kMostLaunches = 1 << 16 };

static void* cupti;
static struct Span {
  uint64_t start, end;
} spans[kMostLaunches];
static int span_count;

#define CUPTI(name, a, b, c) \
  ((Function*)dlsym(cupti, #name))((uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c), 0, 0)

static void lend(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = allocate(kBufferBytes);
  *size = kBufferBytes;
  *most_records = 0;
}

/* CUPTI calls this with a full buffer. It keeps each kernel's start and end, which time the
 * replay. */
static void take_back(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t filled) {
  (void)context;
  (void)stream;
  (void)size;
  const struct KernelRecord* record = NULL;
  while (CUPTI(cuptiActivityGetNextRecord, buffer, filled, &record) == 0) {
    if (record->kind != kActivityConcurrentKernel || span_count == kMostLaunches) continue;
    if (!record->start || record->end < record->start) continue;
    spans[span_count++] = (struct Span){record->start, record->end};
  }
  free(buffer);
}

/* Starts timing kernels with the CUPTI at `path`, and leaves it in `cupti`, if it works with this
 * driver. */
static void try_cupti(const char* path) {
  cupti = dlopen(path, RTLD_NOW);
  if (!cupti) return;
  if (CUPTI(cuptiActivityRegisterCallbacks, lend, take_back, 0) != 0 ||
      CUPTI(cuptiActivityEnable, kActivityConcurrentKernel, 0, 0) != 0) {
    dlclose(cupti);
    cupti = NULL;
  }
}

/* Prepares to time launches: loads CUPTI the first time, and forgets all earlier launches. Returns
 * whether CUPTI works; if not, the caller times them with events. */
static int start_cupti(void) {
  static int has_tried;
  const char* paths = getenv("CUDA_COMPARE_CUPTI");
  if (!has_tried && paths) {
    char* rest = strdup(paths);
    while (rest && !cupti) try_cupti(strsep(&rest, "\n"));
  }
  has_tried = 1;
  if (cupti) CUPTI(cuptiActivityFlushAll, kFlushForced, 0, 0);
  span_count = 0;
  return cupti != NULL;
}

static int by_start(const void* one, const void* other) {
  const struct Span *left = one, *right = other;
  return (left->start > right->start) - (left->start < right->start);
}

/* Gives the time of each launch since `start_cupti`, in nanoseconds and in order. */
static void collect_from_cupti(double* times, int count) {
  CUPTI(cuptiActivityFlushAll, kFlushForced, 0, 0);
  if (span_count != count) fail("CUPTI", "it did not time every launch");
  qsort(spans, count, sizeof *spans, by_start);
  for (int i = 0; i < count; ++i) times[i] = spans[i].end - spans[i].start;
}
