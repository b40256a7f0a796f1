//! What changed, in words and figures: the summary, and what was expected and observed.

use itertools::Itertools;
use judge::{Comparison, Verdict};
use model::cell::CellId;
use model::code::names;
use model::metric::Metric;
use model::quantity::change;
use model::result::SearchAxis;
use report::words;

use super::markup::{escape, list, table};
use crate::repro::case::{Case, Origin, SearchStep, Side};
use crate::repro::changes::Changes;
use crate::repro::kit::shell_words;

/// The finding in one line of plain text: the subject, what happened to it, between which builds,
/// and on which GPU. It is the bug report's title.
pub fn summary(case: &Case, changes: &Changes) -> String {
    let what = if let Some(found) = case.step {
        step_in_words(found)
    } else if let Some(worst) = case.comparisons.first() {
        verdict_in_words(worst)
    } else if changes.kernels.iter().any(|row| !row.same_code) {
        "the generated code changes".into()
    } else {
        "not timed, and no change found in the generated code".into()
    };
    let mut line = format!("{}: {what} {}", title(case), difference(case));
    if !case.comparisons.is_empty()
        && let Some(gpu) = case.run.and_then(|run| run.gpu.as_ref())
    {
        line += &format!(", on {}", gpu.name);
    }
    line
}

/// The name of the case's subject, shortened where it is a kernel's full name.
fn title(case: &Case) -> String {
    match case.origin.kernel() {
        Some(kernel) if kernel == case.name => names::short(kernel),
        _ => case.name.into(),
    }
}

/// The name of a metric, for a reader who has never heard of cuda-compare.
fn metric_in_words(metric: &Metric) -> String {
    match metric {
        Metric::Enqueue => "launch overhead".into(),
        Metric::Device => "execution time".into(),
        Metric::RoundTrip => "round-trip time".into(),
        Metric::Cold => "time of first use".into(),
        Metric::Cpu => "CPU time".into(),
        Metric::Memory => "GPU memory".into(),
        Metric::PeakMemory => "peak GPU memory".into(),
        Metric::Wall => "wall-clock time".into(),
        other => other.name().replace('_', " "),
    }
}

/// A phrase such as "execution time +5.0%", or with no ratio, "execution time changes".
fn change_in_words(metric: &Metric, ratio: Option<f64>) -> String {
    let size = ratio.map_or("changes".into(), change);
    format!("{} {size}", metric_in_words(metric))
}

/// A phrase for the bug report's title on what happens at a change that `bisect` found, such as
/// "starts to fail".
fn step_in_words(SearchStep { search, step }: SearchStep) -> String {
    match search.metric {
        Metric::Command if step.worse => "starts to fail".into(),
        Metric::Command => "starts to pass".into(),
        Metric::Output if step.worse => "wrong output".into(),
        Metric::Output => "output comes right".into(),
        _ => change_in_words(&step.metric, step.ratio),
    }
}

/// A phrase for the verdict of a comparison, for the bug report's title.
fn verdict_in_words(comparison: &Comparison) -> String {
    match comparison.verdict() {
        Verdict::Wrong => "wrong output".into(),
        Verdict::Slower | Verdict::Faster => {
            let metric = comparison.metric.as_ref().unwrap_or(&Metric::Wall);
            change_in_words(metric, comparison.ratio())
        }
        Verdict::Same => "no change in time".into(),
        Verdict::Undecided => "no clear change in time".into(),
        Verdict::Unmeasured => "could not be timed".into(),
    }
}

/// A phrase for the bug report's title on what tells the builds before and after apart: the
/// compiler, or else the runtime, or else their flags and variables, or else just their names.
fn difference(case: &Case) -> String {
    let by_name = format!("from {} to {}", case.before.cell.id, case.after.cell.id);
    let (Some(old), Some(new)) = (case.before.toolchain(), case.after.toolchain()) else {
        return by_name;
    };
    let nvcc = new.compiler;
    if old.compiler != nvcc {
        return format!("from nvcc {} to {nvcc}", old.compiler);
    }
    if old.runtime != new.runtime {
        return format!(
            "from CUDA runtime {} to {}, under nvcc {nvcc}",
            old.runtime, new.runtime
        );
    }
    let before = settings(case, &case.before);
    let after = settings(case, &case.after);
    let lost = shell_words(before.iter().filter(|word| !after.contains(word)));
    let gained = shell_words(after.iter().filter(|word| !before.contains(word)));
    if lost.is_empty() && gained.is_empty() {
        by_name
    } else if lost.is_empty() {
        format!("with {gained}, under nvcc {nvcc}")
    } else if gained.is_empty() {
        format!("without {lost}, under nvcc {nvcc}")
    } else {
        format!("with {gained} in place of {lost}, under nvcc {nvcc}")
    }
}

/// A side's flags, followed by `NAME=value` for each of its variables that bears on the finding.
fn settings<'a>(case: &Case<'a>, side: &Side<'a>) -> Vec<String> {
    [side.cell.flags.clone(), case.assignments(side)].concat()
}

/// The blocks of Markdown that say what was expected, what a search found, what was timed, and how.
pub fn expected_and_observed(case: &Case) -> Vec<String> {
    let before = escape(&case.before.cell.id);
    let after = escape(&case.after.cell.id);
    let mut blocks = vec![format!(
        "Expected: after ({after}) does as well as before ({before})."
    )];
    if let Some(found) = case.step {
        blocks.push(list(search_facts(found)));
    }
    let Some(worst) = case.comparisons.first() else {
        if case.step.is_none() {
            blocks.push("Nothing was timed, so this report is on the generated code.".into());
        }
        return blocks;
    };
    let header = [
        "observed", "before", "after", "change", "interval", "verdict",
    ];
    let rows = case.comparisons.iter().copied().map(comparison_cells);
    blocks.push(table(header, rows));
    blocks.push(list(doubts(case)));
    let rounds = worst.rounds();
    if rounds == 0 {
        return blocks;
    }

    let method = if matches!(case.origin, Origin::Program { .. }) {
        "The builds ran in random order."
    } else {
        "Times are per operation. Launch overhead is the host's time to enqueue a batch while a spinning \
         kernel holds the stream; execution time is what CUDA events read once it lets go."
    };
    blocks.push(format!(
        "{method} Intervals are at 95% or more, over {rounds} rounds, each with a fresh process of each build."
    ));
    blocks
}

/// The caveats that a bug report lists below its table of times: the reasons and notes that go with
/// its comparisons and its benchmark, each once.
fn doubts(case: &Case) -> Vec<String> {
    let mut doubts = Vec::new();
    for comparison in &case.comparisons {
        if let Some(reason) = comparison.reason() {
            doubts.push(reason);
        }
        doubts.extend_from_slice(&comparison.notes);
    }
    if let Some(benchmark) = case.benchmark() {
        doubts.extend_from_slice(&benchmark.notes);
    }
    doubts.into_iter().unique().collect()
}

/// A comparison's row in the table of what was observed.
fn comparison_cells(comparison: &Comparison) -> [String; 6] {
    let figures = words::figures(comparison);
    let metric = comparison
        .metric
        .as_ref()
        .map(metric_in_words)
        .unwrap_or_default();
    let verdict = format!("{:?}", comparison.verdict()).to_lowercase();
    [
        metric,
        figures.before,
        figures.after,
        figures.change,
        figures.interval,
        verdict,
    ]
}

/// The lines of a bug report that say where `bisect` found the change, how large it is, and what is
/// in doubt.
fn search_facts(found: SearchStep) -> Vec<String> {
    let SearchStep { search, step } = found;
    let mut lines = boundary(found);
    if !step.untested.is_empty() {
        lines.push(format!(
            "Not tested, so it may have come with one of them: {}",
            step.untested.join(", ")
        ));
    }
    if let Some(ratio) = step.ratio {
        let mut line = format!("The step: {}", change(ratio));
        if let (Some(low), Some(high)) = (step.low, step.high) {
            line += &format!(" [{}, {}]", change(low), change(high));
        }
        lines.push(line);
    }
    lines.extend_from_slice(&search.doubts);
    lines
}

/// The lines of a bug report that say between what `bisect` found the change, such as the last good
/// release and the first bad one.
fn boundary(found: SearchStep) -> Vec<String> {
    let from = candidate_with_value(found, &found.step.from);
    let to = candidate_with_value(found, &found.step.to);
    let [was, is] = if found.step.worse {
        ["good", "bad"]
    } else {
        ["bad", "good"]
    };
    match found.search.over {
        SearchAxis::Flags => vec![
            format!("Without the flags: {from}"),
            format!("Fewest flags that show it: {to}"),
        ],
        SearchAxis::Runtimes => vec![
            format!("Last {was} runtime: {from}"),
            format!("First {is} runtime: {to}"),
        ],
        SearchAxis::Drivers => vec![
            format!("Last {was} driver: {from}"),
            format!("First {is} driver: {to}"),
        ],
        SearchAxis::Packages => vec![format!("Fewest packages that show it: {to}")],
        SearchAxis::Toolkits | SearchAxis::Releases | SearchAxis::Commits => vec![
            format!("Last {was} release: {from}"),
            format!("First {is} release: {to}"),
        ],
    }
}

/// How a bug report names a release or a set of flags that `bisect` tested, with its value if it
/// has one, as in `12.4 (registers: 32)`.
fn candidate_with_value(SearchStep { search, step }: SearchStep, name: &CellId) -> String {
    let candidate = search.candidates.iter().find(|own| own.name == *name);
    let Some(value) = candidate.and_then(|candidate| candidate.value) else {
        return name.to_string();
    };
    let shown = if search.unit.is_empty() {
        value.to_string()
    } else {
        words::amount(value, &search.unit)
    };
    format!("{name} ({}: {shown})", metric_in_words(&step.metric))
}
