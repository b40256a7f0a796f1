//! What the result's findings on the generated code say about one case.

use itertools::Itertools;
use judge::Judgement;
use judge::explain::KernelRow;
use model::cell::CellId;
use model::code::{Diff, names};

use super::case::{Case, Origin};
use crate::bundle::SUPPORT_SOURCES;

const MOST_KERNELS: usize = 5;

#[derive(Default)]
pub struct Changes<'a> {
    /// Worst first, for one architecture.
    pub kernels: Vec<&'a KernelRow>,
    pub sentences: Vec<&'a str>,
    pub diffs: Vec<&'a Diff>,
    /// Whether these are just the changed kernels of the binary, since which ones run is not known.
    pub guessed: bool,
}

impl<'a> Changes<'a> {
    pub fn of(case: &Case, judgement: &'a Judgement) -> Self {
        let Some(findings) = judgement.code.first() else { return Self::default() };
        let [before, after] = case.sides.map(|side| &side.cell.id);
        let is_pair = |baseline: &CellId, cell: &CellId| (baseline, cell) == (before, after);
        let known = kernels_run(case);
        let is_wanted = |row: &&KernelRow| {
            let is_inside = match case.subject {
                Origin::Library { library, .. } => library.name == row.library,
                Origin::Program { program, .. } => {
                    program.cells.values().any(|it| it.binaries.contains_key(&row.library))
                }
                Origin::Command => false,
            };
            let is_named = |name: &String| *name == row.name || name == names::without_twin(&row.name).0;
            let runs = known.as_ref().map_or(!row.same_code, |names| names.iter().any(is_named));
            is_inside && runs && is_pair(&row.baseline, &row.cell)
        };
        let rows = findings.kernels.iter().filter(is_wanted).collect_vec();
        let ran = |sm| case.gpu_arch().is_none_or(|gpu| sm <= gpu.sm);
        let arch = rows.iter().map(|row| row.arch).max_by_key(|arch| (ran(arch.sm), *arch));
        let kernels = rows.into_iter().filter(|row| Some(row.arch) == arch).take(MOST_KERNELS).collect_vec();
        let is_shown = |name: &String| kernels.iter().any(|row| row.name == *name);

        let causes = findings.causes.iter().filter(|it| {
            let is_of_another = it.timing.as_ref().is_some_and(|timing| timing.benchmark != case.name);
            is_pair(&it.baseline, &it.cell) && it.kernel.as_ref().map_or(!is_of_another, is_shown)
        });
        let unexplained = (findings.unexplained.iter())
            .filter(|it| is_pair(&it.baseline, &it.cell) && it.timing.benchmark == case.name);
        let remedies = findings.remedies.iter().filter(|it| {
            is_pair(&it.baseline, &it.of) && it.benchmark.as_ref().is_none_or(|name| name == case.name)
        });
        let stages =
            findings.stages.iter().filter(|it| is_pair(&it.baseline, &it.cell) && is_shown(&it.kernel));
        let sentences = (causes.map(|it| &it.sentence[..]))
            .chain(unexplained.map(|it| &it.sentence[..]))
            .chain(remedies.map(|it| &it.sentence[..]))
            .chain(stages.map(|it| &it.sentence[..]));
        let diffs = kernels.iter().filter_map(|row| {
            let mut diffs = findings.diffs.iter().filter(|it| !it.text.is_empty() && it.arch == row.arch);
            diffs.find(|it| is_pair(&it.baseline, &it.cell) && it.kernel == row.name)
        });
        Self {
            sentences: sentences.unique().collect(),
            diffs: diffs.collect(),
            guessed: known.is_none(),
            kernels,
        }
    }
}

/// By name, where that is known.
fn kernels_run(case: &Case) -> Option<Vec<String>> {
    let launches = case.benchmark().map_or(&[][..], |benchmark| &benchmark.launches);
    let launched = launches.iter().map(|launch| names::readable(&launch.kernel)).collect_vec();
    match case.subject {
        Origin::Library { kernel: Some(kernel), .. } | Origin::Program { kernel: Some(kernel), .. } => {
            Some(vec![kernel.into()])
        }
        Origin::Library { library, .. } => {
            // The other kernels of a library of probes belong to other probes.
            let is_probe =
                library.ingredients.sources.iter().all(|it| it.starts_with(&format!("{SUPPORT_SOURCES}/")));
            (!launched.is_empty() || is_probe && !case.comparisons.is_empty()).then_some(launched)
        }
        _ => None,
    }
}
