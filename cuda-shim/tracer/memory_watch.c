#define _GNU_SOURCE
#include "memory_watch.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "memory_caller.h"
#include "memory_driver.h"
#include "memory_gauge.h"
#include "memory_ledger.h"
#include "seen.h"

enum { kMostGpus = 64, kSmallestWorkspace = 1 << 20 };

/* What a call of the driver can do to memory. */
enum Effect {
  kNoEffect,
  /* A kernel's first launch can load its code and make the stacks grow. */
  kLaunches,
  kLoadsCode,
  /* A graph's first launch takes the memory of its allocation nodes. */
  kLaunchesGraph,
  /* It can take memory for something else. */
  kMayGrow,
  kAllocates,
  kAllocatesRows,
  kAllocatesManaged,
  kAllocatesFromPool,
  kAllocatesPhysical,
  kFrees,
  kFreesToPool,
  kReleasesPhysical,
};

/* The first entry with which a function's name starts gives its effect. */
static const struct {
  const char* prefix;
  enum Effect effect;
} kEffects[] = {
    {"cuLaunchKernel", kLaunches},
    {"cuLaunchCooperativeKernel", kLaunches},
    {"cuGraphLaunch", kLaunchesGraph},
    {"cuMemAlloc_v2", kAllocates},
    {"cuMemAllocPitch_v2", kAllocatesRows},
    {"cuMemAllocManaged", kAllocatesManaged},
    {"cuMemAllocAsync", kAllocatesFromPool},
    {"cuMemAllocFromPoolAsync", kAllocatesFromPool},
    {"cuMemCreate", kAllocatesPhysical},
    {"cuMemFree_v2", kFrees},
    {"cuMemFreeAsync", kFreesToPool},
    {"cuMemRelease", kReleasesPhysical},
    {"cuModuleLoad", kLoadsCode},
    {"cuModuleUnload", kLoadsCode},
    {"cuLibraryLoad", kLoadsCode},
    {"cuLibraryUnload", kLoadsCode},
    {"cuFuncLoad", kLoadsCode},
    {"cuCtxSetLimit", kMayGrow},
    {"cuGraphInstantiate", kMayGrow},
    {"cuGraphUpload", kMayGrow},
    {"cuArrayCreate", kMayGrow},
    {"cuArray3DCreate", kMayGrow},
    {"cuMipmappedArrayCreate", kMayGrow},
};

struct Gpu {
  enum { kUnused, kWatched, kUnreadable } state;
  /* The context that was made last on it. */
  void* context;
  size_t stack_limit;
  struct Gauge gauge;
  struct Ledger ledger;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int memory_file = -1;
/* It is set when the first context is made, if memory can be read here. */
static atomic_int has_driver;
static struct Gpu gpus[kMostGpus];
/* What a new context holds for the tracer's sake. */
static uint64_t tracer_bytes_in_context;

/* What has happened in the call that this thread is in. */
static __thread void* new_context;
static __thread int has_loaded_code, is_first_launch;
/* Whether this thread is making the tracer's own calls, which are not the program's. */
static __thread int is_own_work;
static __thread int capture_mode;

static int is_watching(void) { return has_driver && !is_own_work; }

static enum Effect effect_of(const char* function) {
  for (size_t i = 0; function && i < sizeof kEffects / sizeof *kEffects; ++i) {
    const char* prefix = kEffects[i].prefix;
    if (strncmp(function, prefix, strlen(prefix)) == 0) return kEffects[i].effect;
  }
  return kNoEffect;
}

static int is_allocation(enum Effect effect) {
  return effect == kAllocates || effect == kAllocatesRows || effect == kAllocatesManaged ||
         effect == kAllocatesFromPool || effect == kAllocatesPhysical;
}

static void write_sign_of_life(void) {
  dprintf(memory_file, "alive\t%" PRId64 "\n", ledger_time());
}

/* Takes the lock. Until `end_own_work`, the tracer's calls of the driver are not taken for the
 * program's, and do not end a capture of a graph that the program has begun. */
static void begin_own_work(void) {
  pthread_mutex_lock(&lock);
  is_own_work = 1;
  capture_mode = kCaptureRelaxed;
  memory_driver.cuThreadExchangeStreamCaptureMode(&capture_mode);
}

static void end_own_work(void) {
  memory_driver.cuThreadExchangeStreamCaptureMode(&capture_mode);
  is_own_work = 0;
  pthread_mutex_unlock(&lock);
}

/* The ordinal of the current context's GPU, or -1. */
static int current_device(void) {
  int device = -1;
  return memory_driver.cuCtxGetDevice(&device) == 0 && device < kMostGpus ? device : -1;
}

static struct Gpu* watched_gpu(int device) {
  const int is_watched = device >= 0 && device < kMostGpus && gpus[device].state == kWatched;
  return is_watched ? &gpus[device] : NULL;
}

/* Reads the memory on the current context's GPU, and puts any growth down to `kind`. If the driver
 * has just given each thread a larger stack, it goes to the stacks and to `kernel` instead. */
static void read_current_gpu(enum HolderKind kind, const char* kernel) {
  struct Gpu* gpu = watched_gpu(current_device());
  if (!gpu) return;
  size_t stack_limit = gpu->stack_limit;
  memory_driver.cuCtxGetLimit(&stack_limit, kLimitStackSize);
  const int have_stacks_changed = gpu->stack_limit && stack_limit != gpu->stack_limit;
  gpu->stack_limit = stack_limit;

  const uint64_t held = gauge_read_if_changed(&gpu->gauge);
  if (have_stacks_changed) {
    ledger_settle(&gpu->ledger, held, kHeldByStacks, kernel ? kernel : "");
  } else {
    ledger_settle(&gpu->ledger, held, kind, "");
  }
}

static void read_with_lock(enum HolderKind kind, const char* kernel) {
  begin_own_work();
  read_current_gpu(kind, kernel);
  end_own_work();
}

/* Starts to watch a GPU, on which a context is current. If it cannot be watched, it writes why. */
static void watch_gpu(struct Gpu* gpu, int device) {
  const char* error = gauge_open(&gpu->gauge, device);
  if (error) {
    dprintf(memory_file, "unknown\t%s\n", error);
    gpu->state = kUnreadable;
    return;
  }
  gpu->ledger = (struct Ledger){.file = memory_file, .gpu = gpu->gauge.uuid};
  gpu->state = kWatched;
}

static void prepare(void) {
  const char* error = load_memory_driver();
  if (error) dprintf(memory_file, "unknown\t%s\n", error);
  /* The first walk of a stack loads a library, which must not happen under the lock. */
  calling_library();
  has_driver = !error;
}

/* Reads what a new context holds. That includes the code which is loaded along with it. */
static void read_new_context(void* context) {
  static pthread_once_t prepared = PTHREAD_ONCE_INIT;
  pthread_once(&prepared, prepare);
  if (!has_driver) return;
  begin_own_work();
  if (memory_driver.cuCtxPushCurrent_v2(context) == 0) {
    const int device = current_device();
    if (device >= 0) {
      struct Gpu* gpu = &gpus[device];
      if (gpu->state == kUnused) watch_gpu(gpu, device);
      gpu->context = context;
      gpu->stack_limit = 0;
      if (gpu->state == kWatched) {
        const struct Allocation own = {.key = (uintptr_t)context, .bytes = tracer_bytes_in_context};
        ledger_allocate(&gpu->ledger, own, kHeldByTracer, "");
      }
      read_current_gpu(kHeldByCode, NULL);
    }
    memory_driver.cuCtxPopCurrent_v2(&context);
  }
  end_own_work();
}

/* The allocation that a call has just made. Its parameters are read as words, by their position. */
static struct Allocation allocation_of(enum Effect effect, const uint64_t* words) {
  struct Allocation allocation = {
      .key = *(const uint64_t*)words[0],
      .bytes = words[1],
      .is_managed = effect == kAllocatesManaged,
      .is_from_pool = effect == kAllocatesFromPool,
  };
  if (effect == kAllocatesRows) allocation.bytes = *(const size_t*)words[1] * words[3];
  return allocation;
}

/* The ordinal of the GPU on which a call has just allocated, or -1 if that was on the host. */
static int device_of_allocation(enum Effect effect, const uint64_t* words) {
  if (effect != kAllocatesPhysical) return current_device();
  const struct AllocationKind* kind = (const void*)words[2];
  return kind->location == kLocationDevice ? (int)kind->device : -1;
}

/* Notes an allocation, and takes a reading if it may make a new peak. A loop that allocates and
 * frees thus costs no readings. */
static void note_allocation(enum Effect effect, const uint64_t* words) {
  const struct Allocation allocation = allocation_of(effect, words);
  begin_own_work();
  struct Gpu* gpu = watched_gpu(device_of_allocation(effect, words));
  if (gpu) {
    const int is_peak = ledger_would_peak(&gpu->ledger, allocation);
    /* Walking the stack takes longer than a small allocation, or one from a warm pool. */
    const int is_quick =
        allocation.bytes < kSmallestWorkspace || (effect == kAllocatesFromPool && !is_peak);
    const char* library = is_quick ? NULL : calling_library();
    if (library) {
      ledger_allocate(&gpu->ledger, allocation, kHeldByLibrary, library);
    } else {
      ledger_allocate(&gpu->ledger, allocation, kHeldByProgram, calling_range());
    }
    if (is_peak) ledger_settle(&gpu->ledger, gauge_read(&gpu->gauge), kHeldByOther, "");
  }
  end_own_work();
}

/* Notes that an allocation is being freed, on whichever GPU it lies. */
static void note_free(uint64_t key, enum Release release) {
  pthread_mutex_lock(&lock);
  for (int device = 0; device < kMostGpus; ++device) {
    if (watched_gpu(device) && ledger_free(&gpus[device].ledger, key, release)) break;
  }
  pthread_mutex_unlock(&lock);
}

/* Whether a call is the first launch of its kernel or graph in its context. */
static int is_first_of_its_kind(enum Effect effect, const struct CallSite* site) {
  static struct Seen launched;
  const uintptr_t* words = site->parameters;
  const uintptr_t what = effect == kLaunchesGraph ? words[0] : (uintptr_t)site->symbol;
  return is_first_sight(&launched, what + 31 * (uintptr_t)site->context);
}

void memory_start(int file) { memory_file = file; }

int memory_watches(const char* function) { return memory_file >= 0 && effect_of(function); }

void memory_call_entered(const struct CallSite* site) {
  if (!is_watching()) return;
  const enum Effect effect = effect_of(site->function);
  const int is_launch = effect == kLaunches || effect == kLaunchesGraph;
  if (is_launch) is_first_launch = is_first_of_its_kind(effect, site);
  /* Once the call has returned, another thread may be given the same address. */
  const uint64_t* words = site->parameters;
  if (effect == kFrees) note_free(words[0], kReturnedToDriver);
  if (effect == kFreesToPool) note_free(words[0], kReturnedToPool);
  if (effect == kReleasesPhysical) note_free(words[0], kKeptWhileMapped);
  /* What has changed before the call must not be put down to it. */
  if ((is_launch && is_first_launch) || effect == kLoadsCode || effect == kMayGrow) {
    read_with_lock(has_loaded_code ? kHeldByCode : kHeldByOther, NULL);
  }
}

void memory_call_returned(int domain, const struct CallSite* site) {
  if (new_context) {
    void* context = new_context;
    new_context = NULL;
    read_new_context(context);
  }
  if (!is_watching()) return;
  const int has_succeeded = domain == kDomainDriver && site->result && *site->result == 0;
  const enum Effect effect = has_succeeded ? effect_of(site->function) : kNoEffect;
  if (is_allocation(effect)) note_allocation(effect, site->parameters);

  const int is_new_kernel = effect == kLaunches && is_first_launch;
  if (has_loaded_code || is_new_kernel || effect == kLoadsCode) {
    read_with_lock(kHeldByCode, is_new_kernel ? site->symbol : NULL);
  } else if (effect == kMayGrow || (effect == kLaunchesGraph && is_first_launch)) {
    read_with_lock(kHeldByOther, NULL);
  }
  has_loaded_code = 0;
}

void memory_context_created(void* context) {
  if (memory_file >= 0) new_context = context;
}

void memory_code_loaded(void) {
  if (is_watching()) has_loaded_code = 1;
}

void memory_context_ends(void* context) {
  /* The driver may hold locks of its own here, which the holder of ours is waiting for. */
  if (!is_watching() || pthread_mutex_trylock(&lock) != 0) return;
  for (int device = 0; device < kMostGpus; ++device) {
    struct Gpu* gpu = watched_gpu(device);
    if (gpu && gpu->context == context) {
      ledger_settle(&gpu->ledger, gauge_read(&gpu->gauge), kHeldByOther, "");
      ledger_clear(&gpu->ledger);
      gpu->context = NULL;
      gpu->gauge.held = 0;
    }
  }
  pthread_mutex_unlock(&lock);
}

void memory_begin_excluding(void) { is_own_work = 1; }

void memory_end_excluding(void) {
  is_own_work = 0;
  if (is_watching()) read_with_lock(kHeldByTracer, NULL);
}

void memory_exclude_in_each_context(size_t buffers, size_t bytes) {
  const uint64_t pages = (bytes + kPageBytes - 1) / kPageBytes;
  tracer_bytes_in_context = buffers * pages * kPageBytes;
}

int memory_is_own_work(void) { return is_own_work; }

/* Finds what calls that are not watched have taken and kept, as for streams and events. The lock
 * must be held. */
static void read_every_gpu(void) {
  for (int device = 0; device < kMostGpus; ++device) {
    struct Gpu* gpu = watched_gpu(device);
    if (gpu) ledger_settle(&gpu->ledger, gauge_read(&gpu->gauge), kHeldByOther, "");
  }
  write_sign_of_life();
}

void memory_still_alive(void) {
  if (!is_watching() || pthread_mutex_trylock(&lock) != 0) return;
  write_sign_of_life();
  pthread_mutex_unlock(&lock);
}

void memory_catch_up(void) {
  if (!is_watching()) return;
  pthread_mutex_lock(&lock);
  read_every_gpu();
  pthread_mutex_unlock(&lock);
}

void memory_finish(void) {
  /* A thread that a fatal signal has stopped may hold the lock for good. */
  if (!is_watching() || pthread_mutex_trylock(&lock) != 0) return;
  read_every_gpu();
  pthread_mutex_unlock(&lock);
}
