// Launches a kernel 300 times, the last third from graphs, and then ends in the way that it is
// told.
#include <signal.h>
#include <unistd.h>

#include <string>

__global__ void work(float* x, int steps) {
  float value = *x;
  for (int i = 0; i < steps; ++i) value = value * 0.99f + 1;
  *x = value;
}

int main(int, char** arguments) {
  const std::string how = arguments[1];
  float* x;
  cudaMalloc(&x, sizeof *x);
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  const auto launch = [&] {
    for (int i = 0; i < 100; ++i) work<<<1, 1, 0, stream>>>(x, 100000);
  };
  launch();

  // The tracer flushes in the middle of this capture.
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  launch();
  usleep(300000);
  if (cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&ready, graph, 0)) return 1;
  cudaGraphLaunch(ready, stream);
  launch();
  if (how == "unwaited") return 0;

  if (cudaDeviceSynchronize()) return 1;
  if (how == "_exit") _exit(0);
  if (how == "term") raise(SIGTERM);
  if (how == "idle-kill") sleep(1), raise(SIGKILL);
  if (how == "reset") cudaDeviceReset();
}
