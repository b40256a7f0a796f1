//! What every kind of workload must do in a round, or for a capture.

use std::collections::BTreeMap;
use std::time::Duration;

use judge::next_round::Wanted;
use model::cell::{Cell, Participant};
use model::design::Design;
use model::quantity::Span;
use model::result::{Conditions, Run};

use crate::site::Site;

/// What each participant gave in one round.
pub type ByParticipant<T> = BTreeMap<Participant, T>;

/// Something that is measured in rounds: libraries, a program, a script, or captured launches.
pub trait Measurable {
    /// Adds to a new run those of its benchmarks that the bundle's manifest does not list.
    fn add_benchmarks(&self, _design: &Design, _run: &mut Run) {}

    /// What runs its part of each round, or `None` if `run` has none of its benchmarks.
    fn runner<'a>(&'a self, run: &Run) -> Option<Box<dyn Runner + 'a>>;
}

/// Runs a workload's part of each round. It lives through all rounds.
pub trait Runner {
    /// Measures those of this workload's benchmarks that are still `wanted`, and adds one round's
    /// samples, outputs and problems to `run`. What it sees of the machine's state goes into
    /// `conditions`.
    fn run_round(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        run: &mut Run,
        conditions: &mut Conditions,
    ) -> Result<(), Stop>;

    /// How much of the first round went on work that no later round repeats.
    fn time_spent_only_once(&self) -> Duration {
        Duration::ZERO
    }
}

/// A workload whose launches can be captured.
pub trait Capturable: Sync {
    /// Runs this program or library once in `cell` under the tracer, so that its launches can be
    /// saved and replayed by themselves. Returns what went wrong with it, if anything did.
    fn run_for_capture(
        &self,
        site: &Site,
        cell: &Cell,
        capture: &CaptureRun,
    ) -> Result<Option<String>, Stop>;

    /// Runs it once in `cell` by the command that has the words `tool`, such as a sanitizer, for at
    /// most `timeout`. A library of benchmarks is no command, so it is not run.
    fn run_by_tool(
        &self,
        _site: &Site,
        _cell: &Cell,
        _tool: &[String],
        _timeout: Span,
    ) -> Result<(), Stop> {
        Ok(())
    }
}

/// How a run is connected to the code that saves its launches.
pub struct CaptureRun<'a> {
    /// The benchmark whose launches are wanted.
    pub benchmark: &'a str,
    /// The variables that tell the tracer where to offer each launch.
    pub variables: BTreeMap<String, String>,
    /// To be called before launches that only set the benchmark up.
    pub pause: &'a dyn Fn(),
    /// To be called after those launches.
    pub resume: &'a dyn Fn(),
}

/// Why a round, or a part of one, ended early.
pub enum Stop {
    Interrupted,
    /// The GPU cannot hold all the workers at once, or one worker cannot hold all the cells.
    Crowded,
    /// Something went wrong that is no cell's fault, and that ends the whole job.
    Broken(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Broken(error.into())
    }
}
