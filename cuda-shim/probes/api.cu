// Everyday runtime calls, repeated.
#include "support.cuh"

// Headers of CUDA 12 rename this call to one that older runtimes lack.
#if CUDA_COMPARE_RUNTIME < 12000
extern "C" cudaError_t get_properties(cudaDeviceProp*, int) asm("cudaGetDeviceProperties");
#else
#define get_properties cudaGetDeviceProperties
#endif

namespace {

// A swapped runtime may write a larger struct than these headers describe.
template <class T>
union Roomy {
  Roomy() {}
  T value;
  char room[sizeof(T) + 1024];
};

__global__ void queried_kernel() {}

void device_properties(State& state) {
  Roomy<cudaDeviceProp> properties;
  state.time_call([&] { get_properties(&properties.value, 0); });
}
CUDA_COMPARE_BENCHMARK("api/device-properties", device_properties);

void device_attribute(State& state) {
  int value;
  state.time_call([&] { cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, 0); });
}
CUDA_COMPARE_BENCHMARK("api/device-attribute", device_attribute);

void set_device(State& state) {
  state.time_call([] { cudaSetDevice(0); });
}
CUDA_COMPARE_BENCHMARK("api/set-device", set_device);

void last_error(State& state) {
  state.time_call([] { cudaGetLastError(); });
}
CUDA_COMPARE_BENCHMARK("api/last-error", last_error);

void create_event(State& state) {
  state.time_call([] { make_event(); });
}
CUDA_COMPARE_BENCHMARK("api/create-event", create_event);

void create_stream(State& state) {
  state.time_call([] { make_stream(); });
}
CUDA_COMPARE_BENCHMARK("api/create-stream", create_stream);

void record_event(State& state) {
  const Owned<cudaEvent_t> event = make_event();
  const cudaStream_t stream = state.stream();
  state.time([&] { cudaEventRecord(event.get(), stream); }, cuda_compare::enqueue);
}
CUDA_COMPARE_BENCHMARK("api/record-event", record_event);

void query_stream(State& state) {
  const cudaStream_t stream = state.stream();
  state.time_call([&] { cudaStreamQuery(stream); });
}
CUDA_COMPARE_BENCHMARK("api/query-stream", query_stream);

void pointer_attributes(State& state) {
  const char* buffer = state.zeros<char>(1);
  Roomy<cudaPointerAttributes> attributes;
  state.time_call([&] { cudaPointerGetAttributes(&attributes.value, buffer); });
}
CUDA_COMPARE_BENCHMARK("api/pointer-attributes", pointer_attributes);

void function_attributes(State& state) {
  Roomy<cudaFuncAttributes> attributes;
  state.time_call([&] { cudaFuncGetAttributes(&attributes.value, queried_kernel); });
}
CUDA_COMPARE_BENCHMARK("api/function-attributes", function_attributes);

void occupancy(State& state) {
  int blocks;
  state.time_call(
      [&] { cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, queried_kernel, kThreads, 0); });
}
CUDA_COMPARE_BENCHMARK("api/occupancy", occupancy);

void memory_info(State& state) {
  size_t free, total;
  state.time_call([&] { cudaMemGetInfo(&free, &total); });
}
CUDA_COMPARE_BENCHMARK("api/memory-info", memory_info);

}  // namespace
