/* Launches kernels on memory that lies at given addresses, and times them. It needs only the
 * driver.
 *
 * `main SCRIPT` follows a script of words:
 *   reserve ADDRESS BYTES      before all else, for all that will be mapped
 *   launch GRID*3 BLOCK*3 SHARED CLUSTER*3 COOPERATIVE CARVEOUT     forgets the last one's memory
 *   map ADDRESS BYTES
 *   code ID CUBIN KERNEL       loads one version of the kernel
 *   data BYTES SOURCE          from a file, or made up: @floats, @doubles or @zeros
 *   link OFFSET ADDRESS        puts a pointer into the data
 *   arguments                  takes the data as the kernel's
 *   at ADDRESS | at NAME       a place in memory, or a variable of the last code
 *   put                        copies the data there
 *   restore OFFSET BYTES       has that part of the place put back before each launch
 *   expect                     takes the data as what a launch must leave there
 *   check                      runs each code once:  "trying ID", "output ID DIFFERING_BYTES"
 *   time TURNS                 interleaves them:     "times ID NANOSECONDS..."
 * Each line that it prints starts with "@replay", since kernels may print too. A launch starts with
 * "begun". On an error it prints "failed" and why, and exits with 3. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "driver_subset.h"

enum { kMostCodes = 256, kMostItems = 1 << 16, kEveryCode = -1 };

struct Code {
  char id[32];
  void *module, *function;
};

/* A mapping, a part to restore or an output to expect. `code` is the one whose variable it is. */
struct Item {
  int code;
  uint64_t address, bytes, spare;
  char* expected;
};

struct Items {
  struct Item all[kMostItems];
  int count;
};

static FILE* script;
static void* driver;
static struct Code codes[kMostCodes];
static int code_count, carveout;
static struct Items maps, restores, expectations;
static struct LaunchAttribute attributes[2];
static struct LaunchConfig config = {.attributes = attributes};
static struct Item place;
static char *data, *arguments;
static size_t data_bytes, argument_bytes;

static void fail(const char* what, const char* why) {
  printf("@replay failed %s: %s\n", what, why);
  exit(3);
}

typedef int Function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static int attempt(const char* name, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d,
                   uintptr_t e) {
  Function* function = (Function*)dlsym(driver, name);
  if (!function) fail(name, "the driver is too old");
  return function(a, b, c, d, e);
}
#define ATTEMPT(name, a, b, c, d, e, ...) \
  attempt(#name, (uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c), (uintptr_t)(d), (uintptr_t)(e))
#define TRY(name, ...) ATTEMPT(name, __VA_ARGS__, 0, 0, 0, 0, 0)

static void require(const char* name, int status) {
  const char* text = "an unknown error";
  if (status) TRY(cuGetErrorName, status, &text), fail(name, text);
}
#define CU(name, ...) require(#name, TRY(name, __VA_ARGS__))

static void* allocate(size_t bytes) {
  void* memory = calloc(bytes + 1, 1);
  if (!memory) fail("malloc", "out of memory");
  return memory;
}

static const char* word(void) {
  static char* text;
  free(text);
  if (fscanf(script, "%ms", &text) != 1) text = NULL;
  return text ? text : "";
}

static uint64_t number(void) { return strtoull(word(), NULL, 0); }

static struct Item* add(struct Items* items, struct Item item) {
  if (items->count == kMostItems) fail("the script", "it is too long");
  items->all[items->count] = item;
  return &items->all[items->count++];
}

static char* read_file(const char* path, size_t* bytes) {
  FILE* file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END) != 0) fail(path, "it cannot be read");
  char* content = allocate(*bytes = ftell(file));
  rewind(file);
  if (fread(content, 1, *bytes, file) != *bytes) fail(path, "it cannot be read");
  return fclose(file), content;
}

static void load_data(void) {
  const size_t bytes = number();
  const char* source = word();
  free(data);
  data = *source == '@' ? allocate(data_bytes = bytes) : read_file(source, &data_bytes);
  if (data_bytes != bytes) fail(source, "it has another length");
  const int is_float = !strcmp(source, "@floats"), is_double = !strcmp(source, "@doubles");
  for (size_t i = 0; is_float && i < bytes / 4; ++i) ((float*)data)[i] = 0.5 + drand48();
  for (size_t i = 0; is_double && i < bytes / 8; ++i) ((double*)data)[i] = 0.5 + drand48();
}

/* The driver ignores an address that was in use when it started, so none is held for it. */
static void start(void) {
  void* context;
  if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) fail("dlopen", dlerror());
  CU(cuInit, 0);
  CU(cuDevicePrimaryCtxRetain, &context, 0);
  CU(cuCtxSetCurrent, context);
}

static void reserve(void) {
  uint64_t address = number(), got;
  CU(cuMemAddressReserve, &got, number(), 0, address, 0);
  if (got != address) fail("reserve", "the address is taken");
}

static void begin_launch(void) {
  printf("@replay begun \n");
  for (struct Item* it = maps.all; it < maps.all + maps.count; ++it) {
    CU(cuMemUnmap, it->address, it->bytes);
  }
  for (int i = 0; i < restores.count; ++i) CU(cuMemFree_v2, restores.all[i].spare);
  for (int i = 0; i < expectations.count; ++i) free(expectations.all[i].expected);
  for (int i = 0; i < code_count; ++i) CU(cuModuleUnload, codes[i].module);
  maps.count = restores.count = expectations.count = code_count = config.attribute_count = 0;

  for (int axis = 0; axis < 3; ++axis) config.size.grid[axis] = number();
  for (int axis = 0; axis < 3; ++axis) config.size.block[axis] = number();
  config.size.shared_bytes = number();
  struct LaunchAttribute cluster = {kAttributeCluster}, cooperative = {kAttributeCooperative};
  for (int axis = 0; axis < 3; ++axis) cluster.value[axis] = number();
  if (cluster.value[0]) attributes[config.attribute_count++] = cluster;
  if ((cooperative.value[0] = number())) attributes[config.attribute_count++] = cooperative;
  carveout = number();
}

static void map(void) {
  struct Item* it = add(&maps, (struct Item){.address = number()});
  const struct AllocationKind kind = {kAllocationPinned, 0, kLocationDevice};
  const struct Access access = {kLocationDevice, 0, kReadWrite};
  uint64_t handle;
  CU(cuMemCreate, &handle, it->bytes = number(), &kind, 0);
  CU(cuMemMap, it->address, it->bytes, 0, handle, 0);
  CU(cuMemRelease, handle);
  CU(cuMemSetAccess, it->address, it->bytes, &access, 1);
}

static void load_code(void) {
  if (code_count == kMostCodes) fail("the script", "it has too many versions");
  struct Code* code = &codes[code_count++];
  snprintf(code->id, sizeof code->id, "%s", word());
  printf("@replay trying %s\n", code->id);
  size_t bytes;
  char* image = read_file(word(), &bytes);
  CU(cuModuleLoadData, &code->module, image);
  CU(cuModuleGetFunction, &code->function, code->module, word());
  free(image);
  CU(cuFuncSetAttribute, code->function, kFunctionMostDynamicShared, config.size.shared_bytes);
  TRY(cuFuncSetAttribute, code->function, kFunctionCarveout, carveout);
  TRY(cuFuncSetAttribute, code->function, kFunctionLargeClusters, 1);
}

/* A variable that this version lacks is no place. */
static void find_place(void) {
  const char* name = word();
  place = (struct Item){kEveryCode, strtoull(name, NULL, 0), UINT64_MAX};
  if (place.address || !code_count) return;
  place.code = code_count - 1;
  if (TRY(cuModuleGetGlobal_v2, &place.address, &place.bytes, codes[place.code].module, name)) {
    place.address = 0;
  }
}

static int is_for(const struct Item* item, int code) {
  return item->code == kEveryCode || item->code == code;
}

static void restore(int code) {
  for (struct Item* it = restores.all; it < restores.all + restores.count; ++it) {
    if (is_for(it, code)) CU(cuMemcpyDtoDAsync_v2, it->address, it->spare, it->bytes, 0);
  }
}

static void launch(int code) {
  void* extra[] = {(void*)kExtraBuffer, arguments, (void*)kExtraSize, &argument_bytes, NULL};
  CU(cuLaunchKernelEx, &config, codes[code].function, NULL, argument_bytes ? extra : NULL);
}

static void check(void) {
  size_t longest = 0;
  const struct Item *first = expectations.all, *end = first + expectations.count;
  for (const struct Item* it = first; it < end; ++it) {
    if (it->bytes > longest) longest = it->bytes;
  }
  char* got = allocate(longest);
  for (int code = 0; code < code_count; ++code) {
    printf("@replay trying %s\n", codes[code].id);
    restore(code), launch(code);
    CU(cuCtxSynchronize, 0);
    size_t differing = 0;
    for (const struct Item* it = first; it < end; ++it) {
      if (!is_for(it, code)) continue;
      CU(cuMemcpyDtoH_v2, got, it->address, it->bytes);
      if (!memcmp(got, it->expected, it->bytes)) continue;
      for (size_t i = 0; i < it->bytes; ++i) differing += got[i] != it->expected[i];
      /* It may have written where nothing is restored. */
      CU(cuMemcpyHtoD_v2, it->address, it->expected, it->bytes);
    }
    printf("@replay output %s %zu\n", codes[code].id, differing);
  }
  free(got);
}

static void hold_stream(void* unused) { (void)unused, usleep(2000); }

/* Events add a microsecond or two to every time. The stream is held, so the host adds nothing. */
static void time_by_events(const int* order, int count, double* times) {
  static void* events[2 * kMostCodes];
  CU(cuLaunchHostFunc, 0, hold_stream, NULL);
  for (int i = 0; i < count; ++i) {
    for (int side = 0; side < 2 && !events[2 * i + side]; ++side) {
      CU(cuEventCreate, &events[2 * i + side], 0);
    }
    restore(order[i]);
    CU(cuEventRecord, events[2 * i], 0), launch(order[i]), CU(cuEventRecord, events[2 * i + 1], 0);
  }
  CU(cuCtxSynchronize, 0);
  for (int i = 0; i < count; ++i) {
    float milliseconds;
    CU(cuEventElapsedTime, &milliseconds, events[2 * i], events[2 * i + 1]);
    times[i] = 1e6 * milliseconds;
  }
}

/* In cuda-compare, CUPTI times the kernels as it does in their program. */
#ifdef WITH_CUPTI
#include "cupti_timer.h"
#else
static int start_cupti(void) { return 0; }
static void collect_from_cupti(double* times, int count) { (void)times, (void)count; }
#endif

static void take_turns(void) {
  /* The first turn only warms up. */
  const int turns = number() + 1, total = turns * code_count, has_cupti = start_cupti();
  int* order = allocate(total * sizeof *order);
  double* times = allocate(total * sizeof *times);
  printf("@replay trying all\n");
  for (int* turn = order; turn < order + total; turn += code_count) {
    for (int i = 0; i < code_count; ++i) {
      const int other = random() % (i + 1);
      turn[i] = turn[other], turn[other] = i;
    }
    for (int i = 0; has_cupti && i < code_count; ++i) restore(turn[i]), launch(turn[i]);
    if (!has_cupti) time_by_events(turn, code_count, times + (turn - order));
  }
  CU(cuCtxSynchronize, 0);
  if (has_cupti) collect_from_cupti(times, total);
  for (int code = 0; code < code_count; ++code) {
    printf("@replay times %s", codes[code].id);
    for (int i = code_count; i < total; ++i) {
      if (order[i] == code) printf(" %.0f", times[i]);
    }
    printf("\n");
  }
  free(order), free(times);
}

static void follow(const char* command) {
  const int fits = place.address && data_bytes <= place.bytes;
  if (!strcmp(command, "reserve")) {
    reserve();
  } else if (!strcmp(command, "launch")) {
    begin_launch();
  } else if (!strcmp(command, "map")) {
    map();
  } else if (!strcmp(command, "code")) {
    load_code();
  } else if (!strcmp(command, "data")) {
    load_data();
  } else if (!strcmp(command, "link")) {
    const uint64_t offset = number(), address = number();
    if (offset + sizeof address <= data_bytes) memcpy(data + offset, &address, sizeof address);
  } else if (!strcmp(command, "arguments")) {
    free(arguments);
    arguments = data, argument_bytes = data_bytes, data = NULL;
  } else if (!strcmp(command, "at")) {
    find_place();
  } else if (!strcmp(command, "put")) {
    if (fits) CU(cuMemcpyHtoD_v2, place.address, data, data_bytes);
  } else if (!strcmp(command, "restore")) {
    struct Item part = {place.code, place.address + number()};
    part.bytes = number();
    if (!fits) return;
    CU(cuMemAlloc_v2, &part.spare, part.bytes);
    CU(cuMemcpyDtoDAsync_v2, part.spare, part.address, part.bytes, 0);
    add(&restores, part);
  } else if (!strcmp(command, "expect")) {
    if (!fits) return;
    add(&expectations, (struct Item){place.code, place.address, data_bytes, 0, data}), data = NULL;
  } else if (!strcmp(command, "check")) {
    check();
  } else if (!strcmp(command, "time")) {
    take_turns();
  } else {
    fail(command, "there is no such command");
  }
}

int main(int count, char** words) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (count != 2 || !(script = fopen(words[1], "r"))) fail("usage", "main SCRIPT");
  srandom(time(NULL) ^ getpid());
  start();
  for (const char* command; *(command = word());) follow(command);
  /* The driver's own clearing up takes a while. */
  _exit(0);
}
