#define _GNU_SOURCE
#include "records.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cupti_library.h"
#include "hold.h"
#include "loads.h"
#include "memory_watch.h"
#include "ranges.h"
#include "steps.h"
#include "warm_up.h"

enum { kBufferBytes = 4 << 20, kMostIntervals = kBufferBytes / sizeof(struct TransferRecord) };
/* How long work that is still running at the end is waited for. */
enum { kDrainTries = 200, kDrainTriesAfterLoad = 1000, kDrainPauseUs = 10000 };
enum { kRememberedCalls = 1 << 18, kLongestTrial = 4096 };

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
static struct TraceFiles files;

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
void records_lend(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = write(files.lent, ".", 1) == 1 ? malloc(kBufferBytes) : NULL;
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
    lost += dprintf(files.totals, "within\t%" PRIu64 "\t%s\t%s\n", total->nanoseconds, total->name,
                    name_of_range(total->in_operator)) < 0;
    return;
  }
  lost += dprintf(files.totals, "%s\t%" PRIu64 "\t%" PRIu64 "\t%d,%d,%d\t%d,%d,%d\t%d\t%s\n",
                  total->kind, total->count, total->nanoseconds, grid[0], grid[1], grid[2],
                  block[0], block[1], block[2], total->shape.shared_bytes, total->name) < 0;
}

/* Writes the line "limited", once it turns out that only a part of the run is measured. */
void records_notice_limit(void) {
  if (limited || !is_limited()) return;
  limited = 1;
  dprintf(files.totals, "limited\n");
}

/* Adds up a buffer that CUPTI has filled, and writes out its totals and intervals. CUPTI calls
 * this. The last line says how many records were lost, so that cuda-compare does not take a trace
 * with gaps for a whole one. */
void records_take_back(void* context, uint32_t stream, uint8_t* buffer, size_t size,
                       size_t filled) {
  (void)size;
  size_t dropped = 0;
  cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
  pthread_mutex_lock(&buffer_lock);
  totals = NULL;
  interval_count = 0;
  lost = dropped;
  tuning_nanoseconds = 0;
  aside_nanoseconds = 0;
  records_notice_limit();
  int result;
  uint32_t* record = NULL;
  while ((result = cupti.cuptiActivityGetNextRecord(buffer, filled, &record)) == 0) {
    count_record(record);
  }
  lost += result == kErrorInvalidKind;

  qsort(intervals, interval_count, sizeof *intervals, by_start);
  const ssize_t bytes = interval_count * sizeof *intervals;
  lost += write(files.busy, intervals, bytes) != bytes;
  twalk(totals, write_total);
  tdestroy(totals, free);
  lost += write_ranges(files.totals);
  if (tuning_nanoseconds) dprintf(files.totals, "tuning\t%" PRIu64 "\n", tuning_nanoseconds);
  if (aside_nanoseconds) dprintf(files.totals, "aside\t%" PRIu64 "\n", aside_nanoseconds);
  dprintf(files.totals, "buffer\t%zu\t%zu\n", interval_count, lost);
  pthread_mutex_unlock(&buffer_lock);
  free(buffer);
  --buffers_out;
}

/* Takes only the buffers whose work has ended. */
void records_flush(void) {
  if (buffers_out) cupti.cuptiActivityFlushAll(0);
}

/* Takes the buffers as their work ends, until none is left or the tries are spent. */
static void drain(int most_tries) {
  records_flush();
  for (int tries = 0; buffers_out && tries < most_tries; ++tries) {
    usleep(kDrainPauseUs);
    records_flush();
  }
}

/* Notes in the trace that a server's measured load begins. */
void records_begin_load(void) {
  pthread_mutex_lock(&buffer_lock);
  dprintf(files.totals, "limited\n");
  pthread_mutex_unlock(&buffer_lock);
}

/* Completes a server's trace while it is still running, so that nothing depends on how it is
 * stopped. Work that has not ended even after the wait has no times, and so counts as lost. */
void records_settle_load(void) {
  drain(kDrainTriesAfterLoad);
  if (buffers_out) cupti.cuptiActivityFlushAll(kFlushForced);
  pthread_mutex_lock(&buffer_lock);
  if (write_ranges(files.totals) == 0) dprintf(files.totals, "settled\n");
  pthread_mutex_unlock(&buffer_lock);
  memory_catch_up();
}

/* Completes the trace as the process ends. It waits a while for the work that is still running, and
 * then takes back every buffer that CUPTI holds. */
void records_finish(void) {
  drain(kDrainTries);
  cupti.cuptiActivityFlushAll(kFlushForced);
  pthread_mutex_lock(&buffer_lock);
  records_notice_limit();
  write_ranges(files.totals);
  steps_write(files.totals);
  pthread_mutex_unlock(&buffer_lock);
  memory_finish();
}

void records_start(struct TraceFiles opened) { files = opened; }

int gives_work(const char* function) {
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

/* CUPTI's record of a call's work comes later and bears only its number. So this remembers in which
 * NVTX range and part of the run the call is made. */
void records_call_entered(int domain, const struct CallSite* site) {
  const struct Place place = place_now();
  const struct Call call = {site->call, place, stretch_of(domain, site), is_tuning(place.range)};
  calls[call.number % kRememberedCalls] = call;
  if (gives_work(site->function)) {
    calls_with_work[call.number % kRememberedCalls] = call;
    /* A call of the runtime leads to one of the driver, and must count only once. */
    if (domain == kDomainDriver && !call.is_trial) steps_note_work(site);
  } else if (ends_a_trial(site)) {
    discount_trial(call);
  }
}
