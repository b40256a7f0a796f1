/* Holds a run just before it creates its first context, so that several can start up side by side
 * and then use the GPU in turn.
 *
 * CUDA_COMPARE_HOLD names a folder with these files:
 *   arrivals   a line from each process that creates a context:
 *                ready       it is about to
 *                unwatched   it is about to, but writes.c is not loaded into it
 *                late        it has done so, with no call at which it could be held
 *   lifeline   a named pipe that cuda-compare keeps open, and never writes to
 *   released   made by cuda-compare once the run may go on, with the path that is to be its PWD
 *
 * The first process to arrive stops its whole process group, so that no thread or worker gets ahead
 * while it waits. cuda-compare continues the group. A run that finds `released` at once is only
 * being observed, and is not stopped. */
#pragma once
#include "cupti_subset.h"

/* Call this as a call of the driver begins. If it is the one that creates this process's first
 * context, it returns only once the run has been released. */
void hold_before_context(const struct CallSite* site);

/* Call this once a context has been created. */
void hold_context_created(void);

/* Whether the call with this number began before the run was released. Its time then includes the
 * wait, or was taken while other runs were starting. */
int began_before_release(uint32_t call);
