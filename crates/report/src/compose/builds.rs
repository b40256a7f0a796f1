//! What was changed in the builds of the user's projects, and what they warn of that is new.

use itertools::Itertools;
use judge::Remark;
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
    let all =
        [section("New warnings", &builds.new_warnings), section("Changed in the builds", &builds.changes)];
    all.into_iter().flatten().collect()
}
