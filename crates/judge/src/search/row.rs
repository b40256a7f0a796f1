//! The search along a row of candidates: a pure function of the answers that it is given.
//!
//! A step is always a pair that differed side by side, twice: once to find it, and once afresh.
//! Nothing is concluded from what other pairs showed, so a doubt can only widen a step.

use anyhow::Result;
use itertools::Itertools;

use super::inquiry::{Finding, Inquiry, Pair, Purpose, Shift};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    /// For candidates that are dear to build.
    Halve,
    /// All candidates together, unless the ends agree.
    Survey,
    /// All candidates together, whatever the ends show.
    All,
}

/// A pair that differed, and how.
pub type Lead = (Pair, Finding);

/// The steps from candidate 0 to candidate `last`, in order.
pub fn search(inquiry: &mut Inquiry, last: usize, strategy: Strategy) -> Result<Vec<Lead>> {
    let whole = [0, last];
    let ends = inquiry.compare(&[whole], Purpose::Ends)?[0];
    let leads = match (strategy, ends.shift) {
        _ if !whole.iter().all(|end| inquiry.can_test(*end)) => Vec::new(),
        (Strategy::Halve | Strategy::Survey, Shift::Same) | (Strategy::Halve, Shift::Unsure) => Vec::new(),
        (Strategy::Halve, _) => halve(inquiry, (whole, ends))?,
        _ => survey(inquiry, (whole, ends))?,
    };
    confirm(inquiry, leads)
}

fn survey(inquiry: &mut Inquiry, whole: Lead) -> Result<Vec<Lead>> {
    let ([first, last], mut asked) = (whole.0, vec![whole.0]);
    // Each candidate that turns out not to work makes neighbours of two others.
    let neighbours = loop {
        let working = (first..=last).filter(|candidate| inquiry.can_test(*candidate));
        let neighbours = working.tuple_windows().map(|(from, to)| [from, to]).collect_vec();
        let new = neighbours.iter().copied().filter(|pair| !asked.contains(pair)).collect_vec();
        if new.is_empty() {
            break neighbours;
        }
        inquiry.compare(&new, Purpose::Survey)?;
        asked.extend(new);
    };
    let found = neighbours.iter().filter_map(|pair| Some((*pair, inquiry.latest(*pair)?)));
    let mut leads = found.filter(|(_, finding)| finding.changed()).collect_vec();

    // Between the leads, a change may lie behind an unsure pair, or be spread over several.
    let edges = [first].into_iter().chain(leads.iter().flat_map(|(pair, _)| *pair)).chain([last]);
    let gaps = edges.tuples().map(|(from, to)| [from, to]).filter(|[from, to]| from < to);
    let gaps = gaps.filter(|gap| inquiry.latest(*gap).is_none_or(|seen| seen.shift != Shift::Same));
    let gaps = gaps.collect_vec();
    let findings = if gaps == [whole.0] { vec![whole.1] } else { inquiry.compare(&gaps, Purpose::Narrow)? };
    for gap in gaps.into_iter().zip(findings).filter(|(_, finding)| finding.changed()) {
        leads.extend(halve(inquiry, gap)?);
    }
    Ok(leads)
}

/// Splits a pair that differs at the candidate nearest its middle that gives an answer.
fn halve(inquiry: &mut Inquiry, lead: Lead) -> Result<Vec<Lead>> {
    let [from, to] = lead.0;
    let between = (from + 1..to).filter(|candidate| inquiry.can_test(*candidate)).collect_vec();
    let by_distance =
        between.iter().enumerate().sorted_by_key(|(at, _)| (2 * at + 1).abs_diff(between.len()));
    for (_, middle) in by_distance {
        let halves = [[from, *middle], [*middle, to]];
        let found = halves.into_iter().zip(inquiry.compare(&halves, Purpose::Narrow)?);
        let changed = found.filter(|(_, finding)| finding.changed()).collect_vec();
        if !changed.is_empty() {
            return changed.into_iter().map(|half| halve(inquiry, half)).flatten_ok().collect();
        }
    }
    Ok(vec![lead])
}

/// Ends on an experiment in which every lead held. One that does not hold gives way to a wider one.
fn confirm(inquiry: &mut Inquiry, mut leads: Vec<Lead>) -> Result<Vec<Lead>> {
    loop {
        leads.sort_by_key(|(pair, _)| *pair);
        let pairs = leads.iter().map(|(pair, _)| *pair).collect_vec();
        let fresh = inquiry.compare(&pairs, Purpose::Confirm)?;
        let (mut held, failed): (Vec<Lead>, Vec<Lead>) =
            leads.iter().zip(fresh).partition_map(|(lead, fresh)| match fresh.shift == lead.1.shift {
                true => itertools::Either::Left((lead.0, fresh)),
                false => itertools::Either::Right(*lead),
            });
        if failed.is_empty() {
            return Ok(held);
        }
        for lead in failed {
            held.extend(wider(inquiry, lead, &held));
        }
        leads = held;
    }
}

/// The narrowest pair around this one that last differed in the same way, and holds no other lead.
fn wider(inquiry: &Inquiry, ([from, to], failed): Lead, others: &[Lead]) -> Option<Lead> {
    let around = |pair: &Pair| pair[0] <= from && to <= pair[1] && *pair != [from, to];
    let apart = |pair: &Pair| others.iter().all(|(other, _)| other[1] <= pair[0] || pair[1] <= other[0]);
    let pairs = inquiry.findings.iter().map(|(pair, _)| *pair).filter(around).filter(apart);
    let leads = pairs.filter_map(|pair| Some((pair, inquiry.latest(pair)?)));
    leads.filter(|(_, finding)| finding.shift == failed.shift).min_by_key(|([from, to], _)| to - from)
}
