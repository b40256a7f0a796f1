#include "seen.h"

#include <stddef.h>

enum { kMostProbes = 64 };

/* The slot in which a key lies, if this many others have taken those before it. */
static _Atomic uintptr_t* slot_of(struct Seen* seen, uintptr_t key, size_t probe) {
  const size_t hash = key * 0x9e3779b97f4a7c15u >> 48;
  return &seen->slots[(hash + probe) % kSeenSlots];
}

int is_first_sight(struct Seen* seen, uintptr_t key) {
  if (!key) return 0;
  for (size_t probe = 0; probe < kMostProbes; ++probe) {
    uintptr_t occupant = 0;
    if (atomic_compare_exchange_strong(slot_of(seen, key, probe), &occupant, key)) return 1;
    if (occupant == key) break;
  }
  return 0;
}
