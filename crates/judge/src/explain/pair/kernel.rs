//! Compares the two versions of one kernel.

use model::code::{Build, Kernel};
use model::cuda::Arch;
use model::result::Launch;

use super::{Direction, LaunchedKernel, PairAnalysis, SizedCause};
use crate::explain::causes::{self, BlockSize, CompiledKernel};
use crate::explain::findings::{KernelRow, size_of_change};
use crate::explain::occupancy::{Occupancy, occupancy};
use crate::explain::timing::{BenchmarkLaunch, KernelTiming};
use crate::explain::triage;

/// The block size at which occupancy is judged for a kernel that was not seen launched, and has no
/// launch bounds.
const ASSUMED_THREADS: u32 = 256;

/// What the runs have shown of one kernel.
struct KernelRuns<'a> {
    launches: Vec<BenchmarkLaunch<'a>>,
    /// The timings of the benchmarks that launch the kernel, worst first.
    timings: Vec<&'a KernelTiming>,
}

/// The block at which a kernel's occupancy is judged.
struct Block {
    threads: u32,
    dynamic_shared_bytes: u32,
    size: BlockSize,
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
        let block = Block::for_kernel(runs.main_launch(), old_kernel, new_kernel);
        let compiled = |build, kernel| CompiledKernel {
            build: self.cell_binary(build),
            kernel,
            occupancy: block.occupancy(gpu, kernel),
        };
        let old = compiled(old_build, old_kernel);
        let new = compiled(new_build, new_kernel);
        let has_cause = self.find_causes_in_kernel(old, new, block.size, &runs.timings);
        self.check_kernel(new_build, old_kernel, new_kernel);

        let row = self.findings.kernels.len();
        for seen in &runs.launches {
            self.launched.push(LaunchedKernel {
                benchmark: seen.benchmark,
                row,
            });
        }
        let was_renamed = old_kernel.name != new_kernel.name;
        let if_launched = |occupancy| match block.size {
            BlockSize::SeenInLaunch => occupancy,
            BlockSize::Assumed => None,
        };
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
            same_code: old_kernel.digest == new_kernel.digest,
            triage: triage::of(old, new, has_cause),
            warnings: new_kernel.warnings.clone(),
            occupancy: if_launched(new.occupancy),
            baseline_occupancy: if_launched(old.occupancy),
            timing: runs.timings.first().copied().cloned(),
        });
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
    /// whether any was found in the code, even one that the `timings` show to explain nothing,
    /// since such a kernel is listed as worth timing.
    fn find_causes_in_kernel(
        &mut self,
        old: CompiledKernel,
        new: CompiledKernel,
        block_size: BlockSize,
        timings: &[&KernelTiming],
    ) -> bool {
        // -G changes everything, and is told once for the whole build.
        if old.build.binary.debug != new.build.binary.debug {
            return true;
        }
        let size_of_change = size_of_change(&old.kernel.figures, &new.kernel.figures);
        let mut has_sign = false;
        for (direction, good, bad) in [(Direction::Worse, old, new), (Direction::Better, new, old)]
        {
            for sign in causes::in_kernel(good, bad, block_size) {
                has_sign = true;
                if let Some(cause) = self.cause(sign, direction, Some(new.kernel), timings) {
                    self.causes.push(SizedCause {
                        cause,
                        size_of_change,
                    });
                }
            }
        }
        has_sign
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

impl Block {
    /// The thread block at which both versions of a kernel have their occupancy worked out. It is
    /// that of `launch`, if one was seen and tells its size. Otherwise it has the size that the
    /// kernel's launch bounds allow, or `ASSUMED_THREADS`.
    fn for_kernel(launch: Option<&Launch>, old: &Kernel, new: &Kernel) -> Self {
        match launch {
            Some(launch) if launch.threads > 0 => Self {
                threads: launch.threads,
                dynamic_shared_bytes: launch.dynamic_shared_bytes,
                size: BlockSize::SeenInLaunch,
            },
            _ => Self {
                threads: new
                    .most_threads
                    .or(old.most_threads)
                    .unwrap_or(ASSUMED_THREADS),
                dynamic_shared_bytes: 0,
                size: BlockSize::Assumed,
            },
        }
    }

    /// The occupancy that `kernel` has on `gpu` in blocks like this one, if that can be worked out.
    fn occupancy(&self, gpu: Arch, kernel: &Kernel) -> Option<Occupancy> {
        occupancy(
            gpu.sm,
            &kernel.figures,
            self.threads,
            self.dynamic_shared_bytes,
        )
    }
}
