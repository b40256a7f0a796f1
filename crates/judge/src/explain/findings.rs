//! What `explain` finds. Every list is worst first, and sentences are ready for any format.

use model::cell::CellId;
use model::code::matching::distance;
use model::code::{Diff, Figures, Proposal};
use model::cuda::Arch;
use schemars::JsonSchema;
use serde::Serialize;

use super::occupancy::Occupancy;
use super::timing::KernelTiming;

/// All that was found in the generated code of one result.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Findings {
    pub pairs: Vec<PairSummary>,
    /// A row for each kernel that both cells of a pair have. The JSON report has these at its top
    /// level.
    #[serde(skip)]
    pub kernels: Vec<KernelRow>,
    pub unmatched: Vec<Unmatched>,
    pub cells: Vec<CellRow>,
    pub causes: Vec<Cause>,
    /// The benchmarks whose time moved with none of the known causes in their kernels.
    pub unexplained: Vec<Unexplained>,
    pub remedies: Vec<Remedy>,
    pub stages: Vec<StageRow>,
    /// The breaches of `[limits]`, any of which fails `--gate`.
    pub breaches: Vec<Breach>,
    /// Why limits could not be checked on a gated pair.
    pub unchecked: Vec<String>,
    pub diffs: Vec<Diff>,
    /// A sentence on each kernel that uses a variable which it never sets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unset_reads: Vec<String>,
    /// A sentence on each larger stack frame that will cost GPU memory.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub larger_stacks: Vec<String>,
    /// What ptxas said of speed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Notice>,
}

/// Something that ptxas said of the speed of a cell's code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct Notice {
    pub cell: CellId,
    /// The kernel's full name. It is absent if ptxas named no kernel.
    pub kernel: Option<String>,
    /// The kernel's short name, or "the build".
    pub subject: String,
    pub text: String,
}

/// A change in a kernel's code that makes it worth timing.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "TriageReason")]
pub struct Reason {
    /// What changed, in a word or two.
    pub topic: &'static str,
    /// What happened, and the figures that show it.
    pub evidence: String,
}

/// Sums up how the kernels of one cell differ from those of its baseline.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PairSummary {
    pub cell: CellId,
    pub baseline: CellId,
    /// The number of kernels that both cells have.
    pub matched: usize,
    /// The number of those whose machine code differs.
    pub changed: usize,
    /// The short names of the changed kernels that are worth timing, the most changed first.
    pub worth_timing: Vec<String>,
    /// Whether both cells were built with `-G`.
    pub unoptimised: bool,
    /// Whether any benchmark has a verdict on its time.
    pub timed: bool,
    /// Whether a benchmark whose kernels are not known got slower, so that any cause may be to
    /// blame for it.
    pub slower_elsewhere: bool,
    pub sentence: String,
}

/// One kernel, for one architecture, in a cell and in its baseline.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct KernelRow {
    pub name: String,
    pub short_name: String,
    /// The kernel's name in the baseline, if it was renamed, or CUB or Thrust spelled it otherwise.
    pub baseline_name: Option<String>,
    pub cell: CellId,
    pub baseline: CellId,
    pub library: String,
    pub arch: Arch,
    #[serde(flatten)]
    pub figures: Figures,
    pub baseline_figures: Figures,
    pub same_code: bool,
    pub triage: Triage,
    /// Why the kernel is worth timing. It is so exactly if there is a reason.
    pub reasons: Vec<Reason>,
    /// What ptxas said of the kernel's speed in the cell.
    pub warnings: Vec<String>,
    /// The occupancy is given only where a launch was seen, and so the block size is known.
    pub occupancy: Option<Occupancy>,
    pub baseline_occupancy: Option<Occupancy>,
    pub timing: Option<KernelTiming>,
}

/// A kernel that only one cell of a pair has.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Unmatched {
    pub name: String,
    pub short_name: String,
    pub only_in: CellId,
    pub missing_from: CellId,
    pub arch: Arch,
    pub figures: Figures,
    /// The full name of the baseline's kernel that this one took the place of, if that is plain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
}

/// The figures of one cell's build. All but the peak are summed over its binaries.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CellRow {
    pub cell: CellId,
    pub build_seconds: Option<f64>,
    pub peak_bytes: Option<u64>,
    pub bytes: u64,
    pub kernels: usize,
    pub targets: Vec<String>,
}

/// How much a kernel has changed, going by its code alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Triage {
    WorthTiming,
    TriviallyChanged,
    Identical,
}

/// The kinds of cause, with those that usually cost the most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    Debug,
    NoMachineCode,
    SerialisedTensorWork,
    PtxasWarning,
    LostInlining,
    LocalMemory,
    Spills,
    UniformSpills,
    PreciseMath,
    DoubleArithmetic,
    LostUnrolling,
    LostFma,
    NarrowLoads,
    NarrowStores,
    LoadsInFlight,
    Occupancy,
    MoreInstructions,
    DeviceRuntime,
    HostCompiler,
}

impl CauseKind {
    /// What a cause of this kind is about, in a word or two for a table.
    pub(super) fn topic(self) -> &'static str {
        match self {
            Self::Debug => "-G",
            Self::NoMachineCode => "machine code",
            Self::SerialisedTensorWork => "tensor work",
            Self::PtxasWarning => "ptxas warns",
            Self::LostInlining => "inlining",
            Self::LocalMemory => "local memory",
            Self::Spills => "spills",
            Self::UniformSpills => "uniform spills",
            Self::PreciseMath => "precise math",
            Self::DoubleArithmetic => "doubles",
            Self::LostUnrolling => "unrolling",
            Self::LostFma => "fusing",
            Self::NarrowLoads => "load width",
            Self::NarrowStores => "store width",
            Self::LoadsInFlight => "loads in flight",
            Self::Occupancy => "occupancy",
            Self::MoreInstructions => "instructions",
            Self::DeviceRuntime => "device runtime",
            Self::HostCompiler => "host compiler",
        }
    }
}

/// How far a cause has been tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "CauseStanding")]
pub enum Standing {
    /// Flags removed it, and won back time where time was measured.
    Confirmed,
    Likely,
    /// Flags removed it, and the loss stayed.
    RuledOut,
}

/// A difference in the generated code that is likely to change its speed.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Cause {
    pub kind: CauseKind,
    pub cell: CellId,
    pub baseline: CellId,
    /// The kernel's full name. It is absent for a cause in the whole build.
    pub kernel: Option<String>,
    /// The kernel's short name, or "the build".
    pub subject: String,
    /// Whether it is the baseline that suffers from the cause. That is told only of what got
    /// faster.
    pub improved: bool,
    pub standing: Standing,
    pub timing: Option<KernelTiming>,
    /// What happened, and the figures that show it.
    pub evidence: String,
    pub advice: Option<String>,
    /// The flags with which `--try` can test the cause. There are none where no flag is the remedy.
    pub try_flags: Vec<String>,
    /// Whether the cause may lie in a loop whose source line a build with `-lineinfo` would give.
    #[serde(skip)]
    pub lacks_line: bool,
    /// An adjustment that may remove the cause, and is not advised until it has been compiled.
    #[serde(skip)]
    pub open_proposal: Option<Proposal>,
    pub sentence: String,
}

/// A benchmark whose time moved, with none of the known causes in its kernels.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Unexplained {
    pub cell: CellId,
    pub baseline: CellId,
    pub timing: KernelTiming,
    /// The one of the benchmark's kernels that changed most.
    pub kernel: Option<String>,
    pub same_code: bool,
    pub sentence: String,
}

/// How much of a loss some extra flags won back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    Whole,
    Partial,
    None,
    Unknown,
}

/// What extra flags did for one slower benchmark or, with no timings, for the causes.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Remedy {
    /// The cell that was built with the extra flags.
    pub cell: CellId,
    /// The cell that it is a copy of, apart from those flags.
    pub of: CellId,
    pub baseline: CellId,
    pub benchmark: Option<String>,
    pub recovery: Recovery,
    pub sentence: String,
}

/// The stage of the compiler that changed a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    FrontEnd,
    Ptxas,
    Both,
}

/// Says which stage of the compiler changed one kernel.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StageRow {
    pub kernel: String,
    pub cell: CellId,
    pub baseline: CellId,
    pub stage: Stage,
    pub sentence: String,
}

/// A kernel or a binary that has grown by more than `[limits]` allows.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Breach {
    pub cell: CellId,
    pub baseline: CellId,
    pub library: String,
    pub kernel: Option<String>,
    /// The key of the limit in `[limits]`.
    pub limit: &'static str,
    pub sentence: String,
}

impl Findings {
    /// Adds what comparing the machine code of one pair of cells gave to the findings on the whole
    /// result, from which the report is made.
    pub(super) fn add_pair(&mut self, of_pair: Self) {
        self.pairs.extend(of_pair.pairs);
        self.kernels.extend(of_pair.kernels);
        self.unmatched.extend(of_pair.unmatched);
        self.causes.extend(of_pair.causes);
        self.unexplained.extend(of_pair.unexplained);
        self.breaches.extend(of_pair.breaches);
        self.unchecked.extend(of_pair.unchecked);
        self.larger_stacks.extend(of_pair.larger_stacks);
    }
}

/// How much a kernel's figures changed, as a whole number so that it can be a sort key. It is 0 for
/// equal figures, and about a million where one of them doubled.
pub(super) fn size_of_change(old: &Figures, new: &Figures) -> i64 {
    (1e6 * distance(old, new)) as i64
}

impl KernelRow {
    /// Whether the row sets the kernel in `cell` against that in `baseline`.
    pub(crate) fn is_between(&self, baseline: &CellId, cell: &CellId) -> bool {
        self.baseline == *baseline && self.cell == *cell
    }

    /// How much the kernel's figures changed, as a key by which to sort rows.
    pub(super) fn size_of_change(&self) -> i64 {
        size_of_change(&self.baseline_figures, &self.figures)
    }

    /// The kernel's full name in the baseline, whether or not it was renamed.
    pub(super) fn name_in_baseline(&self) -> &str {
        self.baseline_name.as_ref().unwrap_or(&self.name)
    }
}

impl Cause {
    /// Whether a measured change of time goes with this cause.
    pub fn moved(&self) -> bool {
        self.timing.as_ref().is_some_and(KernelTiming::moved)
    }

    /// Whether the cause was found by setting `cell` against `baseline`.
    pub(super) fn is_between(&self, baseline: &CellId, cell: &CellId) -> bool {
        self.baseline == *baseline && self.cell == *cell
    }

    /// Whether two causes are of the same kind and in the same kernel, whichever cells they are in.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.kind == other.kind && self.kernel == other.kernel
    }

    /// Tells a reader of the cause, of what the time did, and of any advice. It claims no more than
    /// the timing and the cause's standing support.
    pub(super) fn describe(&self) -> String {
        let Self {
            subject,
            evidence,
            cell,
            baseline,
            ..
        } = self;
        let cells = format!("From {baseline} to {cell}");
        let finding = match &self.timing {
            Some(timing) if timing.moved() => {
                let verdict = match self.standing {
                    Standing::Confirmed => "Confirmed cause",
                    Standing::Likely => "Likely cause",
                    Standing::RuledOut => "Ruled out",
                };
                format!("{cells}, {timing}. {verdict}, in {subject}: {evidence}.")
            }
            // A cause that has cost no time needs no advice.
            Some(timing) => return format!("{cells}, in {subject}, {evidence}, but {timing}."),
            None if self.standing == Standing::Confirmed => {
                format!("{cells}, confirmed in the code of {subject}: {evidence}.")
            }
            // Such a build may not run at all, so "likely to cost time" would understate it.
            None if self.kind == CauseKind::NoMachineCode => {
                format!("{cells}, in {subject}, {evidence}.")
            }
            None => format!("{cells}, likely to cost time in {subject}: {evidence}."),
        };
        match &self.advice {
            Some(advice) => format!("{finding} {advice}"),
            None => finding,
        }
    }
}
