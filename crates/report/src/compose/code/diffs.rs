//! Finding the diff of a kernel's machine code, and cutting it to length.

use itertools::Itertools;
use judge::explain::Findings;
use model::cell::CellId;
use model::code::Diff;
use model::quantity::count;

use crate::document::{Block, Listing};

/// The stored diff of a kernel's machine code between two cells, for a report to show. If there is
/// one for each of several architectures, it is that whose figures the report compares.
pub fn diff_of<'a>(
    findings: &'a Findings,
    kernel: &str,
    baseline: &CellId,
    cell: &CellId,
) -> Option<&'a Diff> {
    let compared = findings
        .kernels
        .iter()
        .find(|row| row.name == kernel && row.baseline == *baseline && row.cell == *cell)?;
    findings
        .diffs
        .iter()
        .filter(|diff| diff.kernel == kernel && diff.baseline == *baseline && diff.cell == *cell)
        .max_by_key(|diff| diff.arch == compared.arch)
}

/// A block that holds the whole diff, and an excerpt of `most_lines` for formats that cannot
/// scroll.
pub fn diff_block(diff: &Diff, most_lines: usize) -> Block {
    Block::Diff(Listing {
        whole: diff_lines(diff, usize::MAX).join("\n"),
        excerpt: diff_lines(diff, most_lines),
    })
}

/// The first `most_lines` lines of a diff, and a line that counts the rest, including those that
/// the result did not store.
pub fn diff_lines(diff: &Diff, most_lines: usize) -> Vec<String> {
    // The code does differ, but only in what a diff leaves out.
    if diff.text.is_empty() {
        return vec!["Only register numbers, addresses or scheduling differ.".into()];
    }
    let mut lines = diff
        .text
        .lines()
        .take(most_lines)
        .map(String::from)
        .collect_vec();
    let cut_here = diff.text.lines().skip(most_lines).count();
    let omitted = cut_here.saturating_add(diff.omitted_lines);
    if omitted > 0 {
        let noun = if most_lines == 0 { "line" } else { "more line" };
        lines.push(format!(
            "… {} of the diff (explain --diff)",
            count(omitted, noun)
        ));
    }
    lines
}
