// How a benchmark ends early: an exception that the entry points turn into a status.
#pragma once

#include <cuda_compare.h>

namespace cuda_compare {
namespace detail {

// Not a std::exception, so that a benchmark's own handlers let it pass.
struct Stop {
  uint32_t status;
  std::string message;
};

// Ends the benchmark, by throwing, if a CUDA call failed. A lack of room has a status of its own,
// since the cells that are compared can then be run one after another.
void try_cuda(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return;
  const bool no_room = error == cudaErrorMemoryAllocation || error == cudaErrorDevicesUnavailable;
  const uint32_t status = no_room ? CUDA_COMPARE_NO_ROOM : CUDA_COMPARE_FAILED;
  throw Stop{status, std::string(call) + ": " + cudaGetErrorName(error) + " (" +
                         cudaGetErrorString(error) + ")"};
}

// Waits for the GPU, and throws if any work so far has failed. A bad launch shows in the last
// error, a fault only once the GPU has got to it.
inline void settle() {
  try_cuda(cudaGetLastError(), "launching");
  try_cuda(cudaDeviceSynchronize(), "running on the GPU");
}

// Runs `action`, and turns any exception into a status and a message, since none may cross the C
// ABI or leave a coroutine's stack.
template <class Action>
Stop outcome_of(Action action) {
  try {
    action();
    return Stop{CUDA_COMPARE_OK, ""};
  } catch (const Stop& stop) {
    return stop;
  } catch (const std::bad_alloc& error) {
    return Stop{CUDA_COMPARE_NO_ROOM, error.what()};
  } catch (const std::exception& error) {
    return Stop{CUDA_COMPARE_FAILED, std::string("exception: ") + error.what()};
  } catch (...) {
    return Stop{CUDA_COMPARE_FAILED, "an exception of unknown type"};
  }
}

}  // namespace detail
}  // namespace cuda_compare
