// Times one benchmark, in short batches called turns. The timers are in src/cuda-compare/shim.
//
//   repro BENCHMARK                   takes 20 turns, and prints ns per operation for each
//   repro BENCHMARK --paced [PREFIX]  takes a turn for each batch size on standard input, up to a
//                                     0, so that run.sh can alternate two builds. Then saves the
//                                     benchmark's outputs as PREFIX0, PREFIX1, ...
#include <cuda_compare_abi.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

namespace {

const char* const kMetrics[] = {"enqueue", "device", "round_trip", "cold", "cpu", "memory"};
const uint32_t kBlocked = 1u << CUDA_COMPARE_ENQUEUE | 1u << CUDA_COMPARE_DEVICE;
// Short enough that the host's speed barely drifts between one build's turn and the other's.
const double kTurnNs = 1e6;

const cuda_compare_cell* cell;
FILE* results;

void require(uint32_t status) {
  if (status == CUDA_COMPARE_OK) return;
  std::fprintf(stderr, "%s\n", cell->message());
  std::exit(int(status));
}

uint32_t find(const std::string& name, cuda_compare_benchmark* found) {
  for (uint32_t index = 0; cell->describe(index, found); ++index) {
    if (name == found->name) return index;
  }
  std::fputs("usage: repro BENCHMARK [--paced [PREFIX]], where BENCHMARK is one of:\n", stderr);
  for (uint32_t index = 0; cell->describe(index, found); ++index) {
    std::fprintf(stderr, "  %s\n", found->name);
  }
  std::exit(CUDA_COMPARE_FAILED);
}

// Both builds pick the same CPU, and so see the same host.
void move_to_last_cpu() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) return;
  int last = CPU_SETSIZE - 1;
  while (!CPU_ISSET(last, &cpus)) --last;
  CPU_ZERO(&cpus);
  CPU_SET(last, &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
}

// Times a single call, to choose the batch.
cuda_compare_turn plan_turns(const cuda_compare_opened& opened) {
  // Launch overhead and execution time come from the same batch.
  cuda_compare_turn turn = {opened.metrics | (opened.metrics & kBlocked ? kBlocked : 0), 1, 0};
  cuda_compare_sample sample;
  uint32_t status = cell->take_turn(&turn, &sample);
  if (status == CUDA_COMPARE_GATE_TIMED_OUT) status = cell->take_turn(&turn, &sample);
  if (status == CUDA_COMPARE_GATE_TIMED_OUT) {
    // Work that waits for the GPU cannot be held behind the blocker.
    turn.metrics = (turn.metrics & ~kBlocked) | 1u << CUDA_COMPARE_ROUND_TRIP;
    status = cell->take_turn(&turn, &sample);
  }
  require(status);
  double call_ns = 1;
  for (int metric = 0; metric <= CUDA_COMPARE_ROUND_TRIP; ++metric) {
    if (turn.metrics >> metric & 1) {
      call_ns = std::max(call_ns, sample.values[metric] * opened.operations);
    }
  }
  turn.batch = std::max(1u, std::min(uint32_t(kTurnNs / call_ns), opened.largest_batch));
  turn.warm_up = call_ns < 2 * kTurnNs;
  return turn;
}

// A turn that a stall has spoilt prints an empty line.
void take_turn(const cuda_compare_turn& turn) {
  cuda_compare_sample sample;
  const uint32_t status = cell->take_turn(&turn, &sample);
  if (status != CUDA_COMPARE_GATE_TIMED_OUT) require(status);
  for (int metric = 0; status == CUDA_COMPARE_OK && metric < CUDA_COMPARE_METRICS; ++metric) {
    if (turn.metrics >> metric & 1) {
      std::fprintf(results, "%s %.2f  ", kMetrics[metric], sample.values[metric]);
    }
  }
  std::fputc('\n', results);
}

void save_outputs(uint32_t count, const std::string& prefix) {
  for (uint32_t index = 0; index < count; ++index) {
    cuda_compare_output output;
    require(cell->read_output(index, &output));
    std::ofstream(prefix + std::to_string(index), std::ios::binary)
        .write(static_cast<const char*>(output.data), output.elements * output.element_bytes);
  }
}

}  // namespace

int main(int argc, char** argv) {
  // Whatever the benchmark prints goes to standard error.
  results = fdopen(dup(STDOUT_FILENO), "w");
  std::setvbuf(results, nullptr, _IOLBF, BUFSIZ);
  dup2(STDERR_FILENO, STDOUT_FILENO);

  cell = cuda_compare_entry();
  cuda_compare_benchmark benchmark;
  cuda_compare_opened opened;
  require(cell->open(find(argc > 1 ? argv[1] : "", &benchmark), &opened));
  move_to_last_cpu();
  const bool once = benchmark.process == CUDA_COMPARE_FIRST_USE;
  cuda_compare_turn turn = once ? cuda_compare_turn{opened.metrics, 1, 0} : plan_turns(opened);

  if (argc > 2 && std::string(argv[2]) == "--paced") {
    std::fprintf(results, "%u %s\n", turn.batch, once ? "once" : "repeats");
    while (std::scanf("%u", &turn.batch) == 1 && turn.batch > 0) take_turn(turn);
    if (argc > 3) save_outputs(opened.outputs, argv[3]);
  } else {
    for (int left = once ? 1 : 20; left > 0; --left) take_turn(turn);
  }

  const uint32_t check = cell->verify();
  if (check != CUDA_COMPARE_WRONG) require(check);
  const std::string complaint = check == CUDA_COMPARE_WRONG ? cell->message() : "";
  require(cell->close());
  // Asked last, since it could do some of the work of a first use.
  cuda_compare_runtime runtime;
  require(cell->runtime(&runtime));
  const uint32_t* nvcc = cell->build.compiler;
  std::fprintf(results, "nvcc %u.%u.%u runtime %u.%u %s\n", nvcc[0], nvcc[1], nvcc[2],
               runtime.version / 1000, runtime.version % 1000 / 10, complaint.c_str());
}
