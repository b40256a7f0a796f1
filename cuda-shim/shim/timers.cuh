// One turn of an open benchmark, for each kind of metric.
#pragma once

#include "blocker.cuh"
#include "session.cuh"

namespace cuda_compare {
namespace detail {

inline bool needs_reset(const Session& session) {
  return !session.resets.empty() || session.l2_filler;
}

// Puts things back as the benchmark asked, before a call of its work: runs its reset actions, and
// empties the L2 cache. It waits for the GPU, so that none of this is timed.
inline void reset(Session& session) {
  if (!needs_reset(session)) return;
  for (const auto& action : session.resets) action();
  settle();
  if (session.l2_filler) {
    CUDA_COMPARE_TRY(cudaMemset(session.l2_filler, 0, session.l2_filler_bytes));
    settle();
  }
}

inline void run_untimed(Session& session) {
  reset(session);
  session.work();
  settle();
}

// Makes `batch` calls of the work through `timed(n)`, which times n of them. A benchmark that needs
// a reset before each call is timed one call at a time, so that the resets stay off the clock.
template <class Timed>
void in_stretches(Session& session, uint32_t batch, Timed timed) {
  const uint32_t stretch = needs_reset(session) ? 1 : batch;
  for (uint32_t done = 0; done < batch; done += stretch) {
    reset(session);
    timed(stretch);
  }
}

// Adds a batch's `enqueue` and `device` times to `totals`. The stream is held while the batch is
// queued, which keeps the cost of launching apart from that of running.
inline void time_blocked(Session& session, uint32_t batch, double* totals) {
  in_stretches(session, batch, [&](uint32_t calls) {
    const BlockedTimes times =
        Blocker::instance().time(session.state.stream(), session.work, calls);
    totals[CUDA_COMPARE_ENQUEUE] += times.enqueue_ns;
    totals[CUDA_COMPARE_DEVICE] += times.device_ns;
  });
}

// Adds a batch's `round_trip` and `cpu` times to `totals`: each call is issued and waited for. This
// also suits work that synchronises, which cannot be queued on a held stream.
inline void time_round_trips(Session& session, uint32_t batch, double* totals) {
  const cudaStream_t stream = session.state.stream();
  in_stretches(session, batch, [&](uint32_t calls) {
    const int64_t cpu_begin = cpu_ns(), begin = wall_ns();
    for (uint32_t call = 0; call < calls; ++call) {
      session.work();
      if (session.leaves_gpu_work) try_cuda(cudaStreamSynchronize(stream), "running on the GPU");
    }
    totals[CUDA_COMPARE_ROUND_TRIP] += wall_ns() - begin;
    totals[CUDA_COMPARE_CPU] += cpu_ns() - cpu_begin;
    settle();
  });
}

// Takes the `cold` time: that of the work's very first call in this process, to its end on the GPU.
inline void time_first_use(Session& session, double* totals) {
  const int64_t begin = wall_ns();
  session.work();
  if (session.leaves_gpu_work) settle();
  totals[CUDA_COMPARE_COLD] = wall_ns() - begin;
}

// Times one batch of calls for the loader, which has the builds under comparison take turns. The
// sample has nanoseconds per operation for each metric that was asked for, and NaN for other times.
inline cuda_compare_sample take_turn(Session& session, const cuda_compare_turn& turn) {
  double totals[CUDA_COMPARE_METRICS] = {};
  session.move_to_next_stream();
  if (turn.warm_up) run_untimed(session);
  if (turn.metrics & (enqueue | device)) time_blocked(session, turn.batch, totals);
  if (turn.metrics & (round_trip | cpu)) time_round_trips(session, turn.batch, totals);
  if (turn.metrics & (1u << CUDA_COMPARE_COLD)) time_first_use(session, totals);

  cuda_compare_sample sample;
  for (int metric = 0; metric < CUDA_COMPARE_METRICS; ++metric) {
    const bool asked = turn.metrics & (1u << metric);
    sample.values[metric] = asked ? totals[metric] / (turn.batch * session.operations) : NAN;
  }
  sample.values[CUDA_COMPARE_MEMORY] = session.memory;
  return sample;
}

}  // namespace detail
}  // namespace cuda_compare
