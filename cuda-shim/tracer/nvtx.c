/* The functions that NVTX calls. It loads this library through NVTX_INJECTION64_PATH, which may be
 * long before CUDA starts. Most are only other spellings of pushing and popping a range. */
#define _GNU_SOURCE
#include <pthread.h>
#include <search.h>
#include <string.h>

#include "cupti_subset.h"
#include "ranges.h"

static pthread_mutex_t texts_lock = PTHREAD_MUTEX_INITIALIZER;

/* Gives the name that a program passed to a wide form of an NVTX call in ASCII, as ranges are kept.
 * The result lasts until this thread's next call. */
static const char* narrow(const wchar_t* wide) {
  static __thread char text[kLongestName];
  size_t length = 0;
  for (; wide && wide[length] && length < kLongestName - 1; ++length) {
    text[length] = wide[length] < 0x80 ? wide[length] : '?';
  }
  text[length] = 0;
  return text;
}

/* Gives an event's message. The handle of a registered string is its text, so that needs no case.
 */
static const char* name_of(const struct NvtxEvent* event) {
  if (!event || !event->message_kind) return NULL;
  return event->message_kind == kNvtxMessageWide ? narrow(event->message) : event->message;
}

static int domain_push(const void* domain, const struct NvtxEvent* event) {
  return push_range(domain, name_of(event));
}
static int push_event(const struct NvtxEvent* event) { return push_range(NULL, name_of(event)); }
static int push_name(const char* name) { return push_range(NULL, name); }
static int push_wide(const wchar_t* name) { return push_range(NULL, narrow(name)); }
static int pop(void) { return pop_range(NULL); }

static uint64_t start_wide(const wchar_t* name) { return start_range(narrow(name)); }
static uint64_t start_event(const struct NvtxEvent* event) { return start_range(name_of(event)); }

static uint64_t domain_start(const void* domain, const struct NvtxEvent* event) {
  (void)domain;
  return start_event(event);
}

static void domain_end(const void* domain, uint64_t range) {
  (void)domain;
  end_range(range);
}

static int compare_texts(const void* one, const void* other) { return strcmp(one, other); }

/* Gives a lasting copy of `text`, which serves as the handle of a string or a domain. Each text is
 * copied only once, since a program may register it at every use. */
static const char* keep(const char* text) {
  static void* kept;
  if (!text) return NULL;
  pthread_mutex_lock(&texts_lock);
  char** found = tfind(text, &kept, compare_texts);
  if (!found) {
    const char* copy = strdup(text);
    if (copy) found = tsearch(copy, &kept, compare_texts);
  }
  const char* handle = found ? *found : NULL;
  pthread_mutex_unlock(&texts_lock);
  return handle;
}

static const char* keep_wide(const wchar_t* text) { return keep(narrow(text)); }

static const char* register_name(const void* domain, const char* text) {
  (void)domain;
  return keep(text);
}

static const char* register_wide(const void* domain, const wchar_t* text) {
  (void)domain;
  return keep_wide(text);
}

/* Puts our functions into one of NVTX's tables, in the slots that this version of NVTX has. NVTX
 * then passes the program's ranges on to the tracer. */
static void install(const struct NvtxCallbacks* nvtx, int module, void* const* ours,
                    unsigned count) {
  void*** slots = NULL;
  unsigned slot_count = 0;
  if (!nvtx->functions_of(module, &slots, &slot_count)) return;
  for (unsigned i = 0; i < count && i < slot_count; ++i) {
    if (ours[i] && slots[i]) *slots[i] = ours[i];
  }
}

/* NVTX calls this once it has loaded the tracer. It hooks the calls that open and close ranges, so
 * that GPU work can be put down to the range that launched it. Returns 0 on failure. */
__attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    const void* (*table)(uint32_t)) {
  static void* const core[] = {
      [kNvtxStartEx] = start_event, [kNvtxStartA] = start_range,
      [kNvtxStartW] = start_wide,   [kNvtxEnd] = end_range,
      [kNvtxPushEx] = push_event,   [kNvtxPushA] = push_name,
      [kNvtxPushW] = push_wide,     [kNvtxPop] = pop,
  };
  static void* const domains[] = {
      [kNvtxDomainStartEx] = domain_start, [kNvtxDomainEnd] = domain_end,
      [kNvtxDomainPushEx] = domain_push,   [kNvtxDomainPop] = pop_range,
      [kNvtxRegisterA] = register_name,    [kNvtxRegisterW] = register_wide,
      [kNvtxDomainCreateA] = keep,         [kNvtxDomainCreateW] = keep_wide,
  };
  const struct NvtxCallbacks* nvtx = table(kNvtxCallbacks);
  if (!nvtx) return 0;
  install(nvtx, kNvtxCore, core, sizeof core / sizeof *core);
  install(nvtx, kNvtxDomains, domains, sizeof domains / sizeof *domains);
  return 1;
}

static void lock_texts(void) { pthread_mutex_lock(&texts_lock); }
static void unlock_texts(void) { pthread_mutex_unlock(&texts_lock); }

/* A forked child may register texts, and has none of the threads that could have held the lock. */
__attribute__((constructor)) static void survive_forks(void) {
  pthread_atfork(lock_texts, unlock_texts, unlock_texts);
}
