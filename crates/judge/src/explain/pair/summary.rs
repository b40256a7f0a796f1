//! Sums up a pair once all its kernels are compared.

use std::collections::HashSet;

use itertools::Itertools;
use model::code::matching::distance;
use model::quantity::{count, some_of};

use super::Pairing;
use crate::Verdict;
use crate::explain::findings::{Cause, Findings, KernelRow, Kind, PairSummary, Unexplained};
use crate::explain::timing::{KernelTiming, rank};
use crate::explain::triage::Triage;

impl Pairing<'_> {
    pub fn finish(mut self) -> Findings {
        // Architectures and libraries repeat a cause; the worst case of each is kept.
        let causes = std::mem::take(&mut self.causes).into_iter();
        let causes = causes
            .sorted_by_key(|(size, it)| (rank(it.timing.as_ref()), (-1e6 * size) as i64))
            .map(|(_, it)| it);
        self.found.causes = causes.unique_by(|it| (it.kind, it.kernel.clone(), it.improved)).collect();
        let unmatched = std::mem::take(&mut self.found.unmatched).into_iter();
        self.found.unmatched = unmatched.unique_by(|it| (it.name.clone(), it.only_in.clone())).collect();
        let moved = self.timings.iter().filter(|timing| timing.moved() && timing.is_of_kernels());
        self.found.unexplained =
            moved.unique_by(|it| &it.benchmark).filter_map(|it| self.unexplained(it)).collect();
        if let Some(why) = self.without_machine_code.first().cloned() {
            self.unchecked(&why, false);
        }
        if self.found.kernels.is_empty()
            && self.found.unmatched.iter().all(|it| it.only_in != *self.cell)
            && self.without_machine_code.is_empty()
        {
            self.unchecked(&format!("{} has no kernels", self.cell), false);
        }
        self.found.pairs.push(self.summary());
        self.found
    }

    fn unexplained(&self, timing: &KernelTiming) -> Option<Unexplained> {
        let launched = self.launched.iter().filter(|(benchmark, _)| *benchmark == timing.benchmark);
        let rows =
            launched.map(|(_, index)| &self.found.kernels[*index]).unique_by(|row| &row.name).collect_vec();
        let explains = |cause: &Cause| {
            let is_about = match &cause.kernel {
                Some(kernel) => rows.iter().any(|row| row.name == *kernel),
                None => cause.kind == Kind::Debug,
            };
            is_about && cause.improved == (timing.verdict == Verdict::Faster)
        };
        if rows.is_empty() || self.found.causes.iter().any(explains) {
            return None;
        }
        let size = |row: &&&KernelRow| (1e6 * distance(&row.baseline_figures, &row.figures)) as i64;
        let changed = rows.iter().filter(|row| !row.same_code).max_by_key(size);
        let (cell, baseline) = (self.cell.clone(), self.baseline.clone());
        let sentence = match changed {
            None => format!(
                "From {baseline} to {cell}, {timing}, yet the machine code of {} is identical. That points away from the device compiler: \
                 look at the host code, the runtime, the environment, or where code and data lie in memory.",
                some_of(rows.iter().map(|row| &row.short_name))
            ),
            Some(KernelRow { short_name, baseline_figures: old, figures: new, .. }) => format!(
                "From {baseline} to {cell}, {timing}. Cause: none found, though the code of {short_name} changed \
                 (registers {} → {}, instructions {} → {}).",
                old.registers, new.registers, old.instructions, new.instructions
            ),
        };
        let kernel = changed.map(|row| row.name.clone());
        Some(Unexplained {
            cell,
            baseline,
            timing: timing.clone(),
            kernel,
            same_code: changed.is_none(),
            sentence,
        })
    }

    fn summary(&self) -> PairSummary {
        let rows = || self.found.kernels.iter();
        let matched = rows().unique_by(|row| (&row.library, &row.name)).count();
        let changed = rows().filter(|row| !row.same_code).unique_by(|row| (&row.library, &row.name)).count();
        let worth = rows().filter(|row| row.triage == Triage::WorthTiming);
        let worth = worth.unique_by(|row| (&row.library, &row.name)).count();
        let mut clauses = match (matched, changed) {
            (0, _) => vec!["no kernels to compare".into()],
            (_, 0) => vec![format!("identical machine code in {}", count(matched, "kernel"))],
            _ => {
                let counts = [
                    (worth, "worth timing"),
                    (changed - worth, "trivially changed"),
                    (matched - changed, "identical"),
                ];
                let counts =
                    counts.iter().filter(|it| it.0 > 0).map(|(number, what)| format!("{number} {what}"));
                vec![format!("of {}, {}", count(matched, "kernel"), some_of(counts))]
            }
        };
        for cell in [self.baseline, self.cell] {
            let alone = self.found.unmatched.iter().filter(|it| it.only_in == *cell).count();
            clauses.extend((alone > 0).then(|| format!("{alone} only in {cell}")));
        }
        clauses.extend(self.without_machine_code.iter().unique().cloned());
        let linked: HashSet<&str> = self.launched.iter().map(|(benchmark, _)| *benchmark).collect();
        let mut slower = self.timings.iter().filter(|it| it.verdict == Verdict::Slower && it.is_of_kernels());
        PairSummary {
            cell: self.cell.clone(),
            baseline: self.baseline.clone(),
            matched,
            changed,
            worth_timing: Vec::new(),
            unoptimised: self.unoptimised,
            timed: !self.timings.is_empty(),
            slower_elsewhere: slower.any(|timing| !linked.contains(timing.benchmark.as_str())),
            sentence: format!("{} against {}: {}.", self.cell, self.baseline, clauses.join("; ")),
        }
    }
}
