//! What is built for a cell and measured in a round: a library of benchmarks, or a whole program.
//!
//! The [`Workload`] trait answers for each kind, so that other code need not ask which kind it has.

use std::collections::BTreeMap;

use crate::bundle::{BuiltProgram, Contents, Library, Process, ProgramInCell, Remarks};
use crate::cell::CellId;
use crate::code_file::CodeFile;
use crate::design::{Design, Pair};
use crate::glob::{any_reaches, any_selects};
use crate::metric::Metric;
use crate::probes;
use crate::problem::{Problem, ProblemKind};
use crate::program::Figure;

/// Something that is built for each cell and holds benchmarks: a library, a program or a script.
pub trait Workload {
    /// The name of the library or the program.
    fn name(&self) -> &str;

    /// The benchmarks that are known before it has run, each with what it needs of its process.
    fn benchmarks(&self) -> Vec<(&String, Process)>;

    /// Whether `benchmark` is one of [`Self::benchmarks`].
    fn holds(&self, benchmark: &str) -> bool;

    /// The name that a benchmark has in a cell, or `None` if the cell's commit lacks it.
    fn name_in<'a>(&'a self, cell: &CellId, benchmark: &'a str) -> Option<&'a str>;

    /// Whether running it finds further benchmarks inside it, such as its kernels.
    fn has_parts(&self) -> bool;

    /// What one more round of one of its benchmarks costs.
    fn round_cost(&self) -> RoundCost;

    /// Whether a change in this benchmark can fail the gate of `design`.
    fn gates_benchmark(&self, _benchmark: &str, _design: &Design) -> bool {
        true
    }

    /// Whether a change in this metric of one of its benchmarks can fail the gate.
    fn gates_metric(&self, _metric: &Metric) -> bool {
        true
    }

    /// The cells in which it could not be built, each with the reason.
    fn failures(&self) -> &BTreeMap<CellId, Problem>;

    /// Whether it was built in this cell.
    fn is_built_in(&self, cell: &CellId) -> bool;

    /// Whether it was built in at least one cell.
    fn is_built_anywhere(&self) -> bool;

    /// The paths within the bundle of the cell's binaries that hold device code.
    fn binaries(&self, cell: &CellId) -> Vec<&String>;

    /// The path within the bundle of the binary whose generated code goes by this name.
    fn path_of(&self, cell: &CellId, binary: &str) -> Option<&String>;

    /// All that the bundle holds of a program for the cell. It is `None` for a library, and for a
    /// cell in which the program was not built.
    fn installed(&self, _cell: &CellId) -> Option<&ProgramInCell> {
        None
    }

    /// The files with device code that the cell carries beside its own binaries.
    fn other_code(&self, _cell: &CellId) -> &[CodeFile] {
        &[]
    }

    /// What there is to say about the cell's build, where that is the project's own.
    fn remarks(&self, _cell: &CellId) -> Option<&Remarks> {
        None
    }

    /// The libraries that the GPU machine must have, beside the driver.
    fn needs(&self) -> Vec<&String> {
        Vec::new()
    }

    /// The numbers that are read from what it prints.
    fn figures(&self) -> &[Figure] {
        &[]
    }
}

/// What it costs to measure a benchmark for one more round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoundCost {
    /// A few short turns, in processes that the workload's other benchmarks share.
    Turns,
    /// A whole run of a program in each cell.
    Run,
    /// A whole run in each cell, of which most is spent in starting up.
    SlowRun,
    /// A start of a server in each cell, which takes far longer than what is measured.
    ServerStart,
}

impl Workload for Library {
    fn name(&self) -> &str {
        &self.name
    }

    /// The library's benchmarks, each with whether it can share a process with others.
    fn benchmarks(&self) -> Vec<(&String, Process)> {
        if self.benchmarks.is_empty() {
            // A library that built nowhere could not list its benchmarks, so it stands for them.
            return vec![(&self.name, Process::Shared)];
        }
        self.benchmarks
            .iter()
            .map(|(name, process)| (name, *process))
            .collect()
    }

    fn holds(&self, benchmark: &str) -> bool {
        self.benchmarks.contains_key(benchmark)
    }

    /// The name that a benchmark has in a cell, or `None` if the cell's commit lacks it. Where
    /// commits are compared, a benchmark may have been added, removed or renamed between them.
    fn name_in<'a>(&'a self, cell: &CellId, benchmark: &'a str) -> Option<&'a str> {
        if let Some(lacking) = self.lacks.get(cell)
            && let Some(other_name) = lacking.get(benchmark)
        {
            return other_name.as_deref();
        }
        Some(benchmark)
    }

    fn has_parts(&self) -> bool {
        false
    }

    fn round_cost(&self) -> RoundCost {
        RoundCost::Turns
    }

    fn gates_benchmark(&self, benchmark: &str, design: &Design) -> bool {
        design.compares_drivers() || !probes::measures_only_the_driver(benchmark)
    }

    fn failures(&self) -> &BTreeMap<CellId, Problem> {
        &self.failures
    }

    fn is_built_in(&self, cell: &CellId) -> bool {
        self.paths.contains_key(cell)
    }

    fn is_built_anywhere(&self) -> bool {
        !self.paths.is_empty()
    }

    fn binaries(&self, cell: &CellId) -> Vec<&String> {
        match self.paths.get(cell) {
            Some(path) => vec![path],
            None => Vec::new(),
        }
    }

    /// The path within the bundle of this cell's build of the library, if `binary` is its name. A
    /// library is a single binary.
    fn path_of(&self, cell: &CellId, binary: &str) -> Option<&String> {
        if self.name == binary {
            self.paths.get(cell)
        } else {
            None
        }
    }
}

impl Workload for BuiltProgram {
    fn name(&self) -> &str {
        &self.name
    }

    fn benchmarks(&self) -> Vec<(&String, Process)> {
        vec![(&self.name, Process::Own)]
    }

    fn holds(&self, benchmark: &str) -> bool {
        self.name == benchmark
    }

    /// The program's one benchmark keeps its name in every cell. It is `None` where the program was
    /// skipped, as when the cell's commit lacks it.
    fn name_in<'a>(&'a self, cell: &CellId, benchmark: &'a str) -> Option<&'a str> {
        match self.failures.get(cell) {
            Some(Problem::Skipped(_)) => None,
            _ => Some(benchmark),
        }
    }

    fn has_parts(&self) -> bool {
        true
    }

    /// What one more round costs, which the judge weighs before it asks for one. A Python script's
    /// run is mostly spent in starting up.
    fn round_cost(&self) -> RoundCost {
        if self.is_server() {
            RoundCost::ServerStart
        } else if self.is_script() {
            RoundCost::SlowRun
        } else {
            RoundCost::Run
        }
    }

    /// Whether a slowdown in this metric can fail `--gate`. Some of a Python script's metrics say
    /// little about its GPU work, so they only inform.
    fn gates_metric(&self, metric: &Metric) -> bool {
        match metric {
            // A script's first run fills its caches.
            Metric::Cold => !self.is_script(),
            // A slower host may cost nothing, so this only lends weight to a slower `span`.
            Metric::QuickestSteps => false,
            // A server's start is mostly the reading of files, and its `wall` is its load's.
            Metric::TimeToReady => !self.is_server(),
            Metric::Wall if self.is_server() => true,
            // A script's `wall` is mostly its imports, so it gates only where nothing is traced.
            Metric::Wall => !(self.is_script() && self.trace),
            _ => true,
        }
    }

    fn failures(&self) -> &BTreeMap<CellId, Problem> {
        &self.failures
    }

    fn is_built_in(&self, cell: &CellId) -> bool {
        self.cells.contains_key(cell)
    }

    fn is_built_anywhere(&self) -> bool {
        !self.cells.is_empty()
    }

    /// The paths within the bundle of the program's files that hold device code in this cell. There
    /// are none if it was not built there.
    fn binaries(&self, cell: &CellId) -> Vec<&String> {
        let Some(installed) = self.cells.get(cell) else {
            return Vec::new();
        };
        installed
            .binaries
            .values()
            .map(|binary| &binary.path)
            .collect()
    }

    fn path_of(&self, cell: &CellId, binary: &str) -> Option<&String> {
        Some(&self.cells.get(cell)?.binaries.get(binary)?.path)
    }

    fn installed(&self, cell: &CellId) -> Option<&ProgramInCell> {
        self.cells.get(cell)
    }

    fn other_code(&self, cell: &CellId) -> &[CodeFile] {
        self.cells
            .get(cell)
            .map_or(&[], |installed| &installed.other_code)
    }

    fn remarks(&self, cell: &CellId) -> Option<&Remarks> {
        self.cells.get(cell).map(|installed| &installed.remarks)
    }

    /// What the GPU machine must have beside the driver to run the program in every cell, so that
    /// the user can be told before taking the bundle there.
    fn needs(&self) -> Vec<&String> {
        self.cells
            .values()
            .flat_map(|installed| &installed.needs)
            .collect()
    }

    fn figures(&self) -> &[Figure] {
        &self.figures
    }
}

impl Contents {
    /// All the workloads: first the libraries, and then the programs.
    pub fn workloads(&self) -> impl Iterator<Item = &dyn Workload> + Clone {
        let libraries = self.libraries.iter().map(as_workload);
        libraries.chain(self.programs.iter().map(as_workload))
    }

    /// The library or the program of this name.
    pub fn workload(&self, name: &str) -> Option<&dyn Workload> {
        self.workloads().find(|workload| workload.name() == name)
    }

    /// A value that says what each workload measures and how it is run. Its serialised form tells
    /// whether two experiments differ in that.
    pub fn definitions(&self) -> impl serde::Serialize {
        (self.benchmarks().collect::<Vec<_>>(), &self.programs)
    }

    /// Whether any workload has benchmarks that are found only by running it.
    pub fn has_parts(&self) -> bool {
        self.workloads().any(Workload::has_parts)
    }

    /// Keeps only the workloads whose names are `wanted`.
    pub fn retain_workloads(&mut self, wanted: impl Fn(&str) -> bool) {
        self.libraries.retain(|library| wanted(&library.name));
        self.programs.retain(|program| wanted(&program.name));
    }

    /// Keeps only the benchmarks that one of `globs` selects or that `names` lists, and the
    /// programs that such a benchmark could be found inside. An experiment is narrowed in this way,
    /// so that nothing else is measured.
    pub fn retain_benchmarks(&mut self, globs: &[String], names: &[String]) {
        for library in &mut self.libraries {
            library
                .benchmarks
                .retain(|name, _| names.contains(name) || any_selects(globs, name));
        }
        // A library that built nowhere could not list its benchmarks, so it may hold wanted ones.
        self.libraries
            .retain(|library| !library.benchmarks.is_empty() || !library.is_built_anywhere());
        self.programs.retain(|program| {
            any_reaches(globs, &program.name) || any_reaches(names, &program.name)
        });
    }

    /// The names of the benchmarks that are known before anything has run.
    pub fn benchmarks(&self) -> impl Iterator<Item = &String> + Clone {
        self.workloads()
            .flat_map(Workload::benchmarks)
            .map(|(name, _)| name)
    }

    /// Each cell in which a workload could not be built, with the reason. A workload that was only
    /// skipped does not count.
    pub fn failures(&self) -> impl Iterator<Item = (&CellId, &Problem)> {
        self.workloads()
            .flat_map(Workload::failures)
            .filter(|(_, problem)| problem.kind() != ProblemKind::Skipped)
    }

    /// Whether a pair of commits give a workload the same binaries and data, so that no timing
    /// could tell them apart.
    pub fn is_unchanged(&self, workload: &str, pair: &Pair) -> bool {
        let Some(fingerprints) = self.fingerprints.get(workload) else {
            return false;
        };
        pair.axis.changes_only_source()
            && fingerprints.contains_key(pair.cell)
            && fingerprints.get(pair.cell) == fingerprints.get(pair.baseline)
    }

    /// The benchmarks of the workloads to which a pair of commits give the same binaries and data.
    /// No timing could tell those apart, so they need no rounds.
    pub fn unchanged_benchmarks(&self, pair: &Pair) -> Vec<&String> {
        self.workloads()
            .filter(|workload| self.is_unchanged(workload.name(), pair))
            .flat_map(Workload::benchmarks)
            .map(|(name, _)| name)
            .collect()
    }

    /// Whether a pair of commits give every workload the same binaries and data.
    pub fn is_all_unchanged(&self, pair: &Pair) -> bool {
        !self.fingerprints.is_empty()
            && self
                .workloads()
                .all(|workload| self.is_unchanged(workload.name(), pair))
    }

    /// Whether the gate needs timings. It does not if there are gated pairs, and each is of two
    /// commits that give every workload the same binaries and data.
    pub fn needs_timing(&self, design: &Design) -> bool {
        let mut gated = design.pairs();
        gated.retain(|pair| pair.gated);
        gated.is_empty() || !gated.iter().all(|pair| self.is_all_unchanged(pair))
    }

    /// Whether any workload was built in any cell.
    pub fn has_anything_to_run(&self) -> bool {
        self.workloads().any(Workload::is_built_anywhere)
    }
}

/// Hides which kind a workload is, so that all kinds fit in one iterator.
fn as_workload(workload: &impl Workload) -> &dyn Workload {
    workload
}
