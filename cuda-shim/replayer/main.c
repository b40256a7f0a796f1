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

/* One version of the kernel. */
struct Code {
  char id[32];
  void *module, *function;
};

/* A stretch of the GPU's memory: a mapping, a part to restore or an output to expect. */
struct Item {
  /* The index of the code whose variable it is, or else kEveryCode. */
  int code;
  uint64_t address, bytes;
  /* For a part to restore: where on the GPU its saved copy lies. */
  uint64_t saved_copy;
  /* For an output: the bytes that it must hold. */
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
/* What the last `at` and the last `data` gave. */
static struct Item place;
static char *data, *arguments;
static size_t data_bytes, argument_bytes;

static void fail(const char* what, const char* why) {
  printf("@replay failed %s: %s\n", what, why);
  exit(3);
}

typedef int Function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

/* Calls a function of the driver by name. TRY gives its status, and CU fails unless that is 0. */
static int attempt(const char* name, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d,
                   uintptr_t e) {
  Function* function = (Function*)dlsym(driver, name);
  if (!function) fail(name, "the driver is too old");
  return function(a, b, c, d, e);
}
#define ATTEMPT(name, a, b, c, d, e, ...) \
  attempt(#name, (uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c), (uintptr_t)(d), (uintptr_t)(e))
#define TRY(name, ...) ATTEMPT(name, __VA_ARGS__, 0, 0, 0, 0, 0)

/* Ends the replay, naming the driver's call and its error, unless `status` is 0. */
static void require(const char* name, int status) {
  if (status == 0) return;
  const char* text = "an unknown error";
  TRY(cuGetErrorName, status, &text);
  fail(name, text);
}
#define CU(name, ...) require(#name, TRY(name, __VA_ARGS__))

static void* allocate(size_t bytes) {
  void* memory = calloc(bytes + 1, 1);
  if (!memory) fail("malloc", "out of memory");
  return memory;
}

/* Reads the next word of the script, or "" at its end. The word lasts until the next is read. */
static const char* word(void) {
  static char* text;
  free(text);
  if (fscanf(script, "%ms", &text) != 1) text = NULL;
  return text ? text : "";
}

static uint64_t number(void) { return strtoull(word(), NULL, 0); }

static void add(struct Items* items, struct Item item) {
  if (items->count == kMostItems) fail("the script", "it is too long");
  items->all[items->count++] = item;
}

/* Reads a whole cubin or file of data that the script names. `fail` exits. */
static char* read_file(const char* path, size_t* bytes) {
  FILE* file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END) != 0) fail(path, "it cannot be read");
  *bytes = ftell(file);
  char* content = allocate(*bytes);
  rewind(file);
  if (fread(content, 1, *bytes, file) != *bytes) fail(path, "it cannot be read");
  fclose(file);
  return content;
}

/* The script's `data BYTES SOURCE`: holds bytes for the next commands to use as a launch's
 * arguments, input or expected output. They come from a file, or are made up where the real ones
 * are left out. */
static void load_data(void) {
  const size_t bytes = number();
  const char* source = word();
  free(data);
  data_bytes = bytes;
  data = *source == '@' ? allocate(bytes) : read_file(source, &data_bytes);
  if (data_bytes != bytes) fail(source, "it has another length");
  /* Made-up numbers lie near 1, so that arithmetic on them meets no special cases. */
  if (strcmp(source, "@floats") == 0) {
    for (size_t i = 0; i < bytes / sizeof(float); ++i) ((float*)data)[i] = 0.5 + drand48();
  } else if (strcmp(source, "@doubles") == 0) {
    for (size_t i = 0; i < bytes / sizeof(double); ++i) ((double*)data)[i] = 0.5 + drand48();
  }
}

/* Loads the driver, and creates a context. No addresses are held back for the script beforehand,
 * since the driver never hands out one that was in use when it started. */
static void start(void) {
  void* context;
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver) fail("dlopen", dlerror());
  CU(cuInit, 0);
  CU(cuDevicePrimaryCtxRetain, &context, 0);
  CU(cuCtxSetCurrent, context);
}

/* The script's `reserve ADDRESS BYTES`: claims the addresses that the captured program used, since
 * the saved arguments and memory hold pointers to them. */
static void reserve(void) {
  const uint64_t wanted = number();
  const uint64_t bytes = number();
  uint64_t reserved;
  CU(cuMemAddressReserve, &reserved, bytes, 0, wanted, 0);
  if (reserved != wanted) fail("reserve", "the address is taken");
}

/* Frees the memory and the code of the last launch, whose addresses the next one may need. */
static void forget_launch(void) {
  for (int i = 0; i < maps.count; ++i) CU(cuMemUnmap, maps.all[i].address, maps.all[i].bytes);
  for (int i = 0; i < restores.count; ++i) CU(cuMemFree_v2, restores.all[i].saved_copy);
  for (int i = 0; i < expectations.count; ++i) free(expectations.all[i].expected);
  for (int i = 0; i < code_count; ++i) CU(cuModuleUnload, codes[i].module);
  maps.count = restores.count = expectations.count = code_count = config.attribute_count = 0;
}

/* The script's `launch`: drops the last launch, and reads the shape and attributes of the next to
 * replay. The line that it prints tells cuda-compare that later lines are about this launch. */
static void begin_launch(void) {
  printf("@replay begun \n");
  forget_launch();
  for (int axis = 0; axis < 3; ++axis) config.size.grid[axis] = number();
  for (int axis = 0; axis < 3; ++axis) config.size.block[axis] = number();
  config.size.shared_bytes = number();
  struct LaunchAttribute cluster = {kAttributeCluster}, cooperative = {kAttributeCooperative};
  for (int axis = 0; axis < 3; ++axis) cluster.value[axis] = number();
  if (cluster.value[0]) attributes[config.attribute_count++] = cluster;
  cooperative.value[0] = number();
  if (cooperative.value[0]) attributes[config.attribute_count++] = cooperative;
  carveout = number();
}

/* Puts fresh memory at a reserved address, so that the pointers in a capture are valid again. */
static void map(void) {
  const uint64_t address = number();
  const uint64_t bytes = number();
  add(&maps, (struct Item){.address = address, .bytes = bytes});
  const struct AllocationKind kind = {.type = kAllocationPinned, .location = kLocationDevice};
  const struct Access access = {.location = kLocationDevice, .flags = kReadWrite};
  uint64_t handle;
  CU(cuMemCreate, &handle, bytes, &kind, 0);
  CU(cuMemMap, address, bytes, 0, handle, 0);
  CU(cuMemRelease, handle);
  CU(cuMemSetAccess, address, bytes, &access, 1);
}

/* The script's `code ID CUBIN KERNEL`: loads one of the versions of the kernel that are compared.
 * It prints the id first, so that a failure is blamed on that version. */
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

/* The script's `at`: sets `place`, where the next commands put or expect data, to an address or to
 * a variable of the version of the kernel that was loaded last. If that lacks it, the address is
 * 0. */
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

/* Puts back the memory that a launch changes, so that each launch of this version gets the same
 * input. */
static void restore(int code) {
  for (int i = 0; i < restores.count; ++i) {
    const struct Item* part = &restores.all[i];
    if (is_for(part, code))
      CU(cuMemcpyDtoDAsync_v2, part->address, part->saved_copy, part->bytes, 0);
  }
}

static void launch(int code) {
  void* extra[] = {(void*)kExtraBuffer, arguments, (void*)kExtraSize, &argument_bytes, NULL};
  CU(cuLaunchKernelEx, &config, codes[code].function, NULL, argument_bytes ? extra : NULL);
}

/* Counts the bytes in which the GPU's memory differs from an expected output. */
static size_t differing_bytes(const struct Item* output, char* scratch) {
  CU(cuMemcpyDtoH_v2, scratch, output->address, output->bytes);
  if (memcmp(scratch, output->expected, output->bytes) == 0) return 0;
  size_t differing = 0;
  for (size_t i = 0; i < output->bytes; ++i) differing += scratch[i] != output->expected[i];
  /* The launch may have written where nothing is restored, which must not count against the next.
   */
  CU(cuMemcpyHtoD_v2, output->address, output->expected, output->bytes);
  return differing;
}

/* The script's `check`: runs each version of the kernel once, and prints in how many bytes its
 * output differs from the expected one, so that a version cannot win by being wrong. */
static void check(void) {
  size_t longest = 0;
  for (int i = 0; i < expectations.count; ++i) {
    if (expectations.all[i].bytes > longest) longest = expectations.all[i].bytes;
  }
  char* scratch = allocate(longest);
  for (int code = 0; code < code_count; ++code) {
    printf("@replay trying %s\n", codes[code].id);
    restore(code);
    launch(code);
    CU(cuCtxSynchronize, 0);
    size_t differing = 0;
    for (int i = 0; i < expectations.count; ++i) {
      const struct Item* output = &expectations.all[i];
      if (is_for(output, code)) differing += differing_bytes(output, scratch);
    }
    printf("@replay output %s %zu\n", codes[code].id, differing);
  }
  free(scratch);
}

static void hold_stream(void* unused) {
  (void)unused;
  usleep(2000);
}

/* Where there is no CUPTI, launches the kernel's versions in this order, and times each between two
 * events. Events add a microsecond or two to every time. The stream is held while they are
 * enqueued, so the host adds nothing. */
static void time_by_events(const int* order, int count, double* times) {
  static void *starts[kMostCodes], *ends[kMostCodes];
  CU(cuLaunchHostFunc, 0, hold_stream, NULL);
  for (int i = 0; i < count; ++i) {
    if (!starts[i]) {
      CU(cuEventCreate, &starts[i], 0);
      CU(cuEventCreate, &ends[i], 0);
    }
    restore(order[i]);
    CU(cuEventRecord, starts[i], 0);
    launch(order[i]);
    CU(cuEventRecord, ends[i], 0);
  }
  CU(cuCtxSynchronize, 0);
  for (int i = 0; i < count; ++i) {
    float milliseconds;
    CU(cuEventElapsedTime, &milliseconds, starts[i], ends[i]);
    times[i] = 1e6 * milliseconds;
  }
}

/* In cuda-compare, CUPTI times the kernels as it does in their program. */
#ifdef WITH_CUPTI
#include "cupti_timer.h"
#else
static int start_cupti(void) { return 0; }
static void collect_from_cupti(double* times, int count) {
  (void)times;
  (void)count;
}
#endif

/* Fills `order` with the numbers below `count`, shuffled, so that no version always runs first. */
static void shuffle(int* order, int count) {
  for (int i = 0; i < count; ++i) {
    const int other = random() % (i + 1);
    order[i] = order[other];
    order[other] = i;
  }
}

/* The script's `time TURNS`: times every version of the kernel once in each turn, and prints the
 * times. Each turn has a fresh order, so that drift favours none of them. */
static void take_turns(void) {
  /* The first turn only warms up. */
  const int turns = number() + 1;
  const int total = turns * code_count;
  const int has_cupti = start_cupti();
  int* order = allocate(total * sizeof *order);
  double* times = allocate(total * sizeof *times);
  printf("@replay trying all\n");
  for (int first = 0; first < total; first += code_count) {
    shuffle(order + first, code_count);
    if (has_cupti) {
      for (int i = first; i < first + code_count; ++i) {
        restore(order[i]);
        launch(order[i]);
      }
    } else {
      time_by_events(order + first, code_count, times + first);
    }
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
  free(order);
  free(times);
}

/* The script's `link OFFSET ADDRESS`: writes a pointer into the data, since made-up data has
 * none. */
static void link_pointer(void) {
  const uint64_t offset = number();
  const uint64_t address = number();
  if (offset + sizeof address <= data_bytes) memcpy(data + offset, &address, sizeof address);
}

/* The script's `arguments`: takes the data that was loaded last as the kernel's block of
 * arguments. */
static void take_arguments(void) {
  free(arguments);
  arguments = data;
  argument_bytes = data_bytes;
  data = NULL;
}

/* Whether the place exists, and can hold the data. A variable may differ between versions. */
static int data_fits(void) { return place.address && data_bytes <= place.bytes; }

static void put_data(void) {
  if (data_fits()) CU(cuMemcpyHtoD_v2, place.address, data, data_bytes);
}

/* The script's `restore OFFSET BYTES`: saves a part of the current place that the kernel
 * overwrites, to be put back before each launch so that all get the same input. */
static void add_restore(void) {
  const uint64_t offset = number();
  const uint64_t bytes = number();
  if (!data_fits()) return;
  struct Item part = {.code = place.code, .address = place.address + offset, .bytes = bytes};
  CU(cuMemAlloc_v2, &part.saved_copy, part.bytes);
  CU(cuMemcpyDtoDAsync_v2, part.saved_copy, part.address, part.bytes, 0);
  add(&restores, part);
}

/* The script's `expect`: takes the data that was loaded last as what a launch must leave at the
 * current place, for `check` to compare. */
static void add_expectation(void) {
  if (!data_fits()) return;
  add(&expectations,
      (struct Item){
          .code = place.code, .address = place.address, .bytes = data_bytes, .expected = data});
  data = NULL;
}

/* Carries out one command of the replay's script. Each action reads its own operands from the
 * script. */
static void follow(const char* command) {
  static const struct {
    const char* name;
    void (*action)(void);
  } kCommands[] = {
      {"reserve", reserve},          {"launch", begin_launch},    {"map", map},
      {"code", load_code},           {"data", load_data},         {"link", link_pointer},
      {"arguments", take_arguments}, {"at", find_place},          {"put", put_data},
      {"restore", add_restore},      {"expect", add_expectation}, {"check", check},
      {"time", take_turns},
  };
  for (size_t i = 0; i < sizeof kCommands / sizeof *kCommands; ++i) {
    if (strcmp(command, kCommands[i].name) == 0) {
      kCommands[i].action();
      return;
    }
  }
  fail(command, "there is no such command");
}

/* Replays captured kernel launches, apart from their program, as the script in argv[1] says. */
int main(int argc, char** argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (argc == 2) script = fopen(argv[1], "r");
  if (!script) fail("usage", "main SCRIPT");
  srandom(time(NULL) ^ getpid());
  start();
  for (const char* command = word(); *command; command = word()) follow(command);
  /* Leaving this way skips the driver's own clearing up, which takes a while. */
  _exit(0);
}
