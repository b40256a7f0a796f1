//! Searches a row of releases, or a graph of commits, for the steps at which something changed.
//!
//! A step is always a pair that differed side by side, twice: once to find it, and once afresh.
//! Nothing is concluded from what other pairs showed, so a doubt can only widen a step.

use anyhow::Result;
use fixedbitset::FixedBitSet;
use itertools::{Itertools, izip};

use super::lineage::Lineage;
use super::log::{CandidatePair, Lead, Purpose, SearchLog, Shift};

/// How a search chooses the candidates to compare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    /// Halves the range again and again. It suits candidates that are dear to build.
    Halve,
    /// Compares all candidates together, unless the two ends agree.
    Survey,
    /// Compares all candidates together, whatever the ends show.
    All,
}

/// Finds, for `bisect`, the toolkits or commits at which something changed. They go by their
/// indices, from the good end at 0 to the bad end. Each step that is returned, in order, is a pair
/// of them that differed again when compared afresh. Unless the strategy is to halve, `lineage`
/// must have no branches.
pub fn search(log: &mut SearchLog, lineage: &Lineage, strategy: Strategy) -> Result<Vec<Lead>> {
    let ends = [0, lineage.last()];
    let at_ends = log.compare_one(ends, Purpose::Ends)?;
    if !ends.iter().all(|end| log.can_test(*end)) {
        return Ok(Vec::new());
    }
    let whole = Lead {
        pair: ends,
        finding: at_ends,
    };
    let leads = match strategy {
        Strategy::Halve if !at_ends.changed() => return Ok(Vec::new()),
        Strategy::Survey if at_ends.shift == Shift::Same => return Ok(Vec::new()),
        Strategy::Halve => halve(log, lineage, whole, &lineage.suspects(ends))?,
        Strategy::Survey | Strategy::All => survey(log, lineage, whole)?,
    };
    // A merge that only passes on the change of a commit on its branch is not reported.
    let original_leads = leads
        .iter()
        .copied()
        .filter(|lead| !is_passed_on(*lead, &leads, lineage))
        .collect();
    confirm(log, original_leads)
}

/// Whether a lead, which is a pair of commits that a bisection saw differ, only repeats another of
/// `all_leads`, and so should not be reported. That happens at a merge, which passes on the change
/// that a commit on its branch brought.
fn is_passed_on(lead: Lead, all_leads: &[Lead], lineage: &Lineage) -> bool {
    let [_, merge] = lead.pair;
    let merged_commits = lineage.suspects(lead.pair);
    all_leads.iter().any(|other| {
        let [_, commit] = other.pair;
        commit != merge
            && merged_commits.contains(commit)
            && other.finding.shift == lead.finding.shift
    })
}

/// Finds the leads of a bisection, which are the pairs of toolkits or commits that differ, in a
/// history with no branches. It compares each with its neighbour, and then halves any stretch
/// between those leads whose ends still differ. `whole` is the finding on the two ends.
fn survey(log: &mut SearchLog, lineage: &Lineage, whole: Lead) -> Result<Vec<Lead>> {
    let ends = whole.pair;
    let mut leads = Vec::new();
    for pair in compare_neighbours(log, ends)? {
        if let Some(finding) = log.latest(pair)
            && finding.changed()
        {
            leads.push(Lead { pair, finding });
        }
    }

    // Between the leads, a change may lie behind an unsure pair, or be spread over several pairs.
    let mut gaps = gaps_between(&leads, ends);
    gaps.retain(|gap| !log.was_last_seen_same(*gap));
    let findings = if gaps == [ends] {
        vec![whole.finding]
    } else {
        log.compare(&gaps, Purpose::Narrow)?
    };
    for (gap, finding) in gaps.into_iter().zip(findings) {
        if finding.changed() {
            let lead = Lead { pair: gap, finding };
            leads.extend(halve(log, lineage, lead, &lineage.suspects(gap))?);
        }
    }
    Ok(leads)
}

/// Compares each testable toolkit or commit between the indices `ends` with the next, so that a
/// bisection sees every step, and returns those pairs. The two ends have been compared already, and
/// are not compared again.
fn compare_neighbours(log: &mut SearchLog, ends: CandidatePair) -> Result<Vec<CandidatePair>> {
    let [first, last] = ends;
    let mut asked = vec![ends];
    // Each candidate that turns out not to work makes neighbours of two others.
    loop {
        let neighbours = (first..=last)
            .filter(|candidate| log.can_test(*candidate))
            .tuple_windows()
            .map(|(from, to)| [from, to])
            .collect_vec();
        let unasked = neighbours
            .iter()
            .copied()
            .filter(|pair| !asked.contains(pair))
            .collect_vec();
        if unasked.is_empty() {
            return Ok(neighbours);
        }
        log.compare(&unasked, Purpose::Survey)?;
        asked.extend(unasked);
    }
}

/// The stretches of a bisection's toolkits or commits, from the index `first` to `last`, that lie
/// outside the pairs already seen to differ, `leads`. A further change may hide in them. The leads
/// must be in order.
fn gaps_between(leads: &[Lead], [first, last]: CandidatePair) -> Vec<CandidatePair> {
    let mut gaps = Vec::new();
    let mut start = first;
    for lead in leads {
        let [from, to] = lead.pair;
        gaps.push([start, from]);
        start = to;
    }
    gaps.push([start, last]);
    gaps.retain(|[from, to]| from < to);
    gaps
}

/// Narrows a pair of toolkits or commits that differ down to the smallest pairs that do. `suspects`
/// are the indices of those that may have brought its change.
///
/// It splits the pair at one near the middle, and goes on in each half that differs. If neither
/// half does, it tries another middle.
fn halve(
    log: &mut SearchLog,
    lineage: &Lineage,
    lead: Lead,
    suspects: &FixedBitSet,
) -> Result<Vec<Lead>> {
    let [from, to] = lead.pair;
    let between: FixedBitSet = suspects
        .ones()
        .filter(|suspect| *suspect != to && log.can_test(*suspect))
        .collect();
    for middle in middles_to_try(lineage, &between) {
        let halves = [[from, middle], [middle, to]];
        let mut findings = log.compare(&halves, Purpose::Narrow)?;
        // If one half has the same binaries at both ends, the other must hold the whole change.
        if log.identical_pairs.contains(&halves[0]) {
            findings[1] = lead.finding;
        } else if log.identical_pairs.contains(&halves[1]) {
            findings[0] = lead.finding;
        }
        if !findings.iter().any(|finding| finding.changed()) {
            continue;
        }
        let earlier_suspects = suspects & lineage.ancestry(middle);
        let later_suspects = suspects ^ &earlier_suspects;
        let mut leads = Vec::new();
        for (half, finding, suspects) in izip!(halves, findings, [earlier_suspects, later_suspects])
        {
            if finding.changed() {
                let narrower = Lead {
                    pair: half,
                    finding,
                };
                leads.extend(halve(log, lineage, narrower, &suspects)?);
            }
        }
        return Ok(leads);
    }

    // The pair splits no further. Check that its change does not come from another branch.
    let Some(checked) = check_against_parent(log, lineage, lead, suspects)? else {
        return Ok(Vec::new());
    };
    log.suspects.insert(checked.pair, suspects.ones().collect());
    Ok(vec![checked])
}

/// Orders `candidates`, the indices of the toolkits or commits that a bisection still suspects, as
/// places at which to split them, the best first. The best has half of them among its ancestors.
///
/// Commits that do not build come in runs. So after the best come those that rank 4, 8, 16 and so
/// on, each further from the middle, and only then the rest.
fn middles_to_try(lineage: &Lineage, candidates: &FixedBitSet) -> Vec<usize> {
    const FIRST_LEAP: usize = 4;

    let count = candidates.count_ones(..);
    let by_evenness = candidates.ones().sorted_by_cached_key(|&middle| {
        let up_to_middle = lineage.ancestry(middle).intersection_count(candidates);
        let before = up_to_middle - 1;
        let after = count - up_to_middle;
        before.abs_diff(after)
    });
    let mut first_tries = Vec::new();
    let mut rest = Vec::new();
    for (rank, middle) in by_evenness.enumerate() {
        let is_leap = rank.is_power_of_two() && (FIRST_LEAP..count / 2).contains(&rank);
        if rank == 0 || is_leap {
            first_tries.push(middle);
        } else {
            rest.push(middle);
        }
    }
    [first_tries, rest].concat()
}

/// Keeps a bisection from blaming the wrong commit. `lead` is a pair of commits that differ and can
/// be split no further, but its earlier end may lie on another branch, and differ for its own
/// reasons. So the later end is compared with its nearest ancestor that is not among `suspects`.
///
/// The result is the pair with that ancestor if they differ, and `None` if they are the same. If
/// the check cannot be made or is unsure, the lead stands as it is.
fn check_against_parent(
    log: &mut SearchLog,
    lineage: &Lineage,
    lead: Lead,
    suspects: &FixedBitSet,
) -> Result<Option<Lead>> {
    let [from, to] = lead.pair;
    let parent = match lineage.nearest_cleared_ancestor(to, suspects) {
        Some(parent) if parent != from && log.can_test(parent) => parent,
        _ => return Ok(Some(lead)),
    };
    let pair = [parent, to];
    let finding = log.compare_one(pair, Purpose::Narrow)?;
    Ok(match finding.shift {
        Shift::Same => None,
        Shift::Worse | Shift::Better => Some(Lead { pair, finding }),
        Shift::Unsure => Some(lead),
    })
}

/// Keeps noise from being reported as a step of a bisection. It compares all `leads`, the pairs of
/// toolkits or commits that were seen to differ, afresh until there is one experiment in which
/// every lead holds, and returns its findings. A lead that does not hold gives way to a wider one,
/// if any.
fn confirm(log: &mut SearchLog, mut leads: Vec<Lead>) -> Result<Vec<Lead>> {
    loop {
        leads.sort_by_key(|lead| lead.pair);
        let pairs = leads.iter().map(|lead| lead.pair).collect_vec();
        let fresh_findings = log.compare(&pairs, Purpose::Confirm)?;

        let mut confirmed = Vec::new();
        let mut denied = Vec::new();
        for (lead, fresh) in leads.into_iter().zip(fresh_findings) {
            if fresh.shift == lead.finding.shift {
                confirmed.push(Lead {
                    finding: fresh,
                    ..lead
                });
            } else {
                denied.push(lead);
            }
        }
        if denied.is_empty() {
            return Ok(confirmed);
        }
        leads = confirmed;
        for lead in denied {
            if let Some(replacement) = wider_lead(log, lead, &leads) {
                leads.push(replacement);
            }
        }
    }
}

/// The range of toolkits or commits that a bisection falls back on when the pair `denied` did not
/// differ again on fresh rounds. It is the narrowest pair around it that differed in the same way
/// when it was last compared, and that overlaps none of `other_leads`.
fn wider_lead(log: &SearchLog, denied: Lead, other_leads: &[Lead]) -> Option<Lead> {
    let mut wider = Vec::new();
    for &(pair, _) in &log.findings {
        if strictly_contains(pair, denied.pair)
            && !other_leads.iter().any(|other| overlap(pair, other.pair))
            && let Some(finding) = log.latest(pair)
            && finding.shift == denied.finding.shift
        {
            wider.push(Lead { pair, finding });
        }
    }
    wider.into_iter().min_by_key(|lead| {
        let [from, to] = lead.pair;
        to.abs_diff(from)
    })
}

/// Whether the range `outer` holds all of the range `inner`, and more.
fn strictly_contains(outer: CandidatePair, inner: CandidatePair) -> bool {
    let [outer_from, outer_to] = outer;
    let [inner_from, inner_to] = inner;
    outer != inner && outer_from <= inner_from && inner_to <= outer_to
}

/// Whether two ranges of candidates share more than an end.
fn overlap([from, to]: CandidatePair, [other_from, other_to]: CandidatePair) -> bool {
    from < other_to && other_from < to
}
