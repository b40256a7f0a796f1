//! A whole program's part of a round: in each cell, a plain run for its wall time and figures, and a
//! traced one for what the GPU did. Tracing makes launches dearer, so the two stay apart.

mod parts;
mod printed;
mod process;
mod timeline;
mod trace;

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Bench, Stop, Wanted};
use crate::bundle::{BuiltProgram, Manifest};
use crate::design::{Cell, Design, cell_of, control_of};
use crate::files::LONGEST_LOG;
use crate::matrix::{Check, Figure};
use crate::problem::Problem;
use crate::result::{
    Agreement, Benchmark, Block, Conditions, GPU_TIME, NANOSECONDS, OutputCheck, Run, SPAN, TIME_UNITS, WALL,
};
use printed::{Transcripts, figures};
use process::{Finished, Runner};
use trace::Trace;

pub struct ProgramStage<'a> {
    program: &'a BuiltProgram,
    transcripts: Transcripts<'a>,
    /// What runs that are no longer at hand have found: those before a resumption.
    earlier: Vec<OutputCheck>,
    /// The cells that printed more than can be compared.
    wordy: Vec<String>,
    /// The cells in which a traced run gave nothing, and is not tried again.
    untraceable: Vec<String>,
}

/// What each seat gave in one round.
type Round<T> = BTreeMap<String, T>;

impl<'a> ProgramStage<'a> {
    pub fn new(program: &'a BuiltProgram, design: &Design, record: &Benchmark) -> Self {
        let earlier = record.outputs.iter().filter(|it| it.agreement != Agreement::Agrees).cloned().collect();
        let transcripts = Transcripts::new(program, design);
        Self { program, transcripts, earlier, wordy: Vec::new(), untraceable: Vec::new() }
    }

    pub fn hold(
        &mut self,
        bench: &Bench,
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(), Stop> {
        let (name, design) = (self.program.name.as_str(), &bench.bundle.manifest.design);
        let runner = Runner::new(bench, self.program);
        let (mut traces, mut finished): (Round<Trace>, Round<Finished>) = Default::default();
        for (traced, seat, cell) in self.jobs(design, wanted, run) {
            let record = &mut run.benchmarks[name];
            if record.problems.contains_key(&cell.name) || traced && self.untraceable.contains(&cell.name) {
                continue;
            }
            let outcome = match traced {
                true => self.trace(&runner, cell)?.map(|trace| drop(traces.insert(seat, trace))),
                false => self.run(&runner, cell, &[])?.map(|done| drop(finished.insert(seat, done))),
            };
            bench.monitor.observe(seen);
            if let Err(problem) = outcome {
                record.problems.insert(cell.name.clone(), problem);
            }
        }

        let (round, record) = (run.rounds + 1, &mut run.benchmarks[name]);
        if self.program.trace {
            add_totals(record, round, &traces);
        }
        self.add_figures(record, round, &finished);
        self.compare_outputs(design, record);
        if self.program.trace {
            parts::add_traces(run, name, &traces, &design.baseline);
        }
        parts::add_results(run, name, &finished);
        Ok(())
    }

    /// Whether each run is traced, its seat and its cell. Traced runs come first, and so warm the caches of
    /// files and of compiled PTX for the others.
    fn jobs<'d>(&self, design: &'d Design, wanted: &Wanted, run: &Run) -> Vec<(bool, String, &'d Cell)> {
        let name = &self.program.name;
        let is_own = |it: &String| {
            it == name || run.benchmarks[it].part.as_ref().is_some_and(|it| it.program == *name)
        };
        let open = wanted.iter().filter(|(benchmark, _)| is_own(benchmark)).map(|(_, open)| open);
        let works = |cell: &&Cell| !run.benchmarks[name].problems.contains_key(&cell.name);
        let anchor = design.cell(&design.baseline).into_iter().chain(&design.cells).find(works);
        let mut jobs = Vec::new();
        // Even with tracing off, one traced run proves that kernels ran.
        for traced in [true, false].into_iter().filter(|it| !it || self.program.trace || run.rounds == 0) {
            let pairs = open.clone().flat_map(|open| if traced { &open.traced_pairs } else { &open.pairs });
            let names = pairs.flatten().unique().collect_vec();
            let cells = design.cells.iter().filter(|cell| names.contains(&&cell.name.as_str())).filter(works);
            let control = anchor.filter(|_| design.cells.len() > 1 && cells.clone().next().is_some());
            let seats =
                cells.chain(control).unique_by(|cell| &cell.name).map(|cell| (cell.name.clone(), cell));
            let mut seats = seats.chain(control.map(|cell| (control_of(&cell.name), cell))).collect_vec();
            fastrand::shuffle(&mut seats);
            jobs.extend(seats.into_iter().map(|(seat, cell)| (traced, seat, cell)));
        }
        jobs
    }

    fn run(
        &mut self,
        runner: &Runner,
        cell: &Cell,
        env: &[(std::ffi::OsString, std::ffi::OsString)],
    ) -> Result<Result<Finished, Problem>, Stop> {
        let outcome = runner.run(cell, env)?;
        match outcome.as_ref().map(|done| &done.printed) {
            _ if self.program.check == Some(Check::Off) => {}
            Ok(Some([out, errors])) => self.transcripts.add(&cell.name, [out, errors]),
            Ok(None) => self.wordy.push(cell.name.clone()),
            Err(_) => {}
        }
        Ok(outcome)
    }

    fn trace(&mut self, runner: &Runner, cell: &Cell) -> Result<Result<Trace, Problem>, Stop> {
        let session = trace::Session::new(runner.bench, self.program)?;
        let Manifest { design, contents, .. } = &runner.bench.bundle.manifest;
        let (trace, log) = match self.run(runner, cell, &session.env(&cell.env))? {
            Ok(done) => {
                (session.collect(&contents.code.baseline_names(&design.baseline, &cell.name))?, done.log)
            }
            Err(problem) if self.run(runner, cell, &[])?.is_err() => return Ok(Err(problem)),
            Err(problem) => {
                let doubt = Some(format!("traced, the program {}", problem.reason));
                (Trace { doubt, ..Trace::default() }, problem.log)
            }
        };
        match (trace.has_kernels(), &trace.doubt) {
            (true, _) => {}
            (false, Some(_)) => self.untraceable.push(cell.name.clone()),
            (false, None) => {
                let reason = "no kernel ran, though it exited with 0; it may be ignoring CUDA errors";
                return Ok(Err(Problem { log, ..Problem::failed(reason) }));
            }
        }
        Ok(Ok(trace))
    }

    fn add_figures(&self, record: &mut Benchmark, round: u32, finished: &Round<Finished>) {
        if finished.is_empty() {
            return;
        }
        let walls = finished.iter().map(|(seat, done)| (seat, vec![done.wall.as_nanos() as f64]));
        record.series(WALL, NANOSECONDS).add(Block::of(round, walls));
        for figure @ Figure { pattern, unit, higher_is_better, .. } in &self.program.figures {
            let time = TIME_UNITS.iter().find(|(known, _)| known == unit);
            let (unit, scale) = time.map_or((unit.as_str(), 1.0), |(_, scale)| (NANOSECONDS, *scale));
            let read = |done: &Finished| match &done.printed {
                Some([out, _]) => figures::read(&pattern.0, out),
                None => Err(too_long("filter it in `run`")),
            };
            let mut readings: Round<_> =
                finished.iter().map(|(seat, done)| (seat.clone(), read(done))).collect();
            if let Err(why) = figures::check_commas(readings.values().flatten().flatten()) {
                readings.values_mut().for_each(|found| *found = Err(why.clone()));
            }
            let values = |found: &Vec<figures::Reading>| found.iter().map(|it| it.value * scale).collect();
            let block = Block::of(
                round,
                readings.iter().filter_map(|(seat, it)| Some((seat, values(it.as_ref().ok()?)))),
            );

            let series = record.series(&figure.metric(), unit);
            series.higher_is_better = *higher_is_better;
            for (seat, found) in readings.iter().filter(|(seat, _)| !block.turns.contains_key(*seat)) {
                let why =
                    found.as_ref().err().cloned().unwrap_or("the pattern found no number above zero".into());
                series.lacking.insert(cell_of(seat).into(), why);
            }
            series.add(block);
        }
    }

    fn compare_outputs(&self, design: &Design, record: &mut Benchmark) {
        for pair in design.pairs() {
            let earlier = self.earlier.iter().find(|it| it.is_of(&pair)).map(|it| it.agreement.clone());
            let is_wordy = self.wordy.iter().any(|cell| cell == pair.cell || cell == pair.baseline);
            let wordy = || {
                is_wordy.then(|| Agreement::Unchecked(too_long("filter it in `run`, or set `check = false`")))
            };
            if let Some(agreement) =
                earlier.or_else(wordy).or_else(|| self.transcripts.compare(pair.cell, pair.baseline))
            {
                record.set_output(&pair, agreement);
            }
        }
    }
}

fn too_long(advice: &str) -> String {
    format!("it printed over {} MB, the most that is read; {advice}", LONGEST_LOG / 1_000_000)
}

/// A trace that may lack work gives no total, since the total would read too low.
fn add_totals(record: &mut Benchmark, round: u32, traces: &Round<Trace>) {
    for metric in [GPU_TIME, SPAN].into_iter().filter(|_| !traces.is_empty()) {
        let series = record.series(metric, NANOSECONDS);
        let total =
            |it: &Trace| if metric == SPAN { it.timeline.span_ns } else { it.timeline.busy_ns } as f64;
        let whole = traces.iter().filter(|(_, trace)| trace.doubt.is_none());
        series.add(Block::of(round, whole.map(|(seat, trace)| (seat, vec![total(trace)]))));
        let doubts =
            traces.iter().filter_map(|(seat, trace)| Some((cell_of(seat).into(), trace.doubt.clone()?)));
        series.lacking.extend(doubts);
    }
}
