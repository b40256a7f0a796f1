//! The `[[accept]]` entries of a matrix, which excuse known regressions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::cell::CellId;
use crate::glob::selects;
use crate::quantity::Percent;

/// A known regression or a known absence, which does not keep the gate from passing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Accept {
    /// A glob over benchmarks, or `GLOB:METRIC`. With `missing`, the default is all.
    pub benchmark: Option<String>,
    /// A glob over cells. Default: all.
    pub cell: Option<String>,
    /// A part of the GPU's name. Default: all.
    pub gpu: Option<String>,
    /// How much slower the benchmark may be.
    pub ceiling: Option<Percent>,
    /// Set this in place of a ceiling for what is known to be skipped, absent or left out.
    #[serde(default)]
    pub missing: bool,
    /// Why this is accepted.
    pub reason: String,
}

impl Accept {
    /// Whether this `[[accept]]` entry of the matrix, which excuses a known regression or absence,
    /// covers this cell on the GPU of this name, whatever the benchmark.
    pub fn applies(&self, cell: &CellId, gpu: &str) -> bool {
        if self.cell.as_ref().is_some_and(|glob| !selects(glob, cell)) {
            return false;
        }
        match &self.gpu {
            Some(part) => WildMatch::new(&format!("*{part}*")).matches(gpu),
            None => true,
        }
    }

    /// The words by which a message refers to this `[[accept]]` entry, so that the user can find it
    /// in the matrix.
    pub fn title(&self) -> String {
        let benchmark = self.benchmark.as_deref().unwrap_or("*");
        let mut title = format!("the [[accept]] entry for `{benchmark}`");
        if let Some(cell) = &self.cell {
            title += &format!(" in {cell}");
        }
        if let Some(gpu) = &self.gpu {
            title += &format!(" on {gpu}");
        }
        title
    }

    /// Checks that the keys of this `[[accept]]` entry make sense together. An entry excuses either
    /// a slowdown up to a ceiling, or something that is missing. The error tells the user what to
    /// write.
    pub fn check_keys(&self) -> Result<(), &'static str> {
        if self.reason.trim().is_empty() {
            return Err("say in `reason` why this is accepted");
        }
        if self.ceiling.is_some() && self.missing {
            return Err("give `ceiling` or `missing`, in an entry each");
        }
        if self.ceiling.is_none() && !self.missing {
            return Err("give a `ceiling` such as \"10%\", or `missing = true`");
        }
        if self.benchmark.is_none() && !self.missing {
            return Err("say in `benchmark` what may be slower");
        }
        if self.benchmark.is_none() && self.cell.is_none() {
            return Err("say in `benchmark` or `cell` what is missing");
        }
        Ok(())
    }
}
