//! A whole program's part of a round: in each cell, a plain run for its wall time and what it
//! prints, and a traced one for its kernels. Tracing makes launches dearer, so the two stay apart.

mod parts;
mod printed;
mod process;
mod trace;

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Bench, Stop, Wanted};
use crate::bundle::{BuiltProgram, Manifest};
use crate::design::{Cell, control_of};
use crate::judge::LOOKS;
use crate::matrix::Figure;
use crate::problem::Problem;
use crate::result::{Benchmark, Block, Conditions, NANOSECONDS, Run, Series, TIME_UNITS};
use printed::Transcripts;
use process::{Finished, Runner};
use trace::Trace;

const WALL: &str = "wall";

pub struct ProgramStage<'a> {
    program: &'a BuiltProgram,
    transcripts: Transcripts,
    /// Cleared for good once CUPTI has proved unusable.
    traceable: bool,
}

/// What each seat gave in one round.
type Round<T> = BTreeMap<String, T>;

impl<'a> ProgramStage<'a> {
    pub fn new(program: &'a BuiltProgram) -> Self {
        Self { program, transcripts: Transcripts::default(), traceable: true }
    }

    pub fn hold(
        &mut self,
        bench: &Bench,
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(), Stop> {
        let (name, design) = (self.program.name.as_str(), &bench.bundle.manifest.design);
        let (plain_cells, traced_cells) = self.cells_in_play(wanted, run);
        let works = |cell: &&Cell| !run.benchmarks[name].problems.contains_key(&cell.name);
        let anchor = design.cell(&design.baseline).into_iter().chain(&design.cells).find(works);
        let mut jobs = Vec::new();
        for (traced, cells) in [(true, traced_cells), (false, plain_cells)] {
            let cells = design
                .cells
                .iter()
                .filter(|cell| cells.contains(&cell.name.as_str()))
                .filter(works)
                .collect_vec();
            let control = anchor.filter(|_| design.cells.len() > 1 && !cells.is_empty());
            let seats = cells
                .into_iter()
                .chain(control)
                .map(|cell| (cell.name.clone(), cell))
                .unique_by(|it| it.0.clone());
            let mut seats = seats.chain(control.map(|cell| (control_of(&cell.name), cell))).collect_vec();
            fastrand::shuffle(&mut seats);
            jobs.extend(seats.into_iter().map(|(seat, cell)| (traced, seat, cell)));
        }

        // Traced runs come first, and so warm the caches of files and of compiled PTX for the others.
        let runner = Runner::new(bench, self.program);
        let (mut traces, mut finished): (Round<Trace>, Round<Finished>) = Default::default();
        for (traced, seat, cell) in jobs {
            let record = &mut run.benchmarks[name];
            if record.problems.contains_key(&cell.name) || traced && !self.traceable {
                continue;
            }
            let outcome = match traced {
                true => self
                    .trace(&runner, cell, record)?
                    .map(|trace| traces.extend(trace.map(|it| (seat.clone(), it)))),
                false => runner.run(cell, &[])?.map(|done| drop(finished.insert(seat.clone(), done))),
            };
            bench.monitor.observe(seen);
            if let Err(problem) = outcome {
                record.problems.insert(cell.name.clone(), problem);
            }
        }

        if self.program.trace {
            parts::add_traces(run, name, &traces);
        }
        parts::add_results(run, name, &finished);
        let (round, record) = (run.rounds + 1, &mut run.benchmarks[name]);
        self.add_figures(record, round, &finished);
        for (seat, done) in &finished {
            self.transcripts.add(seat, &done.printed, self.program);
        }
        self.transcripts.compare(design, self.program.check, record);
        Ok(())
    }

    /// The cells that need a plain run, and those that need a traced one.
    fn cells_in_play<'w>(&self, wanted: &Wanted<'w>, run: &Run) -> (Vec<&'w str>, Vec<&'w str>) {
        let (mut plain, mut traced) = (Vec::new(), Vec::new());
        for (name, open) in wanted {
            let cells = open.pairs.iter().flatten().copied();
            match &run.benchmarks[name].part {
                Some(part) if part.program != self.program.name => {}
                Some(part) if part.kind.is_traced() => traced.extend(cells),
                Some(_) => plain.extend(cells),
                None if *name == self.program.name => plain.extend(cells),
                None => {}
            }
        }
        // Even with tracing off, one traced run proves that kernels ran.
        if run.rounds < if self.program.trace { LOOKS[0] } else { 1 } {
            traced.clone_from(&plain);
        }
        (plain, traced)
    }

    fn trace(
        &mut self,
        runner: &Runner,
        cell: &Cell,
        record: &mut Benchmark,
    ) -> Result<Result<Option<Trace>, Problem>, Stop> {
        let session = trace::Session::new(runner.bench, self.program)?;
        let done = match runner.run(cell, &session.env())? {
            Ok(done) => done,
            // If it fails untraced too, the plain run will say so.
            Err(problem) if runner.run(cell, &[])?.is_err() => return Ok(Err(problem)),
            Err(problem) => {
                return Ok(Ok(self.give_up(record, &format!("traced, the program {}", problem.reason))));
            }
        };
        let Manifest { design, contents, .. } = &runner.bench.bundle.manifest;
        let trace = session.collect(&contents.code.baseline_names(&design.baseline, &cell.name))?;
        if let Some(error) = trace.unusable() {
            return Ok(Ok(self.give_up(record, error)));
        }
        if let Some(doubt) = trace.doubt() {
            record.note(doubt);
        } else if !trace.has_kernels() {
            let reason = "no kernel ran, though it exited with 0; it may be ignoring CUDA errors";
            return Ok(Err(Problem { log: done.log, ..Problem::failed(reason) }));
        }
        Ok(Ok(Some(trace)))
    }

    fn give_up(&mut self, record: &mut Benchmark, why: &str) -> Option<Trace> {
        self.traceable = false;
        record
            .note(format!("CUPTI cannot be used, so kernels are neither timed nor known to have run: {why}"));
        None
    }

    fn add_figures(&self, record: &mut Benchmark, round: u32, finished: &Round<Finished>) {
        if finished.is_empty() {
            return;
        }
        let walls = finished.iter().map(|(seat, done)| (seat, vec![done.wall.as_nanos() as f64]));
        record.series(WALL, NANOSECONDS).add(Block::of(round, walls));
        for Figure { name, pattern, unit, higher_is_better } in &self.program.figures {
            let time = TIME_UNITS.iter().find(|(known, _)| known == unit);
            let (unit, scale) = time.map_or((unit.as_str(), 1.0), |(_, scale)| (NANOSECONDS, *scale));
            let found = |done: &Finished| {
                printed::numbers(&pattern.0, &done.printed).map(|value| value * scale).collect_vec()
            };
            let block = Block::of(round, finished.iter().map(|(seat, done)| (seat, found(done))));
            if block.turns.len() < finished.len() {
                record.note(format!("in some runs the pattern for `{name}` found no number above zero"));
            }
            let series: &mut Series = record.series(name, unit);
            series.higher_is_better = *higher_is_better;
            series.add(block);
        }
    }
}
