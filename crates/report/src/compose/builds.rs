//! What was changed in the builds of the user's projects, what they warn of that is new, and their toolkits.

use itertools::Itertools;
use judge::Remark;
use model::cell::Cell;
use model::quantity::some_of;

use crate::document::{Block, Place, Section};
use crate::input::Report;

const MOST_LISTED: usize = 10;

pub fn sections(report: &Report) -> Vec<Section> {
    let builds = &report.judgement.builds;
    let section = |title: &str, remarks: &[Remark]| {
        let shown = if report.everything { remarks.len() } else { remarks.len().min(MOST_LISTED) };
        let line = |it: &Remark| format!("{} in {}: {}", it.name, some_of(&it.cells), it.text);
        let more = (shown < remarks.len())
            .then(|| format!("… and {} more (--all lists them)", remarks.len() - shown));
        let list = Block::List(remarks[..shown].iter().map(line).collect_vec(), more);
        (!remarks.is_empty()).then(|| Section::new(Place::Body, title, [list]))
    };
    let all = [
        section("New warnings", &builds.new_warnings),
        section("Changed in the builds", &builds.changes),
        section("Prebuilt device code, which no cell compiled", &builds.prebuilt),
    ];
    all.into_iter().flatten().chain(toolkits(report)).collect()
}

fn toolkits(report: &Report) -> Option<Section> {
    let cells = report.records.iter().flat_map(|record| &record.design.cells);
    let line = |cell: &Cell| {
        let built = cell.toolchain.as_ref()?;
        Some(format!("{} is nvcc {}, {}", cell.toolkit(), built.compiler, built.source.as_ref()?))
    };
    let lines = cells.filter_map(line).unique().collect_vec();
    (!lines.is_empty()).then(|| Section::new(Place::Body, "Toolkits", [Block::List(lines, None)]))
}
