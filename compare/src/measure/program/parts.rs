//! Records what lies within a program as benchmarks of their own: its kernels, copies and calls,
//! and the benchmarks of a suite.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;

use super::process::Finished;
use super::{Round, Trace};
use crate::code::names;
use crate::problem::Problem;
use crate::result::{Benchmark, Block, NANOSECONDS, Part, PartKind, Run};

/// Finds each part's benchmark, and makes it on first sight.
struct Directory<'a> {
    run: &'a mut Run,
    program: &'a str,
    places: HashMap<(PartKind, String), usize>,
    /// Short names that several kernels have.
    shared: HashSet<String>,
}

impl<'a> Directory<'a> {
    fn new(run: &'a mut Run, program: &'a str) -> Self {
        let parts =
            run.benchmarks.values().enumerate().filter_map(|(place, it)| Some((it.part.as_ref()?, place)));
        let places = parts
            .filter(|(part, _)| part.program == program)
            .map(|(part, place)| ((part.kind, part.name.clone()), place));
        Self { places: places.collect(), shared: HashSet::new(), run, program }
    }

    fn benchmark(&mut self, kind: PartKind, name: &str) -> &mut Benchmark {
        let place = *self.places.entry((kind, name.into())).or_insert_with(|| {
            let label = match kind {
                PartKind::Kernel if self.shared.contains(&names::short(name)) => names::longer(name),
                PartKind::Kernel => names::short(name),
                PartKind::Copy => format!("copy/{name}"),
                PartKind::Call => format!("api/{name}"),
                PartKind::Reported => name.into(),
            };
            let first = format!("{}/{label}", self.program);
            let mut labels =
                [first.clone()].into_iter().chain((2..).map(|number| format!("{first} #{number}")));
            let label = labels.find(|label| !self.run.benchmarks.contains_key(label)).unwrap_or_default();
            let part =
                Part { program: self.program.into(), kind, name: name.into(), calls: Default::default() };
            // A call's time is mostly that of the kernels it waits for, and a copy's rests on the host.
            let informs = matches!(kind, PartKind::Copy | PartKind::Call);
            self.run
                .benchmarks
                .insert_full(label, Benchmark { part: Some(part), informs, ..Benchmark::default() })
                .0
        });
        &mut self.run.benchmarks[place]
    }
}

/// Times are per launch or call, which holds even where a program decides how many to make.
pub fn add_traces(run: &mut Run, program: &str, traces: &Round<Trace>) {
    let (round, mut directory) = (run.rounds + 1, Directory::new(run, program));
    let keys = traces.values().flat_map(|trace| trace.totals.keys()).sorted().dedup().collect_vec();
    directory.shared = keys.iter().map(|(_, name)| names::short(name)).duplicates().collect();
    for key @ (kind, name) in keys {
        let totals =
            traces.iter().filter_map(|(seat, trace)| Some((seat, trace.totals.get(key)?))).collect_vec();
        let benchmark = directory.benchmark(*kind, name);
        let each =
            totals.iter().map(|(seat, total)| (*seat, vec![total.nanoseconds as f64 / total.count as f64]));
        let metric = if *kind == PartKind::Call { "round_trip" } else { "device" };
        benchmark.series(metric, NANOSECONDS).add(Block::of(round, each));
        for (seat, total) in totals {
            benchmark
                .launches
                .extend(total.launch.clone().filter(|launch| !benchmark.launches.contains(launch)));
            benchmark
                .part
                .iter_mut()
                .for_each(|part| part.calls.entry(seat.clone()).or_default().push(total.count));
        }
    }
}

pub fn add_results(run: &mut Run, program: &str, finished: &Round<Finished>) {
    let (round, mut directory) = (run.rounds + 1, Directory::new(run, program));
    let mut values: IndexMap<(&str, &str), Vec<_>> = IndexMap::new();
    for (seat, done) in finished {
        for (name, outcome) in done.results.iter().flat_map(|results| &results.benchmarks) {
            match outcome {
                Ok(metrics) => metrics.iter().for_each(|(metric, time)| {
                    values.entry((name, metric)).or_default().push((seat, vec![time.ns]))
                }),
                Err(problem) => drop(
                    directory
                        .benchmark(PartKind::Reported, name)
                        .problems
                        .insert(seat.clone(), Problem::clone(problem)),
                ),
            }
        }
    }
    for ((name, metric), values) in values {
        directory
            .benchmark(PartKind::Reported, name)
            .series(metric, NANOSECONDS)
            .add(Block::of(round, values));
    }
}
