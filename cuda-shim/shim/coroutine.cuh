// Runs a function on a stack of its own, so that it can pause with its locals alive.
//
// This lets a benchmark read top to bottom, capturing by reference, while its loader decides when
// each turn happens. A thread would do too, but CUDA keeps state per thread.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#include "stop.cuh"

namespace cuda_compare {
namespace detail {

class Coroutine {
 public:
  // Gives `body` a stack of its own, so that a benchmark can pause inside `State::time` with its
  // locals alive. Nothing runs until `resume`.
  explicit Coroutine(std::function<void()> body) : body_(std::move(body)) {
    stack_ = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack_ == MAP_FAILED) throw std::bad_alloc();
    mprotect(stack_, kGuardBytes, PROT_NONE);
    getcontext(&inside_);
    inside_.uc_stack.ss_sp = stack_;
    inside_.uc_stack.ss_size = kStackBytes;
    inside_.uc_link = &outside_;
    makecontext(&inside_, &Coroutine::enter, 0);
  }
  ~Coroutine() { munmap(stack_, kStackBytes); }
  Coroutine(const Coroutine&) = delete;
  Coroutine& operator=(const Coroutine&) = delete;

  // Runs the body until it pauses or ends, and throws whatever ended it.
  void resume() {
    if (finished_) return;
    running() = this;
    swapcontext(&outside_, &inside_);
    if (outcome_.status != CUDA_COMPARE_OK) throw outcome_;
  }
  void pause() { swapcontext(&inside_, &outside_); }
  bool finished() const { return finished_; }

 private:
  static constexpr size_t kStackBytes = 16 << 20;
  static constexpr size_t kGuardBytes = 64 << 10;

  // makecontext cannot pass a pointer portably.
  __attribute__((visibility("hidden"))) static Coroutine*& running() {
    static Coroutine* coroutine = nullptr;
    return coroutine;
  }
  // The first function on the new stack. No exception can leave that stack, so it keeps the outcome
  // for `resume` to throw.
  static void enter() {
    Coroutine& self = *running();
    self.outcome_ = outcome_of(self.body_);
    self.finished_ = true;
  }

  std::function<void()> body_;
  void* stack_;
  ucontext_t inside_, outside_;
  Stop outcome_{CUDA_COMPARE_OK, ""};
  bool finished_ = false;
};

}  // namespace detail
}  // namespace cuda_compare
