//! Builds winners into the real programs, and keeps those that hold there.

use std::collections::VecDeque;

use anyhow::Result;
use host::interrupt;
use host::progress::say;
use itertools::{Itertools, izip};
use judge::{Comparison, LOOKS};
use measure::replay::capture::CaptureRequest;
use model::cell::CellId;
use model::metric::Metric;
use model::quantity::count;

use super::family::Family;
use super::objections::Evidence;
use super::rebuilder::{Choice, Prefer, Rebuilder};
use super::screen::{self, Winner, kernel_timing};

/// The name of the cell that holds the changed binaries.
const REMEDIED_CELL: &str = "remedied";
/// How many builds are tried in all.
const MOST_ATTEMPTS: usize = 5;
/// Only a change that is refused in the first attempt gives way to its family's runner-up.
const FIRST_ATTEMPT: usize = 1;
/// The most rounds in which a build is measured.
const MOST_ROUNDS: u32 = LOOKS[2];

/// What became of one family's winners in the real build.
#[derive(Clone)]
pub enum Confirmation {
    Confirmed {
        winner: Winner,
        /// The ratio of the family's time in the program.
        ratio: f64,
    },
    Refused {
        winner: Winner,
        reason: String,
    },
    NothingFaster,
}

pub struct Confirmations {
    /// The confirmation of each family, in the families' order.
    pub by_family: Vec<Confirmation>,
    /// The change in `gpu_time` of each program that has a remedy.
    pub totals: Vec<Comparison>,
}

/// The winners of a family that are still to be tried, the best first.
type Queue = VecDeque<Winner>;

/// What one build with several changes in it showed.
struct Attempt {
    /// For each change, why it must go, if it must.
    objections: Vec<Option<String>>,
    /// The comparisons with the unchanged cell. There are none if the build failed.
    comparisons: Vec<Comparison>,
    /// The workloads that hold a change with an objection.
    doubted_workloads: Vec<String>,
}

/// Checks that the changes which won the first timings hold in the real programs, since a replay's
/// caches are not a program's. It builds in the best change of each family, which is a kernel with
/// all its instances, and measures. Changes that fail there are dropped, and the rest are tried
/// again. `requests` are the launches of all kernels.
pub fn confirm(
    rebuilder: &Rebuilder,
    families: &[Family],
    winners: Vec<Vec<Winner>>,
    requests: &[CaptureRequest],
) -> Result<Confirmations> {
    let mut queues = winners.into_iter().map(Queue::from).collect_vec();
    // A change to a whole file rules out those to its other kernels, so one side must go first.
    settle_whole_files(rebuilder, families, &mut queues, requests)?;
    let mut by_family = vec![Confirmation::NothingFaster; families.len()];
    let mut totals = Vec::new();
    for attempt_number in FIRST_ATTEMPT..=MOST_ATTEMPTS {
        let open = queues.iter().positions(|queue| !queue.is_empty());
        let open = open.collect_vec();
        if open.is_empty() {
            break;
        }
        say(format_args!(
            "Confirming {} in the real build",
            count(open.len(), "change")
        ));
        let choices = open
            .iter()
            .map(|&index| Choice::new(&families[index], &queues[index][0].change))
            .collect_vec();
        let attempt = Attempt::make(rebuilder, &choices)?;
        for (index, objection) in izip!(open, &attempt.objections) {
            let queue = &mut queues[index];
            let winner = queue[0].clone();
            by_family[index] = if let Some(reason) = objection.clone() {
                give_way(queue, attempt_number);
                Confirmation::Refused { winner, reason }
            } else if let Some(ratio) = attempt.confirmed_ratio(&families[index]) {
                queue.clear();
                Confirmation::Confirmed { winner, ratio }
            } else {
                // Another change may have spoilt the build, so this one stays for the next attempt.
                let reason = "no build with it passed as a whole".into();
                Confirmation::Refused { winner, reason }
            };
        }
        totals.extend(attempt.totals().cloned());
    }
    Ok(Confirmations { by_family, totals })
}

/// Drops a change that failed in the real build from the front of its kernel's queue of changes to
/// confirm. Each attempt takes a build, so a runner-up gets its turn only after the first attempt,
/// and only if it is no change to a whole file. After any later attempt, the kernel is given up.
fn give_way(queue: &mut Queue, attempt_number: usize) {
    queue.pop_front();
    if attempt_number == FIRST_ATTEMPT {
        queue.retain(|winner| !winner.change.is_for_file());
    } else {
        queue.clear();
    }
}

impl Attempt {
    /// Builds all the proposed remedies together, measures the programs and libraries that they
    /// reach against the unchanged ones, and notes what speaks against each remedy.
    fn make(rebuilder: &Rebuilder, choices: &[Choice]) -> Result<Self> {
        let overlay = match rebuilder.make(choices, Prefer::PatchedSource) {
            Ok(overlay) => overlay,
            Err(error) if interrupt::interrupted() => return Err(error),
            Err(error) => {
                let objections = build_errors(rebuilder, choices, &error);
                return Ok(Self::new(choices, objections, Vec::new()));
            }
        };
        let workloads = choices
            .iter()
            .flat_map(|choice| choice.family.workloads())
            .unique()
            .collect_vec();
        let overlays = [(CellId::from(REMEDIED_CELL), overlay)];
        let judged = rebuilder
            .comparing(&overlays, &workloads, MOST_ROUNDS)
            .judged(rebuilder.gpu)?;
        let evidence = Evidence {
            run: &judged.run,
            comparisons: &judged.comparisons,
            original: &rebuilder.cell.id,
            changed: &CellId::from(REMEDIED_CELL),
        };
        let objections = evidence.objections(choices);
        Ok(Self::new(choices, objections, judged.comparisons))
    }

    /// Records a trial build with several changes in it, given the objection to each of the
    /// `choices`. A program or library that holds a refused change is in doubt, and confirms none
    /// of its other changes.
    fn new(
        choices: &[Choice],
        objections: Vec<Option<String>>,
        comparisons: Vec<Comparison>,
    ) -> Self {
        let mut doubted_workloads = Vec::new();
        for (choice, objection) in choices.iter().zip(&objections) {
            if objection.is_some() {
                doubted_workloads.extend(choice.family.workloads().cloned());
            }
        }
        Self {
            objections,
            comparisons,
            doubted_workloads,
        }
    }

    /// Whether a workload was measured, and there is no objection to any change in it.
    fn has_passed(&self, workload: &String) -> bool {
        !self.comparisons.is_empty() && !self.doubted_workloads.contains(workload)
    }

    /// The gain that `remedy` reports for a kernel, as the real program showed it: the time of the
    /// kernel, over all instances of its template, with the remedy, divided by that without. It is
    /// `None` if a program or library that runs the kernel was not measured, or had a remedy in it
    /// that failed this check, since that casts doubt on its other times.
    fn confirmed_ratio(&self, family: &Family) -> Option<f64> {
        if !family.workloads().all(|workload| self.has_passed(workload)) {
            return None;
        }
        let cell = CellId::from(REMEDIED_CELL);
        family.ratio(|request| kernel_timing(&self.comparisons, &request.benchmark, &cell)?.ratio())
    }

    /// The comparisons of `gpu_time` of the programs that passed.
    fn totals(&self) -> impl Iterator<Item = &Comparison> {
        self.comparisons.iter().filter(|comparison| {
            comparison.metric == Some(Metric::GpuTime) && self.has_passed(&comparison.benchmark)
        })
    }
}

/// Finds out which changes are to blame for a build that failed with `error`, by building each
/// alone. It returns the error of each change, or `None` for one that builds.
fn build_errors(
    rebuilder: &Rebuilder,
    choices: &[Choice],
    error: &anyhow::Error,
) -> Vec<Option<String>> {
    if choices.len() == 1 {
        return vec![Some(format!("{error:#}"))];
    }
    let mut errors = Vec::new();
    for choice in choices {
        let alone = rebuilder.make(&[*choice], Prefer::PatchedSource);
        errors.push(alone.err().map(|error| format!("{error:#}")));
    }
    errors
}

/// Decides between a change that speeds up one kernel by compiling its whole file differently, and
/// the changes that are queued for other kernels in that file. Such a change rules out the others.
/// So it stays only if it is its kernel's best, gains more than all of them together, and leaves
/// the output of every other kernel as it is.
fn settle_whole_files(
    rebuilder: &Rebuilder,
    families: &[Family],
    queues: &mut [Queue],
    requests: &[CaptureRequest],
) -> Result<()> {
    for (index, family) in families.iter().enumerate() {
        let neighbours = (0..families.len())
            .filter(|&other| other != index && share_a_file(family, &families[other]))
            .collect_vec();
        let gain_of_neighbours: f64 = neighbours
            .iter()
            .map(|&other| best_gain(&families[other], &queues[other]))
            .sum();
        if let Some(best) = queues[index].front()
            && best.change.is_for_file()
            && best_gain(family, &queues[index]) > gain_of_neighbours
            && screen::spares_neighbours(rebuilder, Choice::new(family, &best.change), requests)?
        {
            for other in neighbours {
                queues[other].clear();
            }
        } else {
            queues[index].retain(|winner| !winner.change.is_for_file());
        }
    }
    Ok(())
}

/// Whether some unit of device code holds members of both families.
fn share_a_file(family: &Family, other: &Family) -> bool {
    other
        .code_units()
        .any(|code_unit| family.code_units().contains(&code_unit))
}

/// How much of a family's weight, which in a program is its time, its best winner saves.
fn best_gain(family: &Family, queue: &Queue) -> f64 {
    match queue.front() {
        Some(winner) => (1.0 - winner.ratio) * family.weight(),
        None => 0.0,
    }
}
