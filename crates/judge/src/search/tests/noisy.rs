//! Measures the error rates of the search, on histories with the noise of a real recording.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use model::bundle::Contents;
use model::cell::{Cell, CellId};
use model::design::Design;
use model::metric::Metric;
use model::result::{Benchmark, Block, NANOSECONDS, Run};

use crate::search::{
    CandidatePair, Finding, Lineage, Observations, SearchLog, Shift, Strategy, search,
};
use crate::testing::{recorded_noise, resampled};
use crate::{LOOKS, verdicts_so_far};

const SEARCHES: usize = 1000;

/// The cells of one simulated experiment of a bisection, set up so that the real judge compares
/// just these pairs. Each of `candidates` is the index of a made-up toolkit, and names its cell.
fn design_for(candidates: &[usize], pairs: &[CandidatePair]) -> Design {
    let mut cells = Vec::new();
    for candidate in candidates {
        let baselines = pairs
            .iter()
            .filter(|[_, to]| to == candidate)
            .map(|[from, _]| CellId::from(from.to_string()));
        cells.push(Cell {
            against: Some(baselines.collect()),
            ..Cell::named(&candidate.to_string())
        });
    }
    Design::of(cells)
}

/// Judges the simulated rounds so far, and gives the verdicts in the form that a bisection takes.
/// Each cell is named by its index in the search.
fn findings_so_far(design: &Design, run: &Run) -> BTreeMap<CandidatePair, Finding> {
    let mut findings = BTreeMap::new();
    for comparison in verdicts_so_far(design, &Contents::default(), run) {
        let pair = [
            comparison.baseline.parse().unwrap(),
            comparison.cell.parse().unwrap(),
        ];
        findings.insert(pair, Finding::from(&comparison));
    }
    findings
}

/// Stands in for measuring in a test of how often a bisection errs. The experiment is run and
/// stopped as a real one is, and judged by the real judge. `log_level` gives the true level of the
/// made-up toolkit with each index, and `noise` what is added to each sample of it.
fn noisy_experiment(
    pairs: &[CandidatePair],
    log_level: impl Fn(usize) -> f64,
    noise: &mut impl FnMut() -> f64,
) -> Observations {
    let candidates = pairs
        .iter()
        .flatten()
        .copied()
        .sorted()
        .dedup()
        .collect_vec();
    let design = design_for(&candidates, pairs);
    let mut participants = Vec::new();
    for (cell, candidate) in design.cells.iter().zip(&candidates) {
        participants.push((cell.id.itself(), *candidate));
    }
    participants.push((design.cells[0].id.control(), candidates[0]));

    let mut run = Run {
        benchmarks: [("launch".to_owned(), Benchmark::default())].into(),
        ..Run::default()
    };
    let mut observations = Observations::default();
    for look in LOOKS {
        for round in run.rounds..look {
            let turns = participants.iter().map(|(participant, candidate)| {
                (
                    participant,
                    vec![5000.0 * (log_level(*candidate) + noise()).exp()],
                )
            });
            run.benchmarks[0]
                .series(Metric::Enqueue, NANOSECONDS)
                .add(Block::of(round, turns));
        }
        run.rounds = look;
        observations.findings = findings_so_far(&design, &run);
        if observations
            .findings
            .values()
            .all(|finding| finding.shift != Shift::Unsure)
        {
            break;
        }
    }
    observations
}

/// How the simulated searches ended.
#[derive(Default)]
struct Tally {
    /// The searches that reported exactly one range, with the true step inside it.
    correct: usize,
    /// The searches that reported any step.
    reporting: usize,
}

/// Counts how often a bisection is right under the noise of a real recording. Each simulated
/// history is short, has one slowdown of the fraction `step`, and lacks a fifth of the toolkits
/// between its ends. The strategies take turns.
fn simulate(step: f64) -> Tally {
    let recorded = recorded_noise("enqueue");
    let mut noise = resampled(&recorded, 7);
    let mut rng = Rng::with_seed(6);
    let mut tally = Tally::default();
    let strategies = [Strategy::Halve, Strategy::Survey, Strategy::All];
    for strategy in strategies.into_iter().cycle().take(SEARCHES) {
        let last = rng.usize(2..12);
        let first_bad = rng.usize(1..=last);
        let mut missing = BTreeMap::new();
        for candidate in 1..last {
            if rng.f64() < 0.2 {
                missing.insert(candidate, "missing".to_owned());
            }
        }
        let level = |candidate: usize| {
            if candidate >= first_bad {
                step.ln_1p()
            } else {
                0.0
            }
        };
        let mut ask = |pairs: &[CandidatePair], _| Ok(noisy_experiment(pairs, level, &mut noise));
        let mut log = SearchLog::new(&mut ask, missing);
        let steps = search(&mut log, &Lineage::row(last), strategy).unwrap();
        if let [only_step] = steps[..]
            && let [from, to] = only_step.pair
            && from < first_bad
            && first_bad <= to
        {
            tally.correct += 1;
        }
        if !steps.is_empty() {
            tally.reporting += 1;
        }
    }
    tally
}

#[test]
fn under_recorded_noise_the_range_holds_a_step_of_twice_the_threshold() {
    let correct = simulate(0.06).correct;
    println!("one range was reported, and held the step, in {correct} of {SEARCHES} searches");
    assert!(correct >= 990);
}

#[test]
fn under_recorded_noise_no_step_is_seldom_reported() {
    let reporting = simulate(0.0).reporting;
    println!("a step was reported in {reporting} of {SEARCHES} searches");
    assert!(reporting <= 50);
}
