/* The boundary between a built cell and the program that loads it. Benchmarks use cuda_compare.h.
 *
 * Bundles are stored, so within one CUDA_COMPARE_ABI no layout or meaning here may change.
 * One benchmark is open at a time, and every call comes from one thread. Pointers that the cell
 * hands out are its own, and hold until the next call. */
#ifndef CUDA_COMPARE_ABI_H
#define CUDA_COMPARE_ABI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CUDA_COMPARE_ABI 1

/* Statuses. All but OK come with a message. */
#define CUDA_COMPARE_OK 0
#define CUDA_COMPARE_SKIPPED 1 /* the toolkit, flags or GPU lack a feature */
#define CUDA_COMPARE_FAILED 2  /* the context may be unusable afterwards */
#define CUDA_COMPARE_WRONG 3   /* the benchmark's own check of its output failed */
/* The blocker timed out, so the turn gave no sample. Stored results hold this name. */
#define CUDA_COMPARE_GATE_TIMED_OUT 4
#define CUDA_COMPARE_NO_ROOM 5 /* out of GPU memory, or the GPU admits no more contexts */

/* Metrics: indices into a sample, and bit numbers in a set of metrics. */
#define CUDA_COMPARE_ENQUEUE 0
#define CUDA_COMPARE_DEVICE 1
#define CUDA_COMPARE_ROUND_TRIP 2
#define CUDA_COMPARE_COLD 3
#define CUDA_COMPARE_CPU 4
#define CUDA_COMPARE_MEMORY 5
#define CUDA_COMPARE_METRICS 6

/* What a benchmark needs of its process. */
#define CUDA_COMPARE_SHARED_PROCESS 0
#define CUDA_COMPARE_OWN_PROCESS 1
#define CUDA_COMPARE_FIRST_USE 2 /* a process of its own, and a single turn */

/* Kinds of element in an output. */
#define CUDA_COMPARE_SIGNED 0
#define CUDA_COMPARE_UNSIGNED 1
#define CUDA_COMPARE_FLOAT 2
#define CUDA_COMPARE_BFLOAT 3

typedef struct cuda_compare_build {
  uint32_t compiler[3];  /* major, minor, patch */
  const char* flags_hex; /* in hexadecimal, which survives nvcc's handling of -D */
  const char* host_compiler;
} cuda_compare_build;

typedef struct cuda_compare_runtime {
  uint32_t version; /* as cudaRuntimeGetVersion gives it */
  const char* path; /* the file that holds it */
} cuda_compare_runtime;

typedef struct cuda_compare_benchmark {
  const char* name;
  uint32_t process;
} cuda_compare_benchmark;

typedef struct cuda_compare_opened {
  uint32_t metrics;
  uint32_t largest_batch;
  uint32_t outputs;
  double operations; /* per call of the work; samples are divided by it */
  double gpu_steps;  /* per operation; 0 if not given */
  double bytes;      /* per operation; 0 if not given */
  double items;
} cuda_compare_opened;

typedef struct cuda_compare_turn {
  uint32_t metrics;
  uint32_t batch;
  uint32_t warm_up; /* whether to run the work once, untimed, first */
} cuda_compare_turn;

typedef struct cuda_compare_sample {
  double values[CUDA_COMPARE_METRICS]; /* ns per operation (memory: bytes); NaN if not measured */
} cuda_compare_sample;

typedef struct cuda_compare_output {
  const char* name;
  uint32_t kind;
  uint32_t element_bytes;
  uint64_t elements;
  double relative_tolerance;
  double absolute_tolerance;
  const void* data; /* a copy in host memory */
} cuda_compare_output;

typedef struct cuda_compare_launch {
  const char* kernel; /* mangled */
  uint32_t threads;   /* in a block */
  uint32_t dynamic_shared_bytes;
} cuda_compare_launch;

/* Issues one operation on `stream`; returns 0, or a CUDA error code. */
typedef int32_t (*cuda_compare_work)(void* user, void* stream);

typedef struct cuda_compare_cell {
  uint32_t abi;
  cuda_compare_build build;

  /* These need no GPU. `describe` returns 0 past the last benchmark. */
  uint32_t (*describe)(uint32_t index, cuda_compare_benchmark* benchmark);
  const char* (*message)(void);

  /* These return a status. Opening runs the set-up and, except for FIRST_USE, the work once. */
  uint32_t (*open)(uint32_t index, cuda_compare_opened* opened);
  uint32_t (*open_foreign)(cuda_compare_work work, void* user, cuda_compare_opened* opened);
  uint32_t (*take_turn)(const cuda_compare_turn* turn, cuda_compare_sample* sample);
  uint32_t (*read_output)(uint32_t index, cuda_compare_output* output);
  uint32_t (*verify)(void);
  uint32_t (*close)(void);
  uint32_t (*runtime)(cuda_compare_runtime* runtime);

  /* Lists the kernels that the open benchmark's work launches, where the driver can tell. Work that
   * cannot be captured may be left in any state, so only closing may follow. */
  uint32_t (*launches)(const cuda_compare_launch** launches, uint32_t* count);
} cuda_compare_cell;

/* The one symbol that a cell must export. */
__attribute__((visibility("default"))) const cuda_compare_cell* cuda_compare_entry(void);

#ifdef __cplusplus
}
#endif

#endif
