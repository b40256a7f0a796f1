//! Tells candidates apart by a figure of their generated code.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use judge::search::{Finding, Pair, Purpose, Shift};
use model::bundle::Contents;
use model::cell::CellId;
use model::code;
use model::error::{bad_input, suggest};
use model::metric::{BUILD_TIME, Metric, SIZE};
use model::quantity::Percent;
use model::result::{BYTES, NANOSECONDS, Record};

use super::{Answers, Oracle, Subject, members, seen_by_state};
use crate::bisect::supply::Supply;

/// Nearly every release moves a few instructions.
const INSTRUCTIONS_THRESHOLD: f64 = 0.03;

/// A build is made once, so its time and memory are known only roughly.
const COST_THRESHOLD: f64 = 0.2;

pub struct Figures<'a> {
    supply: &'a Supply<'a>,
    metric: Metric,
    /// Globs over kernels.
    kernels: Vec<String>,
    threshold: f64,
    has_programs: bool,
}

impl<'a> Figures<'a> {
    pub fn new(supply: &'a Supply, metric: Metric, kernels: &[String], threshold: Option<Percent>) -> Self {
        let usual = match metric.name() {
            _ if metric == Metric::Instructions => INSTRUCTIONS_THRESHOLD,
            SIZE => INSTRUCTIONS_THRESHOLD,
            _ if metric.is_of_builds() => COST_THRESHOLD,
            _ => 0.0,
        };
        let kernels = if kernels.is_empty() { vec!["*".into()] } else { kernels.to_vec() };
        Self { supply, metric, kernels, threshold: threshold.map_or(usual, |it| it.0), has_programs: false }
    }

    fn of_cell(&self, contents: &Contents, cell: &CellId) -> BTreeMap<String, u64> {
        self.kernels.iter().flat_map(|glob| code::figure(&contents.code, cell, &self.metric, glob)).collect()
    }

    fn finding(&self, from: u64, to: u64) -> Finding {
        let values = [from as f64, to as f64];
        let shift = match to.abs_diff(from) as f64 {
            change if change == 0.0 || change < self.threshold * values[0] => Shift::Same,
            _ if to > from => Shift::Worse,
            _ => Shift::Better,
        };
        Finding { shift, values: Some(values), interval: None }
    }

    fn nothing_found(&self, contents: &Contents) -> anyhow::Error {
        if let Some((cell, problem)) = contents.failures().next() {
            return anyhow::anyhow!("{cell}: {}\n{}", problem.reason(), problem.log());
        }
        let all =
            |build: &code::Build| code::figure(&contents.code, &build.cell, &self.metric, "*").into_keys();
        let kernels = contents.code.builds.iter().flat_map(all).map(|name| code::names::short(&name));
        let kernels = kernels.unique().collect_vec();
        let advice = suggest(&self.kernels[0], kernels.iter().map(String::as_str));
        bad_input!(
            "no kernel that matches `{}` has a figure for {}; {advice}",
            self.kernels.join(","),
            self.metric
        )
    }
}

impl Oracle for Figures<'_> {
    fn compare(&mut self, pairs: &[Pair], _: Purpose, subjects: &[Subject]) -> Result<Answers> {
        let (bundle, cells) = self.supply.bundle(&members(pairs), &[])?;
        let contents = &bundle.manifest.contents;
        self.has_programs = contents.workloads().any(|it| it.has_parts());
        let figures: BTreeMap<_, _> = cells.0.values().map(|it| (it, self.of_cell(contents, it))).collect();
        let unit = match self.metric.name() {
            BUILD_TIME => NANOSECONDS,
            _ if self.metric.is_of_builds() => BYTES,
            _ => "",
        };
        let subject =
            |name: &String| Subject { name: name.clone(), metric: self.metric.clone(), unit: unit.into() };
        let subjects = match subjects {
            [] => figures.values().flat_map(BTreeMap::keys).unique().map(subject).collect(),
            given => given.to_vec(),
        };
        if subjects.is_empty() {
            return Err(self.nothing_found(contents));
        }
        let answer = |subject: Subject| {
            let figure = |candidate| {
                let cell = cells.of(candidate)?;
                let failure = || contents.failures().find(|(failed, _)| *failed == cell);
                let reason =
                    || failure().map_or("it has no such kernel".into(), |(_, it)| it.reason().to_owned());
                figures[cell].get(&subject.name).copied().ok_or_else(reason)
            };
            let seen = seen_by_state(pairs, figure, |from, to| self.finding(from, to));
            (subject, seen)
        };
        Ok(subjects.into_iter().map(answer).collect())
    }

    fn record(&mut self, candidates: &[usize], pairs: &[Pair]) -> Result<Record> {
        self.supply.record(candidates, pairs)
    }

    fn is_cheap(&self) -> bool {
        !self.has_programs
    }
}
