/* Adds up CUPTI's records of kernels, copies and calls, and writes them to the files that tracer.c
 * describes. */
#pragma once
#include "cupti_subset.h"

/* The descriptors of one process's files. */
struct TraceFiles {
  int lent, busy, totals;
};

/* To be called before any of the functions below. */
void records_start(struct TraceFiles files);

/* Whether the CUDA function of this name gives the GPU work. */
int gives_work(const char* function);

/* To be called as each call of the runtime or the driver begins. */
void records_call_entered(int domain, const struct CallSite* site);

/* CUPTI calls these to get an empty buffer, and to hand over a full one. */
void records_lend(uint8_t** buffer, size_t* size, size_t* most_records);
void records_take_back(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t filled);

void records_notice_limit(void);
void records_flush(void);
void records_finish(void);

/* To be called before and after each of a server's measured loads. */
void records_begin_load(void);
void records_settle_load(void);
