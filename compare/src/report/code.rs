//! The findings on the generated code, for the formats that show sections.

use itertools::Itertools;

use super::Section;
use crate::judge::explain::Findings;
use crate::report::words::step;

const MOST_ROWS: usize = 20;
const MOST_DIFFS: usize = 6;

pub fn sections(findings: &Findings, everything: bool) -> Vec<Section> {
    let room = |usual| if everything { usize::MAX } else { usual };
    let sentences = (findings.breaches.iter().map(|it| &it.sentence).chain(&findings.unchecked))
        .chain(findings.remedies.iter().map(|it| &it.sentence))
        .chain(findings.causes.iter().map(|it| &it.sentence).take(room(MOST_ROWS)))
        .chain(findings.unexplained.iter().map(|it| &it.sentence).take(room(MOST_ROWS)))
        .chain(findings.stages.iter().map(|it| &it.sentence).take(room(MOST_ROWS)))
        .chain(findings.pairs.iter().map(|it| &it.sentence));
    let paragraphs = sentences.cloned().collect_vec();

    let rows = findings.kernels.iter().filter(|row| !row.same_code).take(room(MOST_ROWS)).map(|row| {
        let (old, new) = (&row.baseline_figures, &row.figures);
        vec![
            row.short_name.clone(),
            format!("{} → {} ({})", row.baseline, row.cell, row.arch),
            step(Some(old.registers), Some(new.registers)),
            step(old.spill_bytes, new.spill_bytes),
            step(Some(old.instructions), Some(new.instructions)),
        ]
    });
    let header = ["kernel", "cells", "registers", "spill bytes", "instructions"].map(String::from).to_vec();
    let table = [header].into_iter().chain(rows).collect_vec();
    let table = if table.len() > 1 { table } else { Vec::new() };

    let summary = (!paragraphs.is_empty()).then(|| Section {
        title: "Generated code".into(),
        paragraphs,
        table,
        diff: None,
    });
    // In the order of the kernels, which is worst first.
    let diffs = findings.kernels.iter().filter_map(|row| {
        let diff = findings
            .diffs
            .iter()
            .find(|it| it.kernel == row.name && it.cell == row.cell && it.baseline == row.baseline)?;
        let title = format!("{}, {} → {}", row.short_name, row.baseline, row.cell);
        Some(Section { title, paragraphs: Vec::new(), table: Vec::new(), diff: Some(diff.text.clone()) })
    });
    summary
        .into_iter()
        .chain(diffs.unique_by(|section| section.title.clone()).take(room(MOST_DIFFS)))
        .collect()
}

/// The answer where there is only code to go by.
pub fn answer(all: &[Findings]) -> String {
    let breaches = all.iter().flat_map(|findings| &findings.breaches).count();
    let pairs = all.iter().flat_map(|findings| &findings.pairs).collect_vec();
    let (matched, changed) = pairs
        .iter()
        .fold((0, 0), |(matched, changed), pair| (matched + pair.matched, changed + pair.changed));
    let causes = all.iter().flat_map(|findings| &findings.causes).count();
    let count = crate::quantity::count;
    let code = match (pairs.is_empty(), changed, causes) {
        (true, ..) if all.iter().all(|findings| findings.cells.is_empty()) => {
            "There is no generated code to explain.".into()
        }
        (true, ..) => "There is no second build to compare the code with.".into(),
        _ if matched == 0 => "No kernel is in both builds under one name.".into(),
        (_, 0, 0) => {
            format!("The machine code is identical in all of {}.", count(matched, "kernel comparison"))
        }
        (_, _, 0) => format!(
            "The machine code changed in {changed} of {}, with no sign of a slowdown.",
            count(matched, "kernel comparison")
        ),
        _ => format!(
            "The machine code changed in {changed} of {}, with {} of a change in speed.",
            count(matched, "kernel comparison"),
            count(causes, "likely cause")
        ),
    };
    if breaches > 0 { format!("Over the limits in {}. {code}", count(breaches, "place")) } else { code }
}
