//! Links verdicts on benchmarks to the kernels that they launch.

use std::collections::HashMap;
use std::fmt;

use model::cell::CellId;
use model::code::names;
use model::cuda::Arch;
use model::metric::Metric;
use model::quantity::change;
use model::result::{Launch, PartKind, Run};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Comparison, Verdict};

/// The metrics that a kernel's own code can move.
const KERNEL_METRICS: [Metric; 3] = [Metric::Device, Metric::RoundTrip, Metric::Wall];

/// A comparison that ended as slower, faster or the same.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct KernelTiming {
    pub benchmark: String,
    pub metric: Metric,
    pub ratio: f64,
    pub verdict: Verdict,
    /// In a run of its program, or else in one operation.
    pub lost_ns: f64,
    #[serde(skip)]
    pub gpu: Option<String>,
}

impl KernelTiming {
    pub fn moved(&self) -> bool {
        self.verdict != Verdict::Same
    }

    pub fn is_of_kernels(&self) -> bool {
        KERNEL_METRICS.contains(&self.metric)
    }

    pub fn measures_the_same_as(&self, other: &Self) -> bool {
        (&self.benchmark, &self.metric, &self.gpu) == (&other.benchmark, &other.metric, &other.gpu)
    }
}

impl fmt::Display for KernelTiming {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { benchmark, metric, ratio, .. } = self;
        match self.verdict {
            Verdict::Slower => write!(formatter, "{benchmark} is slower ({metric} {})", change(*ratio)),
            Verdict::Faster => write!(formatter, "{benchmark} is faster ({metric} {})", change(*ratio)),
            _ => write!(formatter, "{benchmark} kept its time"),
        }
    }
}

/// Sorts the slower first, then the faster, the untimed and the same; the most time first.
pub fn rank(timing: Option<&KernelTiming>) -> (u8, i64) {
    let size = |timing: &KernelTiming| (-1e3 * timing.lost_ns.abs()) as i64;
    match timing {
        Some(timing) if timing.verdict == Verdict::Slower => (0, size(timing)),
        Some(timing) if timing.verdict == Verdict::Faster => (1, size(timing)),
        None => (2, 0),
        Some(_) => (3, 0),
    }
}

pub struct Measurements<'a> {
    runs: &'a [Run],
    comparisons: &'a [Comparison],
    /// By readable name: each benchmark that launches the kernel, and how.
    launches: HashMap<String, Vec<(&'a str, &'a Launch)>>,
}

impl<'a> Measurements<'a> {
    pub fn new(runs: &'a [Run], comparisons: &'a [Comparison]) -> Self {
        let mut launches: HashMap<_, Vec<_>> = HashMap::new();
        for (name, benchmark) in runs.iter().flat_map(|run| &run.benchmarks) {
            for launch in &benchmark.launches {
                launches.entry(names::readable(&launch.kernel)).or_default().push((name.as_str(), launch));
            }
        }
        Self { runs, comparisons, launches }
    }

    pub fn gpus(&self) -> Vec<Arch> {
        let sms: std::collections::BTreeSet<u32> =
            self.runs.iter().filter_map(|run| Some(run.gpu.as_ref()?.sm)).collect();
        sms.into_iter().map(|sm| Arch { sm, suffix: None }).collect()
    }

    /// Worst first.
    pub fn timings(&self, baseline: &CellId, cell: &CellId) -> Vec<KernelTiming> {
        let of_pair = self.comparisons.iter().filter(|it| it.cell == *cell && it.baseline == *baseline);
        let of_pair = of_pair.filter(|it| it.part != Some(PartKind::Replay));
        let decided =
            of_pair.filter(|it| matches!(it.verdict(), Verdict::Slower | Verdict::Faster | Verdict::Same));
        let timing = |it: &Comparison| {
            let (benchmark, gpu) = (it.benchmark.clone(), it.gpu.clone());
            Some(KernelTiming {
                benchmark,
                metric: it.metric.clone()?,
                ratio: it.ratio()?,
                verdict: it.verdict(),
                lost_ns: self.calls(it) * it.values.baseline.unwrap_or(1e3) * (it.ratio()? - 1.0),
                gpu,
            })
        };
        let mut timings: Vec<KernelTiming> = decided.filter_map(timing).collect();
        timings.sort_by_key(|timing| rank(Some(timing)));
        timings
    }

    /// Of a program's kernel, in the program or on replay, whatever the verdict.
    pub fn ratio(&self, kernel: &str, kind: PartKind, [baseline, cell]: [&CellId; 2]) -> Option<f64> {
        let mut rows = self.runs.iter().flat_map(|run| &run.benchmarks);
        let (row, _) =
            rows.find(|(_, it)| it.part.as_ref().is_some_and(|it| it.kind == kind && it.name == kernel))?;
        self.comparisons
            .iter()
            .find(|it| (&it.benchmark, &it.baseline, &it.cell) == (row, baseline, cell))?
            .ratio()
    }

    fn calls(&self, it: &Comparison) -> f64 {
        let part = self.runs.iter().find_map(|run| run.benchmarks.get(&it.benchmark)?.part.as_ref());
        part.and_then(|part| part.calls.get(&it.cell.itself())?.first()).map_or(1.0, |calls| *calls as f64)
    }

    /// False only if it is known to come from a GPU of another architecture.
    pub fn taken_on(&self, timing: &KernelTiming, arch: Arch) -> bool {
        let gpus = self.runs.iter().filter_map(|run| run.gpu.as_ref());
        let named = gpus.filter(|gpu| timing.gpu.as_ref().is_some_and(|name| name.contains(&gpu.name)));
        named.max_by_key(|gpu| gpu.name.len()).is_none_or(|gpu| gpu.sm == arch.sm)
    }

    pub fn launches(&self, kernel: &str) -> &[(&'a str, &'a Launch)] {
        self.launches.get(kernel).map_or(&[], Vec::as_slice)
    }
}
