//! Tests the searches on made-up histories, in which every comparison gives the exact answer.

mod merges;
mod noisy;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::strategy::Strategy as _;

use super::reduce::reduce;
use super::{
    CandidatePair, Finding, Lineage, Observations, Purpose, SearchLog, Shift, Strategy, search,
};

/// Stands in for measuring in a test of bisection, and compares `pairs` with no noise. `level`
/// gives the value of the toolkit or commit with each index, of which higher is worse, or `None`
/// for one that does not build.
fn exactly(pairs: &[CandidatePair], level: impl Fn(usize) -> Option<u32>) -> Observations {
    let mut observations = Observations::default();
    for &[from, to] in pairs {
        for candidate in [from, to] {
            if level(candidate).is_none() {
                observations.untestable.insert(candidate, "broken".into());
            }
        }
        if let (Some(before), Some(after)) = (level(from), level(to)) {
            let shift = match after.cmp(&before) {
                Ordering::Less => Shift::Better,
                Ordering::Equal => Shift::Same,
                Ordering::Greater => Shift::Worse,
            };
            let values = Some([before.into(), after.into()]);
            observations.findings.insert(
                [from, to],
                Finding {
                    shift,
                    values,
                    interval: None,
                },
            );
        }
    }
    observations
}

/// The level of a candidate in a history with one step for the worse, which comes at `first_bad`.
fn stepping_at(first_bad: usize) -> impl Fn(usize) -> Option<u32> {
    move |candidate| Some(if candidate >= first_bad { 2 } else { 1 })
}

/// Bisects the made-up toolkits from 0 to `last`, with `answer` standing in for measuring, and
/// returns the pairs between which it found a change.
fn steps_of(
    last: usize,
    strategy: Strategy,
    mut answer: impl FnMut(&[CandidatePair], Purpose) -> Observations,
) -> Vec<CandidatePair> {
    let mut ask = |pairs: &[CandidatePair], purpose| Ok(answer(pairs, purpose));
    let mut log = SearchLog::new(&mut ask, BTreeMap::new());
    let steps = search(&mut log, &Lineage::row(last), strategy).unwrap();
    steps.into_iter().map(|step| step.pair).collect()
}

/// Runs the search of `bisect --reduce` on so many made-up flags, where `level` gives the value of
/// each set of them as a bit mask. It returns the empty set and the set that is blamed.
fn reduced(flag_count: usize, level: impl Fn(usize) -> u32) -> Option<CandidatePair> {
    let level = |set| Some(level(set));
    let mut ask = |pairs: &[CandidatePair], _| Ok(exactly(pairs, level));
    let lead = reduce(&mut SearchLog::new(&mut ask, BTreeMap::new()), flag_count).unwrap();
    lead.map(|lead| lead.pair)
}

/// Generates made-up histories to bisect: a value for each toolkit or commit in order, or `None`
/// for one that does not build. Both ends build.
fn histories() -> impl proptest::strategy::Strategy<Value = Vec<Option<u32>>> {
    let between = prop::collection::vec(prop::option::weighted(0.8, 1..4u32), 0..14);
    (1..4u32, between, 1..4u32)
        .prop_map(|(good, between, bad)| [vec![Some(good)], between, vec![Some(bad)]].concat())
}

/// The right answer for a bisection of a made-up history: the pairs of neighbours, among the
/// toolkits or commits that build, whose values differ.
fn true_steps(levels: &[Option<u32>]) -> Vec<CandidatePair> {
    let neighbours = levels.iter().positions(Option::is_some).tuple_windows();
    neighbours
        .filter(|(from, to)| levels[*from] != levels[*to])
        .map(|(from, to)| [from, to])
        .collect()
}

/// Stands in for measuring with answers that are drawn at random, and so may contradict each other.
/// A bisection must still end, and report only what it has confirmed.
fn at_random(pairs: &[CandidatePair], rng: &mut Rng) -> Observations {
    let shifts = [
        Shift::Same,
        Shift::Worse,
        Shift::Worse,
        Shift::Better,
        Shift::Unsure,
    ];
    let mut observations = Observations::default();
    for pair in pairs {
        observations
            .findings
            .insert(*pair, Finding::of(shifts[rng.usize(..shifts.len())]));
    }
    observations
}

proptest! {
    #![proptest_config(model::testing::seeded())]

    /// `levels` holds a made-up time for each toolkit or commit, or `None` if it does not build. A
    /// bisection that tries them all must find each pair of neighbours whose times differ.
    #[test]
    fn looking_at_all_finds_every_step_and_every_value(levels in histories()) {
        let level = |candidate: usize| levels[candidate];
        let mut ask = |pairs: &[CandidatePair], _| Ok(exactly(pairs, level));
        let mut log = SearchLog::new(&mut ask, BTreeMap::new());
        let leads = search(&mut log, &Lineage::row(levels.len() - 1), Strategy::All).unwrap();
        let steps = leads.iter().map(|lead| lead.pair).collect_vec();
        prop_assert_eq!(steps, true_steps(&levels));

        let true_values: BTreeMap<usize, f64> = (0..levels.len())
            .filter_map(|candidate| Some((candidate, f64::from(level(candidate)?))))
            .collect();
        prop_assert_eq!(log.values(), true_values);
    }

    #[test]
    fn halving_finds_only_true_steps_and_one_at_least_if_the_ends_differ(levels in histories()) {
        let level = |candidate: usize| levels[candidate];
        let steps = steps_of(levels.len() - 1, Strategy::Halve, |pairs, _| exactly(pairs, level));
        prop_assert!(steps.iter().all(|step| true_steps(&levels).contains(step)));
        prop_assert_eq!(steps.is_empty(), levels.first() == levels.last());
    }

    /// Noisy measurements may contradict each other. A bisection must still end, and report only
    /// changes that its last measurement confirmed, in ranges that do not overlap.
    #[test]
    fn whatever_the_answers_the_search_ends_on_steps_that_were_just_confirmed(
        seed: u64,
        last in 1..12usize,
    ) {
        for strategy in [Strategy::Halve, Strategy::Survey, Strategy::All] {
            let mut rng = Rng::with_seed(seed);
            let mut just_confirmed = Vec::new();
            let steps = steps_of(last, strategy, |pairs, purpose| {
                let observations = at_random(pairs, &mut rng);
                just_confirmed.clear();
                for (pair, finding) in &observations.findings {
                    if purpose == Purpose::Confirm && finding.changed() {
                        just_confirmed.push(*pair);
                    }
                }
                observations
            });
            prop_assert!(steps.iter().all(|step| just_confirmed.contains(step)));
            for ([_, earlier_end], [later_start, _]) in steps.iter().tuple_windows() {
                prop_assert!(earlier_end <= later_start);
            }
        }
    }

    #[test]
    fn reducing_leaves_just_the_flags_that_are_needed(needed in 1..64usize) {
        let level = |set: usize| if set & needed == needed { 9 } else { 1 };
        prop_assert_eq!(reduced(6, level), Some([0, needed]));
    }
}

/// Each toolkit or commit that a bisection tries must be built, so it should try no more than a
/// binary search does.
#[test]
fn halving_looks_at_few() {
    let mut asked = Vec::new();
    let steps = steps_of(64, Strategy::Halve, |pairs, _| {
        asked.extend(pairs.concat());
        exactly(pairs, stepping_at(23))
    });
    assert_eq!(steps, [[22, 23]]);
    // It looks at the two ends, and at one candidate for each halving of 64.
    assert_eq!(asked.iter().unique().count(), 2 + 6);
}

/// No comparison with release 3 can be decided, so the bisection must report the range around it
/// and not guess.
#[test]
fn an_undecided_release_widens_the_step() {
    for strategy in [Strategy::Halve, Strategy::Survey] {
        let steps = steps_of(6, strategy, |pairs, _| {
            let mut observations = exactly(pairs, stepping_at(3));
            for (pair, finding) in &mut observations.findings {
                if pair.contains(&3) {
                    finding.shift = Shift::Unsure;
                }
            }
            observations
        });
        assert_eq!(steps, [[2, 4]]);
    }
}

/// The bisection narrows the change to the releases 2 and 3, which then agree when they are
/// measured again. It must fall back on the wider pair that did differ.
#[test]
fn a_boundary_that_fresh_rounds_deny_gives_way_to_the_range_around_it() {
    let steps = steps_of(4, Strategy::Halve, |pairs, purpose| {
        if purpose == Purpose::Confirm && pairs == [[2, 3]] {
            exactly(pairs, |_| Some(1))
        } else {
            exactly(pairs, stepping_at(3))
        }
    });
    assert_eq!(steps, [[2, 4]]);
}

#[test]
fn a_flag_with_a_small_effect_is_not_blamed_for_a_large_one() {
    // `bisect --reduce` looks for the flags that cause a slowdown. Each bit of `set` is one flag.
    let level = |set: usize| {
        let small_effect = if set & 0b001 != 0 { 5 } else { 0 };
        let large_effect = if set & 0b110 == 0b110 { 400 } else { 0 };
        100 + small_effect + large_effect
    };
    // The answer is the pair that it compares in the end: no flags, and the two that are to blame.
    assert_eq!(reduced(3, level), Some([0, 0b110]));
}

#[test]
fn a_run_of_broken_commits_is_left_in_a_few_tries() {
    // The change comes at commit 30 of 200, but halving first lands among 30 that do not build.
    let level = |commit: usize| {
        if (85..115).contains(&commit) {
            None
        } else {
            stepping_at(30)(commit)
        }
    };
    let mut ask = |pairs: &[CandidatePair], _| Ok(exactly(pairs, level));
    let mut log = SearchLog::new(&mut ask, BTreeMap::new());
    let leads = search(&mut log, &Lineage::row(200), Strategy::Halve).unwrap();
    let first_step = leads[0].pair;
    assert_eq!(first_step, [29, 30]);
    // Each try costs a build, and only four were spent on broken commits.
    assert_eq!(log.untestable.len(), 4);
}
