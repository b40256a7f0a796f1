//! The two sides of a comparison between occasions: the old one and the new one.

use model::cell::CellId;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Old,
    New,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Old, Self::New];

    pub fn name(self) -> &'static str {
        match self {
            Self::Old => "old",
            Self::New => "new",
        }
    }

    /// The name that a stored result's cell has on this side of the joined result, as in
    /// `old/12.4`.
    pub fn qualify(self, cell: &CellId) -> CellId {
        format!("{}/{cell}", self.name()).into()
    }
}

/// The runs on each side. A run is whatever one file holds.
pub struct Sides<T> {
    pub old: Vec<T>,
    pub new: Vec<T>,
}

/// A run as a round of the joined result.
pub struct Round<'a, T> {
    pub number: u32,
    pub side: Side,
    pub run: &'a T,
}

impl<T> Sides<T> {
    pub fn on(&self, side: Side) -> &[T] {
        match side {
            Side::Old => &self.old,
            Side::New => &self.new,
        }
    }

    /// The runs of both sides, the old ones first.
    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.old.iter().chain(&self.new)
    }

    /// The old runs and then the new ones, each as a round of its own, numbered from 1. They were
    /// measured apart, so no two share a number, which would have their samples compared as pairs.
    pub fn rounds(&self) -> Vec<Round<'_, T>> {
        let mut rounds = Vec::new();
        for side in Side::BOTH {
            for run in self.on(side) {
                let number = rounds.len() as u32 + 1;
                rounds.push(Round { number, side, run });
            }
        }
        rounds
    }
}

impl<T: PartialEq> Sides<T> {
    /// Drops each run that repeats an earlier one on its side, and adds a note for each. A copy
    /// would make the noise look smaller than it is.
    pub fn without_copies(old: Vec<T>, new: Vec<T>, notes: &mut Vec<String>) -> Self {
        Self {
            old: distinct(old, notes),
            new: distinct(new, notes),
        }
    }
}

/// Keeps the first of each set of equal runs, and adds a note for each run that it drops. A copied
/// file would make the noise look smaller than it is.
fn distinct<T: PartialEq>(runs: Vec<T>, notes: &mut Vec<String>) -> Vec<T> {
    let mut distinct = Vec::new();
    for run in runs {
        if distinct.contains(&run) {
            notes.push("files that hold the very same times count as one run".into());
        } else {
            distinct.push(run);
        }
    }
    distinct
}
