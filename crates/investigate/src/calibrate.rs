//! Measures the tool itself: whole comparisons, again and again, whose true answers are known.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use build::matrix::{Kernels, Matrix};
use build::plan::{self, Plan, Request};
use host::bundle::Bundle;
use itertools::Itertools;
use judge::{Comparison, USUAL_NOISE, Verdict};
use measure::{Experiment, Overrides};
use model::axis::DEFAULT;
use model::cell::Cell;
use model::cuda::Gpu;
use model::files;
use model::metric::Metric;
use model::quantity::Percent;
use serde::Serialize;
use statrs::statistics::{Data, Median};
use toolkits::Store;

const SOURCE: &str = include_str!("../planted.cu");
const HEADER: &str = include_str!("../planted.cuh");
/// How many digits of the sources' digest name their folder in the cache.
const DIGEST_DIGITS: usize = 12;
/// How far an estimate may be from the planted change and still be right.
pub const SIZE_TOLERANCE: f64 = 0.015;
/// For a small planted change, the tolerance is only this share of the change.
const SIZE_SHARE: f64 = 0.75;

/// A cell to compare with the plain one, and the true answer of that comparison.
pub struct Scenario {
    pub title: &'static str,
    /// The name of the cell's flag set.
    flag_set: &'static str,
    flags: &'static str,
    /// The slowdown that the flags cause. With none, the two cells are equally fast.
    planted: Option<Slowdown>,
    /// The threshold that it is judged by, where that is not the usual one.
    threshold: Option<Threshold>,
}

struct Slowdown {
    metric: Metric,
    /// How much slower the metric is, as a fraction.
    size: f64,
}

struct Threshold {
    metric: Metric,
    relative: Percent,
}

/// Every scenario that is calibrated. The first compares identical cells.
pub const SCENARIOS: [Scenario; 6] = [
    Scenario {
        title: "identical cells",
        flag_set: "copy",
        flags: "",
        planted: None,
        threshold: None,
    },
    Scenario {
        title: "+5% enqueue",
        flag_set: "host",
        flags: "-DHOST_DELAY_PERCENT=5",
        planted: Some(Slowdown {
            metric: Metric::Enqueue,
            size: 0.05,
        }),
        threshold: None,
    },
    Scenario {
        title: "+2% device, at a 1% threshold",
        flag_set: "kernel",
        flags: "-DLONGER_KERNEL_PERCENT=2",
        planted: Some(Slowdown {
            metric: Metric::Device,
            size: 0.02,
        }),
        threshold: Some(Threshold {
            metric: Metric::Device,
            relative: Percent(0.01),
        }),
    },
    Scenario {
        title: "the same code elsewhere, at 0.5%",
        flag_set: "moved",
        flags: "-DMOVED",
        planted: None,
        threshold: Some(Threshold {
            metric: Metric::Device,
            relative: Percent(0.005),
        }),
    },
    Scenario {
        title: "+3% enqueue, at 1.5%",
        flag_set: "fine-host",
        flags: "-DHOST_DELAY_PERCENT=3",
        planted: Some(Slowdown {
            metric: Metric::Enqueue,
            size: 0.03,
        }),
        threshold: Some(Threshold {
            metric: Metric::Enqueue,
            relative: Percent(0.015),
        }),
    },
    Scenario {
        title: "+0.5% device, at 0.25%",
        flag_set: "fine-kernel",
        flags: "-DLONGER_KERNEL_PERCENT=0.5",
        planted: Some(Slowdown {
            metric: Metric::Device,
            size: 0.005,
        }),
        threshold: Some(Threshold {
            metric: Metric::Device,
            relative: Percent(0.0025),
        }),
    },
];

/// One whole run of a scenario.
pub struct Attempt {
    comparisons: Vec<Comparison>,
    seconds: f64,
    rounds: u32,
}

/// How the runs of one scenario went. Every count is of runs.
#[derive(Debug, PartialEq, Serialize)]
pub struct Tally {
    /// The scenario's title.
    pub trial: &'static str,
    pub runs: usize,
    /// The runs in which something that is the same was called slower, faster or wrong.
    pub false_alarms: usize,
    /// The runs that found the planted slowdown. It is null where nothing was planted.
    pub found: Option<usize>,
    /// The runs that also estimated its size within the tolerance.
    pub right_size: Option<usize>,
    /// The runs that left something undecided or unmeasured.
    pub undecided: usize,
    /// The runs in which every verdict was given, and was the true one.
    pub all_right: usize,
    pub mean_seconds: f64,
    pub median_seconds: f64,
    pub median_rounds: f64,
}

/// Plans the build that `calibrate` measures: a benchmark in a plain cell, and again in a cell for
/// each scenario, whose flags plant a known slowdown or none. Of `base`, only the first toolkit,
/// the architectures and the host compiler are kept.
pub fn plan(base: Matrix, store: &Store, gpus: &[Gpu]) -> Result<Plan> {
    let kernels = Kernels {
        sources: vec![write_sources(store)?],
        ..Kernels::default()
    };
    let matrix = Matrix {
        kernels: vec![kernels],
        toolkits: base.toolkits,
        custom: base.custom,
        arch: base.arch,
        host_compiler: base.host_compiler,
        folder: base.folder,
        ..Matrix::default()
    };
    let mut request = Request::of(&matrix);
    request.toolkits.truncate(1);
    for scenario in &SCENARIOS {
        let flags = scenario.flags.split_whitespace().map(String::from);
        request
            .flag_sets
            .push((scenario.flag_set.into(), flags.collect()));
    }
    plan::plan(&request, store, gpus)
}

/// Writes the calibration benchmark's source and header to the cache, and returns the source's
/// path. They are embedded in the executable, and nvcc needs them as files.
fn write_sources(store: &Store) -> Result<PathBuf> {
    let folder = store
        .cache_dir()
        .join("builds/sources")
        .join(&files::digest([SOURCE, HEADER])[..DIGEST_DIGITS]);
    for (name, text) in [("planted.cuh", HEADER), ("planted.cu", SOURCE)] {
        files::write_whole(&folder.join(name), |file| {
            Ok(file.write_all(text.as_bytes())?)
        })?;
    }
    Ok(folder.join("planted.cu"))
}

impl Scenario {
    /// Whether the bundle can run this calibration test: it has exactly one plain cell, followed by
    /// one cell with this test's flags.
    pub fn is_in(&self, bundle: &Bundle) -> bool {
        let cells = bundle.manifest.design.cells.iter();
        cells
            .filter(|cell| self.compares(cell))
            .map(Cell::flag_set)
            .eq([DEFAULT, self.flag_set])
    }

    /// Whether a cell is one of the two that the scenario compares: the plain one, or its own.
    fn compares(&self, cell: &Cell) -> bool {
        [DEFAULT, self.flag_set].contains(&cell.flag_set())
    }

    /// Measures and judges this comparison with a known answer once, as `run` would, so that
    /// `calibrate` can count how often the verdict is right. It returns `None` if the run was
    /// interrupted.
    pub fn attempt(
        &self,
        bundle: &Bundle,
        overrides: &Overrides,
        gpu: &Gpu,
    ) -> Result<Option<Attempt>> {
        let mut overrides = overrides.clone();
        if let Some(threshold) = &self.threshold {
            let setting = (threshold.metric.clone().into(), threshold.relative);
            overrides.thresholds.relative.push(setting);
        }
        let experiment = Experiment::of(bundle.clone())
            .with_overrides(&overrides)?
            .with_only_cells(|cell| self.compares(cell));

        let Some(record) = experiment.measure(std::slice::from_ref(gpu))? else {
            return Ok(None);
        };
        let seconds = record.runs[0].seconds;
        let rounds = record.runs[0].rounds;
        let judgement = judge::judge(&[record], USUAL_NOISE);
        if let Some(found) = judgement.problems.first() {
            bail!("{}; `doctor` checks this machine", found.problem.reason());
        }
        Ok(Some(Attempt {
            comparisons: judgement.comparisons,
            seconds,
            rounds,
        }))
    }

    /// Counts how often the runs of this comparison with a known answer were right, wrong and
    /// undecided, for its row in `calibrate`'s report.
    pub fn tally(&self, attempts: &[Attempt]) -> Tally {
        let runs = attempts.len();
        let mistaken = count_runs(attempts, |comparison| {
            comparison.verdict() != self.true_verdict(comparison)
        });
        let seconds = attempts.iter().map(|attempt| attempt.seconds).collect_vec();
        let rounds = attempts
            .iter()
            .map(|attempt| f64::from(attempt.rounds))
            .collect_vec();
        let mut tally = Tally {
            trial: self.title,
            runs,
            false_alarms: count_runs(attempts, |comparison| self.is_false_alarm(comparison)),
            found: None,
            right_size: None,
            undecided: count_runs(attempts, |comparison| {
                matches!(
                    comparison.verdict(),
                    Verdict::Undecided | Verdict::Unmeasured
                )
            }),
            all_right: runs - mistaken,
            mean_seconds: seconds.iter().sum::<f64>() / runs as f64,
            median_seconds: Data::new(seconds).median(),
            median_rounds: Data::new(rounds).median(),
        };
        if let Some(planted) = &self.planted {
            tally.found = Some(count_runs(attempts, |comparison| {
                planted.is_found_by(comparison)
            }));
            tally.right_size = Some(count_runs(attempts, |comparison| {
                planted.is_found_by(comparison) && planted.is_sized_right_by(comparison)
            }));
        }
        tally
    }

    /// The verdict that a calibration run should give: slower in the metric that was slowed on
    /// purpose, and else the same.
    fn true_verdict(&self, comparison: &Comparison) -> Verdict {
        match &self.planted {
            Some(planted) if planted.affects(comparison) => Verdict::Slower,
            _ => Verdict::Same,
        }
    }

    /// Whether a comparison reports a change other than the planted slowdown.
    fn is_false_alarm(&self, comparison: &Comparison) -> bool {
        let verdict = comparison.verdict();
        matches!(verdict, Verdict::Wrong | Verdict::Slower | Verdict::Faster)
            && verdict != self.true_verdict(comparison)
    }
}

impl Slowdown {
    /// Whether the comparison is of the metric that was made slower.
    fn affects(&self, comparison: &Comparison) -> bool {
        comparison.metric.as_ref() == Some(&self.metric)
    }

    /// Whether the comparison reports this slowdown, at whatever size.
    fn is_found_by(&self, comparison: &Comparison) -> bool {
        comparison.verdict() == Verdict::Slower && self.affects(comparison)
    }

    /// Whether the comparison's estimate is within the tolerance of this slowdown's true size.
    fn is_sized_right_by(&self, comparison: &Comparison) -> bool {
        let tolerance = SIZE_TOLERANCE.min(SIZE_SHARE * self.size);
        comparison
            .ratio()
            .is_some_and(|ratio| (ratio - 1.0 - self.size).abs() <= tolerance)
    }
}

/// The number of runs in which `condition` holds for at least one comparison.
fn count_runs(attempts: &[Attempt], condition: impl Fn(&Comparison) -> bool) -> usize {
    attempts
        .iter()
        .filter(|attempt| attempt.comparisons.iter().any(&condition))
        .count()
}

/// The name of each metric, with the smallest change in it that a full run could show. `calibrate`
/// reports these, to say what this machine can resolve. The noise is taken from `attempts`, which
/// must be runs of identical cells.
pub fn smallest_changes(attempts: &[Attempt]) -> Vec<(String, f64)> {
    let mut logs_by_metric: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for comparison in attempts.iter().flat_map(|attempt| &attempt.comparisons) {
        for ratio in comparison.round_ratios() {
            let logs = logs_by_metric.entry(comparison.metric_name()).or_default();
            logs.push(ratio.ln());
        }
    }
    let metric_count = logs_by_metric.len();
    logs_by_metric
        .into_iter()
        .map(|(metric, logs)| (metric.into(), judge::smallest_change(&logs, metric_count)))
        .collect()
}
