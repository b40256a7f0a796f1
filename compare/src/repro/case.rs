//! The one finding that a reproducer is about: a subject, and the cells on either side of it.

use std::collections::BTreeMap;

use itertools::Itertools;
use judge::{Comparison, Verdict};
use model::bundle::{BuiltProgram, Library};
use model::cell::{Cell, Toolchain};
use model::cuda::{Arch, Target};
use model::metric::Metric;
use model::result::{Benchmark, Bisection, Record, Run, Step};

/// How the names of variables start that steer CUDA, its libraries or the host's threads.
const RELATED_VARIABLES: [&str; 9] =
    ["CUDA_", "CUBLAS", "CUDNN_", "CUFFT_", "CUSOLVER", "CUSPARSE", "NCCL_", "NVIDIA_TF32", "OMP_"];
/// These are about the machine that measured, whatever their names.
const LOCAL_VARIABLES: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "CUDA_CACHE_PATH"];

pub struct Case<'a> {
    pub record: &'a Record,
    /// A benchmark, a kernel or a command.
    pub name: &'a str,
    pub subject: Origin<'a>,
    pub sides: [Side<'a>; 2],
    /// Every metric of the benchmark on one GPU, the worst first. Empty if it was not timed.
    pub comparisons: Vec<&'a Comparison>,
    pub step: Option<(&'a Bisection, &'a Step)>,
    pub run: Option<&'a Run>,
}

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// A benchmark of a library, or else the code of one of its kernels.
    Library {
        library: &'a Library,
        kernel: Option<&'a str>,
    },
    Program {
        program: &'a BuiltProgram,
        kernel: Option<&'a str>,
    },
    /// What `bisect --command` ran.
    Command,
}

#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// `before` or `after`.
    pub role: &'static str,
    pub cell: &'a Cell,
}

impl<'a> Side<'a> {
    /// Absent for a program that was built elsewhere.
    pub fn toolchain(&self) -> Option<&'a Toolchain> {
        self.cell.toolchain.as_ref()
    }

    pub fn has_swapped_runtime(&self) -> bool {
        self.toolchain().is_some_and(|built| built.runtime.release() != built.compiler.release())
    }
}

impl<'a> Case<'a> {
    pub fn benchmark(&self) -> Option<&'a Benchmark> {
        self.run?.benchmarks.get(self.name)
    }

    /// The timing metric that changed, and by what ratio.
    pub fn timed_change(&self) -> Option<(&'a str, f64)> {
        if let Some((_, step)) = self.step {
            let is_timed = cuda_shim::Metric::ALL.iter().any(|metric| metric.name() == step.metric.name());
            return Some((step.metric.name(), step.ratio.filter(|_| is_timed)?));
        }
        let worst = self.comparisons.first()?;
        let ratio = worst.ratio().filter(|_| matches!(worst.verdict(), Verdict::Slower | Verdict::Faster));
        worst.metric.as_ref().map(Metric::name).zip(ratio)
    }

    pub fn has_one_compiler(&self) -> bool {
        self.sides.iter().map(|side| side.toolchain().map(|built| built.compiler)).all_equal()
    }

    pub fn gpu_arch(&self) -> Option<Arch> {
        Some(Arch { sm: self.run?.gpu.as_ref()?.sm, suffix: None })
    }

    /// Of a side's targets, the one that the GPU ran; with no GPU, the newest.
    pub fn target(&self, side: &Side) -> Option<Target> {
        let rank = |target: &Target| match target {
            Target::MachineCode(arch) => (arch.sm, true),
            Target::Ptx(sm) => (*sm, false),
        };
        let runs = |target: &Target| self.gpu_arch().is_none_or(|gpu| rank(target).0 <= gpu.sm);
        side.toolchain()?.targets.iter().copied().max_by_key(|target| (runs(target), rank(target)))
    }

    /// The variables that bear on the finding. Those that only the other side sets have no value.
    pub fn environment(&self, side: &Side<'a>) -> BTreeMap<&'a str, Option<&'a str>> {
        let related = self.variables().filter(|name| self.is_related(name));
        related.map(|name| (name, side.cell.env.get(name).map(String::as_str))).collect()
    }

    pub fn unrelated_variables(&self) -> Vec<&'a str> {
        self.variables().filter(|name| !self.is_related(name)).collect()
    }

    fn variables(&self) -> impl Iterator<Item = &'a str> {
        self.sides.iter().flat_map(|side| side.cell.env.keys()).map(String::as_str).unique()
    }

    fn is_related(&self, name: &str) -> bool {
        let is_read = match self.subject {
            Origin::Library { library, .. } => {
                let mut texts = library
                    .ingredients
                    .files
                    .iter()
                    .filter_map(|file| self.record.contents.sources.get(file));
                texts.any(|text| text.contains(&format!("\"{name}\"")))
            }
            Origin::Program { program, .. } => program.cells.values().any(|it| it.run.contains(name)),
            Origin::Command => self.name.contains(name),
        };
        let differs = !self.sides.iter().map(|side| side.cell.env.get(name)).all_equal();
        let steers = RELATED_VARIABLES.iter().any(|start| name.starts_with(start));
        !LOCAL_VARIABLES.contains(&name) && (differs || steers || is_read)
    }
}
