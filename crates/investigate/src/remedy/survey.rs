//! The first runs of a search for remedies, which choose the cell and the kernels to work on.

use anyhow::{Result, bail};
use host::progress::note;
use itertools::Itertools;
use judge::{Comparison, Verdict};
use measure::replay::capture::CaptureRequest;
use measure::{Experiment, Judged, Schedule};
use model::bundle::Contents;
use model::cell::Cell;
use model::code::names;
use model::design::Design;
use model::error::{bad_input, suggest};
use model::glob::selects;
use model::metric::Metric;
use model::result::{PartKind, Run};
use report::words::change_magnitude;

use super::Request;

/// What the first runs showed.
pub struct Survey {
    /// The cell whose kernels are to be made faster.
    pub cell: Cell,
    run: Run,
    /// The slowdowns of kernels in that cell.
    pub losses: Vec<Comparison>,
}

impl Survey {
    /// Starts `remedy` by running the experiment, to choose the cell to speed up and to see which
    /// kernels run in it and are slower. It returns `None` if the request is for the kernels that
    /// are slower, and none is.
    pub fn take(experiment: &Experiment, request: &Request) -> Result<Option<Self>> {
        let design = experiment.design();
        let asked = request
            .cell
            .map(|name| design.cell_named(name))
            .transpose()?;
        let fallback = asked.or(default_cell(design));
        // Kernels that `--only` names need not be slower, so it is enough to see them run.
        let names_kernels = !request.only.is_empty();
        let Judged { run, comparisons } = if names_kernels {
            one_round_of(experiment, fallback).judged(request.gpu)?
        } else {
            experiment.judged(request.gpu)?
        };

        let mut losses = comparisons;
        losses.retain(|comparison| {
            let is_in_scope = match asked {
                Some(cell) => cell.id == comparison.cell,
                None => comparison.gated,
            };
            is_in_scope && is_loss(comparison, &run)
        });
        // The cell to speed up is the one with the worst slowdown, if there is any.
        let worst = losses
            .iter()
            .max_by(|a, b| change_magnitude(a).total_cmp(&change_magnitude(b)));
        let Some(cell) = worst.and_then(|loss| design.cell(&loss.cell)).or(fallback) else {
            return Ok(None);
        };

        let problems = problems_in(&run);
        let saw_no_launch = run
            .benchmarks
            .values()
            .all(|benchmark| benchmark.launches.is_empty());
        // Finding nothing must not pass for good news if some kernels failed to run.
        let has_nothing_to_work_on = losses.is_empty() && (!names_kernels || saw_no_launch);
        if has_nothing_to_work_on && !problems.is_empty() {
            bail!(
                "the kernels could not all be timed:\n{}",
                problems.join("\n")
            );
        }
        for problem in &problems {
            note(problem);
        }

        losses.retain(|loss| loss.cell == cell.id);
        if losses.is_empty() && !names_kernels {
            return Ok(None);
        }
        let cell = cell.clone();
        Ok(Some(Self { cell, run, losses }))
    }

    /// The launches that could be captured of all the kernels that ran in the chosen cell. `remedy`
    /// chooses among them which to capture and replay.
    pub fn requests(&self, contents: &Contents) -> Vec<CaptureRequest> {
        let mut requests = Vec::new();
        for (name, benchmark) in &self.run.benchmarks {
            // Other parts of a program, such as its copies and ranges, are no kernels to capture.
            let part = benchmark.part.as_ref();
            if part.is_none_or(|part| part.kind == PartKind::Kernel) {
                requests.extend(CaptureRequest::all(
                    contents,
                    &self.run,
                    name,
                    &self.cell.id,
                ));
            }
        }
        requests
    }

    /// The launches among `requests` that `remedy` is to speed up: those that the patterns of
    /// `--only` name, or with none, those that were measured to be slower.
    pub fn wanted_requests<'a>(
        &self,
        requests: &'a [CaptureRequest],
        only: &[String],
    ) -> Result<Vec<&'a CaptureRequest>> {
        if only.is_empty() {
            return Ok(requests
                .iter()
                .filter(|capture_request| self.is_slower(capture_request))
                .collect());
        }
        let mut wanted = Vec::new();
        for pattern in only {
            wanted.extend(self.named(pattern, requests)?);
        }
        Ok(wanted)
    }

    /// The launches whose benchmark or kernel matches one `pattern` of `remedy --only`. Kernels
    /// with next to none of their program's time have little to gain, and are passed over unless
    /// the pattern matches no others.
    fn named<'a>(
        &self,
        pattern: &str,
        requests: &'a [CaptureRequest],
    ) -> Result<Vec<&'a CaptureRequest>> {
        let mut found = requests
            .iter()
            .filter(|capture_request| selects(pattern, &capture_request.benchmark))
            .collect_vec();
        let all = requests.iter().collect();
        found.extend(names::select(all, pattern, |capture_request| {
            &capture_request.kernel
        }));
        if found.is_empty() {
            let benchmarks = requests
                .iter()
                .map(|capture_request| capture_request.benchmark.as_str());
            return Err(bad_input!(
                "no kernel that ran matches `{pattern}`; {}",
                suggest(pattern, benchmarks.unique())
            ));
        }
        if found
            .iter()
            .any(|capture_request| !self.is_minor(capture_request))
        {
            found.retain(|capture_request| !self.is_minor(capture_request));
        }
        Ok(found)
    }

    /// Whether the survey found the benchmark that times this launch to be slower.
    fn is_slower(&self, capture_request: &CaptureRequest) -> bool {
        self.losses
            .iter()
            .any(|loss| loss.benchmark == capture_request.benchmark)
    }

    /// Whether the capture request's kernel takes next to none of its program's time in the chosen
    /// cell.
    fn is_minor(&self, capture_request: &CaptureRequest) -> bool {
        let part = self.run.benchmarks[&capture_request.benchmark]
            .part
            .as_ref();
        part.is_some_and(|part| part.minor_in.contains(&self.cell.id))
    }
}

/// Whether a comparison is a slowdown that a remedy could win back: one in the device time of known
/// kernels, which take more than a trace of their program's time.
pub fn is_loss(comparison: &Comparison, run: &Run) -> bool {
    let has_kernels = run
        .benchmarks
        .get(&comparison.benchmark)
        .is_some_and(|benchmark| !benchmark.launches.is_empty());
    comparison.verdict() == Verdict::Slower
        && comparison.metric == Some(Metric::Device)
        && has_kernels
        && !comparison.minor
}

/// The cell to work on if neither the user nor a slowdown chooses one. It is that of the last gated
/// comparison, or else of the last comparison, or else the baseline.
fn default_cell(design: &Design) -> Option<&Cell> {
    match design.pairs().into_iter().max_by_key(|pair| pair.gated) {
        Some(pair) => design.cell(pair.cell),
        None => design.cell(&design.baseline),
    }
}

/// The experiment cut down to one round of one cell, which is enough to see which kernels run.
fn one_round_of(experiment: &Experiment, cell: Option<&Cell>) -> Experiment {
    let schedule = Schedule {
        most_rounds: Some(1),
        ..experiment.schedule()
    };
    experiment
        .clone()
        .with_design(Design::of(Vec::from_iter(cell.cloned())))
        .with_schedule(schedule)
}

/// A line for each failure in a run, and then one for each reason why samples are missing. `remedy`
/// shows them, so that a kernel that could not be timed does not pass for one that is fine.
fn problems_in(run: &Run) -> Vec<String> {
    let mut failures = Vec::new();
    for (name, benchmark) in &run.benchmarks {
        for (cell, problem) in &benchmark.problems {
            failures.push(format!("{name} in {cell}: {}", problem.reason()));
        }
    }
    let missing_samples = run
        .benchmarks
        .values()
        .flat_map(|benchmark| benchmark.metrics.values())
        .flat_map(|series| series.lacking.values())
        .unique()
        .cloned();
    failures
        .into_iter()
        .unique()
        .chain(missing_samples)
        .collect()
}
