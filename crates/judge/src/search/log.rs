//! The questions that a search asks, and all that it has been told. Nothing here does I/O.
//!
//! A search looks for the toolkit, commit or set of flags with which a change came. Each of those
//! that it may try is a *candidate*, and goes by its index in the list of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use model::result::Standing;

use crate::comparison::Comparison;
use crate::rule::Verdict;

/// Two candidates, by number. The one nearer the good end comes first.
pub type CandidatePair = [usize; 2];

/// A pair that differed, and how.
#[derive(Clone, Copy, Debug)]
pub struct Lead {
    pub pair: CandidatePair,
    pub finding: Finding,
}

/// Why a search asks for a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// To see whether the good end and the bad end differ at all.
    Ends,
    /// To compare many candidates at once.
    Survey,
    /// To find which part of a range holds the change.
    Narrow,
    /// To check a step on fresh rounds, which had no part in finding it.
    Confirm,
}

/// How the later candidate of a pair stands against the earlier one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shift {
    Same,
    Worse,
    Better,
    Unsure,
}

/// What comparing a pair side by side showed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Finding {
    pub shift: Shift,
    /// The value of each candidate of the pair, where what is compared has one.
    pub values: Option<[f64; 2]>,
    /// The two ends of a confidence interval for the ratio of the values.
    pub interval: Option<[f64; 2]>,
}

/// The answers of one experiment, which owes nothing to any other.
#[derive(Clone, Debug, Default)]
pub struct Observations {
    pub findings: BTreeMap<CandidatePair, Finding>,
    /// The candidates that could not be tested, each with the reason.
    pub untestable: BTreeMap<usize, String>,
    pub doubts: Vec<String>,
    /// The pairs with the same binaries. Where one half of a change is such a pair, the other half
    /// need not be compared.
    pub identical_pairs: Vec<CandidatePair>,
}

/// Runs one experiment that compares these pairs.
pub type Ask<'a> = &'a mut dyn FnMut(&[CandidatePair], Purpose) -> Result<Observations>;

/// A search's means of asking for experiments, and its record of all their answers.
pub struct SearchLog<'a> {
    ask: Ask<'a>,
    /// All findings, in the order in which they were made. A pair may have several.
    pub findings: Vec<(CandidatePair, Finding)>,
    /// The candidates that cannot be tested, each with the reason.
    pub untestable: BTreeMap<usize, String>,
    pub doubts: Vec<String>,
    /// The pairs that were found to have the same binaries.
    pub identical_pairs: Vec<CandidatePair>,
    /// For each pair that halving ended on, the candidates that may have brought its change.
    pub suspects: BTreeMap<CandidatePair, Vec<usize>>,
}

/// The values that one experiment gave the two candidates of a pair.
struct Link {
    pair: CandidatePair,
    values: [f64; 2],
}

impl Finding {
    /// What a bisection learns from comparing two toolkits or commits where there are no values,
    /// only a direction, as with a command that passes or fails.
    pub const fn of(shift: Shift) -> Self {
        Self {
            shift,
            values: None,
            interval: None,
        }
    }

    /// Whether the pair was shown to differ, for the worse or for the better.
    pub fn changed(&self) -> bool {
        matches!(self.shift, Shift::Worse | Shift::Better)
    }

    /// The value of the later toolkit or commit of a bisection's pair, as a multiple of the earlier
    /// one's. It is `None` if there are no values, or if either is zero.
    pub fn ratio(&self) -> Option<f64> {
        let [from, to] = self.values?;
        let ratio = to / from;
        ratio.is_normal().then_some(ratio)
    }
}

impl<'a> SearchLog<'a> {
    /// Starts the record of a bisection, which calls `ask` to compare toolkits, commits or flag
    /// sets by their indices. `untestable` has those that are already known not to work, each with
    /// the reason.
    pub fn new(ask: Ask<'a>, untestable: BTreeMap<usize, String>) -> Self {
        Self {
            ask,
            findings: Vec::new(),
            untestable,
            doubts: Vec::new(),
            identical_pairs: Vec::new(),
            suspects: BTreeMap::new(),
        }
    }

    /// Compares `pairs` of toolkits, commits or flag sets, given by their indices, in one
    /// experiment. It returns a finding for each pair, and records them for the bisection's later
    /// steps and its report. A pair that could not be compared is unsure.
    pub fn compare(&mut self, pairs: &[CandidatePair], purpose: Purpose) -> Result<Vec<Finding>> {
        if pairs.is_empty() {
            return Ok(Vec::new());
        }
        let observations = (self.ask)(pairs, purpose)?;
        self.untestable.extend(observations.untestable);
        self.doubts.extend(observations.doubts);
        self.identical_pairs.extend(observations.identical_pairs);

        let mut findings = Vec::new();
        for pair in pairs {
            if let Some(&finding) = observations.findings.get(pair) {
                self.findings.push((*pair, finding));
                findings.push(finding);
            } else {
                findings.push(Finding::of(Shift::Unsure));
            }
        }
        Ok(findings)
    }

    /// Compares one pair in an experiment of its own, as [`Self::compare`] does several.
    pub(super) fn compare_one(&mut self, pair: CandidatePair, purpose: Purpose) -> Result<Finding> {
        Ok(self.compare(&[pair], purpose)?[0])
    }

    /// Whether the bisection may still try this candidate: nothing so far says that it fails to
    /// build or to run.
    pub(super) fn can_test(&self, candidate: usize) -> bool {
        !self.untestable.contains_key(&candidate)
    }

    /// The most recent finding on a pair of a bisection's toolkits or commits, if it has been
    /// compared. A pair is compared again to confirm it, and the newer finding is the one that
    /// counts.
    pub fn latest(&self, pair: CandidatePair) -> Option<Finding> {
        self.findings
            .iter()
            .rfind(|(asked, _)| *asked == pair)
            .map(|(_, finding)| *finding)
    }

    /// Whether the pair has been compared, and was the same the last time.
    pub(super) fn was_last_seen_same(&self, pair: CandidatePair) -> bool {
        self.latest(pair)
            .is_some_and(|finding| finding.shift == Shift::Same)
    }

    /// The indices of the toolkits, commits or flag sets that the bisection has compared with
    /// another, without those that turned out untestable. A report shows these as tested.
    pub fn tested(&self) -> BTreeSet<usize> {
        self.findings
            .iter()
            .flat_map(|(pair, _)| *pair)
            .filter(|candidate| self.can_test(*candidate))
            .collect()
    }

    /// Says, for the report of a bisection, whether the toolkit, commit or flag set with this index
    /// was tested, could not be, or was passed by.
    pub fn standing(&self, candidate: usize) -> Standing {
        match self.untestable.get(&candidate) {
            Some(reason) => Standing::Untestable(reason.clone()),
            None if self.tested().contains(&candidate) => Standing::Tested,
            None => Standing::NotLookedAt,
        }
    }

    /// A value for each toolkit or commit that a bisection has measured, by its index, all on a
    /// common scale for the report.
    ///
    /// The machine drifts between experiments, so values from two of them cannot be set side by
    /// side. They are chained to one value instead, by the ratios seen within experiments.
    pub fn values(&self) -> BTreeMap<usize, f64> {
        let links = self.links();
        let mut values = BTreeMap::new();
        // A new chain is started only when no link can extend those that there are.
        while let Some(link) = link_with_known_ends(&links, &values, 1)
            .or_else(|| link_with_known_ends(&links, &values, 0))
        {
            let scale = link.scale_to(&values);
            for (candidate, value) in link.pair.into_iter().zip(link.values) {
                values.entry(candidate).or_insert(value * scale);
            }
        }
        values
    }

    /// The pairs of values that a bisection measured side by side, in the order in which to chain
    /// them into one scale for its report. The closest pairs of toolkits or commits come first, and
    /// among those the latest.
    fn links(&self) -> Vec<Link> {
        let mut links = Vec::new();
        for (pair, finding) in self.findings.iter().rev() {
            if let Some(values) = finding.values {
                links.push(Link {
                    pair: *pair,
                    values,
                });
            }
        }
        links.sort_by_key(
            |Link {
                 pair: [from, to], ..
             }| from.abs_diff(*to),
        );
        links
    }
}

/// The first link, which is two toolkits or commits that were measured side by side, of which
/// exactly `count` have a value in `known`. A bisection's values are put on one scale by such
/// links: one with a known end extends a chain, and one with none starts another.
fn link_with_known_ends<'a>(
    links: &'a [Link],
    known: &BTreeMap<usize, f64>,
    count: usize,
) -> Option<&'a Link> {
    let is_known = |candidate: &&usize| known.contains_key(*candidate);
    links
        .iter()
        .find(|link| link.pair.iter().filter(is_known).count() == count)
}

impl Link {
    /// The factor that brings the values of two toolkits or commits from one experiment to the
    /// scale of those in `known`, since the machine drifts between experiments. It is 1 if neither
    /// of the two is known, or if a value of zero leaves the factor undefined.
    fn scale_to(&self, known: &BTreeMap<usize, f64>) -> f64 {
        for (candidate, own_value) in self.pair.iter().zip(self.values) {
            if let Some(known_value) = known.get(candidate) {
                let scale = known_value / own_value;
                return if scale.is_normal() { scale } else { 1.0 };
            }
        }
        1.0
    }
}

impl From<&Comparison> for Finding {
    /// What a bisection learns from the timed comparison of two toolkits or commits. Its second
    /// value is worked out from the paired ratio, in which drift cancels, and is not the cell's own
    /// figure.
    fn from(comparison: &Comparison) -> Self {
        let shift = match comparison.verdict() {
            Verdict::Slower => Shift::Worse,
            Verdict::Faster => Shift::Better,
            Verdict::Same => Shift::Same,
            Verdict::Wrong | Verdict::Unmeasured | Verdict::Undecided => Shift::Unsure,
        };
        let mut finding = Self::of(shift);
        if let (Some(baseline), Some(ratio)) = (comparison.values.baseline, comparison.ratio()) {
            finding.values = Some([baseline, baseline * ratio]);
        }
        if let (Some(low), Some(high)) = (comparison.low(), comparison.high()) {
            finding.interval = Some([low, high]);
        }
        finding
    }
}
