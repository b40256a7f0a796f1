//! Reads the outcome of `--try`, which builds a slow cell again with flags that may remove a cause.

use itertools::Itertools;
use model::cell::CellId;
use model::quantity::{change, count, some_of};

use crate::explain::findings::{Cause, Findings, Recovery, Remedy, Standing};
use crate::explain::pair::Inputs;
use crate::explain::timing::KernelTiming;
use crate::rule::Verdict;

/// A cell that was built again with extra flags, set against one of its baselines.
pub(super) struct FlagTrial<'a> {
    pub inputs: Inputs<'a>,
    /// The cell that has the extra flags.
    pub rebuilt: &'a CellId,
    /// The cell that is suspected of being slow, and that `rebuilt` is otherwise a copy of.
    pub original: &'a CellId,
    pub baseline: &'a CellId,
    /// The extra flags, as a report prints them.
    pub flags: String,
}

/// A loss of time in the original cell, and what the flags did about it.
struct TimedOutcome {
    loss: KernelTiming,
    remedy: Remedy,
}

/// The subject of each of the original cell's causes, sorted by whether the flags removed it.
#[derive(Default)]
struct CodeOutcome {
    removed: Vec<String>,
    remaining: Vec<String>,
}

impl FlagTrial<'_> {
    /// Reads the outcome of `--try`, which built a slow cell again with extra flags. It confirms or
    /// rules out the causes that the flags removed, and says how much of each loss of time they won
    /// back. With no such loss, it tells what the flags did to the code.
    pub fn evaluate(&self, findings: &mut Findings) {
        let with_flags = self.inputs.compare_code_alone(self.baseline, self.rebuilt);
        if with_flags.pairs.is_empty() {
            let Self {
                original, flags, ..
            } = self;
            let sentence = format!("{original} with {flags} was not built, so it shows nothing.");
            findings
                .remedies
                .push(self.remedy(None, Recovery::Unknown, sentence));
            return;
        }
        let timed = self.timed_outcomes();
        let mut in_code = CodeOutcome::default();
        for cause in &mut findings.causes {
            if !cause.is_between(self.baseline, self.original) || cause.improved {
                continue;
            }
            if is_removed(cause, &with_flags) {
                in_code.removed.push(cause.subject.clone());
                self.update_standing(cause, &timed);
            } else {
                in_code.remaining.push(cause.subject.clone());
            }
        }
        if timed.is_empty() {
            let side_effect = with_flags
                .causes
                .iter()
                .find(|cause| !self.original_has(cause, findings));
            findings
                .remedies
                .push(self.remedy_in_code(&in_code, side_effect));
        }
        findings
            .remedies
            .extend(timed.into_iter().map(|outcome| outcome.remedy));
    }

    /// For each timing in which the original cell is slower than its baseline, how much of that
    /// loss the extra flags of `--try` won back.
    fn timed_outcomes(&self) -> Vec<TimedOutcome> {
        let mut outcomes = Vec::new();
        for loss in self
            .inputs
            .measurements
            .timings(self.baseline, self.original)
        {
            if loss.verdict == Verdict::Slower {
                outcomes.push(TimedOutcome {
                    remedy: self.remedy_for_loss(&loss),
                    loss,
                });
            }
        }
        outcomes
    }

    /// Whether `findings` has a cause like this one in the original cell, without the flags.
    fn original_has(&self, cause: &Cause, findings: &Findings) -> bool {
        let mut known = findings.causes.iter();
        known.any(|known| known.is_between(self.baseline, self.original) && known.is_like(cause))
    }

    /// Confirms a likely cause of a slowdown that the extra flags of `--try` removed from the code,
    /// or rules it out if none of its time came back. It is left as it is where the timings are
    /// unclear. For a cause that was never timed, its removal is enough.
    fn update_standing(&self, cause: &mut Cause, timed: &[TimedOutcome]) {
        // One remedy that works outweighs another that has costs of its own.
        if cause.standing == Standing::Confirmed {
            return;
        }
        let (standing, effect) = if let Some(timing) = &cause.timing {
            let outcome = timed.iter().find(|outcome| outcome.loss == *timing);
            match outcome.map(|outcome| outcome.remedy.recovery) {
                Some(Recovery::Whole) => (Standing::Confirmed, "removes it, and the loss"),
                Some(Recovery::Partial) => (Standing::Confirmed, "removes it, and wins back time"),
                Some(Recovery::None) => (Standing::RuledOut, "removes it, but not the loss"),
                Some(Recovery::Unknown) | None => return,
            }
        } else {
            (Standing::Confirmed, "removes it; its cost was not timed")
        };
        cause.standing = standing;
        cause.advice = Some(format!("{} {effect}.", self.flags));
    }

    /// Tells the user how much of one slowdown the extra flags of `--try` won back, going by how
    /// the cell that was rebuilt with them compares with the original one and with the baseline.
    fn remedy_for_loss(&self, loss: &KernelTiming) -> Remedy {
        let Self {
            flags,
            original,
            baseline,
            ..
        } = self;
        let against_original = self.timing_of_rebuilt(original, loss);
        let against_baseline = self.timing_of_rebuilt(baseline, loss);
        let (recovery, effect) = recovery(
            against_original.as_ref().map(|timing| timing.verdict),
            against_baseline.as_ref().map(|timing| timing.verdict),
        );
        let mut ratios = Vec::new();
        if let Some(timing) = against_original {
            ratios.push(format!("{} against {original}", change(timing.ratio)));
        }
        if let Some(timing) = against_baseline {
            ratios.push(format!("{} against {baseline}", change(timing.ratio)));
        }
        let ratios = if ratios.is_empty() {
            "undecided".into()
        } else {
            ratios.join(", ")
        };
        let KernelTiming {
            benchmark, metric, ..
        } = loss;
        let sentence = format!("{flags} {effect} {benchmark} in {original} ({metric} {ratios}).");
        self.remedy(Some(benchmark.clone()), recovery, sentence)
    }

    /// The rebuilt cell's timing against `other`, on the benchmark, metric and GPU of `loss`. It is
    /// `None` unless that comparison was decided.
    fn timing_of_rebuilt(&self, other: &CellId, loss: &KernelTiming) -> Option<KernelTiming> {
        let timings = self.inputs.measurements.timings(other, self.rebuilt);
        timings
            .into_iter()
            .find(|timing| timing.measures_the_same_as(loss))
    }

    /// Tells the user which likely causes of a slowdown the extra flags of `--try` removed from the
    /// code. It is for when no benchmark was measured as slower, so the entry names none.
    /// `side_effect` is a cause that the flags themselves brought, if there is one.
    fn remedy_in_code(&self, outcome: &CodeOutcome, side_effect: Option<&Cause>) -> Remedy {
        let Self {
            flags,
            original,
            baseline,
            ..
        } = self;
        let mut sentence = format!(
            "In {original} against {baseline}, {flags} {}.",
            outcome.describe()
        );
        if flags.contains("maxrregcount") && self.any_has_launch_bounds(&outcome.remaining) {
            sentence += " ptxas lets __launch_bounds__ overrule that flag.";
        }
        if let Some(cause) = side_effect {
            sentence += &format!(" With it, in {}, {}.", cause.subject, cause.evidence);
        }
        self.remedy(None, outcome.recovery(), sentence)
    }

    /// Whether any of the original cell's kernels with these short names has `__launch_bounds__`.
    /// Those overrule `-maxrregcount`, which explains why trying that flag did nothing.
    fn any_has_launch_bounds(&self, short_names: &[String]) -> bool {
        self.inputs
            .code
            .builds_of(self.original)
            .flat_map(|build| &build.binary.kernels)
            .filter(|kernel| kernel.most_threads.is_some())
            .any(|kernel| short_names.contains(&self.inputs.short_name(kernel)))
    }

    /// The report's entry on what the extra flags of `--try` won back. It names the cell that was
    /// rebuilt with them, the slow original and the baseline.
    fn remedy(&self, benchmark: Option<String>, recovery: Recovery, sentence: String) -> Remedy {
        Remedy {
            cell: self.rebuilt.clone(),
            of: self.original.clone(),
            baseline: self.baseline.clone(),
            benchmark,
            recovery,
            sentence,
        }
    }
}

/// Whether a likely cause of a slowdown is gone from the cell that `--try` rebuilt with extra
/// flags, which is the first step to confirming it. A kernel that could not be compared there has
/// not been shown to be rid of it.
fn is_removed(cause: &Cause, with_flags: &Findings) -> bool {
    let was_compared = match &cause.kernel {
        Some(name) => with_flags.kernels.iter().any(|row| row.name == *name),
        None => true,
    };
    was_compared
        && !with_flags
            .causes
            .iter()
            .any(|remaining| remaining.is_like(cause))
}

/// How much of a slowdown the extra flags of `--try` won back, and the words for that, given the
/// verdicts on the rebuilt cell against the slow original and against the baseline. An undecided
/// comparison has no verdict here.
fn recovery(
    against_original: Option<Verdict>,
    against_baseline: Option<Verdict>,
) -> (Recovery, &'static str) {
    match (against_original, against_baseline) {
        (Some(Verdict::Faster) | None, Some(Verdict::Same | Verdict::Faster)) => {
            (Recovery::Whole, "wins back the whole loss of")
        }
        (Some(Verdict::Faster), Some(_)) => (Recovery::Partial, "wins back part of the loss of"),
        (Some(Verdict::Faster), None) => {
            (Recovery::Partial, "wins back some or all of the loss of")
        }
        (Some(_), Some(Verdict::Slower) | None) => {
            (Recovery::None, "does not win back the loss of")
        }
        _ => (Recovery::Unknown, "has no clear effect on"),
    }
}

impl CodeOutcome {
    /// Says whether the extra flags of `--try` removed all, some or none of the likely causes of a
    /// slowdown from the code. It is unknown if there were none to remove.
    fn recovery(&self) -> Recovery {
        match (&self.removed[..], &self.remaining[..]) {
            ([], []) => Recovery::Unknown,
            (_, []) => Recovery::Whole,
            ([], _) => Recovery::None,
            _ => Recovery::Partial,
        }
    }

    /// Words such as "removes 1 of 2 causes, but not in scale", which tell the user what the extra
    /// flags of `--try` did to the code. They follow the flags in a sentence.
    fn describe(&self) -> String {
        let total = self.removed.len() + self.remaining.len();
        if total == 0 {
            return "has no known cause to remove".into();
        }
        let mut words = format!(
            "removes {} of {}",
            self.removed.len(),
            count(total, "cause")
        );
        if !self.remaining.is_empty() {
            words += &format!(", but not in {}", some_of(self.remaining.iter().unique()));
        }
        words
    }
}
