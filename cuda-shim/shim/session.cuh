// An open benchmark: what its function has set up, and the State through which it does so.
#pragma once

#include <cmath>

#include "coroutine.cuh"
#include "registry.cuh"

namespace cuda_compare {
namespace detail {

struct Output {
  std::string name;
  const void* buffer;
  size_t elements;
  uint32_t kind, element_bytes;
  Tolerance tolerance;
};

// Streams that were created close together are about equally fast, so there are many, and
// consecutive turns take ones that lie far apart.
constexpr size_t kManyStreams = 128, kStreamStride = 37;

struct Session {
  Session(const Instance& instance, std::function<void(State&)> function)
      : instance(instance), state(*this), body([this, function] { function(state); }) {}
  ~Session() {
    for (void* buffer : buffers) cudaFree(buffer);
    if (own_stream) cudaStreamDestroy(own_stream);
    for (cudaStream_t one : many_streams) cudaStreamDestroy(one);
  }

  // For `time_on_streams`, gives the next turn another stream, so that no one stream's speed biases
  // it.
  void move_to_next_stream() {
    if (many_streams.empty()) return;
    state.use_stream(many_streams[streams_taken++ * kStreamStride % many_streams.size()]);
  }

  // Keeps the work that is to be timed, and pauses the benchmark's function with its locals alive,
  // while the loader times batches of that work. It returns once the benchmark is closed. `fail`
  // throws.
  void await_turns(std::function<void()> timed, unsigned asked) {
    if (work) state.fail("a benchmark calls time() only once; register a second one instead");
    if (asked == 0) state.fail("time() was given no metric");
    work = std::move(timed);
    metrics = asked;
    body.pause();
  }

  const Instance instance;
  State state;
  Coroutine body;

  std::function<void()> work;
  unsigned metrics = 0;
  bool leaves_gpu_work = true;
  double operations = 1, gpu_steps = 0, bytes = 0, items = 0, memory = NAN;

  bool has_stream = false;
  cudaStream_t stream = nullptr, own_stream = nullptr;
  std::vector<cudaStream_t> many_streams;
  size_t streams_taken = 0;
  std::vector<void*> buffers;
  uint64_t seeds = 0;

  std::vector<std::function<void()>> resets;
  void* l2_filler = nullptr;
  size_t l2_filler_bytes = 0;

  std::vector<Output> outputs;
  std::vector<std::pair<std::string, std::function<bool()>>> claims;
};

}  // namespace detail

// This run's value of an axis that the benchmark is swept over. An unknown name ends the benchmark.
int64_t State::param(const char* axis) const {
  for (const auto& param : session_.instance.params) {
    if (param.first == axis) return param.second;
  }
  session_.state.fail(std::string("no axis is named '") + axis + "': add .axis(\"" + axis +
                      "\", {...}) where the benchmark is registered");
}

// The stream that is timed. It is made on first use, since a benchmark may choose its own, or may
// have to start without a context.
cudaStream_t State::stream() {
  if (!session_.has_stream) {
    // Launches that name no stream must be blocked and timed too. They wait for a blocking stream,
    // unless the flags send them to the thread's own, which waits for no other.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    use_stream(cudaStreamPerThread);
#else
    CUDA_COMPARE_TRY(cudaStreamCreate(&session_.own_stream));
    use_stream(session_.own_stream);
#endif
  }
  return session_.stream;
}

void State::use_stream(cudaStream_t stream) {
  session_.stream = stream;
  session_.has_stream = true;
}

// Makes a benchmark's GPU buffer, which is freed when the benchmark closes. It holds `contents`, or
// zeros if that is null.
void* State::allocate(const void* contents, size_t bytes) {
  void* buffer = nullptr;
  CUDA_COMPARE_TRY(cudaMalloc(&buffer, bytes));
  session_.buffers.push_back(buffer);
  if (contents) {
    CUDA_COMPARE_TRY(cudaMemcpy(buffer, contents, bytes, cudaMemcpyHostToDevice));
  } else {
    CUDA_COMPARE_TRY(cudaMemset(buffer, 0, bytes));
  }
  // Both can return early, and non-blocking streams would not wait for them.
  detail::settle();
  return buffer;
}

uint64_t State::next_seed() { return session_.seeds++; }

void State::add_output(const std::string& name, const void* buffer, size_t count, uint32_t kind,
                       uint32_t element_bytes, Tolerance tolerance) {
  session_.outputs.push_back(detail::Output{name, buffer, count, kind, element_bytes, tolerance});
}

void State::verify(const std::string& claim, std::function<bool()> holds) {
  session_.claims.emplace_back(claim, std::move(holds));
}

void State::reset(std::function<void()> action) { session_.resets.push_back(std::move(action)); }

// Saves a buffer, and has it put back before each call, so that work that changes its input always
// starts from the same data.
void State::restore_bytes(void* buffer, size_t bytes) {
  void* saved = allocate(nullptr, bytes);
  CUDA_COMPARE_TRY(cudaMemcpy(saved, buffer, bytes, cudaMemcpyDefault));
  reset([=] { CUDA_COMPARE_TRY(cudaMemcpy(buffer, saved, bytes, cudaMemcpyDefault)); });
}

// Has every call timed with a cold L2 cache. This only allocates the buffer that is overwritten
// before each call to empty the cache.
void State::flush_l2() {
  int gpu = 0, l2_bytes = 0;
  CUDA_COMPARE_TRY(cudaGetDevice(&gpu));
  CUDA_COMPARE_TRY(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, gpu));
  // Twice the size, since the cache does not evict strictly by age.
  session_.l2_filler_bytes = 2 * size_t(l2_bytes);
  session_.l2_filler = allocate(nullptr, session_.l2_filler_bytes);
}

void State::bytes(double count) { session_.bytes = count; }

void State::items(double count) { session_.items = count; }

void State::operations(double count) {
  if (!(count > 0)) fail("operations() takes a positive number");
  session_.operations = count;
}

void State::gpu_steps(double count) { session_.gpu_steps = count; }

void State::skip(const std::string& reason) { throw detail::Stop{CUDA_COMPARE_SKIPPED, reason}; }

void State::fail(const std::string& reason) { throw detail::Stop{CUDA_COMPARE_FAILED, reason}; }

void State::time(std::function<void()> work, unsigned metrics) {
  session_.await_turns(std::move(work), metrics);
}

// Times work on another stream in each turn. Streams differ by up to 200 ns a launch, which would
// bias a short kernel that stayed on one.
void State::time_on_streams(std::function<void(cudaStream_t)> work, unsigned metrics) {
  while (session_.many_streams.size() < detail::kManyStreams) {
    cudaStream_t created = nullptr;
    CUDA_COMPARE_TRY(cudaStreamCreate(&created));
    session_.many_streams.push_back(created);
  }
  session_.move_to_next_stream();
  time([&] { work(session_.stream); }, metrics);
}

void State::time_call(std::function<void()> work, unsigned metrics) {
  session_.leaves_gpu_work = false;
  session_.await_turns(std::move(work), metrics);
}

// Gives an amount of memory in place of a time. The loader still takes a turn, so that gets empty
// work.
void State::report_memory(double bytes) {
  session_.memory = bytes;
  time_call([] {}, 1u << CUDA_COMPARE_MEMORY);
}

}  // namespace cuda_compare
