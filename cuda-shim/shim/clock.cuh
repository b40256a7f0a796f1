// The host's clocks, in nanoseconds.
#pragma once

#include <time.h>

#include <cstdint>

namespace cuda_compare {
namespace detail {

inline int64_t read_clock(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return int64_t(now.tv_sec) * 1000000000 + now.tv_nsec;
}

inline int64_t wall_ns() { return read_clock(CLOCK_MONOTONIC); }

// The whole process, because the driver waits on threads of its own.
inline int64_t cpu_ns() { return read_clock(CLOCK_PROCESS_CPUTIME_ID); }

}  // namespace detail
}  // namespace cuda_compare
