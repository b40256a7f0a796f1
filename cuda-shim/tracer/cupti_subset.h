/* The little of CUPTI's and NVTX's interfaces that the tracer uses, so that it builds with no
 * toolkit and runs with any release. Each record is the start of one that later releases have only
 * added to. A test checks every value and offset against real headers. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "driver_subset.h"

enum {
  kActivityCopy = 1,
  kActivityMemset = 2,
  kActivityRuntimeCall = 5,
  kActivityConcurrentKernel = 10,
  kActivityPeerCopy = 22,
  kDomainDriver = 1,
  kDomainRuntime = 2,
  kDomainResource = 3,
  kDomainState = 6,
  kFatalError = 1,
  kFirstToSeeConditionals = 26,
  kContextCreated = 1,
  kContextEnding = 2,
  kModuleLoaded = 6,
  kFunctionDeviceReset = 164,
  kCallEntered = 0,
  kFlushForced = 1,
  kErrorInvalidKind = 21,
  kCopyHostToDevice = 1,
  kCopyDeviceToHost = 2,
  kCopyDeviceToDevice = 8,
  kCopyPeerToPeer = 10,
  kAttributeBufferBytes = 0,
  kAttributeFirstBuffers = 6,
  kAttributeBuffersOnHost = 8,
};

struct KernelRecord {
  uint32_t kind, unused[3];
  uint64_t start, end, completed;
  uint32_t device, context, stream;
  int32_t grid[3], block[3], static_shared_bytes, dynamic_shared_bytes;
  uint32_t more_unused[2], call;
  int64_t grid_id;
  const char* name;
};

/* For a memset, `direction` is part of something else. A peer copy has its call in `peer_call`. */
struct TransferRecord {
  uint32_t kind;
  uint8_t direction, unused[3];
  uint64_t bytes, start, end;
  uint32_t device, context, stream, call, more_unused[3], peer_call;
};

struct CallRecord {
  uint32_t kind, function;
  uint64_t start, end;
  uint32_t process, thread, call;
};

struct CallSite {
  uint32_t side;
  const char* function;
  const void* parameters;
  const int* result;
  const char* symbol;
  const void *context, *unused[2];
  uint32_t call;
};

struct LoadedModule {
  uint32_t id;
  size_t bytes;
  const char* cubin;
};

struct ContextEvent {
  void* context;
};

struct ModuleEvent {
  const void* unused[2];
  const struct LoadedModule* module;
};

/* The parameters of cuLaunchKernel. Those of a cooperative launch end before `extra`. */
struct PlainLaunch {
  void* function;
  struct Dimensions size;
  void *stream, **arguments, **extra;
};

struct ConfiguredLaunch {
  const struct LaunchConfig* config;
  void *function, **arguments, **extra;
};

enum {
  kNvtxCallbacks = 1,
  kNvtxCore = 1,
  kNvtxStartEx = 4,
  kNvtxStartA = 5,
  kNvtxStartW = 6,
  kNvtxEnd = 7,
  kNvtxPushEx = 8,
  kNvtxPushA = 9,
  kNvtxPushW = 10,
  kNvtxPop = 11,
  kNvtxDomains = 5,
  kNvtxDomainStartEx = 2,
  kNvtxDomainEnd = 3,
  kNvtxDomainPushEx = 4,
  kNvtxDomainPop = 5,
  kNvtxRegisterA = 10,
  kNvtxRegisterW = 11,
  kNvtxDomainCreateA = 12,
  kNvtxDomainCreateW = 13,
  kNvtxMessageWide = 2,
};

struct NvtxCallbacks {
  size_t size;
  int (*functions_of)(int module, void**** functions, unsigned* count);
};

struct NvtxEvent {
  uint32_t unused[8];
  int32_t message_kind;
  const void* message;
};
