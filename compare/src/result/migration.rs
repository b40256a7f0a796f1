//! Results of schema 1, brought up to today's. No other code knows how they differ.

use indexmap::IndexMap;
use serde::Deserialize;

use super::{Agreement, Benchmark, Block, GPU_TIME, NANOSECONDS, PartKind, Record, Run, SPAN, Series};
use crate::bundle::BuiltProgram;
use crate::design::{Design, LeftOut, Pair, cell_of};

/// The keys that schema 2 no longer has.
#[derive(Deserialize)]
struct Dropped {
    runs: Vec<DroppedFromRun>,
}

#[derive(Deserialize)]
struct DroppedFromRun {
    benchmarks: IndexMap<String, Outputs>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outputs {
    mismatches: Vec<Mismatch>,
    /// The first cell that differed from itself, as "in two runs of CELL, …".
    unstable: Option<String>,
    /// Steady lines that differed where no check was set, results or not.
    remarks: Vec<Mismatch>,
}

#[derive(Deserialize)]
struct Mismatch {
    cell: String,
    baseline: String,
    reason: String,
}

pub fn from_schema_1(record: &mut Record, text: &str) -> serde_json::Result<()> {
    let dropped: Dropped = serde_json::from_str(text)?;
    find_left_out(&mut record.design);
    for (run, dropped) in record.runs.iter_mut().zip(dropped.runs) {
        for (benchmark, outputs) in run.benchmarks.values_mut().zip(dropped.benchmarks.values()) {
            outputs.move_to(benchmark, &record.design);
        }
        record.contents.programs.iter().for_each(|program| add_totals(run, program));
    }
    Ok(())
}

/// They were only notes.
pub fn find_left_out(design: &mut Design) {
    let notes = design.notes.extract_if(.., |note| note.contains(" is left out: "));
    design.left_out.extend(notes.filter_map(|note| {
        let (name, reason) = note.split_once(" is left out: ")?;
        Some(LeftOut { name: name.into(), reason: reason.into() })
    }));
}

impl Outputs {
    fn move_to(&self, benchmark: &mut Benchmark, design: &Design) {
        if self.mismatches.is_empty() && self.remarks.is_empty() && self.unstable.is_none() {
            return;
        }
        let unsteady = self.unstable.as_ref().and_then(|how| {
            let seat = how.strip_prefix("in two runs of ")?.split_once(", ")?.0;
            Some((cell_of(seat), how))
        });
        for pair in design.pairs() {
            let find = |all: &[Mismatch]| {
                let is_its = |it: &&Mismatch| it.cell == pair.cell && it.baseline == pair.baseline;
                all.iter().find(is_its).map(|it| it.reason.clone())
            };
            let agreement = match (unsteady, find(&self.mismatches), find(&self.remarks)) {
                (Some((cell, how)), ..) if is_reference(cell, &pair, design) => {
                    Agreement::unsteady_baseline(how)
                }
                (Some((cell, how)), ..) if cell == pair.cell => Agreement::unsteady_cell(how),
                (_, Some(how), _) => Agreement::Differs(how),
                (.., Some(how)) => {
                    Agreement::Unchecked(format!("{how}; measure again to learn whether that is a result"))
                }
                _ => Agreement::Agrees,
            };
            benchmark.set_output(&pair, agreement);
        }
    }
}

/// Only the first unsteady cell was kept, so if that is the baseline, any other may be too.
fn is_reference(cell: &str, pair: &Pair, design: &Design) -> bool {
    cell == pair.baseline || cell == design.baseline
}

/// With no intervals, `gpu_time` is the sum over kernels, and there is no `span`.
fn add_totals(run: &mut Run, program: &BuiltProgram) {
    let mut sums = std::collections::BTreeMap::<u32, IndexMap<String, f64>>::new();
    for benchmark in run.benchmarks.values_mut() {
        let Some(part) = benchmark.part.as_mut().filter(|part| part.program == program.name) else {
            continue;
        };
        for block in benchmark.metrics.values().flat_map(|series| &series.blocks) {
            for (seat, turns) in &block.turns {
                let (Some(calls), Some(Some(each))) = (part.calls.get(seat), turns.first()) else { continue };
                let totals = part.nanoseconds.entry(seat.clone()).or_default();
                let Some(total) = calls.get(totals.len()).map(|calls| *calls as f64 * f64::from(*each))
                else {
                    continue;
                };
                totals.push(total as u64);
                if part.kind == PartKind::Kernel {
                    *sums.entry(block.round).or_default().entry(seat.clone()).or_default() += total;
                }
            }
        }
    }
    let Some(own) = run.benchmarks.get_mut(&program.name).filter(|it| !it.metrics.is_empty()) else { return };
    for figure in program.figures.iter().filter(|figure| [GPU_TIME, SPAN].contains(&figure.name.as_str())) {
        let series = own.metrics.shift_remove(&figure.name);
        own.metrics.extend(series.map(|series| (figure.metric(), series)));
    }
    if !program.trace {
        return;
    }
    let mut series = Series::new(NANOSECONDS);
    for (round, sums) in &sums {
        series.add(Block::of(*round, sums.iter().map(|(seat, sum)| (seat, vec![*sum]))));
    }
    // These notes did not say which cell they were of.
    if let Some(doubt) =
        own.notes.iter().find(|note| note.contains("CUPTI") || note.contains("exit handlers"))
    {
        series.lacking = program.cells.keys().map(|cell| (cell.clone(), doubt.clone())).collect();
    }
    own.metrics.shift_insert(0, GPU_TIME.into(), series);
    run.find_minor_kernels(&program.name);
}
