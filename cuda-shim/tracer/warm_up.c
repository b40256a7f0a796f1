#include "warm_up.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "ranges.h"

enum { kSlots = 1 << 16, kMostProbes = 64 };

static atomic_uint stretch;

static int is_wanted(void) {
  static atomic_int known = -1;
  return known < 0 ? known = getenv("CUDA_COMPARE_WARM_UP") != NULL : known;
}

static int is_first_sight(const char* symbol) {
  static _Atomic(const char*) seen[kSlots];
  const size_t start = (uintptr_t)symbol * 0x9e3779b97f4a7c15u >> 48;
  for (size_t probe = 0; symbol && probe < kMostProbes; ++probe) {
    const char* there = NULL;
    if (atomic_compare_exchange_strong(&seen[(start + probe) % kSlots], &there, symbol)) return 1;
    if (there == symbol) break;
  }
  return 0;
}

int ends_a_trial(const struct CallSite* site) {
  if (!is_wanted() || !strstr(site->function, "EventElapsedTime")) return 0;
  /* A script's `record_function` and an extension's operator look like PyTorch's own, but what
   * they time is their real work. */
  static const char kOfPyTorch[] = "@aten::";
  const uint32_t in_operator = operator_of(place_now().range);
  return in_operator && strncmp(name_of_range(in_operator), kOfPyTorch, strlen(kOfPyTorch)) == 0;
}

uint32_t stretch_of(int domain, const struct CallSite* site) {
  if (!is_wanted()) return 0;
  const int is_kernel = domain == kDomainDriver && strstr(site->function, "LaunchKernel");
  /* An operator's first work may be a copy, or a kernel that another has launched before. */
  const int is_work =
      is_kernel || strstr(site->function, "Memcpy") || strstr(site->function, "Memset");
  const int is_new_operator =
      is_work && is_first_sight(name_of_range(operator_of(place_now().range)));
  return stretch += (is_kernel && is_first_sight(site->symbol)) || is_new_operator ||
                    strstr(site->function, "GraphInstantiate") || ends_a_trial(site) ||
                    is_tuning(place_now().range);
}
