// Compiles only if cupti_subset.h agrees with the CUPTI headers on the include path.
#include <cupti.h>

#include "cupti_subset.h"

#if CUDA_VERSION >= 13000
using Kernel = CUpti_ActivityKernel10;
#else
using Kernel = CUpti_ActivityKernel9;
#endif
#if CUDA_VERSION >= 12080
using Copy = CUpti_ActivityMemcpy6;
#else
using Copy = CUpti_ActivityMemcpy5;
#endif

#define SAME_VALUE(ours, theirs) static_assert(int(ours) == int(theirs), #ours)
#define SAME_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                    sizeof(Ours::ours) == sizeof(Theirs::theirs),   \
                #Ours "::" #ours)

SAME_VALUE(kActivityCopy, CUPTI_ACTIVITY_KIND_MEMCPY);
SAME_VALUE(kActivityMemset, CUPTI_ACTIVITY_KIND_MEMSET);
SAME_VALUE(kActivityRuntimeCall, CUPTI_ACTIVITY_KIND_RUNTIME);
SAME_VALUE(kActivityConcurrentKernel, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
SAME_VALUE(kDomainRuntime, CUPTI_CB_DOMAIN_RUNTIME_API);
SAME_VALUE(kFunctionDeviceReset, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020);
SAME_VALUE(kCallEntered, CUPTI_API_ENTER);
SAME_VALUE(kFlushForced, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
SAME_VALUE(kErrorInvalidKind, CUPTI_ERROR_INVALID_KIND);
SAME_VALUE(kCopyHostToDevice, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD);
SAME_VALUE(kCopyDeviceToHost, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH);
SAME_VALUE(kCopyDeviceToDevice, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD);

SAME_FIELD(KernelRecord, kind, Kernel, kind);
SAME_FIELD(KernelRecord, start, Kernel, start);
SAME_FIELD(KernelRecord, end, Kernel, end);
SAME_FIELD(KernelRecord, grid[0], Kernel, gridX);
SAME_FIELD(KernelRecord, grid[1], Kernel, gridY);
SAME_FIELD(KernelRecord, grid[2], Kernel, gridZ);
SAME_FIELD(KernelRecord, block[0], Kernel, blockX);
SAME_FIELD(KernelRecord, block[1], Kernel, blockY);
SAME_FIELD(KernelRecord, block[2], Kernel, blockZ);
SAME_FIELD(KernelRecord, dynamic_shared_bytes, Kernel, dynamicSharedMemory);
SAME_FIELD(KernelRecord, name, Kernel, name);

SAME_FIELD(TransferRecord, direction, Copy, copyKind);
SAME_FIELD(TransferRecord, start, Copy, start);
SAME_FIELD(TransferRecord, end, Copy, end);
SAME_FIELD(TransferRecord, start, CUpti_ActivityMemset4, start);
SAME_FIELD(TransferRecord, end, CUpti_ActivityMemset4, end);

SAME_FIELD(CallRecord, function, CUpti_ActivityAPI, cbid);
SAME_FIELD(CallRecord, start, CUpti_ActivityAPI, start);
SAME_FIELD(CallRecord, end, CUpti_ActivityAPI, end);

SAME_FIELD(CallSite, side, CUpti_CallbackData, callbackSite);
