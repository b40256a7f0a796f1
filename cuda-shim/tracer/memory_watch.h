/* Finds the most GPU memory that this process holds, by a reading after each call of the driver
 * that can make it grow. memory_ledger.h gives the format of the file that is written. */
#pragma once
#include "cupti_subset.h"

/* Until this is called, the other functions do nothing. */
void memory_start(int file);

/* Whether this function of the driver's must be passed to the next two. */
int memory_watches(const char* function);

/* To be called as a call of the driver begins. */
void memory_call_entered(const struct CallSite* site);

/* To be called as any call returns, the runtime's too. */
void memory_call_returned(int domain, const struct CallSite* site);

/* To be called for CUPTI's notices. A new context is read once the call that makes it returns. */
void memory_context_created(void* context);
void memory_context_ends(void* context);
void memory_code_loaded(void);

/* What this thread takes in the current context between these two is left out of the peak. */
void memory_begin_excluding(void);
void memory_end_excluding(void);

/* Leaves so many buffers of this size out of the peak, for each context that is made from now on.
 */
void memory_exclude_in_each_context(size_t buffers, size_t bytes);

/* Whether this thread is making calls for the tracer's own sake. */
int memory_is_own_work(void);

/* Brings the record up to date, for a server that will be killed and so never finishes. */
void memory_catch_up(void);

/* To be called now and then, so that the file shows how long a process lived that was killed. */
void memory_still_alive(void);

/* To be called as the process ends. */
void memory_finish(void);
