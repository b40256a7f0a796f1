//! Whether the user's code builds, as it is written, in each cell. That needs no GPU.

use std::collections::HashSet;
use std::sync::LazyLock;

use itertools::Itertools;
use model::bundle::{BuiltProgram, Remarks};
use model::cell::CellId;
use model::problem::Problem;
use model::provenance::Maker;
use model::quantity::some_of;
use model::result::Record;
use regex::Regex;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Readiness {
    /// What keeps the code from building as it is written.
    pub obstacles: Vec<Obstacle>,
    /// What was changed in the builds, beside the toolkit and the cell's flags.
    pub changes: Vec<Remark>,
    /// Those that the cell's baseline does not give.
    pub new_warnings: Vec<Remark>,
    /// The files with device code that no cell's build made. Each remark's text is the file's name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prebuilt: Vec<Remark>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Obstacle {
    #[serde(flatten)]
    pub remark: Remark,
    /// Whether it was built all the same, without the architectures that stand in the way.
    pub built_without: bool,
    /// Whether it builds in a baseline that one of these cells is gated against.
    pub fails_gate: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Remark {
    /// A program, or a library of benchmarks.
    pub name: String,
    pub cells: Vec<CellId>,
    pub text: String,
}

impl Obstacle {
    pub fn sentence(&self) -> String {
        let Remark { name, cells, text } = &self.remark;
        let rest = if self.built_without { ". The rest was built" } else { "" };
        format!("{name} does not build under {}: {}{rest}", some_of(cells), text.trim_end_matches(['.', ':']))
    }
}

impl Readiness {
    pub fn of(records: &[Record]) -> Self {
        let mut all = Self::default();
        for record in records {
            all.add_obstacles(record);
            record.contents.programs.iter().for_each(|program| all.add_remarks(record, program));
        }
        // Results of several GPUs may be of one bundle.
        all.obstacles = all.obstacles.into_iter().unique_by(|it| (it.remark.key(), it.fails_gate)).collect();
        [&mut all.changes, &mut all.new_warnings, &mut all.prebuilt]
            .into_iter()
            .for_each(|list| *list = list.drain(..).unique_by(Remark::key).collect());
        all
    }

    fn add_obstacles(&mut self, record: &Record) {
        let pairs = record.design.pairs();
        for workload in record.contents.workloads() {
            let rejected =
                |cell: &CellId| workload.remarks(cell).map(|it| &it.rejected).filter(|it| !it.is_empty());
            let cause = |cell: &CellId| match workload.failures().get(cell) {
                Some(Problem::Unbuilt { reason, .. }) => {
                    Some(reason.trim_start_matches(Problem::UNBUILT).into())
                }
                _ => rejected(cell).map(|it| format!("nvcc rejects {}", some_of(it))),
            };
            let builds = |cell: &CellId| !workload.failures().contains_key(cell) && rejected(cell).is_none();
            let causes = record.design.cells.iter().filter_map(|cell| Some((cause(&cell.id)?, &cell.id)));
            for remark in Remark::grouped(workload.name(), causes) {
                let is_lost =
                    |cell: &CellId| pairs.iter().any(|it| it.gated && it.cell == cell && builds(it.baseline));
                let (built_without, fails_gate) =
                    (rejected(&remark.cells[0]).is_some(), remark.cells.iter().any(is_lost));
                self.obstacles.push(Obstacle { remark, built_without, fails_gate });
            }
        }
    }

    fn add_remarks(&mut self, record: &Record, program: &BuiltProgram) {
        let of = |cell: &CellId| program.cells.get(cell).map(|it| &it.remarks);
        let cells = record.design.cells.iter().filter_map(|cell| Some((of(&cell.id)?, &cell.id)));
        let changes =
            cells.flat_map(|(remarks, cell)| remarks.changes.iter().map(move |it| (it.clone(), cell)));
        self.changes.extend(Remark::grouped(&program.name, changes));

        let mut prebuilt = Vec::new();
        for (cell, installed) in &program.cells {
            let files = installed.other_code.iter().filter(|file| file.maker == Maker::Prebuilt);
            prebuilt.extend(files.map(|file| (file.name.clone(), cell)));
        }
        self.prebuilt.extend(Remark::grouped(&program.name, prebuilt.into_iter()));

        let pairs = record.design.pairs();
        let sides = pairs.iter().filter_map(|pair| Some((of(pair.baseline)?, of(pair.cell)?, pair.cell)));
        let warnings =
            sides.flat_map(|(old, new, cell)| new_warnings(old, new).into_iter().map(move |it| (it, cell)));
        self.new_warnings.extend(Remark::grouped(&program.name, warnings));
    }
}

impl Remark {
    fn grouped<'a>(name: &str, texts: impl Iterator<Item = (String, &'a CellId)>) -> Vec<Self> {
        let mut cells = indexmap::IndexMap::<String, Vec<CellId>>::new();
        texts.unique().for_each(|(text, cell)| cells.entry(text).or_default().push(cell.clone()));
        cells.into_iter().map(|(text, cells)| Self { name: name.into(), cells, text }).collect()
    }

    fn key(&self) -> (String, Vec<CellId>, String) {
        (self.name.clone(), self.cells.clone(), self.text.clone())
    }
}

fn new_warnings(old: &Remarks, new: &Remarks) -> Vec<String> {
    // Releases differ in where their headers lie, and in whether they number a warning.
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\S*/|\(\d+\)|:\d+| ?#\d+(-D)?|tmpxft\w+").expect("the pattern is valid")
    });
    let gist = |warning: &String| NOISE.replace_all(warning, "").into_owned();
    let known: HashSet<String> = old.warnings.iter().map(gist).collect();
    new.warnings.iter().filter(|it| !known.contains(&gist(it))).unique_by(|it| gist(it)).cloned().collect()
}

#[test]
fn a_warning_is_new_by_its_wording_and_is_listed_once() {
    let remarks = |warnings: &[&str]| Remarks {
        warnings: warnings.iter().map(|it| it.to_string()).collect(),
        ..Remarks::default()
    };
    let old = remarks(&["/12.4/cub.cuh(10): warning: x is unused"]);
    let deprecated = [
        "a.cu(3): warning #1444-D: double4 is deprecated",
        "a.cu(9): warning #1444-D: double4 is deprecated",
    ];
    let new = remarks(&["/13.0/cccl/cub.cuh(12): warning #177-D: x is unused", deprecated[0], deprecated[1]]);
    assert_eq!(new_warnings(&old, &new), deprecated[..1]);
}
