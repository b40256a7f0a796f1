//! Measures the tool itself: whole comparisons, again and again, whose true answers are known.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use launch_probe::driver::Gpu;
use serde::Serialize;
use statrs::statistics::{Data, Median};

use crate::bundle::Bundle;
use crate::design::DEFAULT;
use crate::error::bad_input;
use crate::interrupt;
use crate::judge::{self, Comparison, USUAL_NOISE, Verdict};
use crate::matrix::{Flags, Kernels, Matrix, Name};
use crate::quantity::Percent;
use crate::{files, measure};

const SOURCE: &str = include_str!("../planted.cu");
const HEADER: &str = include_str!("../planted.cuh");
/// How far an estimate may be from the planted change, and still be right.
pub const SIZE_TOLERANCE: f64 = 0.015;

/// A cell to set against the plain one.
pub struct Trial {
    pub title: &'static str,
    flag_set: &'static str,
    flags: &'static str,
    /// The metric that is slower, and by how much.
    pub planted: Option<(&'static str, f64)>,
    device_threshold: Option<Percent>,
}

pub const TRIALS: [Trial; 3] = [
    Trial { title: "identical cells", flag_set: "copy", flags: "", planted: None, device_threshold: None },
    Trial {
        title: "+5% enqueue",
        flag_set: "host",
        flags: "-DHOST_DELAY_PERCENT=5",
        planted: Some(("enqueue", 0.05)),
        device_threshold: None,
    },
    Trial {
        title: "+2% device, at a 1% threshold",
        flag_set: "kernel",
        flags: "-DLONGER_KERNEL_PERCENT=2",
        planted: Some(("device", 0.02)),
        device_threshold: Some(Percent(0.01)),
    },
];

/// One whole run.
pub struct Attempt {
    pub comparisons: Vec<Comparison>,
    pub seconds: f64,
    pub rounds: u32,
}

/// Counts are of runs.
#[derive(Debug, PartialEq, Serialize)]
pub struct Tally {
    pub trial: &'static str,
    pub runs: usize,
    /// Something that is the same was called slower, faster or wrong.
    pub false_alarms: usize,
    /// Null where nothing was planted.
    pub found: Option<usize>,
    pub right_size: Option<usize>,
    /// Something was left undecided or unmeasured.
    pub undecided: usize,
    /// Every verdict was given, and was the true one.
    pub all_right: usize,
    pub mean_seconds: f64,
    pub median_seconds: f64,
    pub median_rounds: f64,
}

/// Of `base`, only the first toolkit and what it is built with are kept.
pub fn matrix(base: Matrix, cache: &Path) -> Result<Matrix> {
    let source = cache.join("builds/sources").join(&files::digest([SOURCE, HEADER])[..12]).join("planted.cu");
    files::write_whole(&source.with_extension("cuh"), |file| Ok(file.write_all(HEADER.as_bytes())?))?;
    files::write_whole(&source, |file| Ok(file.write_all(SOURCE.as_bytes())?))?;
    let sets = [(DEFAULT, "")].into_iter().chain(TRIALS.iter().map(|trial| (trial.flag_set, trial.flags)));
    let words = |flags: &str| Flags(flags.split_whitespace().map(String::from).collect());
    Ok(Matrix {
        flags: sets.map(|(name, flags)| (Name(name.into()), words(flags))).collect(),
        kernels: vec![Kernels { sources: vec![source], ..Kernels::default() }],
        toolkits: base.toolkits.into_iter().take(1).collect(),
        custom: base.custom,
        arch: base.arch,
        host_compiler: base.host_compiler,
        folder: base.folder,
        ..Matrix::default()
    })
}

impl Trial {
    /// `None` if it was interrupted.
    pub fn attempt(&self, bundle: &Bundle, gpu: &Gpu) -> Result<Option<Attempt>> {
        let mut manifest = bundle.manifest.clone();
        let design = &mut manifest.design;
        let wanted = [DEFAULT, self.flag_set];
        design.cells.retain(|cell| wanted.contains(&cell.point[1].as_str()));
        if !design.cells.iter().map(|cell| &cell.point[1]).eq(wanted) {
            return Err(bad_input!("this bundle is not for calibrating; `calibrate` with no GPU builds one"));
        }
        design.thresholds.relative.extend(self.device_threshold.map(|it| ("device".into(), it)));

        let (bundle, scratch) = (Bundle { root: bundle.root.clone(), manifest }, tempfile::tempdir()?);
        let record =
            measure::measure(&bundle, std::slice::from_ref(gpu), &scratch.path().join("result.json"))?;
        let (seconds, rounds) = (record.runs[0].seconds, record.runs[0].rounds);
        let judgement = judge::judge(&[record], USUAL_NOISE);
        if let Some(trouble) = judgement.problems.first().filter(|_| !interrupt::interrupted()) {
            anyhow::bail!("{}; `doctor` checks this machine", trouble.problem.reason);
        }
        Ok((!interrupt::interrupted()).then_some(Attempt {
            comparisons: judgement.comparisons,
            seconds,
            rounds,
        }))
    }

    pub fn tally(&self, attempts: &[Attempt]) -> Tally {
        let runs_with = |holds: &dyn Fn(&Comparison) -> bool| {
            attempts.iter().filter(|attempt| attempt.comparisons.iter().any(holds)).count()
        };
        let is_planted =
            |it: &Comparison| self.planted.is_some_and(|(metric, _)| it.metric.as_deref() == Some(metric));
        let is_found = |it: &Comparison| it.verdict == Verdict::Slower && is_planted(it);
        let truth = |it: &Comparison| if is_planted(it) { Verdict::Slower } else { Verdict::Same };
        let is_near =
            |it: &Comparison, size: f64| it.ratio.is_some_and(|it| (it - 1.0 - size).abs() <= SIZE_TOLERANCE);
        let median = |of: fn(&Attempt) -> f64| Data::new(attempts.iter().map(of).collect_vec()).median();
        Tally {
            trial: self.title,
            runs: attempts.len(),
            false_alarms: runs_with(&|it| it.verdict <= Verdict::Faster && !is_found(it)),
            found: self.planted.map(|_| runs_with(&is_found)),
            right_size: self.planted.map(|(_, size)| runs_with(&|it| is_found(it) && is_near(it, size))),
            undecided: runs_with(&|it| matches!(it.verdict, Verdict::Undecided | Verdict::Unmeasured)),
            all_right: attempts.len() - runs_with(&|it| it.verdict != truth(it)),
            mean_seconds: attempts.iter().map(|attempt| attempt.seconds).sum::<f64>() / attempts.len() as f64,
            median_seconds: median(|attempt| attempt.seconds),
            median_rounds: median(|attempt| attempt.rounds.into()),
        }
    }
}

/// For each metric, from runs of identical cells.
pub fn smallest_changes(attempts: &[Attempt]) -> Vec<(String, f64)> {
    let comparisons = attempts.iter().flat_map(|attempt| &attempt.comparisons);
    let rounds =
        comparisons.flat_map(|it| it.round_ratios.iter().map(|ratio| (it.metric.clone(), ratio.ln())));
    let by_metric = rounds.into_group_map().into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).collect_vec();
    let tests = by_metric.len();
    by_metric
        .into_iter()
        .filter_map(|(metric, logs)| Some((metric?, judge::smallest_change(&logs, tests))))
        .collect()
}
