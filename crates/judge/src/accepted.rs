//! Regressions and absences that the matrix accepts. Their verdicts stand, but they do not gate.

use itertools::Itertools;
use model::design::Accept;
use model::quantity::change;
use model::result::{PartKind, Record};

use super::attribution::Attribution;
use super::comparison::{Acceptance, AcceptanceState, Comparison, Lack};
use super::rule::Verdict;
use super::threshold;

fn covers(entry: &Accept, it: &Comparison) -> bool {
    let names_it = |selector: &String| threshold::covers(selector, &it.benchmark, it.metric.as_ref());
    entry.benchmark.as_ref().is_none_or(names_it)
        && entry.applies(&it.cell, it.gpu.as_deref().unwrap_or_default())
}

/// The entry that accepts that a whole toolkit or cell is missing.
pub fn excuse<'a>(name: &str, record: &'a Record) -> Option<&'a Accept> {
    let gpus = record.runs.iter().map(|run| run.gpu.as_ref().map_or("", |gpu| &gpu.name));
    let gpus = gpus.chain(record.runs.is_empty().then_some(""));
    record.design.accepted.iter().rfind(|entry| {
        entry.missing
            && entry.benchmark.as_deref().is_none_or(|glob| glob == "*")
            && gpus.clone().all(|gpu| entry.applies(&name.into(), gpu))
    })
}

/// The last entry that covers a gated comparison decides. Wrong output and failures are never accepted.
pub fn apply(entries: &[Accept], it: &mut Comparison) {
    let is_lost = it.verdict() == Verdict::Unmeasured;
    let fits = |entry: &&Accept| it.gated && entry.missing == is_lost && covers(entry, it);
    let Some(entry) = entries.iter().rfind(fits) else { return };
    let ceiling = entry.ceiling.map(|ceiling| ceiling.0);
    let is_within =
        |ratio: Option<f64>| ratio.zip(ceiling).is_some_and(|(ratio, most)| it.loss(ratio) <= most + 1e-12);
    let state = match it.verdict() {
        Verdict::Slower if is_within(it.ratio()) => AcceptanceState::Within,
        Verdict::Slower => AcceptanceState::Exceeded,
        Verdict::Undecided if is_within(it.low()) && is_within(it.high()) => AcceptanceState::Within,
        // It would pass if it were decided.
        Verdict::Undecided if it.is_unproven() && is_within(it.ratio()) => AcceptanceState::Within,
        Verdict::Unmeasured if it.lack().is_some_and(Lack::is_absence) => AcceptanceState::Within,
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
        let Some(((ratio, threshold), before)) = it.ratio().zip(it.threshold()).zip(it.values.baseline)
        else {
            continue;
        };
        let ceiling = losses.iter().sum::<f64>() / before + threshold;
        if (it.verdict() == Verdict::Slower || it.is_unproven()) && it.loss(ratio) <= ceiling {
            let reason = reasons.iter().unique().join("; ");
            it.accept(Acceptance { reason, ceiling: Some(ceiling), state: AcceptanceState::Within });
        }
    }
}

/// The entries that could be removed.
pub fn notes(record: &Record, comparisons: &[Comparison]) -> Vec<String> {
    let note = |entry: &Accept| {
        let covered =
            comparisons.iter().filter(|it| (it.gated || it.accepted.is_some()) && covers(entry, it));
        let covered = covered.collect_vec();
        let (is_well, ill): (fn(&&Comparison) -> bool, _) = match entry.missing {
            true => (|it| it.verdict() != Verdict::Unmeasured, "missing"),
            false => (|it| matches!(it.verdict(), Verdict::Same | Verdict::Faster), "slower"),
        };
        match covered[..] {
            _ if record.design.left_out.iter().any(|it| excuse(&it.name, record) == Some(entry)) => None,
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
}
