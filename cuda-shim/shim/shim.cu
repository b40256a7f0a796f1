// The cell's C ABI. The rest of the shim is included here, so that it costs one run of nvcc.
// A function with a static variable is hidden, or all cells in a process would share that variable.
#include <dlfcn.h>

#include <memory>

#include "launches.cuh"
#include "timers.cuh"

#ifndef CUDA_COMPARE_FLAGS_HEX
#define CUDA_COMPARE_FLAGS_HEX x
#endif
#define CUDA_COMPARE_QUOTE(token) #token
#define CUDA_COMPARE_TEXT(macro) CUDA_COMPARE_QUOTE(macro)

namespace cuda_compare {
namespace detail {
namespace {

// A blocked batch stays far below the launch queue's depth of about 1000.
constexpr uint32_t kLargestGpuBatch = 64;
constexpr uint32_t kLargestCallBatch = 4096;

Session* current = nullptr;
std::string last_message;
std::vector<char> output_copy;
std::vector<cuda_compare_launch> launches_found;

// Runs the body of a function of the C ABI, which no exception may cross. It returns the status,
// and keeps the message for the loader to ask for.
template <class Action>
uint32_t status_of(Action action) {
  const Stop outcome = outcome_of(action);
  last_message = outcome.message;
  return outcome.status;
}

Session& open_session() {
  if (!current) throw Stop{CUDA_COMPARE_FAILED, "no benchmark is open"};
  return *current;
}

// Closes the open benchmark, if any. Its function is paused inside `State::time`, and now runs on
// to its end, so that it cleans up.
void finish() {
  if (!current) return;
  const std::unique_ptr<Session> session(current);
  current = nullptr;
  session->body.resume();
}

// Opens a benchmark for timing: runs its function until that pauses in `State::time`, and fills
// `opened` with what the loader needs to plan its turns. The work is run once, unless it is its
// first use that is to be timed.
void begin(const Instance& instance, std::function<void(State&)> function,
           cuda_compare_opened* opened) {
  finish();
  if (instance.process == CUDA_COMPARE_SHARED_PROCESS) {
    try_cuda(cudaFree(nullptr), "creating the context");
    // A benchmark that skipped may have left an error behind.
    cudaGetLastError();
  }
  std::unique_ptr<Session> session(new Session(instance, std::move(function)));
  session->body.resume();
  if (session->body.finished()) session->state.fail("the benchmark never called state.time()");
  current = session.release();

  const bool first_use = instance.process == CUDA_COMPARE_FIRST_USE;
  if (!first_use) {
    // Loading a kernel can wait for the GPU, so each must have run before the blocker starts.
    current->state.stream();
    run_untimed(*current);
  }
  const bool cold = first_use && std::isnan(current->memory);
  opened->metrics = cold ? 1u << CUDA_COMPARE_COLD : current->metrics;
  const bool plain_call = !current->leaves_gpu_work && !needs_reset(*current);
  opened->largest_batch = first_use ? 1 : plain_call ? kLargestCallBatch : kLargestGpuBatch;
  opened->outputs = uint32_t(current->outputs.size());
  opened->operations = current->operations;
  opened->gpu_steps = current->gpu_steps;
  opened->bytes = current->bytes;
  opened->items = current->items;
}

// Lets the loader list the benchmarks without a GPU. It returns 0 past the last one.
uint32_t describe(uint32_t index, cuda_compare_benchmark* benchmark) {
  const Instance* instance = find_instance(index);
  if (!instance) return 0;
  *benchmark = cuda_compare_benchmark{instance->name.c_str(), instance->process};
  return 1;
}

const char* message() { return last_message.c_str(); }

// The C ABI's call to set up the benchmark with this index, so that it can be timed.
uint32_t open(uint32_t index, cuda_compare_opened* opened) {
  return status_of([&] {
    const Instance* instance = find_instance(index);
    if (!instance) throw Stop{CUDA_COMPARE_FAILED, "no such benchmark"};
    begin(*instance, instance->function, opened);
  });
}

// Opens a benchmark whose work is a callback of the loader's, so that the same timers measure it.
// The probe that launches through the driver alone is made this way.
uint32_t open_foreign(cuda_compare_work work, void* user, cuda_compare_opened* opened) {
  const auto function = [=](State& state) {
    state.time_on_streams([&](cudaStream_t stream) {
      if (const int error = work(user, stream)) state.fail("CUDA error " + std::to_string(error));
    });
  };
  const Instance instance{"", nullptr, CUDA_COMPARE_SHARED_PROCESS, {}};
  return status_of([&] { begin(instance, function, opened); });
}

uint32_t turn(const cuda_compare_turn* turn, cuda_compare_sample* sample) {
  return status_of([&] { *sample = take_turn(open_session(), *turn); });
}

// Gives the loader a copy of a buffer that the benchmark marked with `State::check`, to compare
// with that of the baseline's build. The copy holds until the next call.
uint32_t read_output(uint32_t index, cuda_compare_output* copy) {
  return status_of([&] {
    const Output& output = open_session().outputs.at(index);
    output_copy.resize(output.elements * output.element_bytes);
    try_cuda(cudaMemcpy(output_copy.data(), output.buffer, output_copy.size(), cudaMemcpyDefault),
             ("reading the output '" + output.name + "'").c_str());
    *copy = cuda_compare_output{output.name.c_str(),       output.kind,
                                output.element_bytes,      output.elements,
                                output.tolerance.relative, output.tolerance.absolute,
                                output_copy.data()};
  });
}

// Runs the checks that the benchmark registered with `State::verify`. A false one makes it `wrong`.
uint32_t verify() {
  return status_of([] {
    for (const auto& claim : open_session().claims) {
      if (!claim.second()) throw Stop{CUDA_COMPARE_WRONG, "its own check failed: " + claim.first};
    }
  });
}

uint32_t close() { return status_of(finish); }

// Tells which CUDA runtime this process really loaded, and from which file, so that a time is not
// put down to the wrong toolkit.
uint32_t runtime(cuda_compare_runtime* runtime) {
  return status_of([&] {
    int version = 0;
    CUDA_COMPARE_TRY(cudaRuntimeGetVersion(&version));
    Dl_info file = {};
    dladdr(reinterpret_cast<void*>(&cudaRuntimeGetVersion), &file);
    *runtime = cuda_compare_runtime{uint32_t(version), file.dli_fname ? file.dli_fname : ""};
  });
}

// Gives the loader the kernels that the open benchmark launches, so that a change in its time can
// be set beside their code. The list holds until the next call.
uint32_t launches(const cuda_compare_launch** first, uint32_t* count) {
  return status_of([&] {
    launches_found = find_launches(open_session());
    *first = launches_found.data();
    *count = uint32_t(launches_found.size());
  });
}

}  // namespace

// The table through which the loader calls this library. It also records the compiler and the
// flags, so that the loader can tell which build it has.
const cuda_compare_cell* entry() {
  // The hexadecimal flags start with an x, which makes them one token even when empty.
  static const cuda_compare_cell cell = {
      CUDA_COMPARE_ABI,
      {{__CUDACC_VER_MAJOR__, __CUDACC_VER_MINOR__, __CUDACC_VER_BUILD__},
       &CUDA_COMPARE_TEXT(CUDA_COMPARE_FLAGS_HEX)[1],
       __VERSION__},
      describe,
      message,
      open,
      open_foreign,
      turn,
      read_output,
      verify,
      close,
      runtime,
      launches};
  return &cell;
}

}  // namespace detail
}  // namespace cuda_compare

const cuda_compare_cell* cuda_compare_entry() { return cuda_compare::detail::entry(); }
