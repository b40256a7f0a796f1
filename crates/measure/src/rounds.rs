//! Runs an experiment on a GPU, round after round, until everything is decided or the budget ends.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use host::interrupt;
use host::progress::Status;
use judge::Comparison;
use judge::looks::{self, LAST_ROUND};
use judge::next_round::{Goal, PendingWork, Wanted};
use model::code::names;
use model::cuda::Gpu;
use model::files;
use model::quantity::count;
use model::result::{Ending, Record, Run};
use model::stored::Stored;

use crate::empty_run::empty_run;
use crate::experiment::{Experiment, Schedule};
use crate::round::{Measurable, Runner, Stop};
use crate::site::{Site, with_site};
use crate::verify::{self, Verifying};
use crate::{resume, workloads};

/// The share of a round's time that must be left of the budget after the last round.
const BUDGET_MARGIN: f64 = 0.2;

/// One run of an experiment, and its verdicts.
#[derive(Default)]
pub struct Judged {
    pub run: Run,
    pub comparisons: Vec<Comparison>,
}

/// The rounds of one run, on one GPU.
struct Rounds<'a> {
    site: &'a Site<'a>,
    runners: Vec<Box<dyn Runner + 'a>>,
    goal: Goal<'a>,
}

impl Experiment {
    /// Measures on each GPU in turn, and saves the result to `path` after every round.
    pub fn measure_into(&self, gpus: &[Gpu], path: &Path) -> Result<Record> {
        let workloads = workloads::measurable(self.contents());
        measure(self, &workloads, gpus, Some(path))
    }

    /// Measures on each GPU in turn. Returns `None` if it was interrupted.
    pub fn measure(&self, gpus: &[Gpu]) -> Result<Option<Record>> {
        let record = measure(self, &workloads::measurable(self.contents()), gpus, None)?;
        Ok((!interrupt::interrupted()).then_some(record))
    }

    /// Measures and judges an experiment that is a step of something larger.
    pub fn judged(&self, gpu: &Gpu) -> Result<Judged> {
        judged(self, &workloads::measurable(self.contents()), gpu)
    }

    /// Compares what the kernels compute on each GPU in turn, and times nothing.
    pub fn verify(&self, gpus: &[Gpu], verifying: Verifying) -> Result<Record> {
        interrupt::catch()?;
        let experiment = self.clone().with_schedule(Schedule {
            verifying,
            ..self.schedule()
        });
        let mut record = experiment.empty_record();
        for gpu in gpus {
            let started = Instant::now();
            let mut run = empty_run(&experiment, Some(gpu), None);
            run.ending = Ending::Verified;
            match with_site(&experiment, gpu, |site| {
                verify_unless_interrupted(&mut run, site)
            })? {
                Some(result) => result?,
                None => run.ending = Ending::Interrupted,
            }
            run.seconds = started.elapsed().as_millis() as f64 / 1000.0;
            record.runs.push(run);
        }
        drop_spare_diffs(&mut record);
        Ok(record)
    }

    /// The result of an experiment that was not timed, for this reason. A report can still be made
    /// of it, with what the build found.
    pub fn not_measured(&self, reason: String) -> Record {
        let mut record = self.empty_record();
        record.runs.push(Run {
            ending: Ending::NotMeasured(reason),
            ..empty_run(self, None, None)
        });
        // Some code diffs are kept only in case their kernel runs, and here none did.
        drop_spare_diffs(&mut record);
        record
    }
}

/// Measures and judges `workloads` on one GPU without saving a result. It serves commands that act
/// on the verdicts at once, as `remedy` does with its trial builds. An interruption is an error.
pub fn judged(
    experiment: &Experiment,
    workloads: &[Box<dyn Measurable + '_>],
    gpu: &Gpu,
) -> Result<Judged> {
    let mut record = measure(experiment, workloads, std::slice::from_ref(gpu), None)?;
    ensure!(!interrupt::interrupted(), "interrupted");
    let run = record.runs.pop().context("interrupted")?;
    let comparisons = judge::verdicts_so_far(experiment.design(), experiment.contents(), &run);
    Ok(Judged { run, comparisons })
}

/// Measures `workloads` on each GPU in turn, and returns a record with one run for each. With a
/// `path`, the record is saved there after every round, and may go on from what is there.
fn measure(
    experiment: &Experiment,
    workloads: &[Box<dyn Measurable + '_>],
    gpus: &[Gpu],
    path: Option<&Path>,
) -> Result<Record> {
    interrupt::catch()?;
    let mut record = experiment.empty_record();
    for gpu in gpus {
        let mut run = empty_run(experiment, Some(gpu), experiment.schedule().shard);
        for workload in workloads {
            workload.add_benchmarks(experiment.design(), &mut run);
        }
        record.runs.push(run);
    }
    if let Some(path) = path {
        if experiment.schedule().resume {
            resume::restore_saved_runs(&mut record, path)?;
        }
        files::check_writable(path)?;
    }

    for (index, gpu) in gpus.iter().enumerate() {
        if record.runs[index].has_ended() {
            continue;
        }
        let outcome = with_site(experiment, gpu, |site| {
            Rounds::new(site, workloads, &record.runs[index]).hold_all(&mut record, index, path)?;
            verify_unless_interrupted(&mut record.runs[index], site)
        })?;
        match outcome {
            Some(result) => result?,
            // Ctrl-C came while waiting for another run to free the GPU.
            None => record.runs[index].ending = Ending::Interrupted,
        }
    }
    if let Some(path) = path
        && record.runs.iter().any(|run| run.rounds > 0)
    {
        record.save(path)?;
    }
    Ok(record)
}

/// Compares what the kernels of `run` compute, as far as the schedule asks for that. A run in which
/// this is cut short has not ended, and so cannot pass.
fn verify_unless_interrupted(run: &mut Run, site: &Site) -> Result<()> {
    if !run.has_ended() {
        return Ok(());
    }
    match verify::add_to(run, site) {
        Ok(()) => {}
        Err(Stop::Broken(error)) => return Err(error),
        Err(Stop::Interrupted | Stop::Crowded) => run.ending = Ending::Interrupted,
    }
    Ok(())
}

impl<'a> Rounds<'a> {
    /// Prepares to measure, round after round, those `workloads` (benchmark libraries or programs)
    /// that have benchmarks in `run`. The `Goal` decides after each round what is still worth
    /// measuring.
    fn new(site: &'a Site<'a>, workloads: &'a [Box<dyn Measurable + '_>], run: &Run) -> Self {
        let experiment = site.experiment;
        let rigor = experiment.schedule().rigor;
        Self {
            site,
            runners: workloads
                .iter()
                .filter_map(|workload| workload.runner(run))
                .collect(),
            goal: Goal::new(experiment.design(), experiment.contents(), rigor),
        }
    }

    /// Adds rounds to the record's run at `index` until it ends, and sets its ending. With a
    /// `path`, the record is saved there between rounds.
    fn hold_all(mut self, record: &mut Record, index: usize, path: Option<&Path>) -> Result<()> {
        let mut wanted = self.prepare(&record.runs[index])?;
        let spent_before = Duration::try_from_secs_f64(record.runs[index].seconds);
        let spent_before = spent_before.unwrap_or_default();
        let started = Instant::now();
        let spent = || spent_before.saturating_add(started.elapsed());
        let status = self.announce(&wanted);

        loop {
            let run = &mut record.runs[index];
            let round = run.rounds + 1;
            let round_started = Instant::now();
            let benchmarks = count(wanted.len(), "benchmark");
            status.show(format!("round {round}, {benchmarks} left"));
            match self.hold_one(&wanted, run) {
                Ok(()) => {}
                Err(Stop::Broken(error)) => return Err(error),
                // The unfinished round is dropped. `Crowded` means that workers could not share a
                // process or the GPU, and the runners normally deal with that themselves.
                Err(Stop::Interrupted | Stop::Crowded) => {
                    run.forget_later_rounds();
                    run.ending = Ending::Interrupted;
                    return Ok(());
                }
            }
            run.rounds = round;
            run.seconds = spent().as_millis() as f64 / 1000.0;
            let mut round_time = round_started.elapsed();
            if round == 1 {
                let once = self.runners.iter().map(|own| own.time_spent_only_once());
                round_time = round_time.saturating_sub(once.sum());
                // It is now known which kernels run, so the others' code diffs are not needed.
                drop_spare_diffs(record);
            }

            let run = &mut record.runs[index];
            let last_round = self.last_affordable_round(round, spent(), round_time);
            wanted = self.wanted_next(wanted, run, last_round, &status);
            if let Some(ending) = ending_after(round, last_round, &wanted) {
                run.ending = ending;
                return Ok(());
            }
            if let Some(path) = path {
                record.save(path)?;
            }
        }
    }

    /// Returns what the next round of `run` must measure.
    ///
    /// A run that is being resumed first gets a rehearsal, which is not kept. It does what a first
    /// round does: it sizes the turns, fills the caches and meets each cell's output.
    fn prepare(&mut self, run: &Run) -> Result<Wanted<'a>> {
        let everything = self.goal.first_round(run);
        if run.rounds == 0 {
            return Ok(everything);
        }
        let mut rehearsal = Run {
            rounds: 0,
            ..run.clone()
        };
        if let Err(Stop::Broken(error)) = self.hold_one(&everything, &mut rehearsal) {
            return Err(error);
        }
        Ok(match resume::at_last_look(run) {
            Some(earlier) => self.goal.wanted_at_look(&earlier),
            None => everything,
        })
    }

    /// Says what is about to be measured, and returns the status line for the rounds.
    fn announce(&self, wanted: &Wanted) -> Status {
        let status = Status::still();
        status.say(format_args!(
            "Measuring {} in {} on {}",
            count(wanted.len(), "benchmark"),
            count(self.site.experiment.design().cells.len(), "cell"),
            self.site.gpu.name
        ));
        status
    }

    /// Holds one round, in which each workload times those of its benchmarks that are `wanted`.
    /// Their order is shuffled, so that none always comes first. The GPU's conditions, such as its
    /// clocks and heat, are recorded with the round.
    fn hold_one(&mut self, wanted: &Wanted, run: &mut Run) -> Result<(), Stop> {
        let mut conditions = self.site.monitor.before_round();
        fastrand::shuffle(&mut self.runners);
        for runner in &mut self.runners {
            runner.run_round(self.site, wanted, run, &mut conditions)?;
        }
        run.conditions.push(conditions);
        Ok(())
    }

    /// The last round that the budget and the schedule allow, if each round after this `round`
    /// takes `round_time`. A round is never cut short, so one that would barely fit is not begun.
    fn last_affordable_round(&self, round: u32, spent: Duration, round_time: Duration) -> u32 {
        let schedule = self.site.experiment.schedule();
        let time_left = self.site.experiment.budget().saturating_sub(spent);
        let more_rounds = (time_left.div_duration_f64(round_time) - BUDGET_MARGIN) as u32;
        round
            .saturating_add(more_rounds)
            .max(schedule.least_rounds)
            .min(schedule.most_rounds.unwrap_or(u32::MAX))
    }

    /// Asks the judge which comparisons are still undecided after the latest round of `run`, which
    /// measured `wanted`, so that the next round measures only those. The judge's notes go into the
    /// run, and after a round at which verdicts are given, progress is reported.
    fn wanted_next(
        &self,
        wanted: Wanted<'a>,
        run: &mut Run,
        last_round: u32,
        status: &Status,
    ) -> Wanted<'a> {
        let next = self.goal.after_round(wanted, run, last_round);
        for note in next.notes {
            run.benchmarks[&note.benchmark].note_method(note.text);
        }
        if looks::is_look(run.rounds) {
            let undecided = next.wanted.values().map(PendingWork::comparisons).sum();
            status.say(format_args!(
                "Round {} ({:.0} s): {} undecided",
                run.rounds,
                run.seconds,
                count(undecided, "comparison")
            ));
        }
        next.wanted
    }
}

/// How a run ends after `round`, or `None` if it goes on. `wanted` has the benchmarks that are
/// still undecided, and so need more rounds.
fn ending_after(round: u32, last_affordable_round: u32, wanted: &Wanted) -> Option<Ending> {
    if wanted.is_empty() || round >= LAST_ROUND {
        Some(Ending::Complete)
    } else if last_affordable_round <= round {
        Some(Ending::OutOfBudget)
    } else {
        None
    }
}

/// Drops the code diffs that were kept only in case their kernel runs, for the kernels that did
/// not. A kernel that is never launched cannot turn out slower.
fn drop_spare_diffs(record: &mut Record) {
    let launched: HashSet<String> = record
        .runs
        .iter()
        .flat_map(|run| run.benchmarks.values())
        .flat_map(|benchmark| &benchmark.launches)
        .map(|launch| names::readable(&launch.kernel))
        .collect();
    record.contents.code.diffs.retain(|diff| {
        // A label such as `step [solver]` loses the mark that tells it from its namesakes.
        let kernel = names::without_twin(&diff.kernel).name;
        !diff.is_spare || launched.contains(kernel)
    });
}
