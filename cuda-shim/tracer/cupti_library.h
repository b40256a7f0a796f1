/* The functions of the CUPTI library that the tracer has loaded. */
#pragma once
#include "cupti_subset.h"

typedef void Lend(uint8_t** buffer, size_t* size, size_t* most_records);
typedef void TakeBack(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t filled);
typedef void OnCall(void* ours, int domain, uint32_t function, const struct CallSite* call);

struct Cupti {
  int (*cuptiActivityRegisterCallbacks)(Lend*, TakeBack*);
  int (*cuptiActivityEnable)(int kind);
  int (*cuptiActivityGetNextRecord)(uint8_t* buffer, size_t filled, uint32_t** record);
  int (*cuptiActivityGetNumDroppedRecords)(void* context, uint32_t stream, size_t* dropped);
  int (*cuptiActivityFlushAll)(uint32_t flags);
  int (*cuptiActivityGetAttribute)(int attribute, size_t* bytes, void* value);
  int (*cuptiGetCallbackName)(int domain, uint32_t function, const char** name);
  int (*cuptiGetResultString)(int result, const char** text);
  int (*cuptiSubscribe)(void** subscriber, OnCall*, void* ours);
  int (*cuptiEnableCallback)(uint32_t enable, void* subscriber, int domain, uint32_t function);
  int (*cuptiEnableDomain)(uint32_t enable, void* subscriber, int domain);
  int (*cuptiGetVersion)(uint32_t* version);
  int (*cuptiGetTimestamp)(uint64_t* nanoseconds);
  int (*cuptiUnsubscribe)(void* subscriber);
};

extern struct Cupti cupti;
