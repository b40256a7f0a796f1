//! Sums up a pair once all its kernels are compared.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::mem;

use itertools::Itertools;
use model::cell::CellId;
use model::quantity::{count, some_of};

use super::{PairAnalysis, SizedCause};
use crate::explain::findings::Triage;
use crate::explain::findings::{Cause, CauseKind, Findings, KernelRow, PairSummary, Unexplained};
use crate::explain::timing::{KernelTiming, Rank};
use crate::rule::Verdict;

/// What a cause has in common with its repeats in other architectures and binaries.
fn identity(cause: &Cause) -> (CauseKind, Option<String>, bool) {
    (cause.kind, cause.kernel.clone(), cause.improved)
}

impl PairAnalysis<'_> {
    /// Completes the findings on a pair of cells once all its kernels are compared, and returns
    /// them. Only now can it tell which changes in time no cause explains, and sum the pair up for
    /// the report.
    pub(super) fn finish(mut self) -> Findings {
        self.name_architectures();
        self.remove_repeats();
        self.findings.unexplained = self
            .timings
            .iter()
            .filter(|timing| timing.moved() && timing.is_of_kernels())
            .unique_by(|timing| &timing.benchmark)
            .filter_map(|timing| self.unexplained(timing))
            .collect();
        // A limit on kernels, such as on registers, must not pass if none could be checked.
        if let Some(why) = self.missing_machine_code.first().cloned() {
            self.note_unchecked_kernels(&why);
        } else if self.findings.kernels.is_empty() && self.count_kernels_only_in(self.cell) == 0 {
            self.note_unchecked_kernels(&format!("{} has no kernels", self.cell));
        }
        self.findings.pairs.push(self.summary());
        self.findings
    }

    /// If a cause shows on only some of a kernel's architectures, adds their names to its evidence.
    /// The user can then tell whether it concerns their GPU.
    fn name_architectures(&mut self) {
        let rows = self.findings.kernels.iter();
        let compared = rows.map(|row| (&row.name, row.arch)).unique();
        let archs_compared = compared.counts_by(|(name, _)| name);
        let archs_found = self
            .causes
            .iter()
            .filter_map(|sized| Some((identity(&sized.cause), sized.arch?)))
            .unique()
            .into_group_map();
        for SizedCause { cause, .. } in &mut self.causes {
            if let Some(kernel) = &cause.kernel
                && let Some(found) = archs_found.get(&identity(cause))
                && archs_compared.get(kernel) > Some(&found.len())
            {
                cause.evidence += &format!(", on {}", some_of(found));
            }
        }
    }

    /// Keeps one of each cause and of each unmatched kernel, which architectures and binaries
    /// repeat. Of a cause, the worst case is kept.
    fn remove_repeats(&mut self) {
        self.findings.causes = mem::take(&mut self.causes)
            .into_iter()
            .sorted_by_key(|sized| {
                (
                    Rank::of(sized.cause.timing.as_ref()),
                    Reverse(sized.size_of_change),
                )
            })
            .map(|sized| sized.cause)
            .unique_by(identity)
            .collect();
        self.findings.unmatched = mem::take(&mut self.findings.unmatched)
            .into_iter()
            .unique_by(|kernel| (kernel.name.clone(), kernel.only_in.clone()))
            .collect();
    }

    fn count_kernels_only_in(&self, cell: &CellId) -> usize {
        self.findings
            .unmatched
            .iter()
            .filter(|kernel| kernel.only_in == *cell)
            .count()
    }

    /// The finding that a benchmark's time moved with no known cause in its kernels. It is `None`
    /// if there is such a cause, or if it is not known which kernels the benchmark launches.
    fn unexplained(&self, timing: &KernelTiming) -> Option<Unexplained> {
        let kernels = self
            .launched
            .iter()
            .filter(|launched| launched.benchmark == timing.benchmark)
            .map(|launched| &self.findings.kernels[launched.row])
            .unique_by(|row| &row.name)
            .collect_vec();
        let mut causes = self.findings.causes.iter();
        if kernels.is_empty() || causes.any(|cause| explains(cause, timing, &kernels)) {
            return None;
        }
        let most_changed = kernels
            .iter()
            .filter(|row| !row.same_code)
            .max_by_key(|row| row.size_of_change());
        let comment = match most_changed {
            Some(row) => comment_on_changed_code(row),
            None => comment_on_identical_code(&kernels, self.differs_only_in_driver),
        };
        Some(Unexplained {
            cell: self.cell.clone(),
            baseline: self.baseline.clone(),
            timing: timing.clone(),
            kernel: most_changed.map(|row| row.name.clone()),
            same_code: most_changed.is_none(),
            sentence: format!("From {} to {}, {timing}{comment}", self.baseline, self.cell),
        })
    }

    /// The line of a report that says how many of a pair's kernels changed, with the counts behind
    /// it. Its list of kernels that are worth timing is left empty, since that needs the rows of
    /// all pairs to be in order.
    fn summary(&self) -> PairSummary {
        let counts = KernelCounts::of(&self.findings.kernels);
        let mut clauses = vec![counts.describe()];
        for cell in [self.baseline, self.cell] {
            let unmatched = self.count_kernels_only_in(cell);
            if unmatched > 0 {
                clauses.push(format!("{unmatched} only in {cell}"));
            }
        }
        clauses.extend(self.missing_machine_code.iter().unique().cloned());
        PairSummary {
            cell: self.cell.clone(),
            baseline: self.baseline.clone(),
            matched: counts.matched,
            changed: counts.changed,
            worth_timing: Vec::new(),
            unoptimised: self.is_unoptimised,
            timed: !self.timings.is_empty(),
            slower_elsewhere: self.has_slowdown_in_unknown_kernels(),
            sentence: format!(
                "{} against {}: {}.",
                self.cell,
                self.baseline,
                clauses.join("; ")
            ),
        }
    }

    /// Whether a benchmark got slower that is not known to launch any of the compared kernels. A
    /// cause in any kernel may then be to blame for it.
    fn has_slowdown_in_unknown_kernels(&self) -> bool {
        let with_known_kernels: HashSet<&str> = self
            .launched
            .iter()
            .map(|launched| launched.benchmark)
            .collect();
        self.timings.iter().any(|timing| {
            timing.verdict == Verdict::Slower
                && timing.is_of_kernels()
                && !with_known_kernels.contains(timing.benchmark.as_str())
        })
    }
}

/// Whether a cause accounts for the timing of a benchmark that launches these `kernels`. It must
/// point the same way, and lie in one of them or be `-G`, which changes them all.
fn explains(cause: &Cause, timing: &KernelTiming, kernels: &[&KernelRow]) -> bool {
    let is_in_kernels = match &cause.kernel {
        Some(name) => kernels.iter().any(|row| row.name == *name),
        None => cause.kind == CauseKind::Debug,
    };
    is_in_kernels && cause.improved == (timing.verdict == Verdict::Faster)
}

/// Ends the report's sentence on a benchmark whose time moved with no known cause. It points the
/// reader to `row`, the benchmark's kernel that changed most.
fn comment_on_changed_code(row: &KernelRow) -> String {
    let old = &row.baseline_figures;
    let new = &row.figures;
    format!(
        ". Cause: none found, though the code of {} changed \
         (registers {} → {}, instructions {} → {}).",
        row.short_name, old.registers, new.registers, old.instructions, new.instructions
    )
}

/// Ends the report's sentence on a benchmark whose time moved though none of its `kernels` changed,
/// with advice on where else to look.
fn comment_on_identical_code(kernels: &[&KernelRow], differs_only_in_driver: bool) -> String {
    let advice = if differs_only_in_driver {
        "look at the driver, which is all that differs"
    } else {
        "look at the host code, the runtime, the environment, or where code and data lie in memory"
    };
    format!(
        ", yet the machine code of {} is identical. That points away from the device compiler: \
         {advice}.",
        some_of(kernels.iter().map(|row| &row.short_name))
    )
}

/// The numbers of a pair's kernels, each of which is counted once over all architectures.
struct KernelCounts {
    /// The kernels that both cells have.
    matched: usize,
    /// The matched kernels whose machine code differs.
    changed: usize,
    /// The changed kernels that are worth timing.
    worth_timing: usize,
}

impl KernelCounts {
    /// Counts the kernels for the line that sums up a pair of cells in a report.
    fn of(rows: &[KernelRow]) -> Self {
        Self {
            matched: count_kernels(rows.iter()),
            changed: count_kernels(rows.iter().filter(|row| !row.same_code)),
            worth_timing: count_kernels(
                rows.iter().filter(|row| row.triage == Triage::WorthTiming),
            ),
        }
    }

    /// A clause such as "of 5 kernels, 1 worth timing and 4 identical".
    fn describe(&self) -> String {
        if self.matched == 0 {
            return "no kernels to compare".into();
        }
        let kernels = count(self.matched, "kernel");
        if self.changed == 0 {
            return format!("identical machine code in {kernels}");
        }
        let groups = [
            (self.worth_timing, "worth timing"),
            (
                self.changed - self.worth_timing,
                "changed with no likely effect on speed",
            ),
            (self.matched - self.changed, "identical"),
        ];
        let groups = groups
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, label)| format!("{number} {label}"));
        format!("of {kernels}, {}", some_of(groups))
    }
}

/// The number of distinct kernels in `rows`, where a kernel has a row for each architecture.
fn count_kernels<'a>(rows: impl Iterator<Item = &'a KernelRow>) -> usize {
    rows.unique_by(|row| (&row.library, &row.name)).count()
}
