//! Adds one round's values to the metrics of a program as a whole.

use std::time::Duration;

use model::bundle::BuiltProgram;
use model::metric::Metric;
use model::program::Figure;
use model::result::{Benchmark, Block, NANOSECONDS, TIME_UNITS};
use output::figures::{self, Reading};

use super::launcher::Finished;
use super::outputs::too_long;
use super::peak_memory;
use super::trace::Trace;
use crate::round::ByParticipant;

/// Adds each trace's GPU time, kernel time, span and peak memory to a program's benchmark, and
/// how long each cell spent on autotuning and on first uses.
pub fn add_gpu_totals(benchmark: &mut Benchmark, round: u32, traces: &ByParticipant<Trace>) {
    if traces.is_empty() {
        return;
    }
    add_total(benchmark, Metric::GpuTime, round, traces, |trace| {
        trace.timeline.busy_ns
    });
    add_total(benchmark, Metric::KernelTime, round, traces, |trace| {
        trace.timeline.kernel_ns
    });
    add_total(benchmark, Metric::Span, round, traces, |trace| {
        trace.timeline.span_ns + counted_by_others_ns(trace, traces)
    });
    peak_memory::add(benchmark, round, traces);
    for (participant, trace) in traces {
        if !participant.is_control && trace.autotuning_ns > 0 {
            let cell = participant.cell.clone();
            benchmark.autotuning_ns.insert(cell, trace.autotuning_ns);
        }
        // Where only a part of the run is measured, the gaps also hold all the rest.
        let gaps_ns = trace.timeline.gaps_ns;
        if !participant.is_control && !trace.is_limited && trace.doubt.is_none() && gaps_ns > 0 {
            let of_cell = benchmark.first_use_ns.entry(participant.cell.clone());
            let first_use_ns = gaps_ns.saturating_sub(counted_by_others_ns(trace, traces));
            of_cell.or_default().push(first_use_ns);
        }
    }
}

/// How much of what `trace` leaves out as first uses is counted by another of a round's `traces`.
/// It must count in both, or their spans would differ by it.
fn counted_by_others_ns(trace: &Trace, traces: &ByParticipant<Trace>) -> u64 {
    let amounts = traces
        .values()
        .map(|other| trace.first_uses_counted_by(other));
    amounts.max().unwrap_or(0)
}

/// Marks the totals that a round's traces gave as coming from held runs, so that the judge checks
/// them against the other rounds.
pub fn mark_as_held(benchmark: &mut Benchmark, round: u32) {
    for (metric, series) in &mut benchmark.metrics {
        for block in &mut series.blocks {
            block.held |= metric.is_traced() && block.round == round;
        }
    }
    benchmark.note_method(
        "after the first round, traced runs started side by side, and each was held until its turn \
         on the GPU",
    );
}

/// Adds the `nanoseconds` of each trace to a metric. A trace that may lack work gives its doubt in
/// place of a value, since its total would read too low.
fn add_total(
    benchmark: &mut Benchmark,
    metric: Metric,
    round: u32,
    traces: &ByParticipant<Trace>,
    nanoseconds: impl Fn(&Trace) -> u64,
) {
    let series = benchmark.series(metric, NANOSECONDS);
    let totals = traces
        .iter()
        .filter(|(_, trace)| trace.doubt.is_none())
        .map(|(participant, trace)| (participant, vec![nanoseconds(trace) as f64]));
    series.add(Block::of(round, totals));
    for (participant, trace) in traces {
        if let Some(doubt) = &trace.doubt {
            let cell = participant.cell.clone();
            series.lacking.insert(cell, doubt.clone());
        }
    }
}

/// Adds a round's wall times to a program's benchmark, and the numbers that the matrix picks out of
/// its output. They come from `plain_runs`, which ran without the tracer.
pub fn add_wall_and_figures(
    program: &BuiltProgram,
    benchmark: &mut Benchmark,
    round: u32,
    plain_runs: &ByParticipant<Finished>,
) {
    if plain_runs.is_empty() {
        return;
    }
    add_times(benchmark, Metric::Wall, round, plain_runs, |finished| {
        &finished.walls
    });
    if program.is_server() {
        add_times(
            benchmark,
            Metric::TimeToReady,
            round,
            plain_runs,
            |finished| finished.time_to_ready.as_slice(),
        );
    }
    for figure in &program.figures {
        add_figure(figure, benchmark, round, plain_runs);
    }
}

/// Adds the `times` of each plain run to a metric. Those of one run are the turns of one round.
fn add_times(
    benchmark: &mut Benchmark,
    metric: Metric,
    round: u32,
    plain_runs: &ByParticipant<Finished>,
    times: fn(&Finished) -> &[Duration],
) {
    let values = plain_runs.iter().map(|(participant, finished)| {
        let nanoseconds = times(finished).iter().map(|time| time.as_nanos() as f64);
        (participant, nanoseconds.collect())
    });
    benchmark
        .series(metric, NANOSECONDS)
        .add(Block::of(round, values));
}

/// Adds the values that each run printed for one figure, or else the reason why it has none. A
/// figure is a number that the matrix picks out of the program's output by a pattern, to be judged
/// as a metric.
fn add_figure(
    figure: &Figure,
    benchmark: &mut Benchmark,
    round: u32,
    plain_runs: &ByParticipant<Finished>,
) {
    // Times are stored in nanoseconds, and all else in the figure's own unit.
    let (unit, scale) = match TIME_UNITS.iter().find(|(name, _)| *name == figure.unit) {
        Some((_, nanoseconds)) => (NANOSECONDS, *nanoseconds),
        None => (figure.unit.as_str(), 1.0),
    };
    let outcomes = read_figure(figure, plain_runs);
    let mut values = Vec::new();
    for (participant, outcome) in &outcomes {
        if let Ok(readings) = outcome {
            let scaled = readings.iter().map(|reading| reading.value * scale);
            values.push((participant, scaled.collect()));
        }
    }
    let block = Block::of(round, values);

    let series = benchmark.series(figure.metric(), unit);
    series.higher_is_better = figure.higher_is_better;
    for (participant, outcome) in outcomes {
        if !block.turns.contains_key(&participant) {
            let why = outcome
                .err()
                .unwrap_or("the pattern found no number above zero".into());
            series.lacking.insert(participant.cell, why);
        }
    }
    series.add(block);
}

/// The numbers that the figure's pattern finds in what each run printed, or why they cannot be
/// trusted. If a comma in one of them could mark either thousands or decimals, no run's numbers are
/// trusted.
fn read_figure(
    figure: &Figure,
    plain_runs: &ByParticipant<Finished>,
) -> ByParticipant<Result<Vec<Reading>, String>> {
    let mut outcomes = ByParticipant::new();
    for (participant, finished) in plain_runs {
        let outcome = match &finished.printed {
            Some(printed) => figures::read(&figure.pattern.0, &printed.stdout),
            None => Err(too_long("filter it in `run`")),
        };
        outcomes.insert(participant.clone(), outcome);
    }
    let all_readings = outcomes.values().flatten().flatten();
    if let Err(why) = figures::check_commas(all_readings) {
        for outcome in outcomes.values_mut() {
            *outcome = Err(why.clone());
        }
    }
    outcomes
}
