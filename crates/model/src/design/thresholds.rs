//! The user's settings for how much of a change matters.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::{Percent, Span};

/// The smallest changes that matter. Each value comes after a selector, which is a metric, a glob
/// over benchmarks, or `GLOB:METRIC`. The last selector that matches wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Thresholds {
    /// The smallest change that matters, as a share of the baseline's value.
    pub relative: Vec<(String, Percent)>,
    /// The smallest change that matters, as a time for each operation.
    pub floors: Vec<(String, Span)>,
}

impl Thresholds {
    /// The thresholds of a matrix's `[thresholds]` and `[floors]` tables, in their order.
    pub fn new(relative: &IndexMap<String, Percent>, floors: &IndexMap<String, Span>) -> Self {
        Self {
            relative: relative.clone().into_iter().collect(),
            floors: floors.clone().into_iter().collect(),
        }
    }

    /// Appends the settings of `later`, which then win wherever both match.
    pub fn override_with(&mut self, later: &Self) {
        self.relative.extend_from_slice(&later.relative);
        self.floors.extend_from_slice(&later.floors);
    }
}
