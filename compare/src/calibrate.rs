//! `calibrate`: measures how often the tool is right on this GPU, and how fast.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use host::bundle::Bundle;
use host::interrupt;
use host::progress::say;
use investigate::calibrate::{self, Attempt, SCENARIOS, SIZE_TOLERANCE, Tally};
use itertools::Itertools;
use launch_probe::driver::NoGpu;
use model::cuda::{Arch, Gpu};
use model::error::bad_input;
use report::layout::{Table, wrap};
use toolkits::Store;

use crate::cache_paths::BUNDLES;
use crate::carry::{NO_GPU_HERE, say_how_to_carry};
use crate::exit::Exit;
use crate::options::{Building, FoundGpus, Measuring, TextOrJson};
use crate::output::{print, print_lines};

/// The index in [`SCENARIOS`] of the one that compares identical cells.
const IDENTICAL_CELLS: usize = 0;

/// The runs that were made of each of [`SCENARIOS`], in the same order.
type Attempts = [Vec<Attempt>; SCENARIOS.len()];

/// The options of `calibrate`.
#[derive(Args)]
pub struct Calibrate {
    /// A bundle that `calibrate` built on a machine with no GPU [default: build one]
    bundle: Option<PathBuf>,
    /// Whole runs of each planted slowdown; identical cells get twice as many
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=1000))]
    runs: u16,
    /// The toolkit to build with [default: the matrix's first]
    #[arg(long, value_name = "VERSION", conflicts_with = "bundle")]
    toolkits: Option<String>,
    /// The GPU architectures [default: the GPU here; with none, a few common ones]
    #[arg(
        long,
        value_name = "sm_90",
        value_delimiter = ',',
        conflicts_with = "bundle"
    )]
    arch: Vec<Arch>,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: TextOrJson,
    #[command(flatten)]
    measuring: Measuring,
}

impl Calibrate {
    /// Repeats whole comparisons whose answers are known, and prints how often the verdicts were
    /// right. On a machine with no GPU, it builds a bundle to carry to one.
    pub fn run(&self, store: &Store) -> Result<Exit> {
        let FoundGpus { gpus, no_gpu } = self.measuring.find_gpus()?;
        if let Some(no_gpu) = no_gpu {
            return self.build_to_carry(no_gpu, store);
        }
        let [gpu] = &gpus[..] else {
            return Err(bad_input!("calibrate one GPU at a time, with --device"));
        };
        let scratch = tempfile::tempdir()?;
        let bundle = match &self.bundle {
            Some(path) => Bundle::open(path)?,
            None => self.build(store, &gpus, &scratch.path().join("bundle"))?,
        };
        if !SCENARIOS[IDENTICAL_CELLS].is_in(&bundle) {
            return Err(bad_input!(
                "this bundle is not for calibrating; `calibrate` with no GPU builds one"
            ));
        }

        let findings = Findings::of(&self.run_scenarios(&bundle, gpu)?);
        match self.format {
            TextOrJson::Text => print_lines(findings.lines(gpu))?,
            TextOrJson::Json => print(&format!("{:#}\n", findings.json(gpu)))?,
        }
        if interrupt::interrupted() {
            return Ok(Exit::Interrupted);
        }
        Ok(Exit::Done)
    }

    /// Builds the bundle in the cache, and tells the user how to calibrate with it on a GPU
    /// machine. If the user gave a bundle already, the lack of a GPU is an error.
    fn build_to_carry(&self, no_gpu: NoGpu, store: &Store) -> Result<Exit> {
        if self.bundle.is_some() {
            return Err(no_gpu).context(NO_GPU_HERE);
        }
        let folder = store.cache_dir().join(BUNDLES).join("calibrate");
        let bundle = self.build(store, &[], &folder)?;
        say(format_args!("Nothing was calibrated ({no_gpu})."));
        say_how_to_carry(&bundle, "calibrate bundle");
        Ok(Exit::Done)
    }

    /// Builds the calibration benchmark for `gpus`, into a bundle at `folder`. It has a plain cell,
    /// and cells whose true difference from that is known.
    fn build(&self, store: &Store, gpus: &[Gpu], folder: &Path) -> Result<Bundle> {
        let building = Building {
            toolkits: self.toolkits.as_slice().to_vec(),
            arch: self.arch.clone(),
            ..Building::default()
        };
        let plan = calibrate::plan(building.matrix()?, store, gpus)?;
        build::build(&plan, store, folder)
    }

    /// Repeats each of the bundle's comparisons with a known answer `--runs` times, to count how
    /// often the verdict is right. That of identical cells runs twice as often; its runs also give
    /// the noise from which the smallest visible change is worked out. It stops early if it is
    /// interrupted.
    fn run_scenarios(&self, bundle: &Bundle, gpu: &Gpu) -> Result<Attempts> {
        // The scenarios take turns, so that a bad minute of the machine's falls on all alike.
        let mut one_pass = (0..SCENARIOS.len()).collect_vec();
        one_pass.push(IDENTICAL_CELLS);
        one_pass.retain(|index| SCENARIOS[*index].is_in(bundle));
        let order = one_pass.repeat(self.runs.into());

        let overrides = self.measuring.overrides();
        let mut attempts = Attempts::default();
        for (done, &index) in order.iter().enumerate() {
            let scenario = &SCENARIOS[index];
            say(format_args!(
                "Run {} of {}: {}",
                done + 1,
                order.len(),
                scenario.title
            ));
            let Some(attempt) = scenario.attempt(bundle, &overrides, gpu)? else {
                break;
            };
            attempts[index].push(attempt);
        }
        Ok(attempts)
    }
}

/// What a calibration found.
struct Findings {
    /// How often the verdicts were right, for each scenario that was run.
    tallies: Vec<Tally>,
    /// The name of each metric, with the smallest change in it that a run can show, as a fraction.
    smallest_changes: Vec<(String, f64)>,
}

impl Findings {
    /// Sums up the runs of each scenario, a comparison whose true answer is known, into what
    /// `calibrate` prints. A scenario that had no runs is left out.
    fn of(attempts: &Attempts) -> Self {
        let mut tallies = Vec::new();
        for (scenario, attempts) in SCENARIOS.iter().zip(attempts) {
            if !attempts.is_empty() {
                tallies.push(scenario.tally(attempts));
            }
        }
        Self {
            tallies,
            smallest_changes: calibrate::smallest_changes(&attempts[IDENTICAL_CELLS]),
        }
    }

    /// The findings on `gpu`, as `--format json` prints them.
    fn json(&self, gpu: &Gpu) -> serde_json::Value {
        serde_json::json!({
            "schema": 1,
            "gpu": gpu.name,
            "trials": self.tallies,
            "smallest_change": serde_json::Value::from_iter(self.smallest_changes.clone()),
        })
    }

    /// What `calibrate` prints for `gpu`: a table of how often each comparison with a known answer
    /// came out right, and a paragraph on the smallest change that a run can show.
    fn lines(&self, gpu: &Gpu) -> Vec<String> {
        let mut table = Table::new("<>");
        table.row([
            gpu.name.as_str(),
            "runs",
            "false alarms",
            "found",
            "right size",
            "undecided",
            "s a run",
        ]);
        for tally in &self.tallies {
            table.row(table_row(tally));
        }
        let smallest = self
            .smallest_changes
            .iter()
            .map(|(metric, size)| format!("{:.2}% in {metric}", 100.0 * size))
            .join(", ");
        let closing = format!(
            "A size is right within {} points and three quarters of itself, and times are medians. \
             The smallest change that a full run can show, with the threshold set just below it: \
             {smallest}.",
            100.0 * SIZE_TOLERANCE
        );
        [table.lines(), vec![String::new()], wrap("", &closing)].concat()
    }
}

/// The row of `calibrate`'s table for one comparison with a known answer. The columns about finding
/// a deliberate slowdown are empty if it has none.
fn table_row(tally: &Tally) -> [String; 7] {
    let or_empty = |count: Option<usize>| count.as_ref().map_or(String::new(), usize::to_string);
    [
        tally.trial.to_owned(),
        tally.runs.to_string(),
        tally.false_alarms.to_string(),
        or_empty(tally.found),
        or_empty(tally.right_size),
        tally.undecided.to_string(),
        format!("{:.1}", tally.median_seconds),
    ]
}
