//! One captured launch as a benchmark, and its part of a round.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use judge::next_round::Wanted;
use model::cell::{CellId, Participant};
use model::design::Design;
use model::metric::Metric;
use model::problem::Problem;
use model::quantity::count;
use model::result::{Benchmark, Block, NANOSECONDS, Run};

use super::capture::{Capture, KernelVersion};
use super::process::LaunchReport;
use super::script::{self, Data};
use crate::lineup;

/// The GPU time for each version of a launch in one round.
const ALLOWANCE_NS: f64 = 3e6;
const FEWEST_TURNS: u32 = 2;
const MOST_TURNS: u32 = 24;

/// However quick a launch is, a step of its replay may take this long before it counts as hung.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
/// A generous time for loading one byte of a capture.
const LOADING_NS_PER_BYTE: u64 = 30;
/// A generous speed for putting a capture's memory back before a launch.
const RESTORED_BYTES_PER_NS: f64 = 50.0;
/// A version may take this many times as long as the launch was known to, and not count as hung.
const MOST_SLOWDOWN: f64 = 10.0;

/// A captured launch, and the version of its kernel that each cell is to run.
#[derive(Clone)]
pub struct Replay {
    /// The name of its benchmark.
    pub name: String,
    pub capture: Arc<Capture>,
    pub codes: BTreeMap<CellId, KernelVersion>,
    pub data: Data,
    /// Roughly what one launch takes, if that is known.
    pub each_ns: Option<f64>,
}

/// One launch's part of a round.
pub struct Job<'a> {
    pub replay: &'a Replay,
    /// Those whose code is run. The replayer knows each code by its participant's index here.
    participants: Vec<Participant>,
}

impl Replay {
    /// The benchmark that this replay's times will go into, with no samples yet. If a captured file
    /// is damaged, that is every cell's problem. Otherwise the cells that have no version of the
    /// kernel are skipped.
    pub(super) fn empty_benchmark(&self, design: &Design) -> Benchmark {
        let damage = self.damage();
        let mut benchmark = Benchmark::default();
        for cell in &design.cells {
            let problem = match &damage {
                Some(damage) => Problem::failed(damage),
                None if self.codes.contains_key(&cell.id) => continue,
                None => Problem::Skipped("it lacks the kernel".into()),
            };
            benchmark.problems.insert(cell.id.clone(), problem);
        }
        benchmark
    }

    /// Reads every file that the replay needs, and returns the error of the first that is damaged.
    /// A damaged capture is thus reported as such, and not as a wrong output of some cell's code.
    fn damage(&self) -> Option<anyhow::Error> {
        let outputs = self.capture.blocks.iter().map(|block| &block.after);
        let cubins = self.codes.values().map(|code| &code.cubin);
        self.capture
            .files()
            .chain(outputs)
            .chain(cubins)
            .unique()
            .find_map(|file| self.capture.store.get(file).err())
    }

    /// How many times each version is launched and timed in one round.
    fn turns(&self) -> u32 {
        match self.each_ns {
            Some(each_ns) => ((ALLOWANCE_NS / each_ns) as u32).clamp(FEWEST_TURNS, MOST_TURNS),
            None => FEWEST_TURNS,
        }
    }
}

impl<'a> Job<'a> {
    /// Lines up the cells whose versions of a captured kernel are still to be timed in the next
    /// round, in shuffled order. Returns `None` if `replay` is decided already, or works in no
    /// cell.
    pub fn new(replay: &'a Replay, design: &Design, wanted: &Wanted, run: &Run) -> Option<Self> {
        let open = wanted.get(&replay.name)?;
        let benchmark = &run.benchmarks[&replay.name];
        // The anchor is the cell that runs twice, to show the noise: the baseline, if that works.
        let anchor = lineup::anchor(design, |cell| !benchmark.problems.contains_key(cell))?;
        let cells = lineup::working_cells(design, &open.pairs, benchmark);
        let participants = lineup::shuffled(design, anchor, cells)
            .into_iter()
            .map(|entrant| entrant.participant)
            .collect();
        Some(Self {
            replay,
            participants,
        })
    }

    /// The instructions that have the replayer, a separate executable, time this captured launch
    /// with each participant's version of the kernel. Outputs are checked only in the first round.
    pub fn script(&self, round: u32) -> Result<String> {
        let replay = self.replay;
        let mut versions = Vec::new();
        for (id, participant) in self.participants.iter().enumerate() {
            let version = &replay.codes[&participant.cell];
            versions.push(script::ScriptedVersion {
                id: id.to_string(),
                cubin_path: version.cubin.name.clone(),
                version,
            });
        }
        let data = match replay.data {
            Data::Checked if round > 1 => Data::Captured,
            data => data,
        };
        // The replayer runs in the folder that has the captured files.
        let folder = "";
        script::launch(&replay.capture, &versions, data, folder, replay.turns())
    }

    /// How long any one step of this job may take before the replayer counts as hung. It is `None`
    /// if nothing is known of the launch's time.
    pub fn patience(&self) -> Option<Duration> {
        let each_ns = self.replay.each_ns?;
        let bytes: u64 = self.replay.capture.files().map(|file| file.bytes).sum();
        // Each version is launched once for its check, and once in each turn.
        let launches = f64::from(self.replay.turns() + 1) * self.participants.len() as f64;
        let launch_ns = MOST_SLOWDOWN * each_ns + bytes as f64 / RESTORED_BYTES_PER_NS;
        let nanoseconds = LOADING_NS_PER_BYTE * bytes + (launches * launch_ns) as u64;
        Some(LEAST_PATIENCE + Duration::from_nanos(nanoseconds))
    }

    /// Adds the times in the replayer's report to the launch's benchmark, and gives a problem to
    /// each cell whose output differed from the captured one.
    pub fn record(&self, report: &LaunchReport, round: u32, benchmark: &mut Benchmark) {
        for (id, participant) in self.participants.iter().enumerate() {
            if let Some(&bytes) = report.differing_bytes.get(&id)
                && bytes > 0
            {
                let problem = Problem::Wrong {
                    reason: format!("its output differs in {}", count(bytes as usize, "byte")),
                    log: String::new(),
                };
                benchmark.problems.insert(participant.cell.clone(), problem);
            }
        }
        let times = report
            .times
            .iter()
            .filter_map(|(id, times)| Some((self.participants.get(*id)?, times.clone())));
        benchmark
            .series(Metric::Device, NANOSECONDS)
            .add(Block::of(round, times));
    }

    /// Takes the cell of the participant with the index `culprit` out of this job, with `fault` as
    /// its problem. If no culprit is known, all cells are taken out. The replay can then be tried
    /// again without the code that made it fail.
    pub fn remove_culprit(
        &mut self,
        culprit: Option<usize>,
        fault: &str,
        benchmark: &mut Benchmark,
    ) {
        let culprit = culprit.and_then(|id| self.participants.get(id)).cloned();
        for participant in std::mem::take(&mut self.participants) {
            match &culprit {
                Some(culprit) if culprit.cell != participant.cell => {
                    self.participants.push(participant);
                }
                _ => {
                    let problem = Problem::failed(fault);
                    benchmark.problems.insert(participant.cell, problem);
                }
            }
        }
    }

    /// Whether any participant is left to run.
    pub fn has_participants(&self) -> bool {
        !self.participants.is_empty()
    }
}
