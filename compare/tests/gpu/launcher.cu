// Launches an empty kernel so many times, in blocks of so many threads, and ignores every error.
// Appends its peak memory to the file that PEAK_MEMORY_LOG names.
#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>

__global__ void nothing() {}

int main(int, char** arguments) {
  const int launches = atoi(arguments[1]), threads = atoi(arguments[2]);
  for (int i = 0; i < launches; ++i) nothing<<<1, threads>>>();
  cudaDeviceSynchronize();

  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  const char* path = getenv("PEAK_MEMORY_LOG");
  if (FILE* log = path && launches > 1000 ? fopen(path, "a") : nullptr) {
    fprintf(log, "%s %ld\n", getenv("CUDA_INJECTION64_PATH") ? "traced" : "plain", usage.ru_maxrss);
    fclose(log);
  }
}
