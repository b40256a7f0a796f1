/* The FNV-1a hash, by which the tracer knows names and sequences again. */
#pragma once
#include <stdint.h>

static const uint64_t kEmptyHash = 0xcbf29ce484222325u;

/* Mixes one more value into a hash. */
static inline uint64_t mix(uint64_t hash, uint64_t value) {
  return (hash ^ value) * 0x100000001b3u;
}

static inline uint64_t hash_of_text(const char* text) {
  uint64_t hash = kEmptyHash;
  for (const char* letter = text; *letter; ++letter) hash = mix(hash, *letter);
  return hash;
}
