//! Cells, kernels and verdicts that a test of `explain` states outright.

use model::axis::Axis;
use model::code::{Binary, Build, Code, Figures, Kernel};
use model::cuda::{Arch, Target};
use model::design::Design;
use model::metric::Metric;
use model::result::{Launch, Run};

use crate::comparison::{Change, Comparison, Conclusion, Values};
use crate::explain::{Findings, explain};
use crate::rule::{Doubt, Verdict};

const HOPPER: Arch = Arch {
    sm: 90,
    suffix: None,
};

/// A made-up kernel of 100 instructions for sm_90, so that `explain` can be tested without nvcc.
/// Two such kernels count as having the same machine code if their registers and spills are the
/// same.
pub fn kernel(name: &str, registers: u32, spill_bytes: u32) -> Kernel {
    Kernel {
        name: name.into(),
        twin: None,
        arch: HOPPER,
        figures: Figures {
            registers,
            spill_bytes: Some(spill_bytes),
            instructions: 100,
            ..Figures::default()
        },
        digest: format!("{registers}/{spill_bytes}"),
        callees: Vec::new(),
        regions: Vec::new(),
        most_threads: None,
        warnings: Vec::new(),
    }
}

/// All the inputs of [`explain`], for a test to build up.
pub struct Scene {
    pub design: Design,
    pub code: Code,
    run: Run,
    comparisons: Vec<Comparison>,
}

impl Scene {
    /// Made-up input for a test of `explain`, in which each named cell has one binary for sm_90,
    /// with these kernels. The first cell is the baseline.
    pub fn of<const N: usize>(cells: [(&str, Vec<Kernel>); N]) -> Self {
        Self::of_binaries(cells.map(|(cell, kernels)| {
            let targets = vec![Target::MachineCode(HOPPER)];
            (
                cell,
                Binary {
                    bytes: 1000,
                    targets,
                    kernels,
                    ..Binary::default()
                },
            )
        }))
    }

    /// Made-up input for a test of `explain`, in which each named cell has one binary and nothing
    /// is timed yet. The first cell is the baseline.
    pub fn of_binaries<const N: usize>(cells: [(&str, Binary); N]) -> Self {
        let design = Design::of_names(cells.iter().map(|(cell, _)| *cell));
        let mut code = Code::default();
        for (cell, binary) in cells {
            code.builds.push(Build {
                cell: cell.into(),
                library: "app".into(),
                binary,
                ..Build::default()
            });
        }
        Self {
            design,
            code,
            run: Run::default(),
            comparisons: Vec::new(),
        }
    }

    /// Adds a benchmark that launches `kernel` in blocks of 128 threads, with the verdict on its
    /// `device` time from the baseline to the cell. A test can then see how `explain` links a
    /// timing to that kernel's code.
    pub fn time(
        &mut self,
        benchmark: &str,
        kernel: &str,
        [baseline, cell]: [&str; 2],
        verdict: Verdict,
        ratio: f64,
    ) {
        let launch = Launch {
            kernel: kernel.into(),
            threads: 128,
            dynamic_shared_bytes: 0,
        };
        self.run
            .benchmarks
            .entry(benchmark.into())
            .or_default()
            .launches = vec![launch];
        self.comparisons.push(Comparison {
            benchmark: benchmark.into(),
            metric: Some(Metric::Device),
            cell: cell.into(),
            baseline: baseline.into(),
            gated: true,
            change: Some(Change {
                ratio,
                ..Change::default()
            }),
            conclusion: conclusion(verdict),
            gpu: None,
            axis: Axis::default(),
            part: None,
            minor: false,
            values: Values::default(),
            accepted: None,
            notes: Vec::new(),
        });
    }

    /// The changes in code, and the likely causes of slowdowns, that `explain` finds in the made-up
    /// cells and timings so far.
    pub fn explain(&self) -> Findings {
        explain(
            &self.design,
            &self.code,
            std::slice::from_ref(&self.run),
            &self.comparisons,
        )
    }
}

/// The conclusion that a test's made-up comparison needs in order to have this verdict. The
/// verdicts that would need a reason all become undecided.
fn conclusion(verdict: Verdict) -> Conclusion {
    match verdict {
        Verdict::Slower => Conclusion::Slower,
        Verdict::Faster => Conclusion::Faster,
        Verdict::Same => Conclusion::Same,
        _ => Conclusion::Undecided {
            doubt: Doubt::AtThreshold,
            rounds_to_show_change: None,
        },
    }
}
