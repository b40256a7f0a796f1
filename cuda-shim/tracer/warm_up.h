/* Tells a script's warm-up from its steady work, where CUDA_COMPARE_WARM_UP is set. */
#pragma once
#include "cupti_subset.h"

/* Whether this process is a script's, and no server. A server has had a whole load to warm up. */
int tells_warm_up_from_steps(void);

/* Numbers the stretches between pauses for compiling, loading and tuning. It starts a new one if
 * this call ends such a pause. */
uint32_t stretch_of(int domain, const struct CallSite* site);

/* Whether this call shows that the work before it was only being timed, to choose a kernel. */
int ends_a_trial(const struct CallSite* site);
