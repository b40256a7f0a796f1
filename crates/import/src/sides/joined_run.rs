//! Joins the stored runs on one model of GPU into a single run, in which each file is a round.

use std::collections::BTreeMap;

use itertools::Itertools;
use model::cell::{CellId, Participant};
use model::metric::Metric;
use model::result::levels::{levels, mean};
use model::result::{Benchmark, OutputCheck, Part, Record, Run, Series};

use super::rounds::{add_problem, empty_run, explain_absence, single_sample};
use super::side::{Round, Side, Sides};

/// The runs that one file holds on one model of GPU. There are several if it has several such GPUs,
/// or several shards.
type FileRuns<'a> = Vec<&'a Run>;

/// The model of the GPU that a run was held on, or "none".
pub fn gpu_model(run: &Run) -> &str {
    run.gpu.as_ref().map_or("none", |gpu| &gpu.name)
}

/// Makes one run of all that the old and the new result files measured of these `cells` on this
/// `model` of GPU. Each file becomes a round, so that `diff` can judge old against new as it would
/// any two cells.
pub fn joined_run(
    model: &str,
    sides: &Sides<Record>,
    cells: &[CellId],
    notes: &mut Vec<String>,
) -> Run {
    let files = Sides {
        old: sides
            .old
            .iter()
            .map(|record| runs_on(model, record))
            .collect(),
        new: sides
            .new
            .iter()
            .map(|record| runs_on(model, record))
            .collect(),
    };
    let mut joined = empty_run(count_runs(&files.old), count_runs(&files.new), notes);
    for round in files.rounds() {
        add_file(&mut joined, &round, cells);
    }
    for cell in cells {
        for benchmark in joined.benchmarks.values_mut() {
            explain_absence(benchmark, Side::Old.qualify(cell), Side::New.qualify(cell));
        }
    }
    joined
}

/// The runs of a result that were held on this model of GPU.
fn runs_on<'a>(model: &str, record: &'a Record) -> FileRuns<'a> {
    record
        .runs
        .iter()
        .filter(|run| gpu_model(run) == model)
        .collect()
}

/// The name of each benchmark that is in any of the runs, once.
fn benchmark_names<'a>(runs: &[&'a Run]) -> Vec<&'a String> {
    runs.iter()
        .flat_map(|run| run.benchmarks.keys())
        .unique()
        .collect()
}

/// How many independent runs the old or the new files amount to: the most files that hold any one
/// benchmark. A run that was split by benchmark into shards is several files, and still counts
/// once.
fn count_runs(files: &[FileRuns]) -> usize {
    let files_by_benchmark = files.iter().flat_map(|runs| benchmark_names(runs)).counts();
    files_by_benchmark.into_values().max().unwrap_or(0)
}

/// Adds what one stored result measured, as a round, to the `joined` run in which `diff` compares
/// old results with new. That run takes the GPU and the machine of the last one that is added.
fn add_file(joined: &mut Run, round: &Round<FileRuns>, cells: &[CellId]) {
    let runs = round.run;
    joined.seconds += runs.iter().map(|run| run.seconds).sum::<f64>();
    if let Some(last) = runs.last() {
        joined.gpu.clone_from(&last.gpu);
        joined.machine.clone_from(&last.machine);
    }
    for name in benchmark_names(runs) {
        let on_each_gpu = runs
            .iter()
            .filter_map(|run| run.benchmarks.get(name))
            .collect_vec();
        let benchmark = joined.benchmarks.entry(name.clone()).or_default();
        for stored in &on_each_gpu {
            add_all_but_samples(benchmark, stored, round.side);
        }
        let metrics = on_each_gpu.iter().flat_map(|stored| stored.metrics.keys());
        for metric in metrics.unique() {
            add_samples(benchmark, metric, &on_each_gpu, round, cells);
        }
    }
}

/// Copies what a `stored` benchmark says beside its samples into the `joined` one, in which `diff`
/// compares old results with new: its properties, its calls and total time if it is a kernel or a
/// copy inside a program, its wrong outputs and its problems. Cells get their side's name, as in
/// `old/12.4`.
fn add_all_but_samples(joined: &mut Benchmark, stored: &Benchmark, side: Side) {
    joined.informs = stored.informs;
    joined.bytes = stored.bytes;
    joined.items = stored.items;
    joined.gpu_steps = stored.gpu_steps;
    joined.is_program = stored.is_program;

    if let Some(part) = &stored.part {
        let joined_part = joined
            .part
            .get_or_insert_with(|| Part::new(&part.program, part.kind, &part.name));
        joined_part
            .minor_in
            .extend(part.minor_in.iter().map(|cell| side.qualify(cell)));
        append_by_cell(&mut joined_part.calls, &part.calls, side);
        append_by_cell(&mut joined_part.nanoseconds, &part.nanoseconds, side);
    }
    // Outputs are not stored, but one that was found wrong on the new side stays wrong.
    if side == Side::New {
        for check in stored.outputs.iter().filter(|check| check.differs()) {
            joined.outputs.push(OutputCheck {
                cell: Side::New.qualify(&check.cell),
                baseline: Side::Old.qualify(&check.cell),
                ..check.clone()
            });
        }
    }
    for (cell, problem) in &stored.problems {
        add_problem(joined, side.qualify(cell), problem);
    }
}

/// Appends each cell's `stored` figures, such as a kernel's counts of calls, to the result that
/// joins old and new, under a name such as `old/12.4`. Those of the control, a cell's second run
/// that only shows the noise, are left out.
fn append_by_cell(
    joined: &mut BTreeMap<Participant, Vec<u64>>,
    stored: &BTreeMap<Participant, Vec<u64>>,
    side: Side,
) {
    for (participant, figures) in stored {
        if !participant.is_control {
            let cell = side.qualify(&participant.cell);
            joined.entry(cell.itself()).or_default().extend(figures);
        }
    }
}

/// Adds what one result file measured of a metric to the `joined` benchmark, in which `diff`
/// compares old with new. Each cell gets one sample: the geometric mean over all of the file's
/// rounds and GPUs. These share their day, so they are not independent enough to give more than one
/// value.
fn add_samples(
    joined: &mut Benchmark,
    metric: &Metric,
    on_each_gpu: &[&Benchmark],
    round: &Round<FileRuns>,
    cells: &[CellId],
) {
    let stored = on_each_gpu
        .iter()
        .filter_map(|benchmark| benchmark.metrics.get(metric))
        .collect_vec();
    let Some(first) = stored.first() else {
        return;
    };
    let joined_series = joined.metrics.entry(metric.clone()).or_insert(Series {
        higher_is_better: first.higher_is_better,
        informs: first.informs,
        ..Series::new(&first.unit)
    });

    let mut logs_by_cell: BTreeMap<&Participant, Vec<f64>> = BTreeMap::new();
    for series in stored {
        // The reasons why a cell gave no samples are kept too.
        for (cell, reason) in &series.lacking {
            joined_series
                .lacking
                .insert(round.side.qualify(cell), reason.clone());
        }
        for (participant, logs) in levels(&series.blocks.iter().collect_vec()) {
            logs_by_cell.entry(participant).or_default().extend(logs);
        }
    }
    for cell in cells {
        if let Some(logs) = logs_by_cell.get(&cell.itself()) {
            let sample = single_sample(round.number, &round.side.qualify(cell), mean(logs).exp());
            joined_series.blocks.push(sample);
        }
    }
}
