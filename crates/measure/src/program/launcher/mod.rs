//! Starts one run of a program in a cell, and collects what it leaves.

mod command;
mod finished;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use environments::PythonEnvironment;
use host::interrupt;
use host::process::{self, Ending};
use import::Imported;
use model::bundle::{BuiltProgram, ProgramInCell};
use model::cell::{Cell, Participant};
use model::problem::Problem;
use model::quantity::Span;
use tempfile::TempDir;

use super::environment::Environment;
use super::run_folder::RunFolder;
use super::server::ServerRun;
use super::written::Listing;
use super::{python, ranks};
use crate::drivers::Witness;
use crate::round::Stop;
use crate::site::Site;
pub use command::Invocation;
pub use finished::{Cost, Finished, Printed, Streams};

/// How long a run may take, unless the matrix says otherwise.
pub const USUAL_TIMEOUT: Span = Span(Duration::from_secs(600));
/// What a shell exits with when it finds a program, but may not run it.
const NOT_EXECUTABLE: i32 = 126;

/// Runs one program, in whichever cell it is asked for.
pub struct Launcher<'a> {
    pub site: &'a Site<'a>,
    pub program: &'a BuiltProgram,
    /// A scratch folder in the cache, for a program with ranks. They may run on machines that do
    /// not see this one's TMPDIR.
    shared_scratch: Option<TempDir>,
    /// For a run that is held, the number that tells its files from those of the others.
    slot: Option<usize>,
}

/// How one run differs from the others in its cell.
#[derive(Default)]
pub struct RunOptions {
    pub env: Environment,
    /// Whether it is the control's run. A script's control has caches of its own.
    pub is_control: bool,
    /// Whether to find out which files the run writes.
    pub lists_written_files: bool,
    /// The words of a command that the program is run by, such as a sanitizer.
    pub tool: Vec<String>,
    /// Whether no times are taken from it. A server then gets its load only once.
    pub is_untimed: bool,
}

impl RunOptions {
    /// The options for an ordinary run of this participant.
    pub fn of(participant: &Participant) -> Self {
        Self {
            is_control: participant.is_control,
            ..Self::default()
        }
    }
}

impl<'a> Launcher<'a> {
    /// A launcher of `program` on this site's GPU. A program that starts MPI or Slurm ranks gets a
    /// scratch folder in the cache, since its ranks may run on machines that do not see this one's
    /// TMPDIR.
    pub fn new(site: &'a Site<'a>, program: &'a BuiltProgram) -> Self {
        let has_ranks = program
            .cells
            .values()
            .any(|installed| ranks::starts_ranks(&installed.run));
        Self {
            site,
            program,
            shared_scratch: if has_ranks { scratch_in_cache() } else { None },
            slot: None,
        }
    }

    /// A launcher for one of several runs that exist at once. The run gets files of its own, which
    /// bear the number `slot`, and a process group that it can stop.
    pub fn for_slot(&self, slot: usize) -> Self {
        Self {
            site: self.site,
            program: self.program,
            shared_scratch: None,
            slot: Some(slot),
        }
    }

    /// Whether a run is one command that ends by itself, with all its processes below this one.
    /// That is not so for a server, for ranks, or behind a wrapper such as a container.
    pub fn runs_directly(&self) -> bool {
        self.program.cells.values().all(|installed| {
            installed.server.is_none()
                && installed.wrapper.is_empty()
                && !ranks::starts_ranks(&installed.run)
        })
    }

    /// A scratch folder that all of the program's processes can see. It is on their library path.
    pub fn scratch(&self) -> &Path {
        self.shared_scratch
            .as_ref()
            .map_or(self.site.scratch, TempDir::path)
    }

    /// Where each run has its copy of the program and its project.
    pub fn run_folder(&self) -> RunFolder {
        match self.slot {
            Some(slot) => RunFolder::numbered(self.scratch(), slot),
            None => RunFolder::within(self.scratch()),
        }
    }

    /// Runs the program once in a cell, in a fresh copy of its files. The inner error is the cell's
    /// problem, and the outer one ends the round.
    ///
    /// Where cells name their drivers, a run that does not prove its cell's is a problem too.
    pub fn run(
        &self,
        cell: &Cell,
        mut options: RunOptions,
    ) -> Result<Result<Finished, Problem>, Stop> {
        // A tool such as a sanitizer needs the driver's one hook for itself.
        if !options.tool.is_empty() {
            return self.run_unwitnessed(cell, options);
        }
        let witness = self.call_witness(cell, &mut options)?;
        let outcome = self.run_unwitnessed(cell, options)?;
        Ok(self.hear_witness(&witness, outcome))
    }

    /// Has the run with these `options` record which driver it loads.
    pub fn call_witness(&self, cell: &Cell, options: &mut RunOptions) -> anyhow::Result<Witness> {
        let witness = Witness::new(self.scratch(), cell)?;
        for (name, path) in witness.variables() {
            options.env.set_path(name, path);
        }
        Ok(witness)
    }

    /// The `outcome` of a run, unless its `witness` shows that it did not load its cell's driver.
    pub fn hear_witness(
        &self,
        witness: &Witness,
        outcome: Result<Finished, Problem>,
    ) -> Result<Finished, Problem> {
        let objection = match outcome {
            Ok(_) => witness.objection(self.site.experiment.root()),
            Err(_) => witness.objection_after_failure(self.site.experiment.root()),
        };
        match objection {
            Some(reason) => Err(Problem::Unavailable(reason)),
            None => outcome,
        }
    }

    /// Makes a fresh copy of a cell's files, and returns the folder in which its run starts.
    fn lay_out(&self, installed: &ProgramInCell) -> anyhow::Result<PathBuf> {
        let run_folder = self.run_folder();
        run_folder.lay_out(self.site.experiment.root(), installed)?;
        let start = run_folder.start(installed);
        // A file of results that came with the project would be taken for this run's.
        self.remove_results(&start);
        Ok(start)
    }

    /// Lays out the files for a run in a cell, and returns its command, for the caller to start.
    pub fn prepare(&self, cell: &Cell, mut options: RunOptions) -> anyhow::Result<Command> {
        let installed = &self.program.cells[&cell.id];
        self.enter_python(&mut options, cell)?;
        let invocation = Invocation {
            name: "run",
            line: &installed.run,
            env: options.env,
            tool: &options.tool,
        };
        self.command(cell, &self.lay_out(installed)?, invocation)
    }

    /// Gathers what a run in a cell has left, which has come to this `ending`.
    pub fn conclude(
        &self,
        cell: &Cell,
        mut streams: Streams,
        ending: Result<Cost, String>,
    ) -> std::io::Result<Result<Finished, Problem>> {
        let start = self.run_folder().start(&self.program.cells[&cell.id]);
        let log = streams.tails();
        let outcome = match ending {
            Ok(cost) => self.collect(&start, streams, cost)?,
            Err(reason) => Err(reason),
        };
        Ok(outcome.map_err(|reason| Problem::Failed { reason, log }))
    }

    /// Does the work of [`Self::run`], whichever driver the program loads.
    fn run_unwitnessed(
        &self,
        cell: &Cell,
        mut options: RunOptions,
    ) -> Result<Result<Finished, Problem>, Stop> {
        let installed = &self.program.cells[&cell.id];
        // A server's load runs in the cell's Python too, but with none of the run's own variables.
        let mut load_options = RunOptions {
            is_control: options.is_control,
            ..RunOptions::default()
        };
        let mut entered = self.enter_python(&mut options, cell);
        if installed.server.is_some() {
            entered = entered.and_then(|()| self.enter_python(&mut load_options, cell));
        }
        if let Err(error) = entered {
            if interrupt::interrupted() {
                return Err(Stop::Interrupted);
            }
            return Ok(Err(Problem::Unavailable(format!("{error:#}"))));
        }
        let run_folder = self.run_folder();
        let start = self.lay_out(installed)?;
        let before = options
            .lists_written_files
            .then(|| Listing::of(run_folder.top()));

        let outcome = match &installed.server {
            Some(server) => ServerRun {
                launcher: self,
                cell,
                installed,
                server,
                start: &start,
            }
            .hold(options, load_options.env)?,
            None => self.run_whole(cell, &start, options)?,
        };
        Ok(outcome.map(|finished| Finished {
            written: before.map(|before| before.written_since(run_folder.top())),
            ..finished
        }))
    }

    /// Runs a program that ends by itself, from the folder `start`.
    fn run_whole(
        &self,
        cell: &Cell,
        start: &Path,
        options: RunOptions,
    ) -> Result<Result<Finished, Problem>, Stop> {
        let invocation = Invocation {
            name: "run",
            line: &self.program.cells[&cell.id].run,
            env: options.env,
            tool: &options.tool,
        };
        let mut command = self.command(cell, start, invocation)?;
        let streams = Streams::of(&mut command)?;
        let ending = self.run_to_end(&mut command, || false)?;
        Ok(self.conclude(cell, streams, ending)?)
    }

    /// How long one command may take, or a server to get ready.
    pub fn timeout(&self) -> Span {
        self.program.timeout.unwrap_or(USUAL_TIMEOUT)
    }

    /// Runs a command, and returns what it took, or else the reason why it failed. It is ended as
    /// hung after the timeout, or as soon as `is_futile` says so.
    pub fn run_to_end(
        &self,
        command: &mut Command,
        mut is_futile: impl FnMut() -> bool,
    ) -> Result<Result<Cost, String>, Stop> {
        let timeout = self.timeout();
        match process::run_until(command, |elapsed| elapsed > timeout.0 || is_futile())? {
            Ending::Finished(finished) if finished.status.success() => {
                // Behind a wrapper, such as a container, the run's own timing leaves out start-up.
                Ok(Ok(Cost {
                    wall: self.read_stopwatch().unwrap_or(finished.wall),
                    peak_bytes: finished.peak_bytes,
                }))
            }
            Ending::Finished(finished) => Ok(Err(describe_failure(finished.status))),
            Ending::TimedOut => Ok(Err(describe_hang(timeout))),
            Ending::Interrupted => Err(Stop::Interrupted),
        }
    }

    /// Gathers what a command has left that started in the folder `start`, and succeeded at this
    /// `cost`. The inner error says why that is of no use.
    pub fn collect(
        &self,
        start: &Path,
        mut streams: Streams,
        cost: Cost,
    ) -> std::io::Result<Result<Finished, String>> {
        let results = match self.read_results(start) {
            Ok(results) => results,
            Err(reason) => return Ok(Err(reason)),
        };
        // The times in that file are judged, so it must not be listed as a file that merely
        // differs.
        self.remove_results(start);
        Ok(Ok(Finished {
            walls: vec![cost.wall],
            peak_bytes: cost.peak_bytes,
            time_to_ready: None,
            printed: streams.read_all()?,
            log: streams.tails(),
            results: Vec::from_iter(results),
            written: None,
        }))
    }

    /// The file that the matrix's `results` names, if any, for a run that starts in `start`.
    fn results_file(&self, start: &Path) -> Option<PathBuf> {
        Some(start.join(&self.program.results.as_ref()?.0))
    }

    /// Reads the benchmarks that the program timed itself and wrote to the file that the matrix's
    /// `results` names, if it names one. `start` is the folder in which the run started.
    fn read_results(&self, start: &Path) -> Result<Option<Imported>, String> {
        let Some(file) = self.results_file(start) else {
            return Ok(None);
        };
        match import::read(&file) {
            Ok(results) => Ok(Some(results)),
            Err(error) => Err(format!("its `results` cannot be read: {error:#}")),
        }
    }

    /// Removes the file of results of a run that starts in `start`, if there is one.
    fn remove_results(&self, start: &Path) {
        if let Some(file) = self.results_file(start) {
            let _ = std::fs::remove_file(file);
        }
    }

    /// If the cell runs the program in a Python environment, adds what that takes to `options`. It
    /// fails if the environment cannot be had on this machine.
    fn enter_python(&self, options: &mut RunOptions, cell: &Cell) -> anyhow::Result<()> {
        let installed = &self.program.cells[&cell.id];
        let Some(interpreter) = &installed.python else {
            return Ok(());
        };
        let python_environment = self.site.python(interpreter)?;
        let env = &mut options.env;
        if let Some(project) = &installed.project {
            python::redirect_imports(env, interpreter, cell, project, self.run_folder().top())?;
        }
        let participant = Participant {
            cell: cell.id.clone(),
            is_control: options.is_control,
        };
        let scratch = self.site.scratch;
        python::activate(
            env,
            interpreter,
            &python_environment,
            cell,
            &participant,
            scratch,
        )
    }

    /// The Python environment of a cell, if it has one that can be had on this machine.
    pub fn python_of(&self, cell: &Cell) -> Option<PythonEnvironment> {
        let interpreter = self.program.cells.get(&cell.id)?.python.as_ref()?;
        self.site.python(interpreter).ok()
    }

    /// The paths that a run may print, and that differ from cell to cell. Knowing them keeps the
    /// comparison of outputs from taking them for different results.
    pub fn own_paths(&self, cell: &Cell) -> Vec<PathBuf> {
        let installed = self.program.cells.get(&cell.id);
        let mut paths = Vec::new();
        if let Some(installed) = installed {
            paths.extend(self.library_folders(installed));
        }
        paths.push(python::own_folder(self.site.scratch, &cell.id.itself()));
        paths.push(python::own_folder(self.site.scratch, &cell.id.control()));
        // Executables that came ready may have different names, and a program may print its own.
        if let Some(installed) = installed
            && let Some(first_word) = shlex::Shlex::new(&installed.run).next()
            && let Some(executable) = first_word.strip_prefix("{build}/")
        {
            paths.push(self.run_folder().start(installed).join(executable));
        }
        paths
    }
}

/// Makes a temporary folder in the cache, if that can be done. A program's ranks on other machines
/// may see the cache, though not this machine's TMPDIR.
fn scratch_in_cache() -> Option<TempDir> {
    let store = toolkits::Store::open(toolkits::Network::Offline).ok()?;
    let parent = store.cache_dir().join("builds/scratch");
    std::fs::create_dir_all(&parent).ok()?;
    tempfile::tempdir_in(parent).ok()
}

/// The reason to give for a run that has not ended within its `timeout`.
pub fn describe_hang(timeout: Span) -> String {
    format!("hung: still running after {timeout}; if it is only slow, raise `timeout`")
}

/// The reason to give for a run that ended with this status, which is not a success.
pub fn describe_failure(status: ExitStatus) -> String {
    if status.code() == Some(NOT_EXECUTABLE) {
        format!(
            "failed ({status}); check that it is executable, and that TMPDIR is not mounted noexec"
        )
    } else {
        format!("failed ({status})")
    }
}
