/* NVTX loads this library through NVTX_INJECTION64_PATH, which may be long before CUDA starts. */
#define _GNU_SOURCE
#include "ranges.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cupti_subset.h"

enum { kMostRanges = 1 << 16, kDeepest = 128, kLongestName = 512 };

/* One name within one parent. */
struct Range {
  uint32_t parent;
  const char* name;
  uint64_t entries, nanoseconds;
};

struct Open {
  const void* domain;
  uint32_t range;
  int is_measured;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct Range ranges[kMostRanges];
static uint32_t range_count = 1;
static void* by_name;

static atomic_uint windows, open_windows, profiling, has_profiled;
static __thread struct Open stack[kDeepest];
static __thread int depth;

static const char* glob(void) { return getenv("CUDA_COMPARE_RANGE"); }

int is_limited(void) { return has_profiled || (glob() && *glob()); }

static uint32_t innermost(void) {
  return depth ? stack[(depth < kDeepest ? depth : kDeepest) - 1].range : 0;
}

struct Place place_now(void) { return (struct Place){innermost(), open_windows ? windows : 0}; }

static void open_window(void) { windows += open_windows++ == 0; }

void set_profiling(int is_on) {
  if (glob() || atomic_exchange(&profiling, is_on) == (unsigned)is_on) return;
  if (!is_on) return (void)--open_windows;
  open_window();
  pthread_mutex_lock(&lock);
  for (uint32_t i = 0; !has_profiled && i < range_count; ++i) ranges[i].entries = 0;
  has_profiled = 1;
  pthread_mutex_unlock(&lock);
}

static int open_if_measured(const char* name) {
  if (!name || !glob() || !*glob()) return 0;
  const char* counter = strstr(name, ", op_id = ");
  const int is_measured = fnmatch(glob(), counter ? strndupa(name, counter - name) : name, 0) == 0;
  if (is_measured) open_window();
  return is_measured;
}

/* A number that stands alone counts steps, and would make each step a range of its own. One within
 * square brackets is a shape. */
static void generalise(const char* name, char* general) {
  char* const start = general;
  for (int brackets = 0; *name && general < start + kLongestName - 1;) {
    brackets += (*name == '[') - (*name == ']');
    const size_t digits = strspn(name, "0123456789");
    const int follows_word = general > start && isalnum((unsigned char)general[-1]);
    if (digits && brackets <= 0 && !follows_word && !isalpha((unsigned char)name[digits])) {
      *general++ = '#', name += digits;
    } else {
      *general++ = iscntrl((unsigned char)*name) ? ' ' : *name, ++name;
    }
  }
  *general = 0;
}

/* PyTorch writes "NAME, seq = 1, op_id = 2, sizes = [...], input_op_ids = [...]". That becomes
 * "@NAME@[...]". */
static int as_operator(const char* name, char* general) {
  const char *counter = strstr(name, ", op_id = "), *sequence = strstr(name, ", seq = ");
  if (!counter) return 0;
  const char *sizes = strstr(counter, ", sizes = "), *inputs = strstr(counter, ", input_op_ids");
  sizes = sizes ? sizes + strlen(", sizes = ") : "";
  const int length = *sizes && inputs > sizes ? inputs - sizes : kLongestName;
  snprintf(general, kLongestName, "@%.*s@%.*s", (int)((sequence ? sequence : counter) - name), name,
           length, sizes);
  for (; *general; ++general) *general = iscntrl((unsigned char)*general) ? ' ' : *general;
  return 1;
}

uint32_t operator_of(uint32_t range) {
  while (range && *ranges[range].name != '@') range = ranges[range].parent;
  return range;
}

int is_tuning(uint32_t range) {
  while (range && strcmp(ranges[range].name, "cuda-compare: autotuning") != 0) {
    range = ranges[range].parent;
  }
  return range != 0;
}

const char* name_of_range(uint32_t range) { return ranges[range].name; }

static int by_parent_and_name(const void* one, const void* other) {
  const struct Range *a = one, *b = other;
  return a->parent != b->parent ? (a->parent > b->parent) * 2 - 1 : strcmp(a->name, b->name);
}

/* With no room left, it is taken as part of its parent. */
static uint32_t enter(uint32_t parent, const char* name) {
  char general[kLongestName];
  if (!as_operator(name, general)) generalise(name + (*name == '@'), general);
  struct Range wanted = {parent, general, 0, 0};
  pthread_mutex_lock(&lock);
  struct Range** found = tfind(&wanted, &by_name, by_parent_and_name);
  if (!found && range_count < kMostRanges && (wanted.name = strdup(general))) {
    ranges[range_count] = wanted;
    found = tsearch(&ranges[range_count++], &by_name, by_parent_and_name);
  }
  if (found) (*found)->entries += (open_windows || !is_limited()) && !is_tuning(parent);
  const uint32_t range = found ? *found - ranges : parent;
  pthread_mutex_unlock(&lock);
  return range;
}

void charge_range(uint32_t range, uint64_t nanoseconds) {
  if (!range) return;
  pthread_mutex_lock(&lock);
  ranges[range].nanoseconds += nanoseconds;
  pthread_mutex_unlock(&lock);
}

int write_ranges(int file) {
  int lost = 0;
  pthread_mutex_lock(&lock);
  for (struct Range* it = ranges + 1; it < ranges + range_count; ++it) {
    if (!it->entries && !it->nanoseconds) continue;
    lost += dprintf(file, "range\t%" PRIu64 "\t%" PRIu64, it->entries, it->nanoseconds) < 0;
    for (const struct Range* outer = it; outer != ranges; outer = ranges + outer->parent) {
      lost += dprintf(file, "\t%s", outer->name) < 0;
    }
    lost += dprintf(file, "\n") < 0;
    it->entries = it->nanoseconds = 0;
  }
  pthread_mutex_unlock(&lock);
  return lost;
}

static int push(const void* domain, const char* name) {
  if (depth < kDeepest) {
    const int is_measured = open_if_measured(name);
    const uint32_t range = name && *name ? enter(innermost(), name) : innermost();
    stack[depth] = (struct Open){domain, range, is_measured};
  }
  return depth++;
}

/* Each domain has a stack of its own. */
static int domain_pop(const void* domain) {
  if (depth > kDeepest) return --depth;
  int level = depth - 1;
  while (level >= 0 && stack[level].domain != domain) --level;
  if (level < 0) return -1;
  open_windows -= stack[level].is_measured;
  memmove(stack + level, stack + level + 1, (--depth - level) * sizeof *stack);
  return level;
}

static const char* narrow(const wchar_t* wide) {
  static __thread char text[kLongestName];
  size_t length = 0;
  for (; wide && wide[length] && length < kLongestName - 1; ++length) {
    text[length] = wide[length] < 0x80 ? wide[length] : '?';
  }
  text[length] = 0;
  return text;
}

/* The handle of a registered string is its text. */
static const char* name_of(const struct NvtxEvent* event) {
  if (!event || !event->message_kind) return NULL;
  return event->message_kind == kNvtxMessageWide ? narrow(event->message) : event->message;
}

static int domain_push(const void* domain, const struct NvtxEvent* event) {
  return push(domain, name_of(event));
}
static int push_event(const struct NvtxEvent* event) { return push(NULL, name_of(event)); }
static int push_name(const char* name) { return push(NULL, name); }
static int push_wide(const wchar_t* name) { return push(NULL, narrow(name)); }
static int pop(void) { return domain_pop(NULL); }

/* These may end in another thread, so they can limit what is measured, but get no rows. Their
 * numbers are odd where they do. */
static uint64_t start_name(const char* name) {
  static _Atomic uint64_t started;
  return 2 * ++started + open_if_measured(name);
}
static uint64_t start_wide(const wchar_t* name) { return start_name(narrow(name)); }
static uint64_t start_event(const struct NvtxEvent* event) { return start_name(name_of(event)); }
static uint64_t domain_start(const void* domain, const struct NvtxEvent* event) {
  return (void)domain, start_event(event);
}
static void end(uint64_t range) { open_windows -= range % 2 && open_windows; }
static void domain_end(const void* domain, uint64_t range) { (void)domain, end(range); }

/* One copy of each text, since a program may register it at every use. */
static const char* keep(const char* text) {
  static void* kept;
  int (*const order)(const void*, const void*) = (int (*)(const void*, const void*))strcmp;
  if (!text) return NULL;
  pthread_mutex_lock(&lock);
  char** found = tfind(text, &kept, order);
  if (!found && (text = strdup(text))) found = tsearch(text, &kept, order);
  text = found ? *found : NULL;
  pthread_mutex_unlock(&lock);
  return text;
}
static const char* keep_wide(const wchar_t* text) { return keep(narrow(text)); }
static const char* register_name(const void* domain, const char* text) {
  return (void)domain, keep(text);
}
static const char* register_wide(const void* domain, const wchar_t* text) {
  return (void)domain, keep_wide(text);
}

static void offer(const struct NvtxCallbacks* nvtx, int module, void* const* ours, unsigned count) {
  void*** theirs = NULL;
  unsigned known = 0;
  if (!nvtx->functions_of(module, &theirs, &known)) return;
  for (unsigned i = 0; i < count && i < known; ++i) {
    if (ours[i] && theirs[i]) *theirs[i] = ours[i];
  }
}

__attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    const void* (*table)(uint32_t)) {
  static void* const core[] = {
      [kNvtxStartEx] = start_event, [kNvtxStartA] = start_name,
      [kNvtxStartW] = start_wide,   [kNvtxEnd] = end,
      [kNvtxPushEx] = push_event,   [kNvtxPushA] = push_name,
      [kNvtxPushW] = push_wide,     [kNvtxPop] = pop,
  };
  static void* const domains[] = {
      [kNvtxDomainStartEx] = domain_start, [kNvtxDomainEnd] = domain_end,
      [kNvtxDomainPushEx] = domain_push,   [kNvtxDomainPop] = domain_pop,
      [kNvtxRegisterA] = register_name,    [kNvtxRegisterW] = register_wide,
      [kNvtxDomainCreateA] = keep,         [kNvtxDomainCreateW] = keep_wide,
  };
  const struct NvtxCallbacks* nvtx = table(kNvtxCallbacks);
  if (!nvtx) return 0;
  offer(nvtx, kNvtxCore, core, sizeof core / sizeof *core);
  offer(nvtx, kNvtxDomains, domains, sizeof domains / sizeof *domains);
  return 1;
}

static void hold(void) { pthread_mutex_lock(&lock); }
static void release(void) { pthread_mutex_unlock(&lock); }

/* A forked child may enter ranges, and has none of the threads that could have held the lock. */
__attribute__((constructor)) static void survive_forks(void) {
  pthread_atfork(hold, release, release);
}
