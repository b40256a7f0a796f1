//! Compares the two versions of one kernel.

use model::code::{Build, Kernel};
use model::cuda::Arch;
use model::result::Launch;

use super::{Direction, LaunchedKernel, PairAnalysis, SizedCause};
use crate::explain::advice::Subject;
use crate::explain::causes::{self, CompiledKernel};
use crate::explain::findings::{CauseKind, KernelRow, Reason, size_of_change};
use crate::explain::occupancy::Blocks;
use crate::explain::timing::{BenchmarkLaunch, KernelTiming};
use crate::explain::triage;

/// What the runs have shown of one kernel.
struct KernelRuns<'a> {
    launches: Vec<BenchmarkLaunch<'a>>,
    /// The timings of the benchmarks that launch the kernel, worst first.
    timings: Vec<&'a KernelTiming>,
}

impl<'a> PairAnalysis<'a> {
    /// Compares the baseline's version of a kernel with the cell's, as they run on `gpu`. It adds
    /// the kernel's row in the report, the likely causes of a change in its speed, and the matrix's
    /// `[limits]` that it breaks.
    pub(super) fn compare_kernel(
        &mut self,
        gpu: Arch,
        old_build: &'a Build,
        old_kernel: &'a Kernel,
        new_build: &'a Build,
        new_kernel: &'a Kernel,
    ) {
        let runs = self.runs_of_kernel(gpu, old_kernel, new_kernel);
        let subject = self.subject(gpu, &runs, (old_build, old_kernel), (new_build, new_kernel));
        let blocks = subject.blocks;
        let causes = self.find_causes_in_kernel(subject, &runs.timings);
        let reasons = triage::reasons(old_kernel, new_kernel, blocks, causes);
        let same_code = old_kernel.digest == new_kernel.digest;
        self.check_kernel(new_build, old_kernel, new_kernel);

        let row = self.findings.kernels.len();
        for seen in &runs.launches {
            self.launched.push(LaunchedKernel {
                benchmark: seen.benchmark,
                row,
            });
        }
        let was_renamed = old_kernel.name != new_kernel.name;
        self.findings.kernels.push(KernelRow {
            name: new_kernel.label(),
            short_name: self.inputs.short_name(new_kernel),
            baseline_name: if was_renamed {
                Some(old_kernel.label())
            } else {
                None
            },
            cell: self.cell.clone(),
            baseline: self.baseline.clone(),
            library: new_build.library.clone(),
            arch: new_kernel.arch,
            figures: new_kernel.figures.clone(),
            baseline_figures: old_kernel.figures.clone(),
            same_code,
            triage: triage::of(same_code, &reasons),
            reasons,
            warnings: new_kernel.warnings.clone(),
            occupancy: blocks.in_launch(&new_kernel.figures),
            baseline_occupancy: blocks.in_launch(&old_kernel.figures),
            timing: runs.timings.first().copied().cloned(),
        });
    }

    /// Adds the cause that a kernel spills more than the one that it replaced, if it does.
    pub(super) fn compare_replacement(
        &mut self,
        gpu: Arch,
        old_build: &'a Build,
        old_kernel: &'a Kernel,
        new_build: &'a Build,
        new_kernel: &'a Kernel,
    ) {
        let old_name = self.inputs.short_name(old_kernel);
        let Some(sign) = causes::spills_in_replacement(old_kernel, new_kernel, &old_name) else {
            return;
        };
        let runs = self.runs_of_kernel(gpu, old_kernel, new_kernel);
        let subject = self.subject(gpu, &runs, (old_build, old_kernel), (new_build, new_kernel));
        if let Some(cause) = self.cause(sign, Direction::Worse, Some(subject), &runs.timings) {
            self.causes.push(SizedCause {
                cause,
                size_of_change: size_of_change(&old_kernel.figures, &new_kernel.figures),
                arch: Some(new_kernel.arch),
            });
        }
    }

    /// The baseline's and the cell's version of a kernel as they run on `gpu`, each given with its
    /// build. The cell's is taken as the bad one.
    fn subject(
        &self,
        gpu: Arch,
        runs: &KernelRuns,
        (old_build, old_kernel): (&'a Build, &'a Kernel),
        (new_build, new_kernel): (&'a Build, &'a Kernel),
    ) -> Subject<'a> {
        let compiled = |build, kernel| CompiledKernel {
            build: self.cell_binary(build),
            kernel,
        };
        Subject {
            good: compiled(old_build, old_kernel),
            bad: compiled(new_build, new_kernel),
            build: new_build,
            blocks: Blocks::of(gpu.sm, runs.main_launch(), old_kernel, new_kernel),
        }
    }

    /// The launches of a kernel under either of its names, and the timings on `gpu` that its code
    /// can have moved. The launches give the block size for its occupancy, and the timings show
    /// whether a change in its code cost anything.
    fn runs_of_kernel(&self, gpu: Arch, old: &Kernel, new: &Kernel) -> KernelRuns<'a> {
        let measurements = self.inputs.measurements;
        let mut launches = measurements.launches(&new.name).to_vec();
        if old.name != new.name {
            launches.extend(measurements.launches(&old.name));
        }
        let mut timings = Vec::new();
        for timing in self.timings {
            if launches
                .iter()
                .any(|seen| seen.benchmark == timing.benchmark)
                && timing.is_of_kernels()
                && measurements.may_be_from(timing, gpu)
            {
                timings.push(timing);
            }
        }
        KernelRuns { launches, timings }
    }

    /// Adds the likely causes of a kernel's getting slower, and of its getting faster. It returns
    /// all that were found in the code as reasons to time the kernel, even those that the `timings`
    /// show to explain nothing.
    fn find_causes_in_kernel(
        &mut self,
        subject: Subject,
        timings: &[&KernelTiming],
    ) -> Vec<Reason> {
        let (old, new) = (subject.good, subject.bad);
        // -G changes everything, and is told once for the whole build.
        if old.build.binary.debug != new.build.binary.debug {
            return vec![Reason {
                topic: CauseKind::Debug.topic(),
                evidence: "only one of the cells has -G".into(),
            }];
        }
        let size_of_change = size_of_change(&old.kernel.figures, &new.kernel.figures);
        let mut reasons = Vec::new();
        for (direction, good, bad) in [(Direction::Worse, old, new), (Direction::Better, new, old)]
        {
            for sign in causes::in_kernel(good, bad, subject.blocks) {
                reasons.push(Reason {
                    topic: sign.kind.topic(),
                    evidence: direction.evidence(&sign),
                });
                if let Some(cause) = self.cause(sign, direction, Some(subject), timings) {
                    self.causes.push(SizedCause {
                        cause,
                        size_of_change,
                        arch: Some(new.kernel.arch),
                    });
                }
            }
        }
        reasons
    }
}

impl<'a> KernelRuns<'a> {
    /// The launch at whose block size a kernel's occupancy is judged: that by the benchmark with
    /// the worst timing, or with no timings, the first launch.
    fn main_launch(&self) -> Option<&'a Launch> {
        let seen = match self.timings.first() {
            Some(worst) => self
                .launches
                .iter()
                .find(|seen| seen.benchmark == worst.benchmark),
            None => self.launches.first(),
        };
        seen.map(|seen| seen.launch)
    }
}
