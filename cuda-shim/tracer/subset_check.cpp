// Compiles only if cupti_subset.h agrees with the CUPTI and NVTX headers on the include path.
#include <cupti.h>
#include <nvml.h>
#include <nvtx3/nvToolsExt.h>

#include "cupti_subset.h"
#include "memory_driver.h"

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
SAME_VALUE(kActivityPeerCopy, CUPTI_ACTIVITY_KIND_MEMCPY2);
SAME_VALUE(kCopyPeerToPeer, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP);
SAME_VALUE(kDomainDriver, CUPTI_CB_DOMAIN_DRIVER_API);
SAME_VALUE(kDomainResource, CUPTI_CB_DOMAIN_RESOURCE);
SAME_VALUE(kDomainState, CUPTI_CB_DOMAIN_STATE);
SAME_VALUE(kFatalError, CUPTI_CBID_STATE_FATAL_ERROR);
static_assert((CUPTI_API_VERSION >= kFirstToSeeConditionals) == (CUDA_VERSION >= 12080), "12.8");
SAME_VALUE(kContextCreated, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
SAME_VALUE(kDomainRuntime, CUPTI_CB_DOMAIN_RUNTIME_API);
SAME_VALUE(kFunctionDeviceReset, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020);
SAME_VALUE(kCallEntered, CUPTI_API_ENTER);
SAME_VALUE(kFlushForced, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
SAME_VALUE(kAttributeBufferBytes, CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE);
SAME_VALUE(kAttributeFirstBuffers, CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE);
SAME_VALUE(kAttributeBuffersOnHost, CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED);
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
SAME_FIELD(KernelRecord, device, Kernel, deviceId);
SAME_FIELD(KernelRecord, call, Kernel, correlationId);
SAME_FIELD(KernelRecord, name, Kernel, name);

#define SAME_TRANSFER(Theirs, our_call)                 \
  SAME_FIELD(TransferRecord, start, Theirs, start);     \
  SAME_FIELD(TransferRecord, end, Theirs, end);         \
  SAME_FIELD(TransferRecord, device, Theirs, deviceId); \
  SAME_FIELD(TransferRecord, our_call, Theirs, correlationId)
SAME_TRANSFER(Copy, call);
SAME_TRANSFER(CUpti_ActivityMemset4, call);
SAME_TRANSFER(CUpti_ActivityMemcpyPtoP4, peer_call);
SAME_FIELD(TransferRecord, direction, Copy, copyKind);
SAME_FIELD(TransferRecord, direction, CUpti_ActivityMemcpyPtoP4, copyKind);

SAME_FIELD(CallRecord, call, CUpti_ActivityAPI, correlationId);
SAME_FIELD(CallRecord, function, CUpti_ActivityAPI, cbid);
SAME_FIELD(CallRecord, start, CUpti_ActivityAPI, start);
SAME_FIELD(CallRecord, end, CUpti_ActivityAPI, end);

SAME_FIELD(CallSite, side, CUpti_CallbackData, callbackSite);
SAME_FIELD(CallSite, function, CUpti_CallbackData, functionName);
SAME_FIELD(CallSite, context, CUpti_CallbackData, context);
SAME_FIELD(CallSite, call, CUpti_CallbackData, correlationId);

SAME_VALUE(kNvtxCallbacks, NVTX_ETID_CALLBACKS);
SAME_VALUE(kNvtxCore, NVTX_CB_MODULE_CORE);
SAME_VALUE(kNvtxDomains, NVTX_CB_MODULE_CORE2);
SAME_VALUE(kNvtxMessageWide, NVTX_MESSAGE_TYPE_UNICODE);
SAME_VALUE(kNvtxStartEx, NVTX_CBID_CORE_RangeStartEx);
SAME_VALUE(kNvtxStartA, NVTX_CBID_CORE_RangeStartA);
SAME_VALUE(kNvtxStartW, NVTX_CBID_CORE_RangeStartW);
SAME_VALUE(kNvtxEnd, NVTX_CBID_CORE_RangeEnd);
SAME_VALUE(kNvtxPushEx, NVTX_CBID_CORE_RangePushEx);
SAME_VALUE(kNvtxPushA, NVTX_CBID_CORE_RangePushA);
SAME_VALUE(kNvtxPushW, NVTX_CBID_CORE_RangePushW);
SAME_VALUE(kNvtxPop, NVTX_CBID_CORE_RangePop);
SAME_VALUE(kNvtxDomainStartEx, NVTX_CBID_CORE2_DomainRangeStartEx);
SAME_VALUE(kNvtxDomainEnd, NVTX_CBID_CORE2_DomainRangeEnd);
SAME_VALUE(kNvtxDomainPushEx, NVTX_CBID_CORE2_DomainRangePushEx);
SAME_VALUE(kNvtxDomainPop, NVTX_CBID_CORE2_DomainRangePop);
SAME_VALUE(kNvtxRegisterA, NVTX_CBID_CORE2_DomainRegisterStringA);
SAME_VALUE(kNvtxDomainCreateA, NVTX_CBID_CORE2_DomainCreateA);
SAME_VALUE(kNvtxRegisterW, NVTX_CBID_CORE2_DomainRegisterStringW);
SAME_VALUE(kNvtxDomainCreateW, NVTX_CBID_CORE2_DomainCreateW);
SAME_FIELD(NvtxCallbacks, functions_of, NvtxExportTableCallbacks, GetModuleFunctionTable);
SAME_FIELD(NvtxEvent, message_kind, nvtxEventAttributes_t, messageType);
SAME_FIELD(NvtxEvent, message, nvtxEventAttributes_t, message);

SAME_VALUE(kModuleLoaded, CUPTI_CBID_RESOURCE_MODULE_LOADED);
SAME_FIELD(CallSite, parameters, CUpti_CallbackData, functionParams);
SAME_FIELD(CallSite, result, CUpti_CallbackData, functionReturnValue);
SAME_FIELD(CallSite, symbol, CUpti_CallbackData, symbolName);
SAME_FIELD(ContextEvent, context, CUpti_ResourceData, context);
SAME_FIELD(ModuleEvent, module, CUpti_ResourceData, resourceDescriptor);
SAME_FIELD(LoadedModule, bytes, CUpti_ModuleResourceData, cubinSize);
SAME_FIELD(LoadedModule, cubin, CUpti_ModuleResourceData, pCubin);
SAME_FIELD(PlainLaunch, size.shared_bytes, cuLaunchKernel_params, sharedMemBytes);
SAME_FIELD(PlainLaunch, extra, cuLaunchKernel_params, extra);
SAME_FIELD(PlainLaunch, arguments, cuLaunchCooperativeKernel_params, kernelParams);
SAME_FIELD(ConfiguredLaunch, extra, cuLaunchKernelEx_params, extra);

SAME_VALUE(kAttributeCooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
SAME_VALUE(kAttributeCluster, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
#if CUDA_VERSION >= 12080
SAME_VALUE(kAttributeCarveout, CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
#endif
SAME_VALUE(kFunctionMostDynamicShared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME_VALUE(kFunctionCarveout, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
SAME_VALUE(kFunctionLargeClusters, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
SAME_VALUE(kExtraBuffer, CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT);
SAME_VALUE(kExtraSize, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT);
SAME_VALUE(kNodeKernel, CU_GRAPH_NODE_TYPE_KERNEL);
SAME_VALUE(kAllocationPinned, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME_VALUE(kLocationDevice, CU_MEM_LOCATION_TYPE_DEVICE);
SAME_VALUE(kReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
SAME_VALUE(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
SAME_VALUE(sizeof(KernelNode), sizeof(CUDA_KERNEL_NODE_PARAMS));
SAME_VALUE(sizeof(AllocationKind), sizeof(CUmemAllocationProp));
SAME_FIELD(LaunchAttribute, value, CUlaunchAttribute, value);
SAME_FIELD(LaunchConfig, stream, CUlaunchConfig, hStream);
SAME_FIELD(LaunchConfig, attribute_count, CUlaunchConfig, numAttrs);
SAME_FIELD(KernelNode, kernel, CUDA_KERNEL_NODE_PARAMS, kern);
SAME_FIELD(AllocationKind, device, CUmemAllocationProp, location.id);
SAME_FIELD(Access, flags, CUmemAccessDesc, flags);
SAME_VALUE(kNodeGraph, CU_GRAPH_NODE_TYPE_GRAPH);
SAME_VALUE(kJitOptimisationLevel, CU_JIT_OPTIMIZATION_LEVEL);
SAME_VALUE(kContextEnding, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
SAME_FIELD(HostNode, argument, CUDA_HOST_NODE_PARAMS, userData);

SAME_VALUE(kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME_VALUE(kLimitStackSize, CU_LIMIT_STACK_SIZE);
SAME_VALUE(sizeof(GpuProcess), sizeof(nvmlProcessInfo_v2_t));
SAME_FIELD(GpuProcess, id, nvmlProcessInfo_v2_t, pid);
SAME_FIELD(GpuProcess, bytes, nvmlProcessInfo_v2_t, usedGpuMemory);

// check.c and memory_watch.c read the parameters of these calls as words, by their position.
#define IS_WORD(position, Theirs, field) \
  static_assert(offsetof(Theirs, field) == 8 * position && sizeof(Theirs::field) == 8, #Theirs)
IS_WORD(1, cuMemAlloc_v2_params, bytesize);
IS_WORD(1, cuMemAllocAsync_params, bytesize);
IS_WORD(1, cuMemAllocFromPoolAsync_params, bytesize);
IS_WORD(1, cuMemAllocManaged_params, bytesize);
IS_WORD(1, cuMemCreate_params, size);
IS_WORD(2, cuMemCreate_params, prop);
IS_WORD(1, cuMemHostAlloc_params, bytesize);
IS_WORD(1, cuMemHostRegister_v2_params, bytesize);
IS_WORD(1, cuMemSetAccess_params, size);
IS_WORD(1, cuMemUnmap_params, size);
IS_WORD(1, cuMemAllocPitch_v2_params, pPitch);
IS_WORD(3, cuMemAllocPitch_v2_params, Height);
IS_WORD(1, cuMemcpyDtoH_v2_params, srcDevice);
IS_WORD(2, cuMemcpyAsync_params, ByteCount);
IS_WORD(0, cuGraphLaunch_params, hGraph);
