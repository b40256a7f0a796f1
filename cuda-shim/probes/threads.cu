// What a launch costs each host thread when several launch at once, each on its own stream.
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "support.cuh"

namespace {

constexpr int kLaunches = 100;

__global__ void threaded_kernel() {}

void launch_all(cudaStream_t stream) {
  for (int i = 0; i < kLaunches; ++i) threaded_kernel<<<1, 1, 0, stream>>>();
}

// Threads that sleep between turns and spin just before one, so that waking them is not timed.
class Crew {
 public:
  explicit Crew(int size) {
    for (int i = 0; i < size; ++i) streams_.push_back(make_stream());
    for (auto& stream : streams_) threads_.emplace_back(&Crew::serve, this, stream.get());
  }
  ~Crew() {
    quitting_ = true;
    wake();
    for (std::thread& thread : threads_) thread.join();
  }

  // Wakes the threads, and returns once all of them spin, ready for `go`.
  void get_ready() {
    ready_ = done_ = 0;
    wake();
    while (ready_ < threads_.size()) std::this_thread::yield();
  }
  void go() { started_ = called_; }
  void wait() {
    while (done_ < threads_.size()) std::this_thread::yield();
  }

 private:
  void wake() {
    const std::lock_guard<std::mutex> lock(mutex_);
    ++called_;
    wake_.notify_all();
  }

  // The loop of one thread. In each turn it sleeps until `get_ready`, spins until `go`, and then
  // launches. It is awake before the clock starts, so only its launches are timed.
  void serve(cudaStream_t stream) {
    for (unsigned turn = 1;; ++turn) {
      {
        std::unique_lock<std::mutex> lock(mutex_);
        wake_.wait(lock, [&] { return called_ >= turn; });
      }
      ++ready_;
      while (started_ < turn && !quitting_) std::this_thread::yield();
      if (quitting_) return;
      launch_all(stream);
      ++done_;
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  unsigned called_ = 0;
  std::atomic<unsigned> started_{0}, ready_{0}, done_{0};
  std::atomic<bool> quitting_{false};
  std::vector<Owned<cudaStream_t>> streams_;
  std::vector<std::thread> threads_;
};

// Measures whether host threads slow each other's launches: this thread and the others all launch
// at once, each on its own stream. `state.skip` does not return.
void threads(State& state) {
  const int count = state.param("threads");
  if (int(std::thread::hardware_concurrency()) < count) state.skip("too few CPU cores");
  const cudaStream_t stream = state.stream();
  Crew others(count - 1);
  state.reset([&] { others.get_ready(); });
  state.operations(kLaunches);
  state.time(
      [&] {
        others.go();
        launch_all(stream);
        others.wait();
      },
      cuda_compare::enqueue);
}
// Locks in the C library and the driver cost more once a process has had several threads.
CUDA_COMPARE_BENCHMARK("launch/host", threads).axis("threads", {1, 2, 4}).own_process();

}  // namespace
