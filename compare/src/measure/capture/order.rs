//! Which launches of a kernel stand for it.

use itertools::Itertools;
use model::bundle::Contents;
use model::cell::CellId;
use model::code::names;
use model::result::{Benchmark, Part, PartKind, Run};

/// Of the kernel's time. A shape with less does not get a launch of its own.
const LEAST_SHARE: f64 = 0.1;
const MOST_SHAPES: usize = 3;

/// A launch to capture.
#[derive(Clone)]
pub struct Order {
    /// Unique among orders.
    pub label: String,
    pub workload: String,
    /// The one that times it.
    pub benchmark: String,
    /// Readable, as the cell spells it.
    pub kernel: String,
    /// As in `<<<64,256>>>`. With none, any will do.
    pub shape: Option<String>,
    /// How many such launches a run of the program makes, and what they take together. Not known in a library.
    pub calls: u64,
    pub nanoseconds: Option<f64>,
    /// Whether the kernel's machine code is all that is wanted.
    pub code_only: bool,
}

impl Order {
    /// For each kernel that a benchmark launched in this cell, one for each shape that matters.
    pub fn all(contents: &Contents, run: &Run, benchmark: &str, cell: &CellId) -> Vec<Self> {
        let Some(measured) = run.benchmarks.get(benchmark) else { return Vec::new() };
        let is_built = |name: &String| {
            contents.code.builds_of(cell).any(|it| it.binary.kernels.iter().any(|it| it.name == *name))
        };
        let is_whole = |it: &&Benchmark| {
            it.part.as_ref().zip(measured.part.as_ref()).is_some_and(|(it, own)| {
                it.kind == PartKind::Kernel && it.program == own.program && it.kernel() == own.kernel()
            })
        };
        let launches = &run.benchmarks.values().find(is_whole).unwrap_or(measured).launches;
        let kernels = launches.iter().map(|it| names::readable(&it.kernel)).unique().collect_vec();
        let plain = |workload: &str, kernel: &String, label| Self {
            label,
            workload: workload.into(),
            benchmark: benchmark.into(),
            kernel: kernel.clone(),
            shape: None,
            calls: 1,
            nanoseconds: None,
            code_only: false,
        };
        let Some(part) = &measured.part else {
            let library = contents.libraries.iter().filter(|it| it.benchmarks.contains_key(benchmark));
            let labels = names::distinct(&kernels);
            let own = library.cartesian_product(kernels.iter().filter(|it| is_built(it)));
            return own
                .map(|(it, kernel)| plain(&it.name, kernel, format!("{benchmark}: {}", labels[kernel])))
                .collect();
        };
        // Each cell may spell it differently.
        let Some(kernel) = kernels.iter().max_by_key(|it| is_built(it)) else { return Vec::new() };
        let order = |label: &str, part: &Part| {
            let shape = part.name.rfind("<<<").filter(|_| part.kind == PartKind::Shape);
            Some(Self {
                shape: shape.map(|start| part.name[start..].to_owned()),
                calls: *part.calls.get(&cell.itself())?.first()?,
                nanoseconds: Some(*part.nanoseconds.get(&cell.itself())?.first()? as f64),
                ..plain(&part.program, kernel, label.into())
            })
        };
        let whole = match order(benchmark, part) {
            Some(whole) if whole.shape.is_none() => whole,
            shape => return Vec::from_iter(shape),
        };
        let is_shape = |it: &Part| {
            it.kind == PartKind::Shape
                && it.program == part.program
                && it.kernel() == part.kernel()
                && !it.name.contains("about")
        };
        let shapes = run
            .benchmarks
            .iter()
            .filter_map(|(label, it)| order(label, it.part.as_ref().filter(|it| is_shape(it))?));
        let shapes = shapes.filter(|it| it.weight() >= LEAST_SHARE * whole.weight());
        let shapes =
            shapes.sorted_by(|a, b| b.weight().total_cmp(&a.weight())).take(MOST_SHAPES).collect_vec();
        if shapes.is_empty() { vec![whole] } else { shapes }
    }

    pub fn weight(&self) -> f64 {
        self.nanoseconds.unwrap_or(1.0)
    }

    pub fn each_ns(&self) -> Option<f64> {
        Some(self.nanoseconds? / self.calls as f64)
    }
}
