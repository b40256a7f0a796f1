//! Where each program's time went, in words and in a table.

use itertools::Itertools;
use launch_probe::units;

use super::Section;
use crate::judge::{Attribution, Share, Verdict};
use crate::quantity::{change, some_of};
use crate::result::PartKind;

const MOST_KERNELS: usize = 8;
const MOST_OTHERS: usize = 3;

fn label<'a>(benchmark: &'a str, attribution: &Attribution) -> &'a str {
    benchmark.strip_prefix(&attribution.program).and_then(|rest| rest.strip_prefix('/')).unwrap_or(benchmark)
}

fn by(ratio: f64) -> String {
    change(ratio).trim_start_matches(['+', '-', '÷']).into()
}

/// "solver is 9.1% slower; 8.0 points of that are `advect<float>`", where a kernel is to blame.
pub fn blame(attribution: &Attribution) -> Option<String> {
    let Attribution { program, cell, .. } = attribution;
    let to_blame = |part: &&Share| {
        part.kind == PartKind::Kernel
            && (part.verdict == Verdict::Slower || part.calls > 1.02 * part.baseline_calls)
    };
    let worst = attribution.parts.iter().find(to_blame)?;
    let kernel = label(&worst.benchmark, attribution);
    Some(match (attribution.verdict, attribution.ratio, worst.points) {
        (Verdict::Slower, Some(ratio), Some(points)) => {
            format!("{program} is {} slower in {cell}; {points:.1} points of that are `{kernel}`.", by(ratio))
        }
        _ if worst.verdict != Verdict::Slower => return None,
        _ => format!(
            "{program}'s `{kernel}` is {} slower in {cell}, which costs {} a run.",
            by(worst.ratio),
            units::time(worst.lost_ns)
        ),
    })
}

pub fn section(attribution: &Attribution, everything: bool) -> Section {
    let Attribution { program, cell, baseline, .. } = attribution;
    let mut paragraphs = Vec::from_iter(blame(attribution));
    for (cell, kernels) in [(cell, &attribution.only_in_cell), (baseline, &attribution.only_in_baseline)] {
        let kernels = kernels.iter().map(|kernel| format!("`{}`", label(kernel, attribution))).collect_vec();
        let listed = if everything { kernels.join(", ") } else { some_of(&kernels) };
        paragraphs.extend((!kernels.is_empty()).then(|| format!("Only {cell} launches {listed}.")));
    }
    paragraphs.extend(
        attribution.printed.iter().map(|how| format!("Output is stable in each cell, but in {cell} {how}.")),
    );

    let (kernels, others): (Vec<&Share>, Vec<&Share>) =
        attribution.parts.iter().partition(|it| it.kind == PartKind::Kernel);
    // Copies and calls earn a row only with a verdict. A call's time includes waiting for kernels.
    let moved = |part: &&Share| everything || matches!(part.verdict, Verdict::Slower | Verdict::Faster);
    let limit = |usual| if everything { usize::MAX } else { usual };
    let largest = |parts: Vec<&'_ Share>, most| {
        let kept =
            parts.into_iter().sorted_by(|a, b| b.lost_ns.abs().total_cmp(&a.lost_ns.abs())).take(limit(most));
        kept.sorted_by(|a, b| b.lost_ns.total_cmp(&a.lost_ns))
            .map(|part| row(part, attribution))
            .collect_vec()
    };
    let rows =
        [largest(kernels, MOST_KERNELS), largest(others.into_iter().filter(moved).collect(), MOST_OTHERS)]
            .concat();
    let header = ["", "calls", "before", "change", "lost", "verdict"].map(String::from).to_vec();
    let gpu = attribution.gpu.as_ref().map_or(String::new(), |gpu| format!(", on {gpu}"));
    Section {
        title: format!("Inside {program}, {baseline} → {cell}{gpu}"),
        paragraphs,
        table: if rows.is_empty() { rows } else { [vec![header], rows].concat() },
        diff: None,
    }
}

fn row(part: &Share, attribution: &Attribution) -> Vec<String> {
    let calls =
        [part.baseline_calls, part.calls].map(|calls| format!("{calls:.0}")).into_iter().dedup().join(" → ");
    let lost = format!("{}{}", if part.lost_ns < 0.0 { "-" } else { "+" }, units::time(part.lost_ns.abs()));
    let name = label(&part.benchmark, attribution).into();
    vec![
        name,
        calls,
        units::time(part.baseline_ns),
        change(part.ratio),
        lost,
        format!("{:?}", part.verdict).to_lowercase(),
    ]
}
