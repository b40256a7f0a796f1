//! A whole program's part of a round: in each cell, a plain run for its wall time and figures, and a
//! traced one for what the GPU did. Tracing makes launches dearer, so the two stay apart.

mod imports;
mod launch;
mod needs;
mod outputs;
mod parts;
mod process;
mod script;
mod session;
mod timeline;
mod trace;
mod triton_ptxas;
mod tuning;
mod written;

use itertools::Itertools;
use model::bundle::{BuiltProgram, Manifest};
use model::cell::{Cell, CellId, Participant};
use model::design::Design;
use model::metric::Metric;
use model::problem::Problem;
use model::program::Figure;
use model::provenance::KernelIndex;
use model::result::{Benchmark, Block, Conditions, NANOSECONDS, PartKind, Run, TIME_UNITS};
use output::figures;

use super::round::{self, Round};
use crate::measure::round::{Site, Stop};
use crate::measure::wanted::Wanted;
use launch::Environment;
use outputs::{Outputs, too_long};
use process::Finished;
pub use process::{Launcher, USUAL_TIMEOUT};
pub use session::{CUPTI_VARIABLE, Session, cupti_choices};
use trace::Trace;
pub use trace::shape;
use tuning::SharedPicks;

pub struct ProgramRunner<'a> {
    program: &'a BuiltProgram,
    outputs: Outputs,
    shared_picks: SharedPicks,
    /// The cells in which a traced run gave nothing, and is not tried again.
    untraceable: Vec<CellId>,
}

impl<'a> ProgramRunner<'a> {
    pub fn new(program: &'a BuiltProgram, record: &Benchmark) -> Self {
        Self {
            program,
            outputs: Outputs::new(record),
            shared_picks: SharedPicks::default(),
            untraceable: Vec::new(),
        }
    }
}

impl super::round::Runner for ProgramRunner<'_> {
    fn hold(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(), Stop> {
        let (name, design) = (self.program.name.as_str(), &site.bundle.manifest.design);
        for cell in design.cells.iter().filter(|_| run.rounds == 0 && wanted.contains_key(name)) {
            let lack =
                self.program.cells.get(&cell.id).and_then(|it| needs::lack(&site.bundle.root, it, cell));
            let problems = &mut run.benchmarks[name].problems;
            lack.into_iter()
                .for_each(|it| _ = problems.entry(cell.id.clone()).or_insert(Problem::failed(it)));
        }
        let launcher = Launcher::new(site, self.program);
        let is_script = self.program.runs_in_python();
        if is_script && run.rounds == 0 {
            self.warm_up(&launcher, wanted, run)?;
        } else if is_script {
            self.tune_again(&launcher, wanted, run)?;
        }
        if run.rounds == 0 {
            self.outputs.start(self.program, &launcher, &run.benchmarks[name]);
        }
        let needs_plain_runs = self.needs_plain_runs(site, run);
        let (mut traces, mut finished): (Round<Trace>, Round<Finished>) = Default::default();
        for (traced, member, cell) in
            self.jobs(design, wanted, run).into_iter().filter(|it| it.0 || needs_plain_runs)
        {
            let record = &mut run.benchmarks[name];
            if record.problems.contains_key(&cell.id) || traced && self.untraceable.contains(&cell.id) {
                continue;
            }
            let outcome = match traced {
                true => self
                    .trace(&launcher, cell, member.is_control)?
                    .map(|trace| drop(traces.insert(member, trace))),
                false => self
                    .run(
                        &launcher,
                        cell,
                        Environment { is_control: member.is_control, ..Environment::default() },
                    )?
                    .map(|done| drop(finished.insert(member, done))),
            };
            site.monitor.observe(seen);
            if let Err(problem) = outcome {
                record.problems.insert(cell.id.clone(), problem);
            }
        }

        let (round, record) = (run.rounds + 1, &mut run.benchmarks[name]);
        record.is_program = true;
        if self.program.trace {
            add_totals(record, round, &traces);
        }
        record.note("whole programs run one after another, in shuffled order, so drift cancels less");
        self.add_figures(record, round, &finished);
        if is_script && self.program.trace {
            record.series(Metric::Wall, NANOSECONDS).informs = true;
        }
        self.note_other_code(&site.bundle.manifest, record, &traces);
        self.note_scope(record, &traces);
        self.outputs.compare(design, record);
        if self.program.trace {
            parts::add_traces(run, name, &traces, &design.baseline.itself());
        }
        parts::add_results(run, name, &finished);
        Ok(())
    }
}

impl ProgramRunner<'_> {
    /// Whether each run is traced, its member and its cell. Traced runs come first, and so warm the caches of
    /// files and of compiled PTX for the others.
    fn jobs<'d>(&self, design: &'d Design, wanted: &Wanted, run: &Run) -> Vec<(bool, Participant, &'d Cell)> {
        let name = &self.program.name;
        let is_own = |it: &String| {
            it == name || run.benchmarks[it].part.as_ref().is_some_and(|it| it.program == *name)
        };
        let open = wanted.iter().filter(|(benchmark, _)| is_own(benchmark)).map(|(_, open)| open);
        let works = |cell: &Cell| !run.benchmarks[name].problems.contains_key(&cell.id);
        let (Some(anchor), mut jobs) = (round::anchor(design, works), Vec::new()) else { return Vec::new() };
        // Even with tracing off, one traced run proves that kernels ran.
        for traced in [true, false].into_iter().filter(|it| !it || self.program.trace || run.rounds == 0) {
            let pairs = open.clone().flat_map(|open| if traced { &open.traced_pairs } else { &open.pairs });
            let mut cells =
                pairs.flatten().unique().filter_map(|id| design.cell(id)).filter(|it| works(it)).peekable();
            if cells.peek().is_some() {
                jobs.extend(
                    round::participants(design, anchor, cells)
                        .into_iter()
                        .map(|(it, cell)| (traced, it, cell)),
                );
            }
        }
        jobs
    }

    fn needs_plain_runs(&self, site: &Site, run: &Run) -> bool {
        let BuiltProgram { trace, results, figures, .. } = self.program;
        // A script's `wall` is mostly its imports.
        let has_figures = !self.program.runs_in_python() || !figures.is_empty() || run.rounds == 0;
        !trace || results.is_some() || has_figures && !site.schedule.traced_only
    }

    /// A script's first run fills its caches, and shows what it loads.
    fn warm_up(&mut self, launcher: &Launcher, wanted: &Wanted, run: &mut Run) -> Result<(), Stop> {
        let jobs = self.jobs(&launcher.site.bundle.manifest.design, wanted, run);
        let (Some(record), mut times) = (run.benchmarks.get_mut(&self.program.name), Vec::new()) else {
            return Ok(());
        };
        for (_, member, cell) in jobs.into_iter().filter(|it| it.0) {
            let Some(python) = self.program.cells[&cell.id]
                .python
                .as_ref()
                .filter(|_| !record.problems.contains_key(&cell.id))
            else {
                continue;
            };
            let folder = tempfile::tempdir_in(launcher.scratch())?;
            let values = [(script::LOADED_VARIABLE.into(), folder.path().display().to_string())].into();
            let done = launcher
                .run(cell, Environment { values, is_control: member.is_control, ..Environment::default() })?;
            let loaded =
                || launcher.check_first_run(cell, &member, python, folder.path()).map_err(Problem::failed);
            match done.and_then(|done| Ok((done.wall, loaded()?))) {
                Ok((wall, loaded)) => {
                    record.loaded.insert(cell.id.clone(), loaded);
                    times.push((member, vec![wall.as_nanos() as f64]));
                }
                Err(problem) => drop(record.problems.insert(cell.id.clone(), problem)),
            }
        }
        let folders = times.iter().map(|(member, _)| script::own_folder(launcher.site.scratch, member));
        self.shared_picks = SharedPicks::agree(&folders.collect_vec())?;
        if !times.is_empty() {
            let series = record.series(Metric::Cold, NANOSECONDS);
            series.informs = true;
            series.add(Block::of(1, times.iter().map(|(member, time)| (member, time.clone()))));
        }
        Ok(())
    }

    /// A run that is not timed lets each tuner pick afresh, where the members cannot share its picks.
    fn tune_again(&self, launcher: &Launcher, wanted: &Wanted, run: &mut Run) -> Result<(), Stop> {
        let jobs = self.jobs(&launcher.site.bundle.manifest.design, wanted, run);
        let record = &mut run.benchmarks[&self.program.name];
        for (_, member, cell) in jobs.into_iter().unique_by(|(_, member, _)| member.clone()) {
            if !self.shared_picks.forget_others(&script::own_folder(launcher.site.scratch, &member))? {
                continue;
            }
            record
                .note("its cells cannot share an autotuner's picks, so those are drawn afresh in each round");
            let env = Environment { is_control: member.is_control, ..Environment::default() };
            if let Err(problem) = launcher.run(cell, env)? {
                record.problems.insert(cell.id.clone(), problem);
            }
        }
        Ok(())
    }

    fn run(
        &mut self,
        launcher: &Launcher,
        cell: &Cell,
        env: Environment,
    ) -> Result<Result<Finished, Problem>, Stop> {
        let outcome = launcher
            .run(cell, Environment { lists_written_files: self.outputs.wants_files(&cell.id), ..env })?;
        if let Ok(finished) = &outcome {
            self.outputs.add(&cell.id, finished);
        }
        Ok(outcome)
    }

    fn trace(
        &mut self,
        launcher: &Launcher,
        cell: &Cell,
        is_control: bool,
    ) -> Result<Result<Trace, Problem>, Stop> {
        let session = Session::new(launcher.scratch())?;
        let Manifest { design, contents, .. } = &launcher.site.bundle.manifest;
        let renamed = contents.code.baseline_names(&design.baseline, &cell.id);
        let (mut trace, log) = match self.run(
            launcher,
            cell,
            Environment { is_control, ..session.environment(launcher.site.bundle, Some(self.program)) },
        )? {
            Ok(done) => (session.collect(&renamed)?, done.log),
            Err(problem) if self.run(launcher, cell, Environment::default())?.is_err() => {
                return Ok(Err(problem));
            }
            Err(problem) => {
                let doubt = Some(format!("traced, the program {}", problem.reason()));
                (Trace { doubt, ..Trace::default() }, problem.log().into())
            }
        };
        let builds = contents.code.builds.iter().filter(|it| it.cell == cell.id);
        let parents = builds.flat_map(|it| &it.binary.kernels).filter(|it| it.launches_work());
        let mut parents = parents.map(|it| renamed.get(&it.name).unwrap_or(&it.name));
        if let Some(name) = parents.find(|it| trace.totals.contains_key(&(PartKind::Kernel, (*it).clone()))) {
            trace.doubt.get_or_insert(format!(
                "`{name}` launches work from the GPU, which CUPTI does not trace; `trace = false` judges by `wall`"
            ));
        }
        match (trace.has_kernels(), &trace.doubt) {
            (true, _) => {}
            (false, Some(_)) => self.untraceable.push(cell.id.clone()),
            (false, None) => {
                let reason = match (&self.program.range, trace.is_limited) {
                    (_, false) => "no kernel ran, though it exited with 0; it may be ignoring CUDA errors".into(),
                    (Some(glob), _) => format!("no kernel was launched in an NVTX range `{glob}`; check `range`"),
                    _ => "no kernel was launched after cudaProfilerStart; `range = \"\"` measures the whole run".into(),
                };
                return Ok(Err(Problem::Failed { reason, log }));
            }
        }
        Ok(Ok(trace))
    }

    fn add_figures(&self, record: &mut Benchmark, round: u32, finished: &Round<Finished>) {
        if finished.is_empty() {
            return;
        }
        let walls = finished.iter().map(|(member, done)| (member, vec![done.wall.as_nanos() as f64]));
        record.series(Metric::Wall, NANOSECONDS).add(Block::of(round, walls));
        for figure @ Figure { pattern, unit, higher_is_better, .. } in &self.program.figures {
            let time = TIME_UNITS.iter().find(|(known, _)| known == unit);
            let (unit, scale) = time.map_or((unit.as_str(), 1.0), |(_, scale)| (NANOSECONDS, *scale));
            let read = |done: &Finished| match &done.printed {
                Some([out, _]) => figures::read(&pattern.0, out),
                None => Err(too_long("filter it in `run`")),
            };
            let mut readings: Round<_> =
                finished.iter().map(|(member, done)| (member.clone(), read(done))).collect();
            if let Err(why) = figures::check_commas(readings.values().flatten().flatten()) {
                readings.values_mut().for_each(|found| *found = Err(why.clone()));
            }
            let values = |found: &Vec<figures::Reading>| found.iter().map(|it| it.value * scale).collect();
            let block = Block::of(
                round,
                readings.iter().filter_map(|(member, it)| Some((member, values(it.as_ref().ok()?)))),
            );

            let series = record.series(figure.metric(), unit);
            series.higher_is_better = *higher_is_better;
            for (member, found) in readings.iter().filter(|(member, _)| !block.turns.contains_key(*member)) {
                let why =
                    found.as_ref().err().cloned().unwrap_or("the pattern found no number above zero".into());
                series.lacking.insert(member.cell.clone(), why);
            }
            series.add(block);
        }
    }

    /// Finds the cells that built the program, and yet ran no kernel that they could have changed.
    fn note_other_code(&self, manifest: &Manifest, record: &mut Benchmark, traces: &Round<Trace>) {
        let Manifest { design, contents, .. } = manifest;
        for (Participant { cell, .. }, trace) in traces.iter().filter(|(_, trace)| trace.has_kernels()) {
            let installed = &self.program.cells[cell];
            // A script's libraries change with its environment, and a bundle of schema 2 lists no other code.
            if !installed.is_built() || installed.python.is_some() || installed.project.is_none() {
                continue;
            }
            let index = KernelIndex::new(&contents.code, installed, cell, &design.baseline);
            let mut kernels = trace.totals.keys().filter(|(kind, _)| *kind == PartKind::Kernel);
            if !kernels.any(|(_, name)| index.is_of_the_cell(name)) {
                record.ran_only_other_code.insert(cell.clone());
            }
        }
    }

    fn note_scope(&self, record: &mut Benchmark, traces: &Round<Trace>) {
        if self.program.trace && traces.values().any(|it| it.is_limited) {
            let part = match &self.program.range {
                Some(glob) => format!("in the NVTX ranges `{glob}`"),
                None => "between cudaProfilerStart and cudaProfilerStop".into(),
            };
            record.note(format!("only what is launched {part} counts, so `wall` does not gate"));
            record.series(Metric::Wall, NANOSECONDS).informs = true;
        }
        if self.program.trace && traces.values().any(|it| it.timeline.gpus > 1) {
            record
                .note("it uses several GPUs: gpu_time is the busiest one's, and kernels are summed over all");
        }
    }
}

/// A trace that may lack work gives no total, since the total would read too low.
fn add_totals(record: &mut Benchmark, round: u32, traces: &Round<Trace>) {
    for metric in
        [Metric::GpuTime, Metric::KernelTime, Metric::Span].into_iter().filter(|_| !traces.is_empty())
    {
        let series = record.series(metric.clone(), NANOSECONDS);
        let total = |trace: &Trace| match metric {
            Metric::GpuTime => trace.timeline.busy_ns as f64,
            Metric::KernelTime => trace.timeline.kernel_ns as f64,
            _ => trace.timeline.span_ns as f64,
        };
        let whole = traces.iter().filter(|(_, trace)| trace.doubt.is_none());
        series.add(Block::of(round, whole.map(|(member, trace)| (member, vec![total(trace)]))));
        let doubts =
            traces.iter().filter_map(|(member, trace)| Some((member.cell.clone(), trace.doubt.clone()?)));
        series.lacking.extend(doubts);
    }
    for (member, trace) in
        traces.iter().filter(|(member, trace)| !member.is_control && trace.autotuning_ns > 0)
    {
        record.autotuning_ns.insert(member.cell.clone(), trace.autotuning_ns);
    }
}
