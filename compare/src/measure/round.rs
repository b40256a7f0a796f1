//! What every kind of workload needs of a round, and must do in it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use launch_probe::driver;
use model::cell::{Cell, Participant};
use model::cuda::Gpu;
use model::design::Design;
use model::result::{Conditions, Run, Shard};

use super::machine::Monitor;
use super::wanted::Wanted;
use crate::bundle::Bundle;

const ORDER: &str = "CUDA_DEVICE_ORDER";
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// How a bundle is measured, beyond what its matrix says.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    pub shard: Option<Shard>,
    /// Whether to keep the rounds that are saved already.
    pub resume: bool,
    /// Rounds that are held whatever the budget.
    pub least_rounds: u32,
    pub most_rounds: Option<u32>,
    /// Whether a program is run only to see what the GPU does, and not for its `wall` and figures.
    pub traced_only: bool,
    /// Whether a program's `wall` is worth more runs only to show that it is the same.
    pub thorough: bool,
    /// Whether rounds go on until every gated comparison has ruled out a large slowdown.
    pub serves_gate: bool,
    /// Whether a program sees only the GPU that is measured, and not all that this process does.
    pub keeps_to_one_gpu: bool,
    /// Set where benchmarks of different lengths are to be timed alike.
    pub largest_batch: Option<u32>,
}

/// Where and how the rounds on one GPU are held.
pub struct Site<'a> {
    pub bundle: &'a Bundle,
    pub schedule: &'a Schedule,
    pub gpu: &'a Gpu,
    /// For compiled PTX and saved outputs.
    pub scratch: &'a Path,
    pub monitor: &'a Monitor,
    /// Where all turns run, so that paired turns see the same host.
    pub cpu: usize,
}

/// Runs a workload, or a part of one. It lives through all rounds.
pub trait Runner {
    /// Adds one round's samples, outputs and problems to `run`, for those of its benchmarks that are wanted.
    fn hold(
        &mut self,
        site: &Site,
        wanted: &Wanted,
        run: &mut Run,
        seen: &mut Conditions,
    ) -> Result<(), Stop>;
}

/// Why a round, or a part of one, ended early.
pub enum Stop {
    Interrupted,
    /// The GPU cannot hold all the workers at once, or one worker cannot hold all the cells.
    Crowded,
    Broken(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Broken(error.into())
    }
}

impl Site<'_> {
    pub fn cell_env(&self, cell: &Cell) -> impl Iterator<Item = (String, OsString)> {
        // Never the user's cache of compiled PTX, whose contents would decide what a cell pays.
        let cache = ("CUDA_CACHE_PATH".into(), self.scratch.join("ptx").into());
        // Inherited, it would make the blocker's own launch wait.
        let blocking = ("CUDA_LAUNCH_BLOCKING".into(), "0".into());
        // No cell may choose another GPU, by its number or by the order of the numbers.
        let own = cell.env.iter().filter(|(name, _)| ![ORDER, VISIBLE].contains(&name.as_str()));
        [cache, blocking].into_iter().chain(own.map(|(name, value)| (name.clone(), value.into())))
    }

    /// Under which this GPU is a process's only one.
    pub fn gpu_env(&self) -> [(String, OsString); 2] {
        let order = std::env::var_os(ORDER).unwrap_or("FASTEST_FIRST".into());
        [(ORDER.into(), order), (VISIBLE.into(), driver::visible_alone(self.gpu).into())]
    }

    pub fn env_for(&self, cell: &Cell) -> Vec<(OsString, OsString)> {
        self.cell_env(cell).chain(self.gpu_env()).map(|(name, value)| (name.into(), value)).collect()
    }
}

/// The cell that runs against itself: the baseline, or else the first that works.
pub fn anchor(design: &Design, works: impl Fn(&Cell) -> bool) -> Option<&Cell> {
    design.cell(&design.baseline).into_iter().chain(&design.cells).find(|cell| works(cell))
}

/// These cells, the anchor and its control, in shuffled order.
pub fn participants<'a>(
    design: &Design,
    anchor: &'a Cell,
    cells: impl Iterator<Item = &'a Cell>,
) -> Vec<(Participant, &'a Cell)> {
    let cells =
        cells.filter(|cell| cell.id != anchor.id).chain([anchor]).map(|cell| (cell.id.itself(), cell));
    let mut all: Vec<_> =
        cells.chain((design.cells.len() > 1).then(|| (anchor.id.control(), anchor))).collect();
    fastrand::shuffle(&mut all);
    all
}

/// What each participant gave in one round.
pub type Round<T> = BTreeMap<Participant, T>;
