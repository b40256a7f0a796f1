// Benchmarks for cuda-compare. C++11, CUDA 10.2 and later.
//
//   void saxpy(cuda_compare::State& state) {
//     const int n = state.param("n");
//     const float* x = state.random<float>(n);
//     float* y = state.zeros<float>(n);
//     state.check("y", y, n);
//     state.time([&] { kernel<<<(n + 255) / 256, 256, 0, state.stream()>>>(x, y, n); });
//   }
//   CUDA_COMPARE_BENCHMARK("saxpy", saxpy).axis("n", {1 << 16, 1 << 24});
#ifndef CUDA_COMPARE_H
#define CUDA_COMPARE_H

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

#include "cuda_compare_abi.h"

// The runtime API that may be called, as 1000 * major + 10 * minor. Guard on this and not on
// CUDART_VERSION, which describes only the headers: a cell can link an older runtime.
#if defined(CUDA_COMPARE_LINKED_RUNTIME) && CUDA_COMPARE_LINKED_RUNTIME < CUDART_VERSION
#define CUDA_COMPARE_RUNTIME CUDA_COMPARE_LINKED_RUNTIME
#else
#define CUDA_COMPARE_RUNTIME CUDART_VERSION
#endif

// Ends the benchmark, naming the call and the error, unless `call` returns cudaSuccess.
#define CUDA_COMPARE_TRY(call) ::cuda_compare::detail::try_cuda((call), #call)

// Registers `void function(cuda_compare::State&)`. Options of Benchmark can be chained on.
#define CUDA_COMPARE_BENCHMARK(name, ...) \
  CUDA_COMPARE_DETAIL_KEEP = ::cuda_compare::detail::add(name, nullptr, {__VA_ARGS__})

// Registers `template <class T> void function(cuda_compare::State&)` once for each type.
#define CUDA_COMPARE_TEMPLATE(name, function, ...)                                       \
  CUDA_COMPARE_DETAIL_TEMPLATE(CUDA_COMPARE_DETAIL_UNIQUE, name, function, #__VA_ARGS__, \
                               __VA_ARGS__)

struct __half;
struct __nv_bfloat16;

namespace cuda_compare {

// What State::time measures. Combine with |.
enum Metric : unsigned {
  enqueue = 1u << CUDA_COMPARE_ENQUEUE,        // host time to issue the work
  device = 1u << CUDA_COMPARE_DEVICE,          // GPU time to run it
  round_trip = 1u << CUDA_COMPARE_ROUND_TRIP,  // issue and wait; for work that synchronises
  cpu = 1u << CUDA_COMPARE_CPU,                // CPU time used during a round trip
};

// Two floats agree if |a - b| <= absolute + relative * max(|a|, |b|).
struct Tolerance {
  // The default suits the element type, and takes `absolute` from the size of the output's values.
  Tolerance() : relative(-1), absolute(-1) {}
  explicit Tolerance(double relative, double absolute = 0)
      : relative(relative), absolute(absolute) {}
  double relative, absolute;
};

class State;

namespace detail {
struct Session;
using Function = void (*)(State&);
void try_cuda(cudaError_t error, const char* call);

template <class T>
constexpr uint32_t element_kind() {
  return std::is_same<T, __nv_bfloat16>::value ? CUDA_COMPARE_BFLOAT
         : !std::is_integral<T>::value         ? CUDA_COMPARE_FLOAT
         : std::is_signed<T>::value            ? CUDA_COMPARE_SIGNED
                                               : CUDA_COMPARE_UNSIGNED;
}

// SplitMix64: the same stream under every compiler, which <random>'s distributions are not.
inline uint64_t mix(uint64_t seed, uint64_t index) {
  uint64_t bits = (seed << 40) + (index + 1) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebull;
  return bits ^ (bits >> 31);
}

template <class T>
T random_value(uint64_t bits, std::true_type /*integral*/) {
  return static_cast<T>(bits & static_cast<uint64_t>(std::numeric_limits<T>::max()));
}

template <class T>
T random_value(uint64_t bits, std::false_type /*integral*/) {
  return T(static_cast<float>(bits >> 40) / 16777216.0f);
}
}  // namespace detail

// A benchmark's view of its run. The function sets up, calls `time` once, and cleans up.
class State {
 public:
  explicit State(detail::Session& session) : session_(session) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  // This run's value of an axis.
  int64_t param(const char* axis) const;

  // The stream that is timed. Work on the default stream is ordered with it, and counts too.
  cudaStream_t stream();
  void use_stream(cudaStream_t stream);

  // Device buffers, freed when the benchmark ends.
  template <class T>
  T* zeros(size_t count) {
    return static_cast<T*>(allocate(nullptr, count * sizeof(T)));
  }
  template <class T>
  T* upload(const std::vector<T>& values) {
    return static_cast<T*>(allocate(values.data(), values.size() * sizeof(T)));
  }
  // Seeded, so the same in every cell: integers from 0 to their maximum, others in [0, 1].
  template <class T>
  T* random(size_t count) {
    const uint64_t seed = next_seed();
    std::vector<T> values(count);
    for (size_t i = 0; i < count; ++i) {
      values[i] = detail::random_value<T>(detail::mix(seed, i), std::is_integral<T>());
    }
    return upload(values);
  }
  template <class T>
  std::vector<T> download(const T* buffer, size_t count) {
    std::vector<T> values(count);
    CUDA_COMPARE_TRY(cudaMemcpy(values.data(), buffer, count * sizeof(T), cudaMemcpyDefault));
    return values;
  }

  // Marks an output. It is compared with the baseline cell's after the first and the last launch.
  template <class T>
  void check(const std::string& name, const T* buffer, size_t count,
             Tolerance tolerance = Tolerance()) {
    static_assert((std::is_arithmetic<T>::value && sizeof(T) <= 8) ||
                      std::is_same<T, __half>::value || std::is_same<T, __nv_bfloat16>::value,
                  "check takes numbers: cast a buffer of vectors or structs to its element type");
    add_output(name, buffer, count, detail::element_kind<T>(), sizeof(T), tolerance);
  }
  // A check that needs no baseline, run at the same times. If it is false, the cell is `wrong`.
  void verify(const std::string& claim, std::function<bool()> holds);

  // Runs, untimed, before every call of the work. Each call is then timed by itself.
  void reset(std::function<void()> action);
  // A reset that puts back what the buffer holds now.
  template <class T>
  void restore(T* buffer, size_t count) {
    restore_bytes(buffer, count * sizeof(T));
  }
  // A reset that empties the L2 cache, which is otherwise warm.
  void flush_l2();

  // What one operation moves or handles, for the throughput column.
  void bytes(double count);
  void items(double count);
  // How many operations one call of the work holds (default 1). Times are per operation.
  void operations(double count);
  // How many kernels or grid-wide barriers one operation holds. Each is a little faster or slower
  // in each process, so the smallest change that counts grows with them. Plain launches are counted
  // for you; those in a graph or from the device are not.
  void gpu_steps(double count);

  // Both end the benchmark: `skip` because a feature is missing, `fail` because something broke.
  [[noreturn]] void skip(const std::string& reason);
  [[noreturn]] void fail(const std::string& reason);

  // Times `work`, calling it many times. Returns when all timing is over, so capture by reference.
  void time(std::function<void()> work, unsigned metrics = enqueue | device);
  // The same for work that is told its stream, which changes from turn to turn. A launch takes the
  // GPU up to 200 ns more on one stream than another, so this decides a very short kernel sooner.
  void time_on_streams(std::function<void(cudaStream_t)> work, unsigned metrics = enqueue | device);
  // The same for a call that leaves nothing on the GPU to wait for. It is a `round_trip`.
  void time_call(std::function<void()> work, unsigned metrics = round_trip);
  // In place of a time: an amount of memory, in bytes.
  void report_memory(double bytes);

 private:
  void* allocate(const void* contents, size_t bytes);
  uint64_t next_seed();
  void add_output(const std::string& name, const void* buffer, size_t count, uint32_t kind,
                  uint32_t element_bytes, Tolerance tolerance);
  void restore_bytes(void* buffer, size_t bytes);

  detail::Session& session_;
};

// Options of a registered benchmark.
class Benchmark {
 public:
  // Runs once for each value, and for each combination with other axes, as "name/axis=value".
  virtual Benchmark& axis(const char* name, std::vector<int64_t> values) = 0;
  // For a benchmark that changes the whole context. Its function runs before the context exists.
  virtual Benchmark& own_process() = 0;
  // Times the first call of the work in a fresh process, as `cold`.
  virtual Benchmark& cold() = 0;

 protected:
  ~Benchmark() = default;
};

namespace detail {
Benchmark& add(const char* name, const char* type_names, std::vector<Function> functions);

template <template <class> class Caller, class... Types>
std::vector<Function> instances() {
  return {&Caller<Types>::call...};
}
}  // namespace detail
}  // namespace cuda_compare

#define CUDA_COMPARE_DETAIL_PASTE(a, b) a##b
#define CUDA_COMPARE_DETAIL_JOIN(a, b) CUDA_COMPARE_DETAIL_PASTE(a, b)
#define CUDA_COMPARE_DETAIL_UNIQUE CUDA_COMPARE_DETAIL_JOIN(cuda_compare_entry_, __COUNTER__)
#define CUDA_COMPARE_DETAIL_KEEP \
  __attribute__((unused)) static ::cuda_compare::Benchmark& CUDA_COMPARE_DETAIL_UNIQUE
#define CUDA_COMPARE_DETAIL_TEMPLATE(caller, name, function, type_names, ...) \
  namespace {                                                                 \
  template <class T>                                                          \
  struct caller {                                                             \
    static void call(::cuda_compare::State& state) { function<T>(state); }    \
  };                                                                          \
  }                                                                           \
  CUDA_COMPARE_DETAIL_KEEP = ::cuda_compare::detail::add(                     \
      name, type_names, ::cuda_compare::detail::instances<caller, __VA_ARGS__>())

#endif
