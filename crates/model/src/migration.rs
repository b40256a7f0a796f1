//! Today's schema of each stored format, and how older ones are brought up to it. No other code knows of those.

use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use serde_with::{DefaultOnNull, DeserializeAs, OneOrMany, Same};

use crate::bundle::{BuiltProgram, Manifest};
use crate::cell::{CellId, Participant};
use crate::design::{Design, LeftOut, Pair};
use crate::files;
use crate::metric::Metric;
use crate::result::{Agreement, Benchmark, Block, NANOSECONDS, PartKind, Record, Run, Series};
use crate::stored::{Stamp, Stored};

impl Stored for Manifest {
    const KIND: &str = "bundle";
    const SCHEMA: u32 = 3;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.format
    }

    fn migrate(&mut self, _: &str) -> serde_json::Result<()> {
        if self.format.schema < 2 {
            find_left_out(&mut self.design);
        }
        // Results that were measured from it know it by this digest.
        self.digest = files::digest(self.files.iter().flat_map(|(name, digest)| [name, digest]));
        Ok(())
    }
}

impl Record {
    /// Not generic, so that the parser is compiled once, and here, where it is optimised.
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Self> {
        Stored::parse(text, path)
    }
}

impl Stored for Record {
    const KIND: &str = "result";
    const SCHEMA: u32 = 3;

    fn stamp(&mut self) -> &mut Stamp {
        &mut self.format
    }

    fn migrate(&mut self, text: &str) -> serde_json::Result<()> {
        if self.format.schema < 2 {
            from_schema_1(self, text)?;
        }
        if self.format.schema < 3 {
            for run in &mut self.runs {
                self.contents.programs.iter().for_each(|program| from_schema_2(run, program));
            }
        }
        Ok(())
    }
}

/// For a list of which schema 1 held at most one.
pub(crate) fn any_number<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<String>, D::Error> {
    DefaultOnNull::<OneOrMany<Same>>::deserialize_as(source)
}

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
    cell: CellId,
    baseline: CellId,
    reason: String,
}

fn from_schema_1(record: &mut Record, text: &str) -> serde_json::Result<()> {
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
fn find_left_out(design: &mut Design) {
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
            let participant = how.strip_prefix("in two runs of ")?.split_once(", ")?.0;
            Some((Participant::from(participant.to_owned()).cell, how))
        });
        for pair in design.pairs() {
            let find = |all: &[Mismatch]| {
                let is_its = |it: &&Mismatch| it.cell == *pair.cell && it.baseline == *pair.baseline;
                all.iter().find(is_its).map(|it| it.reason.clone())
            };
            let agreement = match (&unsteady, find(&self.mismatches), find(&self.remarks)) {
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
fn is_reference(cell: &CellId, pair: &Pair, design: &Design) -> bool {
    cell == pair.baseline || *cell == design.baseline
}

/// With no intervals, `gpu_time` is the sum over kernels, and there is no `span`.
fn add_totals(run: &mut Run, program: &BuiltProgram) {
    let mut sums = std::collections::BTreeMap::<u32, IndexMap<Participant, f64>>::new();
    for benchmark in run.benchmarks.values_mut() {
        let Some(part) = benchmark.part.as_mut().filter(|part| part.program == program.name) else {
            continue;
        };
        for block in benchmark.metrics.values().flat_map(|series| &series.blocks) {
            for (participant, turns) in &block.turns {
                let (Some(calls), Some(Some(each))) = (part.calls.get(participant), turns.first()) else {
                    continue;
                };
                let totals = part.nanoseconds.entry(participant.clone()).or_default();
                let Some(total) = calls.get(totals.len()).map(|calls| *calls as f64 * f64::from(*each))
                else {
                    continue;
                };
                totals.push(total as u64);
                if part.kind == PartKind::Kernel {
                    *sums.entry(block.round).or_default().entry(participant.clone()).or_default() += total;
                }
            }
        }
    }
    let Some(own) = run.benchmarks.get_mut(&program.name).filter(|it| !it.metrics.is_empty()) else { return };
    rename_figures(own, program, &[Metric::GpuTime, Metric::Span]);
    if !program.trace {
        return;
    }
    let mut series = Series::new(NANOSECONDS);
    for (round, sums) in &sums {
        series.add(Block::of(*round, sums.iter().map(|(participant, sum)| (participant, vec![*sum]))));
    }
    // These notes did not say which cell they were of.
    if let Some(doubt) =
        own.notes.iter().find(|note| note.contains("CUPTI") || note.contains("exit handlers"))
    {
        series.lacking = program.cells.keys().map(|cell| (cell.clone(), doubt.clone())).collect();
    }
    own.metrics.shift_insert(0, Metric::GpuTime, series);
    run.find_minor_kernels(&program.name);
}

/// Those that have the name of a total that did not exist when they were measured.
fn rename_figures(own: &mut Benchmark, program: &BuiltProgram, new_totals: &[Metric]) {
    for figure in program.figures.iter().filter(|figure| new_totals.contains(&Metric::from(&figure.name))) {
        let series = own.metrics.shift_remove(&Metric::from(&figure.name));
        own.metrics.extend(series.map(|series| (figure.metric(), series)));
    }
}

fn from_schema_2(run: &mut Run, program: &BuiltProgram) {
    let kernel_time = kernel_time(run, &program.name);
    let Some(own) = run.benchmarks.get_mut(&program.name) else { return };
    own.is_program = true;
    rename_figures(own, program, &[Metric::KernelTime]);
    if let Some((series, place)) = kernel_time.zip(own.metrics.get_index_of(&Metric::GpuTime)) {
        own.metrics.shift_insert(place + 1, Metric::KernelTime, series);
    }
}

/// The intervals were not stored, so it is the sum over kernels. That is right only where no work overlapped,
/// which shows in kernels and copies adding up to `gpu_time`. With no `span`, `gpu_time` is that sum already.
fn kernel_time(run: &Run, program: &str) -> Option<Series> {
    const MOST_OVERLAP: f64 = 0.005;
    let totals = &run.benchmarks.get(program)?.metrics;
    let gpu_time = totals.get(&Metric::GpuTime).filter(|_| totals.contains_key(&Metric::Span))?;
    let [kernels, copies] = [PartKind::Kernel, PartKind::Copy].map(|kind| sums_by_round(run, program, kind));
    let mut series = Series { lacking: gpu_time.lacking.clone(), ..Series::new(NANOSECONDS) };
    for block in &gpu_time.blocks {
        let mut own = Vec::new();
        for (member, turns) in &block.turns {
            let [in_kernels, in_copies] =
                [&kernels, &copies].map(|sums| sums.get(&(block.round, member)).copied().unwrap_or(0.0));
            let overlap = in_kernels + in_copies - f64::from((*turns.first()?)?);
            if overlap.abs() > MOST_OVERLAP * in_kernels {
                return None;
            }
            own.push((member, vec![in_kernels]));
        }
        series.add(Block::of(block.round, own));
    }
    Some(series)
}

/// The time that a program's parts of one kind took in all, by round and member.
fn sums_by_round<'a>(run: &'a Run, program: &str, kind: PartKind) -> HashMap<(u32, &'a Participant), f64> {
    let mut sums = HashMap::new();
    for benchmark in run.benchmarks.values() {
        let Some(part) = benchmark.part.as_ref().filter(|part| part.program == program && part.kind == kind)
        else {
            continue;
        };
        for (member, times) in &part.nanoseconds {
            let blocks = benchmark.metrics.values().flat_map(|series| &series.blocks);
            for (block, time) in blocks.filter(|block| block.turns.contains_key(member)).zip(times) {
                *sums.entry((block.round, member)).or_default() += *time as f64;
            }
        }
    }
    sums
}
