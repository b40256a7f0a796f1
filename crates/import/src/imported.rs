//! What every importer gives.

use indexmap::IndexMap;
use model::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    Nvbench,
    GoogleBenchmark,
    Hyperfine,
}

/// One run of another tool.
#[derive(Clone, Debug, PartialEq)]
pub struct Imported {
    pub tool: Tool,
    /// The models that the file names, if any.
    pub gpus: Vec<String>,
    /// Each benchmark's times, or why it has none. Never empty.
    pub benchmarks: Benchmarks,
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
