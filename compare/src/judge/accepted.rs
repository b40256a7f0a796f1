//! Regressions and absences that the matrix accepts. Their verdicts stand, but they do not gate.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use wildmatch::WildMatch;

use super::attribution::Attribution;
use super::comparison::Comparison;
use super::rule::Verdict;
use super::threshold::covers;
use crate::design::Accept;
use crate::matrix::selects;
use crate::quantity::change;
use crate::result::{PartKind, Record};

/// What an `[[accept]]` entry makes of a comparison that it covers.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Acceptance {
    pub reason: String,
    /// As a fraction: 0.1 allows 10% slower. Null for what is accepted as missing.
    pub ceiling: Option<f64>,
    pub state: AcceptanceState,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AcceptanceState {
    Within,
    Exceeded,
    /// The comparison is `same` or `faster`.
    Unneeded,
}

impl Accept {
    fn covers(&self, it: &Comparison) -> bool {
        let metric = it.metric.as_deref().unwrap_or_default();
        self.benchmark.as_ref().is_none_or(|selector| covers(selector, &it.benchmark, metric))
            && self.covers_cell(&it.cell)
            && self.covers_gpu(it.gpu.as_deref().unwrap_or_default())
    }

    fn covers_cell(&self, cell: &str) -> bool {
        self.cell.as_ref().is_none_or(|glob| selects(glob, cell))
    }

    fn covers_gpu(&self, gpu: &str) -> bool {
        self.gpu.as_ref().is_none_or(|part| WildMatch::new(&format!("*{part}*")).matches(gpu))
    }

    /// Whether it accepts that a whole toolkit or cell is missing.
    pub(super) fn excuses(&self, name: &str, record: &Record) -> bool {
        let mut gpus = record.runs.iter().map(|run| run.gpu.as_ref().map_or("", |gpu| &gpu.name));
        self.missing
            && self.benchmark.as_deref().is_none_or(|glob| glob == "*")
            && self.covers_cell(name)
            && gpus.all(|gpu| self.covers_gpu(gpu))
    }

    fn title(&self) -> String {
        let narrowed = [(" in ", &self.cell), (" on ", &self.gpu)];
        let narrowed =
            narrowed.into_iter().filter_map(|(word, glob)| Some(format!("{word}{}", glob.as_ref()?)));
        let benchmark = self.benchmark.as_deref().unwrap_or("*");
        format!("the [[accept]] entry for `{benchmark}`{}", narrowed.collect::<String>())
    }
}

/// The last entry that covers a gated comparison decides. Wrong output and failures are never accepted.
pub fn apply(entries: &[Accept], it: &mut Comparison) {
    let is_lost = it.verdict == Verdict::Unmeasured;
    let fits = |entry: &&Accept| it.gated && entry.missing == is_lost && entry.covers(it);
    let Some(entry) = entries.iter().rfind(fits) else { return };
    let ceiling = entry.ceiling.map(|ceiling| ceiling.0);
    let is_within =
        |ratio: Option<f64>| ratio.zip(ceiling).is_some_and(|(ratio, most)| it.loss(ratio) <= most + 1e-12);
    let state = match it.verdict {
        Verdict::Slower if is_within(it.ratio) => AcceptanceState::Within,
        Verdict::Slower => AcceptanceState::Exceeded,
        Verdict::Undecided if is_within(it.low) && is_within(it.high) => AcceptanceState::Within,
        // It would pass if it were decided.
        Verdict::Undecided if it.looks_much_worse() && is_within(it.ratio) => AcceptanceState::Within,
        Verdict::Unmeasured if it.missing => AcceptanceState::Within,
        Verdict::Same | Verdict::Faster => AcceptanceState::Unneeded,
        Verdict::Undecided | Verdict::Wrong | Verdict::Unmeasured => return,
    };
    it.accept(Acceptance { reason: entry.reason.clone(), ceiling, state });
}

/// A program's totals are accepted as far as its accepted kernels account for them.
pub fn apply_to_totals(program: &Attribution, comparisons: &mut [Comparison]) {
    let is_own = |it: &Comparison| it.cell == program.cell && it.baseline == program.baseline;
    let accepted =
        comparisons.iter().filter(|it| is_own(it) && it.is_accepted() && it.part == Some(PartKind::Kernel));
    let losses = accepted.filter_map(|it| {
        let share = program.parts.iter().find(|share| share.benchmark == it.benchmark)?;
        Some((share.baseline_ns * (share.ratio - 1.0), it.accepted.as_ref()?.reason.clone()))
    });
    let (losses, reasons): (Vec<f64>, Vec<String>) = losses.filter(|(lost, _)| *lost > 0.0).unzip();
    let is_total = |it: &&mut Comparison| is_own(it) && it.benchmark == program.program && it.is_total();
    for it in comparisons.iter_mut().filter(is_total).filter(|it| it.gated && !losses.is_empty()) {
        let Some(((ratio, threshold), before)) = it.ratio.zip(it.threshold).zip(it.baseline_value) else {
            continue;
        };
        let ceiling = losses.iter().sum::<f64>() / before + threshold;
        if (it.verdict == Verdict::Slower || it.looks_much_worse()) && it.loss(ratio) <= ceiling {
            let reason = reasons.iter().unique().join("; ");
            it.accept(Acceptance { reason, ceiling: Some(ceiling), state: AcceptanceState::Within });
        }
    }
}

/// The entries that could be removed.
pub fn notes(record: &Record, comparisons: &[Comparison]) -> Vec<String> {
    let note = |entry: &Accept| {
        let covered = comparisons.iter().filter(|it| (it.gated || it.accepted.is_some()) && entry.covers(it));
        let covered = covered.collect_vec();
        let (is_well, ill): (fn(&&Comparison) -> bool, _) = match entry.missing {
            true => (|it| it.verdict != Verdict::Unmeasured, "missing"),
            false => (|it| matches!(it.verdict, Verdict::Same | Verdict::Faster), "slower"),
        };
        match covered[..] {
            _ if record.design.left_out.iter().any(|it| entry.excuses(&it.name, record)) => None,
            // A run on one GPU says nothing of an entry for another.
            [] if entry.gpu.is_some() => None,
            [] => Some(format!("{} matches no gated comparison here", entry.title())),
            _ => (covered.iter().all(is_well)).then(|| {
                format!("{} is no longer needed: nothing that it covers is {ill} here", entry.title())
            }),
        }
    };
    record.design.accepted.iter().filter_map(note).collect()
}

impl Acceptance {
    pub fn sentence(&self) -> String {
        let (reason, Some(ceiling)) = (&self.reason, self.ceiling.map(|it| change(1.0 + it))) else {
            return format!("accepted as missing: {}", self.reason);
        };
        match self.state {
            AcceptanceState::Within => format!("accepted up to {ceiling}: {reason}"),
            AcceptanceState::Exceeded => format!("past its accepted ceiling of {ceiling}: {reason}"),
            AcceptanceState::Unneeded => {
                format!("accepted up to {ceiling}, which is no longer needed: {reason}")
            }
        }
    }
}

impl Comparison {
    fn accept(&mut self, acceptance: Acceptance) {
        self.gated = acceptance.state != AcceptanceState::Within;
        self.notes.extend((acceptance.state != AcceptanceState::Unneeded).then(|| acceptance.sentence()));
        self.accepted = Some(acceptance);
    }

    pub fn is_accepted(&self) -> bool {
        self.accepted.as_ref().is_some_and(|it| it.state == AcceptanceState::Within)
    }
}
