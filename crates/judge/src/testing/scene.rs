//! Cells, kernels and verdicts that a test states outright.

use model::code::{Binary, Build, Code, Figures, Kernel};
use model::cuda::{Arch, Target};
use model::design::Design;
use model::metric::Metric;
use model::result::{Launch, Run};

use crate::explain::{Findings, explain};
use crate::{Change, Comparison, Conclusion, Doubt, Verdict};

const HOPPER: Arch = Arch { sm: 90, suffix: None };

/// Its code is the same as another's if these figures are.
pub fn kernel(name: &str, registers: u32, spill_bytes: u32) -> Kernel {
    let figures =
        Figures { registers, spill_bytes: Some(spill_bytes), instructions: 100, ..Figures::default() };
    let digest = format!("{registers}/{spill_bytes}");
    let (twin, callees, regions, most_threads, warnings) = Default::default();
    Kernel {
        name: name.into(),
        twin,
        arch: HOPPER,
        figures,
        digest,
        callees,
        regions,
        most_threads,
        warnings,
    }
}

pub struct Scene {
    pub design: Design,
    pub code: Code,
    run: Run,
    comparisons: Vec<Comparison>,
}

impl Scene {
    pub fn of<const N: usize>(cells: [(&str, Vec<Kernel>); N]) -> Self {
        let targets = vec![Target::MachineCode(HOPPER)];
        Self::of_binaries(cells.map(|(cell, kernels)| {
            (cell, Binary { bytes: 1000, targets: targets.clone(), kernels, ..Binary::default() })
        }))
    }

    /// The first is the baseline.
    pub fn of_binaries<const N: usize>(cells: [(&str, Binary); N]) -> Self {
        let design = Design::of_names(cells.iter().map(|(cell, _)| *cell));
        let build = |(cell, binary): (&str, _)| Build {
            cell: cell.into(),
            library: "app".into(),
            binary,
            ..Build::default()
        };
        let code = Code { builds: cells.map(build).into(), ..Code::default() };
        Self { design, code, run: Run::default(), comparisons: Vec::new() }
    }

    /// A benchmark that launches `kernel` in blocks of 128, and its verdict.
    pub fn time(
        &mut self,
        benchmark: &str,
        kernel: &str,
        [baseline, cell]: [&str; 2],
        verdict: Verdict,
        ratio: f64,
    ) {
        let launch = Launch { kernel: kernel.into(), threads: 128, dynamic_shared_bytes: 0 };
        self.run.benchmarks.entry(benchmark.into()).or_default().launches = vec![launch];
        let conclusion = match verdict {
            Verdict::Slower => Conclusion::Slower,
            Verdict::Faster => Conclusion::Faster,
            Verdict::Same => Conclusion::Same,
            _ => Conclusion::Undecided { doubt: Doubt::AtThreshold, rounds_to_show_change: None },
        };
        self.comparisons.push(Comparison {
            benchmark: benchmark.into(),
            metric: Some(Metric::Device),
            cell: cell.into(),
            baseline: baseline.into(),
            gated: true,
            change: Some(Change { ratio, ..Change::default() }),
            conclusion,
            ..Comparison::default()
        });
    }

    pub fn explain(&self) -> Findings {
        explain(&self.design, &self.code, std::slice::from_ref(&self.run), &self.comparisons)
    }
}
