//! What the result's findings on the generated code say about one case.

use host::bundle::SUPPORT_SOURCES;
use itertools::Itertools;
use judge::Judgement;
use judge::explain::{Findings, KernelRow};
use model::bundle::Library;
use model::code::{Diff, names};
use model::result::Verification;

use super::case::{Case, Origin};

const MOST_KERNELS: usize = 5;

/// How the generated code differs between the two sides of a case.
#[derive(Default)]
pub struct Changes<'a> {
    /// The case's kernels for one architecture, the worst first.
    pub kernels: Vec<&'a KernelRow>,
    /// The result's explanations of the change.
    pub sentences: Vec<&'a str>,
    /// The differences in those kernels' SASS.
    pub diffs: Vec<&'a Diff>,
    /// Whether these are just the changed kernels of the binary, since which ones run is not known.
    pub guessed: bool,
}

impl<'a> Changes<'a> {
    /// Picks from a result's findings on generated code what a bug report shows: those on the
    /// kernels that it is about, between its two cells.
    pub fn of(case: &Case, judgement: &'a Judgement) -> Self {
        let Some(findings) = judgement.code.first() else {
            return Self::default();
        };
        let kernels_at_issue = kernels_at_issue(case);
        let kernels = rows_to_show(case, findings, kernels_at_issue.as_deref());
        let diffs = kernels.iter().filter_map(|row| diff_of(row, findings));
        Self {
            sentences: sentences_on(case, findings, &kernels),
            diffs: diffs.collect(),
            // Where it is not known which kernels ran, the binary's changed ones stand in for them.
            guessed: kernels_at_issue.is_none(),
            kernels,
        }
    }
}

/// The names of the kernels that the reported benchmark runs, so that a bug report shows only their
/// code. If some are wrong, only those count. It is `None` if the kernels are not known.
fn kernels_at_issue(case: &Case) -> Option<Vec<String>> {
    if let Some(kernel) = case.origin.kernel() {
        return Some(vec![kernel.into()]);
    }
    let wrong = wrong_kernels(case);
    if !wrong.is_empty() {
        return Some(wrong);
    }
    let Origin::Library { library, .. } = case.origin else {
        return None;
    };
    let mut launched = Vec::new();
    if let Some(benchmark) = case.benchmark() {
        let launches = benchmark.launches.iter();
        launched.extend(launches.map(|launch| names::readable(&launch.kernel)));
    }
    // A probe that was timed and launched nothing has no kernels. Its library's are other probes'.
    let is_timed_probe = holds_only_probes(library) && !case.comparisons.is_empty();
    if launched.is_empty() && !is_timed_probe {
        return None;
    }
    Some(launched)
}

/// The names of the reported benchmark's kernels that compute something else after the change.
fn wrong_kernels(case: &Case) -> Vec<String> {
    let Some(benchmark) = case.benchmark() else {
        return Vec::new();
    };
    benchmark
        .verifications
        .iter()
        .filter(|verification| case.compares(&verification.baseline, &verification.cell))
        .flat_map(Verification::wrong_kernels)
        .map(|check| check.kernel.clone())
        .collect()
}

/// Whether all of a library's sources are the tool's own, and none is the user's.
fn holds_only_probes(library: &Library) -> bool {
    let folder = format!("{SUPPORT_SOURCES}/");
    let sources = &library.ingredients.sources;
    sources.iter().all(|source| source.starts_with(&folder))
}

/// The few kernels whose figures a bug report shows: those that the reported benchmark runs, or if
/// `kernels_at_issue` is not known, those that changed. They are all for one architecture: the
/// newest that the GPU can run.
fn rows_to_show<'a>(
    case: &Case,
    findings: &'a Findings,
    kernels_at_issue: Option<&[String]>,
) -> Vec<&'a KernelRow> {
    let mut rows = findings
        .kernels
        .iter()
        .filter(|row| case.origin.has_binary(&row.library))
        .filter(|row| case.compares(&row.baseline, &row.cell))
        .filter(|row| match kernels_at_issue {
            Some(names) => is_among(row, names),
            None => !row.same_code,
        })
        .collect_vec();
    let arch = rows
        .iter()
        .map(|row| row.arch)
        .max_by_key(|arch| (case.gpu_can_run(arch.sm), *arch));
    rows.retain(|row| Some(row.arch) == arch);
    rows.truncate(MOST_KERNELS);
    rows
}

/// Whether a row's kernel is in `names`, with or without the mark that tells it from its namesakes.
fn is_among(row: &KernelRow, names: &[String]) -> bool {
    let unmarked = names::without_twin(&row.name).name;
    names
        .iter()
        .any(|name| *name == row.name || name == unmarked)
}

/// The difference in a row's SASS, unless there is none beyond register numbers and scheduling.
fn diff_of<'a>(row: &KernelRow, findings: &'a Findings) -> Option<&'a Diff> {
    findings.diffs.iter().find(|diff| {
        let is_of_the_pair = diff.baseline == row.baseline && diff.cell == row.cell;
        is_of_the_pair && diff.kernel == row.name && diff.arch == row.arch && !diff.text.is_empty()
    })
}

/// The explanations that a bug report quotes, each once: causes, changes with no known cause,
/// remedies that were tried, and the compiler stages to blame. Only those on its own benchmark or
/// the `shown` kernels, between its two cells, are taken.
fn sentences_on<'a>(case: &Case, findings: &'a Findings, shown: &[&KernelRow]) -> Vec<&'a str> {
    let is_shown = |kernel: &String| shown.iter().any(|row| row.name == *kernel);
    let mut sentences: Vec<&str> = Vec::new();
    for cause in &findings.causes {
        let concerns_the_case = match (&cause.kernel, &cause.timing) {
            (Some(kernel), _) => is_shown(kernel),
            (None, Some(timing)) => timing.benchmark == case.name,
            (None, None) => true,
        };
        if case.compares(&cause.baseline, &cause.cell) && concerns_the_case {
            sentences.push(&cause.sentence);
        }
    }
    for change in &findings.unexplained {
        if case.compares(&change.baseline, &change.cell) && change.timing.benchmark == case.name {
            sentences.push(&change.sentence);
        }
    }
    for remedy in &findings.remedies {
        let benchmark = remedy.benchmark.as_ref();
        let concerns_the_case = benchmark.is_none_or(|name| name == case.name);
        if case.compares(&remedy.baseline, &remedy.of) && concerns_the_case {
            sentences.push(&remedy.sentence);
        }
    }
    for stage in &findings.stages {
        if case.compares(&stage.baseline, &stage.cell) && is_shown(&stage.kernel) {
            sentences.push(&stage.sentence);
        }
    }
    sentences.into_iter().unique().collect()
}
