/* Where in the program a call is made: in which NVTX range, and whether in the part that is
 * measured.
 *
 * CUDA_COMPARE_RANGE is a glob. Where it is not set, cudaProfilerStart and cudaProfilerStop choose
 * the part, and where it is empty, nothing does. */
#pragma once
#include <stdint.h>

struct Place {
  /* The thread's innermost range, or 0. */
  uint32_t range;
  /* Numbers the stretches of the run that are measured. 0 between them. */
  uint32_t window;
};

struct Place place_now(void);

/* Whether only what is called in a window counts. It can turn true, once. */
int is_limited(void);

void set_profiling(int is_on);

/* The innermost of PyTorch's operators that is or holds this range, or 0. */
uint32_t operator_of(uint32_t range);

/* Whether it is or lies in the range that marks Triton's autotuning. `sitecustomize.py` opens that.
 */
int is_tuning(uint32_t range);

const char* name_of_range(uint32_t range);

void charge_range(uint32_t range, uint64_t nanoseconds);

/* Writes a `range` line for each that was entered or charged since. Returns how many were lost. */
int write_ranges(int file);
