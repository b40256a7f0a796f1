/* Reads how much of a GPU's memory this process holds. The figure is NVML's, as nvidia-smi shows
 * it, so it has no other process's memory in it. */
#pragma once
#include <stdint.h>

/* The driver hands out memory in pages of this size. */
enum { kPageBytes = 2 << 20 };

struct Gauge {
  /* The GPU's UUID, as NVML spells it. */
  char uuid[48];
  void* nvml_device;
  /* NVML's id for this process. In a container it may differ from getpid(). */
  uint32_t process;
  /* The latest reading, and how much of the whole GPU was free at that time. */
  uint64_t held, free_bytes;
};

/* Sets up the gauge for a GPU, on which a context must be current. Returns NULL, or else why it
 * cannot be read. */
const char* gauge_open(struct Gauge* gauge, int device);

/* The bytes that this process holds. If NVML does not say, it is the last reading. */
uint64_t gauge_read(struct Gauge* gauge);

/* The same, but NVML, which is slow, is asked only if the GPU's free memory has changed. A context
 * on that GPU must be current. */
uint64_t gauge_read_if_changed(struct Gauge* gauge);
