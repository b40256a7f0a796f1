//! Keeps what a program prints and writes in each cell, and records how the cells compare.

use std::collections::{BTreeMap, BTreeSet};

use model::bundle::BuiltProgram;
use model::cell::{Cell, CellId};
use model::design::{Design, Pair};
use model::files::LONGEST_LOG;
use model::program::Check;
use model::result::{Agreement, Benchmark, OutputCheck};
use output::{CellFacts, Rules, Transcripts, WrittenFiles};

use super::process::{Finished, Launcher};

/// Files may be large, and a few runs show which of them vary by themselves.
const RUNS_WITH_FILES: usize = 3;

pub struct Outputs {
    /// `None` before the first round, and with `check = false`.
    transcripts: Option<Transcripts>,
    written: BTreeMap<CellId, Vec<WrittenFiles>>,
    /// The objections that came from runs that are no longer at hand, and so can never be withdrawn.
    settled: Vec<OutputCheck>,
    /// The cells that printed more than can be compared.
    wordy: BTreeSet<CellId>,
}

pub fn too_long(advice: &str) -> String {
    format!("it printed over {} MB, the most that is read; {advice}", LONGEST_LOG / 1_000_000)
}

impl Outputs {
    /// `record` has what an earlier process found, if the run is being resumed.
    pub fn new(record: &Benchmark) -> Self {
        let settled = objections(record).collect();
        Self { transcripts: None, written: BTreeMap::new(), settled, wordy: BTreeSet::new() }
    }

    /// To be called once `record` has what a script loads, since those versions may be printed.
    pub fn start(&mut self, program: &BuiltProgram, launcher: &Launcher, record: &Benchmark) {
        if program.check == Some(Check::Off) {
            return;
        }
        let figures = program.figures.iter().map(|figure| figure.pattern.clone()).collect();
        let rules = Rules { check: program.check, ignore: program.ignore.clone(), figures };
        let cells = &launcher.site.bundle.manifest.design.cells;
        let facts = cells.iter().map(|cell| (cell.id.clone(), facts_of(cell, launcher, record)));
        self.transcripts.get_or_insert_with(|| Transcripts::new(rules, facts.collect()));
    }

    pub fn wants_files(&self, cell: &CellId) -> bool {
        self.transcripts.is_some() && self.written.get(cell).is_none_or(|runs| runs.len() < RUNS_WITH_FILES)
    }

    pub fn add(&mut self, cell: &CellId, finished: &Finished) {
        let Some(transcripts) = &mut self.transcripts else { return };
        match &finished.printed {
            Some([out, errors]) => transcripts.add(cell, [out, errors]),
            None => _ = self.wordy.insert(cell.clone()),
        }
        self.written.entry(cell.clone()).or_default().extend(finished.written.clone());
    }

    /// To be called after each round.
    pub fn compare(&mut self, design: &Design, record: &mut Benchmark) {
        for pair in design.pairs() {
            if let Some(check) = self.compare_pair(&pair) {
                record.replace_output(check);
            }
        }
        if self.transcripts.as_mut().is_some_and(Transcripts::forget_later_runs) {
            self.settled = objections(record).collect();
        }
    }

    fn compare_pair(&self, pair: &Pair) -> Option<OutputCheck> {
        let settled = self.settled.iter().find(|check| check.is_of(pair));
        if settled.is_some_and(OutputCheck::differs) {
            return settled.cloned();
        }
        if self.wordy.contains(pair.cell) || self.wordy.contains(pair.baseline) {
            let why = too_long("filter it in `run`, or set `check = false`");
            return Some(OutputCheck::new(pair, Agreement::Unchecked(why)));
        }
        let found = self.transcripts.as_ref()?.compare(pair.cell, pair.baseline)?;
        let mut check = OutputCheck { unjudged: found.unjudged, ..OutputCheck::new(pair, found.agreement) };
        if let Some((old, new)) = self.written.get(pair.baseline).zip(self.written.get(pair.cell)) {
            check.unjudged.extend(output::file_differences(old, new));
        }
        if let Some(settled) = settled.filter(|_| !check.differs()) {
            check.agreement = settled.agreement.clone();
        }
        Some(check)
    }
}

fn objections(record: &Benchmark) -> impl Iterator<Item = OutputCheck> {
    record.outputs.iter().filter(|check| check.agreement != Agreement::Agrees).cloned()
}

fn facts_of(cell: &Cell, launcher: &Launcher, record: &Benchmark) -> CellFacts {
    let macros = cell.flags.iter().filter_map(|flag| flag.strip_prefix("-D")?.split_once('='));
    let macros = macros.map(|(name, value)| (name.to_owned(), value.trim_matches('"').to_owned()));
    // A library's entry reads as `12.4.5 of nvidia-cublas-cu12`.
    let loaded = record.loaded.get(&cell.id).into_iter().flatten();
    let mut versions: BTreeMap<String, String> =
        loaded.filter_map(|(name, text)| Some((name.clone(), text.split(' ').next()?.to_owned()))).collect();
    if let Some(toolchain) = &cell.toolchain {
        versions.insert("nvcc".into(), toolchain.compiler.to_string());
        versions.insert("cudart".into(), toolchain.runtime.to_string());
        versions.insert("host compiler".into(), toolchain.host_compiler.clone());
    }
    let python = launcher.python_of(cell);
    versions.extend(python.as_ref().map(|python| ("python".into(), python.version.clone())));
    let paths = launcher.own_paths(cell).into_iter().chain(python.map(|python| python.prefix));
    CellFacts {
        paths: paths.map(|path| path.display().to_string()).collect(),
        settings: cell.env.clone().into_iter().chain(macros).collect(),
        versions,
        commit: cell.commit.as_ref().map(|commit| commit.id.clone()),
    }
}
