//! Whether cells computed the same.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Benchmark;
use crate::design::Pair;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutputCheck {
    pub cell: String,
    pub baseline: String,
    pub agreement: Agreement,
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
    pub fn is_of(&self, pair: &Pair) -> bool {
        self.cell == pair.cell && self.baseline == pair.baseline
    }

    pub fn differs(&self) -> bool {
        matches!(self.agreement, Agreement::Differs(_))
    }

    /// The other cell, if `cell` is one of its two.
    fn partner_of(&self, cell: &str) -> Option<&str> {
        let ends = [[&self.cell, &self.baseline], [&self.baseline, &self.cell]];
        ends.into_iter().find(|[own, _]| *own == cell).map(|[_, other]| other.as_str())
    }
}

impl Benchmark {
    pub fn set_output(&mut self, pair: &Pair, agreement: Agreement) {
        self.outputs.retain(|it| !it.is_of(pair));
        self.outputs.push(OutputCheck { cell: pair.cell.into(), baseline: pair.baseline.into(), agreement });
    }

    /// What stands against these two cells' outputs being the same. After a change of baseline they may
    /// never have been set side by side; they then agree if a chain of agreements joins them.
    pub fn output_objection(&self, pair: &Pair) -> Option<&OutputCheck> {
        let objects = |it: &&OutputCheck| it.agreement != Agreement::Agrees;
        if let Some(direct) = self.outputs.iter().find(|it| it.partner_of(pair.cell) == Some(pair.baseline)) {
            return Some(direct).filter(objects);
        }
        self.outputs.iter().find(objects)?;
        let [ours, theirs] = [pair.cell, pair.baseline].map(|cell| self.agreeing_with(cell));
        let nearness = |it: &OutputCheck| {
            let ends = |cells: &HashSet<&str>| cells.contains(&*it.cell) || cells.contains(&*it.baseline);
            (u8::from(ends(&ours)) + u8::from(ends(&theirs)), it.differs())
        };
        let nearest = self.outputs.iter().filter(objects).max_by_key(|it| nearness(it));
        nearest.filter(|it| nearness(it).0 > 0 && !ours.contains(pair.baseline))
    }

    fn agreeing_with<'a>(&'a self, cell: &'a str) -> HashSet<&'a str> {
        let (mut found, mut fresh) = (HashSet::from([cell]), vec![cell]);
        while let Some(cell) = fresh.pop() {
            let agreements = self.outputs.iter().filter(|it| it.agreement == Agreement::Agrees);
            fresh.extend(agreements.filter_map(|it| it.partner_of(cell)).filter(|other| found.insert(other)));
        }
        found
    }
}
