#define _GNU_SOURCE
#include "steps.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "cupti_library.h"
#include "hash.h"
#include "warm_up.h"

/* A pattern is this many launches in a row. That evens out the jitter of single launches, and is
 * mostly over within a millisecond, which is sooner than the host's speed changes. */
enum { kPatternLength = 16 };
/* A pattern that occurs less often than this is no part of a loop. */
enum { kFewestRepeats = 4 };
enum { kPatternSlots = 1 << 16, kMostProbes = 64 };

struct Launch {
  uint64_t name_hash, time_ns;
};

struct Pattern {
  uint64_t hash, count, quickest_ns;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The latest launches, each at the remainder of its number. */
static struct Launch latest[kPatternLength];
static uint64_t launch_count, digest_of_all;
static struct Pattern patterns[kPatternSlots];

/* Finds or adds the entry of a pattern. Returns NULL if there is no room. Runs with the same
 * launches then leave out the same patterns, so they can still be compared. */
static struct Pattern* entry_of(uint64_t hash) {
  for (uint64_t probe = 0; probe < kMostProbes; ++probe) {
    struct Pattern* pattern = &patterns[((hash >> 32) + probe) % kPatternSlots];
    if (pattern->count == 0) *pattern = (struct Pattern){.hash = hash, .quickest_ns = UINT64_MAX};
    if (pattern->hash == hash) return pattern;
  }
  return NULL;
}

/* Counts one occurrence of the pattern that the latest launches make, which ends at `now_ns`. */
static void count_latest_pattern(uint64_t now_ns) {
  uint64_t hash = kEmptyHash;
  for (uint64_t number = launch_count - kPatternLength; number < launch_count; ++number) {
    hash = mix(hash, latest[number % kPatternLength].name_hash);
  }
  struct Pattern* pattern = entry_of(hash);
  if (!pattern) return;
  const struct Launch first = latest[launch_count % kPatternLength];
  const uint64_t taken_ns = now_ns - first.time_ns;
  ++pattern->count;
  if (taken_ns < pattern->quickest_ns) pattern->quickest_ns = taken_ns;
}

void steps_note_work(const struct CallSite* site) {
  if (!tells_warm_up_from_steps()) return;
  const int is_kernel = strstr(site->function, "LaunchKernel") && site->symbol;
  struct Launch launch = {.name_hash = hash_of_text(is_kernel ? site->symbol : site->function)};

  pthread_mutex_lock(&lock);
  cupti.cuptiGetTimestamp(&launch.time_ns);
  if (launch_count >= kPatternLength) count_latest_pattern(launch.time_ns);
  latest[launch_count % kPatternLength] = launch;
  ++launch_count;
  digest_of_all = mix(digest_of_all, launch.name_hash);
  pthread_mutex_unlock(&lock);
}

void steps_write(int file) {
  /* A thread that a fatal signal has stopped may hold the lock for good. */
  if (pthread_mutex_trylock(&lock) != 0) return;
  uint64_t sum_ns = 0;
  for (size_t slot = 0; slot < kPatternSlots; ++slot) {
    const struct Pattern pattern = patterns[slot];
    if (pattern.count >= kFewestRepeats) sum_ns += pattern.count * pattern.quickest_ns;
  }
  /* The patterns overlap, so the time from one launch to the next lies in this many of them. */
  const uint64_t steps_ns = sum_ns / kPatternLength;
  if (steps_ns) dprintf(file, "steps\t%" PRIu64 "\t%" PRIu64 "\n", steps_ns, digest_of_all);
  pthread_mutex_unlock(&lock);
}
