//! Brings a result of schema 1 up to schema 2.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Deserialize;

use super::rename_figures;
use crate::bundle::BuiltProgram;
use crate::cell::{CellId, Participant};
use crate::design::{Design, LeftOut, Pair};
use crate::metric::Metric;
use crate::result::{
    Agreement, Benchmark, Block, NANOSECONDS, Part, PartKind, Record, Run, Series,
};

/// What stands between the name and the reason in a note on something that was left out.
const LEFT_OUT: &str = " is left out: ";

/// The keys of a result that schema 2 no longer has.
#[derive(Deserialize)]
struct Dropped {
    runs: Vec<DroppedFromRun>,
}

/// The keys of a run that schema 2 no longer has.
#[derive(Deserialize)]
struct DroppedFromRun {
    benchmarks: IndexMap<String, Outputs>,
}

/// What schema 1 kept of the comparison of one benchmark's outputs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outputs {
    /// The pairs of cells whose outputs were found to differ.
    mismatches: Vec<Mismatch>,
    /// How the first cell that differed from itself did so, as "in two runs of CELL, …".
    unstable: Option<String>,
    /// The steady lines that differed where no check was set, whether or not they were results.
    remarks: Vec<Mismatch>,
}

/// How the outputs of two cells differed.
#[derive(Deserialize)]
struct Mismatch {
    cell: CellId,
    baseline: CellId,
    reason: String,
}

/// Brings a `record` that was read from `text` in schema 1 up to schema 2. Results that an older
/// release stored can then still be judged and reported.
pub(super) fn migrate(record: &mut Record, text: &str) -> serde_json::Result<()> {
    let dropped: Dropped = serde_json::from_str(text)?;
    find_left_out(&mut record.design);
    for (run, dropped) in record.runs.iter_mut().zip(dropped.runs) {
        for (benchmark, outputs) in run.benchmarks.values_mut().zip(dropped.benchmarks.values()) {
            outputs.copy_to(benchmark, &record.design);
        }
        for program in &record.contents.programs {
            add_totals(run, program);
        }
    }
    Ok(())
}

/// Upgrades a design of schema 1, which told only in its notes what was asked for and left out,
/// such as a toolkit that the GPU cannot use. Those notes move to `left_out`, where the judge looks
/// for them.
pub(super) fn find_left_out(design: &mut Design) {
    for note in std::mem::take(&mut design.notes) {
        match note.split_once(LEFT_OUT) {
            Some((name, reason)) => design.left_out.push(LeftOut {
                name: name.into(),
                reason: reason.into(),
            }),
            None => design.notes.push(note),
        }
    }
}

impl Outputs {
    /// Gives `benchmark` a check of outputs for each of the design's pairs, if anything differed.
    /// Schema 1 stored only the differences, and today's results have a finding for each pair of
    /// cells.
    fn copy_to(&self, benchmark: &mut Benchmark, design: &Design) {
        if self.mismatches.is_empty() && self.remarks.is_empty() && self.unstable.is_none() {
            return;
        }
        for pair in design.pairs() {
            benchmark.set_output(&pair, self.agreement_of(&pair, design));
        }
    }

    /// Whether a benchmark's outputs agreed between a pair of cells, as far as a result in the old
    /// schema 1 lets one tell. A cell is unsteady if its output differed between its own runs.
    fn agreement_of(&self, pair: &Pair, design: &Design) -> Agreement {
        if let Some(how) = &self.unstable
            && let Some(unsteady) = unsteady_cell(how)
        {
            // Only the first unsteady cell was kept. If that is the design's baseline, any other
            // may be unsteady too.
            if unsteady == *pair.baseline || unsteady == design.baseline {
                return Agreement::unsteady_baseline(how);
            }
            if unsteady == *pair.cell {
                return Agreement::unsteady_cell(how);
            }
        }
        if let Some(how) = reason_for(pair, &self.mismatches) {
            return Agreement::Differs(how.to_owned());
        }
        // These are lines that differed where no check was set, and may not have been results.
        if let Some(how) = reason_for(pair, &self.remarks) {
            return Agreement::Unchecked(format!(
                "{how}; measure again to learn whether that is a result"
            ));
        }
        Agreement::Agrees
    }
}

/// The cell that a sentence such as "in two runs of CELL, …" is about.
fn unsteady_cell(sentence: &str) -> Option<CellId> {
    let (participant, _) = sentence.strip_prefix("in two runs of ")?.split_once(", ")?;
    Some(Participant::from(participant.to_owned()).cell)
}

/// The reason of the first of `mismatches` that is between the cells of `pair`.
fn reason_for<'a>(pair: &Pair, mismatches: &'a [Mismatch]) -> Option<&'a str> {
    let mismatch = mismatches
        .iter()
        .find(|mismatch| mismatch.cell == *pair.cell && mismatch.baseline == *pair.baseline)?;
    Some(&mismatch.reason)
}

/// The nanoseconds that each participant's kernels took in all, in each round.
type KernelSums = BTreeMap<u32, IndexMap<Participant, f64>>;

/// Works out the total times of a program and of its parts, which schema 1 lacks.
///
/// It does not say when each kernel ran, so `gpu_time` is the sum over kernels, and there is no
/// `span`.
fn add_totals(run: &mut Run, program: &BuiltProgram) {
    let mut kernel_sums = KernelSums::new();
    for benchmark in run.benchmarks.values_mut() {
        if let Some(part) = &mut benchmark.part
            && part.program == program.name
        {
            for block in benchmark.metrics.values().flat_map(|series| &series.blocks) {
                add_part_totals(part, block, &mut kernel_sums);
            }
        }
    }
    let Some(benchmark) = run.benchmarks.get_mut(&program.name) else {
        return;
    };
    if benchmark.metrics.is_empty() {
        return;
    }
    // A number that the program printed may have the name of one of these newer metrics.
    rename_figures(benchmark, program, &[Metric::GpuTime, Metric::Span]);
    if program.trace {
        let series = gpu_time(&kernel_sums, program, &benchmark.notes);
        benchmark.metrics.shift_insert(0, Metric::GpuTime, series);
        run.find_minor_kernels(&program.name);
    }
}

/// Works out a total that results of schema 1 lack: how long `part`, such as a kernel of a program,
/// ran in the round of `block`. That is its time for one call multiplied by its calls, and is
/// appended to the part. A kernel's is also added to `kernel_sums`, from which the program's
/// `gpu_time` is made.
fn add_part_totals(part: &mut Part, block: &Block, kernel_sums: &mut KernelSums) {
    for (participant, turns) in &block.turns {
        let Some(calls_in_each_run) = part.calls.get(participant) else {
            continue;
        };
        let Some(time_per_call) = turns.first().copied().flatten() else {
            continue;
        };
        let totals = part.nanoseconds.entry(participant.clone()).or_default();
        // This is the first run that has no total yet.
        let Some(calls) = calls_in_each_run.get(totals.len()) else {
            continue;
        };
        let total = *calls as f64 * f64::from(time_per_call);
        totals.push(total as u64);
        if part.kind == PartKind::Kernel {
            let round_sums = kernel_sums.entry(block.round).or_default();
            *round_sums.entry(participant.clone()).or_default() += total;
        }
    }
}

/// Makes the `gpu_time` that a program lacks in a result of schema 1, from the sums over its
/// kernels. The `notes` of its benchmark say whether its trace was incomplete.
fn gpu_time(kernel_sums: &KernelSums, program: &BuiltProgram, notes: &[String]) -> Series {
    let mut series = Series::new(NANOSECONDS);
    for (round, sums) in kernel_sums {
        let samples = sums
            .iter()
            .map(|(participant, sum)| (participant, vec![*sum]));
        series.add(Block::of(*round, samples));
    }
    // A note that a trace was incomplete did not name the cell, so it counts against all of them.
    let doubt = notes
        .iter()
        .find(|note| note.contains("CUPTI") || note.contains("exit handlers"));
    if let Some(doubt) = doubt {
        for cell in program.cells.keys() {
            series.lacking.insert(cell.clone(), doubt.clone());
        }
    }
    series
}
