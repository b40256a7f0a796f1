//! One benchmark of one run, with its samples reduced to rounds so that its cells can be compared.

mod compare;
mod metric;
mod overrule;

use std::collections::HashMap;

use model::cell::{CellId, Participant};
use model::design::{Design, Pair};
use model::metric::Metric;
use model::result::{Benchmark, Run};

use crate::evidence::{self, Evidence};
use crate::noise::{Noise, Peers};
use crate::threshold;
pub(crate) use metric::ObservedMetric;

/// With more rounds than this, every benchmark knows its own noise.
const FEW_ROUNDS: u32 = 3;

/// One benchmark of one run, with its samples reduced to rounds.
pub(crate) struct Observed<'a> {
    pub design: &'a Design,
    pub run: &'a Run,
    /// The label of the run's GPU.
    pub gpu: Option<String>,
    pub name: &'a str,
    pub benchmark: &'a Benchmark,
    /// The metrics that are judged: all that have samples, unless the design has a focus.
    pub metrics: Vec<ObservedMetric<'a>>,
}

/// What the statistical test needs in order to compare two participants on one metric.
struct TestInput {
    evidence: Evidence,
    threshold: f64,
}

/// A cell that also ran against itself, to show what noise alone looks like.
struct Control<'a> {
    cell: &'a CellId,
    input: TestInput,
}

/// The noise that a run's benchmarks show together, for each kind of metric.
pub(crate) type PeerNoise<'a> = HashMap<&'a Metric, Noise>;

/// Pools the noise of a run's benchmarks, for comparisons that have too few rounds to measure their
/// own. Benchmarks that only inform, and minor parts of programs, are left out of the pool.
pub(crate) fn peer_noise<'a>(benchmarks: &[Observed<'a>], pairs: &[Pair]) -> PeerNoise<'a> {
    let mut peers_by_kind: HashMap<&Metric, Peers> = HashMap::new();
    for observed in benchmarks {
        // With more rounds, every benchmark knows its own noise and none needs the pool.
        if observed.run.rounds > FEW_ROUNDS || observed.benchmark.informs {
            continue;
        }
        for metric in &observed.metrics {
            let peers = peers_by_kind.entry(metric.noise_kind()).or_default();
            observed.add_to_peers(metric, pairs, peers);
        }
    }
    peers_by_kind
        .into_iter()
        .map(|(kind, peers)| (kind, peers.into_noise()))
        .collect()
}

impl<'a> Observed<'a> {
    /// Prepares each benchmark of `run` for its verdicts, by reducing its samples to one value for
    /// each cell and round. `gpu` is the label of the run's GPU.
    pub fn all(design: &'a Design, run: &'a Run, gpu: Option<&str>) -> Vec<Self> {
        let mut all = Vec::new();
        for (name, benchmark) in &run.benchmarks {
            let mut metrics = Vec::new();
            for metric in benchmark.metrics.keys() {
                // A bisection may ask for only one metric to be judged.
                if design.focus.as_ref().is_none_or(|focus| focus == metric) {
                    metrics.push(ObservedMetric::new(design, name, benchmark, metric));
                }
            }
            all.push(Self {
                design,
                run,
                gpu: gpu.map(String::from),
                name,
                benchmark,
                metrics,
            });
        }
        all
    }

    /// How many of the benchmark's comparisons have samples on both sides, and so could raise a
    /// false alarm. The run's error rate is split over all such tests.
    pub fn count_tests(&self, pairs: &[Pair]) -> usize {
        let mut tests = 0;
        for metric in &self.metrics {
            for pair in pairs {
                if metric.has_samples(pair.cell) && metric.has_samples(pair.baseline) {
                    tests += 1;
                }
            }
        }
        tests
    }

    /// Adds this benchmark's comparisons on `metric` to `peers`, the pool from which those with too
    /// few rounds borrow an estimate of noise. If there are any, it adds the baseline's run against
    /// itself too.
    fn add_to_peers(&self, metric: &ObservedMetric<'a>, pairs: &[Pair], peers: &mut Peers) {
        let mut has_comparison = false;
        for pair in pairs.iter().filter(|pair| !self.is_minor(pair)) {
            if let Some(input) = self.test_input(metric, &pair.cell.itself(), pair.baseline) {
                peers.add_comparison(&input.evidence.typical);
                has_comparison = true;
            }
        }
        if has_comparison && let Some(control) = self.control(metric) {
            peers.add_control(&control.input.evidence);
        }
    }

    /// Whether the benchmark is a kernel or other part of a program that takes next to none of the
    /// program's time in either cell of the pair, and so is kept out of the gate. A cell that does
    /// not run the part at all is not counted.
    fn is_minor(&self, pair: &Pair) -> bool {
        let Some(part) = &self.benchmark.part else {
            return false;
        };
        let cells = [pair.cell, pair.baseline];
        let is_minor_in = |cell: &CellId| part.minor_in.contains(cell);
        cells.into_iter().any(is_minor_in)
            && cells
                .into_iter()
                .all(|cell| is_minor_in(cell) || !self.has_samples(cell))
    }

    /// Whether any of the benchmark's metrics has samples from `cell`.
    fn has_samples(&self, cell: &CellId) -> bool {
        self.metrics.iter().any(|metric| metric.has_samples(cell))
    }

    /// What the statistical test needs in order to judge `participant`, a cell or a second run of
    /// the baseline, against `baseline`: one number for each round, and the smallest change that
    /// matters. It is `None` unless both have samples.
    fn test_input(
        &self,
        metric: &ObservedMetric,
        participant: &Participant,
        baseline: &CellId,
    ) -> Option<TestInput> {
        let evidence = evidence::gather(
            &metric.blocks,
            &metric.levels,
            participant,
            &baseline.itself(),
        )?;
        let baseline_value = metric.value(baseline)?;
        let threshold = threshold::of(
            self.design,
            self.name,
            self.benchmark,
            metric.name,
            baseline_value,
        );
        Some(TestInput {
            evidence,
            threshold,
        })
    }

    /// The control of a metric: a cell that was timed against a second run of itself, to show what
    /// noise alone looks like. If several were, it is the one with the most rounds.
    fn control(&self, metric: &ObservedMetric<'a>) -> Option<Control<'a>> {
        let mut controls = Vec::new();
        for &participant in metric.levels.keys() {
            if participant.is_control
                && let Some(input) = self.test_input(metric, participant, &participant.cell)
            {
                controls.push(Control {
                    cell: &participant.cell,
                    input,
                });
            }
        }
        controls
            .into_iter()
            .max_by_key(|control| control.input.evidence.typical.count())
    }
}
