//! What every importer gives.

use indexmap::IndexMap;
use model::problem::Problem;
use model::result::PartKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    Nvbench,
    GoogleBenchmark,
    Hyperfine,
    Pytest,
    Torch,
    Nsys,
}

/// One run of another tool.
#[derive(Clone, Debug, PartialEq)]
pub struct Imported {
    pub tool: Tool,
    /// The models that the file names, if any.
    pub gpus: Vec<String>,
    /// Each benchmark's times, or why it has none. Never empty.
    pub benchmarks: Benchmarks,
    /// What lies inside the benchmark [`PROGRAM`], in a profile.
    pub profile: Profile,
}

/// The name of whatever a profile is of.
pub const PROGRAM: &str = "program";

/// By kind and name: how often each kernel or copy ran, and for how long in all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile(pub IndexMap<(PartKind, String), (u64, f64)>);

impl Imported {
    pub(crate) fn new(tool: Tool, benchmarks: Benchmarks) -> Self {
        Self { tool, gpus: Vec::new(), benchmarks, profile: Profile::default() }
    }
}

impl Profile {
    pub(crate) fn add(&mut self, is_kernel: bool, name: &str, count: u64, ns: f64) {
        let sum = self
            .0
            .entry((if is_kernel { PartKind::Kernel } else { PartKind::Copy }, name.into()))
            .or_default();
        *sum = (sum.0.saturating_add(count), sum.1 + ns);
    }

    pub(crate) fn has_kernels(&self) -> bool {
        self.0.keys().any(|it| it.0 == PartKind::Kernel)
    }

    pub(crate) fn with_totals(self, tool: Tool, totals: &[(&'static str, f64)]) -> Imported {
        let totals = times(totals.iter().map(|(metric, ns)| (*metric, Time::mean(*ns))));
        Imported { profile: self, ..Imported::new(tool, [(PROGRAM.into(), totals)].into()) }
    }
}

pub type Benchmarks = IndexMap<String, Result<Times, Problem>>;

/// By metric.
pub type Times = IndexMap<&'static str, Time>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time {
    /// Above zero, and finite even as an `f32`.
    pub ns: f64,
    /// Otherwise it is a mean.
    pub is_median: bool,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvbench => "nvbench",
            Self::GoogleBenchmark => "Google Benchmark",
            Self::Hyperfine => "hyperfine",
            Self::Pytest => "pytest-benchmark",
            Self::Torch => "the PyTorch profiler",
            Self::Nsys => "Nsight Systems",
        }
    }
}

impl Time {
    pub(crate) fn is_usable(ns: f64) -> bool {
        ns > 0.0 && (ns as f32).is_normal()
    }

    pub(crate) fn mean(ns: f64) -> Option<Self> {
        Self::is_usable(ns).then_some(Self { ns, is_median: false })
    }

    /// A time of zero counts, as the least of them; a median of zero is no measurement.
    pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut samples: Vec<f64> = samples.into_iter().filter(|ns| ns.is_finite()).collect();
        samples.sort_unstable_by(f64::total_cmp);
        let ns = samples.get(samples.len() / 2)?.midpoint(samples[(samples.len() - 1) / 2]);
        Self::is_usable(ns).then_some(Self { ns, is_median: true })
    }
}

pub(crate) fn times(
    metrics: impl IntoIterator<Item = (&'static str, Option<Time>)>,
) -> Result<Times, Problem> {
    let times: Times = metrics.into_iter().filter_map(|(metric, time)| Some((metric, time?))).collect();
    if times.is_empty() { Err(Problem::failed("the file has no time above zero for it")) } else { Ok(times) }
}

/// Benchmarks that share a name are told apart by their order: `a`, `a #2`.
pub(crate) fn by_name(found: impl IntoIterator<Item = (String, Result<Times, Problem>)>) -> Benchmarks {
    let (mut benchmarks, mut uses) = (Benchmarks::new(), IndexMap::<String, usize>::new());
    for (name, outcome) in found {
        let (mut unique, uses) = (name.clone(), uses.entry(name.clone()).or_insert(1));
        while benchmarks.contains_key(&unique) {
            *uses += 1;
            unique = format!("{name} #{uses}");
        }
        benchmarks.insert(unique, outcome);
    }
    benchmarks
}
