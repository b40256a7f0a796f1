// What it costs to wait for the GPU: how often, through which call, and spinning or asleep.
#include "support.cuh"

namespace {

__global__ void awaited_kernel(uint64_t duration_ns) {
  if (duration_ns) wait_ns(duration_ns);
}

// Measures the cost per launch with a wait after each, or with one wait for all ten. The difference
// is the price of waiting often.
template <bool kWaitAfterEach>
void ten_launches(State& state) {
  const int launches = 10;
  const cudaStream_t stream = state.stream();
  state.operations(launches);
  state.time_call([&] {
    for (int i = 1; i <= launches; ++i) {
      awaited_kernel<<<1, 1, 0, stream>>>(0);
      if (kWaitAfterEach || i == launches) cudaStreamSynchronize(stream);
    }
  });
}
CUDA_COMPARE_BENCHMARK("sync/each", ten_launches<true>);
CUDA_COMPARE_BENCHMARK("sync/once", ten_launches<false>);

// Times an empty launch followed by `wait`, so that the ways of waiting for the GPU can be
// compared.
template <class Wait>
void launch_and(State& state, Wait wait) {
  const cudaStream_t stream = state.stream();
  state.time_call([&] {
    awaited_kernel<<<1, 1, 0, stream>>>(0);
    wait(stream);
  });
}

void stream_wait(State& state) { launch_and(state, cudaStreamSynchronize); }
CUDA_COMPARE_BENCHMARK("sync/stream", stream_wait);

void event_wait(State& state) {
  const Owned<cudaEvent_t> event = make_event();
  launch_and(state, [&](cudaStream_t stream) {
    cudaEventRecord(event.get(), stream);
    cudaEventSynchronize(event.get());
  });
}
CUDA_COMPARE_BENCHMARK("sync/event", event_wait);

void device_wait(State& state) {
  launch_and(state, [](cudaStream_t) { cudaDeviceSynchronize(); });
}
CUDA_COMPARE_BENCHMARK("sync/device", device_wait);

// Measures the time and the CPU that it takes to wait for a kernel of 200 microseconds, spinning or
// asleep as kSchedule says. That flag holds for a whole context, so it needs a process of its own.
template <unsigned kSchedule>
void scheduled(State& state) {
  CUDA_COMPARE_TRY(cudaSetDeviceFlags(kSchedule));
  const cudaStream_t stream = state.stream();
  state.time([&] { awaited_kernel<<<1, 1, 0, stream>>>(200 * 1000); },
             cuda_compare::round_trip | cuda_compare::cpu);
}
CUDA_COMPARE_BENCHMARK("sync/spin", scheduled<cudaDeviceScheduleSpin>).own_process();
CUDA_COMPARE_BENCHMARK("sync/blocking", scheduled<cudaDeviceScheduleBlockingSync>).own_process();

}  // namespace
