//! The opening's last line, on what to do next.

use itertools::Itertools;
use judge::explain::KernelRow;
use judge::{Comparison, Outcome, Verdict};
use model::axis::Axis;
use model::cell::CellId;
use model::metric::Metric;
use model::quantity::some_of;
use model::result::{Ending, Party, Run};
use model::text::quoted;

use super::differences;
use super::scope::{Scope, cell_named};
use crate::compose::verified;
use crate::input::Report;

/// The step that follows from the report's worst finding.
pub fn step(report: &Report, scope: &Scope) -> Option<String> {
    if let Some(step) = after_failed_build(report) {
        return Some(step);
    }
    if let Some(step) = after_wrong_kernel(report) {
        return Some(step);
    }
    if !differences::between_sides(report).is_empty() {
        return Some(
            "Measure both sides on one machine, unless that difference is what you are testing."
                .into(),
        );
    }
    let is_cut_short = |run: &Run| matches!(run.ending, Ending::Interrupted | Ending::Unfinished);
    if report.gate.outcome == Outcome::Incomplete && report.runs().any(is_cut_short) {
        return Some(
            "Measure again. If this run had `-o FILE`, add `--resume` to keep its rounds.".into(),
        );
    }
    match report.gate.outcome {
        Outcome::Pass => after_pass(report, scope),
        Outcome::Incomplete => {
            let advice = report
                .gate
                .reasons
                .iter()
                .find_map(|reason| reason.advice.as_ref())?;
            Some(if super::has_workloads(report) {
                format!("Measure for longer; {advice}")
            } else {
                format!(
                    "Run both sides again; {advice}. `diff` takes a folder of runs for each side."
                )
            })
        }
        Outcome::Fail => Some(after_failure(report, scope, scope.worst()?)),
    }
}

/// The step to take after a pass. There is none if the pass rests on nothing being gated, or if the
/// cells were not timed.
fn after_pass(report: &Report, scope: &Scope) -> Option<String> {
    let is_gated = !scope.main.is_empty() && scope.main.iter().all(|comparison| comparison.gated);
    if !is_gated || report.is_only_verified() {
        return None;
    }
    let cells = scope.main.iter().map(|comparison| &comparison.cell);
    Some(format!(
        "You can move to {}, as far as these checks go.",
        some_of(cells.unique())
    ))
}

/// The step to take if the code does not build as it is written.
pub fn after_failed_build(report: &Report) -> Option<String> {
    if report.judgement.blockers.is_empty() {
        return None;
    }
    Some("`cuda-compare readiness` lists all that must change for it to build.".into())
}

/// The step to take if a kernel computes something else. It depends on whose fault that is.
fn after_wrong_kernel(report: &Report) -> Option<String> {
    let wrong = verified::first_wrong_kernel(report).filter(|wrong| wrong.verified.gated)?;
    let verification = &wrong.verified.verification;
    let changed = changed_kernels(report)
        .find(|row| row.name == wrong.check.kernel && row.cell == verification.cell);
    Some(match (wrong.blame.party, changed) {
        (Party::Compiler, _) => "`cuda-compare remedy` looks for a way round, and `cuda-compare \
                                 repro` writes the bug report."
            .into(),
        (Party::Program, _) => "Mend that kernel, and check it with `cuda-compare verify`.".into(),
        (_, Some(row)) => format!(
            "`cuda-compare explain --diff {} --cell {}` shows how its code has changed.",
            quoted(&row.short_name),
            quoted(&row.cell.to_string())
        ),
        (_, None) => keep_until_known(&verification.baseline),
    })
}

/// The step to take if results differ, and nothing shows which are right.
fn keep_until_known(baseline: &CellId) -> String {
    format!("Stay with `{baseline}` until you know which result is right.")
}

/// The step to take for the `worst` comparison, which has failed the gate.
fn after_failure(report: &Report, scope: &Scope, worst: &Comparison) -> String {
    let has_code = report
        .judgement
        .code
        .iter()
        .any(|findings| !findings.kernels.is_empty());
    let has_slower_kernel = scope
        .having(Verdict::Slower)
        .iter()
        .any(|comparison| comparison.metric == Some(Metric::Device));
    let has_changed_kernel =
        changed_kernels(report).any(|row| worst.is_between(&row.baseline, &row.cell));
    if worst.verdict() == Verdict::Slower && has_slower_kernel && has_changed_kernel {
        return "`cuda-compare remedy` looks for a patch that wins the time back.".into();
    }
    if let Some(options) = bisect_options(report, worst) {
        let metric = match worst.verdict() {
            Verdict::Wrong => "wrong",
            _ => worst.metric_name(),
        };
        return format!("`cuda-compare bisect {options} --metric {metric}` finds where it starts.");
    }
    match worst.verdict() {
        Verdict::Wrong if has_code => {
            "`cuda-compare verify --all` shows what each kernel computes.".into()
        }
        Verdict::Wrong => keep_until_known(&worst.baseline),
        _ if super::has_workloads(report) => format!(
            "Stay with `{}`. To accept the loss, add an `[[accept]]` entry to matrix.toml.",
            worst.baseline
        ),
        _ => format!(
            "Stay with `{}`, unless you can afford the loss.",
            worst.baseline
        ),
    }
}

/// The kernels whose machine code differs between a pair of cells.
fn changed_kernels<'a>(report: &Report<'a>) -> impl Iterator<Item = &'a KernelRow> {
    let code = report.judgement.code.iter();
    code.flat_map(|findings| &findings.kernels)
        .filter(|row| !row.same_code)
}

/// The options with which `bisect` would search between a comparison's cells, if there may be
/// releases or commits between them.
fn bisect_options(report: &Report, comparison: &Comparison) -> Option<String> {
    let good = cell_named(report, &comparison.baseline)?;
    let bad = cell_named(report, &comparison.cell)?;
    if comparison.axis == Axis::TOOLKIT {
        let [good, bad] = [good, bad].map(|cell| Some(cell.toolchain.as_ref()?.runtime));
        let (good, bad) = (good?, bad?);
        if good != bad {
            return Some(format!(
                "--good {}.{} --bad {}.{}",
                good.major, good.minor, bad.major, bad.minor
            ));
        }
    } else if comparison.axis == Axis::COMMIT {
        let (good, bad) = (good.commit.as_ref()?, bad.commit.as_ref()?);
        if !bad.is_working_tree {
            return Some(format!("--commits {:.12}..{:.12}", good.id, bad.id));
        }
    }
    None
}
