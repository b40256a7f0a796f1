/* Lets cuda-compare save launches, if CUDA_COMPARE_CAPTURE names its socket. */
#pragma once
#include "cupti_subset.h"

int is_capturing(void);

/* Whether it must see the calls of this function of the driver's. */
int is_captured_call(const char* function);

void capture_call(const struct CallSite* site);

void capture_module(const struct ModuleEvent* event);
