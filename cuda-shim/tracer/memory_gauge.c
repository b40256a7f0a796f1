#include "memory_gauge.h"

#include <stdio.h>
#include <time.h>

#include "memory_driver.h"

enum { kMostProcesses = 512, kMostProbePages = 8, kProbeTries = 4 };

struct ProcessList {
  unsigned count;
  struct GpuProcess entries[kMostProcesses];
};

/* Finds NVML's handle for a CUDA device, which is a whole GPU or one of its MIG instances. */
static int find_device(struct Gauge* gauge, int device) {
  unsigned char bytes[16];
  if (memory_driver.cuDeviceGetUuid_v2(bytes, device) != 0) return 0;
  const char* prefixes[] = {"GPU", "MIG"};
  for (size_t which = 0; which < sizeof prefixes / sizeof *prefixes; ++which) {
    char* end = gauge->uuid + sprintf(gauge->uuid, "%s", prefixes[which]);
    for (int i = 0; i < 16; ++i) {
      const int starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
      end += sprintf(end, starts_group ? "-%02x" : "%02x", bytes[i]);
    }
    if (memory_driver.nvmlDeviceGetHandleByUUID(gauge->uuid, &gauge->nvml_device) == 0) return 1;
  }
  return 0;
}

/* Lists the processes on the GPU. The list is empty if NVML refuses. */
static void list_processes(const struct Gauge* gauge, struct ProcessList* list) {
  list->count = kMostProcesses;
  const int status = memory_driver.nvmlDeviceGetComputeRunningProcesses_v2(
      gauge->nvml_device, &list->count, list->entries);
  if (status != 0) list->count = 0;
}

/* What the list says that a process holds, or 0 unless exactly one entry has its id. */
static uint64_t held_by(const struct ProcessList* list, uint32_t process) {
  uint64_t bytes = 0;
  int matches = 0;
  for (unsigned i = 0; i < list->count; ++i) {
    if (list->entries[i].id != process) continue;
    ++matches;
    bytes = list->entries[i].bytes;
  }
  const int is_known = matches == 1 && bytes != UINT64_MAX;
  return is_known ? bytes : 0;
}

/* Finds this process in NVML's list, whose ids may be those outside a container. It takes some
 * memory for a moment, and sees which entry grows by that much. */
static int find_this_process(struct Gauge* gauge) {
  /* The size varies, so that two ranks that do this at once are told apart at the next try. */
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  const uint64_t size = (uint64_t)kPageBytes * 2 * (1 + now.tv_nsec / 1000 % kMostProbePages);

  static struct ProcessList before, after;
  uint64_t address;
  list_processes(gauge, &before);
  if (memory_driver.cuMemAlloc_v2(&address, size) != 0) return 0;
  list_processes(gauge, &after);
  memory_driver.cuMemFree_v2(address);

  int matches = 0;
  for (unsigned i = 0; i < after.count; ++i) {
    const uint32_t process = after.entries[i].id;
    const uint64_t earlier = held_by(&before, process), later = held_by(&after, process);
    /* The driver may need one more page for its own tables. */
    if (earlier && later >= earlier + size && later <= earlier + size + kPageBytes) {
      gauge->process = process;
      ++matches;
    }
  }
  return matches == 1;
}

const char* gauge_open(struct Gauge* gauge, int device) {
  if (!find_device(gauge, device)) return "NVML does not know the GPU";
  for (int tries = 0; tries < kProbeTries; ++tries) {
    if (find_this_process(gauge)) return NULL;
  }
  return "NVML does not give each process's memory here, as under WSL";
}

uint64_t gauge_read(struct Gauge* gauge) {
  static struct ProcessList list;
  list_processes(gauge, &list);
  const uint64_t held = held_by(&list, gauge->process);
  if (held) gauge->held = held;
  gauge->free_bytes = 0;
  return gauge->held;
}

uint64_t gauge_read_if_changed(struct Gauge* gauge) {
  size_t free_bytes = 0, total_bytes = 0;
  memory_driver.cuMemGetInfo_v2(&free_bytes, &total_bytes);
  if (!free_bytes || free_bytes != gauge->free_bytes) gauge_read(gauge);
  gauge->free_bytes = free_bytes;
  return gauge->held;
}
