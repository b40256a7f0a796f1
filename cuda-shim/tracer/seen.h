/* Tells the first time that something is met from all later times, with no lock. */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

enum { kSeenSlots = 1 << 16 };

/* A set of keys. One that is all zeros is empty. */
struct Seen {
  _Atomic uintptr_t slots[kSeenSlots];
};

/* Adds `key` to the set, and returns whether it is new there. Zero is never new, and nor is any key
 * once the set is full. */
int is_first_sight(struct Seen* seen, uintptr_t key);
