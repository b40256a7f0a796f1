/* The time before a first use is left out of a script's `span`. So nothing may count as a first use
 * once in every step, or a slowdown of the steps would be left out with it. That is why an operator
 * is known by its name alone: batches of varying length give it new sizes in every step. */
#include "warm_up.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "hash.h"
#include "loads.h"
#include "ranges.h"
#include "seen.h"

/* Compilers such as XLA give one name to kernels of several modules, each of which has a first use.
 * More kernels of one name than this are taken to be compiled again for each step. */
enum { kMostKernelsOfOneName = 2 };
/* An operator that loads code more often than this in one call is taken to hold the steps, as a
 * script's `record_function` may. */
enum { kMostLoadsOfOneOperator = 8 };

static atomic_uint stretch;

/* Whether this process is a script's, whose warm-up is to be told from its steady work. */
static int is_wanted(void) {
  static atomic_int answer = -1;
  if (answer < 0) answer = getenv("CUDA_COMPARE_WARM_UP") != NULL;
  return answer;
}

int tells_warm_up_from_steps(void) { return is_wanted() && !is_serving(); }

/* Notes that `key` has been met again, and returns whether it has been so at most `most` times. */
static int is_among_first(struct Seen* seen, uint64_t key, int most) {
  for (int number = 0; number < most; ++number) {
    if (is_first_sight(seen, mix(key, number))) return 1;
  }
  return 0;
}

/* Whether this is the first launch of a kernel, which may follow a pause for compiling or loading.
 * Each loaded kernel has its name at an address of its own. */
static int is_new_kernel(const char* name) {
  static struct Seen addresses, namesakes;
  return is_first_sight(&addresses, (uintptr_t)name) &&
         is_among_first(&namesakes, hash_of_text(name), kMostKernelsOfOneName);
}

/* The hash of the name of an operator's range, which is "@NAME@[SIZES]". Digits are ignored, since
 * a script may number its steps, as in `record_function("step_7")`. */
static uint64_t hash_of_operator(uint32_t range) {
  uint64_t hash = kEmptyHash;
  for (const char* letter = name_of_range(range) + 1; *letter && *letter != '@'; ++letter) {
    if (!isdigit((unsigned char)*letter)) hash = mix(hash, *letter);
  }
  return hash;
}

/* The number of this thread's latest call of an operator that was the first of its name. */
static __thread uint64_t first_call;

/* Whether this thread's present operator is being used for the first time. It says so only once. */
static int is_in_new_operator(void) {
  static struct Seen ranges, names;
  const uint32_t range = operator_of(place_now().range);
  const int is_new =
      is_first_sight(&ranges, range) && is_first_sight(&names, hash_of_operator(range));
  if (is_new) first_call = present_operator_call();
  return is_new;
}

/* Whether this call loads code within the first call of an operator. cuDNN compiles and loads a
 * kernel after the operator's first work, and then clears memory before it launches that kernel. */
static int is_first_load_of_operator(const struct CallSite* site) {
  static struct Seen loads;
  if (!strstr(site->function, "ModuleLoad") && !strstr(site->function, "LibraryLoad")) return 0;
  if (!first_call || first_call != present_operator_call()) return 0;
  const uint64_t name_hash = hash_of_operator(operator_of(place_now().range));
  return is_among_first(&loads, name_hash, kMostLoadsOfOneOperator);
}

/* Whether this call instantiates the process's first graph. A library whose cache of graphs misses
 * instantiates one in every step. */
static int is_first_graph(const struct CallSite* site) {
  static atomic_int has_graph;
  return strstr(site->function, "GraphInstantiate") && !atomic_exchange(&has_graph, 1);
}

/* Whether this call shows that the work before it was an autotuner's trial, which is left out of a
 * script's times: one of PyTorch's own operators reads an event's time. */
int ends_a_trial(const struct CallSite* site) {
  if (!is_wanted() || !strstr(site->function, "EventElapsedTime")) return 0;
  /* A script's `record_function` and an extension's operator look like PyTorch's own, but what
   * they time is their real work. */
  static const char kOfPyTorch[] = "@aten::";
  const uint32_t in_operator = operator_of(place_now().range);
  return in_operator && strncmp(name_of_range(in_operator), kOfPyTorch, strlen(kOfPyTorch)) == 0;
}

/* Numbers the stretches of a script's run between its pauses for compiling, loading and tuning, and
 * starts a new one if this call ends such a pause. Idle time counts only within a stretch, so
 * warm-up is not taken for a slowdown. */
uint32_t stretch_of(int domain, const struct CallSite* site) {
  if (!tells_warm_up_from_steps()) return 0;
  const int is_kernel = domain == kDomainDriver && strstr(site->function, "LaunchKernel");
  /* An operator's first work may be a copy, or a kernel that another has launched before. */
  const int is_work =
      is_kernel || strstr(site->function, "Memcpy") || strstr(site->function, "Memset");
  const int is_new_operator = is_work && is_in_new_operator();
  const int follows_pause = (is_kernel && is_new_kernel(site->symbol)) || is_new_operator ||
                            is_first_load_of_operator(site) || is_first_graph(site) ||
                            ends_a_trial(site) || is_tuning(place_now().range);
  return stretch += follows_pause;
}
