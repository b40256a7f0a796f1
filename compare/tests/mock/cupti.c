/* Stands in for CUPTI in tests: it hands the tracer whatever records the mock of a program makes.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cupti_subset.h"

enum { kRecordBytes = sizeof(struct KernelRecord) };

static void (*lend)(uint8_t**, size_t*, size_t*);
static void (*take_back)(void*, uint32_t, uint8_t*, size_t, size_t);
static void (*on_call)(void*, int, uint32_t, const struct CallSite*);
static uint8_t* buffer;
static size_t size, filled;
/* The tracer flushes from a thread of its own. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int cuptiActivityRegisterCallbacks(void* lending, void* taking_back) {
  lend = lending;
  take_back = taking_back;
  return 0;
}

/* Built with REFUSES, it is one that is too new for the driver. */
int cuptiActivityEnable(int kind) {
#ifdef REFUSES
  return 1;
#endif
  return getenv("MOCK_CUPTI_REFUSES") != NULL;
}

/* As the real one does, it keeps three buffers on the GPU. gpu_memory.c counts their pages. */
int cuptiActivityGetAttribute(int attribute, size_t* bytes, void* value) {
  if (attribute == kAttributeBuffersOnHost) *(uint8_t*)value = 0;
  if (attribute == kAttributeFirstBuffers) *(size_t*)value = 3;
  if (attribute == kAttributeBufferBytes) *(size_t*)value = 3200000;
  return 0;
}

int cuptiGetResultString(int result, const char** text) {
  *text = "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES";
  return 0;
}

int cuptiGetCallbackName(int domain, uint32_t function, const char** name) {
  *name = "cudaLaunchKernel_v7000";
  return 0;
}

int cuptiSubscribe(void** subscriber, void* callback, void* theirs) {
  on_call = callback;
  return 0;
}

int cuptiEnableCallback(uint32_t enable, void* subscriber, int domain, uint32_t function) {
  return 0;
}

int cuptiEnableDomain(uint32_t enable, void* subscriber, int domain) { return 0; }

int cuptiGetVersion(uint32_t* version) {
  *version = getenv("MOCK_OLD_CUPTI") ? 22 : 130000;
  return 0;
}

/* The host's clock, which only a program's `host=` steps move. */
uint64_t mock_host_ns;

int cuptiGetTimestamp(uint64_t* nanoseconds) {
  *nanoseconds = mock_host_ns;
  return 0;
}

int cuptiUnsubscribe(void* subscriber) { return 0; }

int cuptiActivityGetNumDroppedRecords(void* context, uint32_t stream, size_t* dropped) {
  *dropped = 0;
  return 0;
}

int cuptiActivityGetNextRecord(uint8_t* records, size_t bytes, uint8_t** record) {
  *record = *record ? *record + kRecordBytes : records;
  if (*record >= records + bytes) return 1;
  return *(uint32_t*)*record == 0 ? kErrorInvalidKind : 0;
}

static _Atomic long busy_until_ms;

static long now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Until then, the buffer comes back only by force, and its last record has no times. */
void mock_queue(long milliseconds) { busy_until_ms = now_ms() + milliseconds; }

int cuptiActivityFlushAll(uint32_t flags) {
  const int is_busy = now_ms() < busy_until_ms;
  if (is_busy && flags != kFlushForced) return 0;
  pthread_mutex_lock(&lock);
  if (is_busy && buffer) ((struct KernelRecord*)(buffer + filled - kRecordBytes))->start = 0;
  if (buffer) take_back(NULL, 0, buffer, size, filled);
  buffer = NULL;
  size = filled = 0;
  pthread_mutex_unlock(&lock);
  return 0;
}

void mock_record(const void* record, size_t bytes) {
  size_t most_records;
  pthread_mutex_lock(&lock);
  if (filled + kRecordBytes > size) cuptiActivityFlushAll(0);
  if (!buffer) lend(&buffer, &size, &most_records);
  memcpy(buffer + filled, record, bytes);
  filled += kRecordBytes;
  pthread_mutex_unlock(&lock);
}

void mock_callback(int domain, uint32_t function, const void* data) {
  if (on_call) on_call(NULL, domain, function, data);
}

/* Creates the context within the first call, as the runtime does. With MOCK_SUDDEN_CONTEXT, no call
 * of the driver announces that. */
static void create_context(void) {
  const struct CallSite retain = {kCallEntered, "cuDevicePrimaryCtxRetain", .call = 1};
  if (!getenv("MOCK_SUDDEN_CONTEXT")) on_call(NULL, kDomainDriver, 0, &retain);
  on_call(NULL, kDomainResource, kContextCreated, NULL);
}

/* Returns the call's number. */
uint32_t mock_call(const char* function) {
  static uint32_t calls;
  const int is_reset = !strcmp(function, "cudaDeviceReset");
  if (!calls) create_context();
  const struct CallSite site = {kCallEntered, function, .call = ++calls};
  on_call(NULL, kDomainRuntime, is_reset ? kFunctionDeviceReset : 0, &site);
  if (is_reset) filled = 0;
  return calls;
}
