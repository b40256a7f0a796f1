//! Reads the outcome of cells that were added to test an explanation.

use std::collections::HashMap;

use itertools::Itertools;
use model::cell::CellId;
use model::code::{Figures, Kernel, Trial};
use model::quantity::{change, count, some_of};
use model::result::PartKind;

use super::findings::{Cause, Findings, KernelRow, Recovery, Remedy, Stage, StageRow, Standing};
use super::pair::Inputs;
use super::timing::KernelTiming;
use crate::Verdict;

pub fn judge(trial: &Trial, inputs: Inputs, findings: &mut Findings) {
    match trial {
        Trial::Remedy { cell, of, flags } => {
            let pairs = findings.pairs.iter().filter(|pair| pair.cell == *of);
            for baseline in pairs.map(|pair| pair.baseline.clone()).collect_vec() {
                Attempt { inputs, cell, of, baseline: &baseline, flags: flags.join(" ") }.judge(findings);
            }
        }
        Trial::Stage { cell, old, new } => {
            let stages = stages(inputs, [old, cell, new], &findings.kernels);
            findings.stages.extend(stages);
        }
    }
}

struct Attempt<'a> {
    inputs: Inputs<'a>,
    cell: &'a CellId,
    of: &'a CellId,
    baseline: &'a CellId,
    flags: String,
}

impl Attempt<'_> {
    fn judge(&self, findings: &mut Findings) {
        let Self { flags, of, baseline, .. } = self;
        let after = self.inputs.untimed(baseline, self.cell);
        if after.pairs.is_empty() {
            let sentence = format!("{of} with {flags} was not built, so it shows nothing.");
            return findings.remedies.push(self.remedy(None, Recovery::Unknown, sentence));
        }
        let losses = self.inputs.measurements.timings(baseline, of);
        let losses = losses.iter().filter(|timing| timing.verdict == Verdict::Slower);
        let outcomes = losses.map(|loss| (loss, self.outcome(loss))).collect_vec();

        let is_gone = |cause: &Cause| {
            let was_compared =
                cause.kernel.as_ref().is_none_or(|name| after.kernels.iter().any(|row| row.name == *name));
            was_compared
                && !after.causes.iter().any(|left| left.kind == cause.kind && left.kernel == cause.kernel)
        };
        let (mut gone, mut left) = (Vec::new(), Vec::new());
        for cause in findings
            .causes
            .iter_mut()
            .filter(|it| it.cell == **of && it.baseline == **baseline && !it.improved)
        {
            if !is_gone(cause) {
                left.push(cause.subject.clone());
                continue;
            }
            gone.push(cause.subject.clone());
            let outcome = outcomes.iter().find(|(loss, _)| cause.timing.as_ref() == Some(loss));
            let (standing, advice) = match (&cause.timing, outcome.map(|(_, remedy)| remedy.recovery)) {
                (None, _) => (Standing::Confirmed, format!("{flags} removes it; its cost was not timed.")),
                (_, Some(Recovery::Whole)) => {
                    (Standing::Confirmed, format!("{flags} removes it, and the loss."))
                }
                (_, Some(Recovery::Partial)) => {
                    (Standing::Confirmed, format!("{flags} removes it, and wins back time."))
                }
                (_, Some(Recovery::None)) => {
                    (Standing::RuledOut, format!("{flags} removes it, but not the loss."))
                }
                _ => continue,
            };
            // One remedy that works outweighs another that has costs of its own.
            if cause.standing != Standing::Confirmed {
                (cause.standing, cause.advice) = (standing, Some(advice));
            }
        }
        if outcomes.is_empty() {
            let was_known = |cause: &&Cause| {
                let mut of_pair =
                    findings.causes.iter().filter(|it| it.cell == **of && it.baseline == **baseline);
                of_pair.any(|it| it.kind == cause.kind && it.kernel == cause.kernel)
            };
            let brought = after.causes.iter().find(|cause| !was_known(cause));
            findings.remedies.push(self.in_code(&gone, &left, brought));
        }
        findings.remedies.extend(outcomes.into_iter().map(|(_, remedy)| remedy));
    }

    fn outcome(&self, loss: &KernelTiming) -> Remedy {
        let Self { flags, of, baseline, .. } = self;
        let against = |other: &CellId| {
            let timings = self.inputs.measurements.timings(other, self.cell);
            timings.into_iter().find(|timing| timing.measures_the_same_as(loss))
        };
        let (gain, rest) = (against(of), against(baseline));
        let verdict = |timing: &Option<KernelTiming>| timing.as_ref().map(|timing| timing.verdict);
        let (recovery, words) = match (verdict(&gain), verdict(&rest)) {
            (Some(Verdict::Faster) | None, Some(Verdict::Same | Verdict::Faster)) => {
                (Recovery::Whole, "wins back the whole loss of")
            }
            (Some(Verdict::Faster), Some(_)) => (Recovery::Partial, "wins back part of the loss of"),
            (Some(Verdict::Faster), None) => (Recovery::Partial, "wins back some or all of the loss of"),
            (Some(_), Some(Verdict::Slower) | None) => (Recovery::None, "does not win back the loss of"),
            _ => (Recovery::Unknown, "has no clear effect on"),
        };
        let ratios = [(gain, of), (rest, baseline)].into_iter();
        let ratios =
            ratios.filter_map(|(timing, other)| Some(format!("{} against {other}", change(timing?.ratio))));
        let ratios = Some(ratios.format(", ").to_string()).filter(|ratios| !ratios.is_empty());
        let KernelTiming { benchmark, metric, .. } = loss;
        let sentence = format!(
            "{flags} {words} {benchmark} in {of} ({metric} {}).",
            ratios.as_deref().unwrap_or("undecided")
        );
        self.remedy(Some(benchmark.clone()), recovery, sentence)
    }

    /// With no loss of time to win back, the code is all there is to go by.
    fn in_code(&self, gone: &[String], left: &[String], brought: Option<&Cause>) -> Remedy {
        let Self { flags, of, baseline, .. } = self;
        let causes = count(gone.len() + left.len(), "cause");
        let (recovery, words) = match (gone, left) {
            ([], []) => (Recovery::Unknown, "has no known cause to remove".into()),
            (_, []) => (Recovery::Whole, format!("removes {} of {causes}", gone.len())),
            _ => (
                if gone.is_empty() { Recovery::None } else { Recovery::Partial },
                format!("removes {} of {causes}, but not in {}", gone.len(), some_of(left.iter().unique())),
            ),
        };
        let price =
            brought.map(|it| format!(" With it, in {}, {}.", it.subject, it.evidence)).unwrap_or_default();
        let is_bounded = |it: &&Kernel| it.most_threads.is_some() && left.contains(&self.inputs.short(it));
        let bounded = self.inputs.code.builds_of(of).flat_map(|it| &it.binary.kernels).find(is_bounded);
        let overruled = bounded.filter(|_| flags.contains("maxrregcount"));
        let why = overruled.map_or("", |_| " ptxas lets __launch_bounds__ overrule that flag.");
        self.remedy(None, recovery, format!("In {of} against {baseline}, {flags} {words}.{why}{price}"))
    }

    fn remedy(&self, benchmark: Option<String>, recovery: Recovery, sentence: String) -> Remedy {
        let [cell, of, baseline] = [self.cell, self.of, self.baseline].map(CellId::clone);
        Remedy { cell, of, baseline, benchmark, recovery, sentence }
    }
}

/// For each changed kernel, in the order of `rows`.
fn stages(inputs: Inputs, [old, mixed, new]: [&CellId; 3], rows: &[KernelRow]) -> Vec<StageRow> {
    let (by_ptxas, by_front_end) = (inputs.untimed(old, mixed).kernels, inputs.untimed(mixed, new).kernels);
    let key = |row: &KernelRow, name: &String| (row.library.clone(), row.arch, name.clone());
    let by_ptxas: HashMap<_, _> = by_ptxas.iter().map(|row| (key(row, &row.name), row)).collect();
    let by_front_end: HashMap<_, _> = by_front_end.iter().map(|row| (key(row, &row.name), row)).collect();
    let stage = |row: &KernelRow| {
        let first = by_ptxas.get(&key(row, row.baseline_name.as_ref().unwrap_or(&row.name)))?;
        let second = by_front_end.get(&key(row, &row.name))?;
        let (stage, who) = match (first.same_code, second.same_code) {
            (true, _) => (Stage::FrontEnd, "the front end"),
            (_, true) => (Stage::Ptxas, "ptxas"),
            _ => (Stage::Both, "both the front end and ptxas"),
        };
        let steps = [&row.baseline_figures, &first.figures, &row.figures];
        let course = |name: &str, figure: fn(&Figures) -> Option<u32>| {
            let values: Vec<u32> = steps.into_iter().map(figure).collect::<Option<_>>()?;
            (!values.iter().all_equal()).then(|| format!("{name} {}", values.iter().join(" → ")))
        };
        let courses = [
            course("registers", |it| Some(it.registers)),
            course("spill bytes", |it| it.spill_bytes),
            course("instructions", |it| Some(it.instructions)),
        ];
        let courses = match courses.into_iter().flatten().join(", ") {
            none if none.is_empty() => none,
            some => format!(" ({old}, then with the new ptxas, then {new}: {some})"),
        };
        let timed = |kind, place| {
            let ratio = |cell| {
                inputs.measurements.ratio(row.baseline_name.as_ref().unwrap_or(&row.name), kind, [old, cell])
            };
            let (half, whole) = (ratio(mixed)?, ratio(new)?);
            Some(format!(
                " {place}, ptxas moves its time by {} and the front end by {}.",
                change(half),
                change(whole / half)
            ))
        };
        let replayed = timed(PartKind::Replay, "On replay");
        let times = replayed.map(|it| it + &timed(PartKind::Kernel, "In the program").unwrap_or_default());
        let sentence =
            format!("{} was changed by {who}{courses}.{}", row.short_name, times.unwrap_or_default());
        Some(StageRow { kernel: row.name.clone(), cell: new.clone(), baseline: old.clone(), stage, sentence })
    };
    let changed = rows.iter().filter(|row| row.cell == *new && row.baseline == *old && !row.same_code);
    changed.filter_map(stage).unique_by(|row| (row.kernel.clone(), row.stage)).collect()
}
