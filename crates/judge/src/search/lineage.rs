//! Which candidates descend from which: a row of releases, or commits that fork and merge.

use fixedbitset::FixedBitSet;

/// The ancestry of a search's candidates, which are numbered with parents before their children.
pub struct Lineage {
    first_parents: Vec<Option<usize>>,
    /// For each candidate, the set of itself and all its ancestors.
    ancestries: Vec<FixedBitSet>,
}

impl Lineage {
    /// The ancestry for a bisection with no branches, as of toolkit releases. They are numbered
    /// from 0 to `last`, and each descends from the one before.
    pub fn row(last: usize) -> Self {
        let mut parents = vec![Vec::new()];
        for parent in 0..last {
            parents.push(vec![parent]);
        }
        Self::of(parents)
    }

    /// Works out the ancestors of each commit in a bisection, so that it can be halved across
    /// merges. Commits go by their indices, and `parents` has those of each. The ones before the
    /// first that has a parent are all taken to be good.
    pub fn of(parents: Vec<Vec<usize>>) -> Self {
        let mut ancestries: Vec<FixedBitSet> = Vec::new();
        for (candidate, own_parents) in parents.iter().enumerate() {
            let mut ancestry = FixedBitSet::with_capacity(parents.len());
            ancestry.insert(candidate);
            for parent in own_parents {
                if let Some(of_parent) = ancestries.get(*parent) {
                    ancestry.union_with(of_parent);
                }
            }
            ancestries.push(ancestry);
        }
        let first_parents = parents
            .iter()
            .map(|own_parents| own_parents.first().copied())
            .collect();
        Self {
            first_parents,
            ancestries,
        }
    }

    /// The number of the last candidate, which is the bad end.
    pub fn last(&self) -> usize {
        self.ancestries.len() - 1
    }

    /// The set of a candidate and all its ancestors.
    pub(super) fn ancestry(&self, candidate: usize) -> &FixedBitSet {
        &self.ancestries[candidate]
    }

    /// The indices of the toolkits or commits in a bisection that may have brought a change that
    /// `to` has and `from` has not: `to` and its ancestors, without `from` and its own.
    pub fn suspects(&self, [from, to]: [usize; 2]) -> FixedBitSet {
        let mut suspects = self.ancestries[to].clone();
        suspects.difference_with(&self.ancestries[from]);
        // The candidates before the first that has a parent are taken to be good.
        let known_good = self
            .first_parents
            .iter()
            .position(Option::is_some)
            .unwrap_or(0);
        suspects.remove_range(..known_good);
        suspects
    }

    /// Follows first parents from the commit with the index `candidate` to the first that is not
    /// among `suspects`. A bisection compares the two, to check that the change came on this
    /// branch.
    pub(super) fn nearest_cleared_ancestor(
        &self,
        mut candidate: usize,
        suspects: &FixedBitSet,
    ) -> Option<usize> {
        while suspects.contains(candidate) {
            candidate = self.first_parents[candidate]?;
        }
        Some(candidate)
    }
}
