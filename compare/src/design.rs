//! The experiment: its cells, which are compared with which, and how much of a change matters.
//! The plan makes it, and bundles and results carry it.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkits::{Target, Version};

use crate::error::{bad_input, suggest};
use crate::quantity::{Percent, Span};

pub const MOST_CELLS: usize = 1000;
/// The value of an axis that cells' names leave out.
pub const DEFAULT: &str = "default";
const CONTROL: &str = " (control)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    #[serde(alias = "toolkits")]
    Toolkit,
    Flags,
    Env,
}

impl Axis {
    pub const ALL: [Self; 3] = [Self::Toolkit, Self::Flags, Self::Env];
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Design {
    pub cells: Vec<Cell>,
    pub baseline: String,
    /// The axes whose comparisons decide `--gate`.
    pub gate: Vec<Axis>,
    pub thresholds: Thresholds,
    pub accepted: Vec<Accept>,
    /// Where set, the one metric that is judged.
    pub focus: Option<String>,
    /// What was asked for, and has no cells.
    #[serde(default)]
    pub left_out: Vec<LeftOut>,
    /// What a reader should know about the cells.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cell {
    pub name: String,
    /// Its value on each axis, in the order of [`Axis::ALL`].
    pub point: [String; 3],
    pub flags: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Absent where the toolkit could not be had, and for samples from elsewhere.
    pub toolchain: Option<Toolchain>,
    /// Set for a cell off the grid: the cells that it is compared with.
    pub against: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Toolchain {
    pub compiler: Version,
    /// What `nvcc --version` prints.
    pub compiler_text: String,
    /// Where it is not the compiler's own.
    pub ptxas: Option<Version>,
    pub runtime: Version,
    pub host_compiler: String,
    pub targets: Vec<Target>,
}

/// Settings by selector: a metric, a glob over benchmarks, or `GLOB:METRIC`. The last match wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Thresholds {
    pub relative: Vec<(String, Percent)>,
    pub floors: Vec<(String, Span)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    pub name: String,
    pub reason: String,
}

impl fmt::Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} is left out: {}", self.name, self.reason)
    }
}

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
    /// How much slower it may be.
    pub ceiling: Option<Percent>,
    /// In place of a ceiling: it is known to be skipped, absent or left out.
    #[serde(default)]
    pub missing: bool,
    pub reason: String,
}

impl Accept {
    /// What is wrong with the keys taken together.
    pub fn check_keys(&self) -> Result<(), &'static str> {
        match self {
            _ if self.reason.trim().is_empty() => Err("say in `reason` why this is accepted"),
            Self { ceiling: Some(_), missing: true, .. } => {
                Err("give `ceiling` or `missing`, in an entry each")
            }
            Self { ceiling: None, missing: false, .. } => {
                Err("give a `ceiling` such as \"10%\", or `missing = true`")
            }
            Self { benchmark: None, missing: false, .. } => Err("say in `benchmark` what may be slower"),
            Self { benchmark: None, cell: None, .. } => Err("say in `benchmark` or `cell` what is missing"),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair<'a> {
    pub cell: &'a str,
    pub baseline: &'a str,
    pub axis: Axis,
    pub gated: bool,
}

/// The name under which a cell runs a second time, against itself.
pub fn control_of(cell: &str) -> String {
    format!("{cell}{CONTROL}")
}

/// The cell that runs under this name, as itself or as its control.
pub fn cell_of(seat: &str) -> &str {
    seat.strip_suffix(CONTROL).unwrap_or(seat)
}

impl Cell {
    pub fn at(point: [&str; 3]) -> Self {
        let named = point.iter().enumerate().filter(|(axis, value)| *axis == 0 || **value != DEFAULT);
        Self {
            name: named.map(|(_, value)| value).join("/"),
            point: point.map(String::from),
            flags: Vec::new(),
            env: BTreeMap::new(),
            toolchain: None,
            against: None,
        }
    }

    /// Its flags and its environment.
    pub fn settings(&self) -> String {
        self.flags
            .iter()
            .cloned()
            .chain(self.env.iter().map(|(name, value)| format!("{name}={value}")))
            .join(" ")
    }
}

impl Design {
    /// Cells that are only names, each compared with the first.
    pub fn of_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let cells: Vec<Cell> = names.into_iter().map(|name| Cell::at([name, DEFAULT, DEFAULT])).collect();
        let baseline = cells.first().map(|cell| cell.name.clone()).unwrap_or_default();
        Self { cells, baseline, gate: vec![Axis::Toolkit], ..Self::default() }
    }

    pub fn cell(&self, name: &str) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.name == name)
    }

    pub fn set_baseline(&mut self, name: &str) -> Result<()> {
        if self.cell(name).is_none() {
            let names = self.cells.iter().map(|cell| cell.name.as_str());
            return Err(bad_input!("no cell is named `{name}`; {}", suggest(name, names)));
        }
        self.baseline = name.to_owned();
        Ok(())
    }

    /// Along each axis, every cell against the one that has the baseline's value there.
    pub fn pairs(&self) -> Vec<Pair<'_>> {
        let Some(origin) = self.cell(&self.baseline) else { return Vec::new() };
        let grid = || self.cells.iter().filter(|cell| cell.against.is_none());
        let at: HashMap<&[String; 3], &Cell> = grid().map(|cell| (&cell.point, cell)).collect();
        let mut pairs = Vec::new();
        for (index, axis) in Axis::ALL.into_iter().enumerate() {
            for cell in grid().filter(|cell| cell.point[index] != origin.point[index]) {
                let mut point = cell.point.clone();
                point[index].clone_from(&origin.point[index]);
                if let Some(baseline) = at.get(&point) {
                    let gated = self.gate.contains(&axis);
                    pairs.push(Pair { cell: &cell.name, baseline: &baseline.name, axis, gated });
                }
            }
        }
        for cell in &self.cells {
            for baseline in cell.against.iter().flatten().filter_map(|name| self.cell(name)) {
                let axis = if cell.point[0] == baseline.point[0] { Axis::Flags } else { Axis::Toolkit };
                pairs.push(Pair { cell: &cell.name, baseline: &baseline.name, axis, gated: false });
            }
        }
        pairs
    }

    /// Toolkits gate; where there is only one, the other axes do.
    pub fn usual_gate(&self) -> Vec<Axis> {
        if self.cells.iter().map(|cell| &cell.point[0]).all_equal() {
            Axis::ALL.to_vec()
        } else {
            vec![Axis::Toolkit]
        }
    }
}

impl Thresholds {
    pub fn new(relative: &IndexMap<String, Percent>, floors: &IndexMap<String, Span>) -> Self {
        Self {
            relative: relative.clone().into_iter().collect(),
            floors: floors.clone().into_iter().collect(),
        }
    }

    pub fn override_with(&mut self, later: &Self) {
        self.relative.extend_from_slice(&later.relative);
        self.floors.extend_from_slice(&later.floors);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(toolkits: &[&str]) -> Design {
        let points = toolkits.iter().cartesian_product([DEFAULT, "rdc"]);
        let cells: Vec<Cell> = points.map(|(toolkit, flags)| Cell::at([toolkit, flags, DEFAULT])).collect();
        let mut design = Design { baseline: cells[0].name.clone(), cells, ..Design::default() };
        design.gate = design.usual_gate();
        design
    }

    fn pairs(design: &Design) -> Vec<(&str, &str, bool)> {
        design.pairs().iter().map(|pair| (pair.cell, pair.baseline, pair.gated)).collect()
    }

    #[test]
    fn each_comparison_changes_one_axis_and_only_toolkits_gate() {
        let expected = [
            ("13.0", "12.4", true),
            ("13.0/rdc", "12.4/rdc", true),
            ("12.4/rdc", "12.4", false),
            ("13.0/rdc", "13.0", false),
        ];
        assert_eq!(pairs(&grid(&["12.4", "13.0"])), expected);
    }

    #[test]
    fn flags_gate_when_they_are_the_only_axis() {
        assert_eq!(pairs(&grid(&["12.4"])), [("12.4/rdc", "12.4", true)]);
    }

    #[test]
    fn another_baseline_moves_the_origin_of_every_axis() {
        let mut design = grid(&["12.4", "13.0"]);
        design.set_baseline("13.0/rdc").unwrap();
        assert_eq!(pairs(&design)[1..3], [("12.4/rdc", "13.0/rdc", true), ("12.4", "12.4/rdc", false)]);
        assert!(design.set_baseline("13.0/rcd").unwrap_err().to_string().contains("`13.0/rdc`?"));
    }
}
