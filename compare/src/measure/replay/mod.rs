//! Captured launches as a workload. In each round, one process loads every cell's version of a kernel afresh,
//! and they take turns on the same memory.

mod addresses;
mod process;
pub mod script;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use model::cell::{CellId, Participant};
use model::design::Design;
use model::metric::Metric;
use model::problem::Problem;
use model::quantity::count;
use model::result::{Benchmark, Block, Conditions, NANOSECONDS, Run};

use super::capture::{Capture, Code};
use super::round::{self, Runner, Site, Stop};
use super::wanted::Wanted;
use process::Seen;
use script::Data;

/// Of GPU time, for each version of a launch in a round.
const ALLOWANCE_NS: f64 = 3e6;
const TURNS: [u32; 2] = [2, 24];
/// The old addresses may happen to be taken in a new process.
const TRIES: u32 = 4;
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Replay {
    pub name: String,
    pub capture: Arc<Capture>,
    pub codes: BTreeMap<CellId, Code>,
    pub data: Data,
    /// Roughly, if it is known.
    pub each_ns: Option<f64>,
}

pub struct ReplayRunner<'a>(pub &'a [Replay]);

/// One launch's part of a round.
struct Job<'a> {
    replay: &'a Replay,
    members: Vec<Participant>,
}

impl Replay {
    /// With all that is known not to work.
    pub fn benchmark(&self, design: &Design) -> Benchmark {
        let Capture { shelf, blocks, .. } = &*self.capture;
        let others = blocks.iter().map(|it| &it.after).chain(self.codes.values().map(|it| &it.cubin));
        let damage = self.capture.files().chain(others).unique().find_map(|it| shelf.get(it).err());
        let problem = |cell: &CellId| match &damage {
            Some(damage) => Some(Problem::failed(damage)),
            None => (!self.codes.contains_key(cell)).then(|| Problem::Skipped("it lacks the kernel".into())),
        };
        let problems = design.cells.iter().filter_map(|it| Some((it.id.clone(), problem(&it.id)?)));
        Benchmark { problems: problems.collect(), ..Benchmark::default() }
    }

    fn turns(&self) -> u32 {
        self.each_ns.map_or(TURNS[0], |each| (ALLOWANCE_NS / each) as u32).clamp(TURNS[0], TURNS[1])
    }
}

impl Job<'_> {
    fn script(&self, round: u32) -> Result<String> {
        let Replay { capture, codes, data, .. } = self.replay;
        let codes = self.members.iter().map(|it| &codes[&it.cell]).enumerate();
        let codes = codes.map(|(id, code)| (id.to_string(), code.cubin.name.clone(), code)).collect_vec();
        let data = if *data == Data::Checked && round > 1 { Data::Captured } else { *data };
        script::launch(capture, &codes, data, "", self.replay.turns())
    }

    fn patience(&self, site: &Site) -> Duration {
        let Some(each_ns) = self.replay.each_ns else { return site.bundle.manifest.timeout.0 };
        let bytes: u64 = self.replay.capture.files().map(|it| it.bytes).sum();
        let launches = f64::from(self.replay.turns() + 1) * self.members.len() as f64;
        LEAST_PATIENCE
            + Duration::from_nanos(30 * bytes + (launches * (10.0 * each_ns + bytes as f64 / 50.0)) as u64)
    }

    fn record(&self, seen: &Seen, round: u32, record: &mut Benchmark) {
        for (id, member) in self.members.iter().enumerate() {
            if let Some(bytes @ 1..) = seen.differing_bytes.get(&id) {
                let reason = format!("its output differs in {}", count(*bytes as usize, "byte"));
                record.problems.insert(member.cell.clone(), Problem::Wrong { reason, log: String::new() });
            }
        }
        let times = seen.times.iter().filter_map(|(id, times)| Some((self.members.get(*id)?, times.clone())));
        record.series(Metric::Device, NANOSECONDS).add(Block::of(round, times));
    }

    /// Takes out the culprit, or with none, all. Returns whether any are left to compare.
    fn lose(&mut self, culprit: Option<usize>, fault: &str, record: &mut Benchmark) -> bool {
        let lost = culprit.and_then(|id| self.members.get(id)).map(|it| it.cell.clone());
        let is_lost = |it: &mut Participant| lost.as_ref().is_none_or(|cell| *cell == it.cell);
        record
            .problems
            .extend(self.members.extract_if(.., is_lost).map(|it| (it.cell, Problem::failed(fault))));
        !self.members.is_empty()
    }
}

impl<'a> Runner for ReplayRunner<'a> {
    fn hold(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(), Stop> {
        let (design, round) = (&site.bundle.manifest.design, run.rounds + 1);
        let job = |replay: &'a Replay| {
            let name = &replay.name;
            let works = |cell: &model::cell::Cell| !run.benchmarks[name].problems.contains_key(&cell.id);
            let cells = wanted.get(name)?.pairs.iter().flatten().unique().filter_map(|id| design.cell(id));
            let members =
                round::participants(design, round::anchor(design, works)?, cells.filter(|it| works(it)));
            Some(Job { replay, members: members.into_iter().map(|it| it.0).collect() })
        };
        let (mut jobs, mut false_starts): (VecDeque<Job>, _) = (self.0.iter().filter_map(job).collect(), 0);
        while let Some(first) = jobs.front() {
            // One launch whose addresses are never to be had must not hold up the others.
            let batch = jobs.iter().take(if false_starts < TRIES / 2 { usize::MAX } else { 1 }).collect_vec();
            let opening = script::opening(batch.iter().map(|it| &*it.replay.capture));
            let script =
                batch.iter().map(|it| it.script(round)).process_results(|mut it| opening + &it.join(""))?;
            let patience = batch.iter().map(|it| it.patience(site)).collect_vec();
            let mut outcome = process::run(site, &first.replay.capture.shelf, &script, &patience)?;
            site.monitor.observe(seen);

            let is_false_start = outcome.launches.is_empty();
            false_starts = if is_false_start { false_starts + 1 } else { 0 };
            outcome.launches.truncate(outcome.launches.len().saturating_sub(outcome.fault.is_some().into()));
            for (seen, job) in outcome.launches.iter().zip(std::iter::from_fn(|| jobs.pop_front())) {
                job.record(seen, round, &mut run.benchmarks[&job.replay.name]);
            }
            let fault = outcome.fault.or(is_false_start.then(|| "the replayer did nothing".into()));
            if let (Some(fault), Some(job)) = (fault, jobs.front_mut())
                && (!is_false_start || false_starts > TRIES)
                && !job.lose(outcome.culprit, &fault, &mut run.benchmarks[&job.replay.name])
            {
                jobs.pop_front();
                false_starts = false_starts.min(TRIES / 2);
            }
        }
        Ok(())
    }
}
