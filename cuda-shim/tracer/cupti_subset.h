/* The little of CUPTI's interface that the tracer uses, so that it builds with no toolkit and runs
 * with any release. Each record is the start of one that later releases have only added to.
 * A test checks every value and offset against real headers. */
#include <stddef.h>
#include <stdint.h>

enum {
  kActivityCopy = 1,
  kActivityMemset = 2,
  kActivityRuntimeCall = 5,
  kActivityConcurrentKernel = 10,
  kDomainRuntime = 2,
  kFunctionDeviceReset = 164,
  kCallEntered = 0,
  kFlushForced = 1,
  kErrorInvalidKind = 21,
  kCopyHostToDevice = 1,
  kCopyDeviceToHost = 2,
  kCopyDeviceToDevice = 8,
};

struct KernelRecord {
  uint32_t kind, unused[3];
  uint64_t start, end, completed;
  uint32_t device, context, stream;
  int32_t grid[3], block[3], static_shared_bytes, dynamic_shared_bytes;
  uint32_t more_unused[3];
  int64_t grid_id;
  const char* name;
};

/* For a memset, `direction` is part of something else. */
struct TransferRecord {
  uint32_t kind;
  uint8_t direction, unused[3];
  uint64_t bytes, start, end;
};

struct CallRecord {
  uint32_t kind, function;
  uint64_t start, end;
};

struct CallSite {
  uint32_t side;
};
