//! Benchmarks that share their worker processes, and their part of a round.

mod timing;

use std::collections::HashMap;

use cuda_shim::Metric;
use itertools::Itertools;
use judge::next_round::Wanted;
use model::bundle::{Library, Process};
use model::cell::CellId;
use model::design::Design;
use model::probes;
use model::result::{BYTES, Benchmark, Block, Conditions, NANOSECONDS, Run};

use super::contention::Contention;
use super::groups;
use super::isolation::Isolation;
use super::outputs::{OutputStore, Snapshot};
use super::pace::{Allowance, Pace};
use super::workers::Measurement;
use crate::lineup::{self, Entrant};
use crate::round::{ByParticipant, Stop};
use crate::site::Site;

/// Benchmarks that run one after another in the same worker processes.
pub struct Suite<'a> {
    /// The benchmark that is timed once, as each process starts.
    first_use: Option<FirstUse<'a>>,
    /// The library of the repeated benchmarks.
    library: &'a Library,
    /// The names of the benchmarks that are timed in many turns.
    repeated: Vec<&'a str>,
    /// The pace of each repeated benchmark that has been tried out.
    paces: HashMap<&'a str, Pace>,
    /// The cheapest way to run the participants that has not failed.
    isolation: Isolation,
    store: OutputStore,
    contention: Contention,
}

/// A benchmark that times what happens only once in a process.
#[derive(Clone, Copy)]
struct FirstUse<'a> {
    library: &'a Library,
    name: &'a str,
}

/// The participants that run together in one round, and what they are to time.
struct Group<'a> {
    site: &'a Site<'a>,
    entrants: &'a [Entrant<'a>],
    wanted: &'a Wanted<'a>,
    allowance: &'a Allowance<'a>,
}

/// What a group gave in one round.
struct GroupResult<'a> {
    /// What each participant gave, by the benchmark's name.
    measurements: HashMap<&'a str, Vec<Measurement>>,
    /// How the participants were put into processes.
    isolation: Isolation,
}

impl<'a> Suite<'a> {
    /// Divides the benchmarks of these libraries into suites. In each library, all that can share a
    /// process make one suite, and each of the others makes its own. Sharing saves starting a
    /// process and a CUDA context for every benchmark.
    pub fn all(libraries: &'a [Library]) -> Vec<Self> {
        let mut suites = Vec::new();
        for library in libraries {
            let mut sharing = Vec::new();
            for (name, process) in &library.benchmarks {
                match process {
                    Process::Shared => sharing.push(name.as_str()),
                    Process::Own => suites.push(Self::new(library, vec![name], Isolation::Apart)),
                    // This one times what happens only once in a process, so it needs a fresh one.
                    Process::FirstUse => suites.push(Self {
                        first_use: Some(FirstUse { library, name }),
                        ..Self::new(library, Vec::new(), Isolation::Apart)
                    }),
                }
            }
            if !sharing.is_empty() {
                suites.push(Self::new(library, sharing, Isolation::SharedOnTrial));
            }
        }
        // The built-in probe of a first launch is an exception, and can join the other probes.
        merge_first_launch(&mut suites);
        suites
    }

    /// A suite of `repeated` benchmarks: those that are timed many times in one process, unlike a
    /// first use. `isolation` is the way of putting cells into processes that is tried first.
    fn new(library: &'a Library, repeated: Vec<&'a str>, isolation: Isolation) -> Self {
        Self {
            first_use: None,
            library,
            repeated,
            paces: HashMap::new(),
            isolation,
            store: OutputStore::default(),
            contention: Contention::default(),
        }
    }

    /// The suite's first-use benchmark, if it has one and that is wanted.
    fn wanted_first_use(&self, wanted: &Wanted) -> Option<FirstUse<'a>> {
        self.first_use
            .filter(|first_use| wanted.contains_key(first_use.name))
    }

    /// The names of the suite's benchmarks that the next round still has to time, apart from one
    /// that times a first use in a process and so cannot be repeated.
    pub fn wanted_repeated(&self, wanted: &Wanted) -> Vec<&'a str> {
        self.repeated
            .iter()
            .copied()
            .filter(|name| wanted.contains_key(*name))
            .collect()
    }

    /// Times the suite's wanted benchmarks in the cells that work, and adds the round to `run`. If
    /// there are more cells than the GPU can hold, they run in groups.
    pub fn run_round(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        allowance: &Allowance,
        run: &mut Run,
        conditions: &mut Conditions,
    ) -> Result<(), Stop> {
        let design = site.experiment.design();
        let mut names = self.wanted_repeated(wanted);
        if let Some(first_use) = self.wanted_first_use(wanted) {
            names.push(first_use.name);
        }
        let Some(lineups) = lineups(design, &names, wanted, run) else {
            return Ok(());
        };
        // The store keeps the benchmarks' outputs, so that they can be compared between cells.
        self.store.open_in(site.scratch)?;
        // Cells that have to run in groups get a process each from now on.
        if lineups.len() > 1 {
            self.stop_sharing();
        }
        for entrants in &lineups {
            let group = Group {
                site,
                entrants,
                wanted,
                allowance,
            };
            let result = self.run_group(&group, run, conditions)?;
            self.record(&result, design, run)?;
        }
        Ok(())
    }

    /// Adds to `run` what one group of cells gave in this round: its times, the version of the CUDA
    /// runtime that each loaded, and whether their outputs agree.
    fn record(&mut self, result: &GroupResult, design: &Design, run: &mut Run) -> Result<(), Stop> {
        for (&name, measurements) in &result.measurements {
            for measurement in measurements {
                if let Some(runtime) = measurement.runtime {
                    let participant = measurement.participant.clone();
                    run.runtimes.insert(participant, runtime.to_string());
                }
            }
            let benchmark = &mut run.benchmarks[name];
            add_blocks(benchmark, run.rounds + 1, result.isolation, measurements);
            self.store
                .compare(name, &snapshots_of(measurements), design, benchmark)?;
        }
        // Saved outputs that the next round does not need are deleted, since they are large.
        Ok(self.store.tidy()?)
    }

    /// From now on, gives each participant a process of its own.
    fn stop_sharing(&mut self) {
        if self.isolation.is_shared() {
            self.isolation = Isolation::Apart;
        }
    }
}

/// Moves the built-in probe that times a process's first launch into the suite of the other
/// built-in probes, so that it needs no processes of its own. That is safe since it leaves nothing
/// but a context, which the others can use. A user's benchmark of a first use may leave anything.
fn merge_first_launch(suites: &mut Vec<Suite>) {
    let Some(source) = suites.iter().position(|suite| {
        matches!(suite.first_use, Some(first_use) if first_use.name == probes::FIRST_LAUNCH)
    }) else {
        return;
    };
    let cells = &suites[source].library.paths;
    let target = suites.iter().position(|suite| {
        // Both must have the same cells, so that one control serves both.
        suite.library.name == probes::MAIN_LIBRARY
            && suite.isolation.is_shared()
            && suite.library.paths.keys().eq(cells.keys())
    });
    if let Some(target) = target {
        suites[target].first_use = suites[source].first_use;
        suites.remove(source);
    }
}

/// Lists who runs in this round: the cells that the benchmarks with these `names` still have to
/// compare, in shuffled groups that the GPU can hold at once. In each group one cell runs twice, to
/// show the noise. Returns `None` if no cell works in any of the benchmarks.
fn lineups<'d>(
    design: &'d Design,
    names: &[&str],
    wanted: &Wanted,
    run: &Run,
) -> Option<Vec<Vec<Entrant<'d>>>> {
    let works = |cell: &CellId| works_in_any(cell, names, run);
    let anchor = lineup::anchor(design, works)?;
    let pairs = names
        .iter()
        .flat_map(|name| &wanted[*name].pairs)
        .copied()
        .unique()
        .filter(|[cell, baseline]| works(cell) && works(baseline));
    let mut lineups = Vec::new();
    for group in groups::split(&anchor.id, pairs) {
        let cells = group.into_iter().filter_map(|id| design.cell(id));
        lineups.push(lineup::shuffled(design, anchor, cells));
    }
    Some(lineups)
}

/// Whether a cell is free of problems in at least one of the benchmarks with these `names`.
fn works_in_any(cell: &CellId, names: &[&str], run: &Run) -> bool {
    names
        .iter()
        .any(|name| !run.benchmarks[*name].problems.contains_key(cell))
}

/// The digests of each participant's outputs.
fn snapshots_of(measurements: &[Measurement]) -> ByParticipant<Snapshot> {
    measurements
        .iter()
        .map(|measured| (measured.participant.clone(), measured.snapshot.clone()))
        .collect()
}

/// Adds one round's samples to a benchmark, as a block for each metric that was timed. A block
/// holds all participants' samples side by side, so that the judge can pair them. It says whether
/// they shared a process, since such rounds are checked against the others.
fn add_blocks(
    benchmark: &mut Benchmark,
    round: u32,
    isolation: Isolation,
    measurements: &[Measurement],
) {
    for metric in Metric::ALL {
        let turns = measurements
            .iter()
            .map(|measured| (&measured.participant, values_of(metric, measured)));
        let block = Block {
            in_one_process: isolation.is_shared(),
            ..Block::of(round, turns)
        };
        if block.turns.is_empty() {
            continue;
        }
        let unit = match metric {
            Metric::Memory => BYTES,
            _ => NANOSECONDS,
        };
        benchmark.series(metric.name().into(), unit).add(block);
    }
}

/// A participant's value of `metric` in each turn. It is NaN where the turn was lost or did not
/// time the metric, so that the turns of all participants still line up.
fn values_of(metric: Metric, measurement: &Measurement) -> Vec<f64> {
    let mut values = Vec::new();
    for sample in &measurement.samples {
        let value = sample.as_ref().and_then(|sample| sample.get(&metric));
        values.push(value.copied().unwrap_or(f64::NAN));
    }
    values
}
