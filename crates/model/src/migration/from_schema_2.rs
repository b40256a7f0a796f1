//! Brings a result of schema 2 up to schema 3.

use std::collections::HashMap;

use super::rename_figures;
use crate::bundle::BuiltProgram;
use crate::cell::Participant;
use crate::metric::Metric;
use crate::result::{Block, KernelShape, NANOSECONDS, PartKind, Record, Run, Series, Shape};

/// The share of the kernels' time up to which GPU work is taken not to have overlapped.
const MOST_OVERLAP: f64 = 0.005;

/// Brings a `record` of schema 2 up to schema 3. Results that an older release stored can then
/// still be judged and reported.
pub(super) fn migrate(record: &mut Record) {
    for run in &mut record.runs {
        for program in &record.contents.programs {
            migrate_program(run, program);
        }
        find_shapes(run);
        set_method_notes_apart(run);
    }
}

/// Marks a program's own benchmark as such, and gives it a `kernel_time` after its `gpu_time` if
/// that can be worked out. A result of schema 2 stored neither.
fn migrate_program(run: &mut Run, program: &BuiltProgram) {
    let kernel_time = kernel_time(run, &program.name);
    let Some(benchmark) = run.benchmarks.get_mut(&program.name) else {
        return;
    };
    benchmark.is_program = true;
    // A figure that the program itself printed under one of these names must not be taken for ours.
    rename_figures(
        benchmark,
        program,
        &[
            Metric::KernelTime,
            Metric::QuickestSteps,
            Metric::PeakMemory,
        ],
    );
    let metrics = &mut benchmark.metrics;
    if let Some(series) = kernel_time
        && let Some(gpu_time_index) = metrics.get_index_of(&Metric::GpuTime)
    {
        metrics.shift_insert(gpu_time_index + 1, Metric::KernelTime, series);
    }
}

/// Moves the notes on method to their own list. Before schema 3 they stood among the others, and
/// these are how they began.
fn set_method_notes_apart(run: &mut Run) {
    const BEGINNINGS: [&str; 3] = [
        "whole programs run one after another",
        "more rounds could not show",
        "more plain runs could not show",
    ];
    for benchmark in run.benchmarks.values_mut() {
        (benchmark.method_notes, benchmark.notes) = std::mem::take(&mut benchmark.notes)
            .into_iter()
            .partition(|note| BEGINNINGS.iter().any(|start| note.starts_with(start)));
    }
}

/// Fills in the `shape` of each benchmark that stands for a kernel's launches with one grid and
/// block. Before schema 3, that was stored only as the end of its name, as in `<<<64,256>>>`.
fn find_shapes(run: &mut Run) {
    for benchmark in run.benchmarks.values_mut() {
        if let Some(part) = &mut benchmark.part
            && part.kind == PartKind::Shape
            && let Some((kernel, rest)) = part.name.rsplit_once(" <<<")
        {
            let shape = Shape {
                label: format!("<<<{rest}"),
                is_approximate: rest.starts_with("about "),
            };
            part.shape = Some(KernelShape {
                kernel: kernel.to_owned(),
                shape,
            });
        }
    }
}

/// A program's `kernel_time`, as the sum over its kernels, since the result does not say when each
/// ran.
///
/// That is right only where no work overlapped, which shows in kernels and copies adding up to
/// `gpu_time`. If they do not, there is none.
fn kernel_time(run: &Run, program: &str) -> Option<Series> {
    let metrics = &run.benchmarks.get(program)?.metrics;
    // A result with no `span` comes from schema 1, where `gpu_time` is that sum already.
    if !metrics.contains_key(&Metric::Span) {
        return None;
    }
    let gpu_time = metrics.get(&Metric::GpuTime)?;
    let kernel_sums = sums_by_round(run, program, PartKind::Kernel);
    let copy_sums = sums_by_round(run, program, PartKind::Copy);
    let mut series = Series {
        lacking: gpu_time.lacking.clone(),
        ..Series::new(NANOSECONDS)
    };
    for block in &gpu_time.blocks {
        let mut samples = Vec::new();
        for (participant, turns) in &block.turns {
            let key = (block.round, participant);
            let in_kernels = kernel_sums.get(&key).copied().unwrap_or(0.0);
            let in_copies = copy_sums.get(&key).copied().unwrap_or(0.0);
            let busy = turns.first().copied().flatten()?;
            let overlap = in_kernels + in_copies - f64::from(busy);
            if overlap.abs() > MOST_OVERLAP * in_kernels {
                return None;
            }
            samples.push((participant, vec![in_kernels]));
        }
        series.add(Block::of(block.round, samples));
    }
    Some(series)
}

/// The nanoseconds that a program's kernels or copies, as `kind` says, took in all in each round
/// and cell. The `kernel_time` that a result of schema 2 lacks is worked out from these.
fn sums_by_round<'a>(
    run: &'a Run,
    program: &str,
    kind: PartKind,
) -> HashMap<(u32, &'a Participant), f64> {
    let mut sums = HashMap::new();
    for benchmark in run.benchmarks.values() {
        let Some(part) = &benchmark.part else {
            continue;
        };
        if part.program != program || part.kind != kind {
            continue;
        }
        for (participant, totals) in &part.nanoseconds {
            // A part has one total for each block that the participant is in.
            for (block, total) in benchmark.blocks_with(participant).zip(totals) {
                *sums.entry((block.round, participant)).or_default() += *total as f64;
            }
        }
    }
    sums
}
