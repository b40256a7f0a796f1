//! Builds winners into the real programs, and keeps those that hold there.

use std::collections::VecDeque;

use anyhow::Result;
use itertools::Itertools;
use judge::{Comparison, LOOKS, Lack, Verdict};
use model::cell::CellId;
use model::metric::Metric;
use model::quantity::{change, count};
use model::result::{PartKind, Run};

use super::family::Family;
use super::screen::{self, Winner, timing};
use super::workshop::{Choice, Workshop};
use crate::measure::capture::Order;
use crate::progress::say;

const CELL: &str = "remedied";
/// From the third on, what fails has no successor.
const ATTEMPTS: usize = 5;
const ATTEMPTS_WITH_SUCCESSORS: usize = 2;

#[derive(Clone)]
pub enum Fate {
    /// With the ratio of its time in the program.
    Confirmed(Winner, f64),
    Refused(Winner, String),
    NothingFaster,
}

/// For each family, and the `gpu_time` of each program that has a remedy. `orders` are those of all kernels.
pub fn confirm(
    shop: &Workshop,
    families: &[Family],
    winners: Vec<Vec<Winner>>,
    orders: &[Order],
) -> Result<(Vec<Fate>, Vec<Comparison>)> {
    let mut queues = winners.into_iter().map(VecDeque::from).collect_vec();
    settle_files(shop, families, &mut queues, orders)?;
    let (mut fates, mut totals, cell) =
        (vec![Fate::NothingFaster; families.len()], Vec::new(), CellId::from(CELL));
    for attempt in 1..=ATTEMPTS {
        let open = (0..families.len()).filter_map(|it| Some((it, queues[it].front()?.clone()))).collect_vec();
        if open.is_empty() {
            break;
        }
        say(format_args!("Confirming {} in the real build", count(open.len(), "change")));
        let choices: Vec<Choice> = open.iter().map(|(place, it)| (&families[*place], &it.change)).collect();
        let workloads = choices.iter().flat_map(|it| it.0.workloads()).unique().collect_vec();
        let (objections, comparisons) = match shop.make(&choices, true) {
            Ok(version) => {
                let (run, all) =
                    shop.experiment(&[(cell.clone(), &version)], &workloads, LOOKS[2])?.judged(shop.gpu)?;
                (objections(&choices, &run, &all, &shop.cell.id, &cell), all)
            }
            Err(error) if crate::interrupt::interrupted() => return Err(error),
            Err(error) => {
                let alone = |it: &Choice| {
                    if choices.len() == 1 {
                        Some(format!("{error:#}"))
                    } else {
                        shop.make(&[*it], true).err().map(|it| format!("{it:#}"))
                    }
                };
                (choices.iter().map(alone).collect(), Vec::new())
            }
        };
        let doubted = choices
            .iter()
            .zip(&objections)
            .filter(|it| it.1.is_some())
            .flat_map(|it| it.0.0.workloads())
            .collect_vec();
        let is_clear = |workload: &String| !comparisons.is_empty() && !doubted.contains(&workload);
        for ((place, winner), objection) in open.iter().zip(objections) {
            let (family, queue) = (&families[*place], &mut queues[*place]);
            let ratio = family.ratio(|it| timing(&comparisons, &it.benchmark, &cell)?.ratio());
            fates[*place] = match (objection, ratio.filter(|_| family.workloads().all(is_clear))) {
                (Some(objection), _) => {
                    queue.pop_front();
                    queue.retain(|it| attempt < ATTEMPTS_WITH_SUCCESSORS && !it.change.is_for_file());
                    Fate::Refused(winner.clone(), objection)
                }
                (None, Some(ratio)) => {
                    queue.clear();
                    Fate::Confirmed(winner.clone(), ratio)
                }
                (None, None) => Fate::Refused(winner.clone(), "no build with it passed as a whole".into()),
            };
        }
        totals.extend(
            comparisons
                .iter()
                .filter(|it| it.metric == Some(Metric::GpuTime) && is_clear(&it.benchmark))
                .cloned(),
        );
    }
    Ok((fates, totals))
}

/// A change to a whole file rules out others in it, so it stays only where it gains more than all of them.
fn settle_files(
    shop: &Workshop,
    families: &[Family],
    queues: &mut [VecDeque<Winner>],
    orders: &[Order],
) -> Result<()> {
    for (place, family) in families.iter().enumerate() {
        let shares_a_file = |other: &usize| {
            *other != place && families[*other].pieces().any(|it| family.pieces().contains(&it))
        };
        let neighbours = (0..families.len()).filter(shares_a_file).collect_vec();
        let gain =
            |it: usize| queues[it].front().map_or(0.0, |winner| (1.0 - winner.ratio) * families[it].weight());
        let is_worth_it = gain(place) > neighbours.iter().map(|it| gain(*it)).sum();
        match queues[place].front().filter(|it| it.change.is_for_file() && is_worth_it) {
            Some(winner) if screen::spares_neighbours(shop, (family, &winner.change), orders)? => {
                neighbours.iter().for_each(|it| queues[*it].clear())
            }
            _ => queues[place].retain(|it| !it.change.is_for_file()),
        }
    }
    Ok(())
}

/// For each choice, why it must go.
fn objections(
    choices: &[Choice],
    run: &Run,
    all: &[Comparison],
    own: &CellId,
    cell: &CellId,
) -> Vec<Option<String>> {
    let of_itself = |(family, _): &Choice| {
        let timed = |it: &Order| timing(all, &it.benchmark, cell);
        let Some(ratio) = family.ratio(|it| timed(it)?.ratio()) else {
            return Some(
                family.orders.iter().find_map(|it| timed(it)?.reason()).unwrap_or("it was not timed".into()),
            );
        };
        let has = |verdict| family.orders.iter().filter_map(timed).any(|it| it.verdict() == verdict);
        match () {
            () if has(Verdict::Slower) || !has(Verdict::Faster) => {
                Some(format!("in the program it is not faster ({})", change(ratio)))
            }
            () if !family.is_proved() && !family.orders.iter().all(|it| screen::agrees(run, it, cell)) => {
                Some("the output cannot be shown to stay the same".into())
            }
            () => None,
        }
    };
    let mut objections = choices.iter().map(of_itself).collect_vec();
    for workload in choices.iter().flat_map(|it| it.0.workloads()).unique() {
        let here =
            (0..choices.len()).filter(|it| choices[*it].0.workloads().contains(workload)).collect_vec();
        let Some(harm) =
            harm(workload, run, all, own, cell).filter(|_| here.iter().all(|it| objections[*it].is_none()))
        else {
            continue;
        };
        // Which of them did it is not known. The least proved goes first, and else the least important.
        let suspect =
            here.into_iter().max_by_key(|it| (choices[*it].1.is_for_file(), !choices[*it].0.is_proved()));
        suspect.into_iter().for_each(|it| objections[it] = Some(harm.clone()));
    }
    objections
}

fn harm(workload: &str, run: &Run, all: &[Comparison], own: &CellId, cell: &CellId) -> Option<String> {
    let is_inside = |name: &String| match &run.benchmarks[name].part {
        Some(part) => part.program == workload,
        None => {
            name == workload
                || !run.benchmarks.contains_key(workload)
                    && !run.benchmarks[name].metrics.contains_key(&Metric::GpuTime)
        }
    };
    let in_verdict = |it: &Comparison| {
        let (name, is_total) = (&it.benchmark, it.metric == Some(Metric::GpuTime));
        let worse =
            || format!("{name} gets slower ({} {})", it.metric_name(), change(it.ratio().unwrap_or(1.0)));
        match it.verdict() {
            Verdict::Wrong => Some(format!("the output of {name} changes")),
            Verdict::Unmeasured if is_total || matches!(it.lack(), Some(Lack::Problem(..))) => it.reason(),
            // A gain may be too small a part of the total to show in it.
            Verdict::Same if is_total && it.low() < Some(1.0) => None,
            _ if is_total && it.ratio() >= Some(1.0) => Some(worse()),
            verdict => (verdict == Verdict::Slower || it.looks_much_worse()).then(worse),
        }
    };
    // A launch that bounds do not allow fails, and a program may not notice.
    let lost = run.benchmarks.iter().filter(|it| is_inside(it.0)).find_map(|(name, it)| {
        let calls = &it.part.as_ref().filter(|it| it.kind == PartKind::Kernel)?.calls;
        let usual = calls.iter().filter(|it| it.0.cell == *own).flat_map(|it| it.1).all_equal_value().ok()?;
        calls
            .get(&cell.itself())
            .is_none_or(|all| all.iter().all(|it| it < usual))
            .then(|| format!("{name} is launched less often"))
    });
    all.iter().filter(|it| is_inside(&it.benchmark) && !it.is_aside()).find_map(in_verdict).or(lost)
}
