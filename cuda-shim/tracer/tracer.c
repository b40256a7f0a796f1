/* Adds up a program's kernels, copies and runtime calls. The driver loads it into every process
 * that uses CUDA, through CUDA_INJECTION64_PATH.
 *
 * CUDA_COMPARE_CUPTI lists CUPTI libraries to try, a line each. Each process makes a folder in
 * CUDA_COMPARE_TRACE, and writes out each of CUPTI's buffers as it comes back. So memory does not
 * grow with the launches, and what was written outlives the process.
 *   lent     a byte for each buffer that CUPTI took
 *   busy     each buffer's work on the GPU, sorted, as `struct Interval`
 *   memory   the peaks of its GPU memory, as memory_ledger.h describes
 *   totals   lines with fields between tabs:
 *     kernel|copy|call COUNT NANOSECONDS GRID_X,Y,Z BLOCK_X,Y,Z SHARED_BYTES NAME
 *     within NANOSECONDS KERNEL OPERATOR
 *     range ENTRIES NANOSECONDS NAME OUTER_NAME...
 *     tuning NANOSECONDS                work that a library only timed, which no other line has
 *     steps NANOSECONDS DIGEST          a script's repeated steps, as steps.h describes
 *     aside NANOSECONDS                 a server's kernels outside its measured loads
 *     buffer INTERVALS LOST_RECORDS     after that buffer's totals
 *     limited                           only a part is measured, which no line above is in
 *     settled                           a server has written out all that was measured so far,
 *                                       and measures nothing until the next `limited`
 *     gpu ORDINAL UUID
 *     doubt conditional|fatal|loads     work that is not reported
 *     error TEXT                        for each CUPTI that could not be used
 *     tracing MACHINE                   once one could */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "capture.h"
#include "cupti_library.h"
#include "endings.h"
#include "hold.h"
#include "loads.h"
#include "memory_watch.h"
#include "placement.h"
#include "ranges.h"
#include "records.h"
#include "witness.h"

enum { kMostDriverFunctions = 4096 };

struct Cupti cupti;

static int totals_file = -1;

/* Writes the UUID of each GPU. Ranks number the GPUs in their own ways, so ordinals do not tell
 * which ones they share. */
static void name_gpus(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  int (*get_uuid)(uint64_t[2], int) = driver ? dlsym(driver, "cuDeviceGetUuid_v2") : NULL;
  uint64_t uuid[2];
  for (int ordinal = 0; get_uuid && get_uuid(uuid, ordinal) == 0; ++ordinal) {
    dprintf(totals_file, "gpu\t%d\t%" PRIx64 "-%" PRIx64 "\n", ordinal, uuid[0], uuid[1]);
  }
}

/* Notes a conditional node of a graph, if this CUPTI is too old to see the kernels inside one. The
 * trace may then lack work, and must not let the gate pass. */
static void meet_conditional(void) {
  uint32_t version = 0;
  cupti.cuptiGetVersion(&version);
  if (version < kFirstToSeeConditionals) dprintf(totals_file, "doubt\tconditional\n");
}

/* Passes on CUPTI's notice of loaded code, or of a context's start or end. A run that saves
 * launches is not measured, so its placement need not vary, and its memory is not read. */
static void on_resource(uint32_t kind, const void* event) {
  static pthread_once_t gpus_named = PTHREAD_ONCE_INIT;
  if (kind == kContextCreated) {
    hold_context_created();
    pthread_once(&gpus_named, name_gpus);
  }
  if (!event) return;
  if (is_capturing()) {
    if (kind == kModuleLoaded) capture_module(event);
    if (kind == kContextEnding) capture_context_ends(event);
    return;
  }
  void* context = ((const struct ContextEvent*)event)->context;
  if (kind == kModuleLoaded) {
    memory_code_loaded();
  } else if (kind == kContextEnding) {
    memory_context_ends(context);
  } else {
    memory_context_created(context);
    placement_note_context(context);
  }
}

/* Passes on the start of a CUDA call, and acts on the few calls that affect the trace. */
static void on_call_entered(int domain, uint32_t function, const struct CallSite* site) {
  records_call_entered(domain, site);
  if (strstr(site->function, "ConditionalHandle")) {
    meet_conditional();
  } else if (strstr(site->function, "ProfilerSt")) {
    set_profiling(strstr(site->function, "Start") != NULL);
  } else if (domain == kDomainRuntime && function == kFunctionDeviceReset) {
    /* It destroys the context, and with it any records that are still on the device. */
    cupti.cuptiActivityFlushAll(0);
  }
}

/* CUPTI's one callback, for everything that `watch_calls` asks for. It notes a fatal error of
 * CUPTI's in the trace, and passes on new contexts, loaded code, and the start and return of
 * calls. */
static void on_call(void* ours, int domain, uint32_t function, const struct CallSite* site) {
  (void)ours;
  if (domain == kDomainState) {
    dprintf(totals_file, "doubt\tfatal\n");
    return;
  }
  if (memory_is_own_work()) return;
  if (domain == kDomainResource) {
    on_resource(function, site);
    return;
  }
  if (domain == kDomainDriver && site->function && is_capturing()) capture_call(site);
  if (site->side != kCallEntered) {
    memory_call_returned(domain, site);
    placement_vary();
  } else if (site->function) {
    if (domain == kDomainDriver) {
      hold_before_context(site);
      memory_call_entered(site);
    }
    on_call_entered(domain, function, site);
  }
}

/* Asks to hear of every call of the runtime, but only of those calls of the driver that matter. */
static void watch_calls(void* subscriber) {
  cupti.cuptiEnableCallback(1, subscriber, kDomainResource, kContextCreated);
  cupti.cuptiEnableCallback(1, subscriber, kDomainResource, kModuleLoaded);
  cupti.cuptiEnableCallback(1, subscriber, kDomainResource, kContextEnding);
  cupti.cuptiEnableCallback(1, subscriber, kDomainState, kFatalError);
  cupti.cuptiEnableDomain(1, subscriber, kDomainRuntime);
  for (uint32_t function = 1; function < kMostDriverFunctions; ++function) {
    const char* name = NULL;
    if (cupti.cuptiGetCallbackName(kDomainDriver, function, &name) != 0 || !name) continue;
    if (gives_work(name) || strstr(name, "ProfilerSt") || strstr(name, "ConditionalHandle") ||
        strstr(name, "CtxCreate") || strstr(name, "PrimaryCtxRetain") || memory_watches(name) ||
        (is_capturing() && is_captured_call(name))) {
      cupti.cuptiEnableCallback(1, subscriber, kDomainDriver, function);
    }
  }
}

/* Reads one of CUPTI's settings into `value`, which stays as it is if this release lacks it. */
static void read_attribute(int attribute, void* value, size_t bytes) {
  cupti.cuptiActivityGetAttribute(attribute, &bytes, value);
}

/* CUPTI takes buffers for its time stamps while each context is made, where no reading can tell
 * them from the context. So its settings must say how much to leave out of the peak. */
static void exclude_buffers_of_cupti(void) {
  uint8_t are_on_host = 0;
  size_t count = 0, bytes = 0;
  read_attribute(kAttributeBuffersOnHost, &are_on_host, sizeof are_on_host);
  read_attribute(kAttributeFirstBuffers, &count, sizeof count);
  read_attribute(kAttributeBufferBytes, &bytes, sizeof bytes);
  if (!are_on_host) memory_exclude_in_each_context(count, bytes);
}

/* Starts tracing with this CUPTI library. Returns NULL, or else why it cannot be used. */
static const char* start(void* library) {
#define LOAD(function) \
  if (!(*(void**)& cupti.function = dlsym(library, #function))) return dlerror()
  LOAD(cuptiActivityRegisterCallbacks);
  LOAD(cuptiActivityEnable);
  LOAD(cuptiActivityGetNextRecord);
  LOAD(cuptiActivityGetNumDroppedRecords);
  LOAD(cuptiActivityFlushAll);
  LOAD(cuptiActivityGetAttribute);
  LOAD(cuptiGetCallbackName);
  LOAD(cuptiGetResultString);
  LOAD(cuptiSubscribe);
  LOAD(cuptiGetVersion);
  LOAD(cuptiGetTimestamp);
  LOAD(cuptiUnsubscribe);
  LOAD(cuptiEnableCallback);
  LOAD(cuptiEnableDomain);

  void* subscriber = NULL;
  int result = cupti.cuptiSubscribe(&subscriber, on_call, NULL);
  if (result == 0) result = cupti.cuptiActivityRegisterCallbacks(records_lend, records_take_back);
  if (result == 0) result = cupti.cuptiActivityEnable(kActivityConcurrentKernel);
  if (result != 0) {
    const char* text = "CUPTI refused";
    cupti.cuptiGetResultString(result, &text);
    if (subscriber) cupti.cuptiUnsubscribe(subscriber);
    int (*detach)(void) = dlsym(library, "cuptiFinalize");
    if (subscriber && detach) detach();
    return text;
  }
  exclude_buffers_of_cupti();
  watch_calls(subscriber);
  /* Kernels' times are worth having without these. */
  cupti.cuptiActivityEnable(kActivityCopy);
  cupti.cuptiActivityEnable(kActivityPeerCopy);
  cupti.cuptiActivityEnable(kActivityMemset);
  cupti.cuptiActivityEnable(kActivityRuntimeCall);
  return NULL;
}

/* Returns whether tracing has started with the CUPTI at `path`. If not, it writes why. */
static int try_cupti(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const char* error = library ? start(library) : dlerror();
  if (!error) return 1;
  dprintf(totals_file, "error\t%s\n", error);
  /* Or the loader would hand it out again for the next one of its soname. */
  if (library) dlclose(library);
  return 0;
}

/* Opens one of the trace's files for appending. Returns its descriptor, or -1. */
static int create(const char* folder, const char* name) {
  char* path;
  if (asprintf(&path, "%s/%s", folder, name) < 0) return -1;
  const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  free(path);
  return file;
}

/* Makes the files that this process writes its trace to. A program may have many processes, so each
 * has its own folder inside `parent`. Returns whether it can write. */
static int create_files(const char* parent) {
  char* folder;
  if (asprintf(&folder, "%s/XXXXXX", parent) < 0) return 0;
  if (mkdtemp(folder)) {
    totals_file = create(folder, "totals");
    records_start((struct TraceFiles){
        .lent = create(folder, "lent"),
        .busy = create(folder, "busy"),
        .totals = totals_file,
    });
    if (!is_capturing()) memory_start(create(folder, "memory"));
  }
  free(folder);
  return totals_file >= 0;
}

/* Starts tracing with the first CUPTI library that works, of those on the lines of `paths`, since
 * not every one suits this driver. Returns whether any does. */
static int try_each_cupti(const char* paths) {
  char* copy = strdup(paths);
  int is_tracing = 0;
  for (char* rest = copy; rest && !is_tracing;) is_tracing = try_cupti(strsep(&rest, "\n"));
  free(copy);
  return is_tracing;
}

/* Starts tracing this process's GPU work; the driver calls it as CUDA starts. It always succeeds,
 * since the program must run even if it cannot be traced. */
__attribute__((visibility("default"))) int InitializeInjection(void) {
  witness_start();
  const char* folder = getenv("CUDA_COMPARE_TRACE");
  const char* cupti_paths = getenv("CUDA_COMPARE_CUPTI");
  const int has_started = totals_file >= 0;
  if (has_started || !folder || !cupti_paths) return 1;
  if (create_files(folder) && try_each_cupti(cupti_paths)) {
    char machine[256] = "";
    gethostname(machine, sizeof machine - 1);
    dprintf(totals_file, "tracing\t%s\n", machine);
    records_notice_limit();
    if (is_serving() && !follow_loads(records_begin_load, records_settle_load)) {
      dprintf(totals_file, "doubt\tloads\n");
    }
    watch_for_the_end(records_flush, records_finish);
  }
  return 1;
}
