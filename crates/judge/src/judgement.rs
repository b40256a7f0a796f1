//! Judges whole results, and gathers all that a report says about them.

use itertools::Itertools;
use model::bundle::Contents;
use model::design::Design;
use model::quantity::Percent;
use model::result::{Ending, Record, Run};
use schemars::JsonSchema;
use serde::Serialize;

use crate::answers::{self, Answer};
use crate::attribution::{self, Attribution};
use crate::blockers::{self, BuildFinding};
use crate::commits::{self, CommitPair, Origin};
use crate::comparison::Comparison;
use crate::explain::{self, Findings};
use crate::memory::MemoryChange;
use crate::observed::{self, Observed};
use crate::problems::{self, ProblemGroup};
use crate::readiness::Readiness;
use crate::rule::Rule;
use crate::runs::{self, LabelledRun};
use crate::timing::{self, Timing};
use crate::verified::Verified;
use crate::{accepted, levels, looks, provenance, threshold};

/// The standard deviation between runs that is assumed where there are too few rounds to measure
/// it, unless `--noise` gives another.
pub const USUAL_NOISE: Percent = Percent(0.10);

/// All that is concluded from a set of results, apart from the gate.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Judgement {
    pub builds: Readiness,
    /// The errors that keep a cell from building as the code is written, and that its baseline does
    /// not give.
    pub blockers: Vec<BuildFinding>,
    /// The other errors of the builds, and what of them was not checked.
    pub not_blockers: Vec<BuildFinding>,
    pub comparisons: Vec<Comparison>,
    pub timings: Vec<Timing>,
    pub answers: Vec<Answer>,
    pub programs: Vec<Attribution>,
    /// What each program's GPU memory was held for, for each pair of cells.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<MemoryChange>,
    pub problems: Vec<ProblemGroup>,
    /// What each program's kernels computed, for each pair of cells in which that was compared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub verified: Vec<Verified>,
    /// The findings on the generated code, with one entry for each result that has any.
    pub code: Vec<Findings>,
    /// False only where every gated pair is of two commits that give the same binaries and data.
    pub timing_needed: bool,
    pub commits: Vec<CommitPair>,
    pub origins: Vec<Origin>,
    /// What is left out, the shards that are missing, and the runs that did not finish. The gate
    /// cannot pass while there are any.
    pub gaps: Vec<String>,
    /// The label of each run's GPU, in the order of the results and their runs.
    #[serde(skip)]
    pub(crate) gpus: Vec<Option<String>>,
    /// Doubts about the whole result.
    pub notes: Vec<String>,
}

/// Turns stored results into all that a report and the gate go by: verdicts, timings, likely causes
/// and what is missing. `noise` is the standard deviation between runs to assume where there are
/// too few rounds to measure it.
///
/// Each run is judged by itself, so that no other GPU's or shard's result can change its verdicts.
pub fn judge(records: &[Record], noise: Percent) -> Judgement {
    let gpus = runs::gpu_labels(records);
    let runs = runs::with_labels(records, &gpus);
    let (blockers, not_blockers) = blockers::find(records)
        .into_iter()
        .partition(|finding| finding.standing == blockers::Standing::Blocker);
    let mut judgement = Judgement {
        builds: Readiness::of(records),
        blockers,
        not_blockers,
        timing_needed: records
            .iter()
            .any(|record| record.contents.needs_timing(&record.design)),
        ..Judgement::default()
    };
    for run in &runs {
        judgement.add_run(run, noise);
    }
    for record in records {
        judgement.add_code(record, &runs);
        if record.runs.is_empty() {
            judgement.problems.extend(problems::build_failures(record));
        }
    }
    // Results from several GPUs may compare the same commits.
    judgement.commits = judgement
        .commits
        .into_iter()
        .unique_by(|pair| (pair.baseline.clone(), pair.cell.clone()))
        .collect();
    // The built-in probes answer practical questions, such as when a graph repays its set-up.
    let levelled = judgement.timings.iter().map(Timing::levelled).collect_vec();
    judgement.answers = answers::derive(&levelled);
    judgement.notes = judgement.gather_notes(records, &runs);
    judgement.gaps = gaps(records, &runs);
    judgement.gpus = gpus;
    judgement
}

/// The verdicts so far of one run, which may still be going. It does less work than [`judge`], so
/// that it can be called between rounds.
pub fn verdicts_so_far(design: &Design, contents: &Contents, run: &Run) -> Vec<Comparison> {
    let observed = Observed::all(design, run, None);
    let mut comparisons = compare(design, contents, run, &observed, USUAL_NOISE);
    // A kernel's regression that the matrix accepts must not fail the gate through its program's
    // totals.
    if !design.accepted.is_empty() {
        for program in attribution::attribute(design, run, &comparisons) {
            accepted::apply_to_totals(&program, &mut comparisons);
        }
    }
    comparisons
}

impl Judgement {
    /// Judges the samples of one run on one GPU, and adds what a report needs of it: its verdicts,
    /// each cell's timings, where each program lost its time, and the benchmarks that failed.
    fn add_run(&mut self, labelled: &LabelledRun, noise: Percent) {
        let LabelledRun { record, run, gpu } = *labelled;
        let observed = Observed::all(&record.design, run, gpu.as_deref());
        let mut comparisons = compare(&record.design, &record.contents, run, &observed, noise);
        let mut programs = attribution::attribute(&record.design, run, &comparisons);
        for program in &mut programs {
            program.same_code = provenance::same_code(
                record,
                run,
                &program.program,
                &program.baseline,
                &program.cell,
            );
            // A kernel's regression that the matrix accepts must not fail the gate through its
            // program's totals.
            accepted::apply_to_totals(program, &mut comparisons);
        }
        self.programs.extend(programs);
        self.memory.extend(MemoryChange::all_in(run, &comparisons));
        // Where both commits and toolkits vary, these say which of them caused each slowdown.
        self.origins
            .extend(commits::origins(&record.design, &comparisons));
        let mut timings = observed.iter().flat_map(timing::timings).collect_vec();
        levels::fill(&mut comparisons, &mut timings);
        self.comparisons.extend(comparisons);
        self.timings.extend(timings);
        self.problems.extend(problems::groups(&observed));
        self.verified.extend(Verified::all_in(labelled));
    }

    /// Adds the findings on a result's generated code, and what differs between its commits. All
    /// runs must have been added first, since the code is read in the light of their verdicts.
    fn add_code(&mut self, record: &Record, runs: &[LabelledRun]) {
        if record.contents.code.builds.is_empty() {
            self.commits.extend(commits::pairs(record, None));
            return;
        }
        let own_gpus = runs
            .iter()
            .filter(|run| std::ptr::eq(run.record, record))
            .map(|run| run.gpu)
            .collect_vec();
        let comparisons = self
            .comparisons
            .iter()
            .filter(|comparison| own_gpus.contains(&&comparison.gpu))
            .cloned()
            .collect_vec();
        let findings = explain::explain(
            &record.design,
            &record.contents.code,
            &record.runs,
            &comparisons,
        );
        self.commits.extend(commits::pairs(record, Some(&findings)));
        self.code.push(findings);
    }

    /// The caveats that a report gives on the results as a whole, such as a disturbed run or a
    /// setting that matches nothing, each told once. The comparisons and timings must have been
    /// added first.
    fn gather_notes(&self, records: &[Record], runs: &[LabelledRun]) -> Vec<String> {
        let mut notes = Vec::new();
        for record in records {
            notes.extend(record.design.differences.iter().cloned());
            notes.extend(record.design.notes.iter().cloned());
            notes.extend(threshold::notes_on_unmatched_selectors(record));
        }
        for labelled in runs {
            notes.extend(runs::notes(labelled.run));
        }
        // Shards that are shown as one GPU may have run on different physical cards.
        notes.extend(runs::note_on_cards(runs));
        for record in records {
            // An `[[accept]]` entry that excuses nothing here may be needed for what was not
            // measured.
            if record.has_all_shards() && !self.timings.is_empty() {
                notes.extend(accepted::notes_on_needless_entries(
                    record,
                    &self.comparisons,
                ));
            }
        }
        for record in records {
            for left_out in &record.design.left_out {
                if let Some(entry) = accepted::entry_for_missing(&left_out.name, record) {
                    notes.push(format!(
                        "{left_out} (accepted as missing: {})",
                        entry.reason
                    ));
                }
            }
        }
        notes.into_iter().unique().collect()
    }
}

/// A sentence for each thing that was meant to be measured and was not, unless the matrix accepts
/// that it is missing. The gate cannot pass while there are any.
fn gaps(records: &[Record], runs: &[LabelledRun]) -> Vec<String> {
    let mut unaccepted = Vec::new();
    for record in records {
        for left_out in &record.design.left_out {
            if accepted::entry_for_missing(&left_out.name, record).is_none() {
                unaccepted.push(left_out.to_string());
            }
        }
    }
    let of_runs = runs.iter().filter_map(|run| runs::gap(run, runs));
    unaccepted.into_iter().unique().chain(of_runs).collect()
}

/// The verdict on every metric of a run's benchmarks, for every pair of cells.
fn compare(
    design: &Design,
    contents: &Contents,
    run: &Run,
    observed: &[Observed],
    noise: Percent,
) -> Vec<Comparison> {
    let pairs = design.pairs();
    // The chance of a false alarm is split over all tests, at all looks, in all shards.
    let own_tests = observed
        .iter()
        .map(|benchmark| benchmark.count_tests(&pairs))
        .sum();
    let tests = runs::tests_of_all_shards(contents, pairs.len(), run, own_tests);
    let rule = match run.ending {
        Ending::Imported => Rule::for_one_look(tests, noise.0),
        _ => Rule::new(tests * looks::count(run.rounds, contents), noise.0),
    };
    let peer_noise = observed::peer_noise(observed, &pairs);
    let mut comparisons = observed
        .iter()
        .flat_map(|benchmark| benchmark.compare(&pairs, &rule, &peer_noise))
        .collect_vec();
    // Commits that give the same binaries and data get the verdict `same`, whatever the noise.
    commits::settle_unchanged(contents, &pairs, run, &mut comparisons);
    // The matrix's `[[accept]]` entries keep known regressions from failing the gate.
    for comparison in &mut comparisons {
        accepted::apply(&design.accepted, comparison);
    }
    comparisons
}
