//! Old runs and new runs, as one result for the judge. Each run is a round that shares its number
//! with no other, so nothing is paired.

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexSet;
use itertools::Itertools;
use model::cell::{Cell, CellId};
use model::code::names;
use model::design::{Accept, Design, LeftOut};
use model::error::bad_input;
use model::metric::Metric;
use model::problem::{Problem, ProblemKind};
use model::quantity::{Span, count, some_of};
use model::result::levels::{levels, mean};
use model::result::{
    Benchmark, Block, Ending, NANOSECONDS, OutputCheck, Part, PartKind, Record, Run, Series,
};

use crate::imported::{Imported, PROGRAM, Tool};

const SIDES: [&str; 2] = ["old", "new"];
/// With fewer on a side, the report says how to get a finer verdict.
const ENOUGH_RUNS: usize = 5;

/// Each side must have a run.
pub fn of_other_tools(sides: [Vec<Imported>; 2]) -> Result<Record> {
    let tools = sides.iter().flatten().map(|run| run.tool).unique().collect_vec();
    if tools.len() > 1 {
        let tools = some_of(tools.iter().map(|tool| tool.name()));
        return Err(bad_input!("the files come from {tools}; compare the files of one tool"));
    }
    let mut design = Design::of_names(SIDES);
    let sides = without_copies(sides, &mut design.notes);
    if tools == [Tool::GoogleBenchmark] {
        // It averages over many iterations, so a few nanoseconds can be a real change.
        design.thresholds.floors.push(("*".into(), Span(Duration::ZERO)));
    }
    let gpus = sides.iter().flatten().map(|run| run.gpus.join(" + ")).unique().collect_vec();
    if gpus.len() > 1 {
        design.notes.push(format!("the files are from different GPUs: {}", some_of(gpus)));
    }

    let mut run = empty_run(sides.each_ref().map(Vec::len), &mut design.notes);
    for (round, side, imported) in numbered(&sides) {
        for (name, outcome) in &imported.benchmarks {
            let benchmark = run.benchmarks.entry(name.clone()).or_default();
            match outcome {
                Ok(times) => times.iter().for_each(|(metric, time)| {
                    let series = benchmark.metrics.entry(metric.into());
                    series.or_insert_with(|| Series::new(NANOSECONDS)).blocks.push(block(
                        round,
                        &side.into(),
                        time.ns,
                    ));
                }),
                Err(problem) => add_problem(benchmark, side.into(), problem),
            }
        }
    }
    for (name, benchmark) in &mut run.benchmarks {
        let all = sides.iter().flatten().filter_map(|run| run.benchmarks.get(name)?.as_ref().ok()).flatten();
        if !all.map(|(metric, time)| (metric, time.is_median)).unique().map(|it| it.0).all_unique() {
            benchmark.note("some files give a median and others only a mean, which can differ by itself");
        }
        explain_absence(benchmark, SIDES.map(CellId::from));
    }
    add_profiles(&mut run, &sides);
    Ok(Record { runs: vec![run], ..Record::new(design) })
}

/// Their kernels and copies become the parts of one program, timed per launch.
fn add_profiles(run: &mut Run, sides: &[Vec<Imported>; 2]) {
    let readable = |name: &String| names::readable(name);
    let all =
        sides.iter().flatten().flat_map(|it| it.profile.0.keys()).map(|it| readable(&it.1)).collect_vec();
    let labels = names::distinct(&all);
    for (round, side, imported) in numbered(sides) {
        for ((kind, name), (count, ns)) in imported.profile.0.iter().filter(|it| it.1.1 > 0.0) {
            let (name, cell, informs) = (readable(name), CellId::from(side), *kind == PartKind::Copy);
            let label = if informs {
                format!("{PROGRAM}/copy/{name}")
            } else {
                format!("{PROGRAM}/{}", labels[&name])
            };
            let benchmark =
                run.benchmarks.entry(label).or_insert(Benchmark { informs, ..Benchmark::default() });
            benchmark.series(Metric::Device, NANOSECONDS).blocks.push(block(
                round,
                &cell,
                ns / *count as f64,
            ));
            let part = benchmark.part.get_or_insert_with(|| Part::new(PROGRAM, *kind, &name));
            part.calls.entry(cell.itself()).or_default().push(*count);
            part.nanoseconds.entry(cell.itself()).or_default().push(*ns as u64);
        }
    }
    run.find_minor_kernels(PROGRAM);
}

/// Each cell against itself, on each model of GPU that both sides have.
pub fn of_results(sides: [Vec<Record>; 2]) -> Result<Record> {
    for (side, records) in SIDES.iter().zip(&sides) {
        let runs = records.iter().flat_map(|record| &record.runs).collect_vec();
        let shards = runs.iter().filter_map(|run| run.shard).unique().counts_by(|shard| shard.count);
        if shards.iter().any(|(count, found)| found < count) {
            return Err(bad_input!("the {side} side lacks a shard; give a folder that holds them all"));
        }
        if !runs.iter().all(|run| run.has_ended()) {
            return Err(bad_input!(
                "a run on the {side} side did not finish; go on with --resume, or remove it"
            ));
        }
    }
    let (mut notes, mut left_out) = (Vec::new(), Vec::new());
    let sides = without_copies(sides, &mut notes);
    let cells = sides.each_ref().map(|side| side.iter().flat_map(|it| &it.design.cells).map(|it| &*it.id));
    let cells = shared("cell", cells.map(Iterator::collect), &mut notes, &mut left_out)?;
    let cells = cells.into_iter().map(CellId::from).collect_vec();
    sides.iter().zip(SIDES).try_for_each(|(records, side)| check_alike(records, side, &cells))?;
    let models = sides.each_ref().map(|side| side.iter().flat_map(|it| &it.runs).map(model).collect());
    let models = shared("GPU model", models, &mut notes, &mut left_out)?;
    notes.extend(differences(&sides, &cells));
    let runs = models.iter().map(|model| run_on(model, &sides, &cells, &mut notes)).collect();

    let mut both = Vec::new();
    for (name, (side, records)) in cells.iter().cartesian_product(SIDES.iter().zip(&sides)) {
        // Differing on two axes keeps one cell from being compared with another.
        let point = vec![side.to_string(), name.to_string(), name.to_string()];
        let original = records.iter().rev().find_map(|record| record.design.cell(name)).cloned();
        both.extend(original.map(|cell| Cell { id: on(side, name), point, against: None, ..cell }));
    }
    let mut design = Design { notes, left_out, ..Design::of(both) };
    if let Some(newest) = sides[1].last().map(|record| &record.design) {
        design.thresholds.clone_from(&newest.thresholds);
        design
            .accepted
            .extend(newest.accepted.iter().filter(|entry| entry.missing).cloned().flat_map(on_both_names));
    }
    Ok(Record { runs, ..Record::new(design) })
}

fn on(side: &str, cell: &CellId) -> CellId {
    format!("{side}/{cell}").into()
}

/// A cell is `new/NAME` where it is compared, and `NAME` where it is left out.
fn on_both_names(entry: Accept) -> Vec<Accept> {
    let renamed =
        entry.cell.as_ref().map(|cell| Accept { cell: Some(format!("new/{cell}")), ..entry.clone() });
    renamed.into_iter().chain([entry]).collect()
}

/// Files whose cells share only their names are no runs of one thing.
fn check_alike(records: &[Record], side: &str, cells: &[CellId]) -> Result<()> {
    let is_mixed = |name: &&CellId| {
        !records.iter().filter_map(|it| it.design.cell(name)).map(Cell::settings).all_equal()
    };
    cells.iter().find(is_mixed).map_or(Ok(()), |name| {
        Err(bad_input!(
            "the {side} side's files give {name} different flags or environments; keep one kind there"
        ))
    })
}

fn model(run: &Run) -> &str {
    run.gpu.as_ref().map_or("none", |gpu| &gpu.name)
}

fn shared<'a>(
    noun: &str,
    [old, new]: [IndexSet<&'a str>; 2],
    notes: &mut Vec<String>,
    left_out: &mut Vec<LeftOut>,
) -> Result<Vec<&'a str>> {
    if old.is_disjoint(&new) {
        let (old, new) = (some_of(old), some_of(new));
        return Err(bad_input!(
            "the two sides share no {noun} (old: {old}; new: {new}); give results that do"
        ));
    }
    if !new.is_subset(&old) {
        notes.push(format!("left out, as only the new side has that {noun}: {}", some_of(&new - &old)));
    }
    let reason = format!("only the old side has that {noun}");
    left_out
        .extend(old.difference(&new).map(|name| LeftOut { name: (*name).into(), reason: reason.clone() }));
    Ok((&old & &new).into_iter().collect())
}

fn run_on(wanted: &str, sides: &[Vec<Record>; 2], cells: &[CellId], notes: &mut Vec<String>) -> Run {
    let on_model = sides.each_ref().map(|side| {
        side.iter().map(|it| it.runs.iter().filter(|run| model(run) == wanted).collect_vec()).collect_vec()
    });
    // Shards are several files and still one run.
    let most_runs = |files: &Vec<Vec<&Run>>| {
        let names = files.iter().flat_map(|runs| runs.iter().flat_map(|run| run.benchmarks.keys()).unique());
        names.counts().into_values().max().unwrap_or(0)
    };
    let mut joined = empty_run(on_model.each_ref().map(most_runs), notes);
    for (round, side, runs) in numbered(&on_model) {
        joined.seconds += runs.iter().map(|run| run.seconds).sum::<f64>();
        if let Some(newest) = runs.last() {
            (joined.gpu, joined.machine) = (newest.gpu.clone(), newest.machine.clone());
        }
        for name in runs.iter().flat_map(|run| run.benchmarks.keys()).unique() {
            let on_each_gpu = runs.iter().filter_map(|run| run.benchmarks.get(name)).collect_vec();
            add_run(joined.benchmarks.entry(name.clone()).or_default(), &on_each_gpu, round, side, cells);
        }
    }
    for cell in cells {
        joined.benchmarks.values_mut().for_each(|it| explain_absence(it, SIDES.map(|side| on(side, cell))));
    }
    joined
}

/// The rounds and GPUs of one file share their day, so together they give one value.
fn add_run(joined: &mut Benchmark, on_each_gpu: &[&Benchmark], round: u32, side: &str, cells: &[CellId]) {
    for benchmark in on_each_gpu {
        (joined.informs, joined.bytes, joined.items) = (benchmark.informs, benchmark.bytes, benchmark.items);
        (joined.gpu_steps, joined.is_program) = (benchmark.gpu_steps, benchmark.is_program);
        let named = |cell: &CellId| on(side, cell);
        if let Some(part) = &benchmark.part {
            let all = joined.part.get_or_insert_with(|| Part::new(&part.program, part.kind, &part.name));
            all.minor_in.extend(part.minor_in.iter().map(named));
            for (all, own) in [(&mut all.calls, &part.calls), (&mut all.nanoseconds, &part.nanoseconds)] {
                let own = own.iter().filter(|(it, _)| !it.is_control);
                own.for_each(|(it, runs)| all.entry(named(&it.cell).itself()).or_default().extend(runs));
            }
        }
        // Outputs are not stored, but one that was found wrong on the new side stays wrong.
        for check in benchmark.outputs.iter().filter(|it| side == SIDES[1] && it.differs()) {
            let [baseline, cell] = SIDES.map(|side| on(side, &check.cell));
            joined.outputs.push(OutputCheck { cell, baseline, ..check.clone() });
        }
        for (cell, problem) in &benchmark.problems {
            add_problem(joined, on(side, cell), problem);
        }
    }
    for (metric, like) in on_each_gpu.iter().flat_map(|it| &it.metrics).unique_by(|it| it.0) {
        let series = on_each_gpu.iter().filter_map(|it| it.metrics.get(metric));
        let levels = series.map(|it| levels(&it.blocks.iter().collect_vec())).collect_vec();
        let empty = Series {
            higher_is_better: like.higher_is_better,
            informs: like.informs,
            ..Series::new(&like.unit)
        };
        let series = joined.metrics.entry(metric.clone()).or_insert(empty);
        let lacking = on_each_gpu.iter().filter_map(|it| it.metrics.get(metric)).flat_map(|it| &it.lacking);
        series.lacking.extend(lacking.map(|(cell, why)| (on(side, cell), why.clone())));
        for cell in cells {
            let logs = levels
                .iter()
                .filter_map(|levels| levels.get(&cell.itself()))
                .flatten()
                .copied()
                .collect_vec();
            if !logs.is_empty() {
                series.blocks.push(block(round, &on(side, cell), mean(&logs).exp()));
            }
        }
    }
}

/// What else is not the same on the two sides.
fn differences(sides: &[Vec<Record>; 2], cells: &[CellId]) -> Vec<String> {
    let differs = |what: &str, values: &dyn Fn(&Record) -> Vec<String>| {
        let [old, new] =
            sides.each_ref().map(|side| side.iter().flat_map(values).sorted().dedup().collect_vec());
        let known = !old.is_empty() && !new.is_empty();
        (known && old != new).then(|| format!("{what} went from {} to {}", some_of(old), some_of(new)))
    };
    let drivers =
        |it: &Record| it.runs.iter().filter_map(|run| run.machine.as_ref()?.driver.clone()).collect();
    let compiler = |cell: &CellId| {
        let version = |it: &Record| Some(it.design.cell(cell)?.toolchain.as_ref()?.compiler.to_string());
        differs(&format!("the nvcc of {cell}"), &|it| Vec::from_iter(version(it)))
    };
    let settings = |cell: &CellId| {
        let of =
            |it: &Record| Vec::from_iter(it.design.cell(cell).map(|cell| format!("`{}`", cell.settings())));
        differs(&format!("the flags and environment of {cell}"), &of)
    };
    let revision = differs("the source revision", &|it| Vec::from_iter(it.contents.revision.clone()));
    [differs("the driver", &drivers), revision]
        .into_iter()
        .chain(cells.iter().map(compiler))
        .chain(cells.iter().map(settings))
        .flatten()
        .collect()
}

/// A copy would make the noise look smaller than it is.
fn without_copies<T: PartialEq>(sides: [Vec<T>; 2], notes: &mut Vec<String>) -> [Vec<T>; 2] {
    sides.map(|runs| {
        let mut distinct = Vec::new();
        for run in runs {
            match distinct.contains(&run) {
                true => notes.push("files that hold the very same times count as one run".into()),
                false => distinct.push(run),
            }
        }
        distinct
    })
}

fn numbered<T>(sides: &[Vec<T>; 2]) -> impl Iterator<Item = (u32, &'static str, &T)> {
    let runs = SIDES.into_iter().zip(sides).flat_map(|(side, runs)| runs.iter().map(move |run| (side, run)));
    (1..).zip(runs).map(|(round, (side, run))| (round, side, run))
}

fn empty_run([old, new]: [usize; 2], notes: &mut Vec<String>) -> Run {
    if old.min(new) < ENOUGH_RUNS {
        notes.push(format!(
            "with {} and {}, only large changes get a verdict. For a finer one, run old and new in turn, \
             {ENOUGH_RUNS} times or more, and give each side as a folder with a file per run",
            count(old, "old run"),
            count(new, "new run")
        ));
    }
    Run { rounds: old.min(new) as u32, ending: Ending::Imported, ..Run::default() }
}

fn block(round: u32, cell: &CellId, value: f64) -> Block {
    Block { round, turns: [(cell.itself(), vec![Some(value as f32)])].into(), in_one_process: false }
}

/// A failure in any run outranks a skip in another.
fn add_problem(benchmark: &mut Benchmark, cell: CellId, problem: &Problem) {
    if benchmark.problems.get(&cell).is_none_or(|known| known.kind() == ProblemKind::Skipped) {
        benchmark.problems.insert(cell, problem.clone());
    }
}

fn explain_absence(benchmark: &mut Benchmark, [old, new]: [CellId; 2]) {
    let timed = |cell: &CellId| {
        benchmark
            .metrics
            .values()
            .flat_map(|series| &series.blocks)
            .any(|block| block.turns.contains_key(&cell.itself()))
    };
    let lacking = match (timed(&old), timed(&new)) {
        (false, true) => Some((old, "only the new side has it")),
        (true, false) => Some((new, "only the old side has it")),
        _ => None,
    };
    if let Some((cell, reason)) = lacking {
        benchmark.problems.entry(cell).or_insert(Problem::Skipped(reason.into()));
    }
}
