/* Leaves an empty file, "rank RANK SIZE", for each rank of a parallel job that the tracer reaches,
 * whether or not it uses CUDA. Those that are missing ran untraced. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char* const kLaunchers[][2] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

/* Runs as the tracer loads. In a rank of an MPI or Slurm job, it leaves a file that names the rank,
 * so that cuda-compare can tell if any rank ran untraced. */
__attribute__((constructor)) static void sign_in(void) {
  const char* folder = getenv("CUDA_COMPARE_TRACE");
  for (size_t i = 0; folder && i < sizeof kLaunchers / sizeof *kLaunchers; ++i) {
    const char *rank = getenv(kLaunchers[i][0]), *size = getenv(kLaunchers[i][1]);
    if (!rank || !size) continue;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/rank %d %d", folder, atoi(rank), atoi(size));
    close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    return;
  }
}
