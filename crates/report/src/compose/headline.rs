//! The first thing that a report says. It starts from the gate, and never reassures more than that does.

use itertools::Itertools;
use judge::explain::Findings;
use judge::{Comparison, Outcome, Topic, Verdict};
use model::problem::ProblemKind;
use model::quantity::{change, count, some_of};
use model::result::{Ending, Run};

use super::{bisection, programs};
use crate::input::Report;
use crate::words;

const MOST_REASONS: usize = 2;
const MOST_BLAMES: usize = 6;

pub fn headline(report: &Report) -> String {
    let obstacles = report.judgement.builds.obstacles.iter().sorted_by_key(|it| !it.fails_gate);
    obstacles.take(MOST_REASONS).map(|it| it.sentence() + ".").chain([verdict(report)]).join(" ")
}

fn verdict(report: &Report) -> String {
    let gate = report.gate;
    let (findings, covers_evidence) = match bisection::answer(report.records) {
        _ if gate.policy.code_only => (of_code(&report.judgement.code), false),
        Some(answer) => (answer, false),
        None => lack_of_comparisons(report).map_or_else(|| (findings(report), false), |lack| (lack, true)),
    };
    let doubts =
        gate.reasons.iter().filter(|it| it.outcome == Outcome::Incomplete && it.topic != Topic::Search);
    let doubts = doubts.filter(|it| !covers_evidence || it.topic == Topic::Run).collect_vec();
    // That nothing was compared says least.
    let doubts = doubts.iter().sorted_by_key(|it| it.topic == Topic::NoEvidence).collect_vec();
    let more = (doubts.len() > MOST_REASONS).then(|| format!("and {} more", doubts.len() - MOST_REASONS));
    let doubts =
        doubts.iter().take(MOST_REASONS).map(|it| it.sentence.trim_end_matches('.')).chain(more.as_deref());
    let doubts = { doubts }.join("; ");
    let is_over_limits =
        gate.reasons.iter().any(|it| (it.outcome, it.topic) == (Outcome::Fail, Topic::Limits));
    let limits =
        if is_over_limits && !gate.policy.code_only { "The generated code is over its limits. " } else { "" };
    match (gate.outcome, doubts.is_empty()) {
        (Outcome::Incomplete, true) => format!("Incomplete. {findings}"),
        (Outcome::Incomplete, false) => format!("Incomplete: {doubts}. {findings}"),
        (_, true) => format!("{limits}{findings}"),
        (_, false) => format!("{limits}{findings} Also incomplete: {doubts}."),
    }
}

fn lack_of_comparisons(report: &Report) -> Option<String> {
    let judgement = report.judgement;
    let runs = report.records.iter().flat_map(|record| &record.runs).collect_vec();
    if let [Run { ending: Ending::NotMeasured(reason), .. }] = runs[..] {
        let record = &report.records[0];
        let cells = record.design.cells.len();
        let built = cells.saturating_sub(record.contents.failures().map(|(cell, _)| cell).unique().count());
        return Some(format!(
            "Timing was not measured ({reason}). Built {built} of {}.",
            count(cells, "cell")
        ));
    }
    let wrong = judgement.problems.iter().any(|group| group.problem.kind() == ProblemKind::Wrong);
    if judgement.timings.is_empty() && !wrong {
        return Some("Nothing was measured.".into());
    }
    let timed = count(judgement.timings.iter().map(|timing| &timing.benchmark).unique().count(), "benchmark");
    let wrong = if wrong { "Some output is wrong. " } else { "" };
    judgement.comparisons.is_empty().then(|| format!("{wrong}Timed {timed}, with no second cell to compare."))
}

fn findings(report: &Report) -> String {
    let judgement = report.judgement;
    let listed = judgement
        .comparisons
        .iter()
        .filter(|it| (it.gated || it.is_accepted() || !it.is_skipped()) && !it.is_aside());
    let (gated, informing): (Vec<_>, Vec<_>) = listed.partition(|it| it.gated || it.is_accepted());
    let (main, aside) = if gated.is_empty() { (informing, Vec::new()) } else { (gated, informing) };
    let (accepted, others): (Vec<&Comparison>, Vec<_>) = main.iter().partition(|it| it.is_accepted());
    let with = |verdict| others.iter().copied().filter(move |it| it.verdict() == verdict).collect_vec();
    let all = count(main.len(), "comparison");

    let mut sentences = Vec::new();
    if let found @ [_, ..] = &with(Verdict::Wrong)[..] {
        let cells = some_of(found.iter().filter_map(|it| it.culprit()).unique());
        sentences.push(format!(
            "Wrong output under {cells}: {}.",
            some_of(found.iter().map(|it| &it.benchmark).unique())
        ));
    }
    sentences.extend(slowdowns(report, &with(Verdict::Slower), &all));
    let open = [Verdict::Undecided, Verdict::Unmeasured].map(|verdict| with(verdict).len());
    if sentences.is_empty() {
        let baselines = some_of(main.iter().map(|it| &it.baseline).unique());
        let is_clean = report.gate.outcome == Outcome::Pass && accepted.is_empty();
        let nothing = if is_clean { "Nothing" } else { "Nothing else" };
        sentences.push(match open {
            [_, unmeasured] if unmeasured == main.len() => return "Nothing could be compared.".into(),
            [0, 0] if report.gate.outcome == Outcome::Pass => {
                format!("{nothing} is slower than in {baselines}.")
            }
            _ => format!("{nothing} was found slower than in {baselines}."),
        });
    }
    let (missing, known): (Vec<&Comparison>, Vec<_>) =
        accepted.iter().partition(|it| it.verdict() == Verdict::Unmeasured);
    let accepted = [(known.len(), "known regression"), (missing.len(), "missing comparison")];
    let accepted =
        some_of(accepted.into_iter().filter(|it| it.0 > 0).map(|(number, noun)| count(number, noun)));
    sentences.extend((!accepted.is_empty()).then(|| format!("Accepted: {accepted}.")));
    let rest = [(with(Verdict::Faster).len(), "faster"), (open[0], "undecided"), (open[1], "unmeasured")];
    let rest =
        rest.into_iter().filter(|it| it.0 > 0).map(|(number, word)| format!("{number} {word}")).join(", ");
    sentences.extend((!rest.is_empty()).then(|| format!("Of {all}: {rest}.")));
    let worse =
        aside.iter().filter(|it| it.verdict() <= Verdict::Slower).map(|it| &it.benchmark).unique().count();
    sentences
        .extend((worse > 0).then(|| format!("Outside the gate, {} got worse.", count(worse, "benchmark"))));
    sentences.join(" ")
}

/// A sentence for each program and cell that has a cause, and the worst of the rest.
fn slowdowns(report: &Report, slower: &[&Comparison], all: &str) -> Vec<String> {
    let blames = report.judgement.programs.iter().filter_map(|it| Some((it, programs::blame(it, slower)?)));
    let (blamed, mut sentences): (Vec<_>, Vec<_>) = blames.take(MOST_BLAMES).unzip();
    let is_told = |row: &Comparison| {
        blamed.iter().any(|it| {
            let is_total = row.benchmark == it.program && row.is_total();
            (&it.cell, &it.baseline, &it.gpu) == (&row.cell, &row.baseline, &row.gpu)
                && (is_total || it.parts.iter().any(|part| part.benchmark == row.benchmark))
        })
    };
    let worst =
        slower.iter().filter(|it| !is_told(it)).max_by(|a, b| words::size(a).total_cmp(&words::size(b)));
    let finding = worst.map(|it| {
        let (metric, by) = (it.metric_name(), it.ratio().map(change).unwrap_or_default());
        format!("{} {metric}, {by} from {} to {}", it.benchmark, it.baseline, it.cell)
    });
    sentences.extend(match (slower.len(), finding) {
        (0 | 1, None) => None,
        (1, Some(finding)) => Some(format!("Slower: {finding}.")),
        (many, None) => Some(format!("Slower in {many} of {all}.")),
        (many, Some(finding)) => {
            let worst = if blamed.is_empty() { "worst" } else { "worst other" };
            Some(format!("Slower in {many} of {all}. The {worst} is {finding}."))
        }
    });
    sentences
}

/// The answer where there is only code to go by.
fn of_code(all: &[Findings]) -> String {
    let breaches = all.iter().flat_map(|findings| &findings.breaches).count();
    let pairs = all.iter().flat_map(|findings| &findings.pairs).collect_vec();
    let matched = pairs.iter().map(|pair| pair.matched).sum();
    let changed: usize = pairs.iter().map(|pair| pair.changed).sum();
    let compared = count(matched, "kernel comparison");
    let causes = all.iter().flat_map(|findings| &findings.causes).count();
    let code = match (pairs.is_empty(), changed, causes) {
        (true, ..) if all.iter().all(|findings| findings.cells.is_empty()) => {
            "There is no generated code to explain.".into()
        }
        (true, ..) => "There is no second build to compare the code with.".into(),
        _ if matched == 0 => "No kernel is in both builds under one name.".into(),
        (_, 0, 0) => format!("The machine code is identical in all of {compared}."),
        (_, _, 0) => {
            format!("The machine code changed in {changed} of {compared}, with no sign of a slowdown.")
        }
        _ => format!(
            "The machine code changed in {changed} of {compared}, with {} of a change in speed.",
            count(causes, "likely cause")
        ),
    };
    if breaches > 0 { format!("Over the limits in {}. {code}", count(breaches, "place")) } else { code }
}
