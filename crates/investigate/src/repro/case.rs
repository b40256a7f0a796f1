//! The one finding that a reproducer is about: a subject, and the cells on either side of it.

use std::collections::BTreeMap;

use itertools::Itertools;
use judge::{Comparison, Verdict};
use model::bundle::{BuiltProgram, Library};
use model::cell::{Cell, CellId, Toolchain};
use model::cuda::{Arch, Target};
use model::result::{Benchmark, Bisection, Record, Run, Step};
use model::workload::Workload;

/// How the names of variables start that steer CUDA, its libraries or the host's threads.
const STEERING_PREFIXES: [&str; 9] = [
    "CUDA_",
    "CUBLAS",
    "CUDNN_",
    "CUFFT_",
    "CUSOLVER",
    "CUSPARSE",
    "NCCL_",
    "NVIDIA_TF32",
    "OMP_",
];
/// Variables that are about the machine that measured, and so never belong in a reproducer.
const LOCAL_VARIABLES: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "CUDA_CACHE_PATH"];

/// The finding to reproduce, with all that the result knows of it.
pub struct Case<'a> {
    pub record: &'a Record,
    /// The name of a benchmark or a kernel, or a command line.
    pub name: &'a str,
    pub origin: Origin<'a>,
    pub before: Side<'a>,
    pub after: Side<'a>,
    /// Every metric of the benchmark on one GPU, the worst first. It is empty if nothing was timed.
    pub comparisons: Vec<&'a Comparison>,
    /// The step of a search that found it, if one did.
    pub step: Option<SearchStep<'a>>,
    /// The run on the GPU of those comparisons.
    pub run: Option<&'a Run>,
}

/// Where a case's subject comes from, which decides what its reproducer holds.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// A benchmark of a library, or with a `kernel`, the generated code of that kernel.
    Library {
        library: &'a Library,
        kernel: Option<&'a str>,
    },
    /// A whole program, or one of its kernels.
    Program {
        program: &'a BuiltProgram,
        kernel: Option<&'a str>,
    },
    /// What `bisect --command` ran.
    Command,
}

/// One of the two cells that a case compares.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// The name that the reproducer gives it: `before` or `after`.
    pub role: &'static str,
    pub cell: &'a Cell,
}

/// A change that `bisect` found, and the search that found it.
#[derive(Clone, Copy)]
pub struct SearchStep<'a> {
    pub search: &'a Bisection,
    pub step: &'a Step,
}

/// A change in a timing metric.
pub struct TimedChange<'a> {
    pub metric: &'a str,
    /// The time after, divided by the time before.
    pub ratio: f64,
}

impl<'a> Origin<'a> {
    /// The kernel that the case is about, if it is about a single one.
    pub fn kernel(self) -> Option<&'a str> {
        match self {
            Self::Library { kernel, .. } | Self::Program { kernel, .. } => kernel,
            Self::Command => None,
        }
    }

    /// The library or the program that a reproducer is made from, which knows the cells in which it
    /// failed to build. A bare command has neither.
    pub fn workload(self) -> Option<&'a dyn Workload> {
        match self {
            Self::Library { library, .. } => Some(library),
            Self::Program { program, .. } => Some(program),
            Self::Command => None,
        }
    }

    /// Whether this library or program has, in any cell, the binary whose generated code goes by
    /// this name. That tells which of a result's kernels belong in its reproducer.
    pub fn has_binary(self, name: &str) -> bool {
        match self {
            Self::Library { library, .. } => library.name == name,
            Self::Program { program, .. } => program
                .cells
                .values()
                .any(|installed| installed.binaries.contains_key(name)),
            Self::Command => false,
        }
    }
}

impl<'a> Side<'a> {
    /// What the side was built with. That is not known for a program that was built elsewhere.
    pub fn toolchain(&self) -> Option<&'a Toolchain> {
        self.cell.toolchain.as_ref()
    }

    /// Whether it links the CUDA runtime of another release than its compiler's.
    pub fn has_swapped_runtime(&self) -> bool {
        self.toolchain()
            .is_some_and(|toolchain| toolchain.runtime.release() != toolchain.compiler.release())
    }
}

impl<'a> Case<'a> {
    /// The side before the change, and the side after it.
    pub fn sides(&self) -> [Side<'a>; 2] {
        [self.before, self.after]
    }

    /// Whether these two cells are the case's sides, in this order.
    pub fn compares(&self, baseline: &CellId, cell: &CellId) -> bool {
        *baseline == self.before.cell.id && *cell == self.after.cell.id
    }

    /// What the run measured of the case's subject, if that was timed.
    pub fn benchmark(&self) -> Option<&'a Benchmark> {
        self.run?.benchmarks.get(self.name)
    }

    /// The change in time that the reproducer's script is to look for, if one was found.
    pub fn timed_change(&self) -> Option<TimedChange<'a>> {
        // A change that `bisect` found counts only if it is in a time, and not in registers, say.
        if let Some(SearchStep { step, .. }) = self.step {
            let metric = step.metric.name();
            let is_timed = cuda_shim::Metric::ALL
                .iter()
                .any(|timed| timed.name() == metric);
            if !is_timed {
                return None;
            }
            let ratio = step.ratio?;
            return Some(TimedChange { metric, ratio });
        }
        // The comparisons are in order, worst first.
        let worst = self.comparisons.first()?;
        if !matches!(worst.verdict(), Verdict::Slower | Verdict::Faster) {
            return None;
        }
        Some(TimedChange {
            metric: worst.metric.as_ref()?.name(),
            ratio: worst.ratio()?,
        })
    }

    /// Whether both sides were built by the same version of nvcc.
    pub fn has_one_compiler(&self) -> bool {
        let compiler_of = |side: Side| Some(side.toolchain()?.compiler);
        compiler_of(self.before) == compiler_of(self.after)
    }

    /// Whether the GPU that was measured is new enough for code for the architecture `sm`. With no
    /// GPU, every architecture will do.
    pub fn gpu_can_run(&self, sm: u32) -> bool {
        let gpu = self.run.and_then(|run| run.gpu.as_ref());
        gpu.is_none_or(|gpu| sm <= gpu.sm)
    }

    /// The architecture that the reproducer compiles one side for: the one of that side's targets
    /// that the GPU ran, or with no GPU, the newest. For the same architecture, machine code goes
    /// before PTX.
    pub fn target(&self, side: &Side) -> Option<Target> {
        let targets = side.toolchain()?.targets.iter().copied();
        targets.max_by_key(|target| {
            let (Target::MachineCode(Arch { sm, .. }) | Target::Ptx(sm)) = *target;
            let is_machine_code = matches!(target, Target::MachineCode(_));
            (self.gpu_can_run(sm), sm, is_machine_code)
        })
    }

    /// The environment variables that the reproducer sets for one side of the comparison: only
    /// those that bear on the finding. Those that only the other side sets have no value, and are
    /// to be unset.
    pub fn environment(&self, side: &Side<'a>) -> BTreeMap<&'a str, Option<&'a str>> {
        self.variables()
            .filter(|name| self.is_related(name))
            .map(|name| (name, side.cell.env.get(name).map(String::as_str)))
            .collect()
    }

    /// `NAME=value` for each variable that a side sets and that bears on the finding.
    pub fn assignments(&self, side: &Side<'a>) -> Vec<String> {
        self.environment(side)
            .into_iter()
            .filter_map(|(name, value)| Some(format!("{name}={}", value?)))
            .collect()
    }

    /// The variables that a side sets and that the reproducer leaves out.
    pub fn unrelated_variables(&self) -> Vec<&'a str> {
        self.variables()
            .filter(|name| !self.is_related(name))
            .collect()
    }

    /// The names of the variables that either side sets, each once.
    fn variables(&self) -> impl Iterator<Item = &'a str> {
        let before = self.before.cell.env.keys();
        let after = self.after.cell.env.keys();
        before.chain(after).map(String::as_str).unique()
    }

    /// Whether an environment variable belongs in the reproducer: it differs between the two sides,
    /// it steers CUDA or OpenMP, or the code or command names it. The rest are left out, since a
    /// reproducer is sent to others.
    fn is_related(&self, variable: &str) -> bool {
        // These only describe the machine that measured, such as which of its GPUs were visible.
        if LOCAL_VARIABLES.contains(&variable) {
            return false;
        }
        let differs = self.before.cell.env.get(variable) != self.after.cell.env.get(variable);
        let steers = STEERING_PREFIXES
            .iter()
            .any(|prefix| variable.starts_with(prefix));
        differs || steers || self.names_variable(variable)
    }

    /// Whether a variable's name is a string in a library's sources, or is in a command line. The
    /// code may then read that environment variable, so the reproducer keeps it.
    fn names_variable(&self, variable: &str) -> bool {
        match self.origin {
            Origin::Library { library, .. } => {
                let literal = format!("\"{variable}\"");
                let files = library.ingredients.files.iter();
                files
                    .filter_map(|file| self.record.contents.sources.get(file))
                    .any(|text| text.contains(&literal))
            }
            Origin::Program { program, .. } => program
                .cells
                .values()
                .any(|installed| installed.run.contains(variable)),
            Origin::Command => self.name.contains(variable),
        }
    }
}
