//! What the next round must still measure.

use std::collections::HashMap;

use itertools::Itertools;

use super::pace::{self, Need};
use crate::bundle::Manifest;
use crate::design::Design;
use crate::judge::{self, Comparison, LOOKS, Verdict};
use crate::quantity::count;
use crate::result::{GPU_TIME, Run, SPAN, WALL};

/// From this round on the noise of `wall` is known, and so is whether more plain runs can show a change.
const FIRST_ROUND_WITH_NOISE: u32 = 4;

/// The benchmarks that are still in play.
pub type Wanted<'a> = HashMap<String, Open<'a>>;

#[derive(Default)]
pub struct Open<'a> {
    /// The cells that must run together.
    pub pairs: Vec<[&'a str; 2]>,
    /// Those that need a traced run of a program.
    pub traced_pairs: Vec<[&'a str; 2]>,
    /// Known from the first look on.
    pub need: Option<Need>,
}

impl Open<'_> {
    pub fn comparisons(&self) -> usize {
        self.pairs.len() + self.traced_pairs.len()
    }
}

/// Before the first look every cell runs, even one with nothing to be compared with.
pub fn everything<'a>(design: &'a Design, run: &Run) -> Wanted<'a> {
    let pairs = design.pairs().into_iter().map(|pair| [pair.cell, pair.baseline]);
    let all = pairs.chain(design.cells.iter().map(|cell| [cell.name.as_str(); 2])).collect_vec();
    let open = || Open { pairs: all.clone(), traced_pairs: all.clone(), need: None };
    let own = run.benchmarks.iter().filter(|(_, it)| it.part.is_none());
    own.map(|(name, _)| (name.clone(), open())).collect()
}

/// After a round. `reach` is the last round that the budget allows.
pub fn narrow<'a>(wanted: &mut Wanted<'a>, manifest: &'a Manifest, run: &mut Run, reach: u32) {
    wanted.retain(|name, open| {
        let mut cells = open.pairs.iter().chain(&open.traced_pairs).flatten();
        cells.any(|cell| !run.benchmarks[name].problems.contains_key(*cell))
    });
    let mut given_up = Vec::new();
    if LOOKS.contains(&run.rounds) {
        (*wanted, given_up) = undecided(manifest, run, reach);
    } else if run.rounds >= FIRST_ROUND_WITH_NOISE && !manifest.contents.programs.is_empty() {
        given_up = drop_plain_runs(wanted, manifest, run, reach);
    }
    // At the end of the budget or of the looks, the run's ending says so.
    let (has_time, rounds) = (run.rounds < reach.min(LOOKS[LOOKS.len() - 1]), run.rounds as usize);
    for it in given_up.iter().filter(|it| has_time && it.rounds == rounds) {
        let (metric, rounds) = (it.metric.as_deref().unwrap_or_default(), count(rounds, "round"));
        let runs = if is_wall(it, manifest) { "plain runs" } else { "rounds" };
        let note = format!(
            "more {runs} could not show a change in {metric} within the budget, so they stopped after {rounds}"
        );
        run.benchmarks[&it.benchmark].note(note);
    }
}

/// What more rounds can decide, and the comparisons that they cannot.
pub fn undecided<'a>(manifest: &'a Manifest, run: &Run, reach: u32) -> (Wanted<'a>, Vec<Comparison>) {
    let open = judge::look(&manifest.design, &manifest.contents, run).into_iter();
    let open = open.filter(|it| it.verdict == Verdict::Undecided && !it.is_aside());
    let (open, mut given_up): (Vec<_>, Vec<_>) = open.partition(|it| is_worth_more(it, manifest, reach));

    let name = |name: &str| manifest.design.cell(name).map(|cell| cell.name.as_str());
    let of_benchmark = |(benchmark, open): (String, Vec<Comparison>)| {
        let pairs = |traced: bool| {
            let own = open.iter().filter(|it| is_traced(it) == traced);
            own.filter_map(|it| Some([name(&it.cell)?, name(&it.baseline)?])).collect()
        };
        (benchmark, Open { pairs: pairs(false), traced_pairs: pairs(true), need: Some(Need::of(&open)) })
    };
    let wanted: Wanted =
        open.into_iter().into_group_map_by(|it| it.benchmark.clone()).into_iter().map(of_benchmark).collect();
    given_up.retain(|it| {
        wanted.get(&it.benchmark).is_none_or(|open| is_wall(it, manifest) && open.pairs.is_empty())
    });
    (wanted, given_up)
}

/// Between looks no verdict ends anything, which would spend error rate. Giving up spends none.
fn drop_plain_runs(wanted: &mut Wanted, manifest: &Manifest, run: &Run, reach: u32) -> Vec<Comparison> {
    let by_benchmark = judge::look(&manifest.design, &manifest.contents, run).into_iter();
    let mut by_benchmark = by_benchmark.into_group_map_by(|it| it.benchmark.clone());
    let mut given_up = Vec::new();
    for program in
        manifest.contents.programs.iter().filter(|it| it.figures.is_empty() && it.results.is_none())
    {
        let Some(open) = wanted.get_mut(&program.name).filter(|it| !it.pairs.is_empty()) else { continue };
        let walls =
            by_benchmark.remove(&program.name).into_iter().flatten().filter(|it| is_wall(it, manifest));
        let (kept, dropped): (Vec<_>, Vec<_>) = walls.partition(|it| match it.verdict {
            Verdict::Undecided => is_worth_more(it, manifest, reach),
            verdict => verdict != Verdict::Same || manifest.thorough,
        });
        // With `trace = false` they are the only runs.
        if kept.is_empty() && !dropped.is_empty() && program.trace {
            open.pairs.clear();
            given_up.extend(dropped.into_iter().filter(|it| it.verdict == Verdict::Undecided));
        }
    }
    given_up
}

fn is_worth_more(it: &Comparison, manifest: &Manifest, reach: u32) -> bool {
    let in_reach = |rounds: Option<usize>| {
        rounds.is_some_and(|rounds| rounds <= reach.min(LOOKS[LOOKS.len() - 1]) as usize)
    };
    // A short program's `wall` is mostly its context, and proving that the same takes many runs.
    let must_be_shown_same = manifest.thorough || !is_wall(it, manifest);
    it.looks_much_worse()
        || pace::gains_from_turns(it, manifest)
        || in_reach(it.rounds_to_show_change)
        || must_be_shown_same && in_reach(it.rounds_needed)
}

fn is_wall(it: &Comparison, manifest: &Manifest) -> bool {
    it.metric.as_deref() == Some(WALL)
        && manifest.contents.programs.iter().any(|own| own.name == it.benchmark)
}

fn is_traced(it: &Comparison) -> bool {
    it.part.map_or(matches!(it.metric.as_deref(), Some(GPU_TIME | SPAN)), |kind| kind.is_traced())
}
