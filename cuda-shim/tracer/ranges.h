/* Where in the program a call is made: in which NVTX range, and whether in the part that is
 * measured.
 *
 * CUDA_COMPARE_RANGE is a glob. Where it is not set, cudaProfilerStart and cudaProfilerStop choose
 * the part, and where it is empty, nothing does. Of a server, only the loads are measured. */
#pragma once
#include <stdint.h>

/* Longer names are cut to this many bytes. */
enum { kLongestName = 512 };

struct Place {
  /* The thread's innermost range, or 0. */
  uint32_t range;
  /* Numbers the stretches of the run that are measured. 0 between them. */
  uint32_t window;
};

struct Place place_now(void);

/* Whether only what is called in a window counts. It can turn true, once. */
int is_limited(void);

/* As nvtxDomainRangePushEx and nvtxDomainRangePop. The default domain is NULL. */
int push_range(const void* domain, const char* name);
int pop_range(const void* domain);

/* As nvtxRangeStart and nvtxRangeEnd. Such a range may end in another thread, so it can limit what
 * is measured, but gets no row in a report. */
uint64_t start_range(const char* name);
void end_range(uint64_t handle);

/* To be called for cudaProfilerStart and cudaProfilerStop. */
void set_profiling(int is_on);

/* The innermost of PyTorch's operators that is or holds this range, or 0. */
uint32_t operator_of(uint32_t range);

/* Numbers this thread's calls of operators, and gives that of the innermost one, or 0. */
uint64_t present_operator_call(void);

/* Whether this range is, or lies in, the one that sitecustomize.py opens around Triton's
 * autotuning. */
int is_tuning(uint32_t range);

const char* name_of_range(uint32_t range);

/* The range that this one lies in, or 0. */
uint32_t range_around(uint32_t range);

/* Adds the time of some work on the GPU to the range that launched it. */
void charge_range(uint32_t range, uint64_t nanoseconds);

/* Writes a `range` line for each range that was entered or charged since the last call. Returns 1
 * if that failed, and else 0. */
int write_ranges(int file);
