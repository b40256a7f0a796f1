//! Ranks candidates: on replay, or for what cannot be replayed, in whole programs.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use judge::{Comparison, Verdict};
use model::cell::CellId;
use model::design::Design;
use model::metric::Metric;
use model::result::Run;

use super::candidates::Candidate;
use super::change::Change;
use super::family::Family;
use super::workshop::{Choice, Workshop};
use crate::measure::capture::{Code, Order};
use crate::measure::replay::Replay;
use crate::measure::replay::script::Data;
use crate::replay::{self, Proved};

const OWN: &str = "own";
const SCREENING_ROUNDS: u32 = 2;
/// What a candidate must seem to gain to be measured again.
const PROMISING: f64 = 0.985;
const FINALISTS: usize = 3;
const MOST_IN_PROGRAMS: usize = 8;
/// A change that is harder to live with must gain so much more.
const HANDICAP: f64 = 1.25;

#[derive(Clone)]
pub struct Winner {
    pub change: Change,
    pub ratio: f64,
}

/// By family: the places of some of its candidates.
type Entrants = Vec<Vec<usize>>;

fn id(place: usize) -> CellId {
    format!("candidate {}", place + 1).into()
}

/// The comparison that times the kernels of a benchmark.
pub fn timing<'a>(all: &'a [Comparison], benchmark: &str, cell: &CellId) -> Option<&'a Comparison> {
    let own = all.iter().filter(|it| it.benchmark == benchmark && it.cell == *cell);
    own.filter(|it| matches!(it.metric, Some(Metric::Device | Metric::RoundTrip)))
        .max_by_key(|it| it.metric == Some(Metric::Device))
}

fn ratio(comparison: Option<&Comparison>) -> Option<f64> {
    Some(comparison.filter(|it| it.verdict() != Verdict::Wrong)?.change.as_ref()?.ratio)
}

/// The best first, where a gain counts for less if it takes a whole file or a new release.
fn ranked<T>(all: impl Iterator<Item = (T, Winner)>) -> Vec<(T, Winner)> {
    let worth = |it: &Winner| {
        let is_awkward =
            it.change.is_for_file() || matches!(it.change, Change::Bounds { spills_to_shared: true, .. });
        (1.0 - it.ratio) / if is_awkward { HANDICAP } else { 1.0 }
    };
    all.filter(|it| it.1.ratio < PROMISING)
        .sorted_by(|a, b| worth(&b.1).total_cmp(&worth(&a.1)))
        .take(FINALISTS)
        .collect()
}

/// For each family, what made it faster with the same output.
pub fn winners(
    shop: &Workshop,
    families: &[Family],
    candidates: &[Vec<Candidate>],
) -> Result<Vec<Vec<Winner>>> {
    let best = |entrants: &Entrants, judge: &dyn Fn(&Family, &CellId) -> Option<f64>| {
        let of_family = |(family, candidates, entrants): (&Family, &Vec<Candidate>, &Vec<usize>)| {
            let winner = |place: &usize| {
                Some((
                    *place,
                    Winner { change: candidates[*place].change.clone(), ratio: judge(family, &id(*place))? },
                ))
            };
            ranked(entrants.iter().filter_map(winner))
        };
        itertools::izip!(families, candidates, entrants).map(of_family).collect_vec()
    };
    let all = |is_proved: bool| -> Entrants {
        let own = |(family, all): (&Family, &Vec<Candidate>)| {
            (0..all.len()).filter(|_| family.is_proved() == is_proved).collect()
        };
        families.iter().zip(candidates).map(own).collect()
    };

    let first = replayed(shop, families, candidates, &all(true), Some(SCREENING_ROUNDS))?;
    let finalists =
        best(&all(true), &|family, cell| family.ratio(|it| ratio(timing(&first, &label(family, it), cell))));
    let finalists: Entrants = finalists.iter().map(|all| all.iter().map(|it| it.0).collect()).collect();
    // The best of many is lucky, so only fresh rounds count.
    let fresh = replayed(shop, families, candidates, &finalists, None)?;
    let by_replay = best(&finalists, &|family, cell| {
        let timed = |it: &Order| timing(&fresh, &label(family, it), cell);
        let is_faster = family.orders.iter().filter_map(timed).any(|it| it.verdict() == Verdict::Faster);
        family.ratio(|it| ratio(timed(it))).filter(|_| is_faster)
    });

    let mut rest = all(false);
    for (places, candidates) in rest.iter_mut().zip(candidates) {
        places.retain(|it| *it < MOST_IN_PROGRAMS && !candidates[*it].change.is_for_file());
    }
    let (run, whole) = in_programs(shop, families, candidates, &rest)?;
    let by_program = best(&rest, &|family, cell| {
        let is_checked = family.orders.iter().all(|it| agrees(&run, it, cell));
        family.ratio(|it| ratio(timing(&whole, &it.benchmark, cell))).filter(|_| is_checked)
    });
    Ok(by_replay
        .into_iter()
        .zip(by_program)
        .map(|(one, other)| one.into_iter().chain(other).map(|it| it.1).collect())
        .collect())
}

/// Whether the output of the order's program or benchmark was compared in this cell, and is the same.
pub fn agrees(run: &Run, order: &Order, cell: &CellId) -> bool {
    let whole =
        run.benchmarks.get(if order.nanoseconds.is_some() { &order.workload } else { &order.benchmark });
    whole.is_some_and(|it| {
        it.outputs.iter().any(|it| it.cell == *cell && it.agreement == model::result::Agreement::Agrees)
    })
}

/// Namesakes in two files share their orders.
fn label(family: &Family, order: &Order) -> String {
    format!("{}/{}", order.label, family.pieces().join(","))
}

fn replayed(
    shop: &Workshop,
    families: &[Family],
    candidates: &[Vec<Candidate>],
    entrants: &Entrants,
    rounds: Option<u32>,
) -> Result<Vec<Comparison>> {
    let mut replays = Vec::new();
    for (family, candidates, entrants) in
        itertools::izip!(families, candidates, entrants).filter(|it| !it.2.is_empty())
    {
        for launch in family.launches.iter().flatten() {
            let mut codes = BTreeMap::from([(OWN.into(), launch.capture.code.clone())]);
            let is_captured = |it: &&(usize, machine_code::Entry)| {
                it.1.name == launch.order.kernel && it.1.digest == launch.capture.code.digest
            };
            let Some((piece, _)) = family.members.iter().find(is_captured) else { continue };
            for place in entrants {
                codes.insert(
                    id(*place),
                    Code::new(
                        &candidates[*place].cubins[piece],
                        &launch.order.kernel,
                        &launch.capture.shelf,
                    )?,
                );
            }
            replays
                .push(Replay { name: label(family, &launch.order), ..launch.replay(codes, Data::Checked) });
        }
    }
    compare(shop, replays, rounds)
}

fn compare(shop: &Workshop, replays: Vec<Replay>, rounds: Option<u32>) -> Result<Vec<Comparison>> {
    if replays.is_empty() {
        return Ok(Vec::new());
    }
    let cells = replays.iter().flat_map(|it| it.codes.keys()).map(|it| &**it);
    let design = Design::of_names([OWN].into_iter().chain(cells).unique());
    Ok(replay::experiment(shop.source, design, replays, rounds).judged(shop.gpu)?.1)
}

/// One program serves a candidate of every family.
fn in_programs(
    shop: &Workshop,
    families: &[Family],
    candidates: &[Vec<Candidate>],
    entrants: &Entrants,
) -> Result<(Run, Vec<Comparison>)> {
    let version = |place: &usize| {
        let entered = itertools::izip!(families, candidates, entrants).filter(|it| it.2.contains(place));
        let choices: Vec<Choice> = entered.map(|(family, all, _)| (family, &all[*place].change)).collect();
        Some((id(*place), shop.make(&choices, false).ok()?))
    };
    let versions = entrants.iter().flatten().unique().filter_map(version).collect_vec();
    if versions.is_empty() {
        return Ok(Default::default());
    }
    let workloads = families
        .iter()
        .zip(entrants)
        .filter(|it| !it.1.is_empty())
        .flat_map(|it| it.0.workloads())
        .collect_vec();
    let versions = versions.iter().map(|(id, it)| (id.clone(), it)).collect_vec();
    shop.experiment(&versions, &workloads, SCREENING_ROUNDS)?.judged(shop.gpu)
}

/// Whether a change to a family's whole files leaves the output of every other kernel in them as it is.
pub fn spares_neighbours(shop: &Workshop, choice @ (family, _): Choice, orders: &[Order]) -> Result<bool> {
    let mut changed = Vec::new();
    for place in family.pieces() {
        let piece = &shop.pieces[place];
        let Ok(cubin) = shop.assemble(piece, place, &[choice], None) else { return Ok(false) };
        let differs = |it: &&Order| {
            let [old, new] =
                [&piece.unit.cubin, &cubin].map(|own| own.entry(&it.kernel).map(|it| &it.digest));
            it.workload == piece.workload
                && old != new
                && family.orders.iter().all(|own| own.label != it.label)
        };
        changed.extend(orders.iter().filter(differs).map(|it| (it.clone(), cubin.clone())));
    }
    let orders = changed.iter().map(|it| it.0.clone()).unique_by(|it| it.label.clone()).collect_vec();
    if orders.is_empty() {
        return Ok(true);
    }
    let launches = replay::capture(shop.source, shop.cell, &orders, shop.gpu, shop.store.cache_dir())?.proved;
    let check = |(place, (order, cubin)): (usize, &(Order, _))| {
        let launch: &Proved = launches.get(&order.label)?.as_ref().ok()?;
        let codes = [
            (OWN.into(), launch.capture.code.clone()),
            (id(0), Code::new(cubin, &order.kernel, &launch.capture.shelf).ok()?),
        ];
        Some(Replay { name: place.to_string(), ..launch.replay(codes, Data::Checked) })
    };
    let Some(replays) = changed.iter().enumerate().map(check).collect() else { return Ok(false) };
    Ok(compare(shop, replays, Some(1))?.iter().all(|it| ratio(Some(it)).is_some()))
}
