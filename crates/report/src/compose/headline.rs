//! The first thing that a report says. It starts from the gate, and never reassures more than that does.

use itertools::Itertools;
use judge::explain::{Findings, PairSummary};
use judge::{Attribution, Comparison, Outcome, Topic, Verdict};
use model::problem::ProblemKind;
use model::quantity::{change, count, some_of};
use model::result::{Ending, NANOSECONDS, PartKind, Run};
use model::units;

use super::{bisection, programs};
use crate::input::Report;
use crate::words;

/// Three lines of a terminal.
const LONGEST: usize = 290;
const MOST_REASONS: usize = 4;
/// Of a bound that is given in percent.
const LARGEST_SHARE: f64 = 0.10;

pub fn headline(report: &Report) -> String {
    with_rest(report).0
}

/// With the sentences that it has no room for.
pub fn with_rest(report: &Report) -> (String, Option<String>) {
    let (outcome, sentences) = sentences(report);
    let mut length = outcome.len();
    let fits = sentences.iter().take_while(|it| {
        length += it.chars().count() + 1;
        length <= LONGEST
    });
    let (first, rest) = sentences.split_at(fits.count().max(1));
    (format!("{outcome}{}", first.join(" ")), (!rest.is_empty()).then(|| rest.join(" ")))
}

/// The gate's outcome, and then what there is to say, weightiest first.
fn sentences(report: &Report) -> (&'static str, Vec<String>) {
    let gate = report.gate;
    let search = bisection::answer(report.records).filter(|_| !gate.policy.code_only);
    let (findings, covers_evidence) = match &search {
        None if !report.judgement.timing_needed && report.judgement.timings.is_empty() => {
            (vec!["The commits give the same binaries and data, so nothing needs timing.".into()], false)
        }
        _ if gate.policy.code_only => (of_code(&report.judgement.code), false),
        Some(answer) => (vec![answer.clone()], false),
        None => {
            lack_of_comparisons(report).map_or_else(|| (findings(report), false), |lack| (vec![lack], true))
        }
    };
    // With no limits and no --gate, `explain` was not asked for a gate.
    let is_unasked = gate.policy.code_only
        && !gate.policy.is_enforced
        && !report.records.iter().any(|it| it.contents.code.limits.is_set());
    let doubts =
        gate.reasons.iter().filter(|it| it.outcome == Outcome::Incomplete && it.topic != Topic::Search);
    let doubts = doubts.filter(|it| !covers_evidence || it.topic == Topic::Run);
    let doubts = doubts.filter(|it| !(is_unasked && it.topic == Topic::NoEvidence));
    // That nothing was compared says least.
    let doubts = doubts
        .sorted_by_key(|it| it.topic == Topic::NoEvidence)
        .map(|it| it.sentence.trim_end_matches('.'))
        .collect_vec();
    let more = (doubts.len() > MOST_REASONS).then(|| format!("And {} more.", doubts.len() - MOST_REASONS));
    let obstacles = report.judgement.builds.obstacles.iter().sorted_by_key(|it| !it.fails_gate);
    let mut obstacles = obstacles.take(MOST_REASONS).map(|it| it.sentence() + ".");
    let first_obstacle = obstacles.next();

    let leads_with_doubt =
        gate.outcome == Outcome::Incomplete && first_obstacle.is_none() && !doubts.is_empty();
    let mut doubts = doubts.iter().take(MOST_REASONS).enumerate().map(|(place, it)| match place {
        0 if leads_with_doubt => format!("{it}."),
        _ => format!("Also incomplete: {it}."),
    });
    let is_over_limits =
        gate.reasons.iter().any(|it| (it.outcome, it.topic) == (Outcome::Fail, Topic::Limits));
    let limits =
        (is_over_limits && !gate.policy.code_only).then(|| "The generated code is over its limits.".into());
    let opening = [first_obstacle, leads_with_doubt.then(|| doubts.next()).flatten(), limits];
    let outcome = match gate.outcome {
        Outcome::Incomplete if leads_with_doubt => "Incomplete: ",
        Outcome::Incomplete if is_unasked => "",
        Outcome::Incomplete => "Incomplete. ",
        _ if search.is_some() => "",
        Outcome::Fail => "Fail. ",
        Outcome::Pass => "Pass. ",
    };
    (
        outcome,
        opening.into_iter().flatten().chain(findings).chain(obstacles).chain(doubts).chain(more).collect(),
    )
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

fn findings(report: &Report) -> Vec<String> {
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
    if sentences.is_empty() {
        sentences.extend(culprit(report, &with(Verdict::Slower)));
    }
    let open = [Verdict::Undecided, Verdict::Unmeasured].map(|verdict| with(verdict).len());
    if sentences.is_empty() {
        let baselines = some_of(main.iter().map(|it| &it.baseline).unique());
        let is_clean = report.gate.outcome == Outcome::Pass && accepted.is_empty();
        let nothing = if is_clean { "Nothing" } else { "Nothing else" };
        sentences.push(match open {
            [_, unmeasured] if unmeasured == main.len() => return vec!["Nothing could be compared.".into()],
            [0, 0] if report.gate.outcome == Outcome::Pass => {
                format!("{nothing} is slower than in {baselines}.")
            }
            _ => format!("{nothing} was found slower than in {baselines}."),
        });
    }
    if report.gate.outcome == Outcome::Pass {
        sentences.extend(bounds(&main));
    }
    let (missing, known): (Vec<&Comparison>, Vec<_>) =
        accepted.iter().partition(|it| it.verdict() == Verdict::Unmeasured);
    let accepted = [(known.len(), "known regression"), (missing.len(), "missing comparison")];
    let accepted =
        some_of(accepted.into_iter().filter(|it| it.0 > 0).map(|(number, noun)| count(number, noun)));
    sentences.extend((!accepted.is_empty()).then(|| format!("Accepted: {accepted}.")));
    let [wrong, slower, faster] = [Verdict::Wrong, Verdict::Slower, Verdict::Faster].map(|it| with(it).len());
    let rest = [
        (wrong, "wrong"),
        (slower, "slower"),
        (faster, "faster"),
        (open[0], "undecided"),
        (open[1], "unmeasured"),
    ];
    let rest =
        rest.into_iter().filter(|it| it.0 > 0).map(|(number, word)| format!("{number} {word}")).join(", ");
    sentences.extend((!rest.is_empty()).then(|| format!("Of {all}: {rest}.")));
    let worse = aside.iter().filter(|it| it.verdict() <= Verdict::Slower).count();
    sentences
        .extend((worse > 0).then(|| format!("Outside the gate, {} got worse.", count(worse, "comparison"))));
    sentences
}

/// What a pass has ruled out: for each of the programs' totals, or with no program, for all comparisons.
fn bounds(gated: &[&Comparison]) -> Option<String> {
    let with_bounds = gated.iter().filter(|comparison| comparison.gated);
    let with_bounds =
        with_bounds.filter_map(|comparison| Some((*comparison, comparison.worst_loss()?))).collect_vec();
    let totals = with_bounds.iter().copied().filter(|(comparison, _)| comparison.is_total());
    let by_metric = words::grouped(totals, |(comparison, _)| comparison.metric_name());
    let describe_worst = |all: &[(&Comparison, f64)]| {
        let (comparison, loss) = all.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let place = if comparison.is_total() { String::new() } else { format!("{} ", comparison.benchmark) };
        // Where a floor lets so large a share pass, the time is what says how little that is.
        let is_held_to_a_floor = *loss >= LARGEST_SHARE && comparison.values.unit == NANOSECONDS;
        let amount = match comparison.values.baseline.filter(|_| is_held_to_a_floor) {
            Some(before) => format!("+{}", units::time(before * loss)),
            None => change(1.0 + loss),
        };
        Some(format!("{place}{} {amount}", comparison.metric_name()))
    };
    let bounds = match by_metric.is_empty() {
        true => describe_worst(&with_bounds)?,
        false => by_metric.values().filter_map(|all| describe_worst(all)).join(", "),
    };
    Some(format!("At worst: {bounds}."))
}

/// The program that lost most, with its cause, or else the benchmark that did.
fn culprit(report: &Report, slower: &[&Comparison]) -> Option<String> {
    let worst = slower.iter().max_by(|a, b| words::size(a).total_cmp(&words::size(b)))?;
    let loss = |it: &Attribution| {
        [it.gpu_time, it.kernel_time, it.span].iter().flatten().map(|it| it.ratio).fold(0.0, f64::max)
    };
    let programs = report.judgement.programs.iter().sorted_by(|a, b| loss(b).total_cmp(&loss(a)));
    let is_in_a_program = worst.is_total() || worst.part.is_some_and(PartKind::is_traced);
    let blame = programs.filter(|_| is_in_a_program).find_map(|it| programs::blame(it, slower));
    let (metric, by) = (worst.metric_name(), worst.ratio().map(change).unwrap_or_default());
    let lead = if slower.len() == 1 { "Slower" } else { "Slowest" };
    blame.or(Some(format!(
        "{lead}: {} {metric}, {by} from {} to {}.",
        worst.benchmark, worst.baseline, worst.cell
    )))
}

/// The answer where there is only code to go by.
fn of_code(all: &[Findings]) -> Vec<String> {
    let breaches = all.iter().flat_map(|findings| &findings.breaches).count();
    let pairs = all.iter().flat_map(|findings| &findings.pairs).collect_vec();
    let sum = |of: fn(&PairSummary) -> usize| pairs.iter().map(|it| of(it)).sum::<usize>();
    let (matched, changed, worth) =
        (sum(|it| it.matched), sum(|it| it.changed), sum(|it| it.worth_timing.len()));
    let compared = count(matched, "kernel comparison");
    let cause = all.iter().flat_map(|findings| &findings.causes).find(|it| !it.improved);
    let code = match (changed, worth) {
        _ if all.iter().all(|findings| findings.cells.is_empty()) => {
            Some("There is no generated code to explain.".into())
        }
        _ if pairs.is_empty() => Some("There is no second build to compare the code with.".into()),
        (0, _) if cause.is_some() => None,
        _ if matched == 0 => Some("No kernel is in both builds under one name.".into()),
        (0, _) => Some(format!("The machine code is identical in all of {compared}.")),
        (_, 0) => Some(format!(
            "The machine code changed trivially in {changed} of {compared}; only timing can show that it is as fast."
        )),
        _ => Some(format!(
            "The machine code changed in {changed} of {compared}, and {worth} of them would be worth timing."
        )),
    };
    let is_unoptimised = !pairs.is_empty() && pairs.iter().all(|it| it.unoptimised);
    let sentences = [
        (breaches > 0).then(|| format!("Over the limits in {}.", count(breaches, "place"))),
        is_unoptimised.then(|| "Nothing here is optimised: every cell has -G.".into()),
        code,
        cause.map(|it| {
            format!(
                "Look first at {} in {}: {}.",
                it.subject,
                it.cell,
                it.evidence.split(" (").next().unwrap_or_default()
            )
        }),
    ];
    sentences.into_iter().flatten().collect()
}
