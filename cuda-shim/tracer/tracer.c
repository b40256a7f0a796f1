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
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "capture.h"
#include "cupti_subset.h"
#include "endings.h"
#include "hold.h"
#include "loads.h"
#include "memory_watch.h"
#include "placement.h"
#include "ranges.h"
#include "warm_up.h"
#include "witness.h"

enum { kBufferBytes = 4 << 20, kMostIntervals = kBufferBytes / sizeof(struct TransferRecord) };
/* How long work that is still running at the end is waited for. */
enum { kDrainTries = 200, kDrainTriesAfterLoad = 1000, kDrainPauseUs = 10000 };
enum { kRememberedCalls = 1 << 18, kMostDriverFunctions = 4096, kLongestTrial = 4096 };

typedef void Lend(uint8_t** buffer, size_t* size, size_t* most_records);
typedef void TakeBack(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t filled);
typedef void OnCall(void* ours, int domain, uint32_t function, const struct CallSite* call);

static struct {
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
  int (*cuptiUnsubscribe)(void* subscriber);
} cupti;

struct Shape {
  int32_t grid[3], block[3], shared_bytes;
};

/* The sum of all work of one name and shape in a buffer. */
struct Total {
  const char *kind, *name;
  struct Shape shape;
  uint64_t count, nanoseconds;
  /* Set for the share of a kernel that one of PyTorch's operators launched: that operator's range.
   */
  uint32_t in_operator;
};

/* Set in `device` for a copy or a memset. */
static const uint32_t kCopyFlag = 1u << 31;

/* One piece of work on the GPU. Idle time counts only between pieces that have the same `window`.
 */
struct Interval {
  uint64_t start, end;
  uint32_t device, window;
};

/* What was known when a call was made. CUPTI's records come later, and bear only its number. */
struct Call {
  uint32_t number;
  struct Place place;
  /* Which stretch between a script's pauses it was made in. */
  uint32_t stretch;
  /* Whether a library made it only to time a candidate kernel. */
  uint32_t is_trial;
};

/* The latest calls, by number. Those that give the GPU work are kept apart too, so that polling
 * does not crowd them out. */
static struct Call calls[kRememberedCalls], calls_with_work[kRememberedCalls];

/* What the buffer in hand holds. Names point into CUPTI's memory. */
static pthread_mutex_t buffer_lock = PTHREAD_MUTEX_INITIALIZER;
static void* totals;
static struct Interval intervals[kMostIntervals];
static size_t interval_count, lost;
static uint64_t tuning_nanoseconds, aside_nanoseconds;
static int limited;

static atomic_int buffers_out;
static int lent_file = -1, busy_file = -1, totals_file = -1;

/* Orders the tree of totals, so that work of one name, PyTorch operator and launch shape adds
 * up. */
static int by_name_and_shape(const void* one, const void* other) {
  const struct Total *left = one, *right = other;
  const int by_name = left->name == right->name ? 0 : strcmp(left->name, right->name);
  if (by_name != 0) return by_name;
  if (left->in_operator != right->in_operator)
    return left->in_operator < right->in_operator ? -1 : 1;
  return memcmp(&left->shape, &right->shape, sizeof left->shape);
}

static int by_start(const void* one, const void* other) {
  const struct Interval *left = one, *right = other;
  return (left->start > right->start) - (left->start < right->start);
}

/* Adds one piece of work to the total that `key` names. Returns 0 if it could not be counted. Only
 * totals are written out, so that a trace stays small however many launches there are. */
static int add_to_total(struct Total key, uint64_t start, uint64_t end) {
  /* Work still running at the end has no times, and nor has any that CUPTI failed to time. */
  if (!key.name || !start || end < start) return 0;
  struct Total** found = tfind(&key, &totals, by_name_and_shape);
  if (!found) {
    struct Total* fresh = malloc(sizeof *fresh);
    if (!fresh) return 0;
    *fresh = key;
    found = tsearch(fresh, &totals, by_name_and_shape);
    if (!found) return 0;
  }
  ++(*found)->count;
  (*found)->nanoseconds += end - start;
  return 1;
}

/* Counts a kernel or a copy in its total and its NVTX range, and keeps its interval, from which
 * busy and idle time are worked out. The call that started it, found by number, tells whether to
 * leave it out, as outside the measured part or as an autotuner's trial. Returns 0 if it is
 * lost. */
static int add_gpu_work(struct Total key, struct Interval work, uint32_t call_number) {
  const struct Call remembered = calls_with_work[call_number % kRememberedCalls];
  const struct Call call = remembered.number == call_number ? remembered : (struct Call){0};
  if (limited && !call.place.window) {
    /* A server's warm-up shows how much work a load takes when no cache answers it. */
    if (is_serving() && !call.is_trial && work.end > work.start && !strcmp(key.kind, "kernel")) {
      aside_nanoseconds += work.end - work.start;
    }
    /* If a later call has taken the slot, nobody knows whether this work was to be measured. */
    const int is_overwritten = remembered.number > call_number;
    return !is_overwritten;
  }
  if (call.is_trial) {
    if (work.end > work.start) tuning_nanoseconds += work.end - work.start;
    return 1;
  }
  if (interval_count == kMostIntervals || !add_to_total(key, work.start, work.end)) return 0;
  charge_range(call.place.range, work.end - work.start);
  const uint32_t in_operator = operator_of(call.place.range);
  if (in_operator) {
    const struct Total within = {.kind = "within", .name = key.name, .in_operator = in_operator};
    add_to_total(within, work.start, work.end);
  }
  work.window = (limited ? call.place.window : 0) + call.stretch;
  intervals[interval_count++] = work;
  return 1;
}

/* The name under which a copy or a memset is added up, and shown in a report. */
static const char* transfer_name(const struct TransferRecord* transfer) {
  if (transfer->kind == kActivityMemset) return "memset";
  switch (transfer->direction) {
    case kCopyHostToDevice:
      return "host to device";
    case kCopyDeviceToHost:
      return "device to host";
    case kCopyDeviceToDevice:
      return "device to device";
    case kCopyPeerToPeer:
      return "peer to peer";
    default:
      return "other";
  }
}

/* Adds CUPTI's record of a kernel to the trace. Each launch shape has a total of its own, so that
 * another mix of shapes is not taken for a slowdown. */
static void count_kernel(const struct KernelRecord* kernel) {
  struct Total key = {.kind = "kernel", .name = kernel->name};
  memcpy(key.shape.grid, kernel->grid, sizeof kernel->grid);
  memcpy(key.shape.block, kernel->block, sizeof kernel->block);
  key.shape.shared_bytes = kernel->dynamic_shared_bytes;
  const struct Interval work = {kernel->start, kernel->end, kernel->device};
  if (!add_gpu_work(key, work, kernel->call)) ++lost;
}

/* Adds CUPTI's record of a copy or a memset to the trace, flagged so that it is not taken for a
 * kernel. */
static void count_transfer(const struct TransferRecord* transfer) {
  const struct Total key = {.kind = "copy", .name = transfer_name(transfer)};
  const struct Interval work = {transfer->start, transfer->end, transfer->device | kCopyFlag};
  const uint32_t call = transfer->kind == kActivityPeerCopy ? transfer->peer_call : transfer->call;
  if (!add_gpu_work(key, work, call)) ++lost;
}

/* Adds the host's time in one runtime call to that function's total, unless only a part of the run
 * is measured and the call lies outside it. A held run's calls count from its release. */
static void count_runtime_call(const struct CallRecord* record) {
  if (began_before_release(record->call)) return;
  const struct Call call = calls[record->call % kRememberedCalls];
  if (limited && (call.number != record->call || !call.place.window)) return;
  const char* name = NULL;
  cupti.cuptiGetCallbackName(kDomainRuntime, record->function, &name);
  add_to_total((struct Total){.kind = "call", .name = name}, record->start, record->end);
}

/* Counts one of CUPTI's records. Each starts with its kind. */
static void count_record(const uint32_t* record) {
  switch (*record) {
    case kActivityConcurrentKernel:
      count_kernel((const void*)record);
      break;
    case kActivityCopy:
    case kActivityMemset:
    case kActivityPeerCopy:
      count_transfer((const void*)record);
      break;
    case kActivityRuntimeCall:
      count_runtime_call((const void*)record);
      break;
  }
}

/* Gives CUPTI an empty buffer. Each is noted on disk, so that one that never comes back is missed.
 */
static void lend(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = write(lent_file, ".", 1) == 1 ? malloc(kBufferBytes) : NULL;
  *size = *buffer ? kBufferBytes : 0;
  *most_records = 0;
  if (*buffer) ++buffers_out;
}

/* Writes one total as a line of the trace that cuda-compare reads. `twalk` calls it up to three
 * times for a node of the tree, and only one of those counts. */
static void write_total(const void* node, VISIT visit, int depth) {
  (void)depth;
  const struct Total* total = *(const struct Total* const*)node;
  const int32_t *grid = total->shape.grid, *block = total->shape.block;
  if (visit != postorder && visit != leaf) return;
  if (total->in_operator) {
    lost += dprintf(totals_file, "within\t%" PRIu64 "\t%s\t%s\n", total->nanoseconds, total->name,
                    name_of_range(total->in_operator)) < 0;
    return;
  }
  lost += dprintf(totals_file, "%s\t%" PRIu64 "\t%" PRIu64 "\t%d,%d,%d\t%d,%d,%d\t%d\t%s\n",
                  total->kind, total->count, total->nanoseconds, grid[0], grid[1], grid[2],
                  block[0], block[1], block[2], total->shape.shared_bytes, total->name) < 0;
}

/* Writes the line "limited", once it turns out that only a part of the run is measured. */
static void notice_limit(void) {
  if (limited || !is_limited()) return;
  limited = 1;
  dprintf(totals_file, "limited\n");
}

/* Adds up a buffer that CUPTI has filled, and writes out its totals and intervals. CUPTI calls
 * this. The last line says how many records were lost, so that cuda-compare does not take a trace
 * with gaps for a whole one. */
static void take_back(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t filled) {
  (void)size;
  size_t dropped = 0;
  cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
  pthread_mutex_lock(&buffer_lock);
  totals = NULL;
  interval_count = 0;
  lost = dropped;
  tuning_nanoseconds = 0;
  aside_nanoseconds = 0;
  notice_limit();
  int result;
  uint32_t* record = NULL;
  while ((result = cupti.cuptiActivityGetNextRecord(buffer, filled, &record)) == 0) {
    count_record(record);
  }
  lost += result == kErrorInvalidKind;

  qsort(intervals, interval_count, sizeof *intervals, by_start);
  const ssize_t bytes = interval_count * sizeof *intervals;
  lost += write(busy_file, intervals, bytes) != bytes;
  twalk(totals, write_total);
  tdestroy(totals, free);
  lost += write_ranges(totals_file);
  if (tuning_nanoseconds) dprintf(totals_file, "tuning\t%" PRIu64 "\n", tuning_nanoseconds);
  if (aside_nanoseconds) dprintf(totals_file, "aside\t%" PRIu64 "\n", aside_nanoseconds);
  dprintf(totals_file, "buffer\t%zu\t%zu\n", interval_count, lost);
  pthread_mutex_unlock(&buffer_lock);
  free(buffer);
  --buffers_out;
}

/* Takes only the buffers whose work has ended. */
static void flush(void) {
  if (buffers_out) cupti.cuptiActivityFlushAll(0);
}

/* Takes the buffers as their work ends, until none is left or the tries are spent. */
static void drain(int most_tries) {
  flush();
  for (int tries = 0; buffers_out && tries < most_tries; ++tries) {
    usleep(kDrainPauseUs);
    flush();
  }
}

/* Notes in the trace that a server's measured load begins. */
static void begin_load(void) {
  pthread_mutex_lock(&buffer_lock);
  dprintf(totals_file, "limited\n");
  pthread_mutex_unlock(&buffer_lock);
}

/* Completes a server's trace while it is still running, so that nothing depends on how it is
 * stopped. Work that has not ended even after the wait has no times, and so counts as lost. */
static void settle_load(void) {
  drain(kDrainTriesAfterLoad);
  if (buffers_out) cupti.cuptiActivityFlushAll(kFlushForced);
  pthread_mutex_lock(&buffer_lock);
  if (write_ranges(totals_file) == 0) dprintf(totals_file, "settled\n");
  pthread_mutex_unlock(&buffer_lock);
  memory_catch_up();
}

/* Completes the trace as the process ends. It waits a while for the work that is still running, and
 * then takes back every buffer that CUPTI holds. */
static void finish(void) {
  drain(kDrainTries);
  cupti.cuptiActivityFlushAll(kFlushForced);
  pthread_mutex_lock(&buffer_lock);
  notice_limit();
  write_ranges(totals_file);
  pthread_mutex_unlock(&buffer_lock);
  memory_finish();
}

/* Writes the UUID of each GPU. Ranks number the GPUs in their own ways, so ordinals do not tell
 * which ones they share. */
static void name_gpus(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  int (*get_uuid)(uint64_t[2], int) = driver ? dlsym(driver, "cuDeviceGetUuid_v2") : NULL;
  uint64_t uuid[2];
  pthread_mutex_lock(&buffer_lock);
  for (int ordinal = 0; get_uuid && get_uuid(uuid, ordinal) == 0; ++ordinal) {
    dprintf(totals_file, "gpu\t%d\t%" PRIx64 "-%" PRIx64 "\n", ordinal, uuid[0], uuid[1]);
  }
  pthread_mutex_unlock(&buffer_lock);
}

static int gives_work(const char* function) {
  return strstr(function, "Launch") || strstr(function, "Memcpy") || strstr(function, "Memset");
}

/* Leaves an autotuner's trials out of the program's times. `last` is a call in which one of
 * PyTorch's operators reads an event's time, so all that it has launched so far was only being
 * tried out. */
static void discount_trial(struct Call last) {
  for (uint32_t number = last.number - 1; last.number - number < kLongestTrial; --number) {
    struct Call* call = &calls_with_work[number % kRememberedCalls];
    if (call->number != number) continue;
    if (call->is_trial || operator_of(call->place.range) != operator_of(last.place.range)) break;
    call->is_trial = 1;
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

/* Remembers in which NVTX range and part of the run a CUDA call is made, since CUPTI's record of
 * its work comes later and bears only its number. It also acts on the few calls that affect the
 * trace. */
static void on_call_entered(int domain, uint32_t function, const struct CallSite* site) {
  const struct Place place = place_now();
  const struct Call call = {site->call, place, stretch_of(domain, site), is_tuning(place.range)};
  calls[call.number % kRememberedCalls] = call;
  if (gives_work(site->function)) {
    calls_with_work[call.number % kRememberedCalls] = call;
  } else if (ends_a_trial(site)) {
    discount_trial(call);
  } else if (strstr(site->function, "ConditionalHandle")) {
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
  LOAD(cuptiUnsubscribe);
  LOAD(cuptiEnableCallback);
  LOAD(cuptiEnableDomain);

  void* subscriber = NULL;
  int result = cupti.cuptiSubscribe(&subscriber, on_call, NULL);
  if (result == 0) result = cupti.cuptiActivityRegisterCallbacks(lend, take_back);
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
    lent_file = create(folder, "lent");
    busy_file = create(folder, "busy");
    totals_file = create(folder, "totals");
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
    notice_limit();
    if (is_serving() && !follow_loads(begin_load, settle_load)) {
      dprintf(totals_file, "doubt\tloads\n");
    }
    watch_for_the_end(flush, finish);
  }
  return 1;
}
