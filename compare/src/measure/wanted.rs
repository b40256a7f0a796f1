//! What the next round must still measure.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use judge::{Comparison, Conclusion, LOOKS, MOST_ROUNDS, Verdict};
use model::bundle::Manifest;
use model::cell::CellId;
use model::code::Trial;
use model::metric::Metric;
use model::quantity::count;
use model::result::Run;

/// From this round on the noise of `wall` is known, and so is whether more plain runs can show a change.
const FIRST_ROUND_WITH_NOISE: u32 = 4;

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
    /// As in the schedule.
    thorough: bool,
    has_a_gate: bool,
}

impl<'a> Goal<'a> {
    pub fn new(manifest: &'a Manifest, thorough: bool) -> Self {
        Self { manifest, thorough, has_a_gate: manifest.design.pairs().iter().any(|pair| pair.gated) }
    }

    /// After a round. `reach` is the last round that the budget allows.
    pub fn narrow(&self, wanted: &mut Wanted<'a>, run: &mut Run, reach: u32) {
        wanted.retain(|name, open| {
            let mut cells = open.pairs.iter().chain(&open.traced_pairs).flatten();
            cells.any(|cell| !run.benchmarks[name].problems.contains_key(*cell))
        });
        let (mut given_up, rounds) = (Vec::new(), run.rounds);
        if LOOKS.contains(&run.rounds) {
            (*wanted, given_up) = self.undecided(run, reach);
        } else if run.rounds >= FIRST_ROUND_WITH_NOISE && !self.manifest.contents.programs.is_empty() {
            given_up = self.drop_plain_runs(wanted, run, reach);
        }
        // At the end of the budget or of the looks, the run's ending says so.
        let has_time = run.rounds < reach.min(MOST_ROUNDS);
        for it in given_up.iter().filter(|it| has_time && it.rounds() == rounds as usize) {
            let (metric, rounds) = (it.metric_name(), count(run.rounds as usize, "round"));
            let runs = if self.is_wall(it) { "plain runs" } else { "rounds" };
            let note = format!(
                "more {runs} could not show a change in {metric} within the budget, so they stopped after {rounds}"
            );
            run.benchmarks[&it.benchmark].note(note);
        }
    }

    /// What more rounds can decide, and the comparisons that they cannot.
    pub fn undecided(&self, run: &Run, reach: u32) -> (Wanted<'a>, Vec<Comparison>) {
        let all = judge::look(&self.manifest.design, &self.manifest.contents, run);
        let slower =
            all.iter().filter(|it| it.metric == Some(Metric::GpuTime) && it.verdict() == Verdict::Slower);
        let slower = slower.map(|it| (it.benchmark.clone(), it.cell.clone())).collect_vec();
        // A script's runs are long, so they end once its total has failed the gate.
        let has_failed = |it: &Comparison| {
            let script = self.script_of(it, run).filter(|_| !self.thorough);
            script.is_some_and(|name| slower.contains(&(name.clone(), it.cell.clone())))
        };
        let open = all.into_iter().filter(|it| it.verdict() == Verdict::Undecided && !it.is_aside());
        let open = open.filter(|it| !has_failed(it) && !self.is_mixed_program(it));
        let (mut open, mut given_up): (Vec<_>, Vec<_>) =
            open.partition(|it| self.is_worth_more(it, run, reach));
        // Where its library runs anyway, a comparison costs only its turns, and may well beat a rough estimate.
        let running: HashSet<_> = open.iter().filter_map(|it| self.library_of(it)).collect();
        let runs_anyway = |it: &Comparison| self.library_of(it).is_some_and(|it| running.contains(it));
        open.extend(given_up.extract_if(.., |it| !self.only_informs(it) && runs_anyway(it)));

        let name = |id: &CellId| self.manifest.design.cell(id).map(|cell| &cell.id);
        let of_benchmark = |(benchmark, open): (String, Vec<Comparison>)| {
            let pairs = |traced: bool| {
                let own = open.iter().filter(|it| is_traced(it) == traced);
                own.filter_map(|it| Some([name(&it.cell)?, name(&it.baseline)?])).collect()
            };
            let is_open =
                |metric: &cuda_shim::Metric| open.iter().any(|it| it.metric_name() == metric.name());
            let metrics = cuda_shim::Metric::ALL.into_iter().filter(is_open).collect();
            (benchmark, Open { pairs: pairs(false), traced_pairs: pairs(true), metrics })
        };
        let wanted: Wanted = open
            .into_iter()
            .into_group_map_by(|it| it.benchmark.clone())
            .into_iter()
            .map(of_benchmark)
            .collect();
        given_up.retain(|it| {
            wanted.get(&it.benchmark).is_none_or(|open| self.is_wall(it) && open.pairs.is_empty())
        });
        (wanted, given_up)
    }

    /// Between looks no verdict ends anything, which would spend error rate. Giving up spends none.
    fn drop_plain_runs(&self, wanted: &mut Wanted, run: &Run, reach: u32) -> Vec<Comparison> {
        let by_benchmark = judge::look(&self.manifest.design, &self.manifest.contents, run).into_iter();
        let mut by_benchmark = by_benchmark.into_group_map_by(|it| it.benchmark.clone());
        let mut given_up = Vec::new();
        for program in
            self.manifest.contents.programs.iter().filter(|it| it.figures.is_empty() && it.results.is_none())
        {
            let Some(open) = wanted.get_mut(&program.name).filter(|it| !it.pairs.is_empty()) else {
                continue;
            };
            let walls =
                by_benchmark.remove(&program.name).into_iter().flatten().filter(|it| self.is_wall(it));
            let (kept, dropped): (Vec<_>, Vec<_>) = walls.partition(|it| match it.verdict() {
                Verdict::Undecided => self.is_worth_more(it, run, reach),
                verdict => verdict != Verdict::Same || self.thorough,
            });
            // With `trace = false` they are the only runs.
            if kept.is_empty() && !dropped.is_empty() && program.trace {
                open.pairs.clear();
                given_up.extend(dropped.into_iter().filter(|it| it.verdict() == Verdict::Undecided));
            }
        }
        given_up
    }

    fn is_worth_more(&self, it: &Comparison, run: &Run, reach: u32) -> bool {
        let in_reach =
            |rounds: Option<usize>| rounds.is_some_and(|rounds| rounds <= reach.min(MOST_ROUNDS) as usize);
        // A short program's `wall` is mostly its context, and proving that the same takes many runs.
        // So it does for each of a script's many operators.
        let is_operator = it.part.is_some() && self.script_of(it, run).is_some();
        let must_be_shown_same = self.thorough || !(self.is_wall(it) || is_operator || self.only_informs(it));
        // With more turns in them, later rounds of a host time may be less noisy than the earlier ones.
        let is_host_time = it.metric != Some(Metric::Device) && it.part.is_none() && !self.is_program(it);
        let gains_from_turns = is_host_time && must_be_shown_same;
        let is_near =
            matches!(it.conclusion, Conclusion::Undecided { rounds_to_show_change: it, .. } if in_reach(it));
        it.looks_much_worse()
            || gains_from_turns
            || is_near
            || must_be_shown_same && in_reach(it.rounds_needed())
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
        let (design, minute) = (Design::of_names(["old", "new"]), Span(std::time::Duration::from_secs(60)));
        let (format, files, kit) = (Manifest::new_stamp(), Default::default(), None);
        let manifest = Manifest { format, design, contents, budget: minute, timeout: minute, files, kit };
        Goal::new(&manifest, false).undecided(&run, 9).0.into_keys().sorted().collect()
    }

    #[test]
    fn a_device_time_out_of_reach_goes_on_only_where_its_library_runs_anyway() {
        assert!(still_wanted(&[&["device"]]).is_empty());
        assert_eq!(still_wanted(&[&["device"], &["enqueue"]]), ["enqueue"]);
        assert_eq!(still_wanted(&[&["device", "enqueue"]]), ["device", "enqueue"]);
    }
}
