//! Lists everything in a result that could be reproduced, and how bad each is.

use itertools::iproduct;
use judge::explain::{Findings, KernelRow};
use judge::{Comparison, Judgement, Verdict};
use model::cell::CellId;
use model::code::names;
use model::design::Design;
use model::metric::Metric;
use model::probes;
use model::result::{Bisection, Record, Step};
use report::words;

use super::case::SearchStep;

/// How much a lead calls for a reproducer, the least first. A step of a search outranks the rest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Severity {
    NoChange,
    /// It is faster, or its code differs with no sign of harm.
    Changed,
    /// Its code has a known cause of slowdowns, which no timing bears on.
    SuspectCode,
    Slower,
    Wrong,
    StepForTheBetter,
    StepForTheWorse,
}

/// Something that could be reproduced.
#[derive(Clone, Copy)]
pub struct Lead<'a> {
    /// The name of a benchmark or a kernel, or a command line.
    pub name: &'a str,
    pub before: &'a CellId,
    pub after: &'a CellId,
    pub severity: Severity,
    pub gated: bool,
    /// How large the change is, whichever way it goes.
    pub size: f64,
    /// The comparison or the step of a search that it comes from, if either.
    pub comparison: Option<&'a Comparison>,
    pub step: Option<SearchStep<'a>>,
    /// Whether it is about a kernel's generated code, and not about a benchmark.
    pub is_kernel: bool,
}

/// Lists everything in a result that a reproducer could show, for `repro` to choose from: the
/// changes that `bisect` found, its comparisons, its kernels, and every benchmark in every pair of
/// cells, whether or not that was timed.
pub fn all<'a>(record: &'a Record, judgement: &'a Judgement) -> Vec<Lead<'a>> {
    let mut leads = Vec::new();
    for search in &record.bisections {
        for step in &search.steps {
            leads.push(Lead::of_step(record, search, step));
        }
    }
    leads.extend(judgement.comparisons.iter().map(Lead::of_comparison));
    for findings in &judgement.code {
        for row in &findings.kernels {
            leads.push(Lead::of_kernel(row, findings));
        }
    }
    for (name, pair) in iproduct!(record.contents.benchmarks(), record.design.pairs()) {
        leads.push(Lead {
            gated: pair.gated,
            ..Lead::new(name, pair.baseline, pair.cell, Severity::NoChange)
        });
    }
    // Left out are probes in which no toolkit has a part, and cells that nvcc alone cannot build.
    leads.retain(|lead| {
        !probes::measures_only_the_driver(lead.name)
            && !mixes_toolkits(&record.design, lead.before)
            && !mixes_toolkits(&record.design, lead.after)
    });
    leads
}

/// Whether a cell has the front end of one toolkit and the ptxas of another. That is an experiment
/// that nvcc alone cannot repeat.
fn mixes_toolkits(design: &Design, cell: &CellId) -> bool {
    let toolchain = design.cell(cell).and_then(|cell| cell.toolchain.as_ref());
    toolchain.is_some_and(|toolchain| toolchain.ptxas.is_some())
}

impl<'a> Lead<'a> {
    /// A benchmark between two cells, as something that `repro` could choose to reproduce. Nothing
    /// more is known of it, and the other constructors fill in the rest.
    fn new(name: &'a str, before: &'a CellId, after: &'a CellId, severity: Severity) -> Self {
        Self {
            name,
            before,
            after,
            severity,
            gated: false,
            size: 0.0,
            comparison: None,
            step: None,
            is_kernel: false,
        }
    }

    /// Rates a change that `bisect` found, so that `repro` can choose the worst thing to reproduce.
    /// One with no ratio, such as a command that starts to fail, counts as the largest.
    fn of_step(record: &Record, search: &'a Bisection, step: &'a Step) -> Self {
        let severity = if step.worse {
            Severity::StepForTheWorse
        } else {
            Severity::StepForTheBetter
        };
        let is_figure = Metric::OF_CODE.contains(&step.metric);
        let is_timed = record
            .runs
            .iter()
            .any(|run| run.benchmarks.contains_key(&step.benchmark));
        Self {
            size: step.ratio.map_or(f64::MAX, |ratio| ratio.ln().abs()),
            step: Some(SearchStep { search, step }),
            // A figure such as registers is a kernel's, unless its name is a timed benchmark's.
            is_kernel: is_figure && !is_timed,
            ..Self::new(&step.benchmark, &step.from, &step.to, severity)
        }
    }

    /// Rates one comparison of a benchmark by its verdict, so that `repro` can choose the worst
    /// thing to reproduce.
    fn of_comparison(comparison: &'a Comparison) -> Self {
        let severity = match comparison.verdict() {
            // A program's calls and copies only follow its kernels.
            Verdict::Slower if comparison.is_detail() => Severity::Changed,
            Verdict::Wrong => Severity::Wrong,
            Verdict::Slower => Severity::Slower,
            Verdict::Faster => Severity::Changed,
            _ => Severity::NoChange,
        };
        let Comparison {
            benchmark,
            baseline,
            cell,
            ..
        } = comparison;
        Self {
            gated: comparison.gated,
            size: words::change_magnitude(comparison),
            comparison: Some(comparison),
            ..Self::new(benchmark, baseline, cell, severity)
        }
    }

    /// Rates the change in a kernel's generated code, so that `repro` can choose the worst thing to
    /// reproduce. Its size is the change in its instruction count.
    fn of_kernel(row: &'a KernelRow, findings: &Findings) -> Self {
        // Code is suspect if it shows a known cause of slowdowns on which no timing bears.
        let is_suspect = findings.causes.iter().any(|cause| {
            let is_of_the_row = cause.baseline == row.baseline
                && cause.cell == row.cell
                && cause.kernel.as_ref() == Some(&row.name);
            is_of_the_row && !cause.improved && cause.timing.is_none()
        });
        let severity = if is_suspect {
            Severity::SuspectCode
        } else if row.same_code {
            Severity::NoChange
        } else {
            Severity::Changed
        };
        let old = f64::from(row.baseline_figures.instructions.max(1));
        let new = f64::from(row.figures.instructions.max(1));
        Self {
            size: (new / old).ln().abs(),
            is_kernel: true,
            ..Self::new(&row.name, &row.baseline, &row.cell, severity)
        }
    }

    /// The names by which `repro --only` may ask for this finding. A kernel also has a short name,
    /// and one without namespaces or arguments.
    pub fn spellings(&self) -> Vec<String> {
        let mut spellings = vec![self.name.to_owned()];
        if self.is_kernel {
            let bare_name = names::unqualified(self.name).bare;
            spellings.extend([names::short(self.name), bare_name]);
        }
        spellings
    }

    /// The name that `repro`'s messages give this benchmark or kernel. A kernel's is shortened.
    pub fn label(&self) -> String {
        if self.is_kernel {
            names::short(self.name)
        } else {
            self.name.into()
        }
    }
}
