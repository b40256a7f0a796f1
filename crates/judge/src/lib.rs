//! From a result to verdicts, causes, change points and the gate, and the searches that ask for more.
//! It uses only `model`, and does no I/O.

mod accepted;
mod answers;
mod attribution;
mod bound;
mod commits;
mod comparison;
mod evidence;
pub mod explain;
mod gate;
pub mod history;
pub mod looks;
mod noise;
mod observed;
mod problems;
mod provenance;
mod readiness;
mod rule;
mod runs;
mod scatter;
pub mod search;
mod sharing;
#[cfg(test)]
mod simulation;
mod stats;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod threshold;
mod timing;

use itertools::{Itertools, izip};
use model::bundle::Contents;
use model::design::Design;
use model::quantity::Percent;
use model::result::{Ending, Record, Run};
use schemars::JsonSchema;
use serde::Serialize;

pub use answers::{Answer, Reading};
pub use attribution::{Attribution, Entry, Loss, Share, Total};
pub use commits::{CommitPair, Origin, Turnover};
pub use comparison::{AcceptanceState, Change, Comparison, Conclusion, Lack, Values, Wrongness};
use explain::Findings;
pub use gate::{Gate, Outcome, Policy, Topic};
pub use looks::{LOOKS, MOST_ROUNDS};
use observed::Observed;
pub use problems::ProblemGroup;
pub use provenance::SameCode;
pub use readiness::{Readiness, Remark};
use rule::Rule;
pub use rule::{Doubt, Verdict, smallest_change};
pub use scatter::scatter;
pub use sharing::rounds_to_share;
pub use timing::Timing;

pub const USUAL_NOISE: Percent = Percent(0.10);

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Judgement {
    pub builds: Readiness,
    pub comparisons: Vec<Comparison>,
    pub timings: Vec<Timing>,
    pub answers: Vec<Answer>,
    pub programs: Vec<Attribution>,
    pub problems: Vec<ProblemGroup>,
    /// One for each result that has generated code.
    pub code: Vec<Findings>,
    /// False only where every gated pair is of two commits that give the same binaries and data.
    pub timing_needed: bool,
    pub commits: Vec<CommitPair>,
    pub origins: Vec<Origin>,
    /// What is left out, the shards that are missing, and the runs that did not finish. With any, no gate passes.
    pub gaps: Vec<String>,
    /// The label of each run's GPU.
    #[serde(skip)]
    gpus: Vec<Option<String>>,
    /// Doubts about the whole result.
    pub notes: Vec<String>,
}

/// Each run is judged by itself, so that no other GPU's or shard's result can change its verdicts.
pub fn judge(records: &[Record], noise: Percent) -> Judgement {
    let owners = records.iter().flat_map(|record| record.runs.iter().map(move |_| record)).collect_vec();
    let runs = records.iter().flat_map(|record| &record.runs).collect_vec();
    let labels = runs::gpu_labels(&runs);

    let mut judgement = Judgement { builds: Readiness::of(records), ..Judgement::default() };
    for (record, run, gpu) in izip!(&owners, &runs, &labels) {
        let observed = Observed::all(&record.design, run, gpu.clone()).collect_vec();
        let mut comparisons = compare(&record.design, &record.contents, run, &observed, noise);
        let mut programs = attribution::attribute(run, &comparisons);
        for program in &mut programs {
            program.same_code =
                provenance::same_code(record, run, &program.program, &program.baseline, &program.cell);
        }
        programs.iter().for_each(|program| accepted::apply_to_totals(program, &mut comparisons));
        judgement.programs.extend(programs);
        judgement.origins.extend(commits::origins(&record.design, &comparisons));
        judgement.comparisons.extend(comparisons);
        judgement.timings.extend(observed.iter().flat_map(timing::timings));
        judgement.problems.extend(problems::groups(&observed));
    }
    for record in records.iter().filter(|record| !record.contents.code.builds.is_empty()) {
        let own = owners.iter().zip(&labels).filter(|(owner, _)| std::ptr::eq(**owner, record));
        let gpus = own.map(|(_, gpu)| gpu).collect_vec();
        let timed = judgement.comparisons.iter().filter(|it| gpus.contains(&&it.gpu)).cloned().collect_vec();
        judgement.code.push(explain::explain(&record.design, &record.contents.code, &record.runs, &timed));
    }
    let mut findings = judgement.code.iter();
    let commits = records.iter().flat_map(|record| {
        commits::pairs(record, (!record.contents.code.builds.is_empty()).then(|| findings.next()).flatten())
    });
    judgement.commits = commits.unique_by(|it| (it.baseline.clone(), it.cell.clone())).collect();
    judgement.timing_needed = records.iter().any(|it| it.contents.needs_timing(&it.design));
    judgement
        .problems
        .extend(records.iter().filter(|record| record.runs.is_empty()).flat_map(problems::build_failures));
    judgement.answers = answers::derive(&judgement.timings);
    let notes =
        records.iter().flat_map(|record| record.design.notes.iter().cloned().chain(idle_selectors(record)));
    let notes =
        notes.chain(runs.iter().flat_map(|run| runs::notes(run))).chain(runs::note_on_cards(&runs, &labels));
    let whole = records.iter().filter(|record| record.has_all_shards() && !judgement.timings.is_empty());
    let unneeded = whole.flat_map(|record| accepted::notes(record, &judgement.comparisons)).collect_vec();
    let (excused, left_out): (Vec<_>, Vec<_>) =
        records.iter().flat_map(left_out).unique().partition(|it| it.1);
    judgement.notes = notes.chain(unneeded).chain(excused.into_iter().map(|it| it.0)).unique().collect();
    let gaps = runs.iter().zip(&labels).filter_map(|(run, gpu)| runs::gap(run, gpu.as_deref(), &runs));
    judgement.gaps = left_out.into_iter().map(|it| it.0).chain(gaps).collect();
    judgement.gpus = labels;
    judgement
}

/// The verdicts so far of one run.
pub fn look(design: &Design, contents: &Contents, run: &Run) -> Vec<Comparison> {
    let observed = Observed::all(design, run, None).collect_vec();
    let mut comparisons = compare(design, contents, run, &observed, USUAL_NOISE);
    if !design.accepted.is_empty() {
        for program in attribution::attribute(run, &comparisons) {
            accepted::apply_to_totals(&program, &mut comparisons);
        }
    }
    comparisons
}

fn compare(
    design: &Design,
    contents: &Contents,
    run: &Run,
    observed: &[Observed],
    noise: Percent,
) -> Vec<Comparison> {
    let pairs = design.pairs();
    let own = observed.iter().map(|one| one.tests(&pairs)).sum();
    let tests = runs::tests_of_all_shards(contents, pairs.len(), run, own);
    let rule = match run.ending {
        Ending::Imported => Rule::for_one_look(tests, noise.0),
        _ => Rule::new(tests * looks::count(run.rounds), noise.0),
    };
    let shared = observed::shared_noise(observed, &pairs);
    let mut comparisons = observed.iter().flat_map(|it| it.compare(&pairs, &rule, &shared)).collect_vec();
    commits::settle_unchanged(contents, &pairs, run, &mut comparisons);
    comparisons.iter_mut().for_each(|it| accepted::apply(&design.accepted, it));
    comparisons
}

/// A sentence for each, and whether the matrix accepts it.
fn left_out(record: &Record) -> impl Iterator<Item = (String, bool)> {
    record.design.left_out.iter().map(|it| match accepted::excuse(&it.name, record) {
        Some(entry) => (format!("{it} (accepted as missing: {})", entry.reason), true),
        None => (it.to_string(), false),
    })
}

/// A misspelt selector would otherwise do nothing, silently.
fn idle_selectors(record: &Record) -> Vec<String> {
    let benchmarks = record.runs.iter().flat_map(|run| &run.benchmarks);
    let measured =
        benchmarks.flat_map(|(name, it)| it.metrics.keys().map(move |metric| (name, metric))).collect_vec();
    let settings = &record.design.thresholds;
    let selectors = settings.relative.iter().map(|it| &it.0).chain(settings.floors.iter().map(|it| &it.0));
    let idle = |selector: &&String| {
        !measured.iter().any(|(name, metric)| threshold::covers(selector, name, Some(metric)))
    };
    let idle = selectors.filter(idle).filter(|_| !measured.is_empty() && record.has_all_shards());
    idle.map(|selector| format!("the setting for `{selector}` matches no benchmark or metric here")).collect()
}
