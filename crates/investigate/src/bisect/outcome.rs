//! Turns one finished search into the [`Bisection`] that a result keeps.

use itertools::Itertools;
use judge::search::{CandidatePair, Finding, Lead, Lineage, SearchLog, Shift};
use model::cell::CellId;
use model::result::{Bisection, Candidate, SearchAxis, Step};

use super::candidates::Candidates;
use super::oracles::Subject;

/// What the search for one subject came to.
pub struct Outcome<'a, 'ask> {
    pub candidates: &'a Candidates,
    /// How the candidates follow from each other. Sets of flags have no such order.
    pub lineage: Option<&'a Lineage>,
    pub subject: &'a Subject,
    /// Every comparison that the search made.
    pub log: &'a SearchLog<'ask>,
    /// The pairs of candidates between which the subject changes.
    pub steps: &'a [Lead],
}

impl Outcome<'_, '_> {
    /// Describes a finished search as a result stores it, with the names of the toolkits, commits
    /// or flags in place of the numbers that the search knew them by.
    pub fn to_bisection(&self) -> Bisection {
        let values = self.log.values();
        let candidates = self.listed().into_iter().map(|candidate| Candidate {
            name: self.name(candidate),
            standing: self.log.standing(candidate),
            value: values.get(&candidate).copied(),
        });
        let steps = self
            .steps
            .iter()
            .map(|lead| self.step(lead.pair, &lead.finding));
        // The report says so if the first comparison, that of the two ends, found no change.
        let ends_agree = self.log.findings.first().is_some_and(|(pair, finding)| {
            *pair == self.candidates.ends() && finding.shift == Shift::Same
        });
        Bisection {
            over: self.candidates.over(),
            subject: self.subject.name.clone(),
            metric: self.subject.metric.clone(),
            unit: self.subject.unit.clone(),
            candidates: candidates.collect(),
            steps: steps.collect(),
            ends_agree,
            doubts: self.doubts(),
        }
    }

    fn name(&self, candidate: usize) -> CellId {
        CellId::from(self.candidates.name(candidate))
    }

    /// Whether the candidates lie in one line, as releases do. Commits branch, and sets of flags
    /// have no order.
    fn is_linear(&self) -> bool {
        self.lineage.is_some() && self.candidates.over() != SearchAxis::Commits
    }

    /// The numbers of the toolkits, commits or sets of flags that a bisection's result lists, in
    /// order. Every release is listed, but of commits and of sets of flags, which can be very many,
    /// only those that the search met.
    fn listed(&self) -> Vec<usize> {
        if self.is_linear() {
            return (0..=self.candidates.last()).collect();
        }
        let mut met = self.log.tested();
        met.extend(self.log.untestable.keys());
        met.extend(self.candidates.ends());
        let mut listed = Vec::from_iter(met);
        if self.lineage.is_none() {
            // A set has one bit for each flag, so this puts the smallest sets first.
            listed.sort_by_key(|set| (set.count_ones(), *set));
        }
        listed
    }

    /// Describes, for the result, a change that the bisection found between two toolkits, commits
    /// or sets of flags: its size, its direction, and what lies untested between them.
    fn step(&self, [from, to]: CandidatePair, finding: &Finding) -> Step {
        Step {
            benchmark: self.subject.name.clone(),
            metric: self.subject.metric.clone(),
            from: self.name(from),
            to: self.name(to),
            ratio: finding.ratio(),
            low: finding.interval.map(|[low, _]| low),
            high: finding.interval.map(|[_, high]| high),
            worse: finding.shift == Shift::Worse,
            untested: self.other_suspects([from, to]),
        }
    }

    /// The releases or commits, other than `to`, that may have brought the change between `from`
    /// and `to`. The search could not rule them out, so the report names them as untested.
    fn other_suspects(&self, [from, to]: CandidatePair) -> Vec<CellId> {
        // They are those that halving left over, or else what the ancestry puts between the two.
        // Sets of flags have no ancestry.
        let suspects = match (self.log.suspects.get(&[from, to]), self.lineage) {
            (Some(left_by_halving), _) => left_by_halving.clone(),
            (None, Some(lineage)) => lineage.suspects([from, to]).ones().collect(),
            (None, None) => Vec::new(),
        };
        suspects
            .into_iter()
            .filter(|suspect| *suspect != to)
            .map(|suspect| self.name(suspect))
            .collect()
    }

    /// The caveats to print with a bisection's result: those that came up while comparing, without
    /// repeats, and a sentence on the pairs that stayed undecided.
    fn doubts(&self) -> Vec<String> {
        let mut doubts = self.log.doubts.clone();
        let unsettled = self.unsettled_pairs();
        if !unsettled.is_empty() {
            let pairs = unsettled
                .into_iter()
                .map(|pair| self.candidates.label(pair))
                .join(", ");
            doubts.push(format!("Undecided, so a change is not ruled out: {pairs}."));
        }
        doubts.into_iter().unique().collect()
    }

    /// The pairs of releases or commits that may still hide a change, of which the report warns.
    /// They were not shown to be alike, and no change that was found or other comparison accounts
    /// for them.
    fn unsettled_pairs(&self) -> Vec<CandidatePair> {
        let compared = self.log.findings.iter().map(|(pair, _)| *pair);
        let (alike, others): (Vec<CandidatePair>, Vec<CandidatePair>) =
            compared.unique().partition(|pair| {
                let latest = self.log.latest(*pair);
                latest.is_some_and(|finding| finding.shift == Shift::Same)
            });
        others
            .iter()
            .copied()
            .filter(|pair| !self.is_accounted_for(*pair, &alike, &others))
            .sorted()
            .collect()
    }

    /// Whether a bisection's report can omit its warning about a pair that was not shown to be
    /// alike. Among releases, it can if the pair holds or lies within a change that was found, lies
    /// within a pair that is alike, or was narrowed further. Among commits or flags, it can if the
    /// pair differs and the search found a change. The pairs that were compared are split into
    /// those shown to be `alike` and the `others`.
    fn is_accounted_for(
        &self,
        pair: CandidatePair,
        alike: &[CandidatePair],
        others: &[CandidatePair],
    ) -> bool {
        if !self.is_linear() {
            let latest = self.log.latest(pair);
            return !self.steps.is_empty() && latest.is_some_and(|finding| finding.changed());
        }
        let is_nested_with_a_step = self
            .steps
            .iter()
            .any(|step| spans(step.pair, pair) || spans(pair, step.pair));
        let is_ruled_out = alike.iter().any(|wider| spans(*wider, pair));
        let was_narrowed = others
            .iter()
            .any(|inner| *inner != pair && spans(pair, *inner));
        is_nested_with_a_step || is_ruled_out || was_narrowed
    }
}

/// Whether the first range of candidates includes all of the second.
fn spans([outer_from, outer_to]: CandidatePair, [inner_from, inner_to]: CandidatePair) -> bool {
    outer_from <= inner_from && inner_to <= outer_to
}
