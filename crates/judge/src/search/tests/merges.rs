//! Tests the search on commits that fork and merge.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use proptest::prelude::*;

use super::exactly;
use crate::search::{CandidatePair, Lineage, SearchLog, Shift, Strategy, search};

/// The parents of each commit in a random history of at least `size` commits, on which to test
/// bisection across merges. It has a main line from commit 0, in which one commit in four merges a
/// branch that forked a little earlier.
fn forking_history(rng: &mut Rng, size: usize) -> Vec<Vec<usize>> {
    let mut parents = vec![Vec::new()];
    let mut main_line = vec![0];
    while parents.len() < size {
        let mut own_parents = vec![main_line[main_line.len() - 1]];
        let fork_point = main_line[main_line.len().saturating_sub(rng.usize(1..8))];
        if rng.usize(..4) == 0 {
            let mut branch_tip = fork_point;
            for _ in 0..rng.usize(1..6) {
                parents.push(vec![branch_tip]);
                branch_tip = parents.len() - 1;
            }
            own_parents.push(branch_tip);
        }
        parents.push(own_parents);
        main_line.push(parents.len() - 1);
    }
    parents
}

proptest! {
    #![proptest_config(model::testing::seeded())]

    #[test]
    fn among_merges_and_broken_commits_the_step_is_the_commit_that_brought_the_change(
        seed: u64,
        has_gain: bool,
    ) {
        let mut rng = Rng::with_seed(seed);
        let lineage = Lineage::of(forking_history(&mut rng, 200));
        let culprit = rng.usize(1..lineage.last());
        // A smaller gain elsewhere makes commits on other branches differ too.
        let gain = rng.usize(1..lineage.last());
        let broken = (0..8).map(|_| rng.usize(1..lineage.last())).collect_vec();
        // This stands for a commit's time, and is `None` if the commit does not build.
        let level = |commit: usize| {
            if broken.contains(&commit) {
                return None;
            }
            let ancestry = lineage.ancestry(commit);
            let lost = if ancestry.contains(culprit) { 4 } else { 0 };
            let gained = u32::from(has_gain && ancestry.contains(gain));
            Some(5 + lost - gained)
        };
        let mut ask = |pairs: &[CandidatePair], _| Ok(exactly(pairs, level));
        let mut log = SearchLog::new(&mut ask, BTreeMap::new());
        let steps = search(&mut log, &lineage, Strategy::Halve).unwrap();

        let suspects_by_regression = steps
            .iter()
            .filter(|step| step.finding.shift == Shift::Worse)
            .map(|step| &log.suspects[&step.pair])
            .collect_vec();
        let is_found = suspects_by_regression.iter().any(|suspects| suspects.contains(&culprit));
        prop_assert!(is_found, "{culprit} {steps:?}");
        // Only commits that do not build may cause a second regression to be reported.
        let is_alone = suspects_by_regression.len() == 1;
        prop_assert!(is_alone || !log.untestable.is_empty(), "{culprit} {steps:?}");
        for suspects in suspects_by_regression {
            let that_build = suspects.iter().filter(|commit| !broken.contains(commit));
            prop_assert_eq!(that_build.count(), 1);
        }
        // With a single change, halving must get by on a few of the 200 commits.
        let tested = log.tested().len();
        prop_assert!(has_gain || tested <= 13, "{tested}");
    }
}
