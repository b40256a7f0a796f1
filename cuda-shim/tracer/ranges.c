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
#include <unistd.h>

#include "loads.h"

enum { kMostRanges = 1 << 16, kDeepest = 128 };

/* One name within one parent range. Range 0 stands for no range. */
struct Range {
  uint32_t parent;
  const char* name;
  uint64_t entries, nanoseconds;
};

/* A range that a thread has pushed, and not yet popped. */
struct Open {
  const void* domain;
  uint32_t range;
  int is_measured;
  /* How many ranges the thread had pushed by then, with this one. */
  uint64_t number;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct Range ranges[kMostRanges];
static uint32_t range_count = 1;
static void* by_name;

/* A window is a stretch of the run that is measured. `windows` counts those that have begun, and
 * `open_windows` the ranges and profiler starts that keep the present one open. */
static atomic_uint windows, open_windows;
static atomic_uint profiling, has_profiled;
static __thread struct Open stack[kDeepest];
static __thread int depth;
static __thread uint64_t pushes;

static const char* glob(void) { return getenv("CUDA_COMPARE_RANGE"); }

/* Whether the program's own ranges or calls mark the part that is measured. */
static int is_marked(void) { return has_profiled || (glob() && *glob()); }

int is_limited(void) { return is_marked() || is_serving(); }

/* The number of the window that is open, or 0. In a server, each measured load is a window with the
 * same number in all processes, unless marks narrow it down. */
static uint32_t window_now(void) {
  const uint32_t marked = open_windows ? windows : 0;
  if (!is_serving()) return marked;
  const uint32_t load = current_load();
  if (!load || (is_marked() && !marked)) return 0;
  return load + marked;
}

/* The range that this thread pushed last, among those that its stack has room for. */
static uint32_t innermost(void) {
  if (depth == 0) return 0;
  const int stored_depth = depth < kDeepest ? depth : kDeepest;
  return stack[stored_depth - 1].range;
}

struct Place place_now(void) {
  return (struct Place){.range = innermost(), .window = window_now()};
}

static void open_window(void) {
  if (open_windows++ == 0) ++windows;
}

/* Follows cudaProfilerStart and cudaProfilerStop, with which a program marks the part to measure. A
 * window is one such stretch. They are ignored if the user chose that part by an NVTX range, or by
 * a server's load. */
void set_profiling(int is_on) {
  if (glob() || is_serving()) return;
  if (atomic_exchange(&profiling, is_on) == (unsigned)is_on) return;
  if (!is_on) {
    --open_windows;
    return;
  }
  open_window();
  pthread_mutex_lock(&lock);
  if (!has_profiled) {
    /* Until now everything seemed to be measured, so what was counted must be forgotten. */
    for (uint32_t i = 0; i < range_count; ++i) ranges[i].entries = 0;
  }
  has_profiled = 1;
  pthread_mutex_unlock(&lock);
}

/* Starts a measured stretch of the run, and returns 1, if the user asked to measure only NVTX
 * ranges with names like this one. */
static int open_if_measured(const char* name) {
  if (!name || !glob() || !*glob()) return 0;
  /* PyTorch adds a counter to each name, which the user's glob does not expect. */
  const char* counter = strstr(name, ", op_id = ");
  const char* plain_name = counter ? strndupa(name, counter - name) : name;
  const int is_measured = fnmatch(glob(), plain_name, 0) == 0;
  if (is_measured) open_window();
  return is_measured;
}

/* A tab or a line break in a name would break the lines that are written. */
static char printable(char letter) { return iscntrl((unsigned char)letter) ? ' ' : letter; }

/* Copies `name` to `general`, with '#' for each number that stands alone. Such a number counts
 * steps, and would make each step a range of its own. One within square brackets is a shape. */
static void generalise(const char* name, char* general) {
  size_t length = 0;
  int open_brackets = 0;
  while (*name && length < kLongestName - 1) {
    if (*name == '[') ++open_brackets;
    if (*name == ']') --open_brackets;
    const size_t digits = strspn(name, "0123456789");
    const int follows_word = length > 0 && isalnum((unsigned char)general[length - 1]);
    if (digits && open_brackets <= 0 && !follows_word && !isalpha((unsigned char)name[digits])) {
      general[length++] = '#';
      name += digits;
    } else {
      general[length++] = printable(*name++);
    }
  }
  general[length] = 0;
}

/* If `name` is that of one of PyTorch's operators, writes it as "@NAME@[SIZES]" and returns 1.
 * PyTorch writes "NAME, seq = 1, op_id = 2, sizes = [SIZES], input_op_ids = [...]". Without its
 * counters, all calls of an operator on the same sizes add up to one row of the report. */
static int as_operator(const char* name, char* general) {
  const char* counter = strstr(name, ", op_id = ");
  if (!counter) return 0;
  const char* sequence = strstr(name, ", seq = ");
  const int name_length = (sequence ? sequence : counter) - name;

  const char* sizes = strstr(counter, ", sizes = ");
  sizes = sizes ? sizes + strlen(", sizes = ") : "";
  const char* inputs = strstr(counter, ", input_op_ids");
  const int sizes_length = *sizes && inputs > sizes ? inputs - sizes : kLongestName;

  snprintf(general, kLongestName, "@%.*s@%.*s", name_length, name, sizes_length, sizes);
  for (char* letter = general; *letter; ++letter) *letter = printable(*letter);
  return 1;
}

uint32_t operator_of(uint32_t range) {
  while (range && *ranges[range].name != '@') range = ranges[range].parent;
  return range;
}

uint64_t present_operator_call(void) {
  for (int level = (depth < kDeepest ? depth : kDeepest) - 1; level >= 0; --level) {
    const uint32_t range = stack[level].range;
    if (range && *ranges[range].name == '@') return stack[level].number;
  }
  return 0;
}

/* Whether this range is, or lies in, the one around Triton's autotuning, whose trial launches are
 * left out of a program's times. */
int is_tuning(uint32_t range) {
  while (range && strcmp(ranges[range].name, "cuda-compare: autotuning") != 0) {
    range = ranges[range].parent;
  }
  return range != 0;
}

const char* name_of_range(uint32_t range) { return ranges[range].name; }

uint32_t range_around(uint32_t range) { return ranges[range].parent; }

static int by_parent_and_name(const void* one, const void* other) {
  const struct Range *left = one, *right = other;
  if (left->parent != right->parent) return left->parent < right->parent ? -1 : 1;
  return strcmp(left->name, right->name);
}

/* Finds or adds the entry in which all visits to an NVTX range of this name and parent add up.
 * Returns NULL if there is no room. The lock must be held. */
static struct Range* find_or_add(uint32_t parent, const char* name) {
  struct Range wanted = {.parent = parent, .name = name};
  struct Range** found = tfind(&wanted, &by_name, by_parent_and_name);
  if (!found && range_count < kMostRanges) {
    wanted.name = strdup(name);
    if (!wanted.name) return NULL;
    ranges[range_count] = wanted;
    found = tsearch(&ranges[range_count++], &by_name, by_parent_and_name);
  }
  return found ? *found : NULL;
}

/* Counts one entry into an NVTX range, and returns the number under which its GPU work is added up.
 * With no room left for a new range, its work is taken as its parent's. */
static uint32_t enter(uint32_t parent, const char* name) {
  char general[kLongestName];
  if (!as_operator(name, general)) {
    /* Only an operator's name may start with '@'. */
    generalise(*name == '@' ? name + 1 : name, general);
  }
  pthread_mutex_lock(&lock);
  struct Range* range = find_or_add(parent, general);
  const int is_measured = window_now() || !is_limited();
  if (range && is_measured && !is_tuning(parent)) ++range->entries;
  pthread_mutex_unlock(&lock);
  return range ? range - ranges : parent;
}

/* Adds the time of some GPU work to the NVTX range that launched it, for that range's row in a
 * report. */
void charge_range(uint32_t range, uint64_t nanoseconds) {
  if (!range) return;
  pthread_mutex_lock(&lock);
  ranges[range].nanoseconds += nanoseconds;
  pthread_mutex_unlock(&lock);
}

/* Prints how often each NVTX range was entered since the last call, and its GPU time, followed by
 * its name and those of the ranges around it. */
static void print_ranges(FILE* lines) {
  pthread_mutex_lock(&lock);
  for (uint32_t number = 1; number < range_count; ++number) {
    struct Range* range = &ranges[number];
    if (!range->entries && !range->nanoseconds) continue;
    fprintf(lines, "range\t%" PRIu64 "\t%" PRIu64, range->entries, range->nanoseconds);
    for (uint32_t outer = number; outer != 0; outer = ranges[outer].parent) {
      fprintf(lines, "\t%s", ranges[outer].name);
    }
    fputc('\n', lines);
    range->entries = 0;
    range->nanoseconds = 0;
  }
  pthread_mutex_unlock(&lock);
}

/* The lines are gathered in memory first. The program cannot enter a range while they are printed,
 * and thousands of small writes would stall it for milliseconds. */
int write_ranges(int file) {
  char* text = NULL;
  size_t bytes = 0;
  FILE* lines = open_memstream(&text, &bytes);
  if (!lines) return 1;
  print_ranges(lines);
  int has_failed = ferror(lines) != 0;
  has_failed |= fclose(lines) != 0;
  has_failed |= bytes > 0 && write(file, text, bytes) != (ssize_t)bytes;
  free(text);
  return has_failed;
}

/* Follows an NVTX push, so that the GPU work that this thread launches next is put down to the
 * range. Returns the range's depth, as NVTX does. */
int push_range(const void* domain, const char* name) {
  if (depth < kDeepest) {
    const int is_measured = open_if_measured(name);
    const uint32_t range = name && *name ? enter(innermost(), name) : innermost();
    stack[depth] = (struct Open){domain, range, is_measured, ++pushes};
  }
  return depth++;
}

/* Follows an NVTX pop, and ends the measured stretch if that range began it. Returns the range's
 * depth, or -1 if none is open, as NVTX does. */
int pop_range(const void* domain) {
  if (depth > kDeepest) return --depth;
  /* Each domain has a stack of its own, so the range need not be on top of ours. */
  int level = depth - 1;
  while (level >= 0 && stack[level].domain != domain) --level;
  if (level < 0) return -1;
  open_windows -= stack[level].is_measured;
  --depth;
  memmove(stack + level, stack + level + 1, (depth - level) * sizeof *stack);
  return level;
}

uint64_t start_range(const char* name) {
  static _Atomic uint64_t started;
  /* The handle is odd if the range opened a window, so that nothing need be stored. */
  return 2 * ++started + open_if_measured(name);
}

void end_range(uint64_t handle) {
  const int has_opened_window = handle % 2;
  if (has_opened_window && open_windows) --open_windows;
}

static void hold(void) { pthread_mutex_lock(&lock); }
static void release(void) { pthread_mutex_unlock(&lock); }

/* A forked child may enter ranges, and has none of the threads that could have held the lock. */
__attribute__((constructor)) static void survive_forks(void) {
  pthread_atfork(hold, release, release);
}
