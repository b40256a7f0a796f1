//! What the next round must still measure.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use judge::{Comparison, Conclusion, MOST_ROUNDS, Verdict, looks};
use model::bundle::Manifest;
use model::cell::CellId;
use model::code::Trial;
use model::metric::Metric;
use model::quantity::count;
use model::result::Run;

use super::Schedule;

/// The benchmarks that are still in play.
pub type Wanted<'a> = HashMap<String, Open<'a>>;

#[derive(Default)]
pub struct Open<'a> {
    /// The cells that must run together.
    pub pairs: Vec<[&'a CellId; 2]>,
    /// Those that need a traced run of a program.
    pub traced_pairs: Vec<[&'a CellId; 2]>,
    /// Those of a library that are undecided.
    pub metrics: Vec<cuda_shim::Metric>,
}

impl Open<'_> {
    pub fn has(&self, cell: &CellId) -> bool {
        self.pairs.as_flattened().contains(&cell)
    }

    pub fn comparisons(&self) -> usize {
        self.pairs.len() + self.traced_pairs.len()
    }
}

/// Before the first look every cell runs, even one with nothing to be compared with. Two commits that give a
/// benchmark the same binaries and data are not compared.
pub fn everything<'a>(Manifest { design, contents, .. }: &'a Manifest, run: &Run) -> Wanted<'a> {
    let pairs = design.pairs();
    let unchanged =
        pairs.iter().map(|pair| HashSet::from_iter(contents.unchanged_benchmarks(pair))).collect_vec();
    let open = |name: &String| {
        let (idle, compared): (Vec<_>, Vec<_>) =
            pairs.iter().zip(&unchanged).partition(|(_, it): &(_, &HashSet<_>)| it.contains(name));
        let [idle, compared] =
            [idle, compared].map(|all| all.into_iter().map(|(it, _)| [it.cell, it.baseline]).collect_vec());
        let alone = design.cells.iter().filter(|cell| !idle.as_flattened().contains(&&cell.id));
        let all = compared.into_iter().chain(alone.map(|cell| [&cell.id; 2])).collect_vec();
        let metrics = cuda_shim::Metric::ALL.into();
        (!all.is_empty()).then(|| (name.clone(), Open { pairs: all.clone(), traced_pairs: all, metrics }))
    };
    run.benchmarks.iter().filter(|(_, it)| it.part.is_none()).filter_map(|(name, _)| open(name)).collect()
}

/// What the rounds are to decide.
pub struct Goal<'a> {
    manifest: &'a Manifest,
    schedule: Schedule,
    has_a_gate: bool,
}

/// What a look has found.
pub struct Plan<'a> {
    pub wanted: Wanted<'a>,
    /// The comparisons that are undecided, and that no further round will measure.
    given_up: Vec<Comparison>,
}

impl<'a> Goal<'a> {
    pub fn new(manifest: &'a Manifest, schedule: Schedule) -> Self {
        Self { manifest, schedule, has_a_gate: manifest.design.pairs().iter().any(|pair| pair.gated) }
    }

    /// After a round. `reach` is the last round that the budget allows.
    pub fn narrow(&self, wanted: &mut Wanted<'a>, run: &mut Run, reach: u32) {
        if !looks::is_look(run.rounds) {
            wanted.retain(|name, open| {
                let mut cells = open.pairs.iter().chain(&open.traced_pairs).flatten();
                cells.any(|cell| !run.benchmarks[name].problems.contains_key(*cell))
            });
            return;
        }
        let plan = self.look(run, reach);
        *wanted = plan.wanted;
        // At the end of the budget or of the looks, the run's ending says so.
        if run.rounds >= reach.min(MOST_ROUNDS) {
            return;
        }
        let rounds = run.rounds as usize;
        for comparison in plan.given_up.iter().filter(|comparison| comparison.rounds() == rounds) {
            let runs = if self.is_wall(comparison) { "plain runs" } else { "rounds" };
            run.benchmarks[&comparison.benchmark].note(format!(
                "more {runs} could not show a change in {} within the budget, so they stopped after {}",
                comparison.metric_name(),
                count(rounds, "round")
            ));
        }
    }

    pub fn look(&self, run: &Run, reach: u32) -> Plan<'a> {
        let all = judge::look(&self.manifest.design, &self.manifest.contents, run);
        let failures = all.iter().filter(|comparison| comparison.fails_gate()).collect_vec();
        let failed_cells: HashSet<&CellId> = failures.iter().map(|failure| &failure.cell).collect();
        // A script's runs are long, so they end once one of its totals has failed the gate.
        let failed_totals = failures.iter().filter(|failure| failure.is_total() && !self.schedule.thorough);
        let failed_totals: HashSet<_> =
            failed_totals.map(|failure| (&failure.benchmark, &failure.cell)).collect();

        let (mut open, mut given_up) = (Vec::new(), Vec::new());
        for comparison in &all {
            let script = self.script_of(comparison, run);
            if script.is_some_and(|script| failed_totals.contains(&(script, &comparison.cell))) {
                continue;
            }
            let is_undecided = comparison.verdict() == Verdict::Undecided
                && !comparison.is_aside()
                && !self.is_mixed_program(comparison);
            let gate_waits = self.schedule.serves_gate
                && comparison.is_unproven()
                && !failed_cells.contains(&comparison.cell);
            if gate_waits || is_undecided && self.is_worth_more(comparison, run, reach) {
                open.push(comparison);
            } else if is_undecided {
                given_up.push(comparison);
            }
        }
        // Where its library runs anyway, a comparison costs only its turns, and may well beat a rough estimate.
        let running: HashSet<_> = open.iter().filter_map(|comparison| self.library_of(comparison)).collect();
        let runs_anyway = |comparison: &mut &Comparison| {
            let is_running = self.library_of(comparison).is_some_and(|library| running.contains(library));
            is_running && !self.only_informs(comparison) && run.rounds < MOST_ROUNDS
        };
        open.extend(given_up.extract_if(.., runs_anyway));

        let by_benchmark = open.into_iter().into_group_map_by(|comparison| comparison.benchmark.clone());
        let wanted: Wanted =
            by_benchmark.into_iter().map(|(name, open)| (name, self.work_for(&open))).collect();
        given_up.retain(|comparison| {
            wanted
                .get(&comparison.benchmark)
                .is_none_or(|open| self.is_wall(comparison) && open.pairs.is_empty())
        });
        Plan { wanted, given_up: given_up.into_iter().cloned().collect() }
    }

    /// What a round must run for these comparisons of one benchmark.
    fn work_for(&self, open: &[&Comparison]) -> Open<'a> {
        let own_id = |id: &CellId| self.manifest.design.cell(id).map(|cell| &cell.id);
        let pairs = |traced: bool| {
            let own = open.iter().filter(|comparison| is_traced(comparison) == traced);
            own.filter_map(|comparison| Some([own_id(&comparison.cell)?, own_id(&comparison.baseline)?]))
                .collect()
        };
        let is_open = |metric: &cuda_shim::Metric| {
            open.iter().any(|comparison| comparison.metric_name() == metric.name())
        };
        let metrics = cuda_shim::Metric::ALL.into_iter().filter(is_open).collect();
        Open { pairs: pairs(false), traced_pairs: pairs(true), metrics }
    }

    /// Whether more rounds are likely to give an undecided comparison a verdict.
    fn is_worth_more(&self, comparison: &Comparison, run: &Run, reach: u32) -> bool {
        if run.rounds >= MOST_ROUNDS {
            return false;
        }
        let in_reach =
            |rounds: Option<usize>| rounds.is_some_and(|rounds| rounds <= reach.min(MOST_ROUNDS) as usize);
        // A short program's `wall` is mostly its context, and proving that the same takes many runs.
        // So it does for each of a script's many operators.
        let is_operator = comparison.part.is_some() && self.script_of(comparison, run).is_some();
        let must_be_shown_same = self.schedule.thorough
            || !(self.is_wall(comparison) || is_operator || self.only_informs(comparison));
        // With more turns in them, later rounds of a host time may be less noisy than the earlier ones.
        let is_host_time = comparison.metric != Some(Metric::Device)
            && comparison.part.is_none()
            && !self.is_program(comparison);
        let may_show_a_change = match comparison.conclusion {
            Conclusion::Undecided { rounds_to_show_change, .. } => in_reach(rounds_to_show_change),
            _ => false,
        };
        comparison.looks_much_worse()
            || may_show_a_change
            || must_be_shown_same && (is_host_time || in_reach(comparison.rounds_needed()))
    }

    fn only_informs(&self, it: &Comparison) -> bool {
        !it.gated && self.has_a_gate
    }

    fn library_of(&self, it: &Comparison) -> Option<&'a String> {
        let mut libraries = self.manifest.contents.libraries.iter();
        libraries.find(|library| library.benchmarks.contains_key(&it.benchmark)).map(|library| &library.name)
    }

    fn script_of<'r>(&self, it: &'r Comparison, run: &'r Run) -> Option<&'r String> {
        let name = run.benchmarks[&it.benchmark].part.as_ref().map_or(&it.benchmark, |it| &it.program);
        self.manifest
            .contents
            .programs
            .iter()
            .any(|it| it.name == *name && it.runs_in_python())
            .then_some(name)
    }

    /// Replay times a mix of stages, so in a program the first look is enough to confirm it.
    fn is_mixed_program(&self, it: &Comparison) -> bool {
        let is_mixed = |trial: &Trial| matches!(trial, Trial::Stage { cell, .. } if *cell == it.cell);
        (it.part.is_some() || self.is_program(it)) && self.manifest.contents.code.trials.iter().any(is_mixed)
    }

    fn is_wall(&self, it: &Comparison) -> bool {
        it.metric == Some(Metric::Wall) && self.is_program(it)
    }

    fn is_program(&self, it: &Comparison) -> bool {
        self.manifest.contents.programs.iter().any(|own| own.name == it.benchmark)
    }
}

fn is_traced(it: &Comparison) -> bool {
    it.part.map_or(it.metric.as_ref().is_some_and(Metric::is_traced), |kind| kind.is_traced())
}

#[cfg(test)]
mod tests {
    use model::bundle::{Contents, Library, Process};
    use model::design::Design;
    use model::quantity::Span;
    use model::result::{Benchmark, Block, NANOSECONDS};
    use model::stored::Stored;

    use super::*;

    /// Each benchmark is named for its metric, and is a little under its threshold in six noisy rounds.
    fn still_wanted(libraries: &[&[&str]]) -> Vec<String> {
        let (mut run, mut contents) = (Run { rounds: 6, ..Run::default() }, Contents::default());
        let [old, new] = ["old", "new"].map(|cell| CellId::from(cell).itself());
        for names in libraries {
            let benchmarks = names.iter().map(|name| (name.to_string(), Process::Shared)).collect();
            contents.libraries.push(Library { benchmarks, ..Library::named(names[0]) });
        }
        for name in libraries.concat() {
            let mut benchmark = Benchmark::named(name);
            for (round, ratio) in (1..).zip([0.999, 1.039].repeat(3)) {
                let block = Block::of(round, [(&old, vec![1e6]), (&new, vec![1e6 * ratio])]);
                benchmark.series(name.into(), NANOSECONDS).add(block);
            }
            run.benchmarks.insert(name.into(), benchmark);
        }
        Goal::new(&manifest(contents), Schedule::default())
            .look(&run, 9)
            .wanted
            .into_keys()
            .sorted()
            .collect()
    }

    fn manifest(contents: Contents) -> Manifest {
        let minute = Span(std::time::Duration::from_secs(60));
        Manifest {
            format: Manifest::new_stamp(),
            design: Design::of_names(["old", "new"]),
            contents,
            budget: minute,
            timeout: minute,
            files: Default::default(),
            digest: String::new(),
            kit: None,
        }
    }

    #[test]
    fn a_device_time_out_of_reach_goes_on_only_where_its_library_runs_anyway() {
        assert!(still_wanted(&[&["device"]]).is_empty());
        assert_eq!(still_wanted(&[&["device"], &["enqueue"]]), ["enqueue"]);
        assert_eq!(still_wanted(&[&["device", "enqueue"]]), ["device", "enqueue"]);
    }

    #[test]
    fn plain_runs_stop_only_once_a_large_slowdown_is_ruled_out_and_the_report_says_so() {
        let program = r#"{"name": "solver", "figures": [], "check": null, "ignore": [], "results": null, "trace": true,
                          "timeout": null, "range": null, "cupti": [], "cells": {}, "failures": {}}"#;
        let manifest = manifest(Contents {
            programs: vec![serde_json::from_str(program).unwrap()],
            ..Contents::default()
        });
        let goal = Goal::new(&manifest, Schedule { serves_gate: true, ..Schedule::default() });
        let [old, new] = ["old", "new"].map(|cell| CellId::from(cell).itself());
        for (noise, goes_on) in [(1.04, false), (1.4, true)] {
            let mut solver = Benchmark { is_program: true, ..Benchmark::default() };
            for (round, ratio) in (1..).zip([noise, 1.0 / noise].repeat(3)) {
                let block = Block::of(round, [(&old, vec![1e10]), (&new, vec![1e10 * ratio])]);
                solver.series(Metric::Wall, NANOSECONDS).add(block);
            }
            let mut run = Run { rounds: 6, benchmarks: [("solver".into(), solver)].into(), ..Run::default() };
            let mut wanted = Wanted::new();
            goal.narrow(&mut wanted, &mut run, 1000);
            assert_eq!(wanted.contains_key("solver"), goes_on);
            let notes = run.benchmarks["solver"].notes.concat();
            assert_eq!(notes.contains("more plain runs could not show a change in wall"), !goes_on);
        }
    }
}
