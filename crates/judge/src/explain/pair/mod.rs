//! Compares the code of one pair of cells, in the light of its timings.

mod gated_limits;
mod kernel;
mod summary;
mod unmatched;

use std::collections::HashMap;

use itertools::Itertools;
use model::cell::CellId;
use model::code::matching::{self, View};
use model::code::{Build, Code, Kernel};
use model::cuda::Arch;
use model::design::{Design, Pair};
use model::metric::Metric;
use model::quantity::some_of;

use super::advice::{self, Subject};
use super::causes::{self, CellBinary, Sign};
use super::findings::{Cause, CauseKind, Findings, Standing};
use super::stacks;
use super::timing::{KernelTiming, Measurements};
use crate::rule::Verdict;

/// What the comparisons of all pairs draw on.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub design: &'a Design,
    pub code: &'a Code,
    /// The name that is printed for each kernel, by its full name.
    pub short_names: &'a HashMap<&'a String, String>,
    pub measurements: &'a Measurements<'a>,
}

impl Inputs<'_> {
    /// The name that is printed for a kernel. It tells the kernel from all others in the result.
    pub fn short_name(&self, kernel: &Kernel) -> String {
        kernel.marked(self.short_names[&kernel.name].clone())
    }

    /// The findings on one pair of the design. Its causes have no sentences yet.
    pub fn compare(self, pair: &Pair) -> Findings {
        let timings = self.measurements.timings(pair.baseline, pair.cell);
        let mut analysis = PairAnalysis::new(self, pair.baseline, pair.cell, &timings);
        analysis.is_gated = pair.gated;
        analysis.differs_only_in_driver = pair.axis.changes_only_driver();
        analysis.run()
    }

    /// What the code of two cells shows by itself, whatever their times did.
    pub fn compare_code_alone(self, baseline: &CellId, cell: &CellId) -> Findings {
        PairAnalysis::new(self, baseline, cell, &[]).run()
    }
}

/// Which way a sign points, going from the baseline to the cell.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Worse,
    Better,
}

impl Direction {
    /// The verdict on a benchmark's time that a sign in this direction would explain.
    fn verdict(self) -> Verdict {
        match self {
            Self::Worse => Verdict::Slower,
            Self::Better => Verdict::Faster,
        }
    }

    /// What a sign in this direction says happened, from the baseline to the cell.
    fn evidence(self, sign: &Sign) -> String {
        match self {
            Self::Worse => sign.worse.clone(),
            Self::Better => sign.better.clone(),
        }
    }
}

/// A cause, with how much its kernel changed, by which the worst of its repeats is chosen.
struct SizedCause {
    cause: Cause,
    size_of_change: i64,
    /// The architecture of the kernel that has it. A cause in a whole build has none.
    arch: Option<Arch>,
}

/// Records that a benchmark launches a kernel.
struct LaunchedKernel<'a> {
    benchmark: &'a str,
    /// The index of the kernel's row in the findings.
    row: usize,
}

/// The comparison of one pair's code, while it is under way.
struct PairAnalysis<'a> {
    inputs: Inputs<'a>,
    baseline: &'a CellId,
    cell: &'a CellId,
    /// Whether `[limits]` binds this pair.
    is_gated: bool,
    /// Whether the two cells run the same binaries under different drivers.
    differs_only_in_driver: bool,
    /// The pair's decided timings, worst first.
    timings: &'a [KernelTiming],
    findings: Findings,
    /// The causes so far, which architectures and binaries may repeat.
    causes: Vec<SizedCause>,
    launched: Vec<LaunchedKernel<'a>>,
    /// A clause for each case in which there was no machine code to compare.
    missing_machine_code: Vec<String>,
    /// Whether both cells built a binary with `-G`.
    is_unoptimised: bool,
}

impl<'a> PairAnalysis<'a> {
    /// Starts the comparison of two cells' machine code, which is to explain their `timings`. It
    /// has found nothing yet, and the matrix's `[limits]` do not bind it until `is_gated` is set.
    fn new(
        inputs: Inputs<'a>,
        baseline: &'a CellId,
        cell: &'a CellId,
        timings: &'a [KernelTiming],
    ) -> Self {
        Self {
            inputs,
            baseline,
            cell,
            is_gated: false,
            differs_only_in_driver: false,
            timings,
            findings: Findings::default(),
            causes: Vec::new(),
            launched: Vec::new(),
            missing_machine_code: Vec::new(),
            is_unoptimised: false,
        }
    }

    /// Compares the machine code of every binary that a cell and its baseline both have, and
    /// returns the likely causes of a change in speed. A binary that only one has is noted, so that
    /// it does not slip past the matrix's `[limits]`. If they have none in common, the findings
    /// have no summary of the pair.
    fn run(mut self) -> Findings {
        let shared = self.inputs.code.shared_builds(self.baseline, self.cell);
        if shared.is_empty() {
            self.note_unchecked_binaries("they share no binary");
            return self.findings;
        }
        for (old, new) in &shared {
            self.compare_builds(old, new);
        }
        let libraries = shared.iter().map(|(_, new)| &new.library).collect_vec();
        self.check_unshared_builds(&libraries);
        self.finish()
    }

    /// Looks for likely causes of a change in speed, and for broken limits, between the baseline's
    /// and the cell's build of one binary. It does so for each GPU that was measured on, or else
    /// for those that were asked for.
    fn compare_builds(&mut self, old: &'a Build, new: &'a Build) {
        self.check_size(old, new);
        if old.binary.debug && new.binary.debug {
            self.is_unoptimised = true;
        }
        let views = self.views(old, new);
        if views.is_empty() {
            self.find_causes_in_build(old, new, None);
            if !new.binary.targets.is_empty() {
                self.missing_machine_code
                    .push("neither has machine code".into());
            }
        }
        for view in views {
            self.find_causes_in_build(old, new, Some(view));
            self.compare_machine_code(old, new, view);
        }
    }

    /// Chooses which machine code of two builds is compared. Each view is a GPU, with the
    /// architecture of the code that each build would run on it. Where the cells differ in their
    /// architecture, each one's own code is set beside the other's.
    fn views(&self, old: &Build, new: &Build) -> Vec<View> {
        if self.inputs.design.compares_architectures() {
            return Vec::from_iter(matching::newest_view(&old.binary, &new.binary));
        }
        let mut gpus = self.inputs.measurements.gpus();
        if gpus.is_empty() {
            gpus.clone_from(&self.inputs.code.asked);
        }
        matching::views(&old.binary, &new.binary, &gpus)
    }

    /// Matches up and compares the kernels that two builds have for the GPU of `view`. Kernels that
    /// only one build has are listed as such in the report.
    fn compare_machine_code(&mut self, old: &'a Build, new: &'a Build, view: View) {
        let (Some(old_arch), Some(new_arch)) = (view.old, view.new) else {
            self.note_missing_machine_code(view);
            return;
        };
        let larger_frame = stacks::larger_frame(
            old.binary.kernels_for(old_arch),
            new.binary.kernels_for(new_arch),
            new_arch.sm,
        );
        if let Some(frame) = larger_frame {
            let kernel = self.inputs.short_name(frame.kernel);
            let sentence = format!(
                "From {} to {}, `{kernel}` {}",
                self.baseline, self.cell, frame.cost
            );
            self.findings.larger_stacks.push(sentence);
        }
        let matched = matching::pair_up(
            old.binary.kernels_for(old_arch),
            new.binary.kernels_for(new_arch),
        );
        for (old_kernel, new_kernel) in matched.both {
            self.compare_kernel(view.gpu, old, old_kernel, new, new_kernel);
        }
        // A kernel must not escape the matrix's `[limits]` on growth by changing its name.
        self.check_new_kernels(new, &matched.only_old, &matched.only_new);
        let replacements = unmatched::replacements(&matched.only_old, &matched.only_new);
        for replacement in &replacements {
            self.compare_replacement(view.gpu, old, replacement.old, new, replacement.new);
        }
        self.add_unmatched(&matched.only_old, &matched.only_new, &replacements);
    }

    /// Notes which of the two cells have no machine code for the GPU of `view`. The pair's summary
    /// then says why no kernels were compared.
    fn note_missing_machine_code(&mut self, view: View) {
        let mut lacking = Vec::new();
        if view.old.is_none() {
            lacking.push(self.baseline);
        }
        if view.new.is_none() {
            lacking.push(self.cell);
        }
        let clause = format!("no machine code for {} in {}", view.gpu, some_of(lacking));
        self.missing_machine_code.push(clause);
    }

    /// A build's binary together with its cell, as the rules on causes take it.
    fn cell_binary(&self, build: &'a Build) -> CellBinary<'a> {
        CellBinary {
            cell: self.inputs.design.cell(&build.cell),
            binary: &build.binary,
        }
    }

    /// Adds the causes that lie in a whole build, such as `-G`, in both directions. `view` names
    /// the GPU that they are to hold for, if there is one.
    fn find_causes_in_build(&mut self, old: &'a Build, new: &'a Build, view: Option<View>) {
        let old = self.cell_binary(old);
        let new = self.cell_binary(new);
        for sign in causes::in_build(old, new, view) {
            self.add_cause_in_build(sign, Direction::Worse, view);
        }
        let reversed = view.map(|view| View {
            old: view.new,
            new: view.old,
            ..view
        });
        for sign in causes::in_build(new, old, reversed) {
            self.add_cause_in_build(sign, Direction::Better, view);
        }
    }

    /// Records a likely cause of a change in speed that lies in a whole build, such as `-G`. The
    /// report tells it beside the worst timing that it could explain.
    fn add_cause_in_build(&mut self, sign: Sign, direction: Direction, view: Option<View>) {
        let measurements = self.inputs.measurements;
        // A benchmark that did not follow the sign does not clear a whole build, so only those that
        // did are looked at.
        let timings = self
            .timings
            .iter()
            .filter(|timing| view.is_none_or(|view| measurements.may_be_from(timing, view.gpu)))
            .filter(|timing| build_can_move(sign.kind, &timing.metric))
            .filter(|timing| timing.verdict == direction.verdict())
            .collect_vec();
        if let Some(cause) = self.cause(sign, direction, None, &timings) {
            self.causes.push(SizedCause {
                cause,
                // This key ranks causes by how much a kernel's figures changed, and a build has
                // none.
                size_of_change: 0,
                arch: None,
            });
        }
    }

    /// Turns a `sign`, which is a suspicious difference in the code of one kernel or else of the
    /// whole build, into a cause for the report. `timings` are those that it could bear on, worst
    /// first.
    ///
    /// It is `None` where the sign explains nothing. That holds for a loss in the code of something
    /// that only got faster, and for a gain in the code that no timing bears out.
    fn cause(
        &self,
        sign: Sign,
        direction: Direction,
        subject: Option<Subject>,
        timings: &[&KernelTiming],
    ) -> Option<Cause> {
        let improved = direction == Direction::Better;
        let agreeing = timings
            .iter()
            .find(|timing| timing.verdict == direction.verdict());
        if agreeing.is_none() && (improved || timings.iter().any(|timing| timing.moved())) {
            return None;
        }
        let kernel = subject.map(|subject| subject.bad.kernel);
        let mut cause = Cause {
            kind: sign.kind,
            cell: self.cell.clone(),
            baseline: self.baseline.clone(),
            kernel: kernel.map(Kernel::label),
            subject: kernel.map_or("the build".into(), |kernel| self.inputs.short_name(kernel)),
            improved,
            standing: Standing::Likely,
            timing: agreeing.or(timings.first()).copied().cloned(),
            lacks_line: sign.lacks_line,
            evidence: direction.evidence(&sign),
            open_proposal: None,
            advice: None,
            try_flags: Vec::new(),
            sentence: String::new(),
        };
        if !improved {
            let given = advice::give(&sign, subject, self.inputs.code);
            cause.advice = Some(given.sentences.join(" "));
            cause.try_flags = given.try_flags;
            cause.open_proposal = given.open_proposal;
        }
        Some(cause)
    }
}

/// Whether a cause of this kind in a whole build can move this metric. The host compiler has no
/// part in a time on the GPU, the device runtime costs only at start-up, and the other kinds are
/// in device code, which has no part in the host's time to enqueue it.
fn build_can_move(kind: CauseKind, metric: &Metric) -> bool {
    match kind {
        CauseKind::HostCompiler => *metric != Metric::Device,
        CauseKind::DeviceRuntime => matches!(metric, Metric::Cold | Metric::Wall | Metric::Memory),
        _ => *metric != Metric::Enqueue,
    }
}
