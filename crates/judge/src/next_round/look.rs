//! Looks at a run's verdicts so far, and decides which comparisons are worth more rounds.

use std::collections::HashSet;

use itertools::Itertools;
use model::cell::CellId;
use model::code::Trial;
use model::metric::Metric;
use model::quantity::count;
use model::result::Run;
use model::workload::{RoundCost, Workload};

use super::{Goal, PendingWork, StopNote, Wanted};
use crate::comparison::{Comparison, Conclusion};
use crate::judgement;
use crate::looks::MOST_ROUNDS;
use crate::rule::Verdict;

/// One look at a run that is under way.
pub(super) struct Look<'look, 'goal> {
    goal: &'look Goal<'goal>,
    run: &'look Run,
    /// The last round that the budget allows.
    reach: u32,
}

/// What a look has decided.
pub(super) struct LookDecision<'goal> {
    pub wanted: Wanted<'goal>,
    /// The comparisons that are undecided, and that no further round will measure.
    pub given_up: Vec<Comparison>,
}

/// The comparisons that are not yet settled, sorted by whether they get more rounds.
#[derive(Default)]
struct Unsettled<'a> {
    open: Vec<&'a Comparison>,
    given_up: Vec<&'a Comparison>,
}

impl<'look, 'goal> Look<'look, 'goal> {
    pub fn new(goal: &'look Goal<'goal>, run: &'look Run, reach: u32) -> Self {
        Self { goal, run, reach }
    }

    /// Judges the rounds so far, and says what further rounds must measure and what is given up.
    pub fn decide(&self) -> LookDecision<'goal> {
        let comparisons =
            judgement::verdicts_so_far(self.goal.design, self.goal.contents, self.run);
        let mut unsettled = self.unsettled(&comparisons);
        self.reopen_where_library_runs(&mut unsettled);

        let open_by_benchmark = unsettled
            .open
            .into_iter()
            .into_group_map_by(|comparison| comparison.benchmark.clone());
        let wanted: Wanted = open_by_benchmark
            .into_iter()
            .map(|(name, open)| (name, self.work_for(&open)))
            .collect();
        // The report says that these were stopped, so those that still get samples are left out.
        let given_up = unsettled
            .given_up
            .into_iter()
            .filter(|comparison| !self.is_measured_anyway(comparison, &wanted))
            .cloned()
            .collect();
        LookDecision { wanted, given_up }
    }

    /// The note that tells a reader why an undecided comparison got no more rounds.
    pub fn stop_note(&self, comparison: &Comparison) -> StopNote {
        // A program's `wall` comes from runs without tracing, and its traced runs may have gone on.
        let runs = if self.is_wall(comparison) {
            "plain runs"
        } else {
            "rounds"
        };
        let text = format!(
            "more {runs} could not show a change in {} within the budget, so they stopped after {}",
            comparison.metric_name(),
            count(comparison.rounds(), "round")
        );
        StopNote {
            benchmark: comparison.benchmark.clone(),
            text,
        }
    }

    /// Picks out the comparisons that are undecided, or that have yet to rule out a large slowdown
    /// for the gate. It sorts them into those that are worth more rounds for their own sake and
    /// those that are given up, so that GPU time goes only where it can change a verdict.
    fn unsettled<'a>(&self, comparisons: &'a [Comparison]) -> Unsettled<'a> {
        let rigor = self.goal.rigor;
        let mut failed_cells = HashSet::new();
        // A script's runs are long, so they end in a cell once one of its totals fails the gate.
        // A server's are longer still, and end once anything in it is slower.
        let mut failed_programs = HashSet::new();
        for failure in comparisons
            .iter()
            .filter(|comparison| comparison.fails_gate())
        {
            failed_cells.insert(&failure.cell);
            if rigor.thorough {
                continue;
            }
            if failure.is_total() {
                failed_programs.insert((failure.benchmark.as_str(), &failure.cell));
            } else if let Some(server) = self.workload_costing(RoundCost::ServerStart, failure)
                && failure.verdict() == Verdict::Slower
            {
                failed_programs.insert((server, &failure.cell));
            }
        }

        let mut unsettled = Unsettled::default();
        for comparison in comparisons {
            let script = self.workload_costing(RoundCost::SlowRun, comparison);
            let server = self.workload_costing(RoundCost::ServerStart, comparison);
            if let Some(program) = script.or(server)
                && failed_programs.contains(&(program, &comparison.cell))
            {
                continue;
            }
            // A program is not run again for a detail, such as a copy, nor for a cell that mixes
            // two toolkits' compiler stages, which is timed by replay instead.
            let is_undecided = comparison.verdict() == Verdict::Undecided
                && !comparison.is_detail()
                && !self.is_program_of_mixed_stages(comparison);
            // No bound can save a cell that has already failed the gate.
            let gate_waits = rigor.serves_gate
                && comparison.is_unproven()
                && !failed_cells.contains(&comparison.cell);
            if gate_waits || (is_undecided && self.is_worth_more(comparison, comparisons)) {
                unsettled.open.push(comparison);
            } else if is_undecided {
                unsettled.given_up.push(comparison);
            }
        }
        unsettled
    }

    /// Gives more rounds after all to undecided comparisons that were given up, if their library of
    /// benchmarks keeps running for other comparisons. They then cost only their own timed batches,
    /// and may well need fewer rounds than was roughly estimated.
    fn reopen_where_library_runs(&self, unsettled: &mut Unsettled) {
        if self.run.rounds >= MOST_ROUNDS {
            return;
        }
        let running_libraries: HashSet<&str> = unsettled
            .open
            .iter()
            .filter_map(|comparison| self.workload_costing(RoundCost::Turns, comparison))
            .collect();
        for comparison in std::mem::take(&mut unsettled.given_up) {
            let library = self.workload_costing(RoundCost::Turns, comparison);
            let is_running = library.is_some_and(|library| running_libraries.contains(library));
            // Where there is a gate, a comparison outside it is not worth even that.
            if is_running && !self.only_informs(comparison) {
                unsettled.open.push(comparison);
            } else {
                unsettled.given_up.push(comparison);
            }
        }
    }

    /// Whether the benchmark of a comparison that was given up goes on running for other
    /// comparisons, so that the report must not say that its rounds stopped. A program's `wall`
    /// comes from runs without tracing, so traced runs alone do not measure it.
    fn is_measured_anyway(&self, comparison: &Comparison, wanted: &Wanted) -> bool {
        let Some(pending) = wanted.get(&comparison.benchmark) else {
            return false;
        };
        !self.is_wall(comparison) || !pending.pairs.is_empty()
    }

    /// The metrics and the pairs of cells that the next round must run in order to add samples to
    /// these unsettled comparisons of one benchmark. Pairs whose samples come from tracing a
    /// program are kept apart, since those are separate runs.
    fn work_for(&self, comparisons: &[&Comparison]) -> PendingWork<'goal> {
        let design = self.goal.design;
        let metrics = comparisons
            .iter()
            .filter_map(|comparison| comparison.metric.clone())
            .collect();
        let mut pending = PendingWork {
            metrics: Some(metrics),
            ..PendingWork::default()
        };
        for comparison in comparisons {
            if let Some(cell) = design.cell(&comparison.cell)
                && let Some(baseline) = design.cell(&comparison.baseline)
            {
                let pair: [&CellId; 2] = [&cell.id, &baseline.id];
                if needs_trace(comparison) {
                    pending.traced_pairs.push(pair);
                } else {
                    pending.pairs.push(pair);
                }
            }
        }
        pending
    }

    /// Whether an undecided comparison should get more rounds. It should if it may be a change, or
    /// if it must be shown to be the same and more rounds are likely to do that. `all` has every
    /// comparison of the run.
    fn is_worth_more(&self, comparison: &Comparison, all: &[Comparison]) -> bool {
        if self.run.rounds >= MOST_ROUNDS {
            return false;
        }
        if comparison.looks_much_worse() || is_span_of_slower_steps(comparison, all) {
            return true;
        }
        if let Conclusion::Undecided {
            rounds_to_show_change,
            ..
        } = comparison.conclusion
            && self.is_in_reach(rounds_to_show_change)
        {
            return true;
        }
        // Later rounds have more turns in them, so a host time may be less noisy there than the
        // estimate of the rounds that it needs assumes.
        let is_host_time = comparison.metric != Some(Metric::Device)
            && comparison.part.is_none()
            && !self.is_of_program(comparison);
        self.must_be_shown_same(comparison)
            && (is_host_time || self.is_in_reach(comparison.rounds_needed()))
    }

    /// Whether a run can get to so many rounds, within the budget and [`MOST_ROUNDS`].
    fn is_in_reach(&self, rounds: Option<usize>) -> bool {
        rounds.is_some_and(|rounds| rounds <= self.reach.min(MOST_ROUNDS) as usize)
    }

    /// Whether a comparison is worth more rounds just to show that its cells are the same.
    fn must_be_shown_same(&self, comparison: &Comparison) -> bool {
        if self.goal.rigor.thorough {
            return true;
        }
        // The gate's bound is all that a server's starts are spent on.
        if self
            .workload_costing(RoundCost::ServerStart, comparison)
            .is_some()
        {
            return false;
        }
        // A script's runs are dear too. Only a search, which has no gate, needs its totals decided.
        let is_of_script = self
            .workload_costing(RoundCost::SlowRun, comparison)
            .is_some();
        if is_of_script && (self.goal.rigor.serves_gate || comparison.part.is_some()) {
            return false;
        }
        // A short program's `wall` is mostly its context, and proving that the same takes many
        // runs. Nor is a comparison outside the gate worth it, where there is a gate.
        !self.is_wall(comparison) && !self.only_informs(comparison)
    }

    /// Whether the design has a gate, and this comparison is outside it.
    fn only_informs(&self, comparison: &Comparison) -> bool {
        self.goal.has_a_gate && !comparison.gated
    }

    /// The name of the library, program or script that the comparison belongs to, if a round of it
    /// has this cost. Slow scripts are stopped early, and cheap libraries are kept going.
    fn workload_costing(&self, cost: RoundCost, comparison: &Comparison) -> Option<&'goal str> {
        let workload = self
            .goal
            .contents
            .workload_of(&comparison.benchmark, self.run)?;
        if workload.round_cost() == cost {
            Some(workload.name())
        } else {
            None
        }
    }

    /// Whether the comparison is of a program in a cell that mixes one toolkit's front end with
    /// another's ptxas. Replay times such a mix, so in the program one look is enough to confirm
    /// it.
    fn is_program_of_mixed_stages(&self, comparison: &Comparison) -> bool {
        let is_its_trial =
            |trial: &Trial| matches!(trial, Trial::Stage { cell, .. } if *cell == comparison.cell);
        self.is_of_program(comparison) && self.goal.contents.code.trials.iter().any(is_its_trial)
    }

    /// Whether the comparison is of how long a whole program ran.
    fn is_wall(&self, comparison: &Comparison) -> bool {
        comparison.metric == Some(Metric::Wall)
            && comparison.part.is_none()
            && self.is_of_program(comparison)
    }

    /// Whether the comparison is of a whole program, or of something inside one such as a kernel,
    /// and not of a library's benchmark. The two are given further rounds by different rules.
    fn is_of_program(&self, comparison: &Comparison) -> bool {
        let workload = self
            .goal
            .contents
            .workload_of(&comparison.benchmark, self.run);
        workload.is_some_and(Workload::has_parts)
    }
}

/// Whether the comparison is of a script's `span`, and its quickest steps are slower or look much
/// worse. They are the steadier, so a small loss in a few rounds of `span` may be only luck.
fn is_span_of_slower_steps(comparison: &Comparison, all: &[Comparison]) -> bool {
    comparison.metric == Some(Metric::Span)
        && all.iter().any(|steps| {
            steps.metric == Some(Metric::QuickestSteps)
                && steps.benchmark == comparison.benchmark
                && steps.is_between(&comparison.baseline, &comparison.cell)
                && (steps.verdict() == Verdict::Slower || steps.looks_much_worse())
        })
}

/// Whether the samples of a comparison come from a traced run of a program.
fn needs_trace(comparison: &Comparison) -> bool {
    match comparison.part {
        Some(kind) => kind.is_traced(),
        None => comparison.metric.as_ref().is_some_and(Metric::is_traced),
    }
}
