//! A design that is built, and how it is to be measured. `run`, `bisect`, `remedy`, `calibrate` and `doctor` each make
//! experiments, and this is the one place where their options change a bundle.

use std::path::Path;

use anyhow::{Context, Result};
use judge::Comparison;
use model::cuda::Gpu;
use model::design::{Design, Thresholds};
use model::quantity::Span;
use model::result::{Record, Run};

use crate::bundle::Bundle;
use crate::measure::replay::Replay;
use crate::measure::{self, Schedule};

/// What the command line puts in place of the matrix's settings.
#[derive(Clone, Default)]
pub struct Overrides {
    pub thresholds: Thresholds,
    pub baseline: Option<String>,
    pub budget: Option<Span>,
    pub timeout: Option<Span>,
    pub keeps_to_one_gpu: bool,
}

#[derive(Clone)]
pub struct Experiment {
    pub bundle: Bundle,
    pub schedule: Schedule,
    /// Measured beside what the bundle holds.
    pub replays: Vec<Replay>,
}

impl Overrides {
    /// With the budget, the time-out and the GPUs of `other`.
    pub fn timed_as(self, other: Self) -> Self {
        Self {
            budget: other.budget,
            timeout: other.timeout,
            keeps_to_one_gpu: other.keeps_to_one_gpu,
            ..self
        }
    }

    pub fn apply(&self, design: &mut Design) -> Result<()> {
        design.thresholds.override_with(&self.thresholds);
        self.baseline.iter().try_for_each(|baseline| design.set_baseline(baseline))
    }
}

impl Experiment {
    pub fn new(mut bundle: Bundle, overrides: &Overrides) -> Result<Self> {
        let manifest = &mut bundle.manifest;
        overrides.apply(&mut manifest.design)?;
        manifest.budget = overrides.budget.unwrap_or(manifest.budget);
        manifest.timeout = overrides.timeout.unwrap_or(manifest.timeout);
        manifest.contents.programs.iter_mut().for_each(|it| it.timeout = overrides.timeout.or(it.timeout));
        Ok(Self {
            bundle,
            replays: Vec::new(),
            schedule: Schedule { keeps_to_one_gpu: overrides.keeps_to_one_gpu, ..Schedule::default() },
        })
    }

    /// Saves the result to `path` after every round.
    pub fn measure_into(&self, gpus: &[Gpu], path: &Path) -> Result<Record> {
        measure::measure(&self.bundle, &self.replays, &self.schedule, gpus, Some(path))
    }

    /// The run and its verdicts, for an experiment that is a step of something larger.
    pub fn judged(&self, gpu: &Gpu) -> Result<(Run, Vec<Comparison>)> {
        let run = self.measure(std::slice::from_ref(gpu))?.and_then(|mut it| it.runs.pop());
        let (run, manifest) = (run.context("interrupted")?, &self.bundle.manifest);
        let comparisons = judge::look(&manifest.design, &manifest.contents, &run);
        Ok((run, comparisons))
    }

    /// `None` if it was interrupted.
    pub fn measure(&self, gpus: &[Gpu]) -> Result<Option<Record>> {
        let record = measure::measure(&self.bundle, &self.replays, &self.schedule, gpus, None)?;
        Ok((!crate::interrupt::interrupted()).then_some(record))
    }
}
