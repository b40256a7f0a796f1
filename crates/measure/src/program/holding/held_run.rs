//! One traced run that is started early, and stops itself just before it creates its context.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use host::interrupt;
use host::process::{Background, Stillness};
use model::bundle::BuiltProgram;
use model::cell::{Cell, Participant};
use rustix::fs::{CWD, Mode};
use tempfile::TempDir;

use super::pool::Order;
use super::{FOLDER_VARIABLE, Outcome};
use crate::drivers::Witness;
use crate::program::launcher::{
    Cost, Finished, Launcher, RunOptions, Streams, describe_failure, describe_hang,
};
use crate::program::session::{TraceSession, TracedRun, baseline_names};
use crate::round::Stop;

/// A run that has been started, and has not had its turn. Dropping it ends all its processes.
pub struct HeldRun {
    pub participant: Participant,
    pub stage: Stage,
    pub started: Instant,
    /// How long it takes to start up when it is alone.
    start_up: Duration,
    slot: usize,
    processes: Processes,
    /// The folder through which it is held.
    folder: TempDir,
    streams: Streams,
    session: TraceSession,
    witness: Witness,
    _copy: RemovedOnDrop,
}

/// How far a run has come before its turn.
#[derive(PartialEq)]
pub enum Stage {
    Starting,
    Held,
    /// Some of its processes have left its process group, and so would go on running.
    Scattered,
    /// It has ended without waiting for its turn. The error says why it failed.
    Ended(Result<(), String>),
}

/// What a run gave in its turn.
pub struct Turn {
    pub outcome: Outcome,
    /// The time from its start until it was released.
    pub waited: Duration,
}

/// The processes of a run.
struct Processes {
    /// The kernel kills a held run once this is closed, even if its supervisor is dead too. It comes
    /// first, so that it is closed before the supervisor is waited for.
    _lifeline: File,
    supervisor: Option<Background>,
}

/// A run's copy of its files.
struct RemovedOnDrop(PathBuf);

impl Drop for RemovedOnDrop {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

impl HeldRun {
    /// Starts a run of `program`, with the files that bear the number `slot`.
    pub fn start(
        launcher: &Launcher,
        program: &BuiltProgram,
        order: &Order,
        slot: usize,
    ) -> Result<Self> {
        let launcher = launcher.for_slot(slot);
        let job = order.job;
        let folder = tempfile::tempdir_in(launcher.scratch())?;
        let pipe = folder.path().join("lifeline");
        rustix::fs::mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR)?;
        // Opening it for reading too keeps this from waiting for a reader.
        let lifeline = File::options().read(true).write(true).open(pipe)?;

        let session = TraceSession::new(launcher.scratch())?;
        let mut options = RunOptions::of(&job.participant);
        options.env = session.environment(launcher.site.experiment.bundle(), Some(program));
        options.env.set_path(FOLDER_VARIABLE, folder.path());
        let witness = launcher.call_witness(job.cell, &mut options)?;
        let copy = RemovedOnDrop(launcher.run_folder().top().into());
        let mut command = launcher.prepare(job.cell, options)?;
        let streams = Streams::of(&mut command)?;
        Ok(Self {
            participant: job.participant.clone(),
            stage: Stage::Starting,
            started: Instant::now(),
            start_up: order.start_up,
            slot,
            processes: Processes {
                _lifeline: lifeline,
                supervisor: Some(Background::start(&mut command)?),
            },
            folder,
            streams,
            session,
            witness,
            _copy: copy,
        })
    }

    /// Looks how far a run that is starting has come. One that is over its time-out is ended.
    pub fn update(&mut self, launcher: &Launcher) {
        if self.stage != Stage::Starting {
            return;
        }
        if let Some(ending) = self.processes.ending() {
            self.stage = Stage::Ended(ending);
            return;
        }
        if self.folder.path().join("arrivals").exists() {
            match self.processes.stillness() {
                Stillness::Stopped(_) => self.stage = Stage::Held,
                Stillness::Scattered => self.stage = Stage::Scattered,
                Stillness::Running => {}
            }
        }
        if self.stage == Stage::Starting && self.started.elapsed() > launcher.timeout().0 {
            self.processes.supervisor = None;
            self.stage = Stage::Ended(Err(describe_hang(launcher.timeout())));
        }
    }

    /// Lets the run go on, and waits for its end. Returns `None` if it used the GPU before its turn
    /// or did not stay stopped, since neither its times nor its neighbours' can then be trusted.
    pub fn take_turn(mut self, launcher: &Launcher, cell: &Cell) -> Result<Option<Turn>, Stop> {
        let waited = self.started.elapsed();
        let was_held = self.stage == Stage::Held;
        let own_launcher = launcher.for_slot(self.slot);
        let ending = if let Stage::Ended(ending) = &self.stage {
            ending.clone()
        } else if let Some(ending) = self.processes.ending() {
            ending
        } else if let Stillness::Stopped(group) = self.processes.stillness() {
            self.announce_release(launcher, cell)?;
            group.resume()?;
            self.wait_for_end(launcher)?
        } else {
            return Ok(None);
        };
        self.processes.supervisor = None;

        // The run's wall time has its wait in it, so none is given.
        let ending = ending.map(|()| Cost::default());
        let finished = own_launcher.conclude(cell, self.streams, ending)?;
        let mut finished = match launcher.hear_witness(&self.witness, finished) {
            Ok(finished) => finished,
            Err(problem) => {
                let outcome = Err(problem);
                return Ok(Some(Turn { outcome, waited }));
            }
        };
        let renamed = baseline_names(launcher.site.experiment, cell);
        let trace = self.session.collect(&renamed)?;
        if !was_held && trace.launches() > 0 {
            return Ok(None);
        }
        put_usual_folder_in_output(&mut finished, &own_launcher, launcher);
        let outcome = Ok(TracedRun { trace, finished });
        Ok(Some(Turn { outcome, waited }))
    }

    /// Writes the file that tells the run that its turn has come. It holds the path that other runs
    /// start in, which the run takes as its PWD, since NVRTC's cache depends on that.
    fn announce_release(&self, launcher: &Launcher, cell: &Cell) -> Result<()> {
        let usual = launcher.run_folder();
        usual.lead_to(&launcher.for_slot(self.slot).run_folder())?;
        let start = usual.start(&launcher.program.cells[&cell.id]);
        let released = self.folder.path().join("released");
        fs_err::write(released, start.as_os_str().as_encoded_bytes())?;
        Ok(())
    }

    /// Waits until a run that has been released ends. Its time-out covers the start-up that it has
    /// when it is alone, but not its wait.
    fn wait_for_end(&mut self, launcher: &Launcher) -> Result<Result<(), String>, Stop> {
        let released = Instant::now();
        loop {
            std::thread::sleep(interrupt::POLL);
            let ending = self.processes.ending();
            if interrupt::interrupted() {
                return Err(Stop::Interrupted);
            }
            if let Some(ending) = ending {
                return Ok(ending);
            }
            if self.start_up + released.elapsed() > launcher.timeout().0 {
                return Ok(Err(describe_hang(launcher.timeout())));
            }
        }
    }
}

impl Processes {
    /// How the run has ended, or `None` while it has not. The error says why it failed.
    fn ending(&mut self) -> Option<Result<(), String>> {
        let status = self.supervisor.as_mut()?.ending()?;
        if status.success() {
            Some(Ok(()))
        } else {
            Some(Err(describe_failure(status)))
        }
    }

    /// Whether all of them have stopped.
    fn stillness(&self) -> Stillness {
        match &self.supervisor {
            Some(supervisor) => supervisor.stillness(),
            None => Stillness::Running,
        }
    }
}

/// Where a held run has printed the path of its `own` folder, puts that of the `usual` one. The path
/// then does not vary between runs, and so is compared as it always is.
fn put_usual_folder_in_output(finished: &mut Finished, own: &Launcher, usual: &Launcher) {
    let [own, usual] =
        [own, usual].map(|launcher| launcher.run_folder().top().display().to_string());
    if let Some(printed) = &mut finished.printed {
        printed.stdout = printed.stdout.replace(&own, &usual);
        printed.stderr = printed.stderr.replace(&own, &usual);
    }
}
