//! Regressions that the matrix accepts. Their verdicts stand, but they do not gate.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use wildmatch::WildMatch;

use super::comparison::Comparison;
use super::rule::Verdict;
use super::threshold::covers;
use crate::design::Accept;
use crate::matrix::selects;
use crate::quantity::change;

/// What an `[[accept]]` entry makes of a comparison that it covers.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Acceptance {
    pub reason: String,
    /// As a fraction: 0.1 allows 10% slower.
    pub ceiling: f64,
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
        let gpu = it.gpu.as_deref().unwrap_or_default();
        it.metric.as_ref().is_some_and(|metric| covers(&self.benchmark, &it.benchmark, metric))
            && self.cell.as_ref().is_none_or(|glob| selects(glob, &it.cell))
            && self.gpu.as_ref().is_none_or(|part| WildMatch::new(&format!("*{part}*")).matches(gpu))
    }

    fn title(&self) -> String {
        let narrowed = [(" in ", &self.cell), (" on ", &self.gpu)];
        let narrowed =
            narrowed.into_iter().filter_map(|(word, glob)| Some(format!("{word}{}", glob.as_ref()?)));
        format!("the [[accept]] entry for `{}`{}", self.benchmark, narrowed.collect::<String>())
    }
}

/// The last entry that covers a gated comparison decides. Wrong output and failures are never accepted.
pub fn apply(entries: &[Accept], it: &mut Comparison, higher_is_better: bool) {
    let Some(entry) = entries.iter().rfind(|entry| it.gated && entry.covers(it)) else { return };
    let is_within = |ratio: Option<f64>| {
        ratio.is_some_and(|ratio| if higher_is_better { 1.0 / ratio } else { ratio } <= 1.0 + entry.ceiling.0)
    };
    let state = match it.verdict {
        Verdict::Slower if is_within(it.ratio) => AcceptanceState::Within,
        Verdict::Slower => AcceptanceState::Exceeded,
        Verdict::Undecided if is_within(it.low) && is_within(it.high) => AcceptanceState::Within,
        Verdict::Same | Verdict::Faster => AcceptanceState::Unneeded,
        Verdict::Undecided | Verdict::Wrong | Verdict::Unmeasured => return,
    };
    let acceptance = Acceptance { reason: entry.reason.clone(), ceiling: entry.ceiling.0, state };
    it.gated = state != AcceptanceState::Within;
    it.notes.extend((state != AcceptanceState::Unneeded).then(|| acceptance.sentence()));
    it.accepted = Some(acceptance);
}

/// The entries that could be removed.
pub fn notes<'a>(entries: impl Iterator<Item = &'a Accept>, comparisons: &[Comparison]) -> Vec<String> {
    let note = |entry: &Accept| {
        let covered = comparisons.iter().filter(|it| (it.gated || it.accepted.is_some()) && entry.covers(it));
        let covered = covered.collect_vec();
        let is_well = |it: &&Comparison| matches!(it.verdict, Verdict::Same | Verdict::Faster);
        match covered[..] {
            // A run on one GPU says nothing of an entry for another.
            [] if entry.gpu.is_some() => None,
            [] => Some(format!("{} matches no gated comparison here", entry.title())),
            _ => (covered.iter().all(is_well)).then(|| {
                format!("{} is no longer needed: nothing that it covers is slower here", entry.title())
            }),
        }
    };
    entries.filter_map(note).collect()
}

impl Acceptance {
    pub fn sentence(&self) -> String {
        let (ceiling, reason) = (change(1.0 + self.ceiling), &self.reason);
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
    pub fn is_accepted(&self) -> bool {
        self.accepted.as_ref().is_some_and(|it| it.state == AcceptanceState::Within)
    }
}
