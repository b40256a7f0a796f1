//! Whether cells computed the same.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cell::CellId;
use crate::design::Pair;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutputCheck {
    pub cell: CellId,
    pub baseline: CellId,
    pub agreement: Agreement,
    /// What else differed between the two, and was not judged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unjudged: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Agreement {
    Agrees,
    /// The cell's output is wrong, in this way.
    Differs(String),
    /// The two could not be compared, for this reason.
    Unchecked(String),
}

impl Agreement {
    pub fn unsteady_cell(how: &str) -> Self {
        Self::Differs(format!("its output differs from itself, and the baseline's does not: {how}"))
    }

    pub fn unsteady_baseline(how: &str) -> Self {
        Self::Unchecked(format!("its output differs from itself, so no cell is blamed: {how}"))
    }
}

impl OutputCheck {
    pub fn new(pair: &Pair, agreement: Agreement) -> Self {
        Self { cell: pair.cell.clone(), baseline: pair.baseline.clone(), agreement, unjudged: Vec::new() }
    }

    pub fn is_of(&self, pair: &Pair) -> bool {
        (&self.cell, &self.baseline) == (pair.cell, pair.baseline)
    }

    pub fn differs(&self) -> bool {
        matches!(self.agreement, Agreement::Differs(_))
    }

    /// The other cell, if `cell` is one of its two.
    pub(super) fn partner_of(&self, cell: &CellId) -> Option<&CellId> {
        let ends = [[&self.cell, &self.baseline], [&self.baseline, &self.cell]];
        ends.into_iter().find(|[own, _]| *own == cell).map(|[_, other]| other)
    }
}
